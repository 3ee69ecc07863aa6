"""Applying an operation to the pieces of a concatenation, so that each can keep its own form."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from funtensor.compiler.factoring.factors import Factor
from funtensor.compiler.factoring.sums import groups, refinement
from funtensor.core.array import Array
from funtensor.core.primitive import Params, Primitive
from funtensor.core.types import Shape
from funtensor.primitives.contraction import contract, terms
from funtensor.primitives.elementwise import Elementwise, add
from funtensor.primitives.shapes import broadcast, filled, reduce_sum, reshape, transpose
from funtensor.primitives.slicing import (
    Window,
    concatenate,
    embed,
    side_by_side,
    sliced,
    take_slice,
)

T = TypeVar("T")


class Pieces(NamedTuple):
    pieces: Sequence[Array]
    axis: int

    @property
    def spans(self) -> list[range]:
        return [w[self.axis] for w in side_by_side([x.shape for x in self.pieces], self.axis)]


def distributed(
    primitive: Primitive, operands: Sequence[Array], params: Params, which: int, whole: Pieces
) -> Array | None:
    """`operands[which]` is the concatenation `whole`. None if the primitive does not distribute."""
    axis, x = whole.axis, operands[which]
    if primitive is take_slice:
        return _slice(whole, params["window"])
    if primitive is reshape:
        return _reshape(whole, x.shape, params["shape"])

    along: list[int | None] = [axis if y.ndim else None for y in operands]
    result: int | None
    if isinstance(primitive, Elementwise):
        result = axis
    elif primitive is transpose:
        result = params["axes"].index(axis)
    elif primitive is reduce_sum:
        result = None if axis in params["axes"] else axis - sum(k < axis for k in params["axes"])
    elif primitive is contract:
        label = terms(params["spec"])[which][axis]
        *along, result = (t.index(label) if label in t else None for t in terms(params["spec"]))
    else:
        return None
    parts = []
    for span in whole.spans:
        cut = [y if k is None else sliced(y, k, span) for y, k in zip(operands, along)]
        parts.append(primitive(*cut, **params))
    return functools.reduce(add, parts) if result is None else concatenate(*parts, axis=result)


def _slice(whole: Pieces, window: Window) -> Array | None:
    axis, part = whole.axis, window[whole.axis]
    if part.step != 1 or not part:
        return None
    parts = []
    for piece, span in zip(whole.pieces, whole.spans):
        if own := range(max(part.start - span.start, 0), min(part.stop, span.stop) - span.start):
            parts.append(take_slice(piece, window=_with(window, axis, own)))
    return _joined(parts, axis)


def _reshape(whole: Pieces, old: Shape, new: Shape) -> Array | None:
    """Possible if the joined axis still starts an axis, and each piece fills whole rows of that."""
    before = math.prod(old[: whole.axis])
    starts = [k for k, n in enumerate(new) if math.prod(new[:k]) == before and n > 1]
    if not starts:
        return None
    row = math.prod(_with(new, starts[0], 1))
    if not row or any(piece.size % row for piece in whole.pieces):
        return None
    parts = [reshape(x, shape=_with(new, starts[0], x.size // row)) for x in whole.pieces]
    return _joined(parts, starts[0])


def rebroadcast(
    op: Primitive, source: Array, axes: Sequence[int], shape: Shape, params: Params
) -> Array | None:
    """A transpose or a reshape of `broadcast(source, shape, axes)`, as a broadcast."""
    if op is transpose:
        return Factor(source, tuple(axes)).arranged({k: shape[k] for k in params["axes"]})
    new = params["shape"]
    fine = refinement(shape, new)
    if fine is None:
        return None
    own = {k for axis in axes for k in groups(shape, fine)[axis]}
    parts = groups(new, fine)
    kept = [axis for axis, part in enumerate(parts) if own.intersection(part)]
    if not all(own.issuperset(parts[axis]) for axis in kept):
        return None
    source = reshape(source, shape=tuple([new[axis] for axis in kept]))
    return broadcast(source, shape=new, axes=tuple(kept))


def embedded(*pieces: Array, shape: Shape, windows: Sequence[Window]) -> Array | None:
    """`embed`, which is the gradient of parts of a weight, as concatenations with zeros."""
    if any(part.step != 1 or not part for window in windows for part in window):
        return None
    short = [axis for axis, n in enumerate(shape) if any(w[axis] != range(n) for w in windows)]
    if not short:
        return functools.reduce(add, pieces)
    axis = short[0]
    placed = sorted(zip(pieces, windows), key=lambda pair: pair[1][axis].start)

    def zeros(length: int) -> Array:
        return filled(0, _with(shape, axis, length), pieces[0].dtype)

    if any(a[1][axis].stop > b[1][axis].start for a, b in itertools.pairwise(placed)):
        return functools.reduce(add, [embed(x, shape=shape, windows=(w,)) for x, w in placed])
    parts, end = [], 0
    for piece, window in placed:
        length = len(window[axis])
        if len(short) > 1:
            inner = (_with(window, axis, range(length)),)
            piece = embed(piece, shape=_with(shape, axis, length), windows=inner)
        parts += [zeros(window[axis].start - end), piece]
        end = window[axis].stop
    return _joined([*parts, zeros(shape[axis] - end)], axis)


def updated(x: Array, update: Array, window: Window) -> Array | None:
    """`update_slice` along one axis, as a concatenation."""
    short = [axis for axis, n in enumerate(x.shape) if window[axis] != range(n)]
    if len(short) != 1 or (part := window[short[0]]).step != 1 or not part:
        return None
    axis = short[0]
    before, after = (
        sliced(x, axis, r) for r in (range(part.start), range(part.stop, x.shape[axis]))
    )
    return _joined([before, update, after], axis)


def _joined(parts: Sequence[Array], axis: int) -> Array:
    parts = [x for x in parts if x.shape[axis]]
    return parts[0] if len(parts) == 1 else concatenate(*parts, axis=axis)


def _with(entries: tuple[T, ...], axis: int, entry: T) -> tuple[T, ...]:
    return (*entries[:axis], entry, *entries[axis + 1 :])
