"""The matrix of cofactors: the gradient of the determinant, smooth at singular matrices too."""

import functools
from collections.abc import Sequence

from funtensor.core.array import Array
from funtensor.core.primitive import Builtin
from funtensor.primitives.cumulative import cumulative, delayed
from funtensor.primitives.elementwise import like, select
from funtensor.primitives.linalg import kernels, unrolled
from funtensor.primitives.linalg.decompositions import svd
from funtensor.primitives.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    diagonal_of,
    matrix_type,
    offsets,
    stacked,
)
from funtensor.primitives.rules import Dims
from funtensor.primitives.shapes import filled, stretched

_BY_MINORS = 4  # rows, up to which the polynomial itself is the cheapest


def _by_minors(a: Array) -> Array:
    grid, every = unrolled.elements(a), tuple(range(a.shape[-1]))

    def without(indices: Dims, k: int) -> Dims:
        return indices[:k] + indices[k + 1 :]

    @functools.cache
    def minor(rows: Dims, columns: Dims) -> Array:
        if len(rows) == 1:
            return grid[rows[0]][columns[0]]
        total, *rest = [
            grid[rows[0]][j] * minor(rows[1:], without(columns, k)) for k, j in enumerate(columns)
        ]
        for k, term in enumerate(rest):
            total = total + term if k % 2 else total - term
        return total

    minors = [[minor(without(every, i), without(every, j)) for j in every] for i in every]
    signed = [[-x if (i + j) % 2 else x for j, x in enumerate(row)] for i, row in enumerate(minors)]
    return unrolled.assembled(signed, a.shape)


def _products_of_others(x: Array) -> Array:
    last = x.ndim - 1
    before, after = (
        cumulative(delayed(x, last, 1, reverse), axis=last, combine="multiply", reverse=reverse)
        for reverse in (False, True)
    )
    return before * after


def _cofactors_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """Between its singular vectors a matrix is diagonal, and there no division is needed."""
    s, u, vh = svd.bind(primals, {"vectors": True, "full": False})
    on_diagonal = stretched(offsets(u) == 0, u.shape)
    pairs = _products_of_others(select(on_diagonal, like(s, 1), stretched(as_row(s), u.shape)))
    pairs = select(on_diagonal, like(s, 0), pairs)  # [i, j]: of all the values but those two
    inner = adjoint(u) @ tangents[0] @ adjoint(vh)
    diagonal = stretched(pairs @ as_column(diagonal_of(inner)), u.shape)
    turned = u.conj() @ select(on_diagonal, diagonal, -(pairs * inner.mT)) @ vh.conj()
    rotation = u @ vh  # unitary, so the cofactors are its conjugate times its determinant
    phase = (_cofactors(rotation) * rotation).sum((-2, -1), keepdims=True) / s.shape[-1]
    return _cofactors(*primals), turned * phase


_cofactors: Builtin = stacked(
    "cofactors",
    lambda a: matrix_type("cofactors", a),
    kernels.cofactors,
    jvp=_cofactors_jvp,
)


def cofactors(a: Array) -> Array:
    if a.shape[-1] <= 1:
        return filled(1, a.shape, a.dtype)
    return _by_minors(a) if a.shape[-1] <= _BY_MINORS else _cofactors(a)
