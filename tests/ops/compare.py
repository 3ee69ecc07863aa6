"""What a row's result should be, and how near to that it must come."""

import math
import warnings

import ml_dtypes
import numpy as np

import funtensor as ft
from tests.ops.table import BITS, COMPLEX, HALVES, INEXACT

ULPS = 8  # ours and the reference may each be 4 off
HALF_ULPS = 4  # halves are summed in float32, so only a few roundings are theirs


def arrays(tree):
    return [np.asarray(leaf) for leaf in ft.tree.leaves(tree)]


def widened(x):
    return x.astype(complex if x.dtype in COMPLEX else float)


def magnitude(values):
    """The size of the largest finite element."""
    with np.errstate(all="ignore"):
        sizes = [np.abs(widened(np.asarray(x))) for x in values]
    return max([size.max(initial=0, where=np.isfinite(size)) for size in sizes], default=0)


def expected(row, operands, dtype):
    """The reference's results, in the dtypes that ours should have."""

    def reference(wide=None):
        given = [x.astype(wide) if wide and x.dtype == dtype else x for x in operands]
        with warnings.catch_warnings(action="ignore"):
            return arrays(row.ref(*given))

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


def _bound(wanted, operands, match):
    if match in ("bits", "equal"):
        return 0.0
    info = ml_dtypes.finfo(wanted.dtype)
    eps, floor = float(info.eps), float(info.smallest_subnormal)
    if match == "ulps":
        size = np.nan_to_num(np.abs(widened(wanted)), posinf=0)
        return (1 if wanted.dtype in HALVES else ULPS) * (eps * size + floor)
    terms = math.sqrt(max([1, *[x.size for x in operands]]))
    ulps = HALF_ULPS if wanted.dtype in HALVES else ULPS * (1 + terms)
    return ulps * (eps * magnitude([wanted, *operands]) + floor)


def assert_matches(found, wanted, operands, match, slack, what):
    """Two trees of results agree in the sense of `match`, which `Row` explains."""
    found, wanted, operands = arrays(found), arrays(wanted), arrays(operands)
    types = [[f"{x.dtype}{list(x.shape)}" for x in results] for results in (found, wanted)]
    assert types[0] == types[1], f"{what}: the types are {types[0]}, not {types[1]}"
    for ours, theirs in zip(found, wanted):
        if ours.tobytes() == theirs.tobytes():
            continue
        with np.errstate(all="ignore"):
            good = ours == theirs
            if ours.dtype in INEXACT:
                a, b = widened(ours), widened(theirs)
                good |= np.isnan(a) & np.isnan(b)
                good |= np.abs(a - b) <= slack * _bound(theirs, operands, match)
                if match in ("bits", "ulps") and ours.dtype not in COMPLEX:
                    good &= (a != 0) | (b != 0) | (np.signbit(a) == np.signbit(b))
        if not good.all():
            at = tuple(np.argwhere(~good)[0].tolist())
            given = [x[at] if x.shape == ours.shape else x for x in operands]
            raise AssertionError(
                f"{what}: {np.sum(~good)} of {good.size} differ; at {at} it is {ours[at]!r}, "
                f"not {theirs[at]!r}, for {given}"
            )
