"""Solving with a matrix or its factors. A b with one axis fewer than a is a stack of vectors."""

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy import linalg
from funtensor.numpy.arguments import one_of, operand
from funtensor.numpy.elementwise import where
from funtensor.numpy.linalg.arguments import MatrixShapeError, Problem, System
from funtensor.numpy.linalg.systems import solved
from funtensor.numpy.promotion import common_shape
from funtensor.primitives.checks import ensure
from funtensor.primitives.linalg import solving
from funtensor.primitives.linalg.matrices import adjoint, from_lower, offsets
from funtensor.primitives.linalg.solving import broadcasting, reordered, row_order, substitute
from funtensor.primitives.ordering import argsort
from funtensor.primitives.shapes import stretched

__all__ = ["cho_factor", "cho_solve", "cholesky", "det", "inv", "lu_factor", "lu_solve", "solve"]
__all__ += ["solve_triangular"]

_TRANS = (0, 1, 2, "N", "T", "C")


def _triangular(a: Array, b: Array, lower: bool, unit: bool = False) -> Array:
    return broadcasting(substitute, a, b, lower=bool(lower), unit=bool(unit))


def _operator(name: str, a: Array, trans: int | str) -> tuple[Array, bool]:
    """The matrix that `trans` names, and whether its triangles have changed places."""
    one_of(name, "trans", trans, _TRANS)
    how = _TRANS.index(trans) % 3
    return (a, False) if how == 0 else (a.mT if how == 1 else adjoint(a), True)


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: None = None,
    check_finite: bool = True,
) -> Array:
    """The x with a @ x == b, reading one triangle of a [..., n, n]. NaN if that is singular.

    `trans` of 1 or "T" solves with the transpose of a, and 2 or "C" with its adjoint.
    """
    one_of("solve_triangular", "debug", debug, (None, False))
    system = System("solve_triangular", a, b, stacked_vectors=True)
    matrix, flipped = _operator("solve_triangular", system.a, trans)
    return system.solution(_triangular(matrix, system.b, bool(lower) != flipped, unit_diagonal))


def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper U with Uᴴ @ U == a, or the lower Uᴴ, from the same triangle of a [..., n, n]."""
    return linalg.cholesky(a, upper=not lower, symmetrize_input=False)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """`cholesky` and `lower`, as `cho_solve` takes them."""
    return cholesky(a, lower), lower


def _by_cholesky(factor: Array, b: Array, lower: bool) -> Array:
    left, right = (factor, adjoint(factor)) if lower else (adjoint(factor), factor)
    return _triangular(right, _triangular(left, b, lower=True), lower=False)


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The x with a @ x == b, given `cho_factor(a)`."""
    factor, lower = c_and_lower
    system = System("cho_solve", factor, b, stacked_vectors=True)
    return system.solution(_by_cholesky(system.a, system.b, lower))


def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]:
    """L and U in one matrix [..., m, n], and the row that each row was exchanged with in turn."""
    problem = Problem("lu_factor", a)
    factors, pivots = solving.lu.bind([problem.a], {})
    return problem.result(factors), pivots.astype(dtypes.int32)


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The x with a @ x == b, given `lu_factor(a)`. `trans` is as for `solve_triangular`."""
    factors, given = lu_and_piv
    system, pivots = (
        System("lu_solve", factors, b, stacked_vectors=True),
        operand("lu_solve", given),
    )
    if pivots.shape != system.a.shape[:-1] or pivots.type.kind not in dtypes.INTEGERS:
        problem = f"{pivots.type} cannot be the pivots of factors of shape {system.a.shape}"
        raise located(MatrixShapeError, f"lu_solve: {problem}")
    n, pivots = pivots.shape[-1], pivots.astype(dtypes.int64)
    ensure(
        (pivots >= 0) & (pivots < n), IndexError, f"lu_solve: pivot {{}} is not below {n}", pivots
    )
    batch = common_shape("lu_solve", [system.a.shape[:-2], system.b.shape[:-2]])
    a, flipped = _operator("lu_solve", system.a, trans)
    order, x = row_order(pivots, size=n), stretched(system.b, (*batch, *system.b.shape[-2:]))
    if not flipped:
        x = reordered(x, stretched(order, (*batch, n)))
    x = _triangular(a, _triangular(a, x, lower=True, unit=not flipped), lower=False, unit=flipped)
    return system.solution(reordered(x, stretched(argsort(order), (*batch, n))) if flipped else x)


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """The x with a @ x == b, for a [..., n, n].

    If `assume_a` is "sym", "her" or "pos" (positive definite), only one triangle is read.
    """
    one_of("solve", "debug", debug, (None, False))
    one_of("solve", "assume_a", assume_a, ("gen", "sym", "her", "pos"))
    system = System("solve", a, b, stacked_vectors=True)
    x = system.a
    if assume_a == "pos":
        return system.solution(_by_cholesky(cholesky(x, lower), system.b, lower))
    if assume_a == "her":
        x = from_lower(x if lower else adjoint(x))
    elif assume_a == "sym":
        x = where(offsets(x) <= 0 if lower else offsets(x) >= 0, x, x.mT)
    return system.solution(solved(x, system.b))


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """`funtensor.numpy.linalg.inv`."""
    return linalg.inv(a)


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """`funtensor.numpy.linalg.det`."""
    return linalg.det(a)
