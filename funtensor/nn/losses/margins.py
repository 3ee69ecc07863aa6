"""Losses that ask for a margin. Where targets say "alike" or "first", they are 1, or else -1."""

import funtensor.numpy as fnp
from funtensor.core.array import Array, ArrayLike
from funtensor.nn.activations import relu, softplus
from funtensor.nn.arguments import shaped
from funtensor.nn.distances import cosine_similarity, pairwise_distance
from funtensor.nn.losses.arguments import class_labels, class_weights, like, scores, signs
from funtensor.nn.probabilities import one_hot
from funtensor.numpy.arguments import one_of
from funtensor.primitives.checks import ensure

__all__ = ["cosine_embedding", "hinge_embedding", "margin_ranking", "multi_label_margin"]
__all__ += ["multi_margin", "soft_margin", "triplet"]


def hinge_embedding(distances: ArrayLike, targets: ArrayLike, margin: float = 1.0) -> Array:
    """The distance of a pair that is alike, and `max(margin - distance, 0)` of another."""
    x = scores("hinge_embedding", distances)
    return fnp.where(signs("hinge_embedding", targets, x) == 1, x, relu(margin - x))


def cosine_embedding(x: ArrayLike, y: ArrayLike, targets: ArrayLike, margin: float = 0.0) -> Array:
    """`1 - cos` of vectors [..., D] that are alike, and `max(cos - margin, 0)` of others."""
    name = "cosine_embedding"
    x = shaped(name, scores(name, x), "features")
    cosine = cosine_similarity(x, like(name, "second input", y, x))
    return fnp.where(signs(name, targets, cosine) == 1, 1 - cosine, relu(cosine - margin))


def margin_ranking(x: ArrayLike, y: ArrayLike, targets: ArrayLike, margin: float = 0.0) -> Array:
    """`max(margin - target * (x - y), 0)`: a target of 1 asks that x be the larger."""
    name = "margin_ranking"
    x = scores(name, x)
    return relu(margin - signs(name, targets, x) * (x - like(name, "second input", y, x)))


def triplet(
    anchor: ArrayLike,
    positive: ArrayLike,
    negative: ArrayLike,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
) -> Array:
    """`max(d(anchor, positive) - d(anchor, negative) + margin, 0)`, with `pairwise_distance`.

    With `swap`, the negative is measured from the nearer of the other two. [..., D] to [...].
    """
    a = shaped("triplet", scores("triplet", anchor), "features")
    near, far = like("triplet", "positive", positive, a), like("triplet", "negative", negative, a)
    apart = pairwise_distance(a, far, p, eps)
    if swap:
        apart = fnp.minimum(apart, pairwise_distance(near, far, p, eps))
    return relu(pairwise_distance(a, near, p, eps) - apart + margin)


def soft_margin(logits: ArrayLike, targets: ArrayLike) -> Array:
    """`log(1 + exp(-target * logit))`."""
    x = scores("soft_margin", logits)
    return softplus(-signs("soft_margin", targets, x) * x)


def multi_margin(
    logits: ArrayLike,
    labels: ArrayLike,
    p: int = 1,
    margin: float = 1.0,
    weight: ArrayLike | None = None,
) -> Array:
    """`weight[label] * sum(max(margin - x[label] + x[other], 0) ** p) / C`: [..., C] to [...]."""
    name = "multi_margin"
    one_of(name, "p", p, (1, 2))
    x = scores(name, logits)
    labels, _ = class_labels(name, labels, x, None)
    right = one_hot(labels, x.shape[-1], dtype=bool)
    gaps = relu(margin - fnp.where(right, x, 0).sum(-1, keepdims=True) + x)
    loss = fnp.where(right, 0, gaps**p).mean(-1)
    return loss if weight is None else loss * class_weights(name, weight, x)[labels]


def multi_label_margin(logits: ArrayLike, targets: ArrayLike) -> Array:
    """`sum(max(1 - x[i] + x[j], 0)) / C`, over classes i that an example has and j that it lacks.

    `targets` [..., C] are 1 for its classes and 0 for the others. The result is [...].
    """
    name = "multi_label_margin"
    x = shaped(name, scores(name, logits), "classes")
    y = like(name, "targets", targets, x)
    ensure((y == 0) | (y == 1), ValueError, f"{name}: the targets must be 0 or 1, not {{}}", y)
    gaps = relu(1 - x[..., :, None] + x[..., None, :])
    return fnp.where(y[..., :, None] > y[..., None, :], gaps, 0).sum(-2).mean(-1)
