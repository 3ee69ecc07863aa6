"""The loops of the generated matrix product, in every way of reading operands, at their edges."""

import ctypes

import numpy as np
import pytest

from funtensor.backends.cpu import matmul
from funtensor.backends.cpu.machine import link
from funtensor.backends.cpu.matmul import COLUMNS, DIRECT, ONCE, ROWS, TERMS
from funtensor.backends.llvm.code import POINTER, Code, Module
from funtensor.core.dtypes import int64
from tests.compiler.fenced import fenced

# Rows end in every kind of strip, and there are several blocks, bands and runs of terms.
SIZES = [(m, 37, 9) for m in range(1, 15)] + [(20, 1, 1), (8, 150, 257), (265, 67, 300)]
SIZES += [(21, n, 259) for n in (*range(2, 36), 65, 71, 72, 73)]  # and columns
READINGS = [(DIRECT, DIRECT), (DIRECT, ONCE), (ROWS, ROWS), (TERMS, ONCE), (ROWS, COLUMNS)]


def placed(values, turned=False):
    """The address and strides of a copy that ends at a fence, and the copy."""
    memory = fenced(values.size, values.dtype, at_the_end=True)
    copy = memory.reshape(values.shape, order="F" if turned else "C")
    copy[...] = values
    strides = (1, values.shape[0]) if turned else (values.shape[1], 1)
    return (copy.ctypes.data, *strides), copy


@pytest.mark.parametrize(("dtype", "vectors"), [("float32", 2), ("float64", 1)])
@pytest.mark.parametrize(("left", "right"), READINGS)
def test_products_are_exact_and_stay_in_their_memory(dtype, vectors, left, right):
    module, rng = Module(), np.random.default_rng(0)
    code = Code(module, *[int64] * 3, *[POINTER, int64, int64] * 3, POINTER, int64)
    ways = matmul.readings(code, np.dtype(dtype), vectors, left, right)
    code.call(matmul.blocks(module, np.dtype(dtype), vectors), None, *code.parameters, *ways)
    address, _library = link(module, module.define(code, name="main"))
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 14)(address)
    scratch = fenced(matmul.SCRATCH_BYTES, np.uint8, at_the_end=True)
    for m, n, k in SIZES:
        a, b, c = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(m, k), (k, n), (m, n)])
        first, second = placed(a, left == TERMS), placed(b, right == COLUMNS)
        for adds in (0, 1):
            target, found = placed(c)
            run(m, n, k, *first[0], *second[0], *target[:2], adds, scratch.ctypes.data, adds)
            np.testing.assert_array_equal(found, a @ b + adds * c)
