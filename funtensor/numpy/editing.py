"""Copies with slices removed, inserted or repeated, and arithmetic on indices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.trace import Tracer
from funtensor.numpy.arguments import (
    ShapeLike,
    as_shape,
    fitted,
    one_of,
    operand,
    operand_and_axis,
    truth,
    with_rank,
)
from funtensor.numpy.conversion import asarray
from funtensor.numpy.creation import meshgrid
from funtensor.numpy.elementwise import where
from funtensor.numpy.indexing import not_in_place, positions_by_mode, storable, take, within
from funtensor.numpy.joining import concatenate
from funtensor.numpy.selecting import flatnonzero, known, true_positions
from funtensor.numpy.shapes import tile, with_leading_axes
from funtensor.numpy.sorting import argsort
from funtensor.numpy.subscripts import index_array, part_of
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import filled, moved, reshaped
from funtensor.primitives.slicing import sliced

__all__ = ["delete", "insert", "ix_", "place", "ravel_multi_index", "resize", "unravel_index"]


def _places(obj: Any, size: int) -> Array:
    return asarray(part_of(size, obj), int) if isinstance(obj, slice) else index_array(obj)


def _around(x: Array, axis: int, start: int, count: int) -> list[Array]:
    """What comes before and after some slices. Copying those is quicker than indexing."""
    return [sliced(x, axis, part) for part in (range(start), range(start + count, x.shape[axis]))]


def delete(
    arr: ArrayLike, obj: Any, axis: int | None = None, assume_unique_indices: bool = False
) -> Array:
    """Remove the slices at an index, a slice, indices or a mask.

    Traced indices need `assume_unique_indices`, so that the result's size is known.
    """
    x, axis = operand_and_axis("delete", arr, axis)
    n = x.shape[axis]
    index = _places(obj, n)
    if index.type.kind == "b" and index.shape != (n,):
        raise located(ShapeError, f"delete: a mask of shape {index.shape} for an axis of size {n}")
    if (
        not isinstance(index, Tracer)
        or index.type.kind == "b"
        or not (assume_unique_indices or index.size == 1)
    ):
        removed = known("delete", index, "assume_unique_indices").ravel()
        for extreme in map(int, (removed.min(), removed.max())) if removed.size else ():
            if index.type.kind != "b" and not -n <= extreme < n:
                problem = f"delete: index {extreme} is out of bounds for axis {axis} with size {n}"
                raise located(IndexError, problem)
        if index.type.kind != "b" and removed.size == 1:
            return concatenate(_around(x, axis, int(removed[0]) % n, 1), axis)
        return take(x, np.delete(np.arange(n), removed), axis)
    keep = filled(True, (n,), dtypes.bool_).at[index].set(False)
    ensure(keep.sum() == n - index.size, ValueError, "delete: the indices are not unique")
    return take(x, true_positions("delete", keep, n - index.size), axis, mode="promise_in_bounds")


def insert(arr: ArrayLike, obj: Any, values: Any, axis: int | None = None) -> Array:
    """Insert values before the given positions of an axis."""
    x, axis = operand_and_axis("insert", arr, axis)
    n, new = x.shape[axis], with_leading_axes(storable("insert", values, x), x.ndim)
    index = with_rank("insert", _places(obj, n), 0, 1)
    index = flatnonzero(index) if index.type.kind == "b" else index
    message = f"insert: index {{}} is out of bounds for axis {axis} with size {n}"
    ensure((index >= -n) & (index <= n), IndexError, message, index)
    new = moved(new, axis, 0) if index.ndim else new
    count = len(new) if index.size == 1 else index.size
    if type(obj) is int and -n <= obj <= n:
        before, after = _around(x, axis, obj + n * (obj < 0), 0)
        room = filled(0, (count, *x.shape[:axis], *x.shape[axis + 1 :]), x.dtype, x.type.weak)
        return concatenate([before, moved(room.at[...].set(new), 0, axis), after], axis)
    index = fitted("insert", converted(index, dtypes.int64), (count,))
    index = where(index < 0, index + n, index)
    index += argsort(argsort(index))  # those inserted before it move it along
    x = moved(x, axis, 0)
    old = true_positions("insert", filled(True, (n + count,), dtypes.bool_).at[index].set(False), n)
    result = filled(0, (n + count, *x.shape[1:]), x.dtype, x.type.weak)
    return moved(result.at[old].set(x).at[index].set(new), 0, axis)


def place(arr: ArrayLike, mask: ArrayLike, vals: Any, *, inplace: bool = True) -> Array:
    """A copy with `vals` in turn, repeated as needed, where `mask` holds. Pass `inplace=False`."""
    not_in_place("place", inplace)
    x, chosen = operand("place", arr), truth("place", mask).ravel()
    values = storable("place", vals, x).ravel()
    if chosen.size != x.size or not values.size:
        problem = f"a mask of {chosen.size} and {values.size} values do not fit shape {x.shape}"
        raise located(ShapeError, f"place: {problem}")
    new = take(values, chosen.cumsum() - 1, mode="wrap")
    return reshaped(where(chosen, new, x.ravel()), x.shape)


def resize(a: ArrayLike, new_shape: ShapeLike) -> Array:
    """The flattened elements in a new shape, cut short or repeated as needed."""
    x, shape = operand("resize", a).ravel(), as_shape("resize", new_shape)
    if not x.size:
        return filled(0, shape, x.dtype, x.type.weak)
    return reshaped(tile(x, -(-math.prod(shape) // x.size))[: math.prod(shape)], shape)


def ix_(*args: Any) -> tuple[Array, ...]:
    """Indices with which `x[ix_(rows, columns)]` takes every row with every column."""
    vectors = [with_rank("ix_", index_array(v), 1, 1) for v in args]
    vectors = [flatnonzero(v) if v.type.kind == "b" else v for v in vectors]
    return meshgrid(*vectors, sparse=True, indexing="ij")


def unravel_index(indices: ArrayLike, shape: ShapeLike) -> tuple[Array, ...]:
    """Flat indices as an index for each axis. A negative one counts from the end."""
    sizes = as_shape("unravel_index", shape)
    flat = positions_by_mode("unravel_index", indices, 0, math.prod(sizes), None)
    return tuple(flat // math.prod(sizes[axis + 1 :]) % n for axis, n in enumerate(sizes))


def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: ShapeLike, mode: str = "raise", order: str = "C"
) -> Array:
    """An index for each axis as flat indices. `mode` is "raise", "clip" or "wrap"."""
    name = "ravel_multi_index"
    one_of(name, "mode", mode, ("raise", "clip", "wrap"))
    one_of(name, "order", order, ("C", "F"))
    sizes = as_shape(name, dims)
    if len(multi_index) != len(sizes) or math.prod(sizes) >= 2**63:
        raise located(
            ShapeError, f"{name}: {len(multi_index)} indices cannot address shape {sizes}"
        )
    flat = filled(0, (), dtypes.int64)
    for axis in range(len(sizes))[:: 1 if order == "C" else -1]:
        index = within(name, multi_index[axis], sizes[axis], mode)
        flat = flat * sizes[axis] + index
    return flat
