"""Windows of an array, at static positions and at positions that are data."""

import operator
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

import funtensor.numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import Literal, as_array, literal
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.numpy.arguments import as_shape, integers, one_axis
from funtensor.numpy.arguments import operand as array_of
from funtensor.numpy.promotion import promote
from funtensor.primitives import dynamic
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted
from funtensor.primitives.slicing import Window, sliced, take_slice, update_slice

__all__ = ["dynamic_index_in_dim", "dynamic_slice", "dynamic_slice_in_dim"]
__all__ += ["dynamic_update_index_in_dim", "dynamic_update_slice", "dynamic_update_slice_in_dim"]
__all__ += ["index_in_dim", "slice", "slice_in_dim"]

Starts: TypeAlias = Sequence[ArrayLike] | Array | np.ndarray
Flags: TypeAlias = bool | Sequence[bool]


def one_for_each_axis(name: str, what: str, count: int, ndim: int) -> None:
    if count != ndim:
        raise located(ShapeError, f"{name}: there are {count} {what} for {ndim} axes")


def _part(name: str, start: int, limit: int, stride: int, size: int) -> range:
    if not 0 <= start <= limit <= size or stride < 1:
        raise located(
            ShapeError, f"{name}: {start}:{limit}:{stride} does not fit an axis of size {size}"
        )
    return range(start, limit, stride)


def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """`operand[start:limit:stride]` on every axis. The bounds are static and must be in range."""
    x = array_of("slice", operand)
    bounds = start_indices, limit_indices, (1,) * x.ndim if strides is None else strides
    for what, values in zip(("starts", "limits", "strides"), bounds):
        one_for_each_axis("slice", what, len(values), x.ndim)
    return take_slice(x, window=tuple(_part("slice", *part) for part in zip(*bounds, x.shape)))


def slice_in_dim(
    operand: ArrayLike,
    start_index: int | None,
    limit_index: int | None,
    stride: int = 1,
    axis: int = 0,
) -> Array:
    """`slice` on one axis. A bound may be None, or negative to count from the end."""
    x = array_of("slice_in_dim", operand)
    axis = one_axis("slice_in_dim", axis, x.ndim)
    size = x.shape[axis]
    given = start_index or 0, size if limit_index is None else limit_index
    bounds = integers("slice_in_dim", "a bound", given)
    start, limit = (bound + size if bound < 0 else bound for bound in bounds)
    return sliced(x, axis, _part("slice_in_dim", start, limit, stride, size))


