"""Reaching across the examples of `vmap(..., axis_name=name)`, or the ranks of a job.

Each function takes a tree, and a name or a tuple of names. After `distributed.init(name)`, each
rank is one example of the axis of that name.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any

from funtensor import numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.primitives.elementwise import converted
from funtensor.transforms.boundary import flatten_arrays
from funtensor.transforms.collectives import NamedAxis, Paths, gather_over, named_axis, sum_over
from funtensor.tree import Structure
from funtensor.tree.outlines import outline

__all__ = ["all_gather", "axis_index", "axis_size", "pmax", "pmean", "pmin", "psum"]

Reduction = Callable[[NamedAxis, list[Array], str, Paths], list[Array]]


def _axes(axis_name: Hashable) -> list[NamedAxis]:
    return [
        named_axis(name) for name in (axis_name if isinstance(axis_name, tuple) else [axis_name])
    ]


def _leaves(x: Any, name: str) -> tuple[list[Array], Structure]:
    return flatten_arrays(x, f"the operand of {name}")


def _reduced(
    values: list[Array], axis_name: Hashable, combine: Reduction, name: str, structure: Structure
) -> list[Array]:
    # Ranks come last, when there is least to send.
    for axis in sorted(_axes(axis_name), key=lambda axis: axis.ranks is not None):
        values = combine(axis, values, name, outline(structure))
    return values


def _extreme(x: Any, axis_name: Hashable, name: str, reduce: Callable[..., Array]) -> Any:
    def combine(axis: NamedAxis, values: list[Array], call: str, paths: Paths) -> list[Array]:
        return [reduce(every, 0) for every in gather_over.over(axis, values, call, paths)]

    values, structure = _leaves(x, name)
    return structure.unflatten(_reduced(values, axis_name, combine, name, structure))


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
    values, structure = _leaves(x, "psum")
    numbers = [converted(v, dtypes.int64) if v.dtype == dtypes.bool_ else v for v in values]
    return structure.unflatten(_reduced(numbers, axis_name, sum_over.over, "psum", structure))


def pmean(x: Any, axis_name: Hashable) -> Any:
    """The mean over the examples."""
    values, structure = _leaves(x, "pmean")
    kinds = [(dtypes.inexact_of(v.dtype), v.type.weak) for v in values]
    wide = [converted(v, dtypes.accumulator_of(d), weak) for v, (d, weak) in zip(values, kinds)]
    totals = _reduced(wide, axis_name, sum_over.over, "pmean", structure)
    count = axis_size(axis_name)
    return structure.unflatten(converted(t / count, *kind) for t, kind in zip(totals, kinds))


def pmax(x: Any, axis_name: Hashable) -> Any:
    """The maximum over the examples."""
    return _extreme(x, axis_name, "pmax", fnp.max)


def pmin(x: Any, axis_name: Hashable) -> Any:
    """The minimum over the examples."""
    return _extreme(x, axis_name, "pmin", fnp.min)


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

    values, structure = _leaves(x, "all_gather")
    gathered = values
    for named in reversed(_axes(axis_name)):
        gathered = gather_over.over(named, gathered, "all_gather", outline(structure))
    return structure.unflatten(map(arranged, values, gathered))
