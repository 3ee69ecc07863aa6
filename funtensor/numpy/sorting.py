"""Sorting, and searching what is sorted. Every sort is stable, and puts NaN last."""

from collections.abc import Sequence
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import (
    inexact,
    integers,
    one_axis,
    one_of,
    operand,
    operand_and_axis,
    with_rank,
)
from funtensor.numpy.elementwise import isnan, where
from funtensor.numpy.indexing import take
from funtensor.numpy.promotion import promote
from funtensor.numpy.reductions import all as all_true
from funtensor.primitives import ordering
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import stop_gradient
from funtensor.primitives.indexing import gather
from funtensor.primitives.ordering import order_of, permuted
from funtensor.primitives.shapes import filled, moved

__all__ = ["argpartition", "argsort", "digitize", "lexsort", "partition", "searchsorted", "sort"]
__all__ += ["sort_complex"]

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


def _rows(name: str, a: ArrayLike, axis: int | None, kind: Any, order: None) -> tuple[Array, int]:
    """The operand with the axis last, and the axis."""
    one_of(name, "kind", kind, _KINDS)
    one_of(name, "order", order, [None])
    x, axis = operand_and_axis(name, a, axis)
    return moved(x, axis, x.ndim - 1), axis


def _order(x: Array, descending: bool) -> Array:
    return order_of(*([isnan(x), x] if x.type.kind == "c" else [x]), descending=descending)


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: str | None = None,
    order: None = None,
    stable: bool | None = True,
    descending: bool = False,
) -> Array:
    """The elements in order along an axis. Complex numbers go by their real parts first."""
    x, axis = _rows("sort", a, axis, kind, order)
    is_plain = x.type.kind != "c" and not descending
    return moved(
        ordering.sort(x) if is_plain else permuted(x, _order(x, descending)), x.ndim - 1, axis
    )


def sort_complex(a: ArrayLike) -> Array:
    """`sort` along the last axis, as complex numbers."""
    x = inexact("sort_complex", sort(a))
    return x.astype(dtypes.complex_of(x.dtype))


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: str | None = None,
    order: None = None,
    stable: bool | None = True,
    descending: bool = False,
) -> Array:
    """The indices that sort an axis. Equal elements keep their order, also when descending."""
    x, axis = _rows("argsort", a, axis, kind, order)
    return moved(_order(x, descending), x.ndim - 1, axis)


def lexsort(keys: Sequence[ArrayLike] | Array, axis: int = -1) -> Array:
    """The indices that sort by the last key, with ties broken by the ones before it."""
    arrays = [operand("lexsort", key) for key in keys]
    if len({key.shape for key in arrays}) != 1:
        raise located(
            ShapeError, f"lexsort needs keys of one shape, not {[k.shape for k in arrays]}"
        )
    last = arrays[0].ndim - 1
    axis = one_axis("lexsort", axis, last + 1)
    return moved(order_of(*[moved(key, axis, last) for key in reversed(arrays)]), last, axis)


def _partitioned(name: str, a: ArrayLike, kth: Any, axis: int | None) -> tuple[Array, int]:
    x, axis = operand_and_axis(name, a, axis)
    if not all(-x.shape[axis] <= k < x.shape[axis] for k in integers(name, "kth", kth)):
        raise located(ValueError, f"{name}: kth={kth} is outside axis {axis} of shape {x.shape}")
    return x, axis


def partition(a: ArrayLike, kth: Any, axis: int | None = -1) -> Array:
    """An order with the kth smallest element at position kth, and the smaller ones before it."""
    return sort(*_partitioned("partition", a, kth, axis))


def argpartition(a: ArrayLike, kth: Any, axis: int | None = -1) -> Array:
    """The indices that give `partition`."""
    return argsort(*_partitioned("argpartition", a, kth, axis))


def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    method: str = "scan",
) -> Array:
    """Where each of `v` belongs in a sorted vector: before its equals, or with "right" after.

    It bisects, whichever of JAX's methods is named; they all give the same result.
    """
    one_of("searchsorted", "side", side, ("left", "right"))
    one_of("searchsorted", "method", method, ("scan", "scan_unrolled", "sort", "compare_all"))
    table = stop_gradient(with_rank("searchsorted", a, 1, 1))
    table = table if sorter is None else take(table, sorter)
    values = (
        promote("searchsorted", table, v)[1] if type(v) is float else operand("searchsorted", v)
    )

    def passed(index: Array) -> Array:
        entry = gather(table, index, batch=0)
        if values.type.kind in dtypes.BITS:
            return entry < values if side == "left" else entry <= values
        if side == "left":
            return (entry < values) | (isnan(values) & ~isnan(entry))
        return (entry <= values) | isnan(values)

    low, count = filled(0, values.shape, dtypes.int64), len(table)
    while count > 1:
        middle = low + count // 2
        low, count = where(passed(middle), middle, low), count - count // 2
    return low + passed(low) if count else low


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str = "scan") -> Array:
    """For each element, the number of its bin, given edges that only rise or only fall."""
    edges = with_rank("digitize", bins, 1, 1)
    rising, falling = all_true(edges[:-1] <= edges[1:]), all_true(edges[:-1] >= edges[1:])
    ensure(rising | falling, ValueError, "digitize: the bins must only rise or only fall")
    side = "left" if right else "right"
    index = searchsorted(where(rising, edges, edges[::-1]), x, side, method=method)
    return where(rising, index, len(edges) - index)
