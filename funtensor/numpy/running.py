"""Along one axis, from each element to the next: running totals, differences and integrals."""

import math
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.core.errors import ShapeError, located
from funtensor.numpy import elementwise as ew
from funtensor.numpy import reductions
from funtensor.numpy.arguments import (
    as_shape,
    many_axes,
    narrowed,
    no_out,
    one_axis,
    one_of,
    operand,
    operand_and_axis,
    unrounded,
    widened,
)
from funtensor.numpy.joining import concatenate
from funtensor.numpy.promotion import cast, promote
from funtensor.primitives.cumulative import cumulative
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import filled, moved, stretched
from funtensor.primitives.slicing import sliced

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff", "ediff1d", "gradient"]
__all__ += ["trapezoid", "unwrap"]


def _one_slice(x: Array, axis: int) -> tuple[int, ...]:
    return (*x.shape[:axis], 1, *x.shape[axis + 1 :])


def _running(
    name: str, combine: str, a: ArrayLike, axis: int | None, dtype: Any, initial: bool = False
) -> Array:
    x, axis = operand_and_axis(name, a, axis)
    x = reductions.accumulated(x, dtype)
    neutral = int(combine == "multiply")
    if x.type.kind == "b":
        combine = "min" if neutral else "max"
    result = cumulative(x, axis=axis, combine=combine, reverse=False)
    if not initial:
        return result
    return concatenate([filled(neutral, _one_slice(x, axis), x.dtype, x.type.weak), result], axis)


def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """Running sums along an axis, or of the flattened array. Integers are summed in 64 bits."""
    no_out("cumsum", out)
    return _running("cumsum", "add", a, axis, dtype)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """Running products along an axis, or of the flattened array."""
    no_out("cumprod", out)
    return _running("cumprod", "multiply", a, axis, dtype)


def _needs_axis(name: str, x: ArrayLike, axis: int | None) -> int | None:
    if axis is None and operand(name, x).ndim > 1:
        raise located(ValueError, f"{name} needs an axis for shape {operand(name, x).shape}")
    return axis


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """`cumsum`, which with `include_initial` starts with a zero."""
    name = "cumulative_sum"
    return _running(name, "add", x, _needs_axis(name, x, axis), dtype, include_initial)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """`cumprod`, which with `include_initial` starts with a one."""
    name = "cumulative_prod"
    return _running(name, "multiply", x, _needs_axis(name, x, axis), dtype, include_initial)


def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """Each element minus the one before it, n times over. Booleans are compared instead."""
    x, (n,) = operand("diff", a), as_shape("diff", n)
    axis = one_axis("diff", axis, x.ndim)
    if n == 0:
        return x
    pieces = promote("diff", *[v for v in (prepend, x, append) if v is not None])
    x = concatenate([v if v.ndim else stretched(v, _one_slice(x, axis)) for v in pieces], axis)
    for _ in range(min(n, x.shape[axis])):
        later, earlier = (sliced(x, axis, range(k, x.shape[axis] - 1 + k)) for k in (1, 0))
        x = later != earlier if x.type.kind == "b" else later - earlier
    return x


def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    """The differences of the flattened array, with further values before and after them."""
    pieces = [to_begin, diff(operand("ediff1d", ary).ravel()), to_end]
    return concatenate([piece for piece in pieces if piece is not None], axis=None)


def _slopes(f: Array, spacing: Array, edge_order: int) -> Array:
    """The derivative along the last axis."""
    if spacing.shape not in ((), f.shape[-1:]) or f.shape[-1] <= edge_order:
        raise located(
            ShapeError,
            f"gradient: an axis of {f.shape[-1]} needs at least {edge_order + 1} elements, and a "
            f"step or as many coordinates, not shape {spacing.shape}",
        )
    steps = diff(spacing) if spacing.ndim else stretched(spacing, (f.shape[-1] - 1,))
    steps = converted(steps, dtypes.real_of(f.dtype), weak=True)
    chords = diff(f) / steps
    # The parabola through three neighbours has this coefficient of x**2.
    bends = diff(chords) / (steps[:-1] + steps[1:])
    if spacing.ndim:
        inner = chords[..., :-1] + bends * steps[:-1]
    else:
        inner = (f[..., 2:] - f[..., :-2]) / (2 * steps[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return concatenate([first, inner, last], -1)


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """Derivatives by central differences: an array for one axis, and a tuple for several.

    `varargs` is one step for all axes, or for each axis a step or the coordinates.
    """
    one_of("gradient", "edge_order", edge_order, (1, 2))
    model = operand("gradient", f)
    x = unrounded("gradient", model)
    axes = many_axes("gradient", axis, x.ndim)
    spacings = [
        cast(h, dtypes.float64, weak=True) if type(h) is float else unrounded("gradient", h)
        for h in varargs or [1.0]
    ]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise located(TypeError, f"gradient: {len(spacings)} spacings for {len(axes)} axes")
    last, results = x.ndim - 1, []
    for k, spacing in zip(axes, spacings):
        slopes = moved(_slopes(moved(x, k, last), spacing, edge_order), last, k)
        results.append(converted(slopes, dtypes.inexact_of(model.dtype), slopes.type.weak))
    return results[0] if len(results) == 1 else tuple(results)


def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Array:
    """The integral by the trapezoid rule, of samples at `x` or `dx` apart."""
    model, steps = promote("trapezoid", y, dx if x is None else x, inexact=True)
    axis = one_axis("trapezoid", axis, model.ndim) - model.ndim
    heights, steps = widened(model), widened(steps)
    if x is not None:
        steps = unrounded("trapezoid", x)
        steps = (
            diff(steps).reshape(-1, *[1] * (-1 - axis))
            if steps.ndim == 1
            else diff(steps, axis=axis)
        )
        steps = converted(steps, heights.dtype, heights.type.weak)
    after = (slice(None),) * (-1 - axis)
    sums = heights[..., 1:, *after] + heights[..., :-1, *after]
    return narrowed(reductions.sum(sums * steps, axis) / 2, model)


def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = 2 * math.pi
) -> Array:
    """Add multiples of the period, so that no step is larger than `discont` or half a period."""
    model, period = promote("unwrap", p, period, inexact=True)
    x, period = widened(model), widened(period)
    steps, half = diff(x, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = ew.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = ew.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    return (
        narrowed(x + cumulative_sum(jumps, axis=axis, include_initial=True), model)
        if x.size
        else model
    )
