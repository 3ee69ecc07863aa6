"""What some steps of DP-SGD cost in privacy, as the dp-accounting package reckons it."""

import functools
import math
import operator
from typing import Any

from funtensor.core.errors import located
from funtensor.per_example.gradients import positive

_ORDERS = [*range(2, 64), *[2**k for k in range(6, 13)]]  # whole ones have closed forms
_GRID = 1e-4  # of the privacy loss distribution, as a part of a rough epsilon
_MOST_GRIDDED_EPSILON = 500  # beyond this there is no privacy to speak of, and the grid overflows
_NOISE_RANGE = 1e-3, 1e6
_NOISE_TOLERANCE = 1e-3  # relative


def epsilon(*, noise_multiplier: float, sampling_rate: float, steps: int, delta: float) -> float:
    """An epsilon for which that many steps are (epsilon, delta)-differentially private.

    Each step takes each example with probability `sampling_rate`, and adds Gaussian noise of
    `noise_multiplier` times the clip norm. Neighbouring data sets differ by one added example.
    """
    noise = positive("epsilon", "noise_multiplier", noise_multiplier)
    return _epsilon(noise, *_checked("epsilon", sampling_rate, steps, delta, least_steps=0))


def calibrate_noise(*, epsilon: float, sampling_rate: float, steps: int, delta: float) -> float:
    """The least noise multiplier, to 0.2%, at which that many steps cost at most `epsilon`."""
    from scipy.optimize import brentq

    name = "calibrate_noise"
    target = positive(name, "epsilon", epsilon)
    run = _checked(name, sampling_rate, steps, delta, least_steps=1)

    @functools.cache
    def excess(log_noise: float) -> float:
        return _epsilon(math.exp(log_noise), *run) - target

    # Little noise is slow to account for, so come down to the answer from above.
    least, high = map(math.log, _NOISE_RANGE)
    if excess(high) > 0:
        raise located(ValueError, f"{name}: no noise gives an epsilon as small as {target}")
    while excess(high - 1) <= 0:
        high -= 1
        if high < least:
            raise located(ValueError, f"{name}: an epsilon of {target} needs next to no noise")
    found = brentq(excess, high - 1, high, xtol=_NOISE_TOLERANCE)
    while excess(found) > 0:
        found += _NOISE_TOLERANCE
    return math.exp(found)


def whole(name: str, what: str, value: Any, least: int) -> int:
    """A setting that must be an integer."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise located(TypeError, f"{name}: {what} must be an integer, not {value!r}")
    if value < least:
        raise located(ValueError, f"{name}: {what} must be at least {least}, not {value}")
    return operator.index(value)


def _checked(
    name: str, rate: float, steps: int, delta: float, least_steps: int
) -> tuple[float, int, float]:
    rate, delta = positive(name, "sampling_rate", rate), positive(name, "delta", delta)
    if rate > 1:
        raise located(ValueError, f"{name}: sampling_rate is a probability, not {rate}")
    if delta >= 1:
        raise located(ValueError, f"{name}: delta must be below 1, not {delta}")
    return rate, whole(name, "steps", steps, least_steps), delta


def _epsilon(noise: float, rate: float, steps: int, delta: float) -> float:
    """Both accountants give upper bounds. The second is nearly always the tighter."""
    try:
        import dp_accounting as dp
    except ModuleNotFoundError as error:
        advice = "privacy: accounting needs dp-accounting: pip install 'funtensor[privacy]'"
        raise located(ModuleNotFoundError, advice) from error
    if steps == 0:
        return 0.0
    step = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))
    rough = float(dp.rdp.RdpAccountant(_ORDERS).compose(step, steps).get_epsilon(delta))
    if not 0 < rough < _MOST_GRIDDED_EPSILON:
        return rough
    accountant = dp.pld.PLDAccountant(value_discretization_interval=_GRID * max(rough, 1))
    return min(rough, float(accountant.compose(step, steps).get_epsilon(delta)))
