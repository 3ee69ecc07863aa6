"""The oracles for derivatives: extrapolated differences, which know their own error."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from funtensor.core.concrete import NDArray

Curve: TypeAlias = Callable[[float], NDArray]

STEP = 2.0**-11  # the smallest of three central steps; each is twice the last
LADDER = 2.0 ** np.arange(-44, -1)  # one-sided steps
ROUNDING = 64 * np.finfo(float).eps  # of a value, relative to its terms
SAFETY = 4  # the error is only an estimate
FLOOR = 1e-8  # no one-sided estimate claims a smaller relative error


class Estimate(NamedTuple):
    value: NDArray
    error: NDArray

    def admits(self, found: NDArray) -> NDArray:
        with np.errstate(all="ignore"):
            return np.asarray((np.abs(found - self.value) <= self.error) | np.isinf(self.error))


def central(curve: Curve, size: float = 0) -> tuple[Estimate, Estimate]:
    """The first and second derivatives at 0 of a smooth curve, made of terms of the given size."""
    middle = curve(0.0)
    size = max(size, np.abs(middle).max(initial=0))
    ends = [(h, curve(h), curve(-h)) for h in (STEP, 2 * STEP, 4 * STEP)]
    slopes = [(after - before) / (2 * h) for h, after, before in ends]
    bends = [(after - 2 * middle + before) / h**2 for h, after, before in ends]
    return _sixth_order(slopes, size / STEP), _sixth_order(bends, size / STEP**2)


def _sixth_order(quotients: list[NDArray], amplified: float) -> Estimate:
    """Richardson's steps from second order. The last correction bounds the error."""
    fine, coarse = (a + (a - b) / 3 for a, b in (quotients[:2], quotients[1:]))
    correction = (fine - coarse) / 15
    return Estimate(fine + correction, SAFETY * np.abs(correction) + ROUNDING * amplified)


def bracket(curve: Curve, noise: Callable[[float], NDArray]) -> tuple[Estimate, Estimate, NDArray]:
    """Ranges that hold both one-sided derivatives of a real curve, and where it has a kink.

    The ranges are for the first derivative and the second, and are infinite where there is none
    to be found. `noise(t)` bounds the rounding error of `curve(t)`.
    """
    middle, steps = curve(0.0), LADDER[:, None]
    growth = np.nan_to_num(noise(LADDER[-3]), posinf=0) * steps / LADDER[-3]
    errors, slopes, bends = noise(0.0) + growth, [], []
    for side in (1, -1):
        values = np.stack([curve(side * h) for h in LADDER])
        error = errors + ROUNDING * np.abs(values)
        quotients = (values - middle) / (side * steps)
        slopes.append(_best(quotients, error / steps))
        bends.append(
            _best(2 * np.diff(quotients, axis=0) / (side * steps[:-1]), 4 * (error / steps**2)[:-1])
        )
    kinks = np.abs(slopes[0].value - slopes[1].value) > slopes[0].error + slopes[1].error
    slope, bend = _hull(*slopes), _hull(*bends)
    return (
        slope,
        Estimate(bend.value, np.where(kinks | np.isinf(slope.error), np.inf, bend.error)),
        kinks,
    )


def _best(quotients: NDArray, noise: NDArray) -> Estimate:
    """From first-order quotients at doubling steps, the sharpest estimate that can be believed.

    Small steps are noisy but honest. A large one may jump over a feature and look exact, so the
    climb ends at the first estimate that contradicts one below it.
    """
    for order in (1, 2, 3):
        correction = -np.diff(quotients, axis=0) / (2**order - 1)
        quotients = quotients[:-1] + correction
    value, noise = quotients[1:], SAFETY * noise[1 : len(quotients)]
    truncation = SAFETY * np.abs(correction[1:]) + np.abs(np.diff(quotients, axis=0))
    error = truncation + noise + FLOOR * np.abs(value)
    believed = np.maximum.accumulate(value - error) <= np.minimum.accumulate(value + error)
    believed &= truncation[0] <= SAFETY * noise[0]  # or it is a jump, or infinitely steep
    # The last steps before a contradiction may already be past the feature.
    believed[:-2] &= believed[2:]
    error = np.where(believed, error, np.inf)
    best: Any = error.argmin(axis=0), np.arange(error.shape[1])
    return Estimate(np.nan_to_num(value[best]), error[best])


def _hull(a: Estimate, b: Estimate) -> Estimate:
    low = np.minimum(a.value - a.error, b.value - b.error)
    high = np.maximum(a.value + a.error, b.value + b.error)
    return Estimate(np.nan_to_num((low + high) / 2), (high - low) / 2)
