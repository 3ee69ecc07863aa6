"""Reading the arguments that many functions share: operands, axes, shapes and options."""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from numpy.exceptions import AxisError

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array, Axes, Opaque
from funtensor.core.concrete import as_array
from funtensor.core.dtypes import DType
from funtensor.core.errors import ConcretizationError, ShapeError, located
from funtensor.core.types import Shape
from funtensor.primitives.elementwise import converted
from funtensor.primitives.rules import Dims
from funtensor.primitives.shapes import reshaped, stretched

ShapeLike: TypeAlias = int | Sequence[int]


def operand(name: str, x: Any) -> Array:
    return x if isinstance(x, Array) else as_array(x, f"an operand of {name}")


def are_keys(arrays: Any, dtype: Any) -> bool:
    listed = isinstance(arrays, list | tuple) and len(arrays) > 0
    return listed and isinstance(arrays[0], Opaque) and dtype is None


def rearranged(name: str, move: Callable[..., Array], keys: Any) -> Array:
    """`move` of the arrays inside random keys, as keys."""
    if not all(isinstance(key, Opaque) for key in keys):
        raise located(TypeError, f"{name} cannot mix random keys with other values")
    moved: Array = tree.map(move, *keys)
    return moved


def inexact(name: str, x: Any) -> Array:
    """An operand as floats or complex numbers."""
    array = operand(name, x)
    if array.type.kind in dtypes.INEXACT:
        return array
    return converted(array, dtypes.inexact_of(array.dtype), array.type.weak)


def truth(name: str, x: Any) -> Array:
    """An operand as booleans: whether each element is not zero."""
    array = operand(name, x)
    return array if array.type.kind == "b" else array != 0


def widened(x: Array) -> Array:
    """Halves as float32, for a computation of several steps that should round once."""
    return converted(x, dtypes.float32, x.type.weak) if x.type.dtype in dtypes.HALVES else x


def unrounded(name: str, x: Any) -> Array:
    """An operand as floats in which to subtract neighbours: float32 would merge large integers."""
    array = operand(name, x)
    if array.type.kind in dtypes.INEXACT:
        return widened(array)
    return converted(array, dtypes.float64, array.type.weak)


def doubled(x: Array) -> Array:
    """Inexact numbers in double precision, for a sum term by term, in which float32 drifts."""
    wide = {"f": dtypes.float64, "c": dtypes.complex128}.get(x.type.kind, x.dtype)
    return converted(x, wide, x.type.weak)


def narrowed(result: Array, like: Array) -> Array:
    """The inverse of `widened`, for a result computed from `like`."""
    return (
        converted(result, like.dtype, like.type.weak)
        if like.type.dtype in dtypes.HALVES
        else result
    )


def integer(name: str, what: str, value: Any) -> int:
    try:
        return operator.index(value)
    except ConcretizationError:
        raise
    except TypeError:
        raise located(TypeError, f"{name}: {what} must be an integer, not {value!r}") from None


def is_several(values: Any) -> bool:
    """Whether an argument that may be one value or a sequence is a sequence."""
    return isinstance(values, tuple | list | range) or bool(getattr(values, "ndim", None))


def integers(name: str, what: str, values: Any) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if type(values) is int:
        return (values,)
    return tuple([integer(name, what, n) for n in (values if is_several(values) else [values])])


def one_axis(name: str, axis: Any, ndim: int) -> int:
    """An axis, counted from the front."""
    number = integer(name, "an axis", axis)
    if not -ndim <= number < ndim:
        raise located(AxisError, f"{name}: axis {number} is out of bounds for {ndim} dimensions")
    return number % ndim


def many_axes(name: str, axis: Axes, ndim: int) -> Dims:
    """Distinct axes in the order given, counted from the front. None stands for all of them."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (one_axis(name, axis, ndim),)
    axes = tuple([one_axis(name, a, ndim) for a in integers(name, "an axis", axis)])
    if len(set(axes)) < len(axes):
        raise located(ValueError, f"{name}: an axis is repeated in {axis}")
    return axes


def operand_and_axis(name: str, x: Any, axis: int | None) -> tuple[Array, int]:
    """For a function along one axis, where None means along the flattened array."""
    array = operand(name, x)
    if axis is None:
        return reshaped(array, (array.size,)), 0
    return array, one_axis(name, axis, array.ndim)


def as_shape(name: str, shape: Any) -> Shape:
    sizes = integers(name, "a size", shape)
    if any(n < 0 for n in sizes):
        raise located(ShapeError, f"{name}: a shape cannot have a negative size: {sizes}")
    return sizes


def broadcasts(shape: Shape, target: Shape) -> bool:
    aligned = zip(reversed(shape), reversed(target))
    return len(shape) <= len(target) and all(n in (1, m) for n, m in aligned)


def fitted(name: str, x: Array, shape: Shape) -> Array:
    """`x` broadcast to a shape."""
    if not broadcasts(x.shape, shape):
        raise located(ShapeError, f"{name}: cannot broadcast shape {x.shape} to {shape}")
    return stretched(x, shape)


def with_rank(name: str, x: Any, least: int, most: int | None = None) -> Array:
    """An operand with a number of axes between two bounds."""
    array = operand(name, x)
    if array.ndim < least or (most is not None and array.ndim > most):
        wanted = f"at least {least}" if most is None else f"{least} to {most}"
        wanted = str(least) if least == most else wanted
        raise located(ShapeError, f"{name} takes {wanted} dimensions, not shape {array.shape}")
    return array


def dtype_or(dtype: Any, default: Any) -> DType:
    return dtypes.canonical(default if dtype is None else dtype)


def one_of(name: str, what: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise located(ValueError, f"{name}: {what} must be one of {list(choices)}, not {value!r}")


def no_out(name: str, out: None) -> None:
    if out is not None:
        raise located(TypeError, f"{name}: arrays are immutable, so `out` is not supported")
