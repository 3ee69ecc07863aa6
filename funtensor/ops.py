"""Reducing, splitting and merging the rows of an array by their integer ids."""

from collections.abc import Sequence
from typing import Any, Protocol

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import as_shape, doubled, inexact, operand
from funtensor.numpy.conversion import asarray
from funtensor.numpy.elementwise import maximum, named
from funtensor.numpy.indexing import update, within
from funtensor.numpy.joining import concatenate
from funtensor.numpy.reductions import accumulated
from funtensor.numpy.selecting import known, true_positions
from funtensor.primitives.elementwise import converted
from funtensor.primitives.indexing import gather
from funtensor.primitives.shapes import filled, reshaped

__all__ = [
    "dynamic_partition",
    "dynamic_stitch",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sum",
]


def _rows(name: str, data: ArrayLike, ids: Any) -> tuple[Array, Array]:
    """Data [I..., T...] and ids [I...] with the axes I as one."""
    x, ids = operand(name, data), asarray(ids)
    if ids.size and ids.type.kind not in dtypes.BITS:
        raise located(TypeError, f"{name}: the ids must be integers, not {ids.type}")
    if x.shape[: ids.ndim] != ids.shape:
        raise located(ShapeError, f"{name}: data {x.shape} must start with the ids' {ids.shape}")
    ids = ids if ids.type.kind in dtypes.INTEGERS else converted(ids, dtypes.int64)
    return reshaped(x, (ids.size, *x.shape[ids.ndim :])), ids if ids.ndim == 1 else ids.ravel()


def _count(name: str, ids: Array, given: int | None, option: str) -> int:
    if given is not None:
        return as_shape(name, given)[0]
    return max(int(known(name, ids, option).max()) + 1, 0) if ids.size else 0


class Segmented(Protocol):
    def __call__(
        self,
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: str | None = None,
    ) -> Array: ...


def _segmented(name: str, how: str, doc: str) -> Segmented:
    def function(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: str | None = None,
    ) -> Array:
        x, ids = _rows(name, data, segment_ids)
        count = _count(name, ids, num_segments, "num_segments")

        def reduced(values: Array, how: str) -> Array:
            low, high = dtypes.extremes(values.dtype)
            neutral = {"add": 0, "multiply": 1, "max": low, "min": high}[how]
            blank = filled(neutral, (count, *values.shape[1:]), values.dtype, values.type.weak)
            options: Any = {"mode": mode or "drop", "unique_indices": unique_indices}
            return update(blank, ids, values, how, wrap_negative_indices=False, **options)

        if how in ("max", "min"):
            return reduced(x, how)
        x = inexact(name, x) if how == "mean" else accumulated(x, None, promote_integers=False)
        result = reduced(doubled(x), "add" if how == "mean" else how)
        if how == "mean":
            ones = filled(1, (len(x), *[1] * (x.ndim - 1)), dtypes.int64)
            result /= maximum(reduced(ones, "add"), 1)
        return converted(result, x.dtype, x.type.weak)

    return named(function, name, doc)


segment_sum = _segmented(
    "segment_sum",
    "add",
    """The sum of the rows with each id: data [n, ...] and ids [n] give [num_segments, ...].

    A row whose id is negative or too large belongs to no segment, unless `mode` is "raise" or
    "clip". Under jit, `num_segments` must be given and static. Sums are kept in double
    precision, which is as accurate as any `bucket_size` asks.
    """,
)
segment_mean = _segmented("segment_mean", "mean", "As `segment_sum`. An empty segment gives 0.")
segment_prod = _segmented("segment_prod", "multiply", "As `segment_sum`. An empty one gives 1.")
segment_max = _segmented("segment_max", "max", "As `segment_sum`. An empty one gives the lowest.")
segment_min = _segmented("segment_min", "min", "As `segment_sum`. An empty one gives the highest.")


def dynamic_partition(
    data: ArrayLike, partitions: ArrayLike, num_partitions: int, *, size: int | None = None
) -> list[Array]:
    """For each id below `num_partitions`, the rows that have it, in their order.

    Under jit each part has the static `size`: it is cut to that, or padded with zeros.

    >>> [part.tolist() for part in dynamic_partition(asarray([5, 6, 7]), asarray([1, 0, 1]), 2)]
    [[6], [5, 7]]
    """
    name = "dynamic_partition"
    (x, ids), (count,) = _rows(name, data, partitions), as_shape(name, num_partitions)
    ids = within(name, ids, count, "raise")
    return [gather(x, true_positions(name, ids == k, size), batch=0) for k in range(count)]


def dynamic_stitch(
    indices: Sequence[ArrayLike], data: Sequence[ArrayLike], *, size: int | None = None
) -> Array:
    """One array in which row `indices[k][i]` is `data[k][i]`. It undoes `dynamic_partition`.

    Where indices repeat the last wins, and a row that has none is zero. Under jit, the number of
    rows is the static `size`.
    """
    name = "dynamic_stitch"
    if not 0 < len(indices) == len(data):
        raise located(ValueError, f"{name}: {len(indices)} index arrays for {len(data)} of data")
    parts = [_rows(name, x, ids) for x, ids in zip(data, indices)]
    x, ids = (concatenate(column) for column in zip(*parts))
    blank = filled(0, (_count(name, ids, size, "size"), *x.shape[1:]), x.dtype, x.type.weak)
    return blank.at[ids].set(x, wrap_negative_indices=False)
