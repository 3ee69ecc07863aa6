"""Lengths of vectors, and the angles and distances between them."""

import funtensor.numpy as fnp
from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.numpy.arguments import inexact, narrowed, widened
from funtensor.numpy.promotion import promote

__all__ = ["cosine_similarity", "normalize", "pairwise_distance"]


def normalize(x: ArrayLike, p: float = 2, axis: Axes = -1, eps: float = 1e-12) -> Array:
    """`x / max(norm(x), eps)`, with the p-norm along an axis."""
    x = inexact("normalize", x)
    wide = widened(x)
    length = fnp.linalg.vector_norm(wide, axis=axis, keepdims=True, ord=p)
    return narrowed(wide / fnp.maximum(length, eps), x)


def cosine_similarity(x: ArrayLike, y: ArrayLike, axis: int = -1, eps: float = 1e-8) -> Array:
    """The cosine of the angle between vectors along an axis. The other axes broadcast."""
    x, y = fnp.broadcast_arrays(*promote("cosine_similarity", x, y, inexact=True))
    u, v = (normalize(widened(side), 2, axis, eps) for side in (x, y))
    return narrowed((u * v).sum(axis), x)


def pairwise_distance(
    x: ArrayLike, y: ArrayLike, p: float = 2, eps: float = 1e-6, keepdims: bool = False
) -> Array:
    """The p-norm of `x - y + eps` along the last axis. The other axes broadcast."""
    x, y = promote("pairwise_distance", x, y, inexact=True)
    return fnp.linalg.vector_norm(x - y + eps, axis=-1, keepdims=keepdims, ord=p)
