"""Convolutional layers of any rank, for inputs [..., S1..Sk, channels]."""

import math
from collections.abc import Sequence
from typing import Any

import funtensor.numpy as fnp
from funtensor import lax
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.nn.arguments import PerAxis, Widths, at_least, plus, spatial, weight_and_bias, widths
from funtensor.nn.module import Module, static
from funtensor.nn.windows import PADDING_MODES, Geometry, pad
from funtensor.numpy.arguments import is_several, one_of
from funtensor.primitives.shapes import reshaped
from funtensor.random.keys import KeyLike

__all__ = ["Conv", "ConvTranspose"]


def _kernel_shape(
    name: str, geometry: Geometry, inputs: int, outputs: int, groups: int
) -> tuple[int, ...]:
    at_least(name, 1, in_channels=inputs, out_channels=outputs, groups=groups)
    if inputs % groups or outputs % groups:
        raise located(ValueError, f"{name}: {groups} groups must divide {inputs} and {outputs}")
    return (*[s.size for s in geometry.sliding], inputs // groups, outputs)


def _convolved(x: Array, weight: Array, geometry: Geometry, groups: int, *options: Any) -> Array:
    """`options` are the strides, the padding and the dilation of the input."""
    rank, gaps = geometry.rank, [s.dilation for s in geometry.sliding]
    batch, last = x.shape[: -1 - rank], (0, rank + 1, *range(1, rank + 1))
    layouts = lax.ConvDimensionNumbers(last, (rank + 1, rank, *range(rank)), last)
    x, (strides, pads, spread) = reshaped(x, (math.prod(batch), *x.shape[-1 - rank :])), options
    y = lax.conv_general_dilated(x, weight, strides, pads, spread, gaps, layouts, groups)
    return reshaped(y, (*batch, *y.shape[1:]))


class Conv(Module):
    """Correlate [..., S1..Sk, in] with a kernel [W1..Wk, in / groups, out], and add a bias.

    Args:
        kernel_size: A size for each spatial axis, which sets the rank: (3, 3) for images.
        stride, dilation: One number, or one for each spatial axis.
        padding: "same" for ceil(length / stride) outputs, "valid", one width, or a width or a
            (low, high) for each spatial axis.
        padding_mode: As in `pad`.
    """

    weight: Array
    bias: Array | None
    geometry: Geometry = static()
    groups: int = static()
    padding_mode: str = static()

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int],
        stride: PerAxis = 1,
        padding: str | Widths = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "constant",
        *,
        key: KeyLike,
        dtype: Any = None,
    ) -> None:
        one_of("Conv", "padding_mode", padding_mode, PADDING_MODES)
        self.geometry = Geometry.of("Conv", kernel_size, stride, padding, dilation)
        self.groups, self.padding_mode = groups, padding_mode
        shape = _kernel_shape("Conv", self.geometry, in_channels, out_channels, groups)
        self.weight, self.bias = weight_and_bias(key, shape, math.prod(shape[:-1]), bias, dtype)

    def __call__(self, x: ArrayLike) -> Array:
        geometry = self.geometry
        x = spatial("Conv", x, geometry.rank, self.weight.shape[-2] * self.groups)
        pads: Any = geometry.pads("Conv", geometry.lengths(x))
        if self.padding_mode != "constant":
            x, pads = pad(x, pads, self.padding_mode), "VALID"
        strides = [s.stride for s in geometry.sliding]
        y = _convolved(x, self.weight, geometry, self.groups, strides, pads, None)
        return plus(y, self.bias)


class ConvTranspose(Module):
    """The transpose of a `Conv` with these settings: each input adds a kernel to the output.

    [..., S1..Sk, in] becomes [..., S1'..Sk', out], with a kernel [W1..Wk, in / groups, out] and
    S' = (S - 1) * stride + (W - 1) * dilation + 1 - low - high + output_padding. With "same"
    padding, S' = S * stride.
    """

    weight: Array
    bias: Array | None
    geometry: Geometry = static()
    groups: int = static()
    output_padding: tuple[int, ...] = static()

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int],
        stride: PerAxis = 1,
        padding: str | Widths = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        *,
        key: KeyLike,
        dtype: Any = None,
    ) -> None:
        name = "ConvTranspose"
        self.geometry = Geometry.of(name, kernel_size, stride, padding, dilation)
        extra = widths(name, output_padding, self.geometry.rank, "output_padding")
        if isinstance(output_padding, Sequence) and any(map(is_several, output_padding)):
            raise located(ValueError, f"{name}: output_padding is one number for each axis")
        self.groups, self.output_padding = groups, tuple([high for _, high in extra])
        shape = _kernel_shape(name, self.geometry, in_channels, out_channels, groups)
        fan = math.prod(shape[:-2]) * out_channels // groups
        self.weight, self.bias = weight_and_bias(key, shape, fan, bias, dtype)

    def __call__(self, x: ArrayLike) -> Array:
        name, geometry = "ConvTranspose", self.geometry
        x = spatial(name, x, geometry.rank, self.weight.shape[-2] * self.groups)
        pads = []
        for i, (s, n) in enumerate(zip(geometry.sliding, geometry.lengths(x))):
            if isinstance(geometry.padding, str):
                cut = (s.reach - s.stride) * (geometry.padding == "same")
                low = max(cut, 0) // 2
                high = cut - low
            else:
                low, high = geometry.padding[i]
            high -= self.output_padding[i]
            if (n - 1) * s.stride + s.reach <= low + high or not n:
                raise located(ShapeError, f"{name}: padding leaves nothing of shape {x.shape}")
            pads.append((s.reach - 1 - low, s.reach - 1 - high))
        kernel = fnp.flip(self.weight, tuple(range(geometry.rank)))
        spread = [s.stride for s in geometry.sliding]
        y = _convolved(x, kernel, geometry, self.groups, [1] * geometry.rank, pads, spread)
        return plus(y, self.bias)
