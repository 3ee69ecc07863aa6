"""Exponentials, and the functions that are quotients of them."""

import math

from funtensor.core.scalar import Builder, Scalar
from funtensor.primitives.approximations.floats import (
    FORMATS,
    LN2,
    LOG2E,
    at_least,
    at_most,
    polynomial,
    with_sign,
)

_LN2 = math.log(2)
_LIFT = 60  # binades by which `_falling` raises its results, to keep them from being subnormal
_DROP = 2.0**-_LIFT


def _reduced(b: Builder, x: Scalar, offset: int) -> tuple[Scalar, Scalar]:
    """For x = n log(2) + r: a word with n + offset in its low bits, and r."""
    form = FORMATS[x.dtype]
    shifted = b.fma(x, LOG2E, form.magic + offset)
    n = shifted - (form.magic + offset)
    high, low = form.parts(-LN2)
    return b.bitcast(shifted, form.word), b.fma(n, low, b.fma(n, high, x))


def _scaled(b: Builder, x: Scalar, word: Scalar) -> Scalar:
    """x * 2**n, for a word that ends in n + 2 * bias. Two factors reach every float."""
    form = FORMATS[x.dtype]
    half = (word >> 1) << form.fraction
    return x * b.bitcast(half, x.dtype) * b.bitcast((word << form.fraction) - half, x.dtype)


def _expm1_near_zero(b: Builder, r: Scalar) -> Scalar:
    return b.fma(r * r, polynomial(b, "expm1", r), r)


def exp(b: Builder, x: Scalar) -> Scalar:
    bias = FORMATS[x.dtype].bias
    # At the lower clamp both factors are exactly zero, so a masked input underflows nothing.
    word, r = _reduced(b, at_most(b, at_least(b, x, -2 * bias * _LN2), (bias + 2) * _LN2), 2 * bias)
    return _scaled(b, b.fma(r, polynomial(b, "exp", r), 1.0), word)


def exp2(b: Builder, x: Scalar) -> Scalar:
    form = FORMATS[x.dtype]
    x = at_most(b, at_least(b, x, -2 * form.bias), form.bias + 2)
    shifted = x + (form.magic + 2 * form.bias)
    r = (x - (shifted - (form.magic + 2 * form.bias))) * _LN2
    return _scaled(b, b.fma(r, polynomial(b, "exp", r), 1.0), b.bitcast(shifted, form.word))


def expm1(b: Builder, x: Scalar) -> Scalar:
    form = FORMATS[x.dtype]
    inside = at_most(b, at_least(b, x, -40.0), (form.bias + 1.25) * _LN2)
    word, r = _reduced(b, inside, form.bias - 1)
    half = b.bitcast(word << form.fraction, x.dtype)  # 2**n itself may overflow
    return b.select(abs(x) < 2 * form.tiny, x, b.fma(half, _expm1_near_zero(b, r), half - 0.5) * 2)


# The functions below are made of the same steps, which the builder writes only once. So one of
# them and its derivative share an exponential and a division.


def _falling(b: Builder, x: Scalar) -> tuple[Scalar, Scalar]:
    """s and p such that exp(-|x|) is s * (1 + p) * _DROP. Far out, s is exactly zero."""
    form = FORMATS[x.dtype]
    offset = form.bias + _LIFT
    word, r = _reduced(b, at_least(b, -abs(x), -offset * _LN2), offset)
    return b.bitcast(word << form.fraction, x.dtype), _expm1_near_zero(b, r)


def _shares(b: Builder, x: Scalar) -> tuple[Scalar, Scalar]:
    """logistic(-|x|) / _DROP and logistic(|x|) * _DROP."""
    s, p = _falling(b, x)
    lifted = b.fma(s, p, s)
    lesser = lifted / b.fma(lifted, _DROP, 1.0)
    return lesser, b.fma(lesser, -(_DROP**2), _DROP)


def logistic(b: Builder, x: Scalar) -> Scalar:
    lesser, _ = _shares(b, x)
    return b.select(x < 0, lesser, 1 / _DROP - lesser) * _DROP


def logistic_slope(b: Builder, x: Scalar) -> Scalar:
    lesser, greater = _shares(b, x)
    return lesser * greater


def tanh(b: Builder, x: Scalar) -> Scalar:
    s, p = _falling(b, x + x)
    return with_sign(b, b.fma(s, p, s - 1 / _DROP) * _shares(b, x + x)[1], x)


def sech_squared(b: Builder, x: Scalar) -> Scalar:
    lesser, greater = _shares(b, x + x)
    return 4 * lesser * greater


def gap(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    return b.select(x == y, 0.0, x - y)


def logaddexp(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    s, p = _falling(b, gap(b, x, y))
    ratio = b.fma(s, p, s) * _DROP
    return b.fma(ratio, b.fma(ratio, polynomial(b, "log1p", ratio), 1.0), at_least(b, x, y))
