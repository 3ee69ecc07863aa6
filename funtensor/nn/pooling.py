"""Pooling of any rank, for inputs [..., S1..Sk, channels].

`window` has a size for each spatial axis, which sets the rank. `stride` is the window unless it
is given. `padding` is as in `Conv`. With `ceil_mode`, a last window may hang over the end.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import funtensor.numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import NDArray, literal
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.lax.windows import Pads
from funtensor.nn.arguments import PerAxis, Widths, below, spatial, spatial_sizes
from funtensor.nn.sequential import as_layer
from funtensor.nn.windows import Geometry
from funtensor.numpy.arguments import inexact, narrowed, widened

__all__ = ["AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "LpPool", "MaxPool"]
__all__ += ["adaptive_avg_pool", "adaptive_max_pool", "avg_pool", "lp_pool", "max_pool"]
__all__ += ["max_unpool"]


class _Pool:
    """The windows of one input."""

    def __init__(
        self,
        name: str,
        x: ArrayLike,
        window: Sequence[int],
        stride: PerAxis | None,
        padding: str | Widths,
        dilation: PerAxis,
        ceil_mode: bool,
    ) -> None:
        geometry = Geometry.of(
            name, window, window if stride is None else stride, padding, dilation
        )
        self.name, self.geometry, self.x = name, geometry, spatial(name, x, geometry.rank)
        self.lengths, self.axes = geometry.lengths(self.x), tuple(range(-1 - geometry.rank, -1))
        # In ceil mode a window fits if it hangs over the end by less than a stride.
        slack = tuple(
            n + (s.stride - 1) * ceil_mode for n, s in zip(self.lengths, geometry.sliding)
        )
        named = isinstance(geometry.padding, str) and geometry.padding == "same"
        self.pads = geometry.pads(name, self.lengths if named else slack)
        self.extended: Pads = self.pads
        if ceil_mode:
            self.extended = list(map(self._overhanging, range(geometry.rank)))
        if not all(inside.all() for inside in self.counts(padding=False)):
            raise located(ValueError, f"{name}: padding {self.pads} leaves a window with no input")

    def _overhanging(self, axis: int) -> tuple[int, int]:
        s, n, (low, high) = self.geometry.sliding[axis], self.lengths[axis], self.pads[axis]
        last = (s.windows(low + n + high + s.stride - 1) - 1) * s.stride
        return low, high if last >= low + n else max(high, last + s.reach - low - n)

    def windows(self, x: Array, fill: Any = None) -> Array:
        fill = None if fill is None else literal(fill, x.dtype)
        return self.geometry.windows(self.name, x, self.extended, fill)

    def counts(self, padding: bool) -> list[NDArray]:
        """For each axis, how many elements of the input, or of it and its padding, a window has."""
        found = []
        for s, n, (low, high), (_, end) in zip(
            self.geometry.sliding, self.lengths, self.pads, self.extended
        ):
            starts = np.arange(s.windows(low + n + end)) * s.stride - low
            places = starts[:, None] + np.arange(s.size) * s.dilation
            found.append(((places >= -low * padding) & (places < n + high * padding)).sum(1))
        return found


def max_pool(
    x: ArrayLike,
    window: Sequence[int],
    stride: PerAxis | None = None,
    padding: str | Widths = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest element of each window. Elements that tie share its derivative equally.

    With `return_indices`, also where the first largest is among the flattened spatial axes.
    """
    pool = _Pool("max_pool", x, window, stride, padding, dilation, ceil_mode)
    windows = pool.windows(pool.x, dtypes.extremes(pool.x.dtype)[0])
    largest = windows.max(pool.axes)
    if not return_indices:
        return largest
    size = math.prod(pool.lengths)
    places = pool.windows(fnp.arange(size).reshape(*pool.lengths, 1), size)
    attains = (windows == fnp.expand_dims(largest, pool.axes)) | (windows != windows)
    return largest, fnp.where(attains, places, size).min(pool.axes)


