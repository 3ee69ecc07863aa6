"""Diagonals and triangles."""

import math
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import as_array
from funtensor.core.errors import ShapeError, located
from funtensor.numpy import reductions
from funtensor.numpy.arguments import as_shape, integer, many_axes, no_out, operand, with_rank
from funtensor.numpy.creation import arange, tri
from funtensor.numpy.indexing import not_in_place, put
from funtensor.primitives.elementwise import like, select
from funtensor.primitives.indexing import gather
from funtensor.primitives.shapes import iota, moved, reshaped, stretched, transposed
from funtensor.primitives.slicing import embed, sliced

__all__ = ["diag", "diag_indices", "diag_indices_from", "diagflat", "diagonal", "trace", "tril"]
__all__ += ["tril_indices", "tril_indices_from", "triu", "triu_indices", "triu_indices_from"]
__all__ += ["fill_diagonal"]

_LARGE = 128 * 128  # elements, from which indexing beats flattening, which may have to copy


def _flat_diagonal(rows: int, columns: int, offset: int) -> range:
    length = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = (offset if offset >= 0 else -offset * columns) if length else 0
    return range(start, start + length * (columns + 1), columns + 1)


def _diagonal(name: str, a: ArrayLike, offset: int, axis1: int, axis2: int) -> Array:
    x = with_rank(name, a, 2)
    axes = many_axes(name, (axis1, axis2), x.ndim)
    rows, columns = (x.shape[axis] for axis in axes)
    others = [axis for axis in range(x.ndim) if axis not in axes]
    part = _flat_diagonal(rows, columns, integer(name, "the offset", offset))
    if rows * columns >= _LARGE:
        places = [iota(size=len(part)) + first for first in divmod(part.start, columns)]
        return moved(gather(transposed(x, [*axes, *others]), *places, batch=0), 0, len(others))
    x = transposed(x, [*others, *axes])
    return sliced(reshaped(x, (*x.shape[:-2], rows * columns)), len(others), part)


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The elements [i, i + offset] of two axes, along a new last axis."""
    return _diagonal("diagonal", a, offset, axis1, axis2)


def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: Any = None,
    out: None = None,
) -> Array:
    """The sum of a diagonal."""
    no_out("trace", out)
    return reductions.sum(_diagonal("trace", a, offset, axis1, axis2), -1, dtype)


def diag(v: ArrayLike, k: int = 0) -> Array:
    """The k-th diagonal of a matrix, or the matrix with a vector on that diagonal."""
    x, k = with_rank("diag", v, 1, 2), integer("diag", "k", k)
    if x.ndim == 2:
        return diagonal(x, k)
    n = len(x) + abs(k)
    return reshaped(embed(x, shape=(n * n,), windows=((_flat_diagonal(n, n, k),),)), (n, n))


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """The matrix with all the elements of `v` on its k-th diagonal."""
    return diag(operand("diagflat", v).ravel(), k)


def fill_diagonal(a: ArrayLike, val: ArrayLike, *, inplace: bool = True) -> Array:
    """A copy with `val`, repeated as needed, on the main diagonal. It needs `inplace=False`."""
    not_in_place("fill_diagonal", inplace)
    x = with_rank("fill_diagonal", a, 2)
    step = sum(math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    return put(x, arange(min(x.shape)) * step, val, inplace=False)


def _below(x: Array, k: int) -> Array:
    return stretched(tri(x.shape[-2], x.shape[-1], k, dtypes.bool_), x.shape)


def tril(m: ArrayLike, k: int = 0) -> Array:
    """Matrices [..., m, n] with zeros above the k-th diagonal."""
    x = with_rank("tril", m, 2)
    return select(_below(x, k), x, like(x, 0))


def triu(m: ArrayLike, k: int = 0) -> Array:
    """Matrices [..., m, n] with zeros below the k-th diagonal."""
    x = with_rank("triu", m, 2)
    return select(_below(x, k - 1), like(x, 0), x)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The indices of the main diagonal of an array whose axes all have size n."""
    return (arange(*as_shape("diag_indices", n)),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The indices of the main diagonal of `arr`."""
    x = with_rank("diag_indices_from", arr, 2)
    if len(set(x.shape)) > 1:
        raise located(ShapeError, f"diag_indices_from: the sizes in shape {x.shape} differ")
    return diag_indices(len(x), x.ndim)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and the columns of what `tril` keeps of an [n, m] matrix."""
    return tuple(map(as_array, np.tril_indices(n, k, m)))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and the columns of what `triu` keeps of an [n, m] matrix."""
    return tuple(map(as_array, np.triu_indices(n, k, m)))


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`tril_indices` for the shape of a matrix."""
    rows, columns = with_rank("tril_indices_from", arr, 2, 2).shape
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`triu_indices` for the shape of a matrix."""
    rows, columns = with_rank("triu_indices_from", arr, 2, 2).shape
    return triu_indices(rows, k, columns)
