"""Padding for sliding windows, and reductions over them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import funtensor.numpy as fnp
from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import Concrete
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.lax.slicing import one_for_each_axis
from funtensor.numpy.arguments import integers, one_of
from funtensor.numpy.promotion import promote
from funtensor.primitives import reductions
from funtensor.primitives.shapes import reduce_sum, reshaped, stretched
from funtensor.primitives.slicing import embed, take_slice, update_slice, whole
from funtensor.primitives.windows import Sliding, Slidings, unfold

__all__ = ["padtype_to_pads", "reduce_window"]

Pads: TypeAlias = Sequence[tuple[int, int]]
Padding: TypeAlias = str | Pads


def steps(name: str, what: str, values: Sequence[int] | None, count: int) -> Shape:
    """A positive integer for each of `count` axes. None stands for ones."""
    found = (1,) * count if values is None else integers(name, what, values)
    one_for_each_axis(name, f"entries in {what}", len(found), count)
    if any(n < 1 for n in found):
        raise located(ValueError, f"{name}: {what} must be positive, not {found}")
    return found


def dilated(length: int, dilation: int) -> int:
    return max((length - 1) * dilation + 1, 0)


def pads_for(name: str, padding: Padding, lengths: Sequence[int], sliding: Slidings) -> Pads:
    """How much goes before and after each axis."""
    if not isinstance(padding, str):
        pairs: list[Any] = [integers(name, "padding", pair) for pair in padding]
        if [len(pair) for pair in pairs] != [2] * len(lengths):
            problem = f"padding needs a (low, high) for each of {len(lengths)} axes, not {padding}"
            raise located(ShapeError, f"{name}: {problem}")
        return pairs
    kind = padding.upper()
    one_of(name, "padding", kind, ("VALID", "SAME", "SAME_LOWER"))
    if kind == "VALID":
        return [(0, 0)] * len(lengths)
    totals = [max(s.reach - 1 - (n - 1) % s.stride, 0) * (n > 0) for n, s in zip(lengths, sliding)]
    lows = [(total + (kind == "SAME_LOWER")) // 2 for total in totals]
    return [(low, total - low) for low, total in zip(lows, totals)]


def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> Pads:
    """The `(low, high)` for each axis that "VALID", "SAME" or "SAME_LOWER" stands for.

    The last two give `ceil(length / stride)` windows. An odd element goes last, or first.
    """
    name, count = "padtype_to_pads", len(in_shape)
    sizes = steps(name, "window_shape", window_shape, count)
    strides = steps(name, "window_strides", window_strides, count)
    return pads_for(name, padding, in_shape, tuple(map(Sliding, sizes, strides)))


def padded(
    name: str, x: Array, axis: int, pads: Pads, dilations: Shape = (), fill: Array | None = None
) -> Array:
    """Spread out and pad the axes from `axis`, with zeros or `fill`. A negative width cuts."""
    shape, kept, places = list(x.shape), list(whole(x.shape)), list(whole(x.shape))
    for i, ((low, high), step) in enumerate(zip(pads, dilations or (1,) * len(pads)), axis):
        n = x.shape[i]
        shape[i] = low + dilated(n, step) + high
        if shape[i] < 0:
            raise located(ShapeError, f"{name}: padding {pads} cuts more than all of {x.type}")
        first, stop = max(0, -(low // step)), min(n, max(0, -((low - shape[i]) // step)))
        kept[i], places[i] = range(first, stop), range(low + first * step, low + stop * step, step)
    if tuple(kept) != whole(x.shape):
        x = take_slice(x, window=tuple(kept))
    if x.shape == tuple(shape):
        return x
    if fill is None:
        return embed(x, shape=tuple(shape), windows=(tuple(places),))
    return update_slice(stretched(fill, tuple(shape)), x, window=tuple(places))


def _in_pairs(computation: Callable[[Any, Any], Any], items: Any, axis: int) -> Any:
    """Reduce an axis of every leaf in order, with one call of `computation` for each halving."""

    def part(index: Any) -> Any:
        return tree.map(lambda x: x[(slice(None),) * axis + (index,)], items)

    while (n := tree.leaves(items)[0].shape[axis]) > 1:
        joined = computation(part(slice(0, n - 1, 2)), part(slice(1, n, 2)))
        if n % 2:
            joined = tree.map(lambda *xs: fnp.concatenate(xs, axis), joined, part(slice(n - 1, n)))
        items = joined
    return part(0)


@functools.cache
def _reductions() -> dict[Any, Callable[..., Array]]:
    return {
        fnp.add: reduce_sum,
        fnp.multiply: reductions.reduce_prod,
        fnp.maximum: reductions.reduce_max,
        fnp.minimum: reductions.reduce_min,
    }


def _neutral(computation: Any, dtype: dtypes.DType) -> Any:
    if computation in (fnp.add, fnp.multiply):
        return int(computation is fnp.multiply)
    return dtypes.extremes(dtype)[computation is fnp.minimum]


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """Reduce each window of an array, or of a tree of arrays of one shape.

    Every sequence has an entry for every axis. `computation` is elementwise and associative, and
    `init_value` is neutral for it, since it also fills the padding. `lax.add`, `mul`, `max` and
    `min` become one reduction. Elements that tie for an extreme share its derivative equally.

    >>> reduce_window(fnp.asarray([1, 5, 2, 0, 3]), 0, fnp.add, (2,), (2,), "SAME").tolist()
    [6, 2, 3]
    """
    name = "reduce_window"
    leaves, structure = tree.flatten(operand)
    if tree.structure(init_value) != structure or not leaves:
        raise located(TypeError, f"{name}: init_value must have one scalar for each operand")
    arrays, starts = zip(*[promote(name, *pair) for pair in zip(leaves, tree.leaves(init_value))])
    shape, rank = arrays[0].shape, arrays[0].ndim
    if any(x.shape != shape for x in arrays) or any(start.ndim for start in starts):
        types = [x.type for x in arrays + starts]
        raise located(ShapeError, f"{name} takes arrays of one shape and scalars, not {types}")
    sizes = steps(name, "window_dimensions", window_dimensions, rank)
    strides = steps(name, "window_strides", window_strides, rank)
    gaps = steps(name, "window_dilation", window_dilation, rank)
    spread = steps(name, "base_dilation", base_dilation, rank)
    sliding = tuple(map(Sliding, sizes, strides, gaps))
    pads = pads_for(name, padding, list(map(dilated, shape, spread)), sliding)
    moving = [i for i, s in enumerate(sliding) if s.size * s.stride > 1]
    first, end = (moving[0], moving[-1] + 1) if moving else (0, 0)

    def windows(x: Array, fill: Array) -> Array:
        x = padded(name, x, 0, pads, spread, fill)
        return unfold(x, axis=first, sliding=sliding[first:end])

    def in_line(x: Array, fill: Array) -> Array:
        x = windows(x, fill)
        return reshaped(x, (*x.shape[:end], math.prod(sizes), *x.shape[2 * end - first :]))

    reduction = _reductions().get(computation)
    if reduction is None or arrays[0].type.kind == "b":
        items = tree.unflatten(structure, list(map(in_line, arrays, starts)))
        return computation(tree.unflatten(structure, starts), _in_pairs(computation, items, end))
    result = reduction(windows(arrays[0], starts[0]), axes=tuple(range(end, 2 * end - first)))
    # A neutral value must not tie with the elements, or it would take half of their derivative.
    neutral = _neutral(computation, result.dtype)
    if isinstance(starts[0], Concrete) and np.asarray(starts[0]) == neutral:
        return result
    return computation(starts[0], result)
