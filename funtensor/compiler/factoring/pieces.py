"""Applying an operation to the pieces of a concatenation, so that each can keep its own form."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from funtensor.core.array import Array
from funtensor.core.primitive import Params, Primitive
from funtensor.core.types import Shape
from funtensor.primitives.contraction import contract, terms
from funtensor.primitives.elementwise import Elementwise, add
from funtensor.primitives.shapes import filled, reduce_sum, reshape, transpose
from funtensor.primitives.slicing import Window, concatenate, side_by_side, sliced, take_slice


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
        window = params["window"]
        for piece, span in zip(whole.pieces, whole.spans):
            if (part := window[axis]) and part[0] in span and part[-1] in span:
                moved = range(part.start - span.start, part.stop - span.start, part.step)
                return take_slice(piece, window=(*window[:axis], moved, *window[axis + 1 :]))
        return None
    if primitive is reshape:  # only axes of size 1 may come or go
        old, new = ([k for k, n in enumerate(s) if n != 1] for s in (x.shape, params["shape"]))
        if axis not in old or [x.shape[k] for k in old] != [params["shape"][k] for k in new]:
            return None
        at, shape = new[old.index(axis)], params["shape"]
        parts = [
            reshape(p, shape=(*shape[:at], p.shape[axis], *shape[at + 1 :])) for p in whole.pieces
        ]
        return concatenate(*parts, axis=at)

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


def as_concatenation(x: Array, shape: Shape, windows: Sequence[Window]) -> Array | None:
    """An array padded with zeros along one axis, which is the gradient of part of a weight."""
    short = [axis for axis, n in enumerate(shape) if windows[0][axis] != range(n)]
    if len(short) != 1 or (span := windows[0][short[0]]).step != 1:
        return None
    axis = short[0]
    before, after = (
        filled(0, (*shape[:axis], n, *shape[axis + 1 :]), x.dtype)
        for n in (span.start, shape[axis] - span.stop)
    )
    return concatenate(*[piece for piece in (before, x, after) if piece.size], axis=axis)
