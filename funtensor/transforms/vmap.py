"""vmap: the function that users call."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from funtensor import tree
from funtensor.core.array import Array
from funtensor.core.concrete import as_array
from funtensor.core.errors import ShapeError, located
from funtensor.core.masks import Mask, chosen, merged, present, rejected
from funtensor.core.staging import stage
from funtensor.primitives.shapes import iota, moved, reshaped
from funtensor.primitives.slicing import concatenate, sliced
from funtensor.transforms.batching import map_examples, repeated
from funtensor.transforms.boundary import (
    Flat,
    flatten_arrays,
    leaves_like,
    name_of,
    require_callable,
)
from funtensor.transforms.collectives import NamedAxis, binding
from funtensor.transforms.programs import batch_program
from funtensor.transforms.scan_rules import apply_scan
from funtensor.tree import Structure


def _axis_of_each_leaf(axes: Any, value: Any, what: str) -> list[int | None]:
    """Spread `axes`, a prefix of the tree `value`, over its leaves."""
    if type(axes) is int:
        return [axes] * len(tree.leaves(value))
    entries, prefix = tree.flatten(axes, is_leaf=lambda axis: axis is None)
    try:
        entries = [None if axis is None else operator.index(axis) for axis in entries]
    except TypeError:
        raise located(TypeError, f"vmap: {what} may hold only integers and None: {axes}") from None
    parts = leaves_like(value, prefix, f"vmap: for {what}={axes}, the value")
    return [axis for axis, part in zip(entries, parts) for _ in tree.leaves(part)]


def _paths(arguments: Structure) -> list[str]:
    """Leaves of (args, kwargs), named for an error message."""
    return [("args" if p.startswith("[0]") else "kwargs") + p[3:] for p in arguments.paths()]


def _batch_first(leaf: Any, axis: int, name: Callable[[], str]) -> Array:
    x = leaf if isinstance(leaf, Array) else as_array(leaf, f"vmap: the mapped {name()}")
    if not -x.ndim <= axis < x.ndim:
        raise located(
            ShapeError,
            f"vmap: cannot map axis {axis} of {name()}, which is {x.type}. "
            "For an argument that all examples share, give None in in_axes.",
        )
    return moved(x, axis % x.ndim, 0) if axis else x


def _common_size(batches: Sequence[Array], axis_size: int | None, names: Callable[[], Any]) -> int:
    sizes = {x.shape[0] for x in batches} | ({axis_size} if axis_size is not None else set())
    if not sizes:
        raise located(ValueError, "vmap needs at least one mapped array, or axis_size")
    if len(sizes) > 1:
        found = [f"{name} has {x.shape[0]}" for name, x in zip(names(), batches)]
        found += [f"axis_size is {axis_size}"] * (axis_size is not None)
        raise located(ShapeError, f"vmap: the mapped axes differ in size: {', '.join(found)}")
    return sizes.pop()


def _placed(x: Array, has_batch: bool, axis: int | None, size: int, name: str) -> Array:
    if axis is None:
        if has_batch:
            raise located(ValueError, f"vmap: out_axes is None for {name}, which varies by example")
        return x
    x = x if has_batch else repeated(x, size)
    if not -x.ndim <= axis < x.ndim:
        raise located(ShapeError, f"vmap: out_axes {axis} is out of range for {name}, {x.type}")
    return moved(x, 0, axis % x.ndim) if axis else x


def _in_chunks(
    function: Flat, batches: Sequence[Array], size: int, chunk: int
) -> tuple[list[Array], Mask]:
    one, captured = stage(function, [x.type.with_shape(x.shape[1:]) for x in batches], "vmap")
    mapped = (False,) * len(captured) + (True,) * len(batches)
    count, left_over = divmod(size, chunk)
    body, has_batch = batch_program(one, chunk, mapped)
    rows = [
        reshaped(sliced(x, 0, range(count * chunk)), (count, chunk, *x.shape[1:])) for x in batches
    ]
    results = [
        reshaped(y, (count * chunk, *y.shape[2:])) if mine else y[0]
        for y, mine in zip(apply_scan(body, captured, [], rows, count), has_batch)
    ]
    if left_over:
        rest = [sliced(x, 0, range(count * chunk, size)) for x in batches]
        last = map_examples(one, [*captured, *rest], mapped, left_over)[0]
        results = [
            concatenate(y, z, axis=0) if mine else y for y, z, mine in zip(results, last, has_batch)
        ]
    return results, has_batch


def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Turn a function of one example into a function of a batch.

    Args:
        in_axes: The axis of each positional argument that holds the examples, or None for an
            argument that they share. One entry may stand for a whole tree, and a tree of them
            for its parts. Keyword arguments are mapped along axis 0.
        out_axes: Where the examples go in each result, in the same form.
        axis_name: A name by which `lax.psum` and its kin reach across the examples.
        axis_size: The number of examples, needed only if no argument is mapped.
        chunk_size: Take this many examples at a time, in a loop, to bound the memory of
            intermediate values. `fun` is then traced, as under jit.

    >>> import funtensor as ft, funtensor.numpy as fnp
    >>> ft.vmap(fnp.dot, in_axes=(0, None))(fnp.eye(2), fnp.asarray([3.0, 4.0])).tolist()
    [3.0, 4.0]
    """
    require_callable(fun, "vmap")
    if axis_size is not None and operator.index(axis_size) < 0:
        raise located(ValueError, f"vmap: axis_size cannot be negative, but it is {axis_size}")
    if chunk_size is not None and operator.index(chunk_size) < 1:
        raise located(ValueError, f"vmap: chunk_size must be at least 1, not {chunk_size}")
    if chunk_size is not None and axis_name is not None:
        raise located(ValueError, "vmap: collectives need every example at once, so no chunk_size")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @functools.wraps(fun, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        leaves, arguments = tree.flatten((args, kwargs))
        axes = _axis_of_each_leaf(in_axes, args, "in_axes")
        axes += [0] * (len(leaves) - len(axes))
        mapped = present(axes)
        batches = [
            _batch_first(leaves[i], axis, lambda i=i: _paths(arguments)[i])  # type: ignore[misc]
            for i, axis in enumerate(axes)
            if axis is not None
        ]
        size = _common_size(batches, axis_size, lambda: chosen(_paths(arguments), mapped))
        shared = rejected(leaves, mapped)
        found: list[Any] = []

        def one(*examples: Array) -> list[Array]:
            positional, keywords = arguments.unflatten(merged(mapped, examples, shared))
            value = fun(*positional, **keywords)
            results, structure = flatten_arrays(value, f"the result of {name_of(fun)}")
            found.extend([structure, _axis_of_each_leaf(out_axes, value, "out_axes")])
            return results

        def named(position: Array, *examples: Array) -> list[Array]:
            with binding(NamedAxis(axis_name, size, position)):
                return one(*examples)

        every = (True,) * len(batches)
        if axis_name is not None:
            results, has_batch = map_examples(
                named, [iota(size=size), *batches], (True, *every), size
            )
        elif chunk_size is not None and chunk_size < size:
            results, has_batch = _in_chunks(one, batches, size, operator.index(chunk_size))
        else:
            results, has_batch = map_examples(one, batches, every, size)
        structure, places = found
        return structure.unflatten(
            _placed(*result, size, f"result {i}")
            for i, result in enumerate(zip(results, has_batch, places))
        )

    return batched
