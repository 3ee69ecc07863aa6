"""Powers and chains of matrices, and the Array API's forms of NumPy's products."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.numpy import matrices, products
from funtensor.numpy.arguments import integer, narrowed, one_axis, operand, widened, with_rank
from funtensor.numpy.linalg.arguments import MatrixShapeError, as_matrices
from funtensor.numpy.linalg.systems import inv
from funtensor.numpy.products import matmul, tensordot, vecdot
from funtensor.numpy.promotion import promote
from funtensor.numpy.shapes import matrix_transpose
from funtensor.primitives.linalg.matrices import identity_like

__all__ = ["cross", "diagonal", "matmul", "matrix_power", "matrix_transpose", "multi_dot"]
__all__ += ["outer", "tensordot", "trace", "vecdot"]


def matrix_power(a: ArrayLike, n: int) -> Array:
    """Matrices [..., m, m] to an integer power, by squaring. A negative one inverts first."""
    given, n = as_matrices("matrix_power", a, square=True), integer("matrix_power", "n", n)
    if n == 0:
        return identity_like(given)
    result = base = widened(given) if n > 0 else inv(widened(given))
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return narrowed(result, given)


def multi_dot(arrays: Sequence[ArrayLike], *, precision: Any = None) -> Array:
    """The product of a chain of matrices, in the cheapest order. Either end may be a vector."""
    if len(arrays) < 2:
        raise located(ValueError, f"multi_dot takes at least two arrays, not {len(arrays)}")
    chain = promote("multi_dot", *arrays)
    shapes = [x.shape for x in chain]
    fits = all(len(s) == 2 for s in shapes[1:-1]) and all(len(s) in (1, 2) for s in shapes)
    if not fits or any(left[-1] != right[0] for left, right in itertools.pairwise(shapes)):
        raise located(MatrixShapeError, f"multi_dot: shapes {shapes} do not form a chain")
    sizes = [math.prod(shapes[0][:-1]), *[s[0] for s in shapes[1:]], math.prod(shapes[-1][1:])]
    best = {(i, i + 1): (0, i) for i in range(len(chain))}  # for each part: its cost, its last cut
    for length in range(2, len(sizes)):
        for i, j in enumerate(range(length, len(sizes))):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        if j == i + 1:
            return widened(chain[i])
        return matmul(product(i, best[i, j][1]), product(best[i, j][1], j), precision=precision)

    return narrowed(product(0, len(chain)), chain[0])


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of 3 elements along an axis."""
    x, y = operand("cross", x1), operand("cross", x2)
    if any(v.shape[one_axis("cross", axis, v.ndim)] != 3 for v in (x, y)):
        raise located(ShapeError, f"cross: axis {axis} of shapes {x.shape} and {y.shape} is not 3")
    return products.cross(x, y, axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The outer product [m, n] of vectors [m] and [n]."""
    return products.outer(with_rank("outer", x1, 1, 1), with_rank("outer", x2, 1, 1))


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A diagonal of each matrix [..., m, n]."""
    return matrices.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of a diagonal of each matrix [..., m, n]."""
    return matrices.trace(x, offset, -2, -1, dtype)
