"""Making arrays of other things: lists, NumPy arrays, DLPack, and arrays of another dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import Concrete, as_array, literal, quiet, wrap
from funtensor.core.devices import UNPLACED
from funtensor.core.dtypes import DType
from funtensor.core.errors import ShapeError, located
from funtensor.core.trace import EVALUATION, Tracer, current
from funtensor.numpy.arguments import are_keys, dtype_or, one_of, operand, rearranged
from funtensor.numpy.promotion import cast, common_dtype
from funtensor.primitives.arithmetic import make_complex
from funtensor.primitives.elementwise import converted
from funtensor.primitives.logic import bitcast
from funtensor.primitives.shapes import iota, reduce_sum, reshaped
from funtensor.primitives.slicing import concatenate
from funtensor.primitives.transfer import beside
from funtensor.transforms.devices import as_device, devices, on_device

__all__ = ["array", "asarray", "astype", "copy", "from_dlpack"]

_NUMBERS = (bool, int, float, complex)
_DLPACK_CUDA = (2, 13)  # device memory, and managed memory
_MAX_DEPTH = 64  # NumPy's limit on axes; it also stops at a list that contains itself


def _samples(nested: Sequence[Any], depth: int = 0) -> list[Any]:
    """The arrays in nested lists, and one number of each type that occurs."""
    if depth == _MAX_DEPTH:
        raise located(ValueError, f"asarray: the lists are nested more than {_MAX_DEPTH} deep")
    found: list[Any] = []
    types = set(map(type, nested))
    numbers = {t for t in types if t in _NUMBERS or issubclass(t, np.number | np.bool_)}
    if types != numbers:
        for item in nested:
            if isinstance(item, list | tuple | range):
                found += _samples(item, depth + 1)
            elif type(item) not in numbers:
                found.append(np.asarray(item) if _is_foreign(item) else item)
    found += [t(0) for t in numbers]
    return list(
        {(type(x), getattr(x, "dtype", None), getattr(x, "type", None)): x for x in found}.values()
    )


def _is_on_gpu(x: Any) -> bool:
    return hasattr(x, "__dlpack_device__") and x.__dlpack_device__()[0] in _DLPACK_CUDA


def _from_gpu(x: Any, copy: bool | None) -> Array:
    gpu: Any = devices("gpu")[x.__dlpack_device__()[1]]
    found: Array = gpu.imported(x, shared=copy is False)
    return found


def _is_foreign(x: Any) -> bool:
    return hasattr(x, "__array__") and not isinstance(x, Array | np.ndarray)


def _stacked(nested: Any, dtype: DType) -> Array:
    if not isinstance(nested, list | tuple) or not nested:
        return asarray(nested, dtype)
    rows = [_stacked(item, dtype) for item in nested]
    shapes = list(dict.fromkeys(row.shape for row in rows))
    if len(shapes) > 1:
        raise located(ShapeError, f"asarray: the items of a list differ in shape: {shapes}")
    return concatenate(*[reshaped(row, (1, *row.shape)) for row in rows], axis=0)


def _on_host(nested: Any) -> Any:
    if isinstance(nested, list | tuple):
        return list(map(_on_host, nested))
    return np.asarray(nested) if isinstance(nested, Array) else nested


def _from_lists(nested: Sequence[Any], dtype: Any) -> Array:
    samples = _samples(nested) or [0.0]
    target = dtype_or(dtype, common_dtype("asarray", samples)[0])
    if any(
        isinstance(x, Array) and (x.place != UNPLACED or isinstance(x, Tracer)) for x in samples
    ):
        return _stacked(nested, target)
    if any(isinstance(x, Array) for x in samples):
        nested = _on_host(nested)
    try:
        return wrap(quiet().run(np.array, nested, target))
    except (ValueError, OverflowError) as error:
        raise located(type(error), f"asarray: {error}") from None


def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Any = None,
) -> Array:
    """An array of a number, nested lists, or another library's array. Its dtype is not weak.

    Outside memory is copied. With `copy=False` it is shared, and the caller promises not to write
    to it; where sharing is impossible, that raises ValueError.

    >>> asarray([[1, 2], [3, 4]], "int8").shape
    (2, 2)
    """
    one_of("asarray", "order", order, (None, "K", "C"))
    if are_keys(a, dtype):
        return rearranged("asarray", lambda *xs: asarray(xs, copy=copy, device=device), a)
    x = _as_array(a, dtype, copy)
    if device is None and (isinstance(a, Array) or copy is False or not EVALUATION.routes):
        return x
    if copy is False and x.device not in (None, as_device("asarray", device)):
        raise located(ValueError, f"asarray: moving this from {x.device} to {device} needs a copy")
    return on_device("asarray", x, device)


def _as_array(a: Any, dtype: Any, copy: bool | None) -> Array:
    if not isinstance(a, Array | np.ndarray) and isinstance(a, (*_NUMBERS, list, tuple, range)):
        if copy is False:
            raise located(ValueError, f"asarray: a {type(a).__name__} cannot be shared")
        if isinstance(a, list | tuple | range):
            return _from_lists(a, dtype)
        if type(a) in _NUMBERS:
            return literal(a, dtype_or(dtype, type(a)), weak=False)
    if not isinstance(a, Array | np.ndarray) and _is_on_gpu(a):
        a = _from_gpu(a, copy)
    if isinstance(a, Array):
        source, target = a, dtype_or(dtype, a.dtype)
        shared = target == a.dtype
    else:
        host = a if isinstance(a, np.ndarray | np.generic) else np.asarray(a)
        target = dtype_or(dtype, host.dtype)
        if host.dtype == object:  # Python numbers, as in the values of a mixed data frame
            return asarray(host.tolist(), target, copy=copy).reshape(host.shape)
        shared = target == host.dtype and host.flags.aligned
        source = as_array(host, "the argument of asarray", borrow=copy is False)
        if copy is False and shared:
            view = np.asarray(host).view()
            view.flags.writeable = False
            return wrap(view)
    if copy is False and not shared:
        raise located(ValueError, f"asarray: making this an array of {target} needs a copy")
    if copy and shared and isinstance(a, Concrete) and not current.get().staged:
        return beside(wrap(np.array(a)), a.place)
    return converted(source, target)


def array(
    object: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: Any = None,
) -> Array:
    """`asarray` that copies Arrays too, with leading axes of size 1 up to `ndmin` axes."""
    x = asarray(object, dtype, order, copy=copy, device=device)
    return x.reshape((1,) * (ndmin - x.ndim) + x.shape) if ndmin > x.ndim else x


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """The same values in memory of their own, so that a view no longer keeps its base alive."""
    return asarray(a, order=order, copy=True)


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = False, device: Any = None) -> Array:
    """Convert to a dtype. Floats saturate to integers, and complex numbers give their real part."""
    target = dtype_or(dtype, float)
    if type(x) in _NUMBERS:
        x = cast(x, target)
    return asarray(operand("astype", x), target, copy=copy or None, device=device)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array of any DLPack producer. It is a copy unless `copy=False`, as in `asarray`."""
    source = x if isinstance(x, Array) or _is_on_gpu(x) else np.from_dlpack(x)
    return asarray(source, copy=copy, device=device)


