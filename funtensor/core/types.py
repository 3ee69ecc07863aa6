"""The type of an array: all that a trace knows about it."""

import math
import threading
import weakref
from typing import Any, TypeAlias

from funtensor.core.dtypes import KIND, DType, canonical
from funtensor.core.errors import ShapeError, located

Shape: TypeAlias = tuple[int, ...]

MAX_BYTES = 2**62  # offsets into an array must not overflow in generated code


class ArrayType:
    """A shape, a dtype, and whether the dtype is weak (it yields to any other of its kind).

    Equal types are one object, so they compare and hash by identity.
    """

    __slots__ = ("__weakref__", "dtype", "kind", "ndim", "shape", "size", "weak")
    shape: Shape
    dtype: DType
    weak: bool
    kind: str
    ndim: int
    size: int

    def __new__(cls, shape: Shape, dtype: Any, weak: bool = False) -> "ArrayType":
        try:
            return _recent[shape, dtype, weak]
        except (KeyError, TypeError):
            return _intern(shape, dtype, weak)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayType, (self.shape, self.dtype, self.weak)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("an ArrayType cannot be changed")

    def __repr__(self) -> str:
        return f"{'~' * self.weak}{self.dtype}[{','.join(map(str, self.shape))}]"

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> "ArrayType":
        return ArrayType(shape, self.dtype, self.weak)

    def matches(self, other: "ArrayType") -> bool:
        """Whether the two are equal but for weakness."""
        return self.shape == other.shape and self.dtype == other.dtype


_Key: TypeAlias = tuple[Shape, DType, bool]
_RECENT_LIMIT = 8192
_recent: dict[_Key, ArrayType] = {}  # a quicker, bounded front for `_living`
_living: weakref.WeakValueDictionary[_Key, ArrayType] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def _intern(shape: Any, dtype: Any, weak: bool) -> ArrayType:
    shape, dtype = tuple(n.__index__() for n in shape), canonical(dtype)
    if any(n < 0 for n in shape):
        raise located(ShapeError, f"a shape cannot have a negative size: {shape}")
    if math.prod(n or 1 for n in shape) * dtype.itemsize > MAX_BYTES:
        raise located(ShapeError, f"an array of shape {shape} and dtype {dtype} is too big")
    asked = shape, dtype, weak
    key = shape, dtype, bool(weak) and KIND[dtype] != "b"
    fresh = object.__new__(ArrayType)
    names = "shape", "dtype", "weak", "kind", "ndim", "size"
    for name, value in zip(names, (*key, KIND[dtype], len(shape), math.prod(shape))):
        object.__setattr__(fresh, name, value)
    with _lock:
        found = _living.setdefault(key, fresh)
    if len(_recent) >= _RECENT_LIMIT:
        _recent.clear()
    _recent[asked] = found
    return found


class Typed:
    """Anything that has an array's type: an array, or a variable of the IR."""

    __slots__ = ("type",)
    type: ArrayType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def size(self) -> int:
        return self.type.size
