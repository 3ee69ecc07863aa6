"""Reductions other than the sum, which stands with broadcast in `shapes`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import add, converted, like, masked, scale, select
from funtensor.primitives.rules import Dims, Tangent, discrete, require, shifted
from funtensor.primitives.shapes import (
    positions,
    reduce_sum,
    reduced_type,
    reshaped,
    transposed,
    unreduced,
)
from funtensor.primitives.slicing import concatenate, sliced


def _prod(x: NDArray, axes: Dims) -> Any:
    return np.multiply.reduce(x, axes, dtypes.accumulator_of(x.dtype)).astype(x.dtype)


def _prod_jvp(
    primals: Sequence[Array], tangents: Sequence[Array], axes: Dims
) -> tuple[Array, Tangent]:
    """The product rule on halves, again and again: dividing by a factor would fail at zero."""
    result = reduce_prod(*primals, axes=axes)
    order = [*axes, *(axis for axis in range(primals[0].ndim) if axis not in axes)]
    count = math.prod(primals[0].shape[axis] for axis in axes)
    if count == 0:
        return result, None
    x, dx = (reshaped(transposed(v[0], order), (count, *result.shape)) for v in (primals, tangents))
    while len(x) > 1:
        half = len(x) // 2
        parts = range(half), range(half, 2 * half), range(2 * half, len(x))
        (a, b, odd), (da, db, d_odd) = ([sliced(v, 0, part) for part in parts] for v in (x, dx))
        x, dx = a * b, add(scale(da, b), scale(db, a))
        if len(odd):
            x, dx = concatenate(x, odd, axis=0), concatenate(dx, d_odd, axis=0)
    return result, reshaped(dx, result.shape)


reduce_prod: Builtin = Builtin(
    "prod",
    lambda x, axes: reduced_type("prod", dtypes.NUMBERS, x, axes),
    _prod,
    jvp=_prod_jvp,
    batch=lambda xs, _, axes: reduce_prod(xs[0], axes=shifted(axes)),
)


def _extreme_type(name: str, x: ArrayType, axes: Dims) -> ArrayType:
    result = reduced_type(name, dtypes.ORDERED, x, axes)
    require(all(x.shape[axis] for axis in axes), name, "an empty axis has no extreme", x)
    return result


def _attains(x: Array, extreme: Array, axes: Dims) -> Array:
    """Which elements are the extreme. Where there is a NaN, the extreme is NaN."""
    equal = x == unreduced(extreme, x.shape, axes)
    return equal | (x != x) if x.type.kind == "f" else equal


def _extreme(name: str, ufunc: np.ufunc) -> Builtin:
    def jvp(primals: Sequence[Array], tangents: Sequence[Array], axes: Dims) -> tuple[Array, Array]:
        (x,), (dx,) = primals, tangents
        result = primitive(x, axes=axes)
        attains = _attains(x, result, axes)
        ties = reduce_sum(converted(attains, dtypes.accumulator_of(x.dtype)), axes=axes)
        share = converted(1 / ties, x.dtype, x.type.weak)
        return result, scale(reduce_sum(masked(attains, dx), axes=axes), share)

    primitive: Builtin = Builtin(
        name,
        lambda x, axes: _extreme_type(name, x, axes),
        plan=lambda x, axes: lambda value: ufunc.reduce(value, axes),
        jvp=jvp,
        batch=lambda xs, _, axes: primitive(xs[0], axes=shifted(axes)),
    )
    return primitive


reduce_max = _extreme("max", np.maximum)
reduce_min = _extreme("min", np.minimum)


def _first_extreme(name: str, extreme: Builtin) -> Builtin:
    def expand(x: Array, axis: int) -> Array:
        attains = _attains(x, extreme(x, axes=(axis,)), (axis,))
        narrow = dtypes.int32 if x.shape[axis] < 2**31 else dtypes.int64  # twice the lanes
        index = converted(positions(x.shape, axis), narrow)
        first = reduce_min(select(attains, index, like(index, x.shape[axis] - 1)), axes=(axis,))
        return converted(first, dtypes.int64)

    primitive: Builtin = discrete(
        name,
        lambda x, axis: ArrayType(_extreme_type(name, x, (axis,)).shape, dtypes.int64),
        getattr(np, name),
        expand=expand,
        batch=lambda xs, _, axis: primitive(xs[0], axis=axis + 1),
    )
    return primitive


argmax = _first_extreme("argmax", reduce_max)
argmin = _first_extreme("argmin", reduce_min)
