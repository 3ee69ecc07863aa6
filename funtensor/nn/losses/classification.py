"""Losses between distributions over classes."""

import funtensor.numpy as fnp
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.nn.activations import softplus
from funtensor.nn.arguments import fraction, shaped
from funtensor.nn.losses.arguments import class_labels, class_weights, like, probabilities, scores
from funtensor.nn.probabilities import log_softmax, one_hot
from funtensor.numpy.arguments import fitted, operand
from funtensor.numpy.promotion import cast, pair
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import scale

__all__ = ["binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy"]
__all__ += ["kl_divergence", "multi_label_soft_margin", "nll"]

_LOWEST_LOGARITHM = -100
_SUM_TOLERANCE = 0.05  # labels may have been rounded to bfloat16, or to two decimals


def _times(weight: ArrayLike, x: Array) -> Array:
    """A product in which a weight of zero removes even an infinite term."""
    return scale(*pair("a loss", weight, x))


def binary_cross_entropy(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """`-y * log(p) - (1 - y) * log(1 - p)` for each probability. A logarithm stops at -100.

    `binary_cross_entropy_with_logits` is more accurate.
    """
    name = "binary_cross_entropy"
    p = scores(name, predictions)
    p, y = probabilities(name, "predictions", p, p), probabilities(name, "targets", targets, p)
    yes, no = (fnp.maximum(log, _LOWEST_LOGARITHM) for log in (fnp.log(p), fnp.log1p(-p)))
    return -y * yes - (1 - y) * no


def _from_logits(name: str, x: Array, targets: ArrayLike, pos_weight: ArrayLike | None) -> Array:
    y = probabilities(name, "targets", targets, x)
    positive = y
    if pos_weight is not None:
        positive = y * fitted(name, cast(pos_weight, x.dtype), x.shape)
    return _times(positive, softplus(-x)) + _times(1 - y, softplus(x))


def binary_cross_entropy_with_logits(
    logits: ArrayLike, targets: ArrayLike, pos_weight: ArrayLike | None = None
) -> Array:
    """`binary_cross_entropy` of `sigmoid(logits)`. `pos_weight` scales the term in `y`."""
    name = "binary_cross_entropy_with_logits"
    return _from_logits(name, scores(name, logits), targets, pos_weight)


def multi_label_soft_margin(
    logits: ArrayLike, targets: ArrayLike, weight: ArrayLike | None = None
) -> Array:
    """The mean over classes of `weight * binary_cross_entropy_with_logits`: [..., C] to [...]."""
    name = "multi_label_soft_margin"
    x = shaped(name, scores(name, logits), "classes")
    losses = _from_logits(name, x, targets, None)
    return (losses if weight is None else losses * class_weights(name, weight, x)).mean(-1)


def _surprise(
    name: str,
    logs: Array,
    labels: ArrayLike,
    weight: ArrayLike | None,
    ignore_index: int | None,
    smoothing: float,
) -> Array:
    labels, counted = labels if isinstance(labels, Array) else fnp.asarray(labels), None
    if weight is not None:
        logs = _times(class_weights(name, weight, logs), logs)
    if labels.type.kind == "f":
        if ignore_index is not None or labels.shape != logs.shape:
            raise located(
                TypeError,
                f"{name}: labels {labels.type} are floats, so they must be probabilities of shape "
                f"{logs.shape}, with no ignore_index. Classes are integers.",
            )
        shares = probabilities(name, "labels", labels, logs)
        sums = shares.sum(-1)  # 0 for the one_hot of a label outside the classes
        problem = f"{name}: the probabilities of an example's label sum to {{}}, not 1"
        ensure(~(abs(sums - 1) > _SUM_TOLERANCE), ValueError, problem, sums)
        total = _times(shares, logs).sum(-1)
    else:
        labels, counted = class_labels(name, labels, logs, ignore_index)
        total = fnp.where(one_hot(labels, logs.shape[-1], dtype=bool), logs, 0).sum(-1)
    if smoothing:
        total = _times(1 - smoothing, total) + smoothing * logs.mean(-1)
    return -total if counted is None else fnp.where(counted, -total, 0)


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Array:
    """`-log(softmax(logits))` of each example's class: [..., C] to [...].

    Args:
        labels: Integers [...], or probabilities [..., C] that sum to 1. Any other raises.
        weight: [C], a factor for each class.
        ignore_index: A label whose examples give 0.
        label_smoothing: How much of each label is spread evenly over all classes.

    >>> round(float(cross_entropy(fnp.zeros(4), 2)), 4)
    1.3863
    """
    name = "cross_entropy"
    logs = log_softmax(shaped(name, scores(name, logits), "classes"))
    smoothing = fraction(name, "label_smoothing", label_smoothing)
    return _surprise(name, logs, labels, weight, ignore_index, smoothing)


def nll(
    log_probabilities: ArrayLike,
    labels: ArrayLike,
    weight: ArrayLike | None = None,
    ignore_index: int | None = None,
) -> Array:
    """The negative log-likelihood: `cross_entropy` for what `log_softmax` gives."""
    logs = shaped("nll", scores("nll", log_probabilities), "classes")
    return _surprise("nll", logs, labels, weight, ignore_index, 0)


def kl_divergence(
    log_probabilities: ArrayLike, targets: ArrayLike, log_target: bool = False
) -> Array:
    """`sum(target * (log(target) - log_probability))` over the classes: [..., C] to [...]."""
    name = "kl_divergence"
    x = shaped(name, scores(name, log_probabilities), "classes")
    y = (like if log_target else probabilities)(name, "targets", operand(name, targets), x)
    y, logs = (fnp.exp(y), y) if log_target else (y, fnp.log(y))
    return _times(y, logs - x).sum(-1)