def max_unpool(x: ArrayLike, indices: ArrayLike, lengths: Sequence[int]) -> Array:
    """Zeros [..., *lengths, C], with the results of `max_pool` put back at their indices."""
    name, lengths = "max_unpool", spatial_sizes("max_unpool", "lengths", lengths)
    x, size = spatial(name, x, len(lengths)), math.prod(lengths)
    indices = below(name, "an index", indices, size)
    if indices.shape != x.shape:
        raise located(ShapeError, f"{name}: indices {indices.shape} for an input {x.shape}")
    batch, channels = x.shape[: -1 - len(lengths)], x.shape[-1]
    flat = math.prod(batch), math.prod(x.shape[len(batch) : -1]), channels
    places = fnp.arange(flat[0])[:, None, None], indices.reshape(flat), fnp.arange(channels)
    result = fnp.zeros((flat[0], size, channels), x.dtype).at[places].set(x.reshape(flat))
    return result.reshape(*batch, *lengths, channels)


def avg_pool(
    x: ArrayLike,
    window: Sequence[int],
    stride: PerAxis | None = None,
    padding: str | Widths = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window. Padding counts as zeros, unless `count_include_pad` is false."""
    pool = _Pool("avg_pool", inexact("avg_pool", x), window, stride, padding, 1, ceil_mode)
    total = pool.windows(widened(pool.x)).sum(pool.axes)
    counts = functools.reduce(np.multiply.outer, pool.counts(count_include_pad), np.array(1))
    alike = counts.min() == counts.max()
    divisor = int(counts.max()) if alike else fnp.asarray(counts[..., None], total.dtype)
    return narrowed(total / divisor, pool.x)


def lp_pool(
    x: ArrayLike,
    p: float,
    window: Sequence[int],
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
) -> Array:
    """The p-norm of each window: `sum(abs(x) ** p) ** (1 / p)`."""
    if not p > 0:
        raise located(ValueError, f"lp_pool: p must be positive, not {p}")
    pool = _Pool("lp_pool", x, window, stride, 0, 1, ceil_mode)
    return fnp.linalg.vector_norm(pool.windows(pool.x), axis=pool.axes, ord=p)


def _adaptive(name: str, x: Array, lengths: Sequence[int], reduce: Callable[..., Array]) -> Array:
    """Pool one axis after another. `reduce(windows, axis, where)` may be given a mask."""
    lengths = spatial_sizes(name, "lengths", lengths)
    x = spatial(name, x, len(lengths))
    for axis, count in enumerate(lengths, x.ndim - 1 - len(lengths)):
        n, after = x.shape[axis], x.shape[axis + 1 :]
        if not n:
            raise located(ShapeError, f"{name}: axis {axis} of shape {x.shape} is empty")
        if n % count == 0:
            shape: Shape = (*x.shape[:axis], count, n // count, *after)
            x = reduce(x.reshape(shape), axis + 1, where=None)
            continue
        starts, ends = np.arange(count) * n // count, -(np.arange(1, count + 1) * -n // count)
        places = starts[:, None] + np.arange((ends - starts).max())
        inside = (places < ends[:, None]).reshape(*places.shape, *[1] * len(after))
        x = reduce(fnp.take(x, places, axis, mode="clip"), axis + 1, where=inside)
    return x


def adaptive_avg_pool(x: ArrayLike, lengths: Sequence[int]) -> Array:
    """Means of windows that give these lengths. Of n, window i is from i * n / length, rounded
    down, to (i + 1) * n / length, rounded up."""
    x = inexact("adaptive_avg_pool", x)
    return narrowed(_adaptive("adaptive_avg_pool", widened(x), lengths, fnp.mean), x)


def adaptive_max_pool(x: ArrayLike, lengths: Sequence[int]) -> Array:
    """The largest element of each of the windows of `adaptive_avg_pool`."""

    def largest(windows: Array, axis: int, where: Any) -> Array:
        lowest = dtypes.extremes(windows.dtype)[0]
        return (windows if where is None else fnp.where(where, windows, lowest)).max(axis)

    return _adaptive("adaptive_max_pool", fnp.asarray(x), lengths, largest)


MaxPool, AvgPool, LpPool = as_layer(max_pool), as_layer(avg_pool), as_layer(lp_pool)
AdaptiveAvgPool, AdaptiveMaxPool = as_layer(adaptive_avg_pool), as_layer(adaptive_max_pool)
