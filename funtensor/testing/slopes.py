"""Derivatives against finite differences, for a function of which nothing is known."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from funtensor.core.concrete import NDArray
from funtensor.core.trace import current
from funtensor.testing.compare import Tolerance
from funtensor.testing.derivatives import Derivatives, require_estimated
from funtensor.testing.differences import Estimate, bracket, central
from funtensor.testing.functions import Function, as_arrays, flat, gradient, like
from funtensor.testing.rounding import Jitter, arrays_of, magnitude, spread, widened

AGREED = 1e-7, 1e-5  # a first or second derivative this near to the differences needs no more
COORDINATES = 32  # tried one at a time at a kink
FAINT = 1e-3  # an operand with a smaller share of the derivative is also moved alone


def _parts(values: Sequence[Any]) -> NDArray:
    """One real vector: the real parts, and then the imaginary parts if there are any."""
    x = flat(values)
    return np.concatenate([x.real, x.imag]) if x.dtype.kind == "c" else x


class _Line:
    """The function along one direction."""

    def __init__(self, function: Function, point: Sequence[NDArray], direction: Any) -> None:
        self.function, self.point, self.direction = function, point, direction
        rng = np.random.default_rng(0)
        self.derivatives = Derivatives(function, as_arrays(point), direction, Tolerance(), rng)
        self.size = len(_parts(self.derivatives.tangents))

    def curve(self, t: float) -> NDArray:
        moved = [
            np.asarray(x + t * widened(v)).astype(x.dtype)
            for x, v in zip(self.point, self.direction)
        ]
        if isinstance(trace := current.get(), Jitter):  # the step is rounded too
            moved = [trace.moved(x) for x in moved]
        try:
            values = _parts(self.function(*as_arrays(moved)))
        except (ValueError, IndexError, ArithmeticError):  # the step has left the domain
            values = np.empty(0)
        return values if len(values) == self.size else np.full(self.size, np.nan)

    @functools.cached_property
    def bracket(self) -> tuple[Estimate, Estimate, NDArray]:
        return bracket(self.curve, lambda t: spread(lambda: self.curve(t))[0])

    def check(self, order: int, at_kinks: bool) -> bool:
        """Raise for a wrong derivative. Unless `at_kinks`, only say if one at a kink looks so."""
        d, doubted = self.derivatives, False
        claims = [("the derivative", d.first), ("the second derivative", d.second)][:order]
        for k, ((what, compute), quick) in enumerate(zip(claims, central(self.curve))):
            found = _parts(compute() if k else d.tangents)
            if (
                np.all(np.abs(found - quick.value) <= AGREED[k] * np.abs(found))
                and np.isfinite(found).all()
            ):
                continue
            estimate: Any = self.bracket[k]
            if not estimate.admits(found).all():
                (error,) = spread(lambda compute=compute: _parts(compute()))  # type: ignore[misc]
                estimate = Estimate(estimate.value, estimate.error + error)
                if not at_kinks:
                    doubted |= bool(np.any(self.bracket[2] & ~estimate.admits(found)))
                    estimate.error[self.bracket[2]] = np.inf
                require_estimated(found, estimate, f"along a test direction, {what}")
        return doubted


def _coordinates(point: Sequence[NDArray], rng: np.random.Generator) -> Iterator[list[NDArray]]:
    ends = np.cumsum([x.size for x in point])
    for place in rng.permutation(ends[-1])[:COORDINATES]:
        direction, i = [np.zeros(x.shape, x.dtype) for x in point], int(np.sum(ends <= place))
        direction[i].flat[place - ends[i]] = abs(point[i].flat[place - ends[i]]) or 1
        yield direction


def check_slopes(function: Function, point: Sequence[NDArray], order: int, at_kinks: bool) -> None:
    """Forward mode is right up to `order`. The function takes and gives float arrays."""
    wide, rng = [widened(x) for x in point], np.random.default_rng(0)
    if any(x.dtype != y.dtype for x, y in zip(point, wide)) and _accepts(function, wide):
        check_slopes(function, wide, order, at_kinks)
        if _is_same_function(function, point):
            _check_narrow(function, point)
            return
    # Steps in proportion to each element suit log(1e-9), and plain ones suit exp(1e-9).
    plain = like(point, rng)
    sizes = [
        np.where(x == 0, magnitude([x]) or 1, np.nan_to_num(np.abs(x), posinf=1)) for x in wide
    ]
    relative = [np.asarray(v * size).astype(v.dtype) for v, size in zip(like(point, rng), sizes)]
    with np.errstate(all="ignore"):
        lines = [_Line(function, point, direction) for direction in (plain, relative)]
        doubts = [line.check(order, at_kinks=False) for line in lines]
        # The other operands' slopes and kinks can hide a fault in that of one.
        for i in range(len(point)) if len(point) > 1 else ():
            alone = _Line(function, point, [v * (j == i) for j, v in enumerate(relative)])
            share, whole = (magnitude(line.derivatives.tangents) for line in (alone, lines[1]))
            if at_kinks or share < FAINT * whole:
                doubts.append(alone.check(1, at_kinks=False))
        # Kinks of opposite signs can cancel along a random direction, so move one element.
        for direction in _coordinates(point, rng) if at_kinks and any(doubts) else ():
            _Line(function, point, direction).check(1, at_kinks=True)
    if order > 2:
        check_slopes(lines[0].derivatives.forward, point, order - 1, at_kinks=False)


def _accepts(function: Function, point: Sequence[NDArray]) -> bool:
    try:
        function(*as_arrays(point))
    except TypeError:
        return False
    return True


def _is_same_function(function: Function, point: Sequence[NDArray]) -> bool:
    """In doubles it may be another: it can draw random numbers of its dtype, or add its epsilon."""

    def narrow() -> Any:
        return function(*as_arrays(point))

    found, wide = narrow(), arrays_of(function(*as_arrays([widened(x) for x in point])))
    with np.errstate(all="ignore"):
        wanted = [x.astype(like.dtype) for x, like in zip(wide, found)]
    try:
        Tolerance().check(found, wanted, "the value", again=[narrow])
    except AssertionError:
        return False
    return True


def _check_narrow(function: Function, point: Sequence[NDArray]) -> None:
    """Differences need doubles, so a narrower gradient is compared with that of the doubles."""
    pulled = gradient(function, range(len(point)))

    def narrow() -> Any:
        trace = current.get()  # a point on a kink at 0.1 is beside it once 0.1 is a double
        return pulled(
            *as_arrays([*map(trace.moved, point)] if isinstance(trace, Jitter) else point)
        )

    wide = arrays_of(pulled(*as_arrays([widened(x) for x in point])))
    with np.errstate(all="ignore"):
        wanted = [x.astype(like.dtype) for x, like in zip(wide, point)]
    what = "compared with double precision, the gradient"
    Tolerance().check(narrow(), wanted, what, again=[narrow])
