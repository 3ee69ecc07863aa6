"""Norms of vectors and of matrices, and condition numbers."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.core.dtypes import float64, real_of
from funtensor.core.errors import located
from funtensor.numpy.arguments import doubled, inexact, many_axes, narrowed, one_of, widened
from funtensor.numpy.elementwise import isfinite, isnan, sqrt, where
from funtensor.numpy.joining import stack
from funtensor.numpy.linalg.arguments import MatrixShapeError, Problem, as_matrices
from funtensor.numpy.linalg.decompositions import svdvals
from funtensor.numpy.linalg.systems import inv
from funtensor.numpy.reductions import kept
from funtensor.numpy.shapes import moveaxis
from funtensor.primitives.elementwise import stop_gradient
from funtensor.primitives.lengths import length, rescaling
from funtensor.primitives.rules import Dims, shifted
from funtensor.primitives.shapes import filled, spread

__all__ = ["cond", "matrix_norm", "norm", "vector_norm"]

_MATRIX_ORDERS = (None, "fro", "f", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _euclidean(x: Array, axes: Dims) -> Array:
    if x.type.kind == "c":
        x, axes = stack([x.real, x.imag]), (0, *shifted(axes))
    return length(x, axes=tuple(sorted(axes)))


def joint_norm(parts: Sequence[Array], batch: int = 0) -> Array:
    """The 2-norm of several arrays together, over all but their first axes, in float64."""

    def squares(xs: Iterable[Array]) -> Array:
        terms = [(x * x.conj()).real.sum(tuple(range(batch, x.ndim))) for x in xs]
        return sum(terms, filled(0, (), float64))

    total = squares(map(doubled, parts))
    if all(real_of(x.dtype) != float64 for x in parts):
        return sqrt(total)
    unit = rescaling(total)
    return sqrt(squares(doubled(x) * spread(unit, x.shape) for x in parts)) / unit


def _extreme(sizes: Array, axes: Dims, largest: bool) -> Array:
    empty = not all(sizes.shape[axis] for axis in axes)
    if largest:
        return sizes.max(axes, initial=0 if empty else None)
    return sizes.min(axes, initial=math.inf if empty else None)


def _of_vectors(name: str, x: Array, order: Any, axes: Dims) -> Array:
    if order is not None and not isinstance(order, numbers.Real):
        raise located(ValueError, f"{name}: the order for vectors is a number, not {order!r}")
    if order is None or order == 2:
        return _euclidean(x, axes)
    sizes, power = abs(x), float(order)
    if order in (0, 1):
        return (sizes if order else (x != 0).astype(sizes.dtype)).sum(axes)
    extreme = _extreme(sizes, axes, power > 0)
    if math.isinf(order):
        return extreme
    # In units of the dominant element, no power overflows or underflows.
    unit = stop_gradient(where(isfinite(extreme) & (extreme > 0), extreme, 1))
    return unit * ((sizes / kept(unit, x.shape, axes, True)) ** power).sum(axes) ** (1 / power)


def _of_matrices(name: str, x: Array, order: Any, axes: Dims) -> Array:
    one_of(name, "the order for matrices", order, _MATRIX_ORDERS)
    if order in (None, "fro", "f"):
        return _euclidean(x, axes)
    x = moveaxis(x, axes, (-2, -1))
    if order == "nuc":
        return svdvals(x).sum(-1)
    sizes = svdvals(x) if abs(order) == 2 else abs(x).sum(-2 if abs(order) == 1 else -1)
    return _extreme(sizes, (-1,), order > 0)


def _norm(name: str, measure: Any, x: Array, order: Any, axes: Dims, keepdims: bool) -> Array:
    result = narrowed(measure(name, widened(x), order, axes), x)
    return kept(result, x.shape, axes, keepdims)


def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """sum(|x| ** ord) ** (1 / ord) over some axes, or all. Order 0 counts what is not zero."""
    x = inexact("vector_norm", x)
    return _norm(
        "vector_norm", _of_vectors, x, ord, many_axes("vector_norm", axis, x.ndim), keepdims
    )


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    """A norm of matrices [..., m, n].

    "fro" is the root of the sum of squares and "nuc" the sum of singular values. 1, inf and 2
    are the largest column sum, row sum and singular value; their negatives are the smallest.
    """
    x = inexact("matrix_norm", as_matrices("matrix_norm", x))
    return _norm("matrix_norm", _of_matrices, x, ord, (x.ndim - 2, x.ndim - 1), keepdims)


def norm(
    x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Array:
    """`vector_norm` over one axis, or `matrix_norm` over two. By default, the 2-norm of it all.

    The gradient of the 2-norm at zero is zero.
    """
    x = inexact("norm", x)
    axes = many_axes("norm", axis, x.ndim)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise located(ValueError, f"norm is over one axis or two, not {axes} of shape {x.shape}")
    return _norm("norm", _of_matrices if len(axes) == 2 else _of_vectors, x, ord, axes, keepdims)


def cond(x: ArrayLike, p: float | str | None = None) -> Array:
    """norm(x, p) * norm(inv(x), p), which is infinite if x is singular.

    For p of None, 2 or -2 it is a ratio of singular values, and x need not be square.
    """
    one_of("cond", "p", p, _MATRIX_ORDERS)
    by_values = p in (None, 2, -2)
    problem = Problem("cond", x, square=not by_values)
    a = problem.a
    if 0 in a.shape[-2:]:
        raise located(MatrixShapeError, f"cond is not defined for empty matrices: shape {a.shape}")
    if by_values:
        s = svdvals(a)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = norm(a, p, (-2, -1)) * norm(inv(a), p, (-2, -1))
    return problem.result(where(isnan(ratio) & ~isnan(a).any((-2, -1)), math.inf, ratio))
