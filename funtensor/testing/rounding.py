"""How far rounding can move a computation, measured by running it with other rounding errors.

A fixed tolerance is too wide for a small result and too narrow for one that cancels. So each
primitive's result is moved by about its own error, several times, and the outcomes are compared.
A comparison that sits on a tie then falls both ways, which excuses what depends on it.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.concrete import Concrete, NDArray
from funtensor.core.primitive import Builtin, Params, Primitive
from funtensor.primitives.elementwise import Elementwise
from funtensor.testing.stepping import Stepping

RUNS = 12
SAFETY = 8  # times the largest change seen

MOVES = {
    *("broadcast", "reshape", "transpose", "slice", "update_slice", "concatenate", "gather"),
    *("dynamic_slice", "dynamic_update_slice", "unfold", "select", "stop_gradient"),
}
_EXACT = MOVES | {
    *("negative", "maximum", "minimum", "max", "min", "sign", "copysign", "floor", "ceil"),
    *("trunc", "rint", "imag", "conj", "complex", "bitcast", "nextafter", "constant"),
}
_SUMS = {"sum", "contract", "cumulative", "scatter", "embed", "fold"}


def arrays_of(values: Any) -> list[NDArray]:
    return [np.asarray(leaf) for leaf in tree.leaves(values)]


def is_inexact(x: Any) -> bool:
    return dtypes.KIND.get(x.dtype, "b") in dtypes.INEXACT


def widened(x: NDArray) -> NDArray:
    return x.astype(complex if x.dtype.kind == "c" else float)


def limits(x: Any) -> Any:
    return ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]


def epsilon(x: Any) -> float:
    return float(limits(x).eps)


def tiniest(x: Any) -> float:
    return float(limits(x).smallest_subnormal)


def magnitude(values: Sequence[Any]) -> float:
    """The size of the largest finite element."""
    with np.errstate(all="ignore"):
        sizes = [np.abs(widened(np.asarray(x))) for x in values]
    return max([size.max(initial=0, where=np.isfinite(size)) for size in sizes], default=0)


def uniform(x: Any, rng: np.random.Generator) -> NDArray:
    """Random doubles within 1 of zero, of the shape of `x`, and complex if it is."""
    real, imaginary = rng.uniform(-1, 1, (2, *x.shape))
    return np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real)


class Jitter(Stepping):
    """Evaluation with random errors of the size of rounding's."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def moved(self, x: NDArray, size: Any = None) -> NDArray:
        """`x`, give or take a rounding or two of `size`, which is by default its own."""
        if not is_inexact(x):
            return x
        size = np.abs(widened(x if size is None else np.asarray(size)))
        error = (epsilon(x) * size + tiniest(x) * (size > 0)) * (2 if x.itemsize > 2 else 1)
        moved = widened(x) + error * uniform(x, self.rng)
        return np.where(np.isfinite(error) & (error > 0), moved, widened(x)).astype(x.dtype)

    def step(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> list[Any]:
        def run(change: Callable[[NDArray], Any]) -> list[NDArray]:
            changed = [
                Concrete(np.asarray(change(x._value), x.dtype), x.type) if is_inexact(x) else x
                for x in operands
            ]
            return [np.asarray(x) for x in Stepping.step(self, primitive, changed, params)]

        name = primitive.name if isinstance(primitive, Builtin) else None
        if name in _EXACT or params.get("combine") in ("max", "min", "set"):
            return run(np.asarray)
        if name in _SUMS:
            return [self.moved(x, terms) for x, terms in zip(run(np.asarray), run(np.abs))]
        if isinstance(primitive, Elementwise) or name in ("prod", "argmax", "argmin", "argsort"):
            (result,) = run(np.asarray)
            same = result == operands[0]._value if name == "convert" else False
            return [np.where(same, result, self.moved(result))]
        # Of a factorisation, a transform or a user's primitive, assume only backward stability.
        return [self.moved(x, magnitude([x])) for x in run(self.moved)]


def distance(a: NDArray, b: NDArray) -> NDArray:
    """Zero where both are the same infinity or both NaN; infinite where only one is NaN."""
    with np.errstate(all="ignore"):
        x, y = widened(a), widened(b)
        gap = np.abs(x - y) if is_inexact(a) else np.maximum(np.abs(x - y), 1)
        same = (a == b) | (np.isnan(x) & np.isnan(y))
        return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def growing_spreads(compute: Callable[[], Any]) -> Iterator[list[NDArray]]:
    """`spread` as it stands after each run. It only grows, so a check that passes may stop."""
    with Stepping():
        usual = arrays_of(compute())
    bounds = [np.zeros(x.shape) for x in usual]
    for seed in range(RUNS):
        with Jitter(seed):
            moved = arrays_of(compute())
        if [x.shape for x in moved] == [x.shape for x in usual]:
            with np.errstate(all="ignore"):
                gaps = [SAFETY * distance(a, b) for a, b in zip(usual, moved)]
            bounds = list(map(np.maximum, bounds, gaps))
        yield bounds


def spread(compute: Callable[[], Any]) -> list[NDArray]:
    """For each leaf of what `compute()` gives, a bound on the rounding error of each element."""
    return deque(growing_spreads(compute), maxlen=1)[0]
