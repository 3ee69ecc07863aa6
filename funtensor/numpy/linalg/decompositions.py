"""Cholesky, QR, eigenvalues and singular values."""

from typing import Any, NamedTuple

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy.arguments import integers, one_of
from funtensor.numpy.elementwise import where
from funtensor.numpy.linalg.arguments import Problem
from funtensor.primitives.linalg import decompositions, solving
from funtensor.primitives.linalg.matrices import (
    adjoint,
    as_row,
    columns,
    from_lower,
    hermitian_part,
    rows,
)
from funtensor.primitives.linalg.refusal import without_derivative
from funtensor.primitives.ordering import order_of, permuted

__all__ = ["EigResult", "EighResult", "QRResult", "SVDResult", "cholesky", "eig", "eigh"]
__all__ += ["eigvals", "eigvalsh", "qr", "svd", "svdvals"]

_NO_VECTORS = (
    "eig: only the eigenvalues have derivatives. Pass the eigenvectors through stop_gradient, "
    "or use eigh if the matrix is Hermitian."
)


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """The lower triangular L with L @ Lᴴ == a, or Lᴴ. NaN if a is not positive definite.

    a [..., n, n] is averaged with its adjoint; without `symmetrize_input`, one triangle is read.
    """
    problem = Problem("cholesky", a, square=True)
    x = hermitian_part(problem.a) if symmetrize_input else problem.a
    return problem.result(solving.cholesky(x.mT).mT if upper else solving.cholesky(x))


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Orthonormal Q [..., m, k] and upper triangular R [..., k, n] with Q @ R == a.

    k is min(m, n), or m in mode "complete". Mode "r" gives R alone.
    """
    one_of("qr", "mode", mode, ("reduced", "complete", "r"))
    problem = Problem("qr", a)
    q, r = map(problem.result, decompositions.qr.bind([problem.a], {"full": mode == "complete"}))
    return r if mode == "r" else QRResult(q, r)


def _hermitian(
    name: str, a: Any, triangle: str | None, average: bool, vectors: bool
) -> list[Array]:
    one_of(name, "UPLO", triangle, (None, "L", "U", "l", "u"))
    problem = Problem(name, a, square=True)
    if triangle is None and average:
        x = hermitian_part(problem.a)
    else:
        x = from_lower(adjoint(problem.a) if triangle in ("U", "u") else problem.a)
    return list(map(problem.result, decompositions.eigh.bind([x], {"vectors": vectors})))


def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues [..., n] of Hermitian matrices, and their vectors as columns.

    a is averaged with its adjoint, unless `UPLO` names the one triangle to read, "L" or "U".
    """
    return EighResult(*_hermitian("eigh", a, UPLO, symmetrize_input, True))


def eigvalsh(a: ArrayLike, UPLO: str | None = None, *, symmetrize_input: bool = True) -> Array:
    """The eigenvalues of `eigh` alone."""
    return _hermitian("eigvalsh", a, UPLO, symmetrize_input, False)[0]


def eig(a: ArrayLike) -> EigResult:
    """The eigenvalues [..., n] of any square matrices, and unit right eigenvectors as columns.

    Both are always complex. Only the eigenvalues have derivatives.
    """
    x = Problem("eig", a, square=True).a
    values, vectors = decompositions.eig.bind([x], {"vectors": True})
    return EigResult(values, without_derivative(vectors, x, _NO_VECTORS))


def eigvals(a: ArrayLike) -> Array:
    """The eigenvalues of `eig` alone."""
    return decompositions.eig.bind([Problem("eigvals", a, square=True).a], {"vectors": False})[0]


def singular(a: Array, vectors: bool, full: bool = False, hermitian: bool = False) -> list[Array]:
    """The singular values, then if asked U and Vᴴ."""
    if not hermitian:
        return decompositions.svd.bind([a], {"vectors": vectors, "full": full})
    values, *basis = decompositions.eigh.bind([hermitian_part(a)], {"vectors": vectors})
    order = order_of(abs(values), descending=True)
    values = permuted(values, order)
    if not vectors:
        return [abs(values)]
    u = solving.reordered(basis[0].mT, order).mT
    return [abs(values), u, adjoint(where(as_row(values) < 0, -u, u))]


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """U, descending S [..., k] and Vh with (U * S) @ Vh == a [..., m, n], where k is min(m, n).

    With `full_matrices`, U and Vh are completed to square matrices. Without `compute_uv`, the
    result is S alone. `subset_by_index=(start, stop)` keeps that range of the k.
    """
    problem = Problem("svd", a, square=hermitian)
    found = singular(problem.a, bool(compute_uv), bool(full_matrices), hermitian)
    s, *vectors = map(problem.result, found)
    if subset_by_index is not None:
        part, k = integers("svd", "subset_by_index", subset_by_index), s.shape[-1]
        whole = vectors and full_matrices
        if len(part) != 2 or not 0 <= part[0] < part[1] <= k or (whole and part != (0, k)):
            problem_text = f"is not a range of the {k} values, or needs full_matrices=False"
            raise located(ValueError, f"svd: subset_by_index={part} {problem_text}")
        if not whole:
            s, vectors = columns(s, *part), [f(x, *part) for f, x in zip((columns, rows), vectors)]
    return SVDResult(vectors[0], s, vectors[1]) if vectors else s


def svdvals(x: ArrayLike, /) -> Array:
    """The descending singular values [..., min(m, n)] of matrices [..., m, n]."""
    problem = Problem("svdvals", x)
    return problem.result(singular(problem.a, vectors=False)[0])
