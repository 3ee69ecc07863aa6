"""Joining arrays along an axis, and splitting them."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.core.concrete import literal
from funtensor.core.errors import ShapeError, located
from funtensor.core.trace import Tracer
from funtensor.numpy.arguments import (
    are_keys,
    integer,
    integers,
    is_several,
    no_out,
    one_axis,
    operand,
    rearranged,
    with_rank,
)
from funtensor.numpy.promotion import cast, promote
from funtensor.numpy.shapes import atleast_3d, ravel, with_leading_axes
from funtensor.primitives import slicing
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import iota, moved, reshaped
from funtensor.primitives.slicing import sliced

__all__ = ["append", "array_split", "block", "column_stack", "concat", "concatenate", "dsplit"]
__all__ += ["dstack", "hsplit", "hstack", "roll", "split", "stack", "unstack", "vsplit", "vstack"]

Pieces: TypeAlias = Sequence[ArrayLike] | ArrayLike
Cuts: TypeAlias = int | Sequence[int] | ArrayLike


def _rows(name: str, arrays: Any, dtype: Any) -> Array | None:
    """The pieces as one array, if they came as its rows: joining those is a change of shape."""
    if not isinstance(arrays, Array | np.ndarray) or not len(rows := operand(name, arrays)):
        return None
    return rows if dtype is None else cast(rows, dtypes.canonical(dtype))


def _end_to_end(name: str, rows: Array, axis: int) -> Array:
    """The rows of an array, joined along an axis of theirs."""
    axis, (count, *shape) = one_axis(name, axis, rows.ndim - 1), rows.shape
    shape[axis] *= count
    return reshaped(moved(rows, 0, axis), tuple(shape))


def _pieces(name: str, arrays: Any, dtype: Any) -> list[Array]:
    pieces = list(arrays)
    if not pieces:
        raise located(ValueError, f"{name} needs at least one array")
    if dtype is not None:
        return [cast(x, dtypes.canonical(dtype)) for x in pieces]
    if all(isinstance(x, Array) and x.type.dtype is pieces[0].type.dtype for x in pieces):
        return pieces
    return promote(name, *pieces)


def _joined(name: str, pieces: Sequence[Array], axis: int) -> Array:
    axis = one_axis(name, axis, pieces[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in pieces}) > 1:
        shapes = list(dict.fromkeys(x.shape for x in pieces))
        raise located(ShapeError, f"{name}: shapes {shapes} must agree except along axis {axis}")
    return slicing.concatenate(*pieces, axis=axis) if len(pieces) > 1 else pieces[0]


def concatenate(arrays: Pieces, axis: int | None = 0, dtype: Any = None) -> Array:
    """Join arrays along an axis that they have, or with `axis=None` after flattening them."""
    if are_keys(arrays, dtype):
        return rearranged("concatenate", lambda *xs: concatenate(xs, axis), arrays)
    if (rows := _rows("concatenate", arrays, dtype)) is not None:
        return ravel(rows) if axis is None else _end_to_end("concatenate", rows, axis)
    pieces = _pieces("concatenate", arrays, dtype)
    if axis is None:
        pieces, axis = [ravel(x) for x in pieces], 0
    return _joined("concatenate", pieces, axis)


concat = concatenate


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`concatenate` of two arrays, which by default are flattened."""
    return concatenate([arr, values], axis)


def stack(arrays: Pieces, axis: int = 0, out: None = None, dtype: Any = None) -> Array:
    """Join arrays of one shape along a new axis."""
    no_out("stack", out)
    if are_keys(arrays, dtype):
        return rearranged("stack", lambda *xs: stack(xs, axis), arrays)
    if (rows := _rows("stack", arrays, dtype)) is not None:
        return moved(rows, 0, one_axis("stack", axis, rows.ndim))
    pieces = _pieces("stack", arrays, dtype)
    shape, *others = shapes = list(dict.fromkeys(x.shape for x in pieces))
    if others:
        raise located(ShapeError, f"stack: the arrays must have one shape, not {shapes}")
    axis = one_axis("stack", axis, len(shape) + 1)
    return _joined("stack", [reshaped(x, (*shape[:axis], 1, *shape[axis:])) for x in pieces], axis)


def vstack(tup: Pieces, dtype: Any = None) -> Array:
    """Join along axis 0, with vectors as rows."""
    if (rows := _rows("vstack", tup, dtype)) is not None:
        return _end_to_end("vstack", rows, 0) if rows.ndim > 2 else rows.reshape(len(rows), -1)
    return _joined("vstack", [with_leading_axes(x, 2) for x in _pieces("vstack", tup, dtype)], 0)


