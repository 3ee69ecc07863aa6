"""The elementary functions. Their scalar rules are in `approximations`.

A slope is a primitive of its own where differentiating its formula would cancel or overflow.
"""

import math
from typing import Any

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import FLOATS, INEXACT, NUMBERS
from funtensor.core.primitive import Rule
from funtensor.primitives.approximations import exponentials, logarithms, powers, trigonometry
from funtensor.primitives.arithmetic import imag, make_complex, real
from funtensor.primitives.elementwise import Elementwise, like, scale, select

_HUGE_ANGLE, _CLOSE = 2.0**26, 2.0**-30


def _function(
    scalar: Rule, cost: int, *partials: Rule, array: Rule | None = None, kinds: str = INEXACT
) -> Elementwise:
    """A primitive named after its scalar rule. By default NumPy has a function of that name."""
    name = scalar.__name__
    return Elementwise(name, array or getattr(np, name), kinds, *partials, scalar=scalar, cost=cost)


sqrt = Elementwise(
    "sqrt",
    np.sqrt,
    INEXACT,
    lambda y, x: 0.5 / y,
    scalar=lambda b, x: b.intrinsic("sqrt", x),
    cost=8,
)
cbrt = _function(powers.cbrt, 26, lambda y, x: (1 / 3) / (y * y), kinds=FLOATS)

exp = _function(exponentials.exp, 9, lambda y, x: y)
exp2 = _function(exponentials.exp2, 9, lambda y, x: math.log(2) * y)
expm1 = _function(exponentials.expm1, 10, lambda y, x: exp(x))
log = _function(logarithms.log, 11, lambda y, x: 1 / x)
log2 = _function(logarithms.log2, 11, lambda y, x: math.log2(math.e) / x)
log10 = _function(logarithms.log10, 12, lambda y, x: math.log10(math.e) / x)
log1p = _function(logarithms.log1p, 13, lambda y, x: 1 / (1 + x))


def _inverse_quadratic(x: NDArray, sign: int) -> Any:
    if x.dtype.kind == "c":
        root = 1j if sign > 0 else 1
        return sign / (x - root) / (x + root)
    return 1 / (1 + x * x if sign > 0 else (1 - x) * (1 + x))


# inverse_quadratic(x, sign): 1 / (1 + sign * x**2), the slope of arctan or of arctanh.
inverse_quadratic = Elementwise(
    "inverse_quadratic",
    _inverse_quadratic,
    INEXACT,
    lambda y, x, sign: -2 * sign * scale(x, y) * y,
    scalar=lambda b, x, sign: 1 / b.fma(x if sign > 0 else -x, x, 1.0),
    cost=6,
)


def _times_i(z: Array) -> Array:
    return make_complex(-imag(z), real(z))


def _plus_one(z: Array) -> Array:
    """Adding would turn an imaginary -0.0 into 0.0, which is the other side of a branch cut."""
    return z - like(z, -1)


def _arcsin_slope(x: Array) -> Array:
    near_zero = sqrt(inverse_quadratic(x, sign=-1))
    if x.type.kind == "f":
        return near_zero
    return select(abs(x) < 0.5, near_zero, 1 / (sqrt(_plus_one(-x)) * sqrt(_plus_one(x))))


def _circular(function: np.ufunc) -> Rule:
    """The C library may lose a few bits where a huge float64 is right next to a zero or a pole."""

    def implementation(x: NDArray) -> Any:
        result = function(x)
        if x.dtype != np.float64 or (flat := x.ravel("K")).dot(flat) < _HUGE_ANGLE**2:
            return result
        result, size = np.asarray(result), abs(result)
        close = (abs(x) > _HUGE_ANGLE) & ((size < _CLOSE) | (size > 1 / _CLOSE))
        offsets = np.array([trigonometry.past_quarter_turns(v) for v in x[close].tolist()])
        exact = np.where(size[close] < 1, offsets, 1 / offsets)  # as sin and tan are linear there
        result[close] = np.copysign(exact, result[close])
        return result

    return implementation


sin: Elementwise = _function(trigonometry.sin, 12, lambda y, x: cos(x), array=_circular(np.sin))
cos: Elementwise = _function(trigonometry.cos, 12, lambda y, x: -sin(x), array=_circular(np.cos))
tan = _function(
    trigonometry.tan,
    15,
    lambda y, x: 1 + y * y if x.type.kind == "f" else sech_squared(_times_i(x)),
    array=_circular(np.tan),
)
arcsin = _function(trigonometry.arcsin, 12, lambda y, x: _arcsin_slope(x))
arccos = _function(trigonometry.arccos, 13, lambda y, x: -_arcsin_slope(x))
arctan = _function(trigonometry.arctan, 11, lambda y, x: inverse_quadratic(x, sign=1))
arctan2 = _function(
    trigonometry.arctan2,
    15,
    lambda _, y, x: _over_squared_length(x, y),
    lambda _, y, x: -_over_squared_length(y, x),
    kinds=FLOATS,
)

