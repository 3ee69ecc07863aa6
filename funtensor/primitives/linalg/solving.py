"""Linear systems: triangular ones, LU and the solve that stands on it, and Cholesky."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.ir import Atom, Var
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import nonlinear, stop_gradient
from funtensor.primitives.indexing import gather
from funtensor.primitives.linalg import kernels, unrolled
from funtensor.primitives.linalg.matrices import (
    adjoint,
    columns,
    from_lower,
    identity_like,
    lower_part,
    matrix_type,
    offsets,
    only,
    rows,
    stacked,
    upper_part,
)
from funtensor.primitives.rules import Tangent, require
from funtensor.primitives.shapes import all_mapped, inverse, reshaped, stretched, transposed
from funtensor.primitives.slicing import concatenate


def broadcasting(solver: Builtin, *operands: Array, **params: Any) -> Array:
    """Apply a solver to a matrix, what is known of it, and a right side whose stack broadcasts.

    Right sides that share a matrix become more columns, so that no matrix is repeated.
    """
    *known, b = operands
    own = known[0].shape[:-2]
    if own == b.shape[:-2]:
        return solver(*operands, **params)
    batch, (n, count) = np.broadcast_shapes(own, b.shape[:-2]), b.shape[-2:]
    aligned = (1,) * (len(batch) - len(own)) + own
    shared = [axis for axis, size in enumerate(aligned) if size == 1]
    kept = [axis for axis, size in enumerate(aligned) if size != 1]
    stack = tuple([batch[axis] for axis in kept])
    order = [*kept, len(batch), *shared, len(batch) + 1]
    b = transposed(stretched(b, (*batch, n, count)), order)
    wide = reshaped(b, (*stack, n, math.prod(b.shape[len(kept) + 1 :])))
    x = solver(*[reshaped(m, stack + m.shape[len(own) :]) for m in known], wide, **params)
    return transposed(reshaped(x, b.shape), inverse(order))


def _solver(name: str, *definition: Any, part: Any, flipped: Any, **rules: Any) -> Builtin:
    """A primitive `(a, *known, b) -> x` with `part(a) @ x == b`. `flipped` is its transpose."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
        x, da, db = primitive(*primals, **params), tangents[0], tangents[-1]
        if da is not None:
            moved = part(da, **params) @ x
            db = -moved if db is None else db - moved
        return x, primitive(*primals[:-1], db, **params)

    def transpose(cotangent: Array, *operands: Atom, **params: Any) -> list[Tangent]:
        if any(isinstance(x, Var) for x in operands[:-1]):
            raise nonlinear(name)
        return [*[None] * len(operands[1:]), flipped(*operands[:-1], cotangent, **params)]

    def batch(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Array:
        stacks = all_mapped(operands, mapped) if any(mapped[:-1]) else operands
        return broadcasting(primitive, *stacks, **params)

    primitive = Builtin(name, *definition, jvp=jvp, transpose=transpose, batch=batch, **rules)
    primitive.spreads_nan = True
    return primitive


# substitute(a, b, lower, unit): solve with one triangle of a, with ones on its diagonal if `unit`.
substitute: Builtin = _solver(
    "substitute",
    lambda a, b, lower, unit: matrix_type("substitute", a, b).with_shape(b.shape),
    kernels.substitute,
    expand=unrolled.substitute,
    part=lambda a, lower, unit: (lower_part if lower else upper_part)(a, diagonal=not unit),
    flipped=lambda a, b, lower, unit: substitute(a.mT, b, lower=not lower, unit=unit),
)


def over_upper(b: Array, a: Array) -> Array:
    """b times the inverse of the upper triangle of a."""
    return substitute(a.mT, b.mT, lower=True, unit=False).mT


def _lu_type(a: ArrayType) -> list[ArrayType]:
    factors = matrix_type("lu", a, square=False)
    return [factors, ArrayType((*a.shape[:-2], min(a.shape[-2:])), dtypes.int64)]


def triangles(factors: Array) -> tuple[Array, Array]:
    """L [..., m, k] and U [..., k, n], from the one matrix that holds both."""
    k = min(factors.shape[-2:])
    left = columns(factors, k)
    return lower_part(left, diagonal=False) + identity_like(left), upper_part(rows(factors, k))


def reordered(a: Array, order: Array) -> Array:
    return gather(a, order, batch=a.ndim - 2)


def _lu_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    """With F = L⁻¹ dA U⁻¹ on the leading square, dL is L times its lower part, and dU alike."""
    factors, pivots = lu.bind(primals, {})
    (m, n), k = factors.shape[-2:], pivots.shape[-1]
    da = reordered(tangents[0], row_order(pivots, size=m))
    lower, upper = triangles(factors)
    left, right = rows(lower, k), columns(upper, k)
    top = substitute(left, rows(da, k), lower=True, unit=True)
    inner = over_upper(columns(top, k), right)
    below, above = lower_part(inner, diagonal=False), upper_part(inner)
    tangent = left @ below + above @ right
    if n > k:
        rest = columns(top, k, n) - below @ columns(upper, k, n)
        tangent = concatenate(tangent, rest, axis=da.ndim - 1)
    if m > k:
        rest = over_upper(rows(da, k, m), right) - rows(lower, k, m) @ above
        tangent = concatenate(tangent, rest, axis=da.ndim - 2)
    return [factors, pivots], [tangent, None]


# lu(a) -> factors, pivots: LAPACK's layout, in which row k was exchanged with row pivots[k].
# A pivot that cancelled to less than the rounding error of its terms is exactly zero: otherwise
# whether a matrix is singular would hang on which multiplications were fused.
lu = stacked("lu", _lu_type, kernels.lu, jvp=_lu_jvp, expand=unrolled.lu, multiple_results=True)


def _order_type(pivots: ArrayType, size: int) -> ArrayType:
    fits = pivots.dtype == dtypes.int64 and pivots.ndim > 0 and pivots.shape[-1] <= size
    require(fits, "row_order", f"expected at most {size} int64 pivots", pivots)
    return ArrayType((*pivots.shape[:-1], size), dtypes.int64)


# row_order(pivots, size): which row ends in each place.
row_order = stacked("row_order", _order_type, kernels.row_order, expand=unrolled.row_order)


def _solve_type(
    a: ArrayType, factors: ArrayType, pivots: ArrayType, b: ArrayType, transposed: bool
) -> ArrayType:
    fits = all(map(ArrayType.matches, _lu_type(a), (factors, pivots)))
    require(fits, "solve", "the factors are not those of the matrix", a, factors, pivots)
    return matrix_type("solve", a, b).with_shape(b.shape)


# solve(a, *factored(a), b, transposed). Only the derivative reads `a`; it reuses the factors.
solve: Builtin = _solver(
    "solve",
    _solve_type,
    kernels.solve,
    expand=unrolled.solve,
    part=lambda a, transposed: a.mT if transposed else a,
    flipped=lambda *operands, transposed: solve(*operands, transposed=not transposed),
)


def factored(a: Array) -> list[Array]:
    return lu.bind([stop_gradient(a)], {})


def inverted(a: Array, factors: Array, pivots: Array) -> Array:
    return solve(a, factors, pivots, identity_like(a), transposed=False)


def _cholesky_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    factor = cholesky(*primals)
    half = substitute(factor, from_lower(tangents[0]), lower=True, unit=False)
    inner = substitute(factor, adjoint(half), lower=True, unit=False)
    return factor, lower_part(factor @ (lower_part(inner) - only(offsets(inner) == 0, inner * 0.5)))


# cholesky(a): the lower factor, from the lower triangle.
cholesky: Builtin = stacked(
    "cholesky",
    lambda a: matrix_type("cholesky", a),
    kernels.cholesky,
    jvp=_cholesky_jvp,
    expand=unrolled.cholesky,
)
