"""Threefry-2x32 with 20 rounds (Salmon et al., 2011): the hash behind every random number.

The key, the counter and the result are each two 32-bit words, packed first word high in a uint64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.concrete import NDArray
from funtensor.core.errors import located
from funtensor.core.scalar import Builder, Scalar
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import Elementwise

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_WORD = np.dtype(np.uint32)
_FEW = 384  # elements, up to which one Python integer beats a hundred NumPy calls
_BLOCK = 2**15  # elements whose temporaries stay in cache through all the rounds


def rounds(
    k0: Any, k1: Any, x0: Any, x1: Any, one: int = 1, wrap: Callable[[Any], Any] = lambda x: x
) -> tuple[Any, Any]:
    """The cipher, on any words that have integer operators. `wrap` reduces them to 32 bits."""
    schedule = k0, k1, k0 ^ k1 ^ (_PARITY * one)
    x0, x1 = wrap(x0 + k0), wrap(x1 + k1)
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = wrap(((x1 << distance) | (x1 >> (32 - distance))) ^ x0)
        x0 = wrap(x0 + schedule[group % 3])
        x1 = wrap(x1 + (schedule[(group + 1) % 3] + group * one))
    return x0, x1


def _few(key: NDArray, counter: NDArray) -> NDArray:
    """Every element at once, each in 64 bits of one long integer."""
    size = max(key.size, counter.size)
    one = (1 << 64 * size) // ((1 << 64) - 1)
    mask = one * 0xFFFFFFFF
    k, x = (
        int.from_bytes(v.tobytes(), "little") if v.ndim else int(v) * one for v in (key, counter)
    )
    x0, x1 = rounds(k >> 32 & mask, k & mask, x >> 32 & mask, x & mask, one, mask.__and__)
    packed = bytearray((x0 << 32 | x1).to_bytes(8 * size, "little"))
    return np.ndarray(key.shape or counter.shape, np.uint64, packed)


def _threefry(key: NDArray, counter: NDArray) -> NDArray:
    shape = key.shape or counter.shape
    if 0 < (key if key.ndim else counter).size <= _FEW:
        return _few(key, counter)
    result = np.empty(shape, np.uint64)
    flat = [v.reshape(-1) if v.ndim else v for v in (key, counter)]
    for start in range(0, result.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        k, x = (v[block] if v.ndim else v for v in flat)
        k0, k1, x0, x1 = (v.astype(_WORD) for v in (k >> 32, k, x >> 32, x))
        x0, x1 = rounds(k0, k1, x0, x1)
        result.reshape(-1)[block] = x0.astype(np.uint64) << 32 | x1
    return result


def _threefry_scalar(b: Builder, key: Scalar, counter: Scalar) -> Scalar:
    k0, k1, x0, x1 = (b.convert(v, _WORD) for v in (key >> 32, key, counter >> 32, counter))
    x0, x1 = rounds(k0, k1, x0, x1)
    return b.convert(x0, dtypes.uint64) << 32 | b.convert(x1, dtypes.uint64)


def _threefry_dtype(*types: ArrayType) -> tuple[dtypes.DType, bool]:
    if any(t.dtype != dtypes.uint64 for t in types):
        raise located(TypeError, f"threefry takes a uint64 key and counter, not {list(types)}")
    return dtypes.uint64, False


# threefry(key, counter)
threefry = Elementwise("threefry", _threefry, _threefry_dtype, scalar=_threefry_scalar, cost=50)
