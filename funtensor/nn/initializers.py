"""First values for parameters, under the names of `jax.nn.initializers`.

An initializer is a function `(key, shape, dtype=None)`. All but `zeros` and `ones` are made by
calling a function here: `he_normal()(key, (784, 10))`. Inputs are on the axis before the last and
outputs on the last, as in the weights of every layer.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import funtensor.numpy as fnp
from funtensor import random
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.numpy.arguments import as_shape, dtype_or, many_axes, one_axis, one_of
from funtensor.numpy.elementwise import named
from funtensor.random.keys import KeyLike

_TRUNCATED_DEVIATION = 0.8796256610342398  # of a standard normal that is cut off at -2 and 2


class Initializer(Protocol):
    def __call__(self, key: KeyLike, shape: Sequence[int], dtype: Any = None) -> Array: ...


def _initializer(draw: Callable[[KeyLike, Shape, Any], Array], default: Any) -> Initializer:
    def init(key: KeyLike, shape: Sequence[int], dtype: Any = default) -> Array:
        dtype = dtype_or(default if dtype is None else dtype, float)
        return draw(key, as_shape("an initializer", shape), dtype).astype(dtype)

    return init


def constant(value: ArrayLike, dtype: Any = None) -> Initializer:
    """`value` everywhere."""
    return _initializer(lambda key, shape, dtype: fnp.full(shape, value, dtype), dtype)


zeros, ones = constant(0), constant(1)


def uniform(scale: float = 0.01, dtype: Any = None) -> Initializer:
    """Uniform from 0 up to `scale`."""
    return _initializer(lambda *drawn: random.uniform(*drawn) * scale, dtype)


def normal(stddev: float = 0.01, dtype: Any = None) -> Initializer:
    """Normal with mean 0."""
    return _initializer(lambda *drawn: random.normal(*drawn) * stddev, dtype)


def truncated_normal(
    stddev: float = 0.01, dtype: Any = None, lower: float = -2.0, upper: float = 2.0
) -> Initializer:
    """A standard normal between the bounds, times `stddev`."""
    return _initializer(
        lambda key, *drawn: random.truncated_normal(key, lower, upper, *drawn) * stddev, dtype
    )


def variance_scaling(
    scale: float,
    mode: str,
    distribution: str,
    in_axis: int | Sequence[int] = -2,
    out_axis: int | Sequence[int] = -1,
    batch_axis: int | Sequence[int] = (),
    dtype: Any = None,
) -> Initializer:
    """Mean 0 and variance `scale / fan`. Axes that are not named belong to a kernel's window.

    Args:
        mode: The fan is "fan_in", "fan_out", "fan_avg" or "fan_geo_avg".
        distribution: "truncated_normal", "normal" or "uniform".
    """
    name = "variance_scaling"
    one_of(name, "mode", mode, ("fan_in", "fan_out", "fan_avg", "fan_geo_avg"))
    one_of(name, "distribution", distribution, ("truncated_normal", "normal", "uniform"))

    def draw(key: KeyLike, shape: Shape, dtype: Any) -> Array:
        inputs, outputs, batch = (
            math.prod(shape[axis] for axis in many_axes(name, axes, len(shape))) or 1
            for axes in (in_axis, out_axis, batch_axis)
        )
        fans = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}
        window = math.prod(shape) / (inputs * outputs * batch) or 1
        deviation = math.sqrt(scale / (window * fans.get(mode, math.sqrt(inputs * outputs))))
        if distribution == "uniform":
            return random.uniform(key, shape, dtype, -1, 1) * (math.sqrt(3) * deviation)
        if distribution == "normal":
            return normal(deviation)(key, shape, dtype)
        return truncated_normal(deviation / _TRUNCATED_DEVIATION)(key, shape, dtype)

    return _initializer(draw, dtype)


def _preset(name: str, scale: float, mode: str) -> Callable[..., Initializer]:
    distribution = "uniform" if name.endswith("uniform") else "truncated_normal"

    def preset(
        in_axis: int | Sequence[int] = -2,
        out_axis: int | Sequence[int] = -1,
        batch_axis: int | Sequence[int] = (),
        dtype: Any = None,
    ) -> Initializer:
        return variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    return named(preset, name, f"`variance_scaling({scale}, {mode!r}, {distribution!r})`.")


glorot_normal = xavier_normal = _preset("glorot_normal", 1, "fan_avg")
glorot_uniform = xavier_uniform = _preset("glorot_uniform", 1, "fan_avg")
he_normal = kaiming_normal = _preset("he_normal", 2, "fan_in")
he_uniform = kaiming_uniform = _preset("he_uniform", 2, "fan_in")
lecun_normal = _preset("lecun_normal", 1, "fan_in")
lecun_uniform = _preset("lecun_uniform", 1, "fan_in")


def orthogonal(scale: float = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """`scale` times a matrix with orthonormal columns, or rows if those are fewer.

    Its rows are all axes but `column_axis`.
    """

    def draw(key: KeyLike, shape: Shape, dtype: Any) -> Array:
        if len(shape) < 2:
            raise located(ShapeError, f"orthogonal: shape {shape} is not that of a matrix")
        axis = one_axis("orthogonal", column_axis, len(shape))
        rows = shape[:axis] + shape[axis + 1 :]
        matrix = random.orthogonal(key, math.prod(rows), (), dtype, shape[axis])
        return scale * fnp.moveaxis(matrix.reshape(*rows, shape[axis]), -1, axis)

    return _initializer(draw, dtype)
