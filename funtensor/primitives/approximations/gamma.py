"""The logarithm of the gamma function, and its derivative.

Each has three pieces, which meet at 1/2 and 8. The middle one has its zeros as factors, and is
otherwise a polynomial in log(x / 2): in that variable the poles are far away.
"""

import math
from fractions import Fraction

from funtensor.core.dtypes import float64
from funtensor.core.scalar import Builder, Scalar
from funtensor.primitives.approximations.floats import FORMATS, polynomial
from funtensor.primitives.approximations.logarithms import log_parts
from funtensor.primitives.approximations.trigonometry import ordinary_tan

_DIGAMMA_ROOT = Fraction("1.4616321449683623412626595423257213284682")


def _log(b: Builder, x: Scalar, halvings: int = 0) -> Scalar:
    minus_k, rest = log_parts(b, x)
    return b.fma(minus_k + halvings if halvings else minus_k, -math.log(2), rest)


def _pieces(b: Builder, x: Scalar, small: Scalar, middle: Scalar, large: Scalar) -> Scalar:
    return b.select(x < 0.5, small, b.select(x < 8, middle, b.select(x < math.inf, large, x)))


def gammaln(b: Builder, x: Scalar) -> Scalar:
    small = b.fma(x, polynomial(b, "gammaln small", x), -_log(b, x))
    middle = b.fma(x - 1, x - 1, 1 - x) * polynomial(b, "gammaln", _log(b, x, 1))
    series = polynomial(b, "gammaln large", (1 / x) * (1 / x))
    constant = (math.log(2 * math.pi) - 1) / 2
    minus_k, rest = log_parts(b, x)
    large = b.fma(x - 0.5, b.fma(minus_k, -math.log(2), rest - 1), b.fma(1 / x, series, constant))

    def negative() -> Scalar:
        result = b.convert(b.libm("lgamma", b.convert(x, float64)), x.dtype)
        return b.select(x == -math.inf, x, result)

    return b.rarely(x <= 0, negative, _pieces(b, x, small, middle, large))


def _digamma_above_zero(b: Builder, x: Scalar) -> Scalar:
    high, low = FORMATS[x.dtype].parts(_DIGAMMA_ROOT)
    small = polynomial(b, "digamma small", x) - 1 / x
    middle = (x - high - low) * polynomial(b, "digamma", _log(b, x, 1))
    series = b.fma(1 / x, polynomial(b, "digamma large", (1 / x) * (1 / x)), -0.5)
    return _pieces(b, x, small, middle, b.fma(1 / x, series, _log(b, x)))


def digamma(b: Builder, x: Scalar) -> Scalar:
    def reflected() -> Scalar:
        wide = b.convert(x, float64)  # the two terms cancel next to each negative zero
        fraction = wide - b.intrinsic("roundeven", wide)
        result = _digamma_above_zero(b, 1 - wide) - math.pi / ordinary_tan(b, math.pi * fraction)
        return b.convert(b.select(fraction == 0, math.nan, result), x.dtype)

    return b.rarely(x < 0, reflected, _digamma_above_zero(b, x))
