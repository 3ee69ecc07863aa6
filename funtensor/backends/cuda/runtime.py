"""All that is asked of a GPU. `nvidia` gives it through CuPy, and `emulator` on the CPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from funtensor.backends.cuda.block import BlockCode
from funtensor.backends.cuda.libraries import Libraries
from funtensor.backends.cuda.widths import carrier
from funtensor.backends.llvm.code import Module
from funtensor.compiler.grid.steps import Gemm
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import DType
from funtensor.core.types import ArrayType

Memory: TypeAlias = Any  # an array of `libraries.xp`
Writer = Callable[[type[BlockCode]], tuple[Module, list[str]]]


class Launch(NamedTuple):
    function: Any
    grid: int
    threads: int


class Runtime:
    """One device, with one stream of work in which everything happens in order."""

    libraries: Libraries

    def current(self) -> AbstractContextManager[Any]:
        """Everything else is to be called inside this."""
        raise NotImplementedError

    def address(self, memory: Memory) -> int:
        raise NotImplementedError

    def write(self, memory: Memory, value: NDArray) -> None:
        """Copy contiguous bytes to the start of `memory`. They may be changed once this returns."""
        raise NotImplementedError

    def read(self, memory: Memory) -> NDArray:
        """A copy, which waits for the stream."""
        raise NotImplementedError

    def borrow(self, x: Any) -> Memory:
        """Another library's array, whose pending work the stream will wait for.

        This alone is called outside `current`, which would hide the stream that CuPy's user chose.
        """
        return self.libraries.xp.from_dlpack(x)

    def load(self, write: Writer) -> list[Any]:
        """The kernels that `write` names, once it has written them with this device's builder."""
        raise NotImplementedError

    def record(self, launches: Sequence[Launch], frame: int) -> Callable[[], None]:
        """A function that adds these launches to the stream."""
        raise NotImplementedError

    def gemm(self, dtype: DType, gemm: Gemm, a: int, b: int, c: int) -> None:
        raise NotImplementedError

    def wait(self) -> None:
        """Return when the stream is done. Ctrl-C interrupts it."""
        raise NotImplementedError

    def stop(self, frame: Memory) -> None:
        """Set a frame's status to STOPPED, ahead of the kernels that are under way."""
        raise NotImplementedError

    def empty(self, type: ArrayType) -> Memory:
        return self.libraries.xp.empty(type.shape, carrier(type.dtype))

    def upload(self, value: NDArray) -> Memory:
        """An axis that only repeats is sent once."""
        distinct = value[(*[slice(None if step else 1) for step in value.strides], ...)]
        memory = self.empty(ArrayType(distinct.shape, value.dtype))
        if distinct.size:
            self.write(memory, np.ascontiguousarray(distinct))
        if distinct.shape == value.shape:
            return memory
        return self.libraries.xp.broadcast_to(memory, value.shape)

    def dense(self, memory: Memory) -> Memory:
        return memory if memory.flags.c_contiguous else memory.copy(order="C")
