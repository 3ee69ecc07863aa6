"""Poisson samples and Gaussian noise from random bytes.

Floating-point noise added to a secret leaves traces of the secret in the low bits of the sum
(Mironov, CCS 2012). So the sum is taken in float64 and rounded to a grid that is far coarser than
any gap between the values that the noise can take.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import funtensor.numpy as fnp
from funtensor.core.array import Array
from funtensor.core.errors import located
from funtensor.core.types import Shape
from funtensor.scipy.special import ndtri

RandomBytes = Callable[[int], bytes]

_GRID_BITS = 10  # a standard deviation is from 2**10 to 2**11 steps of the grid


def words(random_bytes: RandomBytes, shape: Shape) -> NDArray[np.uint64]:
    wanted = 8 * math.prod(shape)
    found = random_bytes(wanted)
    if len(found) != wanted:
        raise located(ValueError, f"DPSGD: random_bytes({wanted}) gave {len(found)} bytes")
    return np.frombuffer(found, np.uint64).reshape(shape)


def poisson_sample(random_bytes: RandomBytes, examples: int, rate: float) -> NDArray[np.int64]:
    """Increasing indices below `examples`, each present with probability `rate` by itself.

    The gaps between them are geometric, so the work grows with the sample and not with the data.
    """
    if rate == 1:
        return np.arange(examples)
    parts, last = [], -1
    while last < examples:
        uniform = (words(random_bytes, (math.ceil(examples * rate) + 1,)) + 0.5) * 2.0**-64
        gaps = (np.log(uniform) / math.log1p(-rate)).astype(np.int64) + 1
        parts.append(last + np.cumsum(gaps))
        last = parts[-1][-1]
    indices = np.concatenate(parts)
    return indices[indices < examples]


def noised(x: Array, bits: Array, deviation: float) -> Array:
    """`x` plus Gaussian noise, in float64 and on the grid. `bits` has a uint64 for each element."""
    tail = ((bits >> 1).astype(fnp.float64) + 0.5) * 2.0**-64  # finest where the density is least
    normal = ndtri(tail) * fnp.where(bits & 1 == 1, 1, -1)
    step = math.ldexp(1, math.frexp(deviation)[1] - 1 - _GRID_BITS)
    steps = fnp.rint((x.astype(fnp.float64) + deviation * normal) / step)
    return fnp.where(steps == 0, 0, steps * step)  # the sign of a zero would be a finer grid
