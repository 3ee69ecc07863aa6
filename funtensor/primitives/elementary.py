"""The elementary functions. Their scalar rules are in `approximations`."""

import math
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import FLOATS, INEXACT, NUMBERS
from funtensor.core.primitive import Rule
from funtensor.primitives import approximations
from funtensor.primitives.elementwise import Elementwise, like, scale, select


def _function(
    name: str,
    *partials: Rule,
    implementation: Rule | None = None,
    kinds: str = INEXACT,
    cost: int = 11,
) -> Elementwise:
    scalar = getattr(approximations, name)
    implementation = implementation or getattr(np, name)
    return Elementwise(name, implementation, kinds, *partials, scalar=scalar, cost=cost)


def _scipy(name: str) -> Rule:
    def run(x: NDArray) -> Any:
        import scipy.special

        wide = x.astype(dtypes.accumulator_of(x.dtype), copy=False)
        return getattr(scipy.special, name)(wide).astype(x.dtype, copy=False)

    return run


sqrt = Elementwise(
    "sqrt",
    np.sqrt,
    INEXACT,
    lambda y, x: 0.5 / y,
    scalar=lambda b, x: b.intrinsic("sqrt", x),
    cost=8,
)
cbrt = _function("cbrt", lambda y, x: (1 / 3) / (y * y), kinds=FLOATS)

exp = _function("exp", lambda y, x: y, cost=9)
exp2 = _function("exp2", lambda y, x: math.log(2) * y)
expm1 = _function("expm1", lambda y, x: exp(x))
log = _function("log", lambda y, x: 1 / x)
log2 = _function("log2", lambda y, x: math.log2(math.e) / x)
log10 = _function("log10", lambda y, x: math.log10(math.e) / x)
log1p = _function("log1p", lambda y, x: 1 / (1 + x))

sin: Elementwise = _function("sin", lambda y, x: cos(x))
cos: Elementwise = _function("cos", lambda y, x: -sin(x))
tan = _function("tan", lambda y, x: 1 + y * y if x.type.kind == "f" else sech_squared(1j * x))
arcsin = _function("arcsin", lambda y, x: 1 / (sqrt(1 - x) * sqrt(1 + x)))
arccos = _function("arccos", lambda y, x: -1 / (sqrt(1 - x) * sqrt(1 + x)))
arctan = _function("arctan", lambda y, x: 1 / (1 + x * x))
arctan2 = _function(
    "arctan2",
    lambda _, y, x: x / hypot(x, y) / hypot(x, y),
    lambda _, y, x: -y / hypot(x, y) / hypot(x, y),
    kinds=FLOATS,
)

sinh: Elementwise = _function("sinh", lambda y, x: cosh(x))
cosh: Elementwise = _function("cosh", lambda y, x: sinh(x))
tanh: Elementwise = _function("tanh", lambda y, x: sech_squared(x))
arcsinh = _function(
    "arcsinh", lambda y, x: 1 / (hypot(x, like(x, 1)) if x.type.kind == "f" else cosh(y))
)
arccosh = _function("arccosh", lambda y, x: 1 / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = _function("arctanh", lambda y, x: 1 / ((1 - x) * (1 + x)))

# The slope of tanh. Written as 1 - tanh(x)**2, it would lose every digit in the tails.
sech_squared: Elementwise = _function(
    "sech_squared",
    lambda y, x: -2 * y * tanh(x),
    implementation=lambda x: np.square(np.reciprocal(np.cosh(x))),
)


def _logistic(x: NDArray) -> Any:
    small = np.exp(-np.abs(x))
    return np.maximum(small, x >= 0) / (1 + small)


def _logistic_slope(x: NDArray) -> Any:
    small = np.exp(-np.abs(x))
    return small / (1 + small * (2 + small))


logistic = _function(
    "logistic", lambda y, x: logistic_slope(x), implementation=_logistic, kinds=FLOATS
)
logistic_slope: Elementwise = _function(
    "logistic_slope", lambda y, x: -y * tanh(0.5 * x), implementation=_logistic_slope, kinds=FLOATS
)

# gap(x, y): x - y, but zero between equal infinities, which then share a logaddexp evenly.
gap = _function(
    "gap",
    lambda _, x, y: like(x, 1),
    lambda _, x, y: like(x, -1),
    implementation=lambda x, y: np.where(x == y, np.zeros((), x.dtype), x - y),
    kinds=FLOATS,
    cost=2,
)
logaddexp = _function(
    "logaddexp",
    lambda _, x, y: logistic(gap(x, y)),
    lambda _, x, y: logistic(-gap(x, y)),
    kinds=FLOATS,
    cost=16,
)


def _one_if_zero(x: Array) -> Array:
    return select(x == 0, like(x, 1), x)


hypot: Elementwise = _function(
    "hypot", lambda h, x, y: x / _one_if_zero(h), lambda h, x, y: y / _one_if_zero(h), kinds=FLOATS
)


def _power(x: NDArray, y: NDArray) -> Any:
    return np.power(x, np.maximum(y, 0) if y.dtype.kind == "i" else y)


# An integer to a negative power is 1 here; `funtensor.numpy.power` checks for it.
power: Elementwise = _function(
    "power",
    lambda _, x, y: scale(y, power(x, y - 1)),
    lambda result, x, y: scale(result, log(_one_if_zero(x))),
    implementation=_power,
    kinds=NUMBERS,
)

_ERF_SLOPE = 2 / math.sqrt(math.pi)
erf = _function(
    "erf", lambda y, x: _ERF_SLOPE * exp(-x * x), implementation=_scipy("erf"), kinds=FLOATS
)
erfc = _function(
    "erfc", lambda y, x: -_ERF_SLOPE * exp(-x * x), implementation=_scipy("erfc"), kinds=FLOATS
)
