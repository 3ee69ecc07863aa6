"""Elementwise arithmetic: the operators, rounding, extremes, and the parts of complex numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.dtypes import FLOATS, INEXACT, KIND, NUMBERS, ORDERED, REALS, DType
from funtensor.core.ir import Atom, Var
from funtensor.core.scalar import Builder, Scalar
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import (
    Elementwise,
    bilinear_transpose,
    converted,
    cotangent_for,
    like,
    nonlinear,
    scale,
    select,
)
from funtensor.primitives.logic import signbit, signed_like
from funtensor.primitives.rules import Tangent, common_dtype
from funtensor.primitives.shapes import or_zeros, stretched

negative: Elementwise = Elementwise(
    "negative",
    np.negative,
    NUMBERS,
    jvp=lambda primals, tangents: (negative(*primals), negative(*tangents)),
    transpose=lambda ct, x: [negative(ct)],
    scalar=lambda b, x: -x,
)


def _subtract_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
    result, (dx, dy) = subtract(*primals), tangents
    total = negative(dy) if dx is None else dx if dy is None else subtract(dx, dy)
    return result, stretched(total, result.type.shape)


def _subtract_transpose(cotangent: Array, x: Atom, y: Atom) -> list[Tangent]:
    for_y = cotangent_for(y, cotangent)
    return [cotangent_for(x, cotangent), None if for_y is None else negative(for_y)]


subtract: Elementwise = Elementwise(
    "subtract",
    np.subtract,
    NUMBERS,
    jvp=_subtract_jvp,
    transpose=_subtract_transpose,
    scalar=lambda b, x, y: x - y,
)

multiply: Elementwise = Elementwise(
    "multiply",
    np.multiply,
    NUMBERS,
    lambda _, x, y: y,
    lambda _, x, y: x,
    transpose=bilinear_transpose(lambda x, y: multiply(x, y), "multiply"),
    scalar=lambda b, x, y: x * y,
)


def _divide_transpose(cotangent: Array, x: Atom, y: Atom) -> list[Tangent]:
    if isinstance(y, Var):
        raise nonlinear("divide")
    return [cotangent_for(x, divide(cotangent, y)), None]


divide: Elementwise = Elementwise(
    "divide",
    np.divide,
    INEXACT,
    lambda _, x, y: 1 / y,
    lambda quotient, x, y: -quotient / y,
    transpose=_divide_transpose,
    scalar=lambda b, x, y: x / y,
    cost=6,
)


def _repeated_product(x: Any, exponent: int) -> Any:
    """Works on NumPy arrays and on scalars, so that both round alike."""
    if exponent == 1:
        return x
    half = _repeated_product(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _integer_power_partial(result: Array, x: Array, exponent: int) -> Array:
    return exponent * (x if exponent == 2 else integer_power(x, exponent=exponent - 1))


# integer_power(x, exponent): by multiplying, for a static exponent of 2 or more.
integer_power: Elementwise = Elementwise(
    "integer_power",
    _repeated_product,
    NUMBERS,
    _integer_power_partial,
    scalar=lambda b, x, exponent: _repeated_product(x, exponent),
)


def _rounding(name: str, intrinsic: str) -> Elementwise:
    return Elementwise(
        name, getattr(np, name), FLOATS, scalar=lambda b, x: b.intrinsic(intrinsic, x)
    )


floor = _rounding("floor", "floor")
ceil = _rounding("ceil", "ceil")
trunc = _rounding("trunc", "trunc")
rint = _rounding("rint", "roundeven")


def _truncated_division(b: Builder, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """Integer quotient and remainder as NumPy has them where the processor would trap."""
    signed = KIND[x.dtype] == "i"
    divisor = b.select((y == 0) | (y == -1) if signed else y == 0, 1, y)
    quotient = b.select(y == -1, -x, x / divisor) if signed else x / divisor
    return b.select(y == 0, 0, quotient), x % divisor


def _fmod_scalar(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    if KIND[x.dtype] != "f":
        return _truncated_division(b, x, y)[1]
    # The rounded quotient is at most one too large, and either way what is left is exact.
    quotient = b.intrinsic("trunc", abs(x) / abs(y))
    left_over = b.fma(-quotient, abs(y), abs(x))
    left_over = b.select(left_over < 0, left_over + abs(y), left_over)
    is_hard = ~((quotient < 2.0 ** np.finfo(x.dtype).nmant) & (abs(y) < np.inf))
    return b.rarely(is_hard, lambda: b.libm("fmod", x, y), b.intrinsic("copysign", left_over, x))


def _rounds_up(left_over: Scalar, y: Scalar) -> Scalar:
    """Whether division that truncates went up, where division that floors goes down."""
    return (left_over != 0) & ((left_over < 0) != (y < 0))


def _remainder_scalar(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    left_over = _fmod_scalar(b, x, y)
    result = b.select(_rounds_up(left_over, y), left_over + y, left_over)
    if KIND[x.dtype] != "f":
        return result
    return b.select(left_over == 0, b.intrinsic("copysign", 0.0, y), result)


def _floor_divide_scalar(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    left_over = _fmod_scalar(b, x, y)
    correction = b.convert(_rounds_up(left_over, y), x.dtype)
    if KIND[x.dtype] != "f":
        return _truncated_division(b, x, y)[0] - correction
    # x / y may round up to a whole number that the true quotient is below.
    nearly_whole = (x - left_over) / y - correction
    below = b.intrinsic("floor", nearly_whole)
    whole = b.select(nearly_whole - below > 0.5, below + 1, below)
    whole = b.select(nearly_whole == 0, b.intrinsic("copysign", 0.0, x / y), whole)
    return b.select(y == 0, x / y, whole)


floor_divide = Elementwise(
    "floor_divide", np.floor_divide, REALS, scalar=_floor_divide_scalar, cost=12
)
remainder = Elementwise(
    "remainder",
    np.remainder,
    REALS,
    lambda _, x, y: like(x, 1),
    lambda _, x, y: -floor_divide(x, y),
    scalar=_remainder_scalar,
    cost=12,
)
fmod = Elementwise(
    "fmod",
    np.fmod,
    REALS,
    lambda _, x, y: like(x, 1),
    lambda left_over, x, y: -rint((x - left_over) / y),
    scalar=_fmod_scalar,
    cost=12,
)


def _share(wins: Array, x: Array, y: Array) -> Array:
    """An operand's part in an extreme. A tie is split evenly."""
    return select(wins, like(x, 1), select(x == y, like(x, 0.5), like(x, 0)))


