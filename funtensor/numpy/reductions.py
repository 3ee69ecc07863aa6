"""Reductions over axes: sums, products, extremes, truth, and the mean and variance."""

import builtins
import math
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.core.errors import ShapeError, located
from funtensor.core.primitive import Builtin
from funtensor.core.trace import current
from funtensor.core.types import Shape
from funtensor.numpy import elementwise
from funtensor.numpy.arguments import (
    fitted,
    inexact,
    many_axes,
    narrowed,
    no_out,
    operand,
    operand_and_axis,
    truth,
    unrounded,
    widened,
)
from funtensor.numpy.promotion import cast
from funtensor.primitives import reductions
from funtensor.primitives.elementwise import converted, like, select
from funtensor.primitives.rules import Dims
from funtensor.primitives.shapes import filled, reduce_sum, reshaped, unreduced

__all__ = ["all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min"]
__all__ += ["prod", "ptp", "std", "sum", "var"]


def reduced_axes(name: str, axis: Axes, ndim: int) -> Dims:
    return tuple(range(ndim) if axis is None else sorted(many_axes(name, axis, ndim)))


def kept(result: Array, shape: Shape, axes: Dims, keepdims: bool) -> Array:
    """The result of a reduction, with `keepdims` given its reduced axes back at size 1."""
    if not keepdims:
        return result
    return reshaped(result, tuple([1 if axis in axes else n for axis, n in enumerate(shape)]))


def _only(name: str, x: Array, where: ArrayLike | None, neutral: Any) -> Array:
    if where is None:
        return x
    mask = operand(name, where)
    if mask.type.kind != "b":
        raise located(TypeError, f"{name}: `where` must be boolean, not {mask.type}")
    return select(fitted(name, mask, x.shape), x, like(x, neutral))


def _initial(name: str, initial: ArrayLike, x: Array) -> Array:
    value = cast(initial, x.dtype, weak=True)
    if value.ndim:
        raise located(ShapeError, f"{name}: `initial` must be a scalar, not shape {value.shape}")
    return value


def accumulated(x: Array, dtype: Any, promote_integers: bool = True) -> Array:
    """`x` in the dtype of its sum or product."""
    if dtype is not None:
        return converted(x, dtypes.canonical(dtype))
    kind = x.type.kind
    if kind == "b" or (kind in dtypes.INTEGERS and promote_integers):
        return converted(x, dtypes.uint64 if kind == "u" else dtypes.int64, x.type.weak)
    return x


def _total(x: Array, axes: Dims, keepdims: bool) -> Array:
    result = current.get().apply(reduce_sum, (x,), {"axes": axes}) if axes else x
    return kept(result, x.type.shape, axes, keepdims) if keepdims else result


def sum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """The sum over some axes, or over all. Integers are summed in 64 bits, halves in float32."""
    if isinstance(a, Array) and a.type.kind == "f" and dtype is out is initial is where is None:
        return _total(a, reduced_axes("sum", axis, a.type.ndim), keepdims)
    no_out("sum", out)
    x = accumulated(operand("sum", a), dtype, promote_integers)
    if x.type.kind == "b":
        result = any(x, axis, keepdims=keepdims, where=where)
    else:
        result = _total(_only("sum", x, where, 0), reduced_axes("sum", axis, x.ndim), keepdims)
    return result if initial is None else result + _initial("sum", initial, x)


def prod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
) -> Array:
    """The product over some axes, or over all. Integers are multiplied in 64 bits."""
    no_out("prod", out)
    x = accumulated(operand("prod", a), dtype, promote_integers)
    if x.type.kind == "b":
        result = all(x, axis, keepdims=keepdims, where=where)
    else:
        axes, x = reduced_axes("prod", axis, x.ndim), _only("prod", x, where, 1)
        result = kept(reductions.reduce_prod(x, axes=axes) if axes else x, x.shape, axes, keepdims)
    return result if initial is None else result * _initial("prod", initial, x)


def _extreme(
    name: str, largest: bool, x: Array, axis: Axes, keepdims: bool, initial: Any, where: Any
) -> Array:
    axes = reduced_axes(name, axis, x.ndim)
    if initial is None and where is not None:
        raise located(ValueError, f"{name}: `where` needs `initial`, for when it selects nothing")
    x = _only(name, x, where, dtypes.extremes(x.dtype)[not largest])
    if builtins.all(x.shape[axis] for axis in axes):
        primitive = reductions.reduce_max if largest else reductions.reduce_min
        result = primitive(x, axes=axes) if axes else x
    elif initial is None:
        raise located(ShapeError, f"{name}: shape {x.shape} is empty along axes {axes}")
    else:
        shape = tuple(n for axis, n in enumerate(x.shape) if axis not in axes)
        result = filled(dtypes.extremes(x.dtype)[not largest], shape, x.dtype, x.type.weak)
    if initial is not None:
        combine = elementwise.maximum if largest else elementwise.minimum
        result = combine(result, _initial(name, initial, x))
    return kept(result, x.shape, axes, keepdims)


