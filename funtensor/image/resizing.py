"""Resizing, one axis at a time: each new sample is a weighted sum of a few old neighbours.

The weights depend on shapes alone, so NumPy computes them and the image sees one linear map.
"""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor import numpy as fnp
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import real_of
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import as_shape, inexact, narrowed, one_of, operand, widened


class ResizeMethod(enum.StrEnum):
    """The methods of `resize`, which takes their strings too."""

    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"
    CUBIC_PYTORCH = "cubic-pytorch"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    AREA = "area"


_METHODS = {
    **{method.value: method for method in ResizeMethod},
    **dict.fromkeys(("bilinear", "trilinear", "triangle"), ResizeMethod.LINEAR),
    **dict.fromkeys(("bicubic", "tricubic"), ResizeMethod.CUBIC),
    "bicubic-pytorch": ResizeMethod.CUBIC_PYTORCH,
}


def _cubic(d: NDArray, slope: float = -0.5) -> NDArray:
    """Keys's piecewise cubic, with the given slope at a distance of 1."""
    values: NDArray = (d - 1) * np.where(d < 1, (slope + 2) * d * d - d - 1, slope * (d - 2) ** 2)
    return values


# The radius of each filter, and its value at distances within that.
_FILTERS: dict[ResizeMethod, tuple[int, Callable[[NDArray], NDArray]]] = {
    ResizeMethod.LINEAR: (1, lambda d: 1 - d),
    ResizeMethod.CUBIC: (2, _cubic),
    ResizeMethod.CUBIC_PYTORCH: (2, _cubic),
    ResizeMethod.LANCZOS3: (3, lambda d: np.sinc(d) * np.sinc(d / 3)),
    ResizeMethod.LANCZOS5: (5, lambda d: np.sinc(d) * np.sinc(d / 5)),
}


def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: Any = None,
) -> Array:
    """`image` resampled to `shape`, which has a size for every axis, batch and channels too.

    Samples lie at the centres of pixels. With `antialias`, shrinking widens the filter, so that
    every pixel counts. "nearest" keeps the dtype; the other methods give floats, and the cubic and
    Lanczos ones can overshoot the range of the input. Every `precision` is met.

    >>> resize(fnp.asarray([0.0, 4.0]), (4,), "linear").tolist()
    [0.0, 1.0, 3.0, 4.0]
    """
    one_of("resize", "method", method, _METHODS)
    x, sizes, how = operand("resize", image), as_shape("resize", shape), _METHODS[method]
    if len(sizes) != x.ndim or (0 in x.shape and 0 not in sizes):
        raise located(
            ShapeError,
            f"resize: cannot make shape {sizes} from {x.shape}. "
            "Give a size for every axis, and 0 for an empty one.",
        )
    given = x if how is ResizeMethod.NEAREST else inexact("resize", x)
    if 0 in sizes:
        return fnp.zeros(sizes, given.dtype)
    x = widened(given)
    changed = [axis for axis in range(x.ndim) if sizes[axis] != x.shape[axis]]
    for axis in sorted(changed, key=lambda a: sizes[a] / given.shape[a]):  # shrink before growing
        old, new = x.shape[axis], sizes[axis]
        if how is ResizeMethod.NEAREST:
            x = fnp.take(x, (2 * np.arange(new) + 1) * old // (2 * new), axis, mode="clip")
            continue
        sources, weights = _taps(how, old, new, antialias)
        weights = weights.astype(real_of(x.dtype)).reshape(-1, new, *[1] * (x.ndim - axis - 1))
        x = fnp.sum(fnp.take(x, sources, axis, mode="clip") * weights, axis)
    return narrowed(x, given)


def _taps(method: ResizeMethod, old: int, new: int, antialias: bool) -> tuple[NDArray, NDArray]:
    """Which old samples make each new one, and their weights, both as `[taps, new]`."""
    step = old / new
    centres = (np.arange(new) + 0.5) * step - 0.5
    stretch = max(step, 1) if antialias else 1
    reach = (step + 1) / 2 if method is ResizeMethod.AREA else _FILTERS[method][0] * stretch
    first = np.floor(centres - reach).astype(np.int64) + 1
    sources = first + np.arange(math.ceil(2 * reach))[:, None]
    distances = abs(sources - centres)
    counted = (distances < reach) & (sources >= 0) & (sources < old)
    if method is ResizeMethod.AREA:
        weights = np.minimum(reach - distances, min(step, 1))  # the overlap of the two pixels
    elif method is ResizeMethod.CUBIC_PYTORCH and not antialias:
        weights, counted = _cubic(distances, -0.75), distances < reach  # the edge is repeated
    else:
        weights = _FILTERS[method][1](distances / stretch)
    weights = np.where(counted, weights, 0)
    # An idle tap reads a sample that counts anyway, so that a NaN spreads no further for it.
    nearest = np.rint(centres).astype(np.int64)
    return np.where(weights != 0, sources, nearest).clip(0, old - 1), weights / weights.sum(0)
