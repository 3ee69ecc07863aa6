"""The Euclidean length, which is right wherever it is a float, though its square may not be."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import DType
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.types import ArrayType
from funtensor.primitives.elementary import sqrt
from funtensor.primitives.elementwise import converted, like, scale, select
from funtensor.primitives.rules import Dims, shifted
from funtensor.primitives.shapes import reduce_sum, reduced_type, unreduced


def _range(dtype: DType) -> tuple[float, float]:
    """The least sum of squares that lost nothing to underflow, and a factor to bring one back."""
    info = np.finfo(dtypes.accumulator_of(dtype))
    return float(info.tiny) * 2.0**40, 2.0 ** (info.maxexp * 25 // 32)


def rescaling(squares: Array) -> Array:
    """For a float32 or float64 sum of squares, a power of two by which to multiply its numbers
    so that their squares neither overflow nor underflow. It is 1 unless they did."""
    least, factor = _range(squares.dtype)
    otherwise = select(squares < least, like(squares, factor), like(squares, 1))
    return select(squares == math.inf, like(squares, 1 / factor), otherwise)


def _plan(x: ArrayType, axes: Dims) -> Rule:
    wide = ArrayType(x.shape, dtypes.accumulator_of(x.dtype))
    total, (least, factor) = reduce_sum.prepare([wide], {"axes": axes})[1], _range(x.dtype)

    def run(value: NDArray) -> Any:
        squares = total(np.square(value, dtype=wide.dtype))
        is_ordinary = (squares >= least) & (squares < math.inf)
        if is_ordinary.all() if is_ordinary.ndim else is_ordinary:
            return np.sqrt(squares).astype(x.dtype, copy=False)
        unit = np.where(is_ordinary, 1, np.where(squares < least, factor, 1 / factor))
        unit = unit.astype(wide.dtype)
        squares = total(np.square(value * np.expand_dims(unit, axes)))
        return (np.sqrt(squares) / unit).astype(x.dtype, copy=False)

    return run


def _expand(x: Array, axes: Dims) -> Array:
    """In sums of squares alone, which the compiler can take from the factors of a product."""
    wide = converted(x, dtypes.float64, x.type.weak)
    squares = reduce_sum(wide * wide, axes=axes)
    if x.dtype != dtypes.float64:
        return converted(sqrt(squares), x.dtype, x.type.weak)
    unit = rescaling(squares)
    scaled = x * unreduced(unit, x.shape, axes)
    return sqrt(reduce_sum(scaled * scaled, axes=axes)) / unit


def _jvp(primals: Sequence[Array], tangents: Sequence[Array], axes: Dims) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    result = length(x, axes=axes)
    divisor = select(result == 0, like(result, math.inf), result)  # at zero, every slope is zero
    return result, reduce_sum(scale(dx, x / unreduced(divisor, x.shape, axes)), axes=axes)


# length(x, axes): the square root of the sum of squares.
length: Builtin = Builtin(
    "length",
    lambda x, axes: reduced_type("length", dtypes.FLOATS, x, axes),
    plan=_plan,
    jvp=_jvp,
    batch=lambda xs, _, axes: length(xs[0], axes=shifted(axes)),
    expand=_expand,
)
