"""What a row's result should be."""

import warnings

import numpy as np

from funtensor.testing.rounding import arrays_of
from tests.ops.table import BITS, HALVES, INEXACT


def expected(row, operands, dtype):
    """The reference's results, in the dtypes that ours should have."""

    def reference(wide=None):
        given = [x.astype(wide) if wide and x.dtype == dtype else x for x in operands]
        with warnings.catch_warnings(action="ignore"):
            return arrays_of(row.ref(*given))

    dtypes = {}
    if dtype in HALVES and row.match not in ("bits", "equal"):
        results = reference(np.float32)
        dtypes = {np.dtype(np.float32): dtype}
    else:
        results = reference()
        floats = {x.dtype for x in results if x.dtype in INEXACT}
        if floats and operands and all(x.dtype in BITS for x in operands) and not row.result:
            # NumPy answers small integers in float16, and JAX in float32.
            results = [b if a.dtype in floats else a for a, b in zip(results, reference(float))]
            if dtype.itemsize < 8:
                dtypes = {np.dtype(float): np.float32, np.dtype(complex): np.complex64}
    if row.result is not None:
        is_rule = callable(row.result) and not isinstance(row.result, type)
        dtypes = {x.dtype: row.result(dtype) if is_rule else row.result for x in results}
    with np.errstate(all="ignore"):
        return [x.astype(dtypes.get(x.dtype, x.dtype)) for x in results]
