"""Logarithms, and the inverse hyperbolic functions."""

import math
from collections.abc import Callable
from fractions import Fraction

from funtensor.core.scalar import Builder, Scalar
from funtensor.primitives.approximations.floats import (
    FORMATS,
    LN2,
    LOG2E,
    polynomial,
    two_product,
    two_sum,
    with_sign,
)

_LOG10_2 = Fraction("0.30102999566398119521373889472449302676818988146")

Finish = Callable[[Builder, Scalar, Scalar], Scalar]  # from -k and log(m), for x = 2**k * m


def _decomposed(b: Builder, x: Scalar) -> tuple[Scalar, Scalar]:
    """-k and m such that a positive normal x is 2**k * m, with m within sqrt(2) of 1."""
    form = FORMATS[x.dtype]
    lowest = form.bits(math.sqrt(0.5))
    word = b.bitcast(x, form.word) + (form.bits(1.0) - lowest)
    shifted = b.bitcast((word >> form.fraction) | form.bits(form.magic), x.dtype)
    mantissa = b.bitcast((word & (2**form.fraction - 1)) + lowest, x.dtype)
    return (form.magic + form.bias) - shifted, mantissa


def _decomposed_anywhere(b: Builder, x: Scalar) -> tuple[Scalar, Scalar]:
    """`_decomposed`, for subnormal numbers too."""
    form = FORMATS[x.dtype]
    minus_k, m = _decomposed(b, b.select(x < form.tiny, x * 2.0**form.fraction, x))
    return b.select(x < form.tiny, minus_k + form.fraction, minus_k), m


def _log1p_near_zero(b: Builder, f: Scalar) -> Scalar:
    """2 atanh(s) for s = f / (2 + f), as a small correction to f."""
    s = f / (2 + f)
    return b.fma(-s, b.fma(-(s * s), polynomial(b, "log", s * s), f), f)


def _natural(b: Builder, minus_k: Scalar, rest: Scalar) -> Scalar:
    return b.fma(minus_k, -math.log(2), rest)


def _decimal(b: Builder, minus_k: Scalar, rest: Scalar) -> Scalar:
    """In two parts, so that a power of ten gives a whole number."""
    high, low = FORMATS[rest.dtype].parts(-_LOG10_2)
    return b.fma(minus_k, high, b.fma(rest, math.log10(math.e), minus_k * low))


def _with_edges(b: Builder, x: Scalar, inside: Scalar) -> Scalar:
    edge = b.select(x == 0, -math.inf, b.select(x < 0, math.nan, x))
    return b.select((x > 0) & (x < math.inf), inside, edge)


def log_parts(b: Builder, x: Scalar) -> tuple[Scalar, Scalar]:
    """-k and log(m), for any positive and finite x = 2**k * m."""
    minus_k, m = _decomposed_anywhere(b, x)
    return minus_k, _log1p_near_zero(b, m - 1)


def _anywhere(b: Builder, x: Scalar, finish: Finish) -> Scalar:
    return _with_edges(b, x, finish(b, *log_parts(b, x)))


def _logarithm(b: Builder, x: Scalar, finish: Finish) -> Scalar:
    minus_k, m = _decomposed(b, x)
    is_normal = (x >= FORMATS[x.dtype].tiny) & (x < math.inf)
    usual = finish(b, minus_k, _log1p_near_zero(b, m - 1))
    return b.rarely(~is_normal, lambda: _anywhere(b, x, finish), usual)


def log(b: Builder, x: Scalar) -> Scalar:
    return _logarithm(b, x, _natural)


def log2(b: Builder, x: Scalar) -> Scalar:
    return _logarithm(b, x, lambda b, minus_k, rest: b.fma(rest, LOG2E, 0.0 - minus_k))


def log10(b: Builder, x: Scalar) -> Scalar:
    return _logarithm(b, x, _decimal)


def long_log(b: Builder, x: Scalar) -> tuple[Scalar, Scalar]:
    """log(x) as a sum of two floats, with about ten more correct bits than one can hold."""
    form = FORMATS[x.dtype]
    minus_k, m = _decomposed_anywhere(b, x)
    # log(m) = 2 s + 2/3 s**3 + s**5 P(s**2), for s = (m - 1) / (m + 1).
    divisor, divisor_low = two_sum(b.constant(2, x.dtype), m - 1)
    s = (m - 1) * (1 / divisor)
    s_low = b.fma(-s, divisor_low, b.fma(-s, divisor, m - 1)) * (1 / divisor)
    square, square_low = two_product(b, s, s)
    cube, cube_low = two_product(b, square, s)
    factor, factor_low = form.parts(Fraction(2, 3))
    term, low = two_product(b, cube, factor)
    low = b.fma(b.fma(square_low, s, cube_low), factor, low)
    low = b.fma(s_low, b.fma(b.fma(square, square, square), 2.0, 2.0), low)
    low = b.fma(cube, b.fma(square, polynomial(b, "long log", square), factor_low), low)
    first, second = form.parts(-LN2)
    whole, whole_low = two_product(b, minus_k, first)
    high, lost = two_sum(s + s, term)
    high, lost_again = two_sum(whole, high)
    high, low = two_sum(high, (b.fma(minus_k, second, whole_low) + lost_again + lost) + low)
    return _with_edges(b, x, high), low


def ordinary_log1p(b: Builder, x: Scalar) -> Scalar:
    """For NaN, or x above -1 and below a quarter of the largest float."""
    form = FORMATS[x.dtype]
    minus_k, _ = _decomposed(b, 1 + x)
    word = b.bitcast(minus_k + (form.magic + form.bias), form.word)
    shrink = b.bitcast(word << form.fraction, x.dtype)
    # m - 1 comes straight from x, since 1 + x has lost digits. The negation keeps a zero's sign.
    return _natural(b, minus_k, _log1p_near_zero(b, b.fma(x, shrink, -(1 - shrink))))


def log1p(b: Builder, x: Scalar) -> Scalar:
    is_usual = (x > -1) & (x < 1 / FORMATS[x.dtype].tiny)
    return b.rarely(~is_usual, lambda: _anywhere(b, 1 + x, _natural), ordinary_log1p(b, x))


def _area(b: Builder, size: Scalar, excess: Scalar) -> Scalar:
    """log1p(excess), or log(2 * size) where the square of the size may have overflowed."""
    is_huge = size > 2.0**60
    result = ordinary_log1p(b, b.select(is_huge, size * 0.125, excess))
    return b.select(is_huge, b.select(size < math.inf, result + math.log(16), size), result)


def arcsinh(b: Builder, x: Scalar) -> Scalar:
    size = abs(x)
    excess = b.fma(size, size / (1 + b.intrinsic("sqrt", b.fma(x, x, 1.0))), size)
    return with_sign(b, _area(b, size, excess), x)


def arccosh(b: Builder, x: Scalar) -> Scalar:
    excess = (x - 1) + b.intrinsic("sqrt", b.fma(x, x, -1.0))
    return b.select(x < 1, math.nan, _area(b, x, excess))


def arctanh(b: Builder, x: Scalar) -> Scalar:
    size = abs(x)
    inside = 0.5 * ordinary_log1p(b, (size + size) / (1 - size))
    return with_sign(b, b.select(size < 1, inside, b.select(size > 1, math.nan, x * math.inf)), x)
