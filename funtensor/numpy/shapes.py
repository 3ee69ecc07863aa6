"""Rearranging one array: its shape, the order of its axes, and the order along them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.numpy.arguments import (
    ShapeLike,
    as_shape,
    fitted,
    integer,
    integers,
    many_axes,
    one_axis,
    one_of,
    operand,
    with_rank,
)
from funtensor.numpy.promotion import common_shape
from funtensor.primitives.shapes import broadcast, moved, reshaped, stretched, transposed
from funtensor.primitives.slicing import take_slice, whole

__all__ = ["atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes"]
__all__ += ["broadcast_to", "expand_dims", "flip", "fliplr", "flipud", "matrix_transpose"]
__all__ += ["moveaxis", "ndim", "permute_dims", "ravel", "reshape", "rollaxis", "rot90", "shape"]
__all__ += ["size", "squeeze", "swapaxes", "tile", "transpose"]


def shape(a: Any) -> Shape:
    """The size of each axis."""
    return tuple(np.shape(a))


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: Axes = None) -> int:
    """The number of elements, or of those along some axes."""
    return math.prod(shape(a)[k] for k in many_axes("size", axis, ndim(a)))


def reshape(a: ArrayLike, shape: ShapeLike, order: str = "C", *, copy: bool | None = None) -> Array:
    """The same elements in another shape, in which one size may be -1 for "the rest"."""
    x, sizes = operand("reshape", a), integers("reshape", "a size", shape)
    known = -math.prod(sizes)
    wanted = sizes
    if sizes.count(-1) == 1 and known > 0:
        sizes = tuple([x.size // known if n == -1 else n for n in sizes])
    if math.prod(sizes) != x.size or min(sizes, default=0) < 0:
        raise located(ShapeError, f"reshape: cannot arrange shape {x.shape} as {wanted}")
    if order == "C":
        return reshaped(x, sizes).copy() if copy else reshaped(x, sizes)
    one_of("reshape", "order", order, ("C", "F"))
    return transpose(reshape(transpose(x), sizes[::-1], copy=copy))


def ravel(a: ArrayLike, order: str = "C") -> Array:
    """The elements as a vector."""
    x = operand("ravel", a)
    return reshape(x, (x.size,), order)


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Axis k of the result is axis `axes[k]` of `a`. By default the axes are reversed."""
    x = operand("transpose", a)
    order = range(x.ndim)[::-1] if axes is None else many_axes("transpose", axes, x.ndim)
    if len(order) != x.ndim:
        raise located(ShapeError, f"transpose: {axes} does not name every axis of shape {x.shape}")
    return transposed(x, order)


permute_dims = transpose


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    x = operand("swapaxes", a)
    i, j = one_axis("swapaxes", axis1, x.ndim), one_axis("swapaxes", axis2, x.ndim)
    return transposed(x, [j if k == i else i if k == j else k for k in range(x.ndim)])


def matrix_transpose(x: ArrayLike, /) -> Array:
    """Exchange the last two axes."""
    return swapaxes(with_rank("matrix_transpose", x, 2), -1, -2)


