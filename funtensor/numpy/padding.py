"""`pad` and its modes."""

from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.numpy import reductions, statistics
from funtensor.numpy.arguments import as_shape, is_several, one_axis, one_of, operand
from funtensor.numpy.creation import linspace
from funtensor.numpy.elementwise import rint
from funtensor.numpy.joining import concatenate
from funtensor.numpy.promotion import cast
from funtensor.numpy.shapes import flip
from funtensor.primitives.shapes import moved, stretched
from funtensor.primitives.slicing import embed, sliced

__all__ = ["pad"]

_STATISTICS: dict[str, Any] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": statistics.median,
}
# Each mode's one option, and its default.
_OPTIONS: dict[str, tuple[str | None, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    "empty": (None, 0),
    **dict.fromkeys(("edge", "wrap"), (None, None)),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
}


def _per_side(what: str | None, value: Any, ndim: int) -> list[list[Any]]:
    """A (before, after) for each axis, from one value, one pair, or a pair or value an axis."""
    rows = list(value) if is_several(value) else [value]
    rows = [list(row) for row in rows] if all(map(is_several, rows)) else [rows]
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise located(ShapeError, f"pad: {what} must broadcast to ({ndim}, 2), but it is {value}")
    return [[row[0], row[-1]] for row in (rows * ndim)[:ndim]]


def _continued(x: Array, axis: int, count: int, mode: str, option: Any) -> Array:
    """The `count` slices that follow the end of an axis."""
    n, shape = x.shape[axis], (*x.shape[:axis], count, *x.shape[axis + 1 :])
    if mode in ("constant", "empty"):
        return stretched(cast(option, x.dtype, weak=True), shape)
    if not n:
        raise located(
            ShapeError, f"pad: mode {mode!r} cannot extend axis {axis} of shape {x.shape}"
        )
    edge = sliced(x, axis, range(n - 1, n))
    if mode == "linear_ramp":
        ramp = linspace(option, edge.squeeze(axis), count, endpoint=False, dtype=x.dtype)
        return moved(ramp[::-1], 0, axis)
    if mode in _STATISTICS:
        (length,) = as_shape("pad", n if option is None else option)
        edge = _STATISTICS[mode](sliced(x, axis, range(max(n - length, 0), n)), axis, keepdims=True)
        edge = rint(edge) if x.type.kind in dtypes.INTEGERS and edge.type.kind == "f" else edge
    if mode in ("edge", *_STATISTICS) or (n, mode) == (1, "reflect"):
        return stretched(cast(edge, x.dtype, x.type.weak), shape)
    while (missing := n + count - x.shape[axis]) > 0:  # each round doubles the length
        source = range(x.shape[axis])
        if mode == "wrap":
            more = sliced(x, axis, source[:missing])
        else:
            one_of("pad", "reflect_type", option, ("even", "odd"))
            more = sliced(x, axis, source[::-1][mode == "reflect" :][:missing])
            more = 2 * sliced(x, axis, source[-1:]) - more if option == "odd" else more
        if more.shape[axis] == count:
            return more
        x = concatenate([x, more], axis)
    return sliced(x, axis, range(n, n + count))


def pad(array: ArrayLike, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Array:
    """Extend each axis by static widths: one for all, a (before, after), or a pair an axis.

    The modes, with their options, are "constant" (constant_values), "edge", "wrap", "reflect"
    and "symmetric" (reflect_type), "linear_ramp" (end_values), "empty", and "maximum", "minimum",
    "mean" and "median" (stat_length).

    >>> pad(linspace(0, 2, 3, dtype=int), (2, 1), "reflect").tolist()
    [2, 1, 0, 1, 2, 1]
    """
    x = operand("pad", array)
    one_of("pad", "mode", mode, _OPTIONS)
    key, option = _OPTIONS[mode]
    if unknown := kwargs.keys() - {key}:
        raise located(ValueError, f"pad: mode {mode!r} does not take {sorted(unknown)}")
    option = kwargs.get(key or "", option)
    if isinstance(pad_width, dict):
        given = {
            one_axis("pad", k, x.ndim): _per_side("a width", w, 1)[0] for k, w in pad_width.items()
        }
        pad_width = [given.get(axis, [0, 0]) for axis in range(x.ndim)]
    widths = [as_shape("pad", both) for both in _per_side("pad_width", pad_width, x.ndim)]
    if mode == "constant" and type(option) is int and option == 0:
        shape = tuple(before + n + after for n, (before, after) in zip(x.shape, widths))
        window = tuple(range(before, before + n) for n, (before, _) in zip(x.shape, widths))
        return x if shape == x.shape else embed(x, shape=shape, windows=(window,))
    options = _per_side(key, option, x.ndim)
    for axis, ((before, after), (left, right)) in enumerate(zip(widths, options)):
        head = [flip(_continued(flip(x, axis), axis, before, mode, left), axis)] if before else []
        tail = [_continued(x, axis, after, mode, right)] if after else []
        x = concatenate([*head, x, *tail], axis)
    return x
