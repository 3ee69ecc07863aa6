"""Memory for large results and arenas. Fresh pages cost more than the arithmetic that fills them.

A block comes back when the last array on it dies, and waits, within a limit, to be used again.
"""

import os
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from funtensor.core.concrete import NDArray
from funtensor.core.types import ArrayType

SMALLEST = 64 * 1024  # bytes; the C allocator already recycles anything smaller
_IDLE_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 16
_IDLE_BLOCKS = 4096

# Each step on these is atomic, so they need no lock; a block may come back on any thread.
_idle: dict[int, deque[memoryview]] = {}  # by size, the least lately used size first
_lent: dict[int, tuple[Any, memoryview]] = {}  # by the id of the weak reference
_idle_totals = [0, 0]  # bytes and blocks; counted again whenever they seem over the limit


def allocate(type: ArrayType) -> NDArray:
    """An uninitialised array, aligned to a cache line."""
    nbytes = type.size * type.dtype.itemsize
    grain = 1 << max(nbytes.bit_length() - 4, 6)  # sizes within an eighth share their blocks
    size = -(-nbytes // grain) * grain
    try:
        block = _idle[size].pop()
        _idle_totals[0] -= size
        _idle_totals[1] -= 1
    except (KeyError, IndexError):
        # A little further into the page each time, or arrays would fight for the same cache sets.
        raw, stagger = np.empty(size + 4096, np.uint8), len(_lent) * 320 % 4032
        block = raw[-raw.ctypes.data % 64 + stagger :][:size].data
    # Every view of the array has `owner` as its base, since `owner`'s own base is not an array.
    owner = np.frombuffer(block, type.dtype, type.size)
    reference = weakref.ref(owner, _give_back)
    _lent[id(reference)] = reference, block
    return owner.reshape(type.shape)


def _give_back(reference: Any) -> None:
    block = _lent.pop(id(reference))[1]
    blocks = _idle.pop(len(block), None) or deque()
    blocks.append(block)
    _idle[len(block)] = blocks
    _idle_totals[0] += len(block)
    _idle_totals[1] += 1
    if _idle_totals[0] > _IDLE_BYTES or _idle_totals[1] > _IDLE_BLOCKS:
        _trim()


def _trim() -> None:
    sizes = list(_idle.copy().items())
    nbytes, count = sum(size * len(b) for size, b in sizes), sum(len(b) for _, b in sizes)
    for size, blocks in sizes:
        with suppress(IndexError):
            while nbytes > _IDLE_BYTES or count > _IDLE_BLOCKS:
                blocks.popleft()
                nbytes, count = nbytes - size, count - 1
    _idle_totals[:] = nbytes, count
