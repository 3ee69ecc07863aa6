"""Matrices that are laid out from smaller parts."""

import funtensor.numpy as fnp
from funtensor.core.array import Array, ArrayLike
from funtensor.numpy.arguments import with_rank
from funtensor.numpy.promotion import promote

__all__ = ["block_diag", "toeplitz"]


def block_diag(*arrs: ArrayLike) -> Array:
    """The matrices along a diagonal, with zeros elsewhere. A vector is a matrix of one row."""
    given = [with_rank("block_diag", x, 0, 2) for x in arrs or [fnp.zeros(0)]]
    blocks = [fnp.atleast_2d(x) for x in promote("block_diag", *given)]
    rows, before, width = [], 0, sum(x.shape[1] for x in blocks)
    for x in blocks:
        rows.append(fnp.pad(x, [(0, 0), (before, width - before - x.shape[1])]))
        before += x.shape[1]
    return fnp.concatenate(rows)


def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """Constant diagonals [..., m, n], from a first column [..., m] and a first row [..., n].

    The row is the column's conjugate unless given, and its first element is not used.
    """
    column = with_rank("toeplitz", c, 1)
    row = column.conj() if r is None else with_rank("toeplitz", r, 1)
    batch = fnp.broadcast_shapes(column.shape[:-1], row.shape[:-1])
    parts = [fnp.broadcast_to(x, (*batch, x.shape[-1])) for x in (column, row[..., :0:-1])]
    offsets = fnp.arange(column.shape[-1])[:, None] - fnp.arange(row.shape[-1])
    return fnp.concatenate(parts, -1)[..., offsets]
