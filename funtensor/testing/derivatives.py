"""The laws of derivatives, at one point and along one direction."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from funtensor.core.concrete import NDArray
from funtensor.testing.compare import Tolerance
from funtensor.testing.differences import Estimate
from funtensor.testing.functions import Function, flat, like, restricted
from funtensor.testing.rounding import epsilon, growing_spreads, magnitude, widened
from funtensor.transforms.derivatives import jvp, vjp

Compute: TypeAlias = Callable[[], Any]
Pairing: TypeAlias = tuple[Sequence[Any], Compute]  # fixed vectors, and those that they multiply

PAIRING_ULPS = 16
PAIRING_ERROR = 1e-12  # of the terms, where rounding is not measured


def require_estimated(found: NDArray, estimate: Estimate, what: str) -> None:
    if not (good := estimate.admits(found)).all():
        at = int(np.argmin(good))
        raise AssertionError(
            f"{what} is {found[at]:.9g}, but finite differences give {estimate.value[at]:.9g} "
            f"± {estimate.error[at]:.2g}" + f" (element {at} of the results)" * (good.size > 1)
        )


class Derivatives:
    """Every way to differentiate a function from float arrays to a list of them."""

    def __init__(
        self,
        function: Function,
        point: Sequence[Any],
        direction: Sequence[NDArray],
        tolerance: Tolerance,
        rng: np.random.Generator,
    ) -> None:
        self.function, self.point, self.direction = function, point, direction
        self.tolerance, self.rng = tolerance, rng
        self.tangents = self.first()
        self.weights = like(self.tangents, rng)

    def forward(self, *xs: Any) -> Any:
        return jvp(self.function, xs, self.direction)[1]

    def backward(self, *xs: Any) -> Any:
        return list(vjp(self.function, *xs)[1](self.weights))

    def first(self) -> Any:
        return self.forward(*self.point)

    def second(self) -> Any:
        return jvp(self.forward, self.point, self.direction)[1]

    @functools.cached_property
    def bends(self) -> Any:
        return self.second()

    def check_linear(self) -> None:
        def coarse() -> list[NDArray]:
            """So few bits that combining two of them does not round, in any dtype."""
            fine = like(self.point, self.rng)
            return [np.asarray(np.round(32 * widened(x)) / 32).astype(x.dtype) for x in fine]

        def pushed(direction: Sequence[NDArray]) -> Any:
            return jvp(self.function, self.point, direction)[1]

        us, vs = coarse(), coarse()
        mixed = [np.asarray(u - 2 * v, v.dtype) for u, v in zip(us, vs)]
        twice = [np.asarray(-2 * w, w.dtype) for w in self.weights]
        apart = [*self.weights, *twice], lambda: [*pushed(us), *pushed(vs)]
        what = "the JVP is not linear: of a sum and as a sum"
        self._pair((self.weights, lambda: pushed(mixed)), apart, what)

    def check_adjoint(self) -> None:
        """The VJP is the JVP's transpose, also with one operand moving and the others constant."""
        cotangents = self.backward(*self.point)
        pushed, pulled = (
            (self.weights, self.first),
            (self.direction, lambda: self.backward(*self.point)),
        )
        self._pair(pushed, pulled, "the VJP is not adjoint to the JVP", self.tangents, cotangents)
        for i in range(len(self.point)) if len(self.point) > 1 else ():
            self._check_alone(i, cotangents[i])

    def _check_alone(self, i: int, cotangent: Any) -> None:
        alone, x, v = restricted(self.function, self.point, [i]), self.point[i], self.direction[i]

        def pulled() -> Any:
            return vjp(alone, x)[1](self.weights)

        def together() -> Any:
            return [self.backward(*self.point)[i]]

        pushed = self.weights, lambda: jvp(alone, [x], [v])[1]
        what = f"the JVP of operand {i} alone is not adjoint to the VJP"
        self._pair(pushed, ([v], together), what, None, [cotangent])
        what = f"the VJP of operand {i} alone"
        self.tolerance.check(pulled(), [cotangent], what, self.point, [pulled, together])

    def check_second_modes(self) -> None:
        """The three other ways to a second derivative agree with forward over forward."""
        point, direction, twice = self.point, self.direction, (self.weights, self.second)
        for mode, product in {
            "forward over reverse": lambda: jvp(self.backward, point, direction)[1],
            "reverse over forward": lambda: vjp(self.forward, *point)[1](self.weights),
            "reverse over reverse": lambda: vjp(self.backward, *point)[1](list(direction)),
        }.items():
            what = f"{mode} differs from forward over forward"
            self._pair(twice, (direction, product), what, self.bends, slack=100)

    def _pair(
        self, a: Pairing, b: Pairing, what: str, left: Any = None, right: Any = None, slack: int = 1
    ) -> None:
        """Two sums of products are equal; cotangents are not conjugated. `left` and `right` are
        what `a` and `b` compute, if that is known already."""
        left, right = a[1]() if left is None else left, b[1]() if right is None else right
        with np.errstate(all="ignore"):
            terms = flat(a[0]) * flat(left), flat(b[0]) * flat(right)
            size = sum(np.abs(products).sum() for products in terms)
            x, y = (products.sum().real for products in terms)
            if self.tolerance.match != "measured":
                bound = PAIRING_ERROR * slack * (size + magnitude([*a[0], *left]))
            elif not np.isfinite(size):
                return  # IEEE's rules for infinity are not linear
            else:
                bound = PAIRING_ULPS * max(map(epsilon, [*left, *right]), default=0) * size
                least, runs = bound, zip(growing_spreads(a[1]), growing_spreads(b[1]))
                while abs(x - y) > bound and (errors := next(runs, None)):
                    weighted = (np.abs(flat(w)) * flat(e) for w, e in zip((a[0], b[0]), errors))
                    bound = least + sum(map(np.nansum, weighted))
        if not abs(x - y) <= self.tolerance.slack * bound:
            raise AssertionError(f"{what}: a random projection is {x:.9g} and {y:.9g}")
