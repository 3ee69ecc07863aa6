"""Arrays made from nothing: constants, ranges and grids."""

import math
from typing import Any, Literal, overload

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import Concrete, literal, wrap
from funtensor.core.errors import located
from funtensor.core.trace import EVALUATION, current
from funtensor.core.types import ArrayType, Shape
from funtensor.numpy import elementwise
from funtensor.numpy.arguments import (
    ShapeLike,
    as_shape,
    dtype_or,
    fitted,
    integer,
    one_axis,
    one_of,
    operand,
    with_rank,
)
from funtensor.numpy.conversion import asarray
from funtensor.numpy.promotion import cast, common_dtype, common_shape
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import broadcast, iota, moved, positions, reshaped, stretched
from funtensor.primitives.transfer import beside
from funtensor.transforms.devices import on_device

__all__ = ["arange", "empty", "empty_like", "eye", "full", "full_like", "geomspace", "identity"]
__all__ += ["indices", "linspace", "logspace", "meshgrid", "ones", "ones_like", "tri", "zeros"]
__all__ += ["zeros_like"]


def _dense(name: str, value: Array, shape: Shape) -> Array:
    """Broadcast. Outside jit it is real memory, which compiled code takes without a copy."""
    result = fitted(name, value, shape)
    if isinstance(result, Concrete):
        return beside(Concrete(np.array(result._value, order="C"), result.type), result.place)
    return result


def _full(name: str, shape: Any, value: Any, dtype: Any, device: Any, weak: bool = False) -> Array:
    type_ = ArrayType(as_shape(name, shape), dtypes.canonical(dtype), weak)
    if type(value) is int and value == 0 and not (current.get().staged or EVALUATION.routes):
        zeros = np.zeros(type_.shape, type_.dtype)  # untouched pages are free
        return on_device(name, Concrete(zeros, type_), device)
    value = asarray(value) if isinstance(value, list | tuple) else value
    return _dense(name, on_device(name, cast(value, type_.dtype, weak), device), type_.shape)


