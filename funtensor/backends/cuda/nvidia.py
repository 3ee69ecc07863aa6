"""The runtime on an NVIDIA GPU: the only calls of CuPy that the emulator does not also make.

All work goes to the default stream, which is where CuPy and PyTorch put theirs unless told not to.
"""

import contextlib
import functools
import importlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from funtensor.backends.cuda.block import PtxCode
from funtensor.backends.cuda.device import Gpu
from funtensor.backends.cuda.frame import STOPPED
from funtensor.backends.cuda.libraries import Libraries
from funtensor.backends.cuda.ptx import ARCHITECTURES, to_ptx
from funtensor.backends.cuda.runtime import Launch, Memory, Runtime, Writer
from funtensor.compiler.grid.steps import Gemm
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import DType, float32, int64
from funtensor.core.errors import located

_STAGED_BYTES = 64 * 1024  # up to which the driver takes a copy and returns without waiting
_NOT_READY = 600  # cudaErrorNotReady
_SPIN_SECONDS = 0.01  # after which waiting sleeps between looks


class Nvidia(Runtime):
    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy, self.cuda, self.device = cupy, cupy.cuda, cupy.cuda.Device(number)
        capability = int(self.device.compute_capability)
        self.architecture = max((a for a in ARCHITECTURES if a <= capability), default=0)
        names = "scipy.fft", "scipy.linalg", "scipy.special"
        fft, linalg, special = (importlib.import_module(f"cupyx.{name}") for name in names)
        raising = functools.partial(importlib.import_module("cupyx").errstate, linalg="raise")
        self.libraries = Libraries(cupy, fft, linalg, special, raising)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with self.device, self.cuda.Stream.null:
            yield

    def address(self, memory: Memory) -> int:
        return int(memory.data.ptr)

    def write(self, memory: Memory, value: NDArray) -> None:
        if value.nbytes <= _STAGED_BYTES:
            pageable = value.copy()  # pinned memory would be read later
            memory.data.copy_from_host_async(pageable.ctypes.data, value.nbytes)
        else:
            memory.data.copy_from_host(value.ctypes.data, value.nbytes)

    def read(self, memory: Memory) -> NDArray:
        value: NDArray = memory.get()
        return value

    def borrow(self, x: Any) -> Memory:
        with self.device:
            memory = self.cupy.from_dlpack(x)  # after which the caller's own stream has it in order
            self.cuda.Stream.null.wait_event(self.cuda.get_current_stream().record())
        return memory

    def load(self, write: Writer) -> list[Any]:
        (module, names), loaded = write(PtxCode), self.cuda.Module()
        loaded.load(to_ptx(module, self.architecture))
        return [loaded.get_function(name) for name in names]

    def record(self, launches: Sequence[Launch], frame: int) -> Callable[[], None]:
        arguments = (np.uint64(frame),)
        if len(launches) == 1:
            function, grid, threads = launches[0]
            return functools.partial(function, (grid,), (threads,), arguments)
        stream = self.cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            for function, grid, threads in launches:
                function((grid,), (threads,), arguments, stream=stream)
        finally:
            graph = stream.end_capture()
        replay: Callable[[], None] = graph.launch
        return replay

    def gemm(self, dtype: DType, gemm: Gemm, a: int, b: int, c: int) -> None:
        cublas, factors = self.cuda.cublas, np.array([1, 0], dtype)
        multiply = cublas.sgemmStridedBatched if dtype == float32 else cublas.dgemmStridedBatched
        a_args, b_args, c_args = zip((a, b, c), gemm.leading, gemm.strides)
        flags = [cublas.CUBLAS_OP_T if flag else cublas.CUBLAS_OP_N for flag in gemm.transposed]
        one, zero = factors.ctypes.data, factors.ctypes.data + dtype.itemsize
        sizes, handle = (gemm.m, gemm.n, gemm.k), self.device.cublas_handle
        multiply(handle, *flags, *sizes, one, *a_args, *b_args, zero, *c_args, gemm.batch)

    def _is_busy(self) -> bool:
        return bool(self.cuda.runtime.streamQuery(self.cuda.Stream.null.ptr) == _NOT_READY)

    def wait(self) -> None:
        start = time.perf_counter()
        while self._is_busy():
            if time.perf_counter() - start > _SPIN_SECONDS:
                time.sleep(_SPIN_SECONDS / 100)
        self.cuda.Stream.null.synchronize()  # which raises if the stream has failed

    def stop(self, frame: Memory) -> None:
        # A copy, since a memset is a kernel, for which a full GPU has no room. Again and again,
        # since the write that clears the status may itself still be waiting in the stream.
        beside, status = self.cuda.Stream(non_blocking=True), np.array(STOPPED, int64)
        while self._is_busy():
            frame.data.copy_from_host_async(status.ctypes.data, status.nbytes, beside)
            beside.synchronize()


@functools.cache
def gpus() -> list[Gpu]:
    try:
        cupy: Any = importlib.import_module("cupy")
    except ImportError as error:
        raise located(
            RuntimeError,
            "a GPU needs CuPy, which could not be imported. Install funtensor's extra `cuda12` or "
            "`cuda13`, whichever `nvidia-smi` shows as the CUDA version.",
        ) from error
    try:
        runtimes = [Nvidia(cupy, number) for number in range(cupy.cuda.runtime.getDeviceCount())]
    except RuntimeError as error:
        raise located(
            RuntimeError,
            f"CuPy cannot use a GPU: {error}. Check that `nvidia-smi` lists one, with a CUDA "
            "version no older than CuPy's, and that CUDA_VISIBLE_DEVICES does not hide it.",
        ) from error
    except ImportError as error:
        raise located(
            RuntimeError,
            f"CuPy cannot load CUDA's libraries: {error}. funtensor's extra `cuda12` or `cuda13` "
            "installs them.",
        ) from error
    if not runtimes or not all(runtime.architecture for runtime in runtimes):
        raise located(
            RuntimeError,
            "funtensor needs GPUs of compute capability 7.0 or later. Set CUDA_VISIBLE_DEVICES to "
            "leave out any older one.",
        )
    names = [cupy.cuda.runtime.getDeviceProperties(i)["name"] for i in range(len(runtimes))]
    return [Gpu("gpu", i, names[i].decode(), runtime) for i, runtime in enumerate(runtimes)]
