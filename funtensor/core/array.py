"""The Array class. Its methods are declared here and implemented by `funtensor.numpy`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from funtensor.core.devices import Device, Place
from funtensor.core.errors import located
from funtensor.core.types import Typed

T = TypeVar("T")
Axes: TypeAlias = int | Sequence[int] | None


class Operation(Protocol):
    def __call__(self, *args: Any, **kwargs: Any) -> Array: ...


class _Operations:
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Operation: ...


# The functions behind the methods, by their NumPy names. `funtensor.numpy` fills it on import.
ops = _Operations()


def _compares_itself(other: object) -> bool:
    """Whether `==` is left to the other side. `pytest.approx` asks for that in NumPy's way."""
    return other is None or isinstance(other, str) or getattr(other, "__array_ufunc__", 0) is None


class _Lender:
    """Keeps an array alive, and tells NumPy where its memory is."""

    __slots__ = ("__array_struct__",)


def _sealed(contents: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A view that stays read-only. A plain one is unlocked by `setflags(write=True)`."""
    view, lender = contents.view(), _Lender()
    view.flags.writeable = False
    lender.__array_struct__ = view.__array_struct__  # type: ignore[attr-defined]
    sealed: np.ndarray[Any, Any] = np.asarray(lender).view(view.dtype)
    return sealed


class Array(Typed):
    """An immutable n-dimensional array, or a tracer that stands for one."""

    __slots__ = ()
    __array_priority__ = 100  # `ndarray + Array` calls our `__radd__`
    __hash__ = None  # type: ignore[assignment]

    def _contents(self, purpose: str, discrete: bool = False) -> np.ndarray[Any, Any]:
        """The values, if `purpose` may see them. No derivative is lost to a `discrete` one."""
        raise NotImplementedError

    # Leaving the library

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(_sealed(self._contents("conversion to NumPy")), dtype, copy=copy)

    def _number(self, convert: Callable[[Any], T], purpose: str, discrete: bool = False) -> T:
        contents = self._contents(purpose, discrete)
        try:
            return convert(contents)
        except (TypeError, ValueError, OverflowError, IndexError) as error:
            raise located(type(error), f"{purpose} cannot take this {self.type}: {error}") from None

    def __bool__(self) -> bool:
        return self._number(bool, "`if`, `while` or bool()", discrete=True)

    def __int__(self) -> int:
        return self._number(int, "int()", discrete=True)

    def __index__(self) -> int:
        return self._number(operator.index, "a size, a slice bound or range()", discrete=True)

    def __float__(self) -> float:
        return self._number(float, "float()")

    def __complex__(self) -> complex:
        return self._number(complex, "complex()")

    def item(self, *index: int) -> Any:
        """One element as a Python number."""
        return self._number(lambda contents: contents.item(*index), "item()")

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._contents("tolist()").tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return self._contents("tobytes()").tobytes(order)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        # A copy by default, because PyTorch writes through DLPack's read-only flag.
        memory = self.__array__(copy=copy is not False)
        if copy is False and (max_version or (0, 0)) < (1, 0):  # which has no such flag
            memory = self._contents("DLPack")
        return memory.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the first CPU

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return ops.namespace(api_version)

    # Devices

    @property
    def place(self) -> Place | None:
        """None inside a compiled function, which runs wherever its arguments turn out to be."""
        return None

    @property
    def device(self) -> Device | None:
        return self.place and self.place.device

    @property
    def committed(self) -> bool:
        """Whether it was placed on its device, or computed from an array that was."""
        return self.place is not None and self.place.committed

    def to_device(self, device: Any, /, *, stream: None = None) -> Array:
        if stream is not None:
            raise located(ValueError, "to_device: funtensor has one stream for each device")
        return ops.astype(self, self.dtype, device=device)

    def block_until_ready(self) -> Self:
        """The array itself, once it is computed. On a CPU it is when its call returns."""
        return self

    def __copy__(self) -> Self:
        return self

    # Elements

    def __len__(self) -> int:
        if not self.ndim:
            raise located(TypeError, "a 0-d array has no length and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool(ops.any(self == value))

    def __getitem__(self, index: Any) -> Array:
        return ops.getitem(self, index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise located(TypeError, "arrays are immutable: for `x[i] = v`, write `x = x.at[i].set(v)`")

    @property
    def at(self) -> At:
        """Indexed updates that return a new array, as in `x.at[i].set(v)`."""
        return At(self)

    @property
    def weak_type(self) -> bool:
        return self.type.weak

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    # Operators

    def __neg__(self) -> Array:
        return ops.negative(self)

    def __pos__(self) -> Array:
        return ops.positive(self)

    def __abs__(self) -> Array:
        return ops.abs(self)

    def __invert__(self) -> Array:
        return ops.invert(self)

    def __add__(self, other: ArrayLike) -> Array:
        return ops.add(self, other)

    def __radd__(self, other: ArrayLike) -> Array:
        return ops.add(other, self)

    def __sub__(self, other: ArrayLike) -> Array:
        return ops.subtract(self, other)

    def __rsub__(self, other: ArrayLike) -> Array:
        return ops.subtract(other, self)

    def __mul__(self, other: ArrayLike) -> Array:
        return ops.multiply(self, other)

    def __rmul__(self, other: ArrayLike) -> Array:
        return ops.multiply(other, self)

    def __truediv__(self, other: ArrayLike) -> Array:
        return ops.divide(self, other)

    def __rtruediv__(self, other: ArrayLike) -> Array:
        return ops.divide(other, self)

    def __floordiv__(self, other: ArrayLike) -> Array:
        return ops.floor_divide(self, other)

    def __rfloordiv__(self, other: ArrayLike) -> Array:
        return ops.floor_divide(other, self)

    def __mod__(self, other: ArrayLike) -> Array:
        return ops.remainder(self, other)

    def __rmod__(self, other: ArrayLike) -> Array:
        return ops.remainder(other, self)

    def __divmod__(self, other: ArrayLike) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: ArrayLike) -> tuple[Array, Array]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __round__(self, ndigits: int | None = None) -> Array:
        return self.round().astype(int) if ndigits is None else self.round(ndigits)

    def __pow__(self, other: ArrayLike) -> Array:
        return ops.power(self, other)

    def __rpow__(self, other: ArrayLike) -> Array:
        return ops.power(other, self)

    def __matmul__(self, other: ArrayLike) -> Array:
        return ops.matmul(self, other)

    def __rmatmul__(self, other: ArrayLike) -> Array:
        return ops.matmul(other, self)

    def __lshift__(self, other: ArrayLike) -> Array:
        return ops.left_shift(self, other)

    def __rlshift__(self, other: ArrayLike) -> Array:
        return ops.left_shift(other, self)

    def __rshift__(self, other: ArrayLike) -> Array:
        return ops.right_shift(self, other)

    def __rrshift__(self, other: ArrayLike) -> Array:
        return ops.right_shift(other, self)

    def __and__(self, other: ArrayLike) -> Array:
        return ops.bitwise_and(self, other)

    def __rand__(self, other: ArrayLike) -> Array:
        return ops.bitwise_and(other, self)

    def __or__(self, other: ArrayLike) -> Array:
        return ops.bitwise_or(self, other)

    def __ror__(self, other: ArrayLike) -> Array:
        return ops.bitwise_or(other, self)

    def __xor__(self, other: ArrayLike) -> Array:
        return ops.bitwise_xor(self, other)

    def __rxor__(self, other: ArrayLike) -> Array:
        return ops.bitwise_xor(other, self)

    def __lt__(self, other: ArrayLike) -> Array:
        return ops.less(self, other)

    def __le__(self, other: ArrayLike) -> Array:
        return ops.less_equal(self, other)

    def __gt__(self, other: ArrayLike) -> Array:
        return ops.greater(self, other)

    def __ge__(self, other: ArrayLike) -> Array:
        return ops.greater_equal(self, other)

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        if _compares_itself(other):
            return NotImplemented
        return ops.equal(self, other)

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        if _compares_itself(other):
            return NotImplemented
        return ops.not_equal(self, other)

    # Methods: each is the function of the same name in `funtensor.numpy`

    @property
    def T(self) -> Array:
        return ops.transpose(self)

    @property
    def mT(self) -> Array:
        return ops.matrix_transpose(self)

    @property
    def real(self) -> Array:
        return ops.real(self)

    @property
    def imag(self) -> Array:
        return ops.imag(self)

    def astype(self, dtype: Any, **options: Any) -> Array:
        return ops.astype(self, dtype, **options)

    def view(self, dtype: Any) -> Array:
        """The same bytes as another dtype. Where the widths differ, the last axis changes size."""
        return ops.view(self, dtype)

    def reshape(self, *shape: Any, order: str = "C") -> Array:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Array:
        return ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        return ops.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes = None) -> Array:
        return ops.squeeze(self, axis)

    def ravel(self, order: str = "C") -> Array:
        return ops.ravel(self, order)

    def flatten(self, order: str = "C") -> Array:
        return ops.ravel(self, order)

    def copy(self) -> Array:
        return ops.copy(self)

    def conj(self) -> Array:
        return ops.conj(self)

    conjugate = conj

    def round(self, decimals: int = 0) -> Array:
        return ops.round(self, decimals)

    def clip(self, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
        return ops.clip(self, min, max)

    def dot(self, other: ArrayLike) -> Array:
        return ops.dot(self, other)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        return ops.diagonal(self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        return ops.trace(self, offset, axis1, axis2)

    def take(self, indices: Any, axis: int | None = None, **options: Any) -> Array:
        return ops.take(self, indices, axis, **options)

    def repeat(self, repeats: Any, axis: int | None = None, **options: Any) -> Array:
        return ops.repeat(self, repeats, axis, **options)

    def compress(self, condition: Any, axis: int | None = None, **options: Any) -> Array:
        return ops.compress(condition, self, axis, **options)

    def choose(self, choices: Any, **options: Any) -> Array:
        return ops.choose(self, choices, **options)

    def nonzero(self, **options: Any) -> tuple[Array, ...]:
        return tuple(ops.nonzero(self, **options))

    def sort(self, axis: int | None = -1, **options: Any) -> Array:
        """A sorted copy: unlike NumPy's method, this changes nothing in place."""
        return ops.sort(self, axis, **options)

    def argsort(self, axis: int | None = -1, **options: Any) -> Array:
        return ops.argsort(self, axis, **options)

    def searchsorted(self, v: ArrayLike, side: str = "left", sorter: Any = None) -> Array:
        return ops.searchsorted(self, v, side, sorter)

    def cumsum(self, axis: int | None = None, **options: Any) -> Array:
        return ops.cumsum(self, axis, **options)

    def cumprod(self, axis: int | None = None, **options: Any) -> Array:
        return ops.cumprod(self, axis, **options)

    def ptp(self, axis: Axes = None, **options: Any) -> Array:
        return ops.ptp(self, axis, **options)

    def sum(self, axis: Axes = None, **options: Any) -> Array:
        return ops.sum(self, axis, **options)

    def prod(self, axis: Axes = None, **options: Any) -> Array:
        return ops.prod(self, axis, **options)

    def mean(self, axis: Axes = None, **options: Any) -> Array:
        return ops.mean(self, axis, **options)

    def var(self, axis: Axes = None, **options: Any) -> Array:
        return ops.var(self, axis, **options)

    def std(self, axis: Axes = None, **options: Any) -> Array:
        return ops.std(self, axis, **options)

    def max(self, axis: Axes = None, **options: Any) -> Array:
        return ops.max(self, axis, **options)

    def min(self, axis: Axes = None, **options: Any) -> Array:
        return ops.min(self, axis, **options)

    def any(self, axis: Axes = None, **options: Any) -> Array:
        return ops.any(self, axis, **options)

    def all(self, axis: Axes = None, **options: Any) -> Array:
        return ops.all(self, axis, **options)

    def argmax(self, axis: int | None = None, **options: Any) -> Array:
        return ops.argmax(self, axis, **options)

    def argmin(self, axis: int | None = None, **options: Any) -> Array:
        return ops.argmin(self, axis, **options)


ArrayLike: TypeAlias = Array | np.ndarray[Any, Any] | np.generic | complex


class Opaque:
    """A tree of one array whose elements can be moved about but not computed with: a random key."""

    __slots__ = ()


class At:
    """The `x.at` of `x.at[index].set(values)`."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Selection:
        return Selection(self.array, index)


class Selection:
    """Part of an array, to read or to replace in a copy.

    An index out of range raises IndexError unless `mode` is "clip" (use the nearest element),
    or "fill" or "drop" (read `fill_value`; write nothing). Where indices repeat, `set` keeps
    the last value and the other updates apply every one.
    """

    __slots__ = ("array", "index")

    def __init__(self, array: Array, index: Any) -> None:
        self.array, self.index = array, index

    def get(self, **options: Any) -> Array:
        return ops.getitem(self.array, self.index, **options)

    def set(self, values: ArrayLike, **options: Any) -> Array:
        return ops.update(self.array, self.index, values, "set", **options)

    def add(self, values: ArrayLike, **options: Any) -> Array:
        return ops.update(self.array, self.index, values, "add", **options)

    def subtract(self, values: ArrayLike, **options: Any) -> Array:
        return ops.update(self.array, self.index, values, "subtract", **options)

    def multiply(self, values: ArrayLike, **options: Any) -> Array:
        return ops.update(self.array, self.index, values, "multiply", **options)

    def divide(self, values: ArrayLike, **options: Any) -> Array:
        return ops.update(self.array, self.index, values, "divide", **options)

    def power(self, values: ArrayLike, **options: Any) -> Array:
        return ops.update(self.array, self.index, values, "power", **options)

    def min(self, values: ArrayLike, **options: Any) -> Array:
        return ops.update(self.array, self.index, values, "min", **options)

    def max(self, values: ArrayLike, **options: Any) -> Array:
        return ops.update(self.array, self.index, values, "max", **options)
