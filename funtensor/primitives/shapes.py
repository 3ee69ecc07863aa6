"""Primitives that arrange elements: broadcast and its transpose, the sum; reshape; transpose."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray, literal
from funtensor.core.dtypes import DType
from funtensor.core.ir import Var
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.types import ArrayType, Shape
from funtensor.primitives.rules import Dims, batch_size, common_dtype, linear, require, shifted


def _increasing_within(axes: Dims, ndim: int) -> bool:
    return all(a < b for a, b in zip((-1, *axes), (*axes, ndim)))


# broadcast(x, shape, axes): axis k of x becomes axis axes[k] of the result, stretched if it is 1.


def _broadcast_type(x: ArrayType, shape: Shape, axes: Dims) -> ArrayType:
    fits = len(axes) == x.ndim and _increasing_within(axes, len(shape))
    fits = fits and all(n in (1, shape[axis]) for n, axis in zip(x.shape, axes))
    require(fits, "broadcast", f"cannot broadcast to shape {shape}", x)
    return x.with_shape(shape)


def _broadcast_plan(x: ArrayType, shape: Shape, axes: Dims) -> Rule:
    aligned, strides = [1] * len(shape), [0] * len(shape)
    for k, axis in enumerate(axes):
        if x.shape[k] != 1:
            aligned[axis] = x.shape[k]
            strides[axis] = math.prod(x.shape[k + 1 :]) * x.dtype.itemsize
    ndarray, scalar, dtype = np.ndarray, x.dtype.type, x.dtype

    def run(value: NDArray) -> NDArray:
        # A fifth of the cost of np.broadcast_to, which a GPU's array needs.
        if (type(value) is ndarray or type(value) is scalar) and value.flags.c_contiguous:
            return ndarray(shape, dtype, value, 0, strides)
        return np.broadcast_to(value.reshape(aligned), shape)

    return run


def _broadcast_transpose(cotangent: Array, x: Var, shape: Shape, axes: Dims) -> list[Array]:
    kept = {axis for n, axis in zip(x.shape, axes) if n == shape[axis]}
    summed = tuple([axis for axis in range(len(shape)) if axis not in kept])
    return [reshaped(reduce_sum(cotangent, axes=summed) if summed else cotangent, x.shape)]


broadcast: Builtin = linear(
    "broadcast",
    _broadcast_type,
    plan=_broadcast_plan,
    transpose=_broadcast_transpose,
    batch=lambda xs, _, shape, axes: broadcast(
        xs[0], shape=(xs[0].shape[0], *shape), axes=(0, *shifted(axes))
    ),
)


def reduced_type(name: str, kinds: str, x: ArrayType, axes: Dims) -> ArrayType:
    common_dtype(name, kinds, [x])
    require(_increasing_within(axes, x.ndim), name, f"bad axes {axes}", x)
    return x.with_shape(tuple(n for axis, n in enumerate(x.shape) if axis not in axes))


_LONG_SUM = 512  # terms, beyond which adding float32 one by one drifts noticeably


def _sum_plan(x: ArrayType, axes: Dims) -> Rule:
    long = math.prod(x.shape[axis] for axis in axes) > _LONG_SUM
    if x.dtype not in dtypes.HALVES and not (long and x.dtype in ("float32", "complex64")):
        return lambda value: np.add.reduce(value, axes, x.dtype)
    trailing = axes == tuple(range(x.ndim - len(axes), x.ndim)) and x.dtype not in dtypes.HALVES
    wide = dtypes.complex128 if x.kind == "c" else dtypes.float64

    def run(value: NDArray) -> Any:
        if trailing and value.flags.c_contiguous:  # the one case that NumPy sums in blocks
            return np.add.reduce(value, axes)
        return np.add.reduce(value, axes, wide).astype(x.dtype)

    return run


reduce_sum: Builtin = linear(
    "sum",
    lambda x, axes: reduced_type("sum", dtypes.NUMBERS, x, axes),
    plan=_sum_plan,
    transpose=lambda cotangent, x, axes: [unreduced(cotangent, x.shape, axes)],
    batch=lambda xs, _, axes: reduce_sum(xs[0], axes=shifted(axes)),
)


def _reshape_type(x: ArrayType, shape: Shape) -> ArrayType:
    require(math.prod(shape) == x.size, "reshape", f"cannot reshape to {shape}", x)
    return x.with_shape(shape)


reshape: Builtin = linear(
    "reshape",
    _reshape_type,
    plan=lambda x, shape: lambda value: value.reshape(shape),
    transpose=lambda cotangent, x, shape: [reshape(cotangent, shape=x.shape)],
    batch=lambda xs, _, shape: reshape(xs[0], shape=(xs[0].shape[0], *shape)),
)


def _transpose_type(x: ArrayType, axes: Dims) -> ArrayType:
    valid = sorted(axes) == list(range(x.ndim))
    require(valid, "transpose", f"{axes} is not a permutation of the axes", x)
    return x.with_shape(tuple(x.shape[axis] for axis in axes))


def inverse(permutation: Sequence[int]) -> Dims:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


transpose: Builtin = linear(
    "transpose",
    _transpose_type,
    plan=lambda x, axes: lambda value: value.transpose(axes),
    transpose=lambda cotangent, x, axes: [transpose(cotangent, axes=inverse(axes))],
    batch=lambda xs, _, axes: transpose(xs[0], axes=(0, *shifted(axes))),
)

# iota(size): the int64 numbers from 0 up to size.
iota = Builtin(
    "iota",
    lambda size: ArrayType((size,), dtypes.int64),
    lambda size: np.arange(size, dtype=np.int64),
)


def filled(value: complex, shape: Shape, dtype: DType, weak: bool = False) -> Array:
    scalar = literal(value, dtype, weak)
    return broadcast(scalar, shape=shape, axes=()) if shape else scalar


def zeros(type: ArrayType) -> Array:
    return filled(0, type.shape, type.dtype, type.weak)


def or_zeros(x: Array | None, type: ArrayType) -> Array:
    return zeros(type) if x is None else x


def positions(shape: Shape, axis: int) -> Array:
    """Each element's index along one axis."""
    return broadcast(iota(size=shape[axis]), shape=shape, axes=(axis,))


def reshaped(x: Array, shape: Shape) -> Array:
    return x if x.type.shape == shape else reshape(x, shape=shape)


def transposed(x: Array, axes: Sequence[int]) -> Array:
    return x if list(axes) == sorted(axes) else transpose(x, axes=tuple(axes))


def stretched(x: Array, shape: Shape) -> Array:
    """Broadcast as NumPy does, lining up the last axes."""
    if x.type.shape == shape:
        return x
    return broadcast(x, shape=shape, axes=tuple(range(len(shape) - x.type.ndim, len(shape))))


def spread(x: Array, shape: Shape) -> Array:
    """Broadcast, lining up the first axes."""
    return x if x.type.shape == shape else broadcast(x, shape=shape, axes=tuple(range(x.ndim)))


def unreduced(x: Array, shape: Shape, axes: Dims) -> Array:
    """Repeat the result of a reduction along the axes that it removed."""
    return broadcast(x, shape=shape, axes=tuple([a for a in range(len(shape)) if a not in axes]))


def moved(x: Array, source: int, destination: int) -> Array:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return transposed(x, axes)


def all_mapped(operands: Sequence[Array], mapped: Sequence[bool]) -> list[Array]:
    """The operands of a batching rule, with the shared ones repeated for each example."""
    size = batch_size(operands, mapped)
    return [x if m else stretched(x, (size, *x.shape)) for x, m in zip(operands, mapped)]
