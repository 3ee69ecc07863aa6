"""The windows that taper a signal before a Fourier transform. They are constants."""

import numpy as np

from funtensor.core.array import Array
from funtensor.numpy.conversion import asarray

__all__ = ["bartlett", "blackman", "hamming", "hanning", "kaiser"]


def bartlett(M: int) -> Array:
    """The triangular window of M points."""
    return asarray(np.bartlett(M), float)


def blackman(M: int) -> Array:
    """The Blackman window of M points."""
    return asarray(np.blackman(M), float)


def hamming(M: int) -> Array:
    """The Hamming window of M points."""
    return asarray(np.hamming(M), float)


def hanning(M: int) -> Array:
    """The Hann window of M points."""
    return asarray(np.hanning(M), float)


def kaiser(M: int, beta: float) -> Array:
    """The Kaiser window of M points, for a static `beta`."""
    return asarray(np.kaiser(M, float(beta)), float)