def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The elements at one static position of an axis."""
    return dynamic_index_in_dim(operand, operator.index(index), axis, keepdims)


def _start(
    name: str, value: ArrayLike, axis: int, n: int, size: int, from_end: bool, mode: str
) -> Array:
    """Where a window begins on an axis of `n` elements, as an int64 counted from the front."""
    given = start = as_array(value, f"a start index of {name}")
    if given.type.kind not in dtypes.INTEGERS or given.ndim:
        raise located(TypeError, f"{name}: a start index must be one integer, not {given.type}")
    if isinstance(given, Literal):
        first = int(given) + n * (from_end and int(given) < 0)
        if 0 <= first <= n - size:
            return literal(first, dtypes.int64)
    if given.dtype == dtypes.uint64:
        start = fnp.minimum(start, 2**63 - 1)
    start = converted(start, dtypes.int64)
    if from_end:
        start = fnp.where(start < 0, start + n, start)
    if mode == "raise":
        problem = f"{name}: a window of {size} at index {{}} does not fit axis {axis} of size {n}"
        ensure((start >= 0) & (start <= n - size), IndexError, problem, given)
    return start


def _starts(
    name: str, x: Array, starts: Starts, sizes: Shape, from_end: Flags, mode: str
) -> list[Array]:
    if mode not in ("raise", "clip"):
        raise located(ValueError, f"{name}: mode is 'raise' or 'clip', not {mode!r}")
    if len(sizes) != x.ndim or not all(0 <= size <= n for size, n in zip(sizes, x.shape)):
        raise located(ShapeError, f"{name}: a window of shape {sizes} does not fit {x.type}")
    flags = from_end if isinstance(from_end, Sequence) else [from_end] * x.ndim
    one_for_each_axis(name, "start indices", len(starts), x.ndim)
    one_for_each_axis(name, "entries in allow_negative_indices", len(flags), x.ndim)
    return [
        _start(name, start, axis, x.shape[axis], sizes[axis], flags[axis], mode)
        for axis, start in enumerate(starts)
    ]


def _static_window(shape: Shape, starts: Sequence[Array], sizes: Shape) -> Window | None:
    known = [int(start) for start in starts if isinstance(start, Literal)]
    fitting = [range(i, i + k) for i, k, n in zip(known, sizes, shape) if 0 <= i <= n - k]
    return tuple(fitting) if len(fitting) == len(shape) else None


def dynamic_slice(
    operand: ArrayLike,
    start_indices: Starts,
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: Flags = True,
    mode: str = "raise",
) -> Array:
    """The window of a static shape that begins at `start_indices`, which may be traced.

    A negative start counts from the end. A window that does not fit raises IndexError, or with
    `mode="clip"` is moved until it does.

    >>> dynamic_slice(fnp.arange(5), [4], [2], mode="clip").tolist()
    [3, 4]
    """
    x, sizes = array_of("dynamic_slice", operand), as_shape("dynamic_slice", slice_sizes)
    starts = _starts("dynamic_slice", x, start_indices, sizes, allow_negative_indices, mode)
    if (window := _static_window(x.shape, starts, sizes)) is not None:
        return take_slice(x, window=window)
    return dynamic.dynamic_slice(x, *starts, sizes=sizes)


def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Starts,
    *,
    allow_negative_indices: Flags = True,
    mode: str = "raise",
) -> Array:
    """`operand` with `update` in place of the window that `dynamic_slice` would read."""
    name = "dynamic_update_slice"
    before, (x, update) = array_of(name, operand), promote(name, operand, update)
    if x.dtype != before.dtype and not before.type.weak:
        raise located(TypeError, f"{name}: the update would turn {before.type} into {x.dtype}")
    starts = _starts(name, x, start_indices, update.shape, allow_negative_indices, mode)
    if (window := _static_window(x.shape, starts, update.shape)) is not None:
        return update_slice(x, update, window=window)
    return dynamic.dynamic_update_slice(x, update, *starts)


def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
    mode: str = "raise",
) -> Array:
    """`dynamic_slice` on one axis."""
    x = array_of("dynamic_slice_in_dim", operand)
    axis = one_axis("dynamic_slice_in_dim", axis, x.ndim)
    starts = [start_index if i == axis else 0 for i in range(x.ndim)]
    sizes = (*x.shape[:axis], slice_size, *x.shape[axis + 1 :])
    return dynamic_slice(x, starts, sizes, allow_negative_indices=allow_negative_indices, mode=mode)


def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
    mode: str = "raise",
) -> Array:
    """The elements at one position of an axis, which is dropped unless `keepdims`."""
    found = dynamic_slice_in_dim(
        operand, index, 1, axis, allow_negative_indices=allow_negative_indices, mode=mode
    )
    return found if keepdims else fnp.squeeze(found, axis)


def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
    mode: str = "raise",
) -> Array:
    """`dynamic_update_slice` on one axis."""
    ndim = fnp.ndim(operand)
    axis = one_axis("dynamic_update_slice_in_dim", axis, ndim)
    starts = [start_index if i == axis else 0 for i in range(ndim)]
    return dynamic_update_slice(
        operand, update, starts, allow_negative_indices=allow_negative_indices, mode=mode
    )


def dynamic_update_index_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
    mode: str = "raise",
) -> Array:
    """`operand` with `update`, which may lack the axis, at one position of it."""
    if fnp.ndim(update) < fnp.ndim(operand):
        update = fnp.expand_dims(update, axis)
    return dynamic_update_slice_in_dim(
        operand, update, index, axis, allow_negative_indices=allow_negative_indices, mode=mode
    )
