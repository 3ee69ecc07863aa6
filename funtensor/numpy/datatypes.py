"""The names of the dtypes, and questions about them."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.dtypes import KIND, DType
from funtensor.core.errors import located
from funtensor.numpy.arguments import one_of
from funtensor.numpy.conversion import asarray

__all__ = ["can_cast", "finfo", "iinfo", "iscomplexobj", "isdtype", "isrealobj", "isscalar"]
__all__ += ["issubdtype", "promote_types", "result_type"]


class ScalarType:
    """Names a dtype wherever one is taken. Calling it converts a value, traced or not."""

    def __init__(self, dtype: Any) -> None:
        self.__name__: str = dtype if isinstance(dtype, str) else np.dtype(dtype).name

    @functools.cached_property
    def dtype(self) -> DType:
        return dtypes.canonical(self.__name__)

    def __call__(self, x: Any) -> Array:
        return asarray(x, self.dtype)

    def __eq__(self, other: object) -> bool:
        return other is not None and self.dtype == other

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return f"funtensor.numpy.{self.__name__}"


def _dtype_of(x: Any) -> DType:
    return dtypes.canonical(x.dtype if isinstance(x, Array | np.ndarray | np.generic) else x)


def result_type(*args: Any) -> DType:
    """The dtype in which arrays, numbers and dtypes meet."""
    if not args:
        raise located(ValueError, "result_type needs at least one array or dtype")

    def read(x: Any) -> tuple[DType, bool]:
        python_type = x if isinstance(x, type) else type(x)
        if python_type in (bool, int, float, complex):
            return dtypes.canonical(python_type), python_type is not bool
        return _dtype_of(x), isinstance(x, Array) and x.type.weak

    common = read(args[0])
    for x in args[1:]:
        common = dtypes.join(common, read(x), dtypes.get_default_float())
    return common[0]


def promote_types(a: Any, b: Any) -> DType:
    """The dtype in which two dtypes meet."""
    return result_type(a, b)


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    """Whether NumPy's rule `casting` allows the conversion."""
    return np.can_cast(_dtype_of(from_), dtypes.canonical(to), casting)


_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is another, or of a kind such as "integral", or any in a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return dtypes.canonical(dtype) == dtypes.canonical(kind)
    one_of("isdtype", "kind", kind, _KINDS)
    return KIND[dtypes.canonical(dtype)] in _KINDS[kind]


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """NumPy's `issubdtype`, in which bfloat16 counts as floating."""
    if arg2 in (np.floating, np.inexact, np.number) and isinstance(arg2, type):
        return "bfloat16" in str(arg1) or np.issubdtype(arg1, arg2)
    return np.issubdtype(arg1, arg2)


class FloatInfo(NamedTuple):
    """The limits of a float dtype, as Python numbers, which are weak."""

    dtype: DType
    bits: int
    eps: float
    epsneg: float
    max: float
    min: float
    tiny: float
    smallest_normal: float
    smallest_subnormal: float
    resolution: float
    precision: int
    nmant: int
    nexp: int
    maxexp: int
    minexp: int


def finfo(dtype: Any, /) -> FloatInfo:
    """The limits of a float or complex dtype, or of an array's."""
    found = _dtype_of(dtype)
    info = (sys.modules["ml_dtypes"] if dtypes.is_bfloat16(found) else np).finfo(found)
    fields = list(FloatInfo.__annotations__.items())[1:]
    return FloatInfo(info.dtype, *[kind(getattr(info, field)) for field, kind in fields])


def iinfo(dtype: Any, /) -> "np.iinfo[Any]":
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(_dtype_of(dtype))


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return (x if isinstance(x, Array) else asarray(x)).type.kind == "c"


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def isscalar(element: Any) -> bool:
    """Whether it is a number or a 0-d array."""
    return np.isscalar(element) or getattr(element, "ndim", None) == 0
