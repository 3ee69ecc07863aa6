"""Special functions. SciPy computes them eagerly, and is imported at the first use."""

import math
from typing import Any

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import FLOATS, float64
from funtensor.core.errors import located
from funtensor.core.primitive import Rule
from funtensor.primitives.approximations import gamma as gamma_rules
from funtensor.primitives.approximations import normal
from funtensor.primitives.approximations.coefficients import COEFFICIENTS
from funtensor.primitives.arithmetic import floor
from funtensor.primitives.elementary import exp, log, log1p
from funtensor.primitives.elementwise import Elementwise, converted, like, scale, select

_ROOT_2, _ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


def _scipy() -> Any:
    import scipy.special

    return scipy.special


def from_scipy(
    name: str,
    *partials: Rule | None,
    array: Rule | None = None,
    mend: tuple[float, float, Rule] | None = None,
    **rules: Any,
) -> Elementwise:
    """A primitive whose `array`, by default SciPy's function of that name, runs in float64.

    `mend` is an open interval in which that lacks float64's last digits, and what to use there.
    """

    def implementation(*operands: NDArray, **params: Any) -> Any:
        wide = [x.astype(np.float64, copy=False) for x in operands]
        result = (array or getattr(_scipy(), name))(*wide, **params)
        result = np.asarray(result).astype(operands[0].dtype, copy=False)
        if mend and result.dtype == np.float64:
            inside = (wide[0] > mend[0]) & (wide[0] < mend[1])
            if inside.any():
                result[inside] = mend[2](wide[0][inside])
        return result

    return Elementwise(name, implementation, FLOATS, *partials, **rules)


# The error functions and the normal distribution


def array_excess(special: Any, x: NDArray, order: int) -> Any:
    """`special` is scipy.special, or its twin for a GPU's arrays."""
    result = np.empty_like(x)
    result[...] = 1 / (_ROOT_PI * special.erfcx(x)) - x
    for k in range(1, order):
        result[...] = k / 2 / result - x
    # That recurrence cancels as x grows, and the continued fraction then converges.
    is_far = x > 1.5
    far = x[is_far]
    if far.size:
        fraction, least = np.zeros_like(far), float(far.min())
        for k in range(order + 12 + int(250 / least / least), order - 1, -1):
            fraction = k / 2 / (far + fraction)
        result[is_far] = fraction
    return result


# erfcx_excess(x, order): K[order], where K[k] = (k / 2) / (x + K[k + 1]) and erfcx(x) is
# 1 / (sqrt(pi) * (x + K[1])). Derivatives written with it do not cancel for large x.
erfcx_excess: Elementwise = from_scipy(
    "erfcx_excess",
    lambda y, x, order: 2 * y * (y - erfcx_excess(x, order=order + 1)),
    array=lambda x, order: array_excess(_scipy(), x, order),
)


def _times_gaussian(factor: Any, x: NDArray, rate: float) -> Any:
    """factor * exp(rate * x**2), for a rate that is a power of two, with no rounded square."""
    head = x.astype(np.float32).astype(np.float64)
    return factor * np.exp(rate * (x - head) * (x + head)) * np.exp(rate * head * head)


def _normal_tail(x: NDArray) -> Any:
    return _times_gaussian(0.5 * _scipy().erfcx(abs(x) / _ROOT_2), x, -0.5)


def _log_ndtr_slope(x: NDArray) -> Any:
    above = np.exp(-0.5 * x * x) / (_ROOT_2 * _ROOT_PI * _scipy().ndtr(x))
    return np.where(x > 0, above, _ROOT_2 / _ROOT_PI / _scipy().erfcx(-x / _ROOT_2))


erf = from_scipy("erf", lambda y, x: 2 / _ROOT_PI * exp(-x * x), scalar=normal.erf, cost=16)
erfc = from_scipy(
    "erfc",
    lambda y, x: -2 / _ROOT_PI * exp(-x * x),
    mend=(0.5, 28, lambda x: _times_gaussian(_scipy().erfcx(x), x, -1)),
    scalar=normal.erfc,
    cost=24,
)
erfcx = from_scipy(
    "erfcx",
    lambda y, x: -2 * erfcx_excess(x, order=1) * y,
    mend=(-27, -1, lambda x: _times_gaussian(2, x, 1) - _scipy().erfcx(-x)),
    scalar=normal.erfcx,
    cost=26,
)
erf_inv = from_scipy(
    "erf_inv",
    lambda y, x: _ROOT_PI / 2 * exp(y * y),
    array=lambda x: np.copysign(_scipy().erfinv(x), x),
    scalar=normal.erf_inv,
    cost=19,
)
ndtr = from_scipy(
    "ndtr",
    lambda y, x: exp(-0.5 * x * x) * (1 / (_ROOT_2 * _ROOT_PI)),
    mend=(-39, -0.7, _normal_tail),
    scalar=normal.ndtr,
    cost=24,
)
ndtri = from_scipy(
    "ndtri", lambda y, p: _ROOT_2 * _ROOT_PI * exp(0.5 * y * y), scalar=normal.ndtri, cost=21
)
log_ndtr = from_scipy(
    "log_ndtr",
    lambda y, x: log_ndtr_slope(x),
    mend=(0.7, 39, lambda x: np.log1p(-_normal_tail(x))),
    scalar=normal.log_ndtr,
    cost=40,
)
log_ndtr_slope: Elementwise = from_scipy(
    "log_ndtr_slope",
    lambda y, x: -_ROOT_2 * scale(y, erfcx_excess(-x / _ROOT_2, order=1)),
    array=_log_ndtr_slope,
    scalar=normal.log_ndtr_slope,
    cost=30,
)


