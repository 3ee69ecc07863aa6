"""Dense layers, and the others that act on the last axes alone."""

import math
from typing import Any

import funtensor.numpy as fnp
from funtensor.core.array import Array, ArrayLike
from funtensor.nn.activations import prelu
from funtensor.nn.arguments import at_least, plus, shaped, weight_and_bias
from funtensor.nn.module import Module
from funtensor.nn.sequential import as_layer
from funtensor.numpy.arguments import dtype_or
from funtensor.random.keys import KeyLike

__all__ = ["Bilinear", "Flatten", "Linear", "PReLU", "flatten"]


class Linear(Module):
    """`x @ weight + bias`: [..., in] to [..., out]. The weight is [in, out]."""

    weight: Array
    bias: Array | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        key: KeyLike,
        dtype: Any = None,
    ) -> None:
        at_least("Linear", 1, in_features=in_features, out_features=out_features)
        shape = in_features, out_features
        self.weight, self.bias = weight_and_bias(key, shape, in_features, bias, dtype)

    def __call__(self, x: ArrayLike) -> Array:
        return plus(shaped("Linear", x, self.weight.shape[-2]) @ self.weight, self.bias)


class Bilinear(Module):
    """`sum(x[i] * y[j] * weight[i, j]) + bias`: [..., in1] and [..., in2] to [..., out]."""

    weight: Array
    bias: Array | None

    def __init__(
        self, in1: int, in2: int, out: int, bias: bool = True, *, key: KeyLike, dtype: Any = None
    ) -> None:
        at_least("Bilinear", 1, in1=in1, in2=in2, out=out)
        self.weight, self.bias = weight_and_bias(key, (in1, in2, out), in1, bias, dtype)

    def __call__(self, x: ArrayLike, y: ArrayLike) -> Array:
        x = shaped("Bilinear", x, self.weight.shape[0], what="first input")
        y = shaped("Bilinear", y, self.weight.shape[1], what="second input")
        return plus(fnp.einsum("...i,...j,ijo->...o", x, y, self.weight), self.bias)


class PReLU(Module):
    """`prelu` with one learned slope, or one for each channel of [..., channels]."""

    weight: Array

    def __init__(self, channels: int = 1, slope: float = 0.25, *, dtype: Any = None) -> None:
        at_least("PReLU", 1, channels=channels)
        self.weight = fnp.full(channels, slope, dtype_or(dtype, float))

    def __call__(self, x: ArrayLike) -> Array:
        if len(self.weight) == 1:
            return prelu(x, self.weight[0])
        return prelu(shaped("PReLU", x, len(self.weight)), self.weight)


def flatten(x: ArrayLike, last_axes: int) -> Array:
    """Merge the last axes into one: 3 of them for images [..., height, width, channels]."""
    at_least("flatten", 1, last_axes=last_axes)
    x = shaped("flatten", x, *["size"] * last_axes)
    return x.reshape(*x.shape[:-last_axes], math.prod(x.shape[-last_axes:]))


Flatten = as_layer(flatten)
