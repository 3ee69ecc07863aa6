"""Sorting several arrays together, and the largest elements of one."""

import operator
from collections.abc import Sequence
from typing import overload

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import one_axis
from funtensor.numpy.arguments import operand as array_of
from funtensor.primitives.elementwise import converted
from funtensor.primitives.ordering import order_of, permuted
from funtensor.primitives.shapes import moved

__all__ = ["sort", "sort_key_val", "top_k"]


@overload
def sort(
    operand: ArrayLike, dimension: int = -1, is_stable: bool = True, num_keys: int = 1
) -> Array: ...


@overload
def sort(
    operand: Sequence[ArrayLike], dimension: int = -1, is_stable: bool = True, num_keys: int = 1
) -> tuple[Array, ...]: ...


def sort(
    operand: ArrayLike | Sequence[ArrayLike],
    dimension: int = -1,
    is_stable: bool = True,
    num_keys: int = 1,
) -> Array | tuple[Array, ...]:
    """Sort an array, or several of one shape by the first `num_keys` of them in turn.

    The order is ascending with NaN last. It is always stable, which `is_stable=False` allows.
    """
    given = operand if isinstance(operand, Sequence) else [operand]
    arrays = [array_of("sort", x) for x in given]
    if not 1 <= num_keys <= len(arrays):
        raise located(ValueError, f"sort: num_keys is {num_keys}, with {len(arrays)} operands")
    if len({x.shape for x in arrays}) > 1:
        raise located(ShapeError, f"sort: the shapes differ: {[x.shape for x in arrays]}")
    axis, last = one_axis("sort", dimension, arrays[0].ndim), arrays[0].ndim - 1
    rows = [moved(x, axis, last) for x in arrays]
    order = order_of(*rows[:num_keys])
    results = tuple(moved(permuted(x, order), last, axis) for x in rows)
    return results if isinstance(operand, Sequence) else results[0]


def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """The sorted keys, and the values in the same order."""
    sorted_keys, sorted_values = sort((keys, values), dimension, is_stable)
    return sorted_keys, sorted_values


def top_k(operand: ArrayLike, k: int, axis: int = -1) -> tuple[Array, Array]:
    """The `k` largest elements along an axis, largest first, and their int32 positions.

    NaN counts as largest, and of equal elements the first comes first.

    >>> import funtensor.numpy as fnp
    >>> [part.tolist() for part in top_k(fnp.asarray([3, 9, 3, 1]), 2)]
    [[9, 3], [1, 0]]
    """
    x = array_of("top_k", operand)
    axis, last = one_axis("top_k", axis, x.ndim), x.ndim - 1
    if not 0 <= operator.index(k) <= x.shape[axis]:
        raise located(ValueError, f"top_k: k is {k}, but the axis has {x.shape[axis]} elements")
    rows = moved(x, axis, last)
    order = order_of(rows, descending=True, count=operator.index(k))
    positions = converted(order, dtypes.int32 if x.shape[axis] <= 2**31 else dtypes.int64)
    return moved(permuted(rows, order), last, axis), moved(positions, last, axis)
