"""Logarithms."""

import math
from collections.abc import Callable
from fractions import Fraction

from funtensor.core.scalar import Builder, Scalar
from funtensor.primitives.approximations.floats import FORMATS, LOG2E, polynomial

_LOG10_2 = Fraction("0.30102999566398119521373889472449302676818988146")

Finish = Callable[[Builder, Scalar, Scalar], Scalar]  # from -k and log(m), for x = 2**k * m


def decomposed(b: Builder, x: Scalar) -> tuple[Scalar, Scalar]:
    """-k and m such that a positive normal x is 2**k * m, with m within sqrt(2) of 1."""
    form = FORMATS[x.dtype]
    lowest = form.bits(math.sqrt(0.5))
    word = b.bitcast(x, form.word) + (form.bits(1.0) - lowest)
    shifted = b.bitcast((word >> form.fraction) | form.bits(form.magic), x.dtype)
    mantissa = b.bitcast((word & (2**form.fraction - 1)) + lowest, x.dtype)
    return (form.magic + form.bias) - shifted, mantissa


def decomposed_subnormal(b: Builder, x: Scalar) -> tuple[Scalar, Scalar]:
    """`decomposed`, for subnormal numbers too."""
    form = FORMATS[x.dtype]
    minus_k, m = decomposed(b, b.select(x < form.tiny, x * 2.0**form.fraction, x))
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


def _anywhere(b: Builder, x: Scalar, finish: Finish) -> Scalar:
    minus_k, m = decomposed_subnormal(b, x)
    edge = b.select(x == 0, -math.inf, b.select(x < 0, math.nan, x))
    return b.select((x > 0) & (x < math.inf), finish(b, minus_k, _log1p_near_zero(b, m - 1)), edge)


def _logarithm(b: Builder, x: Scalar, finish: Finish) -> Scalar:
    minus_k, m = decomposed(b, x)
    is_normal = (x >= FORMATS[x.dtype].tiny) & (x < math.inf)
    usual = finish(b, minus_k, _log1p_near_zero(b, m - 1))
    return b.rarely(~is_normal, lambda: _anywhere(b, x, finish), usual)


def log(b: Builder, x: Scalar) -> Scalar:
    return _logarithm(b, x, _natural)


def log2(b: Builder, x: Scalar) -> Scalar:
    return _logarithm(b, x, lambda b, minus_k, rest: b.fma(rest, LOG2E, 0.0 - minus_k))


def log10(b: Builder, x: Scalar) -> Scalar:
    return _logarithm(b, x, _decimal)


def log1p(b: Builder, x: Scalar) -> Scalar:
    form = FORMATS[x.dtype]
    minus_k, _ = decomposed(b, 1 + x)
    word = b.bitcast(minus_k + (form.magic + form.bias), form.word)
    shrink = b.bitcast(word << form.fraction, x.dtype)
    # m - 1 comes straight from x, since 1 + x has lost digits. The negation keeps a zero's sign.
    usual = _natural(b, minus_k, _log1p_near_zero(b, b.fma(x, shrink, -(1 - shrink))))
    is_usual = (x > -1) & (x < 1 / form.tiny)
    return b.rarely(~is_usual, lambda: _anywhere(b, 1 + x, _natural), usual)
