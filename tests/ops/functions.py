"""Which operands of a row are differentiated, and its gradient."""

import zlib

import numpy as np

from funtensor.testing import functions
from tests.ops.table import INEXACT, Arg


def main_dtype(row):
    return np.dtype(float) if np.dtype(float) in row.dtypes else row.dtypes[-1]


def moving(row, dtype):
    """The positions of the operands that are differentiated."""
    return [
        i
        for i, arg in enumerate(row.args)
        if isinstance(arg, Arg) and row.order and not arg.constant
        if np.dtype(dtype if arg.dtype is None else arg.dtype) in INEXACT
    ]


def gradient(row, dtype):
    return functions.gradient(row.ours, moving(row, dtype), [zlib.crc32(row.name.encode()), 0])
