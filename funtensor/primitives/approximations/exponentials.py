"""Exponentials, and the hyperbolic and logistic functions that are made of them."""

import math
from collections.abc import Callable

from funtensor.core.dtypes import float64
from funtensor.core.scalar import Builder, Scalar
from funtensor.primitives.approximations.floats import (
    FORMATS,
    LN2,
    LOG2E,
    at_least,
    at_most,
    polynomial,
    two_product,
    two_sum,
    with_sign,
)
from funtensor.primitives.approximations.logarithms import ordinary_log1p

_LN2 = math.log(2)
_LIFT = 60  # binades by which `_falling` raises its results, to keep them from being subnormal
_DROP = 2.0**-_LIFT


def _nearest(b: Builder, x: Scalar, offset: int) -> tuple[Scalar, Scalar]:
    """For the whole n nearest to x / log(2): a word with n + offset in its low bits, and n."""
    form = FORMATS[x.dtype]
    shifted = b.fma(x, LOG2E, form.magic + offset)
    return b.bitcast(shifted, form.word), shifted - (form.magic + offset)


def _reduced(b: Builder, x: Scalar, offset: int) -> tuple[Scalar, Scalar]:
    """The word of `_nearest`, and x - n log(2)."""
    word, n = _nearest(b, x, offset)
    high, low = FORMATS[x.dtype].parts(-LN2)
    return word, b.fma(n, low, b.fma(n, high, x))


def _scaled(b: Builder, x: Scalar, word: Scalar) -> Scalar:
    """x * 2**n, for a word that ends in n + 2 * bias. Two factors reach every float."""
    form = FORMATS[x.dtype]
    half = (word >> 1) << form.fraction
    return x * b.bitcast(half, x.dtype) * b.bitcast((word << form.fraction) - half, x.dtype)


def _expm1_near_zero(b: Builder, r: Scalar) -> Scalar:
    return b.fma(r * r, polynomial(b, "expm1", r), r)


def _clamped(b: Builder, x: Scalar) -> Scalar:
    """At the lower end both factors of `_scaled` are zero, so a masked input underflows nothing."""
    bias = FORMATS[x.dtype].bias
    return at_most(b, at_least(b, x, -2 * bias * _LN2), (bias + 3) * _LN2)


def exp(b: Builder, x: Scalar) -> Scalar:
    word, r = _reduced(b, _clamped(b, x), 2 * FORMATS[x.dtype].bias)
    return _scaled(b, b.fma(r, polynomial(b, "exp", r), 1.0), word)


def exp_of_sum(b: Builder, high: Scalar, low: Scalar) -> Scalar:
    """exp(high + low), with so small an error that a result which is a float comes out exact."""
    form = FORMATS[high.dtype]
    inside = _clamped(b, high)
    word, n = _nearest(b, inside, 2 * form.bias)
    first, second = form.parts(-LN2)
    r, lost = two_sum(b.fma(n, first, inside), b.fma(n, second, b.select(inside == high, low, 0.0)))
    head, rest = two_sum(b.constant(1, r.dtype), r)
    return _scaled(b, head + b.fma(r * r, polynomial(b, "expm1", r), b.fma(lost, head, rest)), word)


def gaussian(b: Builder, x: Scalar, rate: float) -> tuple[Scalar, Callable[[Scalar], Scalar]]:
    """exp(-rate * x**2), for a rate of 1 or 1/2, as (1 + p) * 2**n: p, and `y -> y * 2**n`."""
    bias = FORMATS[x.dtype].bias
    size = at_most(b, abs(x), math.sqrt(2 * bias * _LN2 / rate))
    high, low = two_product(b, size, size * -rate)
    word, r = _reduced(b, high, 2 * bias)
    return _expm1_near_zero(b, r + low), lambda y: _scaled(b, y, word)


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


def _rising(b: Builder, x: Scalar) -> tuple[Scalar, Scalar]:
    """Half of exp(|x|), and half of expm1(|x|) where that is far from overflowing."""
    form = FORMATS[x.dtype]
    word, r = _reduced(b, at_most(b, abs(x), (form.bias + 3) * _LN2), 2 * form.bias - 1)
    p, half = _expm1_near_zero(b, r), b.bitcast((word - form.bias) << form.fraction, x.dtype)
    return _scaled(b, 1 + p, word), b.fma(half, p, half - 0.5)


def cosh(b: Builder, x: Scalar) -> Scalar:
    half, _ = _rising(b, x)
    return b.fma(0.5 / half, 0.5, half)


def sinh(b: Builder, x: Scalar) -> Scalar:
    half, growth = _rising(b, x)
    size = b.select(abs(x) > 20, half, b.fma(growth, 0.5 / half, growth))
    return b.select(abs(x) < 2 * FORMATS[x.dtype].tiny, x, with_sign(b, size, x))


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
    if x.dtype == float64:  # where one polynomial would be too long
        return at_least(b, x, y) + ordinary_log1p(b, ratio)
    return b.fma(ratio, b.fma(ratio, polynomial(b, "log1p", ratio), 1.0), at_least(b, x, y))
