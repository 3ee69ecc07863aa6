"""QR, and the eigenvalue and singular value decompositions.

A tangent that does not exist, such as that of a vector whose value is repeated, is NaN. The NaN
enters through `scale`, so it spoils only what depends on that vector, in either mode.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import converted, like, scale, select, stop_gradient
from funtensor.primitives.linalg import kernels
from funtensor.primitives.linalg.kernels import gufuncs, where_finite
from funtensor.primitives.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    diagonal_of,
    from_lower,
    hermitian_part,
    lower_part,
    matrix_type,
    offsets,
    only,
    rows,
    stacked,
    upper_part,
    with_tangent,
)
from funtensor.primitives.linalg.solving import factored, over_upper, solve
from funtensor.primitives.rules import Tangent
from funtensor.primitives.shapes import stretched
from funtensor.primitives.slicing import concatenate, embed, whole

_TIE = 8  # rounding errors of the largest value, within which two values count as one


def _over(x: Array, divisors: Array, values: Array, at_zero: float = math.nan) -> Array:
    """x / divisors, with `at_zero` for the inverse of one that is noise beside the `values`."""
    noise = _TIE * float(np.finfo(values.dtype).eps) * abs(values).max(-1, initial=0)
    zero = abs(divisors) <= as_column(as_column(noise))
    inverse = select(zero, like(divisors, at_zero), 1 / divisors)
    return scale(x, stretched(converted(inverse, x.dtype), x.shape))


def _off_diagonal(a: Array) -> Array:
    return only(offsets(a) != 0, a)


def _over_gaps(x: Array, values: Array, at_tie: float = math.nan) -> Array:
    """x[i, j] / (values[j] - values[i]), and zero on the diagonal."""
    return _off_diagonal(_over(x, as_row(values) - as_column(values), values, at_tie))


def _paired(left: Array, right: Array) -> Array:
    """The real part of the product of each column of `left` with the same one of `right`."""
    return scale(right, left.conj()).real.sum(-2)


def _completed(basis: Array, tangent: Array) -> Array:
    """The tangent of an orthonormal basis, given that of its first columns.

    These fix one more column. Among several, LAPACK's choice is arbitrary.
    """
    k, n = tangent.shape[-1], basis.shape[-1]
    if k == n:
        return tangent
    # Arbitrary columns are held still, or their NaN would reach second derivatives of the others.
    others = columns(basis if n == k + 1 else stop_gradient(basis), k, n)
    rest = -(columns(basis, k) @ (adjoint(tangent) @ others))
    rest = rest if n == k + 1 else scale(rest, like(rest, math.nan))
    return concatenate(tangent, rest, axis=basis.ndim - 1)


# qr(a, full) -> q, r


def _qr_type(a: ArrayType, full: bool) -> list[ArrayType]:
    *batch, m, n = (a := matrix_type("qr", a, square=False)).shape
    k = m if full else min(m, n)
    return [a.with_shape((*batch, m, k)), a.with_shape((*batch, k, n))]


def _qr_jvp(primals: Sequence[Array], tangents: Sequence[Array], full: bool) -> Any:
    results, (da,) = qr.bind(primals, {"full": full}), tangents
    k = min(da.shape[-2:])
    q, r = columns(results[0], k), rows(results[1], k)
    moved = over_upper(columns(da, k), columns(r, k))
    inner = adjoint(q) @ moved
    below = lower_part(inner, diagonal=False)
    turn = below - adjoint(below)  # qᴴ dq
    if da.type.kind == "c":  # the diagonal of r stays real
        turn = turn + only(offsets(inner) == 0, inner - inner.real)
    dq = moved + q @ (turn - inner)
    dr = upper_part(adjoint(q) @ da - turn @ r)
    if r.shape != results[1].shape:
        dr = embed(dr, shape=results[1].shape, windows=(whole(r.shape),))
    return results, [_completed(results[0], dq), dr]


qr = stacked(
    "qr",
    _qr_type,
    lambda a, full: where_finite(lambda x: kernels.qr(x, full), a),
    jvp=_qr_jvp,
    multiple_results=True,
)


# eigh(a, vectors) -> ascending values, and the vectors if asked. It reads the lower triangle.


def _eigh_type(a: ArrayType, vectors: bool) -> list[ArrayType]:
    a = matrix_type("eigh", a)
    return [ArrayType(a.shape[:-1], dtypes.real_of(a.dtype)), *[a] * vectors]


def _steady_eigenvectors(_: Array, a: Array, w: Array, v: Array, da: Array, *others: Any) -> Array:
    return v @ _over_gaps(adjoint(v) @ from_lower(da) @ v, w, at_tie=0)


def _eigh_jvp(primals: Sequence[Array], tangents: Sequence[Array], vectors: bool) -> Any:
    w, v = eigh.bind(primals, {"vectors": True})
    # In a second derivative, a product would spread the NaN of tied vectors to every value. So
    # the factor inside the product is given a finite tangent, and the other keeps the NaN.
    moved = from_lower(tangents[0]) @ with_tangent(_steady_eigenvectors, v, *primals, w, v)
    if not vectors:
        return [w], [_paired(v, moved)]
    return [w, v], [_paired(v, moved), v @ _over_gaps(adjoint(v) @ moved, w)]


eigh = stacked(
    "eigh",
    _eigh_type,
    lambda a, vectors: where_finite(gufuncs.eigh_lo if vectors else gufuncs.eigvalsh_lo, a),
    jvp=_eigh_jvp,
    multiple_results=True,
)


# svd(a, vectors, full) -> descending values, and if asked u and vᴴ.


def _svd_type(a: ArrayType, vectors: bool, full: bool) -> list[ArrayType]:
    *batch, m, n = (a := matrix_type("svd", a, square=False)).shape
    k = min(m, n)
    shapes = [(*batch, m, m if full else k), (*batch, n if full else k, n)] * vectors
    return [ArrayType((*batch, k), dtypes.real_of(a.dtype)), *map(a.with_shape, shapes)]


def _svd(a: NDArray, vectors: bool, full: bool) -> list[NDArray]:
    if not vectors:
        return where_finite(gufuncs.svd, a)
    u, s, vh = where_finite(gufuncs.svd_f if full else gufuncs.svd_s, a)
    return [s, u, vh]


def _turns(inner: Array, s: Array, at_tie: float = math.nan) -> tuple[Array, Array]:
    """uᴴ du and vᴴ dv, from uᴴ da v. Any change of a pair's complex phase goes to u."""
    even = hermitian_part(inner)
    odd = _over(inner - even, as_row(s) + as_column(s), s, at_tie)
    together, apart = _over_gaps(even, s, at_tie), _off_diagonal(odd)
    return together + (2 * odd - apart if inner.type.kind == "c" else apart), together - apart


