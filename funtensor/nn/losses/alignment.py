"""Connectionist temporal classification: a loss over all alignments of frames with labels."""

import math
from typing import Any

import funtensor.numpy as fnp
from funtensor import lax
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.nn.arguments import below, shaped, whole_numbers
from funtensor.nn.losses.arguments import of_shape, scores
from funtensor.nn.probabilities import log_softmax, logsumexp
from funtensor.primitives.checks import ensure

__all__ = ["ctc"]


def _moved_on(x: Array, by: int, fill: Any) -> Array:
    return lax.pad(x, fill, [(0, 0, 0)] * (x.ndim - 1) + [(by, -by, 0)])


def ctc(
    logits: ArrayLike,
    labels: ArrayLike,
    logit_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    blank: int = 0,
    zero_infinity: bool = False,
) -> Array:
    """-log of the probability that the frames spell the labels, less their repeats and blanks.

    Args:
        logits: [..., frames, classes]. Log-probabilities give the same result.
        labels: Integers [..., length], none of them `blank`.
        logit_lengths, label_lengths: [...]. What comes later is padding, and may hold anything.
        zero_infinity: Labels that do not fit their frames give 0, in place of infinity.
    """
    name = "ctc"
    x = shaped(name, scores(name, logits), "frames", "classes")
    labels = whole_numbers(name, "a label", labels)
    batch, (frames, classes) = x.shape[:-2], x.shape[-2:]
    if not labels.ndim or labels.shape[:-1] != batch:
        raise located(ShapeError, f"{name}: labels {labels.shape} do not fit logits {x.shape}")
    if not 0 <= blank < classes:
        raise located(ValueError, f"{name}: blank {blank} is not one of {classes} classes")

    def lengths(given: ArrayLike | None, most: int) -> Array:
        found = below(name, "a length", most if given is None else given, most + 1, ValueError)
        return of_shape(name, "lengths", found, batch)[..., None]

    length = lengths(label_lengths, labels.shape[-1])
    real = fnp.arange(labels.shape[-1]) < length
    labels = below(name, "a label", fnp.where(real, labels, 0), classes)
    ensure(~real | (labels != blank), ValueError, f"{name}: a label is the blank, {blank}")
    live = (fnp.arange(frames) < lengths(logit_lengths, frames))[..., None]

    # A path moves through the labels with a blank around each. It may skip a blank between
    # two labels that differ.
    places = fnp.arange(2 * labels.shape[-1] + 1)
    spelling = fnp.full((*batch, len(places)), blank).at[..., 1::2].set(labels)
    may_skip = spelling != _moved_on(spelling, 2, blank)
    logs = fnp.take_along_axis(log_softmax(fnp.where(live, x, 0)), spelling[..., None, :], -1)

    def step(paths: Array, frame: tuple[Array, Array]) -> tuple[Array, None]:
        emitted, is_live = frame
        skipped = fnp.where(may_skip, _moved_on(paths, 2, -math.inf), -math.inf)
        arrived = fnp.logaddexp(fnp.logaddexp(paths, _moved_on(paths, 1, -math.inf)), skipped)
        return fnp.where(is_live, arrived + emitted, paths), None

    start = fnp.full(spelling.shape, -math.inf, x.dtype).at[..., 0].set(0)
    paths, _ = lax.scan(step, start, (fnp.moveaxis(logs, -2, 0), fnp.moveaxis(live, -2, 0)))
    loss: Array = -logsumexp(paths, -1, where=(places == 2 * length) | (places == 2 * length - 1))
    return fnp.where(loss == math.inf, 0, loss) if zero_infinity else loss