def max(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The largest element, or NaN if there is one. Ties share the derivative evenly."""
    no_out("max", out)
    return _extreme("max", True, operand("max", a), axis, keepdims, initial, where)


def min(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The smallest element, or NaN if there is one. Ties share the derivative evenly."""
    no_out("min", out)
    return _extreme("min", False, operand("min", a), axis, keepdims, initial, where)


amax, amin = max, min


def ptp(a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array:
    """The largest element minus the smallest."""
    return max(a, axis, out, keepdims) - min(a, axis, out, keepdims)


def _quantifier(name: str, exists: bool, a: Any, axis: Axes, keepdims: bool, where: Any) -> Array:
    x = truth(name, a)
    x = _only(name, x, where, not exists)
    return _extreme(name, exists, x, axis, keepdims, None if x.size else not exists, None)


def any(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether some element is not zero."""
    no_out("any", out)
    return _quantifier("any", True, a, axis, keepdims, where)


def all(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """Whether no element is zero."""
    no_out("all", out)
    return _quantifier("all", False, a, axis, keepdims, where)


def count_nonzero(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements are not zero."""
    return sum(truth("count_nonzero", a), axis, keepdims=keepdims)


def _position(primitive: Builtin, a: ArrayLike, axis: int | None, keepdims: bool) -> Array:
    whole = operand(primitive.name, a)
    x, along = operand_and_axis(primitive.name, whole, axis)
    axes = many_axes(primitive.name, axis, whole.ndim)
    return kept(primitive(x, axis=along), whole.shape, axes, keepdims)


def argmax(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool = False
) -> Array:
    """The index of the first largest element, or of the first NaN."""
    no_out("argmax", out)
    return _position(reductions.argmax, a, axis, keepdims)


def argmin(
    a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool = False
) -> Array:
    """The index of the first smallest element, or of the first NaN."""
    no_out("argmin", out)
    return _position(reductions.argmin, a, axis, keepdims)


def _count(name: str, x: Array, axes: Dims, where: ArrayLike | None) -> Any:
    if where is None:
        return math.prod([x.type.shape[axis] for axis in axes])
    return sum(fitted(name, operand(name, where), x.shape), axes)


def _averaged(name: str, a: ArrayLike, dtype: Any) -> tuple[Array, Array]:
    """The operand in the dtype of the result, and in the dtype of the computation."""
    if dtype is None:
        x = inexact(name, a)
        return x, widened(x)
    target = dtypes.canonical(dtype)
    if dtypes.KIND[target] not in dtypes.INEXACT:
        raise located(TypeError, f"{name}: dtype must be a float or complex one, not {target}")
    x = operand(name, a)
    target = dtypes.complex_of(target) if x.type.kind == "c" and name != "mean" else target
    return filled(0, (), target), converted(x, dtypes.accumulator_of(target))


def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
) -> Array:
    """The arithmetic mean. Halves accumulate in float32."""
    no_out("mean", out)
    model, x = _averaged("mean", a, dtype)
    axes = reduced_axes("mean", axis, x.ndim)
    result = _total(_only("mean", x, where, 0), axes, False) / _count("mean", x, axes, where)
    return kept(narrowed(result, model), x.shape, axes, keepdims)


def _spread(
    name: str,
    a: ArrayLike,
    axis: Axes,
    dtype: Any,
    ddof: Any,
    keepdims: bool,
    where: ArrayLike | None,
    centre: ArrayLike | None,
    correction: Any,
) -> Array:
    if correction is not None and not (type(ddof) is int and ddof == 0):
        raise located(ValueError, f"{name} takes ddof or correction, not both")
    model, x = _averaged(name, a, dtype)
    x = unrounded(name, a) if dtype is None else x
    axes = reduced_axes(name, axis, x.ndim)
    if centre is None:
        centre = unreduced(mean(x, axes, where=where), x.shape, axes)
    offset = x - fitted(name, cast(centre, x.dtype, x.type.weak), x.shape)
    squares = offset.real**2 + offset.imag**2 if x.type.kind == "c" else offset**2
    freedom = _count(name, x, axes, where) - (ddof if correction is None else correction)
    if isinstance(freedom, Array):
        freedom = converted(elementwise.maximum(freedom, 0), squares.dtype, weak=True)
    else:
        freedom = builtins.max(float(freedom), 0)
    result = sum(squares, axes, where=where) / freedom
    result = elementwise.sqrt(result) if name == "std" else result
    result = converted(result, dtypes.real_of(model.dtype), result.type.weak)
    return kept(result, x.shape, axes, keepdims)


def var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    """The sum of squared distances from the mean, over the count less `ddof` (or `correction`)."""
    no_out("var", out)
    return _spread("var", a, axis, dtype, ddof, keepdims, where, mean, correction)


def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    """The square root of `var`."""
    no_out("std", out)
    return _spread("std", a, axis, dtype, ddof, keepdims, where, mean, correction)
