"""Exact casts of device arrays to double precision and back.

CuPy's own would flush float32 subnormals to zero and round twice on the way to float16, and it
sees bfloat16 only as uint16.
"""

from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.dtypes import DType

_TINY, _LEAST = 2.0**-126, 2.0**-149  # the smallest normal and subnormal float32


def carrier(dtype: DType) -> DType:
    """The dtype of the device arrays that hold this one."""
    return np.dtype(np.uint16) if dtypes.is_bfloat16(dtype) else dtype


def widened(xp: Any, x: Any, dtype: DType) -> Any:
    """The elements of an array of `dtype` along one axis, with floats in double precision."""
    x = xp.ascontiguousarray(x).ravel()
    if dtype == dtypes.complex64:
        return widened(xp, x.view(np.float32), dtypes.float32).view(np.complex128)
    if dtypes.is_bfloat16(dtype):
        return widened(xp, (x.astype(np.uint32) << 16).view(np.float32), dtypes.float32)
    if dtype != dtypes.float32:
        return x.astype(np.float64) if dtype == dtypes.float16 else x
    bits = x.view(np.int32)
    small = xp.copysign((bits & 0x7FFFFF).astype(np.float64) * _LEAST, bits.astype(np.float64))
    return xp.where(bits & 0x7F800000 == 0, small, x.astype(np.float64))


def _rounded(xp: Any, x: Any, fraction: int, bias: int) -> Any:
    """To the nearest number of a narrower format, still in double precision."""
    binade = (x.view(np.int64) & 0x7FF << 52).view(np.float64)
    spacing = xp.clip(binade, 2.0 ** (1 - bias), 2.0**bias) * 2.0**-fraction
    return xp.rint(x / spacing) * spacing


def narrowed(xp: Any, x: Any, dtype: DType) -> Any:
    """The reverse of `widened`, which rounds once."""
    x = xp.ascontiguousarray(x).ravel()
    if dtype == dtypes.complex64:
        return narrowed(xp, x.view(np.float64), dtypes.float32).view(np.complex64)
    if dtype == dtypes.float16:
        return _rounded(xp, x, 10, 15).astype(dtype)
    if dtypes.is_bfloat16(dtype):
        bits = narrowed(xp, _rounded(xp, x, 7, 127), dtypes.float32).view(np.uint32)
        return (bits >> 16).astype(np.uint16)
    if dtype != dtypes.float32:
        return x
    small = xp.rint(abs(x) / _LEAST).astype(np.uint32) | xp.signbit(x).astype(np.uint32) << 31
    return xp.where(abs(x) < _TINY, small, x.astype(dtype).view(np.uint32)).view(dtype)
