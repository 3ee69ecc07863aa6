"""Reductions over a list of axes. Unlike NumPy's, they keep the dtype of the operand."""

from collections.abc import Callable, Sequence
from typing import Any

import funtensor.numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy.arguments import many_axes
from funtensor.numpy.arguments import operand as array_of
from funtensor.primitives import reductions, shapes
from funtensor.primitives.elementwise import converted
from funtensor.primitives.rules import common_dtype

__all__ = ["argmax", "argmin", "reduce_and", "reduce_max", "reduce_min", "reduce_or"]
__all__ += ["reduce_prod", "reduce_sum", "reduce_xor"]


def _reduction(
    name: str, primitive: Callable[..., Array], kinds: str = dtypes.ANY
) -> Callable[[ArrayLike, Sequence[int]], Array]:
    def reduce(operand: ArrayLike, axes: Sequence[int]) -> Array:
        x = array_of(name, operand)
        common_dtype(name, kinds, [x.type])
        return primitive(x, axes=tuple(sorted(many_axes(name, axes, x.ndim))))

    reduce.__name__ = reduce.__qualname__ = name
    reduce.__doc__ = f"The `{name.removeprefix('reduce_')}` of the elements along `axes`."
    return reduce


reduce_sum = _reduction("reduce_sum", shapes.reduce_sum)
reduce_prod = _reduction("reduce_prod", reductions.reduce_prod)
reduce_max = _reduction("reduce_max", reductions.reduce_max)
reduce_min = _reduction("reduce_min", reductions.reduce_min)
reduce_and = _reduction("reduce_and", lambda x, axes: fnp.all(x, axes), "b")
reduce_or = _reduction("reduce_or", lambda x, axes: fnp.any(x, axes), "b")
reduce_xor = _reduction("reduce_xor", lambda x, axes: fnp.sum(x, axes) & 1 == 1, "b")


def _position(name: str, operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    found: Array = getattr(fnp, name)(operand, axis)
    dtype, size = dtypes.canonical(index_dtype), fnp.shape(operand)[axis]
    if dtypes.KIND[dtype] not in dtypes.INTEGERS or size - 1 > dtypes.extremes(dtype)[1]:
        raise located(TypeError, f"{name}: {dtype} cannot index an axis of size {size}")
    return converted(found, dtype)


def argmax(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    """The position of the first largest element along an axis."""
    return _position("argmax", operand, axis, index_dtype)


def argmin(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    """The position of the first smallest element along an axis."""
    return _position("argmin", operand, axis, index_dtype)