def moveaxis(a: ArrayLike, source: ShapeLike, destination: ShapeLike) -> Array:
    """Move some axes to new positions. The others keep their order."""
    x = operand("moveaxis", a)
    sources, places = (many_axes("moveaxis", axes, x.ndim) for axes in (source, destination))
    if len(sources) != len(places):
        raise located(ValueError, f"moveaxis: cannot pair axes {source} with {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        order.insert(place, axis)
    return transposed(x, order)


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Move an axis to stand before the one that is now at `start`."""
    x = operand("rollaxis", a)
    axis = one_axis("rollaxis", axis, x.ndim)
    start = start if start == x.ndim else one_axis("rollaxis", start, x.ndim)
    return moved(x, axis, start - (axis < start))


def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    """Remove the given axes, which have size 1, or all axes of that size."""
    x = operand("squeeze", a)
    axes = many_axes("squeeze", axis, x.ndim)
    if axis is not None and any(x.shape[k] != 1 for k in axes):
        raise located(ShapeError, f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    return reshaped(x, tuple(n for k, n in enumerate(x.shape) if n != 1 or k not in axes))


def expand_dims(a: ArrayLike, axis: ShapeLike) -> Array:
    """Insert axes of size 1, at the given positions of the result."""
    x = operand("expand_dims", a)
    rank = x.ndim + len(integers("expand_dims", "an axis", axis))
    axes, sizes = many_axes("expand_dims", axis, rank), iter(x.shape)
    return reshaped(x, tuple([1 if k in axes else next(sizes) for k in range(rank)]))


def with_leading_axes(x: Array, rank: int) -> Array:
    return reshaped(x, (1,) * (rank - x.ndim) + x.shape)


def _one_or_list(arrays: list[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else arrays


def atleast_1d(*arys: ArrayLike) -> Any:
    """Each argument with at least one axis. Several arguments give a list."""
    return _one_or_list([with_leading_axes(operand("atleast_1d", x), 1) for x in arys])


def atleast_2d(*arys: ArrayLike) -> Any:
    """Each argument with at least two axes: [n] becomes [1, n]."""
    return _one_or_list([with_leading_axes(operand("atleast_2d", x), 2) for x in arys])


def atleast_3d(*arys: ArrayLike) -> Any:
    """Each argument with at least three axes: [n] becomes [1, n, 1], and [m, n] is [m, n, 1]."""
    matrices = [with_leading_axes(operand("atleast_3d", x), 2) for x in arys]
    return _one_or_list([x[..., None] if x.ndim == 2 else x for x in matrices])


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape to which all of them broadcast."""
    return common_shape("broadcast_shapes", [as_shape("broadcast_shapes", s) for s in shapes])


def broadcast_to(array: ArrayLike, shape: ShapeLike) -> Array:
    """Repeat along new leading axes and along axes of size 1. It takes no memory."""
    return fitted("broadcast_to", operand("broadcast_to", array), as_shape("broadcast_to", shape))


def broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    """The arguments, broadcast to one shape."""
    arrays = [operand("broadcast_arrays", x) for x in args]
    common = common_shape("broadcast_arrays", [x.shape for x in arrays])
    return tuple(stretched(x, common) for x in arrays)


def tile(A: ArrayLike, reps: ShapeLike) -> Array:
    """Copies of the whole array laid side by side, `reps[k]` of them along axis k."""
    counts = as_shape("tile", reps)
    x = with_leading_axes(operand("tile", A), len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape))
    interleaved = tuple(n for both in pairs for n in both)
    copies = broadcast(x, shape=interleaved, axes=tuple(range(1, 2 * x.ndim, 2)))
    return reshaped(copies, tuple(count * n for count, n in pairs))


def flip(m: ArrayLike, axis: Axes = None) -> Array:
    """Reverse the order of the elements along some axes, or along all."""
    x = operand("flip", m)
    axes = many_axes("flip", axis, x.ndim)
    window = tuple(r[::-1] if k in axes else r for k, r in enumerate(whole(x.shape)))
    return x if window == whole(x.shape) else take_slice(x, window=window)


def fliplr(m: ArrayLike) -> Array:
    """Reverse axis 1."""
    return flip(with_rank("fliplr", m, 2), 1)


def flipud(m: ArrayLike) -> Array:
    """Reverse axis 0."""
    return flip(with_rank("flipud", m, 1), 0)


def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Turn by k right angles, from the first of two axes towards the second."""
    x = with_rank("rot90", m, 2)
    first, second = many_axes("rot90", axes, x.ndim)
    turns = integer("rot90", "k", k) % 4
    x = flip(x, [(), (second,), (first, second), (first,)][turns])
    return swapaxes(x, first, second) if turns % 2 else x
