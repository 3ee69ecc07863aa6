"""Arrays whose contents are known, and how outside values become arrays."""

import contextvars
from typing import Any, Self, TypeAlias

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.devices import CPU, UNPLACED, Place
from funtensor.core.dtypes import DType
from funtensor.core.errors import located
from funtensor.core.types import ArrayType

NDArray: TypeAlias = np.ndarray[Any, Any]

_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
# `quiet().run(f, ...)` silences NumPy's floating-point warnings for one call, at a twentieth of
# the cost of `np.errstate`. A context can be entered only once at a time, hence the copy.
quiet = _QUIET.copy

# glibc gives every large array fresh pages, whose faults cost more than the arithmetic, until it
# has seen one as large freed. These pages are never touched.
np.empty(31 * 2**20, np.uint8)


class Concrete(Array):
    """An array in the CPU's memory. Nobody writes to `_value` once it is here."""

    __slots__ = ("_value",)
    place = UNPLACED

    def __init__(self, value: NDArray, type: ArrayType) -> None:
        self._value = value
        self.type = type

    def __repr__(self) -> str:
        text = np.array2string(self._value, separator=", ", prefix="Array(")
        shape = f", shape={self.shape}" if self.size == 0 and self.ndim > 1 else ""
        return f"Array({text}{shape}, dtype={self.dtype}{', weak_type=True' * self.type.weak})"

    def __str__(self) -> str:
        return str(self._value)

    def __format__(self, spec: str) -> str:
        return format(self._value, spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return Concrete, (np.array(self._value), self.type)

    def __copy__(self) -> Self:
        """Another holder of the same memory, which donating this array then leaves alone."""
        return type(self)(self._value, self.type)

    def _contents(self, purpose: str, discrete: bool = False) -> NDArray:
        return self._value

    def donate(self) -> None:
        """Give up the memory. Using the array afterwards is an error."""
        del self._value
        self.__class__ = _Donated


class Literal(Concrete):
    """A Python number. Programs hold these inline; any other array that they use is an input."""

    __slots__ = ()


class Snapshot(Concrete):
    """A copy of a NumPy array, taken when the array was used as an operand."""

    __slots__ = ()


class Committed(Concrete):
    """An array that was placed on the CPU, and so does not follow other operands to a GPU."""

    __slots__ = ()
    place = Place(CPU, committed=True)


class _Donated(Concrete):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"Array({self.type}, donated)"

    def __getattr__(self, name: str) -> Any:
        if name != "_value":
            raise AttributeError(name)
        raise located(
            RuntimeError,
            f"this {self.type} was donated to a jitted function and is gone. "
            "Use the function's result, or do not donate the argument.",
        )


_LITERAL_LIMIT = 4096
_literals: dict[tuple[Any, ...], Literal] = {}


def literal(value: complex, dtype: DType, weak: bool = True) -> Literal:
    """A Python number in the given dtype. An integer that does not fit raises OverflowError."""
    # 0.0 and -0.0 are equal keys, in either part of a complex number.
    key = (value if value and type(value) is not complex else repr(value), dtype, weak)
    found = _literals.get(key)
    if found is None:
        try:
            array = quiet().run(np.array, value, dtype)
        except OverflowError:
            raise located(OverflowError, f"the integer {value} does not fit in {dtype}") from None
        if len(_literals) >= _LITERAL_LIMIT:
            _literals.clear()
        found = _literals[key] = Literal(array, ArrayType((), dtype, weak))
    return found


def wrap(value: NDArray, weak: bool = False) -> Concrete:
    """An array on this very memory, which nobody may write to while the array is in use."""
    return Concrete(value, ArrayType(value.shape, value.dtype, weak))


def as_array(x: Any, what: str = "an operand", borrow: bool = False) -> Array:
    """`x` as an Array: it is one already, or a NumPy array, or a number.

    NumPy's memory is copied, unless the caller will `borrow` it and let nothing keep it.
    """
    if isinstance(x, Array):
        return x
    if isinstance(x, np.generic):
        return literal(x.item(), dtypes.canonical(x.dtype), weak=False)
    if isinstance(x, np.ndarray):
        if hasattr(x, "mask"):
            raise located(TypeError, f"{what} is a masked array; pass its `filled()` values")
        dtype = dtypes.canonical(x.dtype)
        value = np.array(x, dtype, copy=None if borrow else True, order="C")
        return Snapshot(value, ArrayType(value.shape, dtype))
    for python_type in (bool, int, float, complex):
        if isinstance(x, python_type):
            return literal(python_type(x), dtypes.canonical(python_type))  # type: ignore[arg-type]
    hint = " Convert it with funtensor.numpy.asarray." * isinstance(x, list | tuple)
    raise located(TypeError, f"{what} must be an array or a number, not {type(x).__name__}.{hint}")
