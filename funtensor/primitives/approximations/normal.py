"""The error functions and the normal distribution."""

import math
from fractions import Fraction

from funtensor.core.dtypes import float32
from funtensor.core.scalar import Builder, Scalar
from funtensor.primitives.approximations.exponentials import exp_of_sum, gaussian
from funtensor.primitives.approximations.floats import (
    FORMATS,
    at_most,
    polynomial,
    two_product,
    with_sign,
)
from funtensor.primitives.approximations.logarithms import log, ordinary_log1p

_ROOT_8 = Fraction("2.8284271247461900976033774484193961571")
_BULK = 5  # the w = -log(1 - x*x) at which the tails of erf_inv begin; 0.3% of (-1, 1) lies beyond
_FAR = 37  # a w that no x reaches, though a tiny probability does


def erf(b: Builder, x: Scalar) -> Scalar:
    size, last = abs(x), 4 if x.dtype == float32 else 6  # from there on, it rounds to 1
    near = b.fma(size, polynomial(b, "erf", x * x), size)
    far = 1 - polynomial(b, f"erfc to {last}", size - (last + 1) / 2)
    return with_sign(
        b, b.select(size < 1, near, b.select(size > last, 1.0, at_most(b, far, 1.0))), x
    )


def _bump(b: Builder, x: Scalar, rate: float) -> Scalar:
    """erfcx(a) * (1 + 2 a) - 1, which lies between 0 and 0.3, for a = sqrt(rate) * |x|."""
    size = at_most(b, abs(x), 2.0**60)
    v = size / (size + 3 / math.sqrt(rate))
    return v * polynomial(b, "erfcx", v - 0.5)


def _scaled_tail(b: Builder, x: Scalar, rate: float, growth: Scalar) -> Scalar:
    """(1 + growth) / (1 + 2 a), for the a of `_bump`."""
    return b.fma(growth, 0.5, 0.5) / b.fma(abs(x), math.sqrt(rate), 0.5)


def _erfc_of_size(b: Builder, x: Scalar, rate: float) -> Scalar:
    """erfc(sqrt(rate) * |x|). The exponent comes from x itself, since it magnifies any rounding."""
    bump, (p, scaled) = _bump(b, x, rate), gaussian(b, x, rate)
    return scaled(_scaled_tail(b, x, rate, b.fma(p, bump, p + bump)))


def erfc(b: Builder, x: Scalar) -> Scalar:
    tail = _erfc_of_size(b, x, 1.0)
    return b.select(x < 0, 2 - tail, tail)


def erfcx(b: Builder, x: Scalar) -> Scalar:
    mirrored = _scaled_tail(b, x, 1.0, _bump(b, x, 1.0))
    return b.select(x < 0, b.fma(exp_of_sum(b, *two_product(b, x, x)), 2.0, -mirrored), mirrored)


def ndtr(b: Builder, x: Scalar) -> Scalar:
    tail = 0.5 * _erfc_of_size(b, x, 0.5)
    return b.select(x > 0, 1 - tail, tail)


def log_ndtr(b: Builder, x: Scalar) -> Scalar:
    # Below zero it is -x**2 / 2 - log(odds), with odds = 2 / erfcx(|x| / sqrt(2)).
    odds = b.fma(at_most(b, abs(x), 2.0**60), math.sqrt(8), 2.0) / (1 + _bump(b, x, 0.5))
    logarithm = ordinary_log1p(b, b.select(x > 0, -0.5 * _erfc_of_size(b, x, 0.5), odds - 1))
    return b.select(x > 0, logarithm, b.fma(-0.5 * x, x, -logarithm))


def log_ndtr_slope(b: Builder, x: Scalar) -> Scalar:
    peak, (p, scaled) = 1 / math.sqrt(2 * math.pi), gaussian(b, x, 0.5)
    above = b.fma(p, peak, peak), b.fma(_erfc_of_size(b, x, 0.5), -0.5, 1.0)
    below = (
        abs(x) + math.sqrt(0.5),
        b.fma(_bump(b, x, 0.5), math.sqrt(math.pi) / 2, math.sqrt(math.pi) / 2),
    )
    quotient = b.select(x > 0, above[0], below[0]) / b.select(x > 0, above[1], below[1])
    return b.select(x > 0, scaled(quotient), quotient)


def _erf_inv_ratio(b: Builder, complement: Scalar, goes_far: bool) -> Scalar:
    """erf_inv(x) / x, from 1 - x*x."""

    def tail() -> Scalar:
        root = b.intrinsic("sqrt", w)
        v = 1 / b.intrinsic("sqrt", root)
        factor = polynomial(b, "erf_inv tail", v - 0.53125)
        if goes_far:
            factor = b.select(w > _FAR, polynomial(b, "erf_inv far tail", v - 0.3125), factor)
        return b.select(w == math.inf, w, root * factor)

    w = -log(b, complement)
    return b.rarely(w > _BULK, tail, polynomial(b, "erf_inv", w - _BULK / 2))


def erf_inv(b: Builder, x: Scalar) -> Scalar:
    return x * _erf_inv_ratio(b, b.fma(-x, x, 1.0), goes_far=False)


def ndtri(b: Builder, p: Scalar) -> Scalar:
    ratio = _erf_inv_ratio(b, 4 * b.fma(-p, p, p), goes_far=True)
    high, low = FORMATS[p.dtype].parts(_ROOT_8)
    centred = p - 0.5
    return b.fma(centred, high, centred * low) * ratio
