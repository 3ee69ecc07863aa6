"""Reaching across the examples of `vmap(..., axis_name=name)`.

Each function takes a tree, and a name or a tuple of names.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

from funtensor import numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.primitives.elementwise import converted
from funtensor.transforms.boundary import flatten_arrays
from funtensor.transforms.collectives import NamedAxis, gather_over, named_axis, sum_over

__all__ = ["all_gather", "axis_index", "axis_size", "pmax", "pmean", "pmin", "psum"]


def _axes(axis_name: Hashable) -> list[NamedAxis]:
    return [
        named_axis(name) for name in (axis_name if isinstance(axis_name, tuple) else [axis_name])
    ]


def _across(x: Any, axis_name: Hashable, combine: Callable[[Array, NamedAxis], Array]) -> Any:
    values, structure = flatten_arrays(x, "the operand of a collective")
    for axis in reversed(_axes(axis_name)):
        values = [combine(value, axis) for value in values]
    return structure.unflatten(values)


def _gathered(x: Array, axis: NamedAxis) -> Array:
    return gather_over(x, axis.position, size=axis.size)


def _summed(x: Array, axis: NamedAxis) -> Array:
    return sum_over(converted(x, dtypes.int64) if x.dtype == dtypes.bool_ else x, axis.position)


def axis_size(axis_name: Hashable) -> int:
    """The number of examples."""
    return math.prod(axis.size for axis in _axes(axis_name))


def axis_index(axis_name: Hashable) -> Array:
    """The number of this example, as an int64."""
    first, *rest = _axes(axis_name)
    index = first.position
    for axis in rest:
        index = index * axis.size + axis.position
    return index


def psum(x: Any, axis_name: Hashable) -> Any:
    """The sum over the examples.

    >>> import funtensor as ft
    >>> ft.vmap(lambda x: x / psum(x, "i"), axis_name="i")(fnp.asarray([1.0, 3.0])).tolist()
    [0.25, 0.75]
    """
    return _across(x, axis_name, _summed)


def pmean(x: Any, axis_name: Hashable) -> Any:
    """The mean over the examples."""

    def mean(value: Array, axis: NamedAxis) -> Array:
        dtype, weak = dtypes.inexact_of(value.dtype), value.type.weak
        total = _summed(converted(value, dtypes.accumulator_of(dtype), weak), axis)
        return converted(total / axis.size, dtype, weak)

    return _across(x, axis_name, mean)


def pmax(x: Any, axis_name: Hashable) -> Any:
    """The maximum over the examples."""
    return _across(x, axis_name, lambda value, axis: fnp.max(_gathered(value, axis), 0))


def pmin(x: Any, axis_name: Hashable) -> Any:
    """The minimum over the examples."""
    return _across(x, axis_name, lambda value, axis: fnp.min(_gathered(value, axis), 0))


def all_gather(x: Any, axis_name: Hashable, *, axis: int = 0, tiled: bool = False) -> Any:
    """Every example's value, stacked along a new `axis`, or with `tiled` joined along it."""
    count = axis_size(axis_name)

    def arranged(value: Array, every: Array) -> Array:
        rows = fnp.reshape(every, (count, *value.shape))
        if not tiled:
            return fnp.moveaxis(rows, 0, axis)
        shape = list(value.shape)
        shape[axis] *= count
        return fnp.reshape(fnp.moveaxis(rows, 0, axis % value.ndim), shape)

    values, structure = flatten_arrays(x, "the operand of all_gather")
    return structure.unflatten(map(arranged, values, _across(values, axis_name, _gathered)))
