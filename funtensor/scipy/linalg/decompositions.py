"""LU as three matrices, and SciPy's forms of QR, eigh and the SVD."""

from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import ArrayLike
from funtensor.numpy import linalg
from funtensor.numpy.arguments import one_of
from funtensor.numpy.creation import arange
from funtensor.numpy.linalg.arguments import Problem, System
from funtensor.numpy.shapes import broadcast_arrays
from funtensor.primitives.linalg import solving
from funtensor.primitives.linalg.matrices import adjoint, as_column, as_row, from_lower
from funtensor.primitives.ordering import argsort
from funtensor.scipy.linalg.systems import cholesky, solve_triangular

__all__ = ["eigh", "lu", "qr", "svd"]


def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """P [..., m, m], L [..., m, k] and U [..., k, n] with P @ L @ U == a; or P @ L and U."""
    problem = Problem("lu", a)
    factors, pivots = solving.lu.bind([problem.a], {})
    lower, upper = map(problem.result, solving.triangles(factors))
    order = solving.row_order(pivots, size=factors.shape[-2])
    if permute_l:
        return solving.reordered(lower, argsort(order)), upper
    permutation = as_column(arange(order.shape[-1])) == as_row(order)
    return permutation.astype(dtypes.real_of(lower.dtype)), lower, upper


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    """(Q, R) with a square Q, or in mode "economic" a thin one. Mode "r" gives (R,)."""
    one_of("qr", "mode", mode, ("full", "economic", "r"))
    one_of("qr", "pivoting", pivoting, (False,))
    q, r = linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """Ascending w and columns v with a @ v == w * (b @ v), reading one triangle of each matrix.

    b is positive definite, and the identity unless given. The vectors are orthonormal under it.
    """
    one_of("eigh", "eigvals", eigvals, (None,))
    one_of("eigh", "type", type, (1,))
    if b is None:
        triangle = "L" if lower else "U"
        return linalg.eigvalsh(a, triangle) if eigvals_only else linalg.eigh(a, triangle)
    system = System("eigh", a, b)
    x, metric = (v if lower else adjoint(v) for v in (system.a, system.b))
    factor, x = broadcast_arrays(cholesky(metric, lower=True), from_lower(x))
    x = solve_triangular(factor, adjoint(solve_triangular(factor, x, lower=True)), lower=True)
    if eigvals_only:
        return system.result(linalg.eigvalsh(x))
    w, v = linalg.eigh(x)
    return system.result(w), system.result(solve_triangular(factor, v, "C", lower=True))


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """`funtensor.numpy.linalg.svd`."""
    one_of("svd", "lapack_driver", lapack_driver, ("gesdd",))
    return linalg.svd(a, full_matrices, compute_uv)
