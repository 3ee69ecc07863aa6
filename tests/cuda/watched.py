"""Devices for tests. Emulators that are watched closely; or, with `--device gpu`, the real one."""

import functools
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import funtensor as ft
from funtensor.backends.cuda.block import PtxCode
from funtensor.backends.cuda.device import Gpu
from funtensor.backends.cuda.emulator import Emulator
from funtensor.backends.cuda.ptx import to_ptx
from funtensor.backends.cuda.widths import carrier
from funtensor.compiler import tuning
from tests.compiler.fenced import fenced

# What would break the arithmetic: flushing, approximating, and rounding that ptxas may fuse away.
INEXACT = re.compile(r"\.ftz|\.approx|div\.full|\b(add|sub|mul)\.f(32|64)|\batom\.|\.extern")

# With these, arrays of a few dozen elements take the ways that otherwise only large ones do.
SMALL_GPU = dict(  # noqa: C408
    THREADS=8,
    FULL_THREADS=64,
    BUSY_THREADS=32,
    SERIAL=2,
    RADIX=2,
    MERGED_RUNS=2,
    THREAD_WORK=8,
    BLOCK_WORK=40,
    ROW_WORK=400,
    SHARED_BYTES=900,
    CUBLAS_TERMS=3000,
    TILED_TERMS=1,
    GRAPH_LAUNCHES=12,
    POLLED_TURNS=2,
)


def shrink(setattr):
    for name, value in SMALL_GPU.items():
        setattr(tuning, name, value)


@functools.cache
def ptxas():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc-cu12")
    except importlib.metadata.PackageNotFoundError:
        return shutil.which("ptxas")
    return next(str(file.locate()) for file in files if file.stem == "ptxas")


def assemble(module):
    """NVIDIA's assembler accepts the PTX, in silence, and within the limits of a block."""
    if ptxas() is None and sys.platform != "linux":
        pytest.skip("NVIDIA has no ptxas for this system")
    for architecture in (80, 90):
        ptx = to_ptx(module, architecture).decode()
        assert not INEXACT.search(ptx), INEXACT.search(ptx)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernels.ptx").write_text(ptx)
            command = [ptxas(), f"-arch=sm_{architecture}", "-O0", "kernels.ptx", "-o", os.devnull]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")


class Watched(Emulator):
    """Its arrays lie against pages that fault, it counts its work, and it can assemble it too."""

    def __init__(self, backwards, assembles):
        super().__init__(backwards)
        self.assembles, self.graphs, self.products, self.reads = assembles, [], 0, 0

    def empty(self, type):
        return fenced(type.size, carrier(type.dtype), not self.backwards).reshape(type.shape)

    def load(self, write):
        if self.assembles:
            assemble(write(PtxCode)[0])
        return super().load(write)

    def record(self, launches, frame):
        replay = super().record(launches, frame)
        return lambda: (self.graphs.append(launches), replay())

    def gemm(self, *arguments):
        self.products += 1
        super().gemm(*arguments)

    def read(self, memory):
        self.reads += 1
        return super().read(memory)


def watched(backwards=False, assembles=False):
    ft.devices("emulated")  # from which on the library looks at where operands are
    return Gpu("watched", int(backwards), "an emulated GPU", Watched(backwards, assembles))
