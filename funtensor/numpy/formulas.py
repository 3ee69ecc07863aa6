"""Elementwise functions that are formulas over the others."""

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.numpy.arguments import integer, narrowed, no_out, operand, widened
from funtensor.numpy.elementwise import isfinite, rint, where
from funtensor.primitives.arithmetic import make_complex
from funtensor.primitives.elementwise import converted, stop_gradient
from funtensor.primitives.shapes import zeros

__all__ = ["around", "round"]


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to a number of decimals, which may be negative. A half goes to the even digit."""
    no_out("round", out)
    x, decimals = operand("round", a), integer("round", "decimals", decimals)
    if x.type.kind == "c":
        return make_complex(round(x.real, decimals), round(x.imag, decimals))
    if x.type.kind != "f":
        if decimals >= 0:
            return x
        unit = 10**-decimals
        if unit > dtypes.extremes(dtypes.int64)[1]:
            return zeros(x.type)
        wide = x if x.dtype == dtypes.uint64 else converted(x, dtypes.int64)
        count, rest = wide // unit, wide % unit
        up = (rest > unit // 2) | ((rest == unit // 2) & (count % 2 == 1))
        return converted((count + up) * unit, x.dtype, x.type.weak)
    if decimals == 0:
        return rint(x)
    factor, wide = 10.0 ** min(abs(decimals), 308), widened(stop_gradient(x))
    if decimals < 0:
        return narrowed(rint(wide / factor) * factor, x)
    scaled = wide * factor  # where it overflows, there are no such decimals to drop
    return narrowed(where(isfinite(scaled), rint(scaled) / factor, wide), x)


around = round
