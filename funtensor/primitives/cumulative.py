"""Running sums, products and extremes along one axis. Each result includes its own element."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.ir import Var
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import add, converted, masked, nonlinear, scale
from funtensor.primitives.rules import common_dtype, require
from funtensor.primitives.shapes import filled
from funtensor.primitives.slicing import along, concatenate, embed, sliced

_UFUNCS = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


def _cumulative_type(x: ArrayType, axis: int, combine: str, reverse: bool) -> ArrayType:
    kinds = dtypes.ORDERED if combine in ("max", "min") else dtypes.NUMBERS
    common_dtype(f"cumulative {combine}", kinds, [x])
    require(0 <= axis < x.ndim, f"cumulative {combine}", f"bad axis {axis}", x)
    return x


def _cumulative_plan(x: ArrayType, axis: int, combine: str, reverse: bool) -> Rule:
    wide = dtypes.accumulator_of(x.dtype)
    if combine == "add" and x.kind in dtypes.INEXACT:  # term by term, float32 would drift
        wide = dtypes.complex128 if x.kind == "c" else dtypes.float64
    order = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))

    def run(value: NDArray) -> NDArray:
        totals: NDArray = _UFUNCS[combine].accumulate(value[order], axis, wide)
        return totals[order].astype(x.dtype, copy=False)

    return run


def delayed(x: Array, axis: int, first: complex, reverse: bool = False) -> Array:
    """`x` moved one place along an axis, with `first` in the place that it leaves."""
    n = x.shape[axis]
    if n == 0:
        return x
    edge = filled(first, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype, x.type.weak)
    if reverse:
        return concatenate(sliced(x, axis, range(1, n)), edge, axis=axis)
    return concatenate(edge, sliced(x, axis, range(n - 1)), axis=axis)


def _recurrence(factors: Array, terms: Array, axis: int, reverse: bool) -> Array:
    """`y[i] = factors[i] * y[i - 1] + terms[i]`, in log depth and linear work, with no division."""
    n = terms.shape[axis]
    if n < 2:
        return terms
    order = range(n)[:: -1 if reverse else 1]

    def at(part: range) -> tuple[Array, Array]:
        return sliced(factors, axis, part), sliced(terms, axis, part)

    # Two steps in a row are one step of a recurrence of half the length.
    (a0, b0), (a1, b1) = at(order[:-1:2]), at(order[1::2])
    odd = _recurrence(scale(a0, a1), add(scale(b0, a1), b1), axis, reverse=False)
    a2, b2 = at(order[2::2])
    even = add(scale(sliced(odd, axis, range(len(order[2::2]))), a2), b2)
    windows = tuple(along(terms.shape, axis, p) for p in (order[:1], order[1::2], order[2::2]))
    return embed(sliced(b0, axis, range(1)), odd, even, shape=terms.shape, windows=windows)


def _cumulative_jvp(
    primals: Sequence[Array], tangents: Sequence[Array], **params: Any
) -> tuple[Array, Array]:
    result, axis, reverse = cumulative(*primals, **params), params["axis"], params["reverse"]
    if params["combine"] == "add":
        return result, cumulative(*tangents, **params)
    wide = dtypes.accumulator_of(result.dtype)
    x, dx, y = (converted(v, wide, v.type.weak) for v in (*primals, *tangents, result))
    before = delayed(y, axis, 1, reverse)
    if params["combine"] == "multiply":
        tangent = _recurrence(x, scale(dx, before), axis, reverse)
    else:  # the mean over the elements that attain the extreme, as for a reduction
        attains = (x == y) | (x != x)
        unchanged = converted((y == before) | (before != before), wide)
        ties = _recurrence(unchanged, converted(attains, wide), axis, reverse)
        tangent = scale(_recurrence(unchanged, masked(attains, dx), axis, reverse), 1 / ties)
    return result, converted(tangent, result.dtype, result.type.weak)


def _cumulative_transpose(
    cotangent: Array, x: Var, axis: int, combine: str, reverse: bool
) -> list[Array]:
    if combine != "add":
        raise nonlinear(f"cumulative {combine}")
    return [cumulative(cotangent, axis=axis, combine=combine, reverse=not reverse)]


# cumulative(x, axis, combine, reverse). `combine` is a key of _UFUNCS.
cumulative: Builtin = Builtin(
    "cumulative",
    _cumulative_type,
    plan=_cumulative_plan,
    jvp=_cumulative_jvp,
    transpose=_cumulative_transpose,
    batch=lambda xs, _, axis, **params: cumulative(xs[0], axis=axis + 1, **params),
)
