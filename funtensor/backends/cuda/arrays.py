"""An array on a GPU, and the ways in which its values leave."""

from typing import Any, Self

from funtensor.backends.cuda.runtime import Memory
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import Concrete, NDArray
from funtensor.core.devices import Place
from funtensor.core.errors import located
from funtensor.core.types import ArrayType

_DLPACK_CPU = 1, 0


class Resident(Array):
    """An array in a GPU's memory. Nobody writes to `memory` once it is here."""

    __slots__ = ("_fetched", "memory", "place")
    place: Any

    def __init__(self, memory: Memory, type: ArrayType, place: Place) -> None:
        self.memory, self.type, self.place = memory, type, place

    def _contents(self, purpose: str, discrete: bool = False) -> NDArray:
        with self.place.device.current() as runtime:
            value: NDArray = runtime.read(self.memory)
        return value.view(self.dtype)

    @property
    def _value(self) -> NDArray:
        """For the debugging and testing tools, which look at every value. No operation reads it."""
        if not hasattr(self, "_fetched"):
            self._fetched = self._contents("a check")
        return self._fetched

    def _on_host(self) -> Concrete:
        return Concrete(self._contents("a copy"), self.type)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if copy is False:
            raise located(ValueError, f"an array on {self.device} needs a copy to reach NumPy")
        return super().__array__(dtype, copy)

    def __repr__(self) -> str:
        return f"{repr(self._on_host())[:-1]}, device={self.device})"

    def __str__(self) -> str:
        return str(self._on_host())

    def __format__(self, spec: str) -> str:
        return format(self._on_host(), spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._on_host().__reduce__()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def block_until_ready(self) -> Self:
        with self.place.device.current() as runtime:
            runtime.wait()
        return self

    def __dlpack_device__(self) -> tuple[int, int]:
        found: tuple[int, int] = self.memory.__dlpack_device__()
        return found

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if dtypes.is_bfloat16(self.dtype):
            raise located(BufferError, "bfloat16 cannot leave by DLPack: convert it to float32")
        if dl_device == _DLPACK_CPU != self.__dlpack_device__() and copy is not False:
            return self._on_host().__dlpack__(max_version=max_version)
        with self.place.device.current():
            memory = self.memory if copy is False else self.memory.copy(order="C")
            # CuPy makes the consumer's stream wait for ours.
            return memory.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)
