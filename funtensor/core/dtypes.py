"""The element types, the default float, and how types combine."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from funtensor.core.errors import located

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype(np.bool_)
uint8: DType = np.dtype(np.uint8)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

# NumPy's kind letters, except that bfloat16 counts as a float.
KIND: dict[DType, str] = {
    bool_: "b",
    **{np.dtype(f"{kind}{size}"): kind for kind in "iu" for size in (1, 2, 4, 8)},
    **dict.fromkeys((float16, float32, float64), "f"),
    **dict.fromkeys((complex64, complex128), "c"),
}
HALVES = [float16]  # bfloat16 joins this and KIND when it is first met

# Sets of kinds, for saying what an operation accepts.
ANY, NUMBERS, ORDERED, REALS = "biufc", "iufc", "biuf", "iuf"
INEXACT, FLOATS, INTEGERS, BITS = "fc", "f", "iu", "biu"

_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_CANONICAL = {dtype: dtype for dtype in KIND}

_process_float = [float64]
_scoped_float: ContextVar[DType | None] = ContextVar("default_float", default=None)


def get_default_float() -> DType:
    """The dtype of Python floats, and of arrays made without naming one."""
    scoped = _scoped_float.get()
    return _process_float[0] if scoped is None else scoped


def set_default_float(dtype: Any) -> None:
    """Make float32 or float64 the default float of the whole process."""
    _process_float[0] = _valid_default(dtype)


@contextmanager
def default_float(dtype: Any) -> Iterator[None]:
    """Make float32 or float64 the default float inside a `with` block, for this thread."""
    token = _scoped_float.set(_valid_default(dtype))
    try:
        yield
    finally:
        _scoped_float.reset(token)


def _valid_default(dtype: Any) -> DType:
    found = canonical(dtype)
    if found not in (float32, float64):
        raise located(ValueError, f"the default float is float32 or float64, not {found}")
    return found


@functools.cache
def load_bfloat16() -> DType:
    """Importing ml_dtypes takes several times as long as importing NumPy, so it waits until now."""
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    KIND[dtype] = "f"
    HALVES.append(dtype)
    return _CANONICAL.setdefault(dtype, dtype)


def is_bfloat16(dtype: DType) -> bool:
    return dtype in HALVES[1:]


def canonical(dtype: Any) -> DType:
    """The supported dtype that `dtype` names. `float` and `complex` follow the default float."""
    if dtype is float:
        return get_default_float()
    if dtype is complex:
        return complex_of(get_default_float())
    if isinstance(dtype, str) and dtype == "bfloat16":
        return load_bfloat16()
    try:
        dtype = np.dtype(dtype)
    except TypeError as error:
        raise located(TypeError, str(error)) from None
    found = _CANONICAL.get(dtype)
    if found is None and dtype.name == "bfloat16":
        return load_bfloat16()
    if found is None:
        found = _CANONICAL.get(dtype.newbyteorder("="))
    if found is None:
        raise located(TypeError, f"arrays hold booleans and numbers, not {dtype}")
    return found


def complex_of(dtype: DType) -> DType:
    """The narrowest complex dtype that holds an inexact one."""
    return complex128 if dtype in (float64, complex128) else complex64


def real_of(dtype: DType) -> DType:
    """The dtype of the real part."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def inexact_of(dtype: DType) -> DType:
    """The dtype in which a function such as `sin` is computed."""
    if KIND[dtype] in INEXACT:
        return dtype
    return get_default_float() if dtype.itemsize == 8 else float32


def accumulator_of(dtype: DType) -> DType:
    """The dtype in which sums and products are kept."""
    return float32 if dtype in HALVES else dtype


@functools.cache
def join(a: tuple[DType, bool], b: tuple[DType, bool], default: DType) -> tuple[DType, bool]:
    """The (dtype, weak) in which two (dtype, weak) meet, given the default float."""
    (low, low_weak), (high, high_weak) = sorted((a, b), key=lambda t: _RANK[KIND[t[0]]])
    if _RANK[KIND[low]] == _RANK[KIND[high]]:
        if low_weak != high_weak:
            return (high if low_weak else low), False
        if low != high and low in HALVES and high in HALVES:
            return float32, low_weak
        common = np.promote_types(low, high)
        if KIND[common] == "f" and KIND[low] != "f":  # uint64 with a signed integer
            return default, True
        return canonical(common), low_weak
    if KIND[low] == "f" and not low_weak:
        return complex_of(low if high_weak or low == float64 else high), False
    return high, high_weak


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value of an ordered dtype."""
    if KIND[dtype] in INTEGERS:
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (False, True) if dtype == bool_ else (-np.inf, np.inf)
