"""Functions along an axis: softmax and its kin, standardizing, and one-hot codes."""

from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.core.errors import located
from funtensor.numpy import elementwise as ew
from funtensor.numpy import reductions
from funtensor.numpy.arguments import (
    as_shape,
    dtype_or,
    inexact,
    narrowed,
    one_axis,
    operand,
    widened,
)
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import positions, unreduced
from funtensor.scipy.special.sums import log_softmax, logsumexp, softmax

__all__ = ["log_softmax", "logsumexp", "one_hot", "softmax", "softmin", "standardize"]


def softmin(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """`softmax` of -x."""
    return softmax(-inexact("softmin", x), axis, where)


def standardize(
    x: ArrayLike,
    axis: Axes = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
) -> Array:
    """(x - mean) / sqrt(variance + epsilon), by default with the moments of x along an axis."""
    x = inexact("standardize", x)
    wide = widened(x)
    if mean is None:
        mean = reductions.mean(wide, axis, keepdims=True, where=where)
    offset = wide - mean
    if variance is None:
        variance = reductions.mean(offset**2, axis, keepdims=True, where=where)
    return narrowed(offset / ew.sqrt(ew.add(variance, epsilon)), x)


def one_hot(x: ArrayLike, num_classes: int, *, dtype: Any = None, axis: int = -1) -> Array:
    """A new axis of `num_classes` zeros, with a one at each id. An id out of range has none.

    >>> one_hot(1, 3).tolist()
    [0.0, 1.0, 0.0]
    """
    ids = operand("one_hot", x)
    if ids.type.kind not in dtypes.BITS:
        raise located(TypeError, f"one_hot takes integer ids, not {ids.type}")
    axis = one_axis("one_hot", axis, ids.ndim + 1)
    shape = (*ids.shape[:axis], *as_shape("one_hot", num_classes), *ids.shape[axis:])
    hot = unreduced(converted(ids, dtypes.int64), shape, (axis,)) == positions(shape, axis)
    return converted(hot, dtype_or(dtype, float))
