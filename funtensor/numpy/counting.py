"""Counting into bins."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.trace import current
from funtensor.numpy import elementwise as ew
from funtensor.numpy import reductions
from funtensor.numpy.arguments import (
    as_shape,
    doubled,
    inexact,
    integer,
    is_several,
    operand,
    with_rank,
)
from funtensor.numpy.conversion import asarray
from funtensor.numpy.creation import linspace
from funtensor.numpy.joining import concatenate, stack
from funtensor.numpy.running import diff
from funtensor.numpy.selecting import known
from funtensor.numpy.sorting import searchsorted, sort
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import broadcast, filled, reshaped

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def _totals(name: str, ids: Array, weights: ArrayLike | None, length: int) -> Array:
    """The sum of the weights for each id below `length`."""
    if weights is None:
        return filled(0, (length,), dtypes.int64).at[ids].add(1, mode="drop")
    w = reductions.accumulated(operand(name, weights), None)
    if w.shape != ids.shape:
        raise located(ShapeError, f"{name}: weights of shape {w.shape} for values of {ids.shape}")
    wide = doubled(w)
    return converted(filled(0, (length,), wide.dtype).at[ids].add(wide, mode="drop"), w.dtype)


def bincount(
    x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, *, length: int | None = None
) -> Array:
    """How often each of 0, 1, 2... occurs in a vector, or the sum of its weights.

    Under jit it needs a static `length`. Values from there on are not counted.
    """
    ids = with_rank("bincount", x, 1, 1)
    if ids.type.kind not in dtypes.BITS:
        raise located(TypeError, f"bincount takes integers, not {ids.type}")
    ensure(ids >= 0, ValueError, "bincount: a value cannot be negative, but one is {}", ids)
    if length is None:
        length = int(known("bincount", ids, "length").max()) + 1 if ids.size else 0
        length = max(length, *as_shape("bincount", minlength))
    ids = converted(ids, dtypes.uint8) if ids.type.kind == "b" else ids
    return _totals("bincount", ids, weights, *as_shape("bincount", length))


def _edges(name: str, x: Array, bins: Any, limits: Any) -> Array:
    if isinstance(bins, str):
        return asarray(np.histogram_bin_edges(x._contents(f"bins={bins!r}"), bins, limits))
    if is_several(bins):
        edges = with_rank(name, asarray(bins), 1, 1)
        ensure(edges[:-1] <= edges[1:], ValueError, f"{name}: the edges of the bins must rise")
        return edges
    if integer(name, "bins", bins) < 1:
        raise located(ValueError, f"{name} needs at least one bin, not {bins}")
    if limits is None:
        limits = (x.min(), x.max()) if x.size else (0, 1)
    low, high = (asarray(limit, dtypes.float64) for limit in limits)
    valid = ew.isfinite(low) & ew.isfinite(high) & (low <= high)
    ensure(valid, ValueError, f"{name}: the range [{{}}, {{}}] must be finite and rise", low, high)
    margin = ew.where(low == high, 0.5, 0)
    dtype = x.dtype if x.type.kind == "f" else dtypes.get_default_float()
    return linspace(low - margin, high + margin, bins + 1, dtype=dtype)


def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None) -> Array:
    """The edges that `histogram` uses."""
    return _edges("histogram_bin_edges", operand("histogram_bin_edges", a), bins, range)


def _histogram(
    name: str, columns: Sequence[Array], edges: Sequence[Array], weights: Any, density: Any
) -> Array:
    shape = tuple(max(len(e) - 1, 0) for e in edges)
    size = math.prod(shape)
    if weights is None and len(shape) == 1 and size and current.get().evaluates:
        # One sort is quicker than the many passes of a search, unless those are fused.
        ordered, (e,) = sort(columns[0], axis=None), edges
        ends = [searchsorted(ordered, e[:-1]), searchsorted(ordered, e[-1:], "right")]
        counts = diff(concatenate(ends))
    else:
        flat, inside = filled(0, (), dtypes.int64), filled(True, (), dtypes.bool_)
        for x, e, n in zip(columns, edges, shape):
            index = searchsorted(e[:-1], x, "right") - 1  # the last bin includes its right edge
            flat, inside = flat * n + index, inside & (index >= 0) & (x <= e[-1] if n else False)
        counts = reshaped(_totals(name, ew.where(inside, flat, size), weights, size), shape)
    if density:
        counts = inexact(name, counts) / counts.sum()
        for axis, e in enumerate(edges):
            counts /= broadcast(diff(e), shape=shape, axes=(axis,))
    return counts


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array]:
    """The count or total weight in each bin, and the edges. `bins` is their number or the edges."""
    x = operand("histogram", a)
    edges = _edges("histogram", x, bins, range)
    return _histogram("histogram", [x], [edges], weights, density), edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    """`histogram` of points [n, d], in floats. `bins` and `range` may have an entry an axis."""
    columns = list(with_rank("histogramdd", sample, 2, 2).T)
    each = list(bins) if is_several(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else list(range)
    if not 0 < len(columns) == len(each) == len(limits):
        raise located(ShapeError, f"histogramdd: bins and range must fit {len(columns)} axes")
    edges = [_edges("histogramdd", *axis) for axis in zip(columns, each, limits)]
    return inexact(
        "histogramdd", _histogram("histogramdd", columns, edges, weights, density)
    ), edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """`histogramdd` of the points (x, y): the counts, and the edges along each axis."""
    bins = [bins, bins] if is_several(bins) and len(bins) != 2 else bins
    counts, (x_edges, y_edges) = histogramdd(stack([x, y], 1), bins, range, weights, density)
    return counts, x_edges, y_edges
