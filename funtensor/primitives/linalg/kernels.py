"""LU, Cholesky and substitution on stacks of NumPy matrices.

NumPy has no stacked LU or triangular solve. Large matrices go one by one to SciPy's LAPACK;
many small ones go through each step of the algorithm together, with the stack as the last axis.
What takes a namespace `xp` serves a GPU's arrays too.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import DType

# What `numpy.linalg` wraps. These keep float32, and give NaN for one matrix where it would raise.
gufuncs: Any = _umath_linalg

_SMALL = 16  # rows, up to which NumPy's elementwise loops beat one call from Python a matrix
_LARGE = 64  # rows, from which the transposing copies of NumPy's own wrappers are felt


@functools.cache
def routine(name: str, dtype: DType) -> Any:
    from scipy.linalg import get_blas_funcs, get_lapack_funcs

    return (get_blas_funcs if name.startswith("tr") else get_lapack_funcs)(name, dtype=dtype)


def _together(a: NDArray) -> bool:
    n: int = max(a.shape[-2:])
    return n <= _SMALL and math.prod(a.shape[:-2]) > 4 * n


def _stack_last(a: NDArray) -> NDArray:
    return a.reshape(-1, *a.shape[-2:]).transpose(1, 2, 0).copy()


def _stack_first(a: NDArray, batch: tuple[int, ...]) -> NDArray:
    return np.moveaxis(a, -1, 0).reshape(*batch, *a.shape[:-1])


def one_by_one(function: Any, *stacks: NDArray, xp: Any = np) -> list[NDArray]:
    """The results of a function of single matrices, for stacks that are not empty."""
    batch = stacks[0].shape[:-2]
    if not batch:
        return list(function(*stacks))
    results = [function(*each) for each in zip(*[x.reshape(-1, *x.shape[-2:]) for x in stacks])]
    return [xp.array(each).reshape(*batch, *each[0].shape) for each in zip(*results)]


def _diagonal(a: NDArray) -> NDArray:
    return a.diagonal(0, -2, -1)


def eliminate(a: NDArray, xp: Any = np) -> list[NDArray]:
    """LU factors and pivots, a column of the whole stack at a time."""
    work, steps = _stack_last(a), min(a.shape[-2:])
    pivots = xp.empty((steps, work.shape[-1]), np.int64)
    for k in range(steps):
        column = work[k:, k]
        sizes = abs(column.real) + abs(column.imag) if a.dtype.kind == "c" else abs(column)
        pivots[k] = k + sizes.argmax(0)
        at = pivots[k], slice(None), xp.arange(work.shape[-1])
        chosen = work[at]
        work[at] = work[k].T
        work[k] = chosen.T
        column[1:] /= np.where(column[0] == 0, 1, column[0])
        work[k + 1 :, k + 1 :] -= column[1:, None] * work[k, k + 1 :]
    return [_stack_first(work, a.shape[:-2]), _stack_first(pivots, a.shape[:-2])]


def flush_pivots(factors: NDArray) -> None:
    """Zero each pivot that is smaller than the rounding error of the terms taken from it."""
    sizes, eps = abs(_diagonal(factors)), np.finfo(factors.dtype).eps
    n = sizes.shape[-1]
    # Multipliers are below 2 in size, so one pass clears nearly every pivot.
    real = factors.dtype.kind == "f"
    largest = max(factors.max(), -factors.min()) if real else abs(factors).max()
    if sizes.min() >= 2 * n * eps * largest:
        return
    square = abs(factors[..., :n, :n])
    noise = np.einsum("...kj,...jk->...k", eps * np.tril(square, -1), np.triu(square, 1))
    *matrices, k = np.nonzero(sizes < noise)
    factors[(*matrices, k, k)] = 0


def lu(a: NDArray) -> list[NDArray]:
    if not a.size:
        return [a, np.zeros((*a.shape[:-2], min(a.shape[-2:])), np.int64)]
    getrf = routine("getrf", a.dtype)
    factors, pivots = eliminate(a) if _together(a) else one_by_one(lambda x: getrf(x)[:2], a)
    flush_pivots(factors)
    return [factors, pivots.astype(np.int64, copy=False)]


def row_order(pivots: NDArray, size: int) -> NDArray:
    if pivots.ndim == 1:
        places = list(range(size))
        for k, other in enumerate(pivots.tolist()):
            places[k], places[other % size] = places[other % size], places[k]
        return np.array(places, np.int64)
    each = np.arange(math.prod(pivots.shape[:-1]))
    order = np.repeat(np.arange(size, dtype=np.int64)[:, None], len(each), 1)
    for k, others in enumerate(pivots.reshape(len(each), pivots.shape[-1]).T % size):
        order[k], order[others, each] = order[others, each], order[k].copy()
    return _stack_first(order, pivots.shape[:-1])


def _substitute_one(a: NDArray, b: NDArray, lower: bool, unit: bool) -> list[NDArray]:
    """BLAS reads a row-major matrix as its transpose, which is only a matter of flags."""
    flipped = not a.flags.f_contiguous
    a, lower = (a.T, not lower) if flipped else (a, lower)
    if b.shape[1] == 1:
        return [routine("trsv", a.dtype)(a, b[:, 0], 1, 0, lower, flipped, unit)[:, None]]
    return [routine("trsm", a.dtype)(1, a, b.T, 1, lower, not flipped, unit).T]


def _substitute_together(a: NDArray, b: NDArray, lower: bool, unit: bool) -> NDArray:
    matrix, result = _stack_last(a), _stack_last(b)
    matrix, x = (matrix, result) if lower else (matrix[::-1, ::-1], result[::-1])
    for k in range(len(x)):
        if not unit:
            x[k] /= matrix[k, k]
        x[k + 1 :] -= matrix[k + 1 :, k, None] * x[k]
    return _stack_first(result, b.shape[:-2])


def substitute(a: NDArray, b: NDArray, lower: bool, unit: bool) -> NDArray:
    if not b.size:
        return b
    if _together(a) and b.shape[-1] <= _SMALL:
        x = _substitute_together(a, b, lower, unit)
    else:
        (x,) = one_by_one(lambda a, b: _substitute_one(a, b, lower, unit), a, b)
    if not (unit or (sizes := abs(_diagonal(a))).min() > 0):
        x[~(sizes > 0).all(-1)] = np.nan
    return x


def solve(a: NDArray, factors: NDArray, pivots: NDArray, b: NDArray, transposed: bool) -> NDArray:
    if not b.size:
        return b
    order = (*[i[..., None] for i in np.indices(b.shape[:-2], sparse=True)],)
    order += (row_order(pivots, b.shape[-2]),)
    if not transposed:
        return substitute(factors, substitute(factors, b[order], True, True), False, False)
    x = np.empty(b.shape, b.dtype)
    x[order] = substitute(factors.mT, substitute(factors.mT, b, True, False), False, True)
    return x


def _cholesky_one(a: NDArray) -> list[NDArray]:
    factor, failed = routine("potrf", a.dtype)(a.T, lower=False)
    if failed:
        factor[...] = np.nan
    return [factor.T]


def cholesky(a: NDArray) -> NDArray:
    large = a.size and a.shape[-1] >= _LARGE
    return nan_unless_finite(one_by_one(_cholesky_one, a)[0] if large else gufuncs.cholesky_lo(a))


def nan_unless_finite(factor: NDArray) -> NDArray:
    """Spoil, in place, each Cholesky factor that a library let NaN or infinity pass into."""
    if not (finite := np.isfinite(_diagonal(factor))).all():
        factor[~finite.all(-1)] = np.nan
    return factor


def qr(a: NDArray, full: bool) -> list[NDArray]:
    if min(a.shape[-2:]) < _LARGE or not a.size:
        return list(np.linalg.qr(a, "complete" if full else "reduced"))
    import scipy.linalg  # NumPy's would compute float32 in float64

    mode = "full" if full else "economic"
    return one_by_one(lambda x: scipy.linalg.qr(x, mode=mode, check_finite=False), a)


def where_finite(function: Any, a: NDArray) -> list[NDArray]:
    """The results of a stacked function. An iteration on NaN or infinity may never end."""
    finite = np.isfinite(a)
    bad: Any = None if finite.all() else ~finite.all((-2, -1))
    found = function(a if bad is None else np.where(bad[..., None, None], 0, a))
    results = list(found) if isinstance(found, tuple | list) else [found]
    for x in results if bad is not None else ():
        x[bad] = np.nan
    return results


def _finite_cofactors(a: NDArray, xp: Any, linalg: Any) -> NDArray:
    """det(a) inv(a)ᵀ is accurate however nearly singular a is, as the two share their errors."""
    size = linalg.det(a)
    result: NDArray = size[..., None, None] * linalg.inv(a).mT
    lost = (abs(size) < np.finfo(a.dtype).tiny) | ~np.isfinite(result).all((-2, -1))
    if lost.any():
        u, s, vh = linalg.svd_s(a[lost])
        wide = np.where(xp.eye(s.shape[-1], dtype=bool), 1, s[:, None].astype(float))
        others = linalg.det(u @ vh)[:, None] * np.exp(np.log(wide).sum(-1))
        result[lost] = (u.conj() * others[:, None]) @ vh.conj()
    return result


def cofactors(a: NDArray, xp: Any = np, linalg: Any = gufuncs) -> NDArray:
    return where_finite(lambda x: _finite_cofactors(x, xp, linalg), a)[0]
