"""Sums of exponentials along axes. `funtensor.nn` offers these too."""

import math
from typing import Any

from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.core.errors import located
from funtensor.core.primitive import Builtin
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
from funtensor.primitives import softmax as primitives
from funtensor.primitives.elementwise import scale, stop_gradient
from funtensor.primitives.rules import Dims
from funtensor.primitives.shapes import reduce_sum, unreduced


def _masked(name: str, x: Array, where: ArrayLike | None, other: float) -> Array:
    return x if where is None else ew.where(fitted(name, truth(name, where), x.shape), x, other)


def _peak(x: Array, axes: Dims) -> Array:
    """The maximum. Subtracting it keeps exp in range, and changes no result, so no derivative."""
    return reductions.max(stop_gradient(x), axes, initial=None if x.size else -math.inf)


def _normalized(op: Builtin, x: ArrayLike, axis: Axes, where: Any, excluded: float) -> Array:
    x = inexact(op.name, x)
    axes = reduced_axes(op.name, axis, x.ndim)
    if x.type.kind == "c":
        raise located(TypeError, f"{op.name} takes real numbers, not {x.type}")
    logits = _masked(op.name, widened(x), where, -math.inf)
    return narrowed(_masked(op.name, op(logits, axes=axes), where, excluded), x) if x.size else x


def softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """exp(x) over its sum along an axis. What `where` excludes takes no part, and gives 0.

    A row that holds +inf, or only -inf, has no answer and gives NaN.
    """
    return _normalized(primitives.softmax, x, axis, where, 0)


def log_softmax(x: ArrayLike, axis: Axes = -1, where: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax`, without its underflow. What `where` excludes gives -inf."""
    return _normalized(primitives.log_softmax, x, axis, where, -math.inf)


def _weighted_total(x: Array, b: Array | None, axes: Dims) -> tuple[Array, Array]:
    """The sum of b * exp(x - peak), and that peak."""
    peak = _peak(x.real if b is None else ew.where(b == 0, -math.inf, x.real), axes)
    peak = ew.where(ew.isfinite(peak), peak, 0)
    terms = ew.exp(x - unreduced(peak, x.shape, axes))
    if b is not None:
        terms = scale(widened(b), terms)  # a weight of zero removes even an infinite term
    return reduce_sum(terms, axes=axes), peak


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
    if b is None and x.type.kind == "f" and x.size:
        logarithm = primitives.logsumexp(x, axes=axes)
        # This has the sum's sign: 0 if every term is, NaN if one is, and otherwise 1.
        total = ew.where(ew.isfinite(logarithm), 1, ew.exp(logarithm)) if return_sign else logarithm
    else:
        total, peak = _weighted_total(x, b, axes)
        logarithm = ew.log(abs(total) if return_sign else total) + peak
    results = [logarithm, ew.sign(total)] if return_sign else [logarithm]
    results = [kept(narrowed(v, model), x.shape, axes, keepdims) for v in results]
    return tuple(results) if return_sign else results[0]