sinh: Elementwise = _function(exponentials.sinh, 16, lambda y, x: cosh(x))
cosh: Elementwise = _function(exponentials.cosh, 12, lambda y, x: sinh(x))
tanh: Elementwise = _function(exponentials.tanh, 11, lambda y, x: sech_squared(x))
arcsinh = _function(
    logarithms.arcsinh,
    22,
    lambda y, x: 1 / hypot(x, like(x, 1)) if x.type.kind == "f" else _arcsin_slope(_times_i(x)),
)
arccosh = _function(logarithms.arccosh, 19, lambda y, x: 1 / (sqrt(x - 1) * sqrt(_plus_one(x))))
arctanh = _function(logarithms.arctanh, 17, lambda y, x: inverse_quadratic(x, sign=-1))


def _sech_squared(x: NDArray) -> Any:
    if x.dtype == np.float32 and x.size > 256:  # NumPy's exp is vectorised, and its cosh is not
        return 4 * _logistic_slope(x + x)
    if x.dtype.kind != "c":
        return np.square(np.reciprocal(np.cosh(x)))
    # The reciprocal of a complex infinity is NaN.
    far = 4 * np.exp(np.where(x.real < 0, x + x, -(x + x)))
    return np.where(abs(x.real) > 20, far, np.square(np.reciprocal(np.cosh(x))))


# The slope of tanh. Written as 1 - tanh(x)**2, it would lose every digit in the tails.
sech_squared: Elementwise = _function(
    exponentials.sech_squared, 11, lambda y, x: -2 * y * tanh(x), array=_sech_squared
)


def _logistic(x: NDArray) -> Any:
    small = np.exp(-np.abs(x))
    return np.maximum(small, x >= 0) / (1 + small)


def _logistic_slope(x: NDArray) -> Any:
    small = np.exp(-np.abs(x))
    return small / (1 + small * (2 + small))


logistic = _function(
    exponentials.logistic, 11, lambda y, x: logistic_slope(x), array=_logistic, kinds=FLOATS
)
logistic_slope: Elementwise = _function(
    exponentials.logistic_slope,
    10,
    lambda y, x: -y * tanh(0.5 * x),
    array=_logistic_slope,
    kinds=FLOATS,
)
sech_squared.by_product_of, logistic_slope.by_product_of = tanh, logistic


def _gap_slope(x: Array, y: Array) -> Array:
    return select((x == y) & (abs(x) == math.inf), like(x, 0), like(x, 1))


# gap(x, y): x - y, but zero between equal infinities, which then share a logaddexp evenly.
gap = _function(
    exponentials.gap,
    2,
    lambda _, x, y: _gap_slope(x, y),
    lambda _, x, y: -_gap_slope(x, y),
    array=lambda x, y: np.where(x == y, np.zeros((), x.dtype), x - y),
    kinds=FLOATS,
)
logaddexp = _function(
    exponentials.logaddexp,
    16,
    lambda _, x, y: logistic(gap(x, y)),
    lambda _, x, y: logistic(-gap(x, y)),
    kinds=FLOATS,
)


def _one_if_zero(x: Array) -> Array:
    return select(x == 0, like(x, 1), x)


hypot: Elementwise = _function(
    powers.hypot,
    12,
    lambda h, x, y: direction(x, y, _one_if_zero(h)),
    lambda h, x, y: direction(y, x, _one_if_zero(h)),
    kinds=FLOATS,
)

# direction(x, y, h): x / h, where h must be hypot(x, y). The partials in x and y allow for h.
direction: Elementwise = Elementwise(
    "direction",
    lambda x, y, h: x / h,
    FLOATS,
    lambda _, x, y, h: direction(y, x, h) / h * direction(y, x, h),
    lambda cosine, x, y, h: -cosine / h * direction(y, x, h),
    None,
    scalar=lambda b, x, y, h: x / h,
    cost=6,
)


def _over_squared_length(x: Array, y: Array) -> Array:
    length = hypot(x, y)
    return select(length == math.inf, like(x, 0), direction(x, y, length) / length)


def _power(x: NDArray, y: NDArray) -> Any:
    return np.power(x, np.maximum(y, 0) if y.dtype.kind == "i" else y)


# An integer to a negative power is 1 here; `funtensor.numpy.power` checks for it.
power: Elementwise = _function(
    powers.power,
    42,
    lambda _, x, y: scale(y, power(x, y - 1)),
    lambda result, x, y: scale(result, log(_one_if_zero(x))),
    array=_power,
    kinds=NUMBERS,
)
