"""Numbers as binary digits: counting them, and a float's exponent.

NumPy does each in one call. The expansions are a few instructions, but many passes over an array.
"""

from collections.abc import Sequence

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import DType, float64, int32, int64
from funtensor.core.ir import Atom
from funtensor.core.primitive import Rule
from funtensor.core.types import ArrayType
from funtensor.primitives.arithmetic import maximum, minimum
from funtensor.primitives.elementwise import Elementwise, converted, cotangent_for, like, select
from funtensor.primitives.logic import bitcast, isfinite
from funtensor.primitives.rules import Tangent, common_dtype


def _giving(name: str, kinds: str, dtype: DType) -> Rule:
    def rule(x: ArrayType) -> tuple[DType, bool]:
        common_dtype(name, kinds, [x])
        return dtype, False

    return rule


def _count_ones(x: Array) -> Array:
    ones = 2 ** (8 * x.itemsize) - 1
    for width in (1, 2, 4):  # add neighbouring fields, until each byte holds its own count
        mask = ones // (2**width + 1)
        x = (x & mask) + (x >> width & mask)
    return converted(x * (ones // 255) >> 8 * (x.itemsize - 1), dtypes.uint8)


# count_ones(x): how many bits of an unsigned integer are set, as uint8.
count_ones = Elementwise(
    "count_ones", np.bitwise_count, _giving("count_ones", "u", dtypes.uint8), expand=_count_ones
)


def _exponent(x: Array) -> Array:
    wide = converted(x, float64)
    small = abs(wide) < 1  # scaled up, a subnormal shows its exponent
    bits = bitcast(select(small, wide * 2.0**64, wide), dtype=int64)
    found = ((bits >> 52) & 2047) - select(small, like(bits, 1022 + 64), like(bits, 1022))
    return converted(select(isfinite(wide) & (wide != 0), found, like(bits, 0)), int32)


def _wide(x: NDArray) -> NDArray:
    return x.astype(dtypes.accumulator_of(x.dtype), copy=False)


# exponent(x): the int32 e for which |x| / 2**e is at least 1/2 and below 1, or 0 if there is none.
exponent = Elementwise(
    "exponent",
    lambda x: np.frexp(_wide(x))[1],
    _giving("exponent", dtypes.FLOATS, int32),
    expand=_exponent,
)


def _times_power_of_two(x: Array, power: Array) -> Array:
    """In two steps, since the power itself may lie outside float64."""
    power = minimum(maximum(power, like(power, -2044)), like(power, 2046))
    for part in (power >> 1, power - (power >> 1)):
        x = x * bitcast((part + 1023) << 52, dtype=float64)
    return x


def _ldexp(x: Array, shift: Array) -> Array:
    wide, power = converted(x, float64), converted(shift, int64)
    if x.dtype == float64:  # from the mantissa, or both steps could round
        own = converted(exponent(x), int64)
        wide, power = _times_power_of_two(wide, -own), power + own
    return converted(_times_power_of_two(wide, power), x.dtype, x.type.weak)


def _ldexp_dtype(x: ArrayType, shift: ArrayType) -> tuple[DType, bool]:
    common_dtype("the shift of ldexp", "i", [shift, ArrayType((), int32)])
    return common_dtype("ldexp", dtypes.FLOATS, [x])


def _ldexp_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return ldexp(*primals), ldexp(tangents[0], primals[1])


def _ldexp_transpose(cotangent: Array, x: Atom, shift: Array) -> list[Tangent]:
    return [cotangent_for(x, ldexp(cotangent, shift)), None]


# ldexp(x, shift): x * 2**shift for an int32 shift, rounded once.
ldexp: Elementwise = Elementwise(
    "ldexp",
    lambda x, shift: np.ldexp(_wide(x), shift).astype(x.dtype, copy=False),
    _ldexp_dtype,
    jvp=_ldexp_jvp,
    transpose=_ldexp_transpose,
    expand=_ldexp,
)