def full(shape: ShapeLike, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """`fill_value` broadcast to a shape. Without a dtype, a Python number stays weak."""
    weak = False
    if dtype is None:
        value = asarray(fill_value) if isinstance(fill_value, list | tuple) else fill_value
        dtype, weak = common_dtype("full", [value])
    return _full("full", shape, fill_value, dtype, device, weak)


def zeros(shape: ShapeLike, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of zeros, in the default float unless `dtype` is given."""
    return _full("zeros", shape, 0, dtype_or(dtype, float), device)


def ones(shape: ShapeLike, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of ones, in the default float unless `dtype` is given."""
    return _full("ones", shape, 1, dtype_or(dtype, float), device)


def empty(shape: ShapeLike, dtype: Any = None, *, device: Any = None) -> Array:
    """An array of zeros: an immutable array has no use for memory that is not set."""
    return _full("empty", shape, 0, dtype_or(dtype, float), device)


def _like(name: str, a: Any, value: Any, dtype: Any, shape: Any, device: Any) -> Array:
    if isinstance(a, np.ndarray):
        a = ArrayType(a.shape, a.dtype)
    elif device is None and EVALUATION.routes and isinstance(a, Array) and a.committed:
        device = a.device
    model = a if isinstance(a, ArrayType) else operand(name, a).type
    shape = model.shape if shape is None else shape
    weak = model.weak and dtype is None
    return _full(name, shape, value, dtype_or(dtype, model.dtype), device, weak)


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, shape: Any = None, *, device: Any = None
) -> Array:
    """`fill_value` in the shape and dtype of `a`."""
    return _like("full_like", a, fill_value, dtype, shape, device)


def zeros_like(a: Any, dtype: Any = None, shape: Any = None, *, device: Any = None) -> Array:
    """Zeros in the shape and dtype of `a`."""
    return _like("zeros_like", a, 0, dtype, shape, device)


def ones_like(a: Any, dtype: Any = None, shape: Any = None, *, device: Any = None) -> Array:
    """Ones in the shape and dtype of `a`."""
    return _like("ones_like", a, 1, dtype, shape, device)


def empty_like(a: Any, dtype: Any = None, shape: Any = None, *, device: Any = None) -> Array:
    """Zeros in the shape and dtype of `a`."""
    return _like("empty_like", a, 0, dtype, shape, device)


def _wrapped(n: int) -> int:
    return (n + 2**63) % 2**64 - 2**63


def arange(
    start: Any, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Array:
    """The numbers from `start` up to `stop`, `step` apart. All three are static."""
    bounds = [0, start] if stop is None else [start, stop]
    bounds.append(1 if step is None else step)
    target = dtype_or(dtype, common_dtype("arange", bounds)[0])
    start, stop, step = (
        x._contents("arange").item() if isinstance(x, Array) else np.asarray(x).item()
        for x in bounds
    )
    if step == 0 or not all(map(math.isfinite, (start, stop))) or math.isnan(step):
        raise located(ValueError, f"arange cannot count from {start} to {stop} in steps of {step}")
    if all(isinstance(x, int) for x in (start, stop, step)):
        size = max(0, -((start - stop) // step))
    else:
        size = max(math.ceil((stop - start) / step), int((stop - start) * step > 0))
    values, step = iota(size=size), step if size > 1 else 1
    if dtypes.KIND[target] in dtypes.INEXACT:
        values, step = converted(values, dtypes.float64), (start + step) - start
    else:
        start, step = int(start), int(start + step) - int(start)
        for end in (start, start + (size - 1) * step) if size else ():
            literal(end, target)  # raises if it does not fit
        start, step = _wrapped(start), _wrapped(step)
    values = values if step == 1 else values * step
    return on_device("arange", converted(values if start == 0 else values + start, target), device)


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = ...,
    endpoint: bool = ...,
    retstep: Literal[False] = ...,
    dtype: Any = ...,
    axis: int = ...,
    *,
    device: Any = ...,
) -> Array: ...
@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = ...,
    endpoint: bool = ...,
    *,
    retstep: Literal[True],
    **options: Any,
) -> tuple[Array, Array]: ...
def linspace(  # type: ignore[misc]
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Array | tuple[Array, Array]:
    """`num` evenly spaced values along a new axis, and with `retstep` their spacing too."""
    (num,) = as_shape("linspace", num)
    natural, weak = common_dtype("linspace", [start, stop])
    natural = dtypes.inexact_of(natural)
    wide = dtypes.complex128 if dtypes.KIND[natural] == "c" else dtypes.float64
    first, last = cast(start, wide), cast(stop, wide)
    shape = (num, *common_shape("linspace", [first.shape, last.shape]))
    gaps = num - 1 if endpoint else num
    step = (last - first) / (gaps if gaps > 0 else math.nan)
    index = positions(shape, 0)
    values = index * step + first if gaps > 0 else stretched(first, shape)
    if endpoint and num > 1:
        values = elementwise.where(index == gaps, last, values)
    target = dtype_or(dtype, natural)
    if dtypes.KIND[target] in dtypes.INTEGERS:
        values = elementwise.floor(values)
    values = moved(converted(values, target), 0, one_axis("linspace", axis, len(shape)))
    values = on_device("linspace", values, device)
    return (values, converted(step, natural, weak)) if retstep else values


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    """`base` to the power of evenly spaced exponents."""
    shapes = [operand("logspace", x).shape for x in (start, stop, base)]
    start = stretched(operand("logspace", start), common_shape("logspace", shapes))
    values = elementwise.power(base, linspace(start, stop, num, endpoint))
    return asarray(moved(values, 0, one_axis("logspace", axis, values.ndim)), dtype)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    """A geometric progression. Its ends are exact; ends of opposite signs give NaN between."""
    sign = elementwise.sign(start)
    first, last = (elementwise.log10(elementwise.divide(x, sign)) for x in (start, stop))
    values = sign * logspace(first, last, num, endpoint)
    index = positions(values.shape, 0)
    values = elementwise.where(index == num - 1, stop, values) if endpoint else values
    values = elementwise.where(index == 0, start, values)
    return asarray(moved(values, 0, one_axis("geomspace", axis, values.ndim)), dtype)


def _above_diagonal(name: str, rows: int, columns: int | None) -> Array:
    """For each element of a matrix, how far above the main diagonal it is."""
    shape = as_shape(name, (rows, rows if columns is None else columns))
    return positions(shape, 1) - positions(shape, 0)


def eye(
    N: int, M: int | None = None, k: ArrayLike = 0, dtype: Any = None, *, device: Any = None
) -> Array:
    """An [N, M] matrix with ones on its k-th diagonal."""
    if type(k) is int and not current.get().staged:  # without an int64 matrix on the way
        shape = as_shape("eye", (N, N if M is None else M))
        return on_device("eye", wrap(np.eye(shape[0], shape[1], k, dtype_or(dtype, float))), device)
    ones = converted(_above_diagonal("eye", N, M) == k, dtype_or(dtype, float))
    return on_device("eye", ones, device)


def identity(n: int, dtype: Any = None) -> Array:
    """The [n, n] identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Array:
    """An [N, M] matrix with ones on and below its k-th diagonal."""
    return converted(_above_diagonal("tri", N, M) <= integer("tri", "k", k), dtype_or(dtype, float))


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    """Each vector repeated along the others' axes. "xy" swaps the first two, "ij" does not."""
    one_of("meshgrid", "indexing", indexing, ("xy", "ij"))
    vectors = [with_rank("meshgrid", x, 1, 1) for x in xi]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple(len(vectors[axis]) for axis in axes)
    if sparse:
        ranks = range(len(axes))
        return tuple(
            reshaped(x, tuple(len(x) if k == axis else 1 for k in ranks))
            for x, axis in zip(vectors, axes)
        )
    grids = [broadcast(x, shape=shape, axes=(axis,)) for x, axis in zip(vectors, axes)]
    return tuple(_dense("meshgrid", grid, shape) if copy else grid for grid in grids)


def indices(dimensions: ShapeLike, dtype: Any = None, sparse: bool = False) -> Any:
    """Each element's index along each axis, as [len(dimensions), *dimensions] or a sparse tuple."""
    vectors = [arange(n, dtype=dtype) for n in as_shape("indices", dimensions)]
    grids = meshgrid(*vectors, copy=False, sparse=sparse, indexing="ij")
    return grids if sparse else asarray(grids, dtype_or(dtype, int))
