"""Reductions of `vmap(grad(loss))`, written as a user would write them."""

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

import funtensor.numpy as fnp
from funtensor import tree
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.trace import Tracer
from funtensor.numpy.arguments import widened
from funtensor.numpy.linalg.norms import joint_norm
from funtensor.primitives.checks import ensure
from funtensor.primitives.lengths import rescaling
from funtensor.transforms.derivatives import grad
from funtensor.transforms.vmap import vmap
from funtensor.tree_util import keystr

Loss = Callable[..., Any]


def grads(loss: Loss) -> Callable[..., Any]:
    """The gradient for each of n examples: a tree like `params`, with leaves [n, ...].

    >>> grads(lambda w, x: w * x**2)(1.0, fnp.asarray([2.0, 3.0])).tolist()
    [4.0, 9.0]
    """
    one = grad(loss)

    def per_example(params: Any, *batch: Any) -> Any:
        return vmap(one, in_axes=(None, *[0] * len(batch)))(params, *batch)

    return per_example


def norms(loss: Loss) -> Callable[..., Array]:
    """The Euclidean norm of each example's gradient, over all of `params`: [n]."""
    each = grads(loss)

    def per_example(params: Any, *batch: Any) -> Array:
        leaves = _leaves(each(params, *batch))
        return joint_norm(leaves, batch=1).astype(fnp.result_type(*leaves))

    return per_example


def clipped_sum(loss: Loss, clip_norm: ArrayLike, *, by_leaf: bool = False) -> Callable[..., Any]:
    """The sum of the gradients, each first shrunk to a norm of at most `clip_norm`.

    With `by_leaf`, each leaf of each gradient is shrunk to that norm by itself. An example whose
    gradient holds a NaN or an infinity contributes zero. The new function also takes `mask`, n
    booleans, and leaves out the examples where that is false. `clip_norm` may be a traced scalar,
    which is checked when the program runs.

    >>> xs = fnp.asarray([[3.0, 4.0], [0.5, 0.0], [fnp.nan, 0.0]])
    >>> clipped_sum(fnp.dot, 2.5)(fnp.zeros(2), xs).tolist()
    [2.0, 2.0]
    """
    each, bound = grads(loss), _checked_bound(clip_norm)

    def summed(params: Any, *batch: Any, mask: ArrayLike | None = None) -> Any:
        gradients = each(params, *batch)
        wide = _leaves(gradients)
        # A gradient whose squares overflow is first made small enough for them.
        units = [fnp.minimum(rescaling(s), 1) for s in _clipped_squares(wide, by_leaf)]
        scaled = [g * _by_example(unit, g) for g, unit in zip(wide, units)]
        squares = _clipped_squares(scaled, by_leaf)
        keep = functools.reduce(operator.and_, map(fnp.isfinite, squares))
        if mask is not None:
            keep &= _checked_mask(mask, len(keep))

        def reduced(leaf: Array, g: Array, own: Array, unit: Array) -> Array:
            shrunk = g * _by_example(fnp.minimum(bound / fnp.sqrt(own), 1 / unit), g)
            kept = fnp.where(fnp.expand_dims(keep, _own_axes(g)), shrunk, 0)
            return kept.sum(axis=0).astype(leaf.dtype)

        leaves, structure = tree.flatten(gradients)
        return structure.unflatten(map(reduced, leaves, scaled, squares, units))

    return summed


def dots(loss: Loss) -> Callable[..., Array]:
    """The dot product of each example's gradient with a tree like `params`: [n].

    The new function takes `(params, vector, *batch)`.
    """
    each = grads(loss)

    def per_example(params: Any, vector: Any, *batch: Any) -> Array:
        for (path, p), v in zip(
            tree.leaves_with_path(params), tree.structure(params).flatten_up_to(vector)
        ):
            if fnp.shape(p) != fnp.shape(v):
                shapes = f"{fnp.shape(v)}, not {fnp.shape(p)} like params{keystr(path)}"
                raise located(ShapeError, f"dots: the vector has a leaf of shape {shapes}")
        pairs = zip(_leaves(each(params, *batch)), tree.leaves(vector))
        return fnp.asarray(sum(fnp.tensordot(g, v, g.ndim - 1) for g, v in pairs))

    return per_example


def gram(loss: Loss) -> Callable[..., Array]:
    """The dot products of the examples' gradients with each other: [n, n]."""
    each = grads(loss)

    def pairwise(params: Any, *batch: Any) -> Array:
        leaves = _leaves(each(params, *batch))
        return fnp.asarray(sum(fnp.tensordot(g, g, [_own_axes(g)] * 2) for g in leaves))

    return pairwise


def moments(loss: Loss) -> Callable[..., tuple[Any, Any]]:
    """The mean of the gradients and the mean of their squares, each a tree like `params`.

    The second is the diagonal of the empirical Fisher matrix. Both are at least float32.
    """
    each = grads(loss)

    def means(params: Any, *batch: Any) -> tuple[Any, Any]:
        gradients = tree.map(widened, each(params, *batch))
        return (
            tree.map(lambda g: g.mean(axis=0), gradients),
            tree.map(lambda g: (g * g).mean(axis=0), gradients),
        )

    return means


def positive(name: str, what: str, value: Any) -> float:
    """A setting that must be a positive and finite number."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise located(TypeError, f"{name}: {what} must be a number, not {value!r}")
    if not 0 < float(number) < math.inf:
        raise located(ValueError, f"{name}: {what} must be positive and finite, not {number}")
    return float(number)


def _leaves(gradients: Any) -> list[Array]:
    """In at least float32."""
    leaves = tree.leaves(gradients)
    if not leaves:
        raise located(ValueError, "per_example: params holds no array")
    if any(g.type.kind == "c" for g in leaves):
        raise located(TypeError, "per_example: params must be real. Split them into their parts.")
    return [widened(g) for g in leaves]


def _own_axes(g: Array) -> tuple[int, ...]:
    return tuple(range(1, g.ndim))


def _by_example(factor: Array, g: Array) -> Array:
    return fnp.expand_dims(factor.astype(g.dtype), _own_axes(g))


def _clipped_squares(leaves: list[Array], by_leaf: bool) -> list[Array]:
    """For each leaf, the squared norms that it is clipped by: its own, or those of all."""
    # Squares that underflowed must not make a norm seem smaller than it is.
    lost = [math.prod(g.shape[1:]) * float(fnp.finfo(g.dtype).tiny) for g in leaves]
    own = [(g * g).sum(axis=_own_axes(g)) + least for g, least in zip(leaves, lost)]
    return own if by_leaf else [functools.reduce(operator.add, own)] * len(own)


def _checked_bound(clip_norm: ArrayLike) -> Array | float:
    if not isinstance(clip_norm, Tracer):
        return positive("clipped_sum", "clip_norm", clip_norm)
    must = "clipped_sum: clip_norm must be"
    if clip_norm.ndim or clip_norm.type.kind not in "iuf":
        raise located(TypeError, f"{must} a number, not {clip_norm.type}")
    ok = (clip_norm > 0) & fnp.isfinite(clip_norm)
    ensure(ok, ValueError, must + " positive and finite, not {}", clip_norm)
    return clip_norm


def _checked_mask(mask: ArrayLike, examples: int) -> Array:
    mask = fnp.asarray(mask)
    if mask.dtype != bool or mask.shape != (examples,):
        raise located(ShapeError, f"clipped_sum: mask must be {examples} booleans, not {mask.type}")
    return mask