def _extreme_scalar(b: Builder, x_wins: Scalar, x: Scalar, y: Scalar) -> Scalar:
    winner = b.select(x_wins, x, y)
    return b.select(x != x, x, winner) if KIND[x.dtype] == "f" else winner


maximum = Elementwise(
    "maximum",
    np.maximum,
    ORDERED,
    lambda _, x, y: _share(x > y, x, y),
    lambda _, x, y: _share(y > x, x, y),
    scalar=lambda b, x, y: _extreme_scalar(b, x > y, x, y),
    cost=2,
)
minimum = Elementwise(
    "minimum",
    np.minimum,
    ORDERED,
    lambda _, x, y: _share(x < y, x, y),
    lambda _, x, y: _share(y < x, x, y),
    scalar=lambda b, x, y: _extreme_scalar(b, x < y, x, y),
    cost=2,
)


def _sign_scalar(b: Builder, x: Scalar) -> Scalar:
    unit = b.convert(x > 0, x.dtype) - b.convert(x < 0, x.dtype)
    return b.select(x != x, x, unit) if KIND[x.dtype] == "f" else unit


sign = Elementwise("sign", np.sign, REALS, scalar=_sign_scalar, cost=3)

copysign = Elementwise(
    "copysign",
    np.copysign,
    FLOATS,
    lambda _, x, y: select(signbit(x) == signbit(y), like(x, 1), like(x, -1)),
    None,
    scalar=lambda b, x, y: b.intrinsic("copysign", x, y),
)


def _nextafter_scalar(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    bits = b.bitcast(x, signed_like(x.dtype))
    stepped = b.bitcast(b.select((y > x) == (x > 0), bits + 1, bits - 1), x.dtype)
    least = b.intrinsic("copysign", float(np.finfo(x.dtype).smallest_subnormal), y)
    moved = b.select(x == y, y, b.select(x == 0, least, stepped))
    return b.select((x != x) | (y != y), x + y, moved)


nextafter = Elementwise(
    "nextafter",
    np.nextafter,
    FLOATS,
    lambda _, x, y: like(x, 1),
    None,
    scalar=_nextafter_scalar,
    cost=6,
)


# Complex numbers. Derivatives are linear over the reals, and cotangents are not conjugated.


def _real_dtype(name: str, kinds: str) -> Any:
    def rule(x: ArrayType) -> tuple[DType, bool]:
        dtype, weak = common_dtype(name, kinds, [x])
        return dtypes.real_of(dtype), weak

    return rule


def real(x: Array) -> Array:
    return converted(x, dtypes.real_of(x.dtype), x.type.weak)


imag: Elementwise = Elementwise(
    "imag",
    np.imag,
    _real_dtype("imag", "c"),
    jvp=lambda primals, tangents: (imag(*primals), imag(*tangents)),
    transpose=lambda ct, x: [make_complex(like(ct, 0), -ct)],
    scalar=lambda b, x: b.part(x, 1),
)
conj: Elementwise = Elementwise(
    "conj",
    np.conj,
    "c",
    jvp=lambda primals, tangents: (conj(*primals), conj(*tangents)),
    transpose=lambda ct, x: [conj(ct)],
)


def _complex_dtype(x: ArrayType, y: ArrayType) -> tuple[DType, bool]:
    dtype, weak = common_dtype("complex", FLOATS, [x, y])
    return dtypes.complex_of(dtype), weak


def _make_complex(x: Any, y: Any) -> Any:
    result = np.empty(x.shape or y.shape, dtypes.complex_of(x.dtype))
    result.real, result.imag = x, y
    return result


def _complex_transpose(cotangent: Array, x: Atom, y: Atom) -> list[Tangent]:
    parts = converted(cotangent, x.dtype), converted(-imag(cotangent), y.dtype)
    return [cotangent_for(x, parts[0]), cotangent_for(y, parts[1])]


make_complex: Elementwise = Elementwise(
    "complex",
    _make_complex,
    _complex_dtype,
    jvp=lambda primals, tangents: (
        make_complex(*primals),
        make_complex(*[or_zeros(t, x.type) for x, t in zip(primals, tangents)]),
    ),
    transpose=_complex_transpose,
    scalar=lambda b, x, y: b.pair(x, y),
)


def _abs_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    size = absolute(x)
    if x.type.kind != "c":
        return size, select(x >= 0, dx, negative(dx))
    return size, real(scale(dx, conj(x) / select(size == 0, like(size, 1), size)))


absolute: Elementwise = Elementwise(
    "abs", np.abs, _real_dtype("abs", NUMBERS), jvp=_abs_jvp, scalar=lambda b, x: abs(x)
)
