"""Rank, the pseudo-inverse and least squares, which all drop the smallest singular values.

Their derivatives are taken at constant rank, and do not go through those of the singular
vectors, so they hold where singular values repeat.
"""

from typing import Any

import numpy as np

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy.arguments import fitted, inexact, operand
from funtensor.numpy.elementwise import maximum, minimum, where
from funtensor.numpy.linalg.arguments import Problem, System
from funtensor.numpy.linalg.decompositions import singular
from funtensor.primitives.elementwise import stop_gradient
from funtensor.primitives.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    hermitian_part,
    with_tangent,
)
from funtensor.primitives.rules import Tangent
from funtensor.primitives.shapes import stretched
from funtensor.transforms.derivatives import jvp

__all__ = ["lstsq", "matrix_rank", "pinv"]


def _threshold(name: str, tolerance: Any, s: Array) -> Array:
    return as_column(fitted(name, inexact(name, tolerance).astype(s.dtype), s.shape[:-1]))


def _dropped(name: str, s: Array, rtol: Any, a: Array) -> Array:
    if rtol is None:
        rtol = max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)
    return s <= _threshold(name, rtol, s) * s[..., :1]


def _rank(s: Array, dropped: Array) -> Array:
    return where((s != s).any(-1), -1, (~dropped).sum(-1))


def matrix_rank(
    M: ArrayLike,
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
) -> Array:
    """How many singular values exceed `tol`, or else `rtol` times the largest.

    `rtol` is max(m, n) * eps unless given. A matrix that is not finite has rank -1.
    """
    if rtol is not None and tol is not None:
        raise located(ValueError, "matrix_rank: give rtol or tol, not both")
    if (x := operand("matrix_rank", M)).ndim < 2:
        return (x != 0).any().astype(int)
    a = stop_gradient(Problem("matrix_rank", x, square=hermitian).a)
    (s,) = singular(a, vectors=False, hermitian=hermitian)
    if tol is None:
        dropped = _dropped("matrix_rank", s, rtol, a)
    else:
        dropped = s <= _threshold("matrix_rank", tol, s)
    return _rank(s, dropped)


def _exact_tangent(inverse: Array, a: Array, dropped: Array, da: Array, _: None) -> Array:
    """Golub and Pereyra's formula, which takes what was dropped to be zero."""
    if a.shape[-2] < a.shape[-1]:  # so that only the smaller square is ever formed
        return _exact_tangent(inverse.mT, a.mT, dropped, da.mT, None).mT
    moved = inverse @ da
    outside = adjoint(da - a @ moved)
    turned = adjoint(moved) @ inverse
    return inverse @ adjoint(inverse) @ outside - moved @ inverse + turned - inverse @ a @ turned


def _truncated_tangent(inverse: Array, a: Array, dropped: Array, da: Array, _: None) -> Array:
    """The same, corrected for each pair of a kept value and a dropped one that is not zero."""
    s, u, vh = singular(a, vectors=True)
    mixed = as_row(dropped) != as_column(dropped)
    high = where(mixed, maximum(as_row(s), as_column(s)), 1)
    low = where(mixed, minimum(as_row(s), as_column(s)), 0)
    inner = adjoint(u) @ da @ adjoint(vh)
    even = hermitian_part(inner)
    correction = (even / (high - low) + (inner - even) / (high + low)) * (low / high / high)
    return _exact_tangent(inverse, a, dropped, da, None) + adjoint(vh) @ correction @ adjoint(u)


class _Truncation:
    """The pseudo-inverse, and the two factors `left @ right` that it is the product of."""

    def __init__(self, name: str, a: Array, rtol: Any, hermitian: bool = False) -> None:
        s, u, vh = singular(stop_gradient(a), vectors=True, hermitian=hermitian)
        self.values, self.dropped = s, _dropped(name, s, rtol, a)
        self.left = adjoint(vh) * as_row(where(self.dropped, 0, 1 / s))
        self.right = adjoint(u)
        rule = _exact_tangent if rtol is None else _truncated_tangent
        self.inverse = with_tangent(rule, self.left @ self.right, a, self.dropped)


def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
) -> Array:
    """The pseudo-inverses [..., n, m] of matrices [..., m, n].

    Singular values up to `rtol` (or `rcond`) times the largest are dropped. It is
    max(m, n) * eps unless given.
    """
    if rtol is not None and rcond is not None:
        raise located(ValueError, "pinv: give rtol or rcond, not both")
    problem = Problem("pinv", a, square=hermitian)
    x = hermitian_part(problem.a) if hermitian else problem.a
    rtol = rcond if rtol is None else rtol
    return problem.result(_Truncation("pinv", x, rtol, hermitian).inverse)


def _product_tangent(_: Array, a: Array, b: Array, da: Tangent, db: Tangent) -> Array:
    terms = [x @ y for x, y in ((da, b), (a, db)) if x is not None and y is not None]
    return sum(terms[1:], terms[0])


def _values_tangent(s: Array, a: Array, da: Array) -> Array:
    return jvp(lambda x: singular(x, vectors=False)[0], [a], [da])[1]  # type: ignore[no-any-return]


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: float | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The shortest x that minimises |b - a @ x|, for a [..., m, n] and b [m] or [..., m, k].

    Returns x, the squared residual of each column, the rank and the singular values. `rcond` is
    as for `pinv`. With `numpy_resid` the residuals are empty unless m > n and the rank is n,
    which cannot be traced.
    """
    system = System("lstsq", a, b, square=False)
    a, b = system.a, system.b
    if rcond is not None:
        rcond = where(rcond < 0, float(np.finfo(a.dtype).eps), rcond)  # type: ignore[assignment]
    found = _Truncation("lstsq", a, rcond)
    # Applying the factors in turn is backward stable, and applying their product is not.
    x = found.left @ (found.right @ stop_gradient(b))
    inverse, b = (stretched(v, x.shape[:-2] + v.shape[-2:]) for v in (found.inverse, b))
    x = with_tangent(_product_tangent, x, inverse, b)
    error, rank = b - a @ x, _rank(found.values, found.dropped)
    residuals = (error * error.conj()).real.sum(-2)
    if numpy_resid and (a.shape[-2] <= a.shape[-1] or (rank < a.shape[-1]).any()):
        residuals = residuals[..., :0]
    values = with_tangent(_values_tangent, found.values, a)
    return system.solution(x), system.result(residuals), rank, system.result(values)
