"""Running native code with its operands, results and arena against pages that fault."""

import ctypes
import mmap
from types import SimpleNamespace
from unittest import mock

import numpy as np

from funtensor.backends.cpu import entry, pool
from funtensor.backends.cpu.native import Native
from funtensor.core.concrete import Concrete

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(count, dtype, at_the_end):
    """Memory that is flush with one of its two fences. It holds NaNs, so that reading it shows."""
    page, nbytes = mmap.PAGESIZE, count * np.dtype(dtype).itemsize
    inside = -(-nbytes // page) * page
    raw = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    raw[:] = 0xFF
    for offset in (0, page + inside):
        assert _protect(raw.ctypes.data + offset, page, 0) == 0
    start = page + (inside - nbytes) * at_the_end
    return np.frombuffer(raw.base, dtype, count, start)


def fenced_runs(program, arguments):
    """The results of a simplified program, once against each fence. The second time, it may
    write over its operands.
    """
    with mock.patch.object(entry, "SMALL_ARENA", 0), mock.patch.object(pool, "SMALLEST", 0):
        executable = Native(program, program.output_types)
    for at_the_end in (False, True):
        operands = [fenced(x.size, x.dtype, at_the_end).reshape(x.shape) for x in arguments]
        for operand, x in zip(operands, arguments):
            operand[...] = x
        numpy = SimpleNamespace(
            **vars(np) | {"frombuffer": lambda _, dtype, n, end=at_the_end: fenced(n, dtype, end)}
        )
        with mock.patch.object(pool, "np", numpy):
            arrays = list(map(Concrete, operands, program.input_types))
            results = executable.overwriting(arrays, range(len(arrays) * at_the_end))
        unchanged = [a.tobytes() == np.asarray(b).tobytes() for a, b in zip(operands, arguments)]
        assert at_the_end or all(unchanged)
        yield results
