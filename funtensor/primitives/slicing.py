"""Primitives on static windows: reading one, writing one, and laying pieces side by side.

A window has one `range` of positions for each axis.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import ANY
from funtensor.core.ir import Atom, Var
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.types import ArrayType, Shape
from funtensor.primitives.elementwise import add
from funtensor.primitives.rules import Patch, Tangent, common_dtype, linear, require
from funtensor.primitives.shapes import all_mapped, or_zeros, zeros

Window: TypeAlias = tuple[range, ...]

_FEW_PATCHES = 4


def whole(shape: Shape) -> Window:
    return tuple(map(range, shape))


def along(shape: Shape, axis: int, part: range) -> Window:
    """The window that takes `part` of one axis and all of the others."""
    return (*whole(shape[:axis]), part, *whole(shape[axis + 1 :]))


def _window_shape(name: str, x: ArrayType, window: Window) -> Shape:
    inside = all(not r or (0 <= r[0] < n and 0 <= r[-1] < n) for r, n in zip(window, x.shape))
    require(inside and len(window) == x.ndim, name, f"the window {window} does not fit", x)
    return tuple(map(len, window))


def _subscript(window: Window) -> tuple[Any, ...]:
    slices = [slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in window]
    return (*[s if r else slice(0) for s, r in zip(slices, window)], ...)


def are_disjoint(windows: Sequence[Window]) -> bool:
    """Whether one axis plainly keeps all the windows apart. False may only mean unsure."""
    for parts in zip(*windows):
        spans = sorted((min(r[0], r[-1]), max(r[0], r[-1])) for r in parts if r)
        if all(a[1] < b[0] for a, b in itertools.pairwise(spans)):
            return True
        steps = {r.step for r in parts}
        if len(steps) == 1 and len({r.start % r.step for r in parts}) == len(parts):
            return True
    return len(windows) <= 1


@dataclass(eq=False)
class _Placed(Patch):
    values: Array
    window: Window

    @classmethod
    def total(cls, patches: Sequence[Self], type: ArrayType, onto: Tangent) -> Array:
        if onto is not None and len(patches) <= _FEW_PATCHES and type.size > _FEW_PATCHES**2:
            for patch in patches:  # compiled, each of these is done in place
                updated = add(take_slice(onto, window=patch.window), patch.values)
                onto = update_slice(onto, updated, window=patch.window)
            return onto
        windows = tuple([patch.window for patch in patches])
        total = embed(*[patch.values for patch in patches], shape=type.shape, windows=windows)
        return total if onto is None else add(onto, total)


def _slice_plan(x: ArrayType, window: Window) -> Rule:
    subscript = _subscript(window)
    return lambda value: value[subscript]


take_slice: Builtin = linear(
    "slice",
    lambda x, window: x.with_shape(_window_shape("slice", x, window)),
    plan=_slice_plan,
    transpose=lambda cotangent, x, window: [_Placed(cotangent, window)],
    batch=lambda xs, _, window: take_slice(xs[0], window=(range(len(xs[0])), *window)),
)


def sliced(x: Array, axis: int, part: range) -> Array:
    if part == range(x.shape[axis]):
        return x
    return take_slice(x, window=along(x.shape, axis, part))


# embed(*pieces, shape, windows): zeros, plus each piece at its window. The transpose of slices.


def _embed_type(*pieces: ArrayType, shape: Shape, windows: Sequence[Window]) -> ArrayType:
    result = ArrayType(shape, *common_dtype("embed", ANY, pieces))
    fits = [p.shape for p in pieces] == [_window_shape("embed", result, w) for w in windows]
    require(fits, "embed", f"the pieces do not match the windows {windows}", *pieces)
    return result


def _embed_plan(*pieces: ArrayType, shape: Shape, windows: Sequence[Window]) -> Rule:
    subscripts, disjoint = [_subscript(w) for w in windows], are_disjoint(windows)

    def run(*values: NDArray) -> NDArray:
        result = np.zeros(shape, pieces[0].dtype)
        for subscript, value in zip(subscripts, values):
            result[subscript] = value if disjoint else result[subscript] + value
        return result

    return run


def _embed_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], shape: Shape, windows: Sequence[Window]
) -> tuple[Array, Array]:
    pieces, places = zip(*[(t, w) for t, w in zip(tangents, windows) if t is not None])
    result = embed(*primals, shape=shape, windows=windows)
    return result, embed(*pieces, shape=shape, windows=places)


def _embed_transpose(
    cotangent: Array, *pieces: Atom, shape: Shape, windows: Sequence[Window]
) -> list[Tangent]:
    return [
        take_slice(cotangent, window=window) if isinstance(piece, Var) else None
        for piece, window in zip(pieces, windows)
    ]


def _embed_batch(
    pieces: Sequence[Array], mapped: Sequence[bool], shape: Shape, windows: Sequence[Window]
) -> Array:
    pieces = all_mapped(pieces, mapped)
    size = len(pieces[0])
    return embed(*pieces, shape=(size, *shape), windows=tuple((range(size), *w) for w in windows))


embed: Builtin = Builtin(
    "embed",
    _embed_type,
    plan=_embed_plan,
    jvp=_embed_jvp,
    transpose=_embed_transpose,
    batch=_embed_batch,
)


def _concatenate_type(*pieces: ArrayType, axis: int) -> ArrayType:
    others = {(p.ndim, p.shape[:axis], p.shape[axis + 1 :]) for p in pieces}
    fits = len(others) == 1 and 0 <= axis < pieces[0].ndim
    require(fits, "concatenate", f"the shapes must agree except along axis {axis}", *pieces)
    shape = list(pieces[0].shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    return ArrayType(tuple(shape), *common_dtype("concatenate", ANY, pieces))


def side_by_side(shapes: Sequence[Shape], axis: int) -> tuple[Window, ...]:
    """Where each piece of a concatenation goes."""
    ends = [0, *itertools.accumulate(shape[axis] for shape in shapes)]
    return tuple(along(shapes[0], axis, range(a, b)) for a, b in itertools.pairwise(ends))


def _jointly_linear_jvp(primitive: Builtin, primals: Any, tangents: Any, **params: Any) -> Any:
    full = [or_zeros(t, x.type) for x, t in zip(primals, tangents)]
    return primitive(*primals, **params), primitive(*full, **params)


concatenate: Builtin = Builtin(
    "concatenate",
    _concatenate_type,
    lambda *values, axis: np.concatenate(values, axis),
    jvp=lambda *duals, axis: _jointly_linear_jvp(concatenate, *duals, axis=axis),
    transpose=lambda ct, *pieces, axis: _embed_transpose(
        ct, *pieces, shape=ct.shape, windows=side_by_side([p.shape for p in pieces], axis)
    ),
    batch=lambda pieces, mapped, axis: concatenate(*all_mapped(pieces, mapped), axis=axis + 1),
)


# update_slice(x, update, window): a copy of x with the window replaced.


def _update_type(x: ArrayType, update: ArrayType, window: Window) -> ArrayType:
    fits = update.shape == _window_shape("update_slice", x, window)
    require(fits, "update_slice", f"the update does not match the window {window}", x, update)
    return ArrayType(x.shape, *common_dtype("update_slice", ANY, [x, update]))


def _update(x: NDArray, update: NDArray, window: Window) -> NDArray:
    result = x.copy()
    result[_subscript(window)] = update
    return result


def _update_transpose(cotangent: Array, x: Atom, update: Atom, window: Window) -> list[Tangent]:
    rest = isinstance(x, Var) and math.prod(map(len, window)) < x.size
    return [
        update_slice(cotangent, zeros(update.type), window=window) if rest else None,
        take_slice(cotangent, window=window) if isinstance(update, Var) else None,
    ]


def _update_batch(operands: Sequence[Array], mapped: Sequence[bool], window: Window) -> Array:
    x, update = all_mapped(operands, mapped)
    return update_slice(x, update, window=(range(len(x)), *window))


update_slice: Builtin = Builtin(
    "update_slice",
    _update_type,
    _update,
    jvp=lambda *duals, window: _jointly_linear_jvp(update_slice, *duals, window=window),
    transpose=_update_transpose,
    batch=_update_batch,
)
