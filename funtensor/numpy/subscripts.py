"""Reading a NumPy subscript: what is static in it, and what its arrays select.

`x[subscript]` has two steps. A window and a reshape apply the integers, slices and new axes,
and give a view. Then the index arrays, if there are any, pick from some axes of that view.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import Concrete, as_array, literal
from funtensor.core.errors import ConcretizationError, ShapeError, located
from funtensor.core.trace import Tracer, current
from funtensor.core.types import Shape
from funtensor.numpy.conversion import asarray
from funtensor.numpy.elementwise import clip, minimum, where
from funtensor.numpy.promotion import common_shape
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import inverse, reshaped, stretched, transposed
from funtensor.primitives.slicing import Window, take_slice, update_slice, whole
from funtensor.primitives.transfer import beside

MODES = (None, "raise", "clip", "fill", "drop", "promise_in_bounds")
_PLAIN = frozenset([int, type(None), type(...)])


class Pick(NamedTuple):
    """An index array, or a mask, and the first axis that it applies to."""

    array: Array
    view_axis: int
    axis: int  # in the indexed array, for messages


def out_of_range(index: Any, axis: int, size: int) -> str:
    return f"index {index} is out of bounds for axis {axis} with size {size}"


def index_array(index: Any) -> Array:
    """Integers or booleans, from an array or from lists."""
    if isinstance(index, list | tuple | range):
        try:
            array = asarray(index)
        except OverflowError:
            raise located(IndexError, "an index does not fit in 64 bits") from None
        array = array if array.size else asarray(index, dtypes.int64)
    elif isinstance(index, Array | np.ndarray | np.generic | bool):
        array = as_array(index, "an index")
    elif hasattr(index, "__index__"):
        array = literal(min(max(index.__index__(), -(2**63)), 2**63 - 1), dtypes.int64)
    else:
        raise located(
            IndexError,
            "an index is an integer, a slice, `...`, None or an array of integers or booleans, "
            f"not {type(index).__name__}",
        )
    if array.type.kind not in dtypes.BITS:
        raise located(IndexError, f"an index array holds integers or booleans, not {array.dtype}")
    return array


def resolved(index: Array, axis: int, size: int, mode: str | None, wrap: bool = True) -> Array:
    """Integer indices as int64 for gather and scatter, checked or clipped as `mode` says."""
    low = -size if wrap else 0
    checks = mode in (None, "raise") or (mode == "clip" and size == 0)
    inside = index.size == 0
    if checks and isinstance(index, Concrete) and not inside:
        values = index._value
        least, most = int(np.minimum.reduce(values, None)), int(np.maximum.reduce(values, None))
        inside = low <= least and most < size
    # The upper half of uint64 would turn negative, and so come into range.
    wide = converted(minimum(index, size) if index.dtype == dtypes.uint64 else index, dtypes.int64)
    if checks:
        if not inside:  # even a known index may be in a branch that is not taken
            ensure((wide >= low) & (wide < size), IndexError, out_of_range("{}", axis, size), index)
        return wide
    if mode == "clip":
        return clip(wide, low, size - 1)
    return wide if wrap else where(wide < 0, size, wide)


def _positions(mask: Array) -> list[Array]:
    if isinstance(mask, Tracer):
        raise located(
            ConcretizationError,
            f"the shape of x[mask] depends on the contents of a traced {mask.type}. Use "
            "`where(mask, x, 0)`, a reduction's `where=`, or `nonzero(mask, size=...)`.",
        )
    return [beside(as_array(i), mask.place) for i in np.nonzero(np.asarray(mask))]


@dataclass(slots=True)
class Subscript:
    window: Window
    view_shape: Shape
    picks: list[Pick]
    position: int  # where the axes of the index arrays stand in the result

    def view(self, x: Array) -> Array:
        if self.window != whole(x.type.shape):
            x = take_slice(x, window=self.window)
        return reshaped(x, self.view_shape)

    def with_view(self, x: Array, view: Array) -> Array:
        """`x` with the view replaced."""
        part = reshaped(view, tuple(map(len, self.window)))
        return part if self.window == whole(x.shape) else update_slice(x, part, window=self.window)

    def order(self) -> list[int]:
        """The axes of the view, with the picked ones first."""
        picked = [
            pick.view_axis + k
            for pick in self.picks
            for k in range(pick.array.ndim if pick.array.type.kind == "b" else 1)
        ]
        return picked + [axis for axis in range(len(self.view_shape)) if axis not in picked]

    def indices(self, mode: str | None, wrap: bool) -> list[Array]:
        """An int64 array for each picked axis, all of one shape."""
        found = [
            Pick(index, view_axis + k, axis + k)
            for array, view_axis, axis in self.picks
            for k, index in enumerate(_positions(array) if array.type.kind == "b" else [array])
        ]
        try:
            shape = common_shape("indexing", [pick.array.shape for pick in found])
        except ShapeError:
            shapes = " and ".join(str(pick.array.shape) for pick in found)
            raise located(IndexError, f"index arrays of shapes {shapes} do not broadcast") from None
        indices = []
        for index, view_axis, axis in found:
            # Indices that broadcast to nothing are not used, and NumPy then checks only scalars.
            used = stretched(index, shape) if index.ndim and 0 in shape else index
            indices.append(
                stretched(resolved(used, axis, self.view_shape[view_axis], mode, wrap), shape)
            )
        return indices

    def placement(self, rank: int, ndim: int) -> list[int]:
        """The transposition from a gather's result, whose first `rank` axes are the indices'."""
        rest = range(rank, ndim)
        return [*rest[: self.position], *range(rank), *rest[self.position :]]

    def unplaced(self, values: Array, rank: int) -> Array:
        return transposed(values, inverse(self.placement(rank, values.ndim)))


def part_of(size: int, part: slice) -> range:
    try:
        found = range(size)[part]
    except ConcretizationError:
        raise located(
            ConcretizationError,
            "the bounds of a slice must be static. For a traced start, use lax.dynamic_slice.",
        ) from None
    except (TypeError, ValueError) as error:
        raise located(type(error), f"{error}: {part}") from None
    if len(found) > 1:
        return found
    return range(found[0], found[0] + 1) if found else range(0)


def _entries(index: Any) -> Sequence[Any]:
    entries = []
    for entry in index if isinstance(index, tuple) else (index,):
        if isinstance(entry, np.integer):
            entry = int(entry)
        elif not (entry is None or entry is ... or type(entry) in (int, slice)):
            entry = index_array(entry)
        entries.append(entry)
    return entries


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return entry.ndim if isinstance(entry, Array) and entry.type.kind == "b" else 1


def static_view(x: Array, index: Any) -> Array | None:
    """`x[index]` by a remembered plan, if the index holds only Python ints, slices of them, `...`
    and None. Equal keys must mean the same, which rules out True and 1.0."""
    key = []
    for entry in index if type(index) is tuple else (index,):
        if type(entry) is slice:
            start, stop, step = entry = entry.start, entry.stop, entry.step
            if not (type(start) in _PLAIN and type(stop) in _PLAIN and type(step) in _PLAIN):
                return None
        elif type(entry) not in _PLAIN:
            return None
        key.append(entry)
    window, shape = _static_plan(x.type.shape, *key)
    if window is not None:
        x = current.get().apply(take_slice, (x,), {"window": window})
    return x if x.type.shape == shape else reshaped(x, shape)


@functools.lru_cache(maxsize=1024)
def _static_plan(shape: Shape, *key: Any) -> tuple[Window | None, Shape]:
    index = tuple(slice(*entry) if type(entry) is tuple else entry for entry in key)
    found = read_subscript(shape, index, None, True)
    return None if found.window == whole(shape) else found.window, found.view_shape


def read_subscript(shape: Shape, index: Any, mode: str | None, wrap: bool) -> Subscript:
    entries = _entries(index)
    spare = len(shape) - sum(map(_axes_taken, entries))
    if spare < 0:
        raise located(IndexError, f"{len(shape) - spare} indices are too many for shape {shape}")
    if sum(entry is ... for entry in entries) > 1:
        raise located(IndexError, "a subscript can have only one `...`")
    window: list[range] = []
    view: list[int] = []
    picks: list[Pick] = []
    advanced: list[tuple[int, int]] = []  # each array or integer: its entry, its place in the view
    for number, entry in enumerate(entries):
        axis, covered = len(window), 0
        if entry is None:
            view.append(1)
        elif entry is ...:
            covered = spare
        elif type(entry) is slice:
            window.append(part_of(shape[axis], entry))
            view.append(len(window[-1]))
        else:
            advanced.append((number, len(view)))
            if type(entry) is int:
                if -shape[axis] * wrap <= entry < shape[axis]:
                    window.append(range(entry % shape[axis], entry % shape[axis] + 1))
                    continue
                if mode in (None, "raise"):
                    raise located(IndexError, out_of_range(entry, axis, shape[axis]))
                entry = index_array(entry)
            covered = _axes_taken(entry)
            if entry.type.kind == "b" and entry.shape != shape[axis : axis + covered]:
                raise located(
                    IndexError,
                    f"a mask of shape {entry.shape} does not match shape {shape} at axis {axis}",
                )
            if not covered:  # a scalar mask picks from a new axis
                entry = asarray([entry])
            picks.append(Pick(entry, len(view), axis))
            view += [1] * (not covered)
        window += whole(shape[axis : axis + covered])
        view += shape[axis : axis + covered]
    rest = shape[len(window) :]
    adjacent = bool(picks) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    position = advanced[0][1] if adjacent else 0
    return Subscript((*window, *whole(rest)), (*view, *rest), picks, position)
