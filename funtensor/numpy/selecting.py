"""Results whose length depends on the data.

These work eagerly and under `grad`. Under `jit` and `vmap` they need a static `size`, to which
the result is cut, or padded with `fill_value`.
"""

import math
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import Concrete, wrap
from funtensor.core.devices import UNPLACED
from funtensor.core.errors import ConcretizationError, ShapeError, located
from funtensor.core.trace import Tracer
from funtensor.numpy.arguments import (
    as_shape,
    fitted,
    no_out,
    one_of,
    operand,
    operand_and_axis,
    truth,
    with_rank,
)
from funtensor.numpy.conversion import asarray
from funtensor.numpy.elementwise import minimum, where
from funtensor.numpy.indexing import take
from funtensor.numpy.joining import stack
from funtensor.numpy.running import cumsum, cumulative_sum
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import filled, iota, reshaped, unreduced
from funtensor.primitives.transfer import beside

__all__ = ["argwhere", "compress", "extract", "flatnonzero", "nonzero", "repeat", "trim_zeros"]


def known(name: str, x: Array, option: str | None = "size") -> np.ndarray[Any, Any]:
    """The contents of integers or booleans that decide a shape."""
    if isinstance(x, Tracer):
        remedy = f"pass a static `{option}`" if option else "it is not available"
        raise located(
            ConcretizationError,
            f"{name}: the result's shape depends on the data, so under {x.owner.name} {remedy}",
        )
    return np.asarray(x)


def true_positions(name: str, mask: Array, size: int | None) -> Array:
    """Where a vector is true, padded to `size` with its length, which no index reaches."""
    if size is None:
        return beside(wrap(np.flatnonzero(known(name, mask))), mask.place)
    (size,) = as_shape(name, size)
    ranks = where(mask, cumsum(mask) - 1, size)
    blank = filled(len(mask), (size,), dtypes.int64)
    return blank.at[ranks].set(iota(size=len(mask)), mode="drop", unique_indices=True)


def _flat_nonzero(name: str, x: Array, size: int | None) -> Array:
    mask = (
        wrap(np.asarray(x).ravel() != 0)
        if x.place is UNPLACED and isinstance(x, Concrete)
        else truth(name, x).ravel()
    )
    return true_positions(name, mask, size)


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """For each axis, the indices of the elements that are not zero. They are padded with 0."""
    x = with_rank("nonzero", a, 1)
    flat = _flat_nonzero("nonzero", x, size)
    fills = fill_value if isinstance(fill_value, tuple) else (fill_value,) * x.ndim
    if len(fills) != x.ndim:
        raise located(ValueError, f"nonzero: {len(fills)} fill values for shape {x.shape}")
    indices = []
    for axis, fill in enumerate(fills):
        index = flat // math.prod(x.shape[axis + 1 :]) if axis < x.ndim - 1 else flat
        index = index % x.shape[axis] if axis else index
        indices.append(
            index if size is None else where(flat < x.size, index, 0 if fill is None else fill)
        )
    return tuple(indices)


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """`nonzero` of the flattened array."""
    x = operand("flatnonzero", a)
    flat = _flat_nonzero("flatnonzero", x, size)
    return (
        flat
        if size is None
        else where(flat < x.size, flat, 0 if fill_value is None else fill_value)
    )


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The indices of the elements that are not zero, a row for each: [count, a.ndim]."""
    x = operand("argwhere", a)
    indices = nonzero(x if x.ndim else x[None], size=size, fill_value=fill_value)
    return stack(indices, 1)[:, : x.ndim]


def compress(
    condition: Any,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """The slices along an axis for which a vector, which may be shorter, is true."""
    no_out("compress", out)
    x, axis = operand_and_axis("compress", a, axis)
    mask = with_rank("compress", asarray(condition), 1, 1)
    picked = _flat_nonzero("compress", mask, size)
    if size is None:
        return take(x, picked, axis)
    n = x.shape[axis]
    if len(mask) > n:
        ensure(mask[n:] == 0, IndexError, f"compress: the condition is true beyond {n} elements")
    return take(x, where(picked < len(mask), picked, n), axis, mode="fill", fill_value=fill_value)


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    """The elements where the condition holds, with both flattened."""
    return compress(operand("extract", condition).ravel(), arr, size=size, fill_value=fill_value)


def trim_zeros(filt: ArrayLike, trim: str = "fb") -> Array:
    """A vector without the zeros at its front ("f"), its back ("b"), or both."""
    x, trim = with_rank("trim_zeros", filt, 1, 1), trim.lower()
    one_of("trim_zeros", "trim", trim, ("f", "b", "fb", "bf"))
    kept = np.flatnonzero(known("trim_zeros", x != 0, None))
    if not kept.size:
        return x[:0]
    return x[kept[0] if "f" in trim else None : kept[-1] + 1 if "b" in trim else None]


def repeat(
    a: ArrayLike, repeats: Any, axis: int | None = None, *, total_repeat_length: int | None = None
) -> Array:
    """Each slice along an axis, as many times in a row as its count says.

    Traced counts need `total_repeat_length`. The result is cut to it, or the last slice pads.
    """
    x, axis = operand_and_axis("repeat", a, axis)
    n, counts = x.shape[axis], asarray(repeats)
    if counts.shape not in ((), (1,), (n,)) or (counts.size and counts.type.kind not in "biu"):
        raise located(ShapeError, f"repeat: {counts.type} are not counts for an axis of size {n}")
    negative = "repeat: a count cannot be negative"
    if total_repeat_length is not None:
        (total,) = as_shape("repeat", total_repeat_length)
        ensure(counts >= 0, ValueError, negative)
        lengths = fitted("repeat", minimum(converted(counts, dtypes.uint64), total), (n,))
        starts = cumulative_sum(lengths, include_initial=True)[:n]
        owners = cumsum(filled(0, (total,), dtypes.int64).at[starts].add(1, mode="drop")) - 1
        return take(x, owners, axis, mode="promise_in_bounds" if n else None)
    static = known("repeat", counts, "total_repeat_length").astype(np.int64)
    if (static < 0).any():
        raise located(ValueError, negative)
    if static.size != 1:
        return take(x, np.repeat(np.arange(n), static), axis)
    before, after, count = x.shape[:axis], x.shape[axis + 1 :], static.item()
    copies = unreduced(x, (*before, n, count, *after), (axis + 1,))
    return reshaped(copies, (*before, n * count, *after))
