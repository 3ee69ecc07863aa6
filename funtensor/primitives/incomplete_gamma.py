"""The incomplete gamma functions, and how a quantile of that distribution moves with its shape.

The second gives the derivative in the shape of both the first and a gamma variate.
"""

import math

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import wrap
from funtensor.core.dtypes import float64
from funtensor.primitives.elementary import exp, expm1, log, sqrt
from funtensor.primitives.elementwise import converted, like, scale, select, stop_gradient
from funtensor.primitives.shapes import reduce_sum
from funtensor.primitives.special import digamma, from_scipy, gammaln

_SERIES_LIMIT, _SERIES_TERMS = 6.0, 40  # below this variate, so many terms give 13 digits
_NODES, _DECAY = 32, 36.0  # quadrature points, over the range in which the density falls by e**36
_ASYMPTOTIC = 1e9  # the shape above which one term of an expansion beats the quadrature


def _by_series(a: Array, x: Array, gap: Array) -> Array:
    """From the power series of the distribution function, differentiated term by term."""
    term, total = like(x, 1), gap
    for k in range(1, _SERIES_TERMS):
        inverse = 1 / (a + k)
        term, gap = term * x * inverse, gap + inverse
        total = total + term * gap
    return total / a


def _by_quadrature(a: Array, x: Array, gap: Array) -> Array:
    """The integral of `|log t - digamma(a)|` against the density of log t, relative to the
    density at x. It runs from x away from the middle, so nothing cancels."""
    outwards = select(gap > 0, like(x, 1), like(x, -1))

    def fall(s: Array) -> Array:
        return x * expm1(s) - a * s

    # Where `fall` reaches _DECAY: from its parabola, then a step of Newton's method.
    rate = outwards * (x - a)
    end = outwards * 2 * _DECAY / (rate + sqrt(rate * rate + 2 * _DECAY * x))
    end = stop_gradient(end - (fall(end) - _DECAY) / (x * exp(end) - a))
    nodes, weights = (v.reshape(-1, *[1] * x.ndim) for v in np.polynomial.legendre.leggauss(_NODES))
    s = end * wrap((nodes + 1) / 2)
    return reduce_sum((gap + s) * exp(-fall(s)) * wrap(weights), axes=(0,)) * end / 2


def quantile_slope(a: Array, log_x: Array) -> Array:
    """The derivative of log x in the shape, with x held at its quantile. It takes float64."""
    x, gap = exp(log_x), log_x - digamma(a)
    near, huge = log_x < math.log(_SERIES_LIMIT), a > _ASYMPTOTIC
    series = _by_series(a, select(near, x, like(x, 1)), digamma(a + 1) - log_x)
    harmless = zip((a, x, gap), (7, 7, 0.1))
    integral = _by_quadrature(*[select(near | huge, like(v, other), v) for v, other in harmless])
    return select(near, series, select(huge, (1 / x + 1 / a) / 2, integral))


def _density(a: Array, x: Array) -> Array:
    return exp(scale(a - 1, log(x)) - x - gammaln(a))


def _slope_in_shape(result: Array, *operands: Array) -> Array:
    a, x = (converted(v, float64) for v in operands)
    slope = -scale(exp(a * log(x) - x - gammaln(a)), quantile_slope(a, log(x)))
    slope = select((x == math.inf) | (a == math.inf), like(x, 0), slope)
    return converted(select(result == result, slope, like(x, math.nan)), result.dtype)


gammainc = from_scipy("gammainc", _slope_in_shape, lambda _, a, x: _density(a, x))
gammaincc = from_scipy(
    "gammaincc", lambda y, a, x: -_slope_in_shape(y, a, x), lambda _, a, x: -_density(a, x)
)