# The gamma function and its kin


def array_polygamma(special: Any, order: NDArray, x: NDArray) -> Any:
    """`special` is as for `array_excess`."""
    is_order = (order >= 0) & (order == np.floor(order))
    # SciPy's zeta takes a step for each unit below zero, so reflect that far at once.
    shift = np.where(x < -1, np.floor(-x), 0)
    zeta, power = special.zeta, order + 1
    total = zeta(power, x + shift)
    if shift.any():
        below = np.minimum(x, 0.0)
        skipped = zeta(power, 1 - (below + shift)) - zeta(power, 1 - below)
        total = total + np.where(shift > 0, (-1.0) ** power * skipped, 0.0)
    result = (-1.0) ** power * special.gamma(power) * total
    if (order == 0).any():
        result = np.where(order == 0, _digamma(x), result)
    return np.where(is_order, result, np.nan)


def _gamma(x: NDArray) -> Any:
    result = _scipy().gamma(x)
    # Far below zero, SciPy's underflowed result may have the wrong sign.
    return (
        np.where(result == 0, np.copysign(0, 0.5 - np.floor(x) % 2), result)
        if not result.all()
        else result
    )


def _gammaln(x: NDArray) -> Any:
    result = _scipy().gammaln(x)
    overflowed = result == np.inf  # as SciPy's does for a subnormal x
    return (
        np.where(overflowed & (abs(x) < 1), -np.log(abs(x)), result) if overflowed.any() else result
    )


def _gammaln_by_its_zeros(x: NDArray) -> Any:
    return (x - 1) * (x - 2) * np.polyval(COEFFICIENTS["gammaln", 64], np.log(0.5 * x)) + 0.0


def _narrow_gamma(x: Array) -> Array | None:
    """Below float64, that has the digits to spare for going through the logarithm."""
    if x.dtype == float64:
        return None
    wide = converted(x, float64)
    size, below = exp(gammaln(wide)), floor(wide)
    negative = select(floor(0.5 * below) == 0.5 * below, size, -size)
    pole = select(wide == 0, 1 / wide, like(wide, math.nan))
    result = select(wide > 0, size, select(wide == below, pole, negative))
    return converted(result, x.dtype, x.type.weak)


def _digamma(x: NDArray) -> Any:
    if not (x < 0).any():
        return _scipy().digamma(x)
    # SciPy's own reflection loses every digit just above a pole.
    fraction = x - np.rint(x)
    pole = np.where(fraction == 0, np.nan, np.pi / np.tan(np.pi * fraction))
    return _scipy().digamma(np.where(x < 0, 1 - x, x)) - np.where(x < 0, pole, 0)


gammaln = from_scipy(
    "gammaln",
    lambda y, x: digamma(x),
    array=_gammaln,
    mend=(0.5, 3, _gammaln_by_its_zeros),
    scalar=gamma_rules.gammaln,
    cost=30,
)
digamma: Elementwise = from_scipy(
    "digamma",
    lambda y, x: polygamma(like(x, 1), x),
    array=_digamma,
    scalar=gamma_rules.digamma,
    cost=30,
)
gamma = from_scipy("gamma", lambda y, x: y * digamma(x), array=_gamma, expand=_narrow_gamma)
# polygamma(order, x): the order is a float, and one that is not a whole number gives NaN.
polygamma: Elementwise = from_scipy(
    "polygamma",
    None,
    lambda y, order, x: polygamma(order + 1, x),
    array=lambda order, x: array_polygamma(_scipy(), order, x),
)


def _no_partial(name: str, parameter: str) -> Rule:
    def partial(*_: Array) -> Array:
        raise located(NotImplementedError, f"{name} has no derivative in {parameter}, only in x")

    return partial


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    logarithm = scale(a - 1, log(x)) + scale(b - 1, log1p(-x))
    return exp(logarithm - log_beta(a, b))


betainc = from_scipy(
    "betainc",
    _no_partial("betainc", "a"),
    _no_partial("betainc", "b"),
    lambda _, a, b, x: _beta_density(a, b, x),
)


def _stirling_remainder(x: Array) -> Array:
    """gammaln(x) less Stirling's formula, for x of 10 or more. The terms are Bernoulli's."""
    total, square = like(x, 1 / 156), (1 / x) * (1 / x)
    for term in (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        total = total * square + term
    return total / x


def log_rising(x: Array, count: Array) -> Array:
    """gammaln(x + count) - gammaln(x), without the cancellation of a large x."""
    end = x + count
    large = (x - 0.5) * log1p(count / x) + count * (log(end) - 1)
    large += _stirling_remainder(end) - _stirling_remainder(x)
    large = select(end == math.inf, end, large)
    return select((x >= 10) & (end >= 10), large, gammaln(end) - gammaln(x))


def log_beta(a: Array, b: Array) -> Array:
    """The logarithm of the magnitude of the beta function."""
    smaller, larger = select(a < b, a, b), select(a < b, b, a)
    return gammaln(smaller) - log_rising(larger, smaller)