def _steady_right_vectors(
    _: Array, a: Array, s: Array, u: Array, v: Array, da: Array, *others: Any
) -> Array:
    return v @ _turns(adjoint(u) @ da @ v, s, at_tie=0)[1]


def _tall_svd_tangents(
    a: Array, da: Array, s: Array, basis: Array, v: Array, vectors: bool
) -> list[Array]:
    u = columns(basis, s.shape[-1])
    moved = da @ with_tangent(_steady_right_vectors, v, a, s, u, v)  # as for eigh
    if not vectors:
        return [_paired(u, moved)]
    inner = adjoint(u) @ moved
    left, right = _turns(inner, s)
    du = u @ left
    if a.shape[-2] > a.shape[-1]:
        du = du + _over(moved - u @ inner, as_row(s), s)
    return [_paired(u, moved), _completed(basis, du), v @ right]


def _svd_jvp(primals: Sequence[Array], tangents: Sequence[Array], vectors: bool, full: bool) -> Any:
    (a,), (da,) = primals, tangents
    s, u, vh = results = svd.bind(primals, {"vectors": True, "full": full and vectors})
    if a.shape[-2] >= a.shape[-1]:
        ds, *turned = _tall_svd_tangents(a, da, s, u, adjoint(vh), vectors)
    else:
        ds, *turned = _tall_svd_tangents(adjoint(a), adjoint(da), s, adjoint(vh), u, vectors)
        turned.reverse()
    return (results, [ds, turned[0], adjoint(turned[1])]) if vectors else ([s], [ds])


svd = stacked("svd", _svd_type, _svd, jvp=_svd_jvp, multiple_results=True)


# eig(a, vectors) -> complex values, and the vectors if asked. The tangent of a vector ignores
# how it is normalised: it is only good for the higher derivatives of the values.


def _eig_type(a: ArrayType, vectors: bool) -> list[ArrayType]:
    dtype = dtypes.complex_of(matrix_type("eig", a).dtype)
    return [ArrayType(a.shape[:-1], dtype), *[ArrayType(a.shape, dtype)] * vectors]


def _eig(a: NDArray, vectors: bool) -> list[NDArray]:
    results = where_finite(gufuncs.eig if vectors else gufuncs.eigvals, a)
    return [x.astype(dtypes.complex_of(a.dtype), copy=False) for x in results]


def _eig_jvp(
    primals: Sequence[Array], tangents: Sequence[Array], vectors: bool
) -> tuple[list[Array], list[Tangent]]:
    w, v = eig.bind(primals, {"vectors": True})
    inner = solve(v, *factored(v), tangents[0] @ v, transposed=False)
    if not vectors:
        return [w], [diagonal_of(inner)]
    return [w, v], [diagonal_of(inner), v @ _over_gaps(inner, w)]


eig = stacked("eig", _eig_type, _eig, jvp=_eig_jvp, multiple_results=True)
