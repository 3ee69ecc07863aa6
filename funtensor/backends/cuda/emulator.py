"""A stand-in for a GPU. It runs the same kernels, compiled for the CPU, over the same grids."""

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.special

from funtensor.backends.cpu.machine import link
from funtensor.backends.cuda import frame
from funtensor.backends.cuda.block import UNSET, EmulatedCode
from funtensor.backends.cuda.device import Gpu
from funtensor.backends.cuda.libraries import Libraries
from funtensor.backends.cuda.runtime import Launch, Memory, Runtime, Writer
from funtensor.backends.llvm.code import POINTER, Code, Value
from funtensor.compiler.grid.steps import Gemm
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import DType, int64, uint8
from funtensor.core.types import ArrayType

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_int64)
_FINDER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Emulator(Runtime):
    """With `backwards`, blocks and threads take their turns in the opposite order."""

    libraries = Libraries(np, scipy.fft, scipy.linalg, scipy.special, contextlib.nullcontext)

    def __init__(self, backwards: bool) -> None:
        self.backwards = backwards

    def current(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def empty(self, type: ArrayType) -> Memory:
        memory = super().empty(type)
        memory.reshape(-1).view(uint8).fill(UNSET)
        return memory

    def address(self, memory: Memory) -> int:
        return int(memory.ctypes.data)

    def write(self, memory: Memory, value: NDArray) -> None:
        ctypes.memmove(memory.ctypes.data, value.ctypes.data, value.nbytes)

    def read(self, memory: Memory) -> NDArray:
        return np.array(memory, order="C")

    def load(self, write: Writer) -> list[Any]:
        module, names = write(EmulatedCode)
        code = Code(module, POINTER)
        for i, name in enumerate(names):
            code.store(
                code.offset(code.parameters[0], i, POINTER), Value(code, f"@{name}", POINTER)
            )
        address, loaded = link(module, module.define(code, name="find_kernels"))
        addresses = np.zeros(len(names), np.uint64)
        _FINDER(address)(addresses.ctypes.data)
        return [(_KERNEL(int(x)), loaded) for x in addresses]

    def record(self, launches: Sequence[Launch], frame: int) -> Callable[[], None]:
        def replay() -> None:
            for (kernel, _), _, _ in launches:
                kernel(frame, self.backwards)

        return replay

    def gemm(self, dtype: DType, gemm: Gemm, a: int, b: int, c: int) -> None:
        shapes = (gemm.m, gemm.k), (gemm.k, gemm.n), (gemm.m, gemm.n)
        stacks = []
        for address, shape, flipped, leading, stride in zip(
            (a, b, c), shapes, (*gemm.transposed, False), gemm.leading, gemm.strides
        ):
            rows, columns = shape[::-1] if flipped else shape
            assert leading >= rows, "cuBLAS would refuse it"
            size = (gemm.batch - 1) * stride + (columns - 1) * leading + rows
            memory: Any = (ctypes.c_char * (size * dtype.itemsize)).from_address(address)
            steps = [step * dtype.itemsize for step in (stride, 1, leading)]
            stack: NDArray = np.ndarray((gemm.batch, rows, columns), dtype, memory, strides=steps)
            stacks.append(stack.mT if flipped else stack)
        with np.errstate(all="ignore"):
            stacks[2][...] = stacks[0] @ stacks[1]

    def wait(self) -> None:
        pass

    def stop(self, memory: Memory) -> None:
        self.write(memory, np.array(frame.STOPPED, int64))


EMULATORS = [Gpu("emulated", i, "an emulated GPU", Emulator(backwards=i == 1)) for i in range(2)]
