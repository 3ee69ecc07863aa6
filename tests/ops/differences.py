"""The oracle for derivatives: extrapolated central differences, which know their own error."""

from typing import NamedTuple

import numpy as np

STEP = 2.0**-11  # the smallest of three; each is twice the last
ROUNDING = 64 * np.finfo(float).eps  # of the reference, relative to its largest value
SAFETY = 4  # the error is only an estimate
USABLE = 1e-4  # a larger relative error means a kink or a pole within reach of the steps


class Estimate(NamedTuple):
    value: np.ndarray
    error: np.ndarray


def differences(curve, size):
    """The first and second derivatives at 0 of `curve(t) -> vector`; None if it is not smooth.

    `size` is the magnitude of the terms that the curve is computed from.
    """
    middle = curve(0.0)
    size = max(size, np.abs(middle).max(initial=0))
    ends = [(h, curve(h), curve(-h)) for h in (STEP, 2 * STEP, 4 * STEP)]
    slopes = [(after - before) / (2 * h) for h, after, before in ends]
    bends = [(after - 2 * middle + before) / h**2 for h, after, before in ends]
    found = _extrapolated(slopes, size / STEP), _extrapolated(bends, size / STEP**2)
    smooth = all(np.all(error <= USABLE * (size + np.abs(value))) for value, error in found)
    return found if smooth else None


def _extrapolated(quotients, amplified):
    """Richardson's steps from second order to sixth. The last correction bounds the error."""
    fine, coarse = (a + (a - b) / 3 for a, b in (quotients[:2], quotients[1:]))
    correction = (fine - coarse) / 15
    return Estimate(fine + correction, SAFETY * np.abs(correction) + ROUNDING * amplified)