def hstack(tup: Pieces, dtype: Any = None) -> Array:
    """Join along axis 1, or vectors end to end."""
    if (rows := _rows("hstack", tup, dtype)) is not None:
        return _end_to_end("hstack", rows, 1) if rows.ndim > 2 else ravel(rows)
    pieces = [with_leading_axes(x, 1) for x in _pieces("hstack", tup, dtype)]
    return _joined("hstack", pieces, min(1, pieces[0].ndim - 1))


def dstack(tup: Pieces, dtype: Any = None) -> Array:
    """Join along axis 2, after `atleast_3d`."""
    return _joined("dstack", [atleast_3d(x) for x in _pieces("dstack", tup, dtype)], 2)


def column_stack(tup: Pieces) -> Array:
    """Join along axis 1, with vectors as columns."""
    pieces = _pieces("column_stack", tup, None)
    return _joined(
        "column_stack", [reshaped(x, (x.size, 1)) if x.ndim < 2 else x for x in pieces], 1
    )


def block(arrays: Any) -> Array:
    """Assemble nested lists of blocks: the innermost lists join along the last axis."""

    def assemble(nested: Any) -> tuple[Array, int]:
        if not isinstance(nested, list):
            return operand("block", nested), 0
        parts = [assemble(item) for item in nested]
        if len({depth for _, depth in parts}) != 1:
            raise located(ValueError, "block: the lists must be equally deep, and not empty")
        depth = parts[0][1] + 1
        rank = max(depth, *[x.ndim for x, _ in parts])
        pieces = promote("block", *[with_leading_axes(x, rank) for x, _ in parts])
        return _joined("block", pieces, -depth), depth

    return assemble(arrays)[0]


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis, without that axis."""
    x = operand("unstack", x)
    return tuple(moved(x, one_axis("unstack", axis, x.ndim), 0))


def _split(name: str, x: Array, cuts: Cuts, axis: int, evenly: bool = True) -> list[Array]:
    axis = one_axis(name, axis, x.ndim)
    size = x.shape[axis]
    if is_several(cuts):
        ends = [0, *integers(name, "a position", cuts), size]
    else:
        count = integer(name, "the number of sections", cuts)
        if count <= 0 or (evenly and size % count):
            raise located(
                ShapeError, f"{name}: axis {axis} of shape {x.shape} has no {count} equal sections"
            )
        ends = [k * (size // count) + min(k, size % count) for k in range(count + 1)]
    return [sliced(x, axis, range(size)[a:b]) for a, b in itertools.pairwise(ends)]


def split(ary: ArrayLike, indices_or_sections: Cuts, axis: int = 0) -> list[Array]:
    """Cut an axis into a number of equal sections, or at the given static positions."""
    return _split("split", operand("split", ary), indices_or_sections, axis)


def array_split(ary: ArrayLike, indices_or_sections: Cuts, axis: int = 0) -> list[Array]:
    """`split` in which the first sections may be one longer than the rest."""
    return _split("array_split", operand("array_split", ary), indices_or_sections, axis, False)


def vsplit(ary: ArrayLike, indices_or_sections: Cuts) -> list[Array]:
    """`split` along axis 0."""
    return _split("vsplit", with_rank("vsplit", ary, 2), indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Cuts) -> list[Array]:
    """`split` along axis 1, or along a vector."""
    x = with_rank("hsplit", ary, 1)
    return _split("hsplit", x, indices_or_sections, min(1, x.ndim - 1))


def dsplit(ary: ArrayLike, indices_or_sections: Cuts) -> list[Array]:
    """`split` along axis 2."""
    return _split("dsplit", with_rank("dsplit", ary, 3), indices_or_sections, 2)


def roll(a: ArrayLike, shift: Any, axis: Axes = None) -> Array:
    """Shift elements along axes; those that leave at the end come back at the start."""
    x = operand("roll", a)
    if axis is None:
        return reshaped(roll(ravel(x), shift, 0), x.shape)
    shifts = list(shift) if is_several(shift) else [shift]
    axes = [one_axis("roll", k, x.ndim) for k in integers("roll", "an axis", axis)]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise located(ShapeError, f"roll: cannot pair {len(shifts)} shifts with axes {axis}")
    count = len(axes) if len(shifts) == 1 else len(shifts)
    for steps, k in zip(shifts * count, (axes * count)[:count] if x.size else ()):
        size = x.shape[k]
        if isinstance(steps, Tracer):
            steps = (
                steps if steps.dtype == dtypes.uint64 else steps + literal(0, dtypes.int64, False)
            )
            source = iota(size=size) - converted(steps % size, dtypes.int64)
            x = x.at[(slice(None),) * k + (source,)].get(mode="promise_in_bounds")
        elif cut := -integer("roll", "a shift", steps) % size:
            x = slicing.concatenate(
                sliced(x, k, range(cut, size)), sliced(x, k, range(cut)), axis=k
            )
    return x
