"""Dropout. Each function needs `training`, and in training a `key`."""

import numpy as np

import funtensor.numpy as fnp
from funtensor import random
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.nn.arguments import PerAxis, at_least, fraction, is_training, spatial
from funtensor.nn.sequential import as_layer
from funtensor.numpy.arguments import inexact, many_axes
from funtensor.random.keys import KeyLike

__all__ = ["AlphaDropout", "ChannelDropout", "Dropout", "alpha_dropout", "channel_dropout"]
__all__ += ["dropout"]

_SELU_FLOOR = -1.7580993408473766


def _kept(
    name: str, x: Array, rate: float, axes: PerAxis, key: KeyLike | None, training: bool | None
) -> Array | None:
    """Which elements stay, or None for all."""
    shared = many_axes(name, axes, x.ndim)
    if not (fraction(name, "the rate", rate) and is_training(name, training)):
        return None
    if key is None:
        raise located(TypeError, f"{name} needs a key in training")
    shape = [1 if axis in shared else n for axis, n in enumerate(x.shape)]
    return random.uniform(key, shape, np.float32) >= rate


def dropout(
    x: ArrayLike,
    rate: float = 0.5,
    shared_axes: PerAxis = (),
    *,
    key: KeyLike | None = None,
    training: bool | None = None,
) -> Array:
    """In training, zero each element with probability `rate`, and scale the rest to keep the mean.

    Along `shared_axes`, elements are kept or dropped together.
    """
    x = inexact("dropout", x)
    kept = _kept("dropout", x, rate, shared_axes, key, training)
    return x if kept is None else fnp.where(kept, x * (1 / float(1 - rate or 1)), 0)


def channel_dropout(
    x: ArrayLike,
    rate: float = 0.5,
    *,
    rank: int,
    key: KeyLike | None = None,
    training: bool | None = None,
) -> Array:
    """`dropout` of whole channels of [..., S1..Sk, channels], where k is `rank`."""
    at_least("channel_dropout", 0, rank=rank)
    x = spatial("channel_dropout", x, rank)
    return dropout(x, rate, range(-1 - rank, -1), key=key, training=training)


def alpha_dropout(
    x: ArrayLike,
    rate: float = 0.5,
    shared_axes: PerAxis = (),
    *,
    key: KeyLike | None = None,
    training: bool | None = None,
) -> Array:
    """Dropout for `selu`: to its lowest value, and rescaled to keep mean 0 and variance 1."""
    x = inexact("alpha_dropout", x)
    kept, rate = _kept("alpha_dropout", x, rate, shared_axes, key, training), float(rate)
    if kept is None:
        return x
    scale: float = ((1 - rate or 1) * (1 + rate * _SELU_FLOOR**2)) ** -0.5
    return scale * (fnp.where(kept, x, _SELU_FLOOR) - rate * _SELU_FLOOR)


Dropout, ChannelDropout = as_layer(dropout), as_layer(channel_dropout)
AlphaDropout = as_layer(alpha_dropout)
