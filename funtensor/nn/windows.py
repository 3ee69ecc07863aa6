"""Padding, and taking apart into windows and back, for inputs [..., S1..Sk, channels]."""

from collections.abc import Sequence
from typing import NamedTuple

import funtensor.numpy as fnp
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.lax.windows import Pads, padded, pads_for
from funtensor.nn.arguments import PerAxis, Widths, per_axis, shaped, spatial, spatial_sizes, widths
from funtensor.nn.sequential import as_layer
from funtensor.numpy.arguments import is_several, one_of
from funtensor.primitives import windows
from funtensor.primitives.windows import Sliding, Slidings

__all__ = ["Fold", "Pad", "Unfold", "fold", "pad", "unfold"]

PADDING_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}
PADDING_MODES["circular"] = "wrap"


class Geometry(NamedTuple):
    """How windows slide along each spatial axis, and the padding: named, or pairs."""

    sliding: Slidings
    padding: str | Pads

    @classmethod
    def of(
        cls, name: str, size: Sequence[int], stride: PerAxis, padding: str | Widths, gap: PerAxis
    ) -> "Geometry":
        sizes = spatial_sizes(name, "the window", size)
        strides = per_axis(name, "stride", stride, len(sizes))
        sliding = tuple(map(Sliding, sizes, strides, per_axis(name, "dilation", gap, len(sizes))))
        if not isinstance(padding, str):
            return cls(sliding, widths(name, padding, len(sizes)))
        one_of(name, "padding", padding.lower(), ("same", "valid"))
        return cls(sliding, padding.lower())

    @property
    def rank(self) -> int:
        return len(self.sliding)

    def lengths(self, x: Array) -> Shape:
        return x.shape[-1 - self.rank : -1]

    def pads(self, name: str, lengths: Shape) -> Pads:
        """The padding of an input, in which at least one window must fit."""
        pads = pads_for(name, self.padding, lengths, self.sliding)
        if any(n + sum(pair) < s.reach for n, pair, s in zip(lengths, pads, self.sliding)):
            reach = tuple(s.reach for s in self.sliding)
            raise located(
                ShapeError,
                f"{name}: a window of {reach} does not fit the spatial axes {lengths} with padding "
                f"{pads}. Channels are the last axis.",
            )
        return pads

    def windows(self, name: str, x: Array, pads: Pads, fill: Array | None = None) -> Array:
        axis = x.ndim - 1 - self.rank
        x = padded(name, x, axis, pads, fill=fill)
        return windows.unfold(x, axis=axis, sliding=self.sliding)


def pad(x: ArrayLike, padding: Widths, mode: str = "constant", value: float = 0) -> Array:
    """Pad the spatial axes. `padding` has a width or a (low, high) for each of them.

    The modes are "constant" (with `value`), "reflect", "replicate" and "circular".
    """
    one_of("pad", "mode", mode, PADDING_MODES)
    if not isinstance(padding, Sequence) or not is_several(padding):
        raise located(TypeError, f"pad: padding needs an entry for each spatial axis: {padding}")
    if value and mode != "constant":
        raise located(ValueError, f"pad: mode {mode!r} takes no value")
    x = spatial("pad", x, len(padding))
    pairs = [(0, 0)] * (x.ndim - 1 - len(padding)) + [*widths("pad", padding, len(padding)), (0, 0)]
    return fnp.pad(x, pairs, PADDING_MODES[mode], **({"constant_values": value} if value else {}))


def unfold(
    x: ArrayLike,
    window: Sequence[int],
    stride: PerAxis = 1,
    padding: str | Widths = 0,
    dilation: PerAxis = 1,
) -> Array:
    """Every window of [..., S1..Sk, C], as [..., O1..Ok, W1..Wk, C]. O counts the windows."""
    geometry = Geometry.of("unfold", window, stride, padding, dilation)
    x = spatial("unfold", x, geometry.rank)
    return geometry.windows("unfold", x, geometry.pads("unfold", geometry.lengths(x)))


def fold(
    x: ArrayLike,
    lengths: Sequence[int],
    stride: PerAxis = 1,
    padding: str | Widths = 0,
    dilation: PerAxis = 1,
) -> Array:
    """The transpose of `unfold`: add windows [..., O1..Ok, W1..Wk, C] into [..., *lengths, C]."""
    lengths = spatial_sizes("fold", "lengths", lengths)
    rank = len(lengths)
    x = spatial("fold", x, 2 * rank)
    geometry = Geometry.of("fold", x.shape[-1 - rank : -1], stride, padding, dilation)
    pads, axis = geometry.pads("fold", lengths), x.ndim - 1 - 2 * rank
    full = [n + sum(pair) for n, pair in zip(lengths, pads)]
    counts = [s.windows(n) for s, n in zip(geometry.sliding, full)]
    x = shaped("fold", x, *counts, *x.shape[-1 - rank :])
    shape = (*x.shape[:axis], *full, x.shape[-1])
    total = windows.fold(x, axis=axis, sliding=geometry.sliding, shape=shape)
    return padded("fold", total, axis, [(-low, -high) for low, high in pads])


Pad, Unfold, Fold = as_layer(pad), as_layer(unfold), as_layer(fold)
