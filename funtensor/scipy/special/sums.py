"""Sums of exponentials along axes. `funtensor.nn` offers these too."""

import math
from typing import Any

from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.numpy import elementwise as ew
from funtensor.numpy import reductions
from funtensor.numpy.arguments import (
    fitted,
    inexact,
    narrowed,
    truth,
    widened,
)
from funtensor.numpy.promotion import promote
from funtensor.numpy.reductions import kept, reduced_axes
from funtensor.numpy.shapes import broadcast_arrays
from funtensor.primitives.elementwise import scale, stop_gradient
from funtensor.primitives.rules import Dims
from funtensor.primitives.shapes import reduce_sum, unreduced


def _masked(name: str, x: Array, where: ArrayLike | None, other: float) -> Array:
    return x if where is None else ew.where(fitted(name, truth(name, where), x.shape), x, other)


def _peak(x: Array, axes: Dims) -> Array:
    """The maximum. Subtracting it keeps exp in range, and changes no result, so no derivative."""
    return reductions.max(stop_gradient(x), axes, initial=None if x.size else -math.inf)


def _shifted(name: str, x: Array, axis: Axes, where: ArrayLike | None) -> tuple[Array, Dims]:
    axes = reduced_axes(name, axis, x.ndim)
    x = _masked(name, widened(x), where, -math.inf)
    return x - unreduced(_peak(x, axes), x.shape, axes), axes


def softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """exp(x) over its sum along an axis. What `where` excludes takes no part, and gives 0.

    A row that holds +inf, or only -inf, has no answer and gives NaN.
    """
    x = inexact("softmax", x)
    shifted, axes = _shifted("softmax", x, axis, where)
    weights = ew.exp(shifted)
    result = weights / unreduced(reduce_sum(weights, axes=axes), x.shape, axes)
    return narrowed(_masked("softmax", result, where, 0), x)


def log_softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax`, without its underflow. What `where` excludes gives -inf."""
    x = inexact("log_softmax", x)
    shifted, axes = _shifted("log_softmax", x, axis, where)
    result = shifted - unreduced(ew.log(reduce_sum(ew.exp(shifted), axes=axes)), x.shape, axes)
    return narrowed(_masked("log_softmax", result, where, -math.inf), x)


def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """log(sum(b * exp(a))) along some axes, without overflow.

    With `return_sign` it is a pair: the logarithm of the sum's magnitude, and the sum's sign.
    """
    if b is None:
        model = inexact("logsumexp", a)
    else:
        model, b = broadcast_arrays(*promote("logsumexp", a, b, inexact=True))
    axes = reduced_axes("logsumexp", axis, model.ndim)
    x = _masked("logsumexp", widened(model), where, -math.inf)
    peak = _peak(x.real if b is None else ew.where(b == 0, -math.inf, x.real), axes)
    peak = ew.where(ew.isfinite(peak), peak, 0)
    terms = ew.exp(x - unreduced(peak, x.shape, axes))
    if isinstance(b, Array):
        terms = scale(widened(b), terms)  # a weight of zero removes even an infinite term
    total = reduce_sum(terms, axes=axes)
    results = [ew.log(abs(total)) + peak, ew.sign(total)] if return_sign else [ew.log(total) + peak]
    results = [kept(narrowed(v, model), x.shape, axes, keepdims) for v in results]
    return tuple(results) if return_sign else results[0]
