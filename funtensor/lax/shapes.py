"""Making, arranging and contracting arrays, where `lax` does not mean what NumPy does."""

import enum
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import funtensor.numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.lax.slicing import one_for_each_axis
from funtensor.numpy.arguments import as_shape, integers, one_axis
from funtensor.numpy.arguments import operand as array_of
from funtensor.numpy.promotion import promote
from funtensor.primitives import shapes
from funtensor.primitives.contraction import contract, spec_of
from funtensor.primitives.elementwise import converted
from funtensor.primitives.slicing import sliced, take_slice, update_slice

__all__ = ["Precision"]
__all__ += ["broadcast", "broadcast_in_dim", "broadcasted_iota", "collapse", "concatenate", "dot"]
__all__ += ["dot_general", "expand_dims", "iota", "pad", "reshape", "rev", "split", "squeeze"]

AxisPairs: TypeAlias = tuple[Sequence[int], Sequence[int]]


class Precision(enum.Enum):
    """The least precision asked of a product. Each is met, as all use their dtype's in full."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2


def broadcasted_iota(dtype: Any, shape: Sequence[int], dimension: int) -> Array:
    """Each element's position along one axis."""
    axis = one_axis("broadcasted_iota", dimension, len(shape))
    return converted(shapes.positions(as_shape("iota", shape), axis), dtypes.canonical(dtype))


def iota(dtype: Any, size: int) -> Array:
    """The numbers from 0 up to `size`."""
    return broadcasted_iota(dtype, (size,), 0)


def broadcast(operand: ArrayLike, sizes: Sequence[int]) -> Array:
    """`operand` repeated along new first axes."""
    x = array_of("broadcast", operand)
    return shapes.stretched(x, (*as_shape("broadcast", sizes), *x.shape))


def broadcast_in_dim(
    operand: ArrayLike, shape: Sequence[int], broadcast_dimensions: Sequence[int]
) -> Array:
    """Broadcast so that axis k of `operand` becomes axis `broadcast_dimensions[k]`."""
    x = array_of("broadcast_in_dim", operand)
    axes = integers("broadcast_in_dim", "an axis", broadcast_dimensions)
    one_for_each_axis("broadcast_in_dim", "broadcast dimensions", len(axes), x.ndim)
    in_order = shapes.transposed(x, shapes.inverse(axes))
    return shapes.broadcast(
        in_order, shape=as_shape("broadcast_in_dim", shape), axes=tuple(sorted(axes))
    )


def reshape(
    operand: ArrayLike, new_sizes: Sequence[int], dimensions: Sequence[int] | None = None
) -> Array:
    """Reshape, after putting the axes in the order `dimensions` if that is given."""
    return fnp.reshape(
        operand if dimensions is None else fnp.transpose(operand, dimensions), new_sizes
    )


def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge the axes `start_dimension:stop_dimension` into one."""
    x = array_of("collapse", operand)
    start, stop, _ = slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise located(ShapeError, f"collapse: the axes from {start} to {stop} run backwards")
    return shapes.reshaped(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """Join arrays along an axis that they have."""
    return fnp.concatenate(operands, dimension)


def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Drop axes of size one."""
    return fnp.squeeze(array, tuple(dimensions))


def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Add axes of size one, at the given positions in the result."""
    return fnp.expand_dims(array, tuple(dimensions))


def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Reverse the given axes."""
    return fnp.flip(operand, tuple(dimensions))


def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Consecutive pieces of the given sizes, which add up to the axis."""
    x = array_of("split", operand)
    axis, ends = one_axis("split", axis, x.ndim), [0, *itertools.accumulate(sizes)]
    if ends[-1] != x.shape[axis] or ends != sorted(ends):
        raise located(ShapeError, f"split: sizes {sizes} do not make up axis {axis} of {x.type}")
    return [sliced(x, axis, range(a, b)) for a, b in itertools.pairwise(ends)]


def pad(
    operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]
) -> Array:
    """Put `(low, high, interior)` copies of a value before, after and between the elements of
    each axis. A negative `low` or `high` cuts instead.

    >>> pad(fnp.asarray([1, 2, 3]), 0, [(-1, 2, 1)]).tolist()
    [0, 2, 0, 3, 0, 0]
    """
    x, value = promote("pad", operand, padding_value)
    one_for_each_axis("pad", "entries in padding_config", len(padding_config), x.ndim)
    shape, kept, places = [], [], []
    for n, widths in zip(x.shape, padding_config):
        low, high, interior = integers("pad", "a width", widths)
        step, size = interior + 1, low + n + max(n - 1, 0) * interior + high
        if interior < 0 or size < 0 or value.ndim:
            raise located(
                ShapeError, f"pad: cannot pad {x.type} by {padding_config} with {value.type}"
            )
        first, stop = max(0, -(low // step)), min(n, max(0, -((low - size) // step)))
        shape.append(size)
        kept.append(range(first, stop))
        places.append(range(low + first * step, low + stop * step, step))
    inner = take_slice(x, window=tuple(kept))
    return update_slice(shapes.stretched(value, tuple(shape)), inner, window=tuple(places))


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: tuple[AxisPairs, AxisPairs],
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Contract by `((lhs_summed, rhs_summed), (lhs_batch, rhs_batch))`, four lists of axes.

    The result has the batch axes, then the remaining ones of `lhs`, then those of `rhs`. Every
    product has the full precision of its dtype, so any `precision` is met.
    """
    x, y = promote("dot_general", lhs, rhs)
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_paired, y_paired = [*x_batch, *x_summed], [*y_batch, *y_summed]
    valid = len(x_batch) == len(y_batch) and len(x_summed) == len(y_summed)
    for paired, ndim in ((x_paired, x.ndim), (y_paired, y.ndim)):
        valid = valid and len(set(paired) & set(range(ndim))) == len(paired)
    if not valid or any(x.shape[i] != y.shape[j] for i, j in zip(x_paired, y_paired)):
        raise located(
            ShapeError, f"dot_general: {dimension_numbers} does not fit {x.type} and {y.type}"
        )
    partners = dict(zip(y_paired, x_paired))
    left, right = tuple(range(x.ndim)), tuple(partners.get(j, x.ndim + j) for j in range(y.ndim))
    spec = spec_of(left, right, (*x_batch, *[k for k in left + right if k not in x_paired]))
    if preferred_element_type is None:
        return contract(x, y, spec=spec)
    dtype = dtypes.canonical(preferred_element_type)
    wide = fnp.promote_types(x.dtype, dtype)
    return converted(contract(converted(x, wide), converted(y, wide), spec=spec), dtype)


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: tuple[AxisPairs, AxisPairs] | None = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The product of vectors or matrices; or `dot_general`, given `dimension_numbers`."""
    if dimension_numbers is None:
        if not {fnp.ndim(lhs), fnp.ndim(rhs)} <= {1, 2}:
            raise located(ShapeError, "dot takes vectors and matrices; use dot_general for others")
        dimension_numbers = ([fnp.ndim(lhs) - 1], [0]), ([], [])
    return dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)