def view(x: Array, dtype: Any) -> Array:
    """`x.view(dtype)`, with the bytes of each number in little-endian order."""
    target = dtypes.canonical(dtype)
    if target == x.dtype:
        return x
    size, rest = divmod((x.shape or (1,))[-1] * x.itemsize, target.itemsize)
    if rest or (not x.ndim and size != 1):
        raise located(ShapeError, f"view: the last axis of {x.type} holds no whole {target}s")
    shape = (*x.shape[:-1], size) if x.ndim else ()
    if x.type.kind == "c":
        parts = concatenate(x.real[..., None], x.imag[..., None], axis=x.ndim)
        return reshaped(view(parts.ravel(), target), shape)
    if dtypes.KIND[target] == "c":
        parts = view(x.ravel(), dtypes.real_of(target))
        return reshaped(make_complex(parts[::2], parts[1::2]), shape)
    source, wanted = (np.dtype(f"u{d.itemsize}") for d in (x.dtype, target))
    bits = converted(x, source) if x.type.kind == "b" else bitcast(x, dtype=source)
    narrow, wide = sorted((source, wanted))
    if narrow != wide:
        shifts = converted(iota(size=wide.itemsize // narrow.itemsize) * 8 * narrow.itemsize, wide)
        if source == wide:
            bits = converted(bits[..., None] >> shifts, narrow)
        else:
            bits = reduce_sum(converted(bits.reshape(-1, len(shifts)), wide) << shifts, axes=(1,))
    return reshaped(bits != 0 if target == dtypes.bool_ else bitcast(bits, dtype=target), shape)
