"""Normalisation layers. Channels are the last axis, and halves are computed in float32."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import funtensor.numpy as fnp
from funtensor import lax
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.nn.arguments import PerAxis, at_least, fraction, is_training, plus, shaped, spatial
from funtensor.nn.module import Module, static
from funtensor.nn.probabilities import standardize
from funtensor.nn.sequential import as_layer
from funtensor.nn.windows import unfold
from funtensor.numpy.arguments import as_shape, dtype_or, inexact, narrowed, widened

__all__ = ["BatchNorm", "BatchStatistics", "GroupNorm", "InstanceNorm", "LayerNorm"]
__all__ += ["LocalResponseNorm", "RMSNorm", "local_response_norm"]


class _Norm(Module):
    """The learned scale and shift that follow a normalisation."""

    weight: Array | None
    bias: Array | None
    shape: Shape = static()
    eps: float = static()

    def __init__(self, shape: PerAxis, eps: float, weight: bool, bias: bool, dtype: Any) -> None:
        name = type(self).__name__
        self.shape, self.eps = as_shape(name, shape), float(eps)
        if not (self.shape and all(self.shape) and eps >= 0):
            raise located(ValueError, f"{name}: cannot normalise shape {shape} with eps {eps}")
        self.weight = fnp.ones(shape, dtype_or(dtype, float)) if weight else None
        self.bias = fnp.zeros(shape, dtype_or(dtype, float)) if weight and bias else None

    def _input(self, x: ArrayLike) -> Array:
        name = type(self).__name__
        return shaped(name, inexact(name, x), *self.shape)

    def _output(self, y: Array, x: Array) -> Array:
        return narrowed(plus(y if self.weight is None else y * self.weight, self.bias), x)


class LayerNorm(_Norm):
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axes, of this shape."""

    def __init__(
        self,
        shape: PerAxis,
        eps: float = 1e-5,
        affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(shape, eps, affine, bias, dtype)

    def __call__(self, x: ArrayLike) -> Array:
        x, axes = self._input(x), tuple(range(-len(self.shape), 0))
        return self._output(standardize(widened(x), axes, epsilon=self.eps), x)


class RMSNorm(_Norm):
    """`x / sqrt(mean(x**2) + eps) * weight`, over the last axes, which have this shape."""

    def __init__(
        self, shape: PerAxis, eps: float = 1e-6, affine: bool = True, *, dtype: Any = None
    ) -> None:
        super().__init__(shape, eps, affine, False, dtype)

    def __call__(self, x: ArrayLike) -> Array:
        x, axes = self._input(x), tuple(range(-len(self.shape), 0))
        return self._output(standardize(widened(x), axes, mean=0, epsilon=self.eps), x)


class GroupNorm(_Norm):
    """Standardize each group of channels of [..., S1..Sk, channels], with its spatial axes.

    `rank` is k, which tells the spatial axes from the batch's: 2 for images.
    """

    groups: int = static()
    rank: int = static()

    def __init__(
        self,
        groups: int,
        channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        rank: int,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        at_least(name, 1, channels=channels, groups=groups)
        at_least(name, int(groups == channels), rank=rank)
        if channels % groups:
            raise located(ValueError, f"{name}: {groups} groups must divide {channels} channels")
        super().__init__(channels, eps, affine, True, dtype)
        self.groups, self.rank = groups, rank

    def __call__(self, x: ArrayLike) -> Array:
        x = self._input(spatial(type(self).__name__, x, self.rank, *self.shape))
        grouped = widened(x).reshape(*x.shape[:-1], self.groups, x.shape[-1] // self.groups)
        y = standardize(grouped, (*range(-2 - self.rank, -2), -1), epsilon=self.eps)
        return self._output(y.reshape(x.shape), x)


class InstanceNorm(GroupNorm):
    """Standardize each channel of each example over its `rank` spatial axes."""

    def __init__(
        self,
        channels: int,
        eps: float = 1e-5,
        affine: bool = False,
        *,
        rank: int,
        dtype: Any = None,
    ) -> None:
        super().__init__(channels, channels, eps, affine, rank=rank, dtype=dtype)


class BatchStatistics(NamedTuple):
    """The state of a `BatchNorm`: a running mean and unbiased variance for each channel."""

    mean: Array
    variance: Array


class BatchNorm(_Norm):
    """Standardize each channel of [..., channels] over all other axes, the batch's too.

    In training it uses the batch's statistics, and moves `state` towards them by `momentum`.
    Otherwise it uses `state`. Under `vmap`, the batch is only seen through its `axis_name`.
    """

    momentum: float = static()
    axis_name: Hashable = static()
    state_dtype: dtypes.DType = static()

    def __init__(
        self,
        channels: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        axis_name: Hashable = None,
        dtype: Any = None,
    ) -> None:
        at_least("BatchNorm", 1, channels=channels)
        super().__init__(channels, eps, affine, True, dtype)
        self.momentum, self.axis_name = fraction("BatchNorm", "momentum", momentum), axis_name
        self.state_dtype = dtypes.accumulator_of(dtype_or(dtype, float))

    def initial_state(self) -> BatchStatistics:
        zeros = fnp.zeros(self.shape, self.state_dtype)
        return BatchStatistics(zeros, zeros + 1)

    def _mean(self, x: Array) -> Array:
        mean = x.mean(tuple(range(x.ndim - 1)))
        return mean if self.axis_name is None else lax.pmean(mean, self.axis_name)

    def __call__(
        self, x: ArrayLike, *, training: bool | None = None, state: BatchStatistics | None = None
    ) -> Any:
        """`(y, new state)`; or just `y`, in training without a state."""
        name, x = "BatchNorm", self._input(x)
        wide = widened(x)
        if state is not None:
            state = BatchStatistics(*[shaped(name, s, *self.shape, what="state") for s in state])
        if is_training(name, training):
            count = math.prod(x.shape[:-1])
            count *= 1 if self.axis_name is None else lax.axis_size(self.axis_name)
            if count < 2:
                raise located(ShapeError, f"{name}: shape {x.shape} is no batch to train on")
            mean = self._mean(wide)
            variance = self._mean((wide - mean) ** 2)
            if state is not None:
                seen = lax.stop_gradient((mean, variance * (count / (count - 1))))
                moved = [s + self.momentum * (v - s).astype(s.dtype) for s, v in zip(state, seen)]
                state = BatchStatistics(*moved)
        elif state is None:
            raise located(TypeError, f"{name} needs the `state` from training when training=False")
        else:
            mean, variance = state
        y = self._output((wide - mean) * lax.rsqrt(variance + self.eps), x)
        return y if state is None else (y, state)


def local_response_norm(
    x: ArrayLike, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Array:
    """`x / (k + alpha * mean(x**2)) ** beta`, with the mean over `size` neighbouring channels."""
    name = "local_response_norm"
    at_least(name, 1, size=size)
    x = shaped(name, inexact(name, x), "channels")
    wide = widened(x)
    near = unfold((wide**2)[..., None], (size,), padding=[(size // 2, (size - 1) // 2)])
    return narrowed(wide / (k + alpha * near.mean((-2, -1))) ** beta, x)


LocalResponseNorm = as_layer(local_response_norm)
