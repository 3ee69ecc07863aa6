"""Shapes, reductions, contractions and indexing in ONNX."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import Concrete, literal
from funtensor.core.dtypes import accumulator_of, int64
from funtensor.core.types import ArrayType, Shape
from funtensor.export.onnx_builder import RULES, Builder, integers, translates, unsupported
from funtensor.export.onnx_elementwise import on_numbers
from funtensor.primitives.constants import Held
from funtensor.primitives.contraction import terms
from funtensor.primitives.dynamic import window_indices
from funtensor.primitives.elementwise import converted, like, select
from funtensor.primitives.indexing import gather, scatter
from funtensor.primitives.rules import Dims
from funtensor.primitives.shapes import (
    filled,
    inverse,
    positions,
    reshaped,
    spread,
    stretched,
    transposed,
    zeros,
)
from funtensor.primitives.slicing import Window, concatenate, embed, sliced
from funtensor.primitives.windows import Slidings

_REDUCTIONS = {"set": "none", "add": "add", "multiply": "mul", "min": "min", "max": "max"}


@translates("constant")
def _constant(b: Builder, result: Any, held: Held) -> list[Array]:
    return [Concrete(held.value, held.type)]


@translates("iota")
def _iota(b: Builder, result: ArrayType, size: int) -> Array:
    return b.node("Range", result, *[literal(n, int64) for n in (0, size, 1)])


@translates("reshape")
def _reshape(b: Builder, result: ArrayType, x: Array, shape: Shape) -> Array:
    return b.node("Reshape", result, x, integers(shape), allowzero=1)


@translates("transpose")
def _transpose(b: Builder, result: ArrayType, x: Array, axes: Dims) -> Array:
    return b.node("Transpose", result, x, perm=axes)


@translates("broadcast")
def _broadcast(b: Builder, result: ArrayType, x: Array, shape: Shape, axes: Dims) -> Array:
    sizes = dict(zip(axes, x.shape))
    aligned = reshaped(
        x, tuple(sizes.get(k, 1) for k in range(min(axes, default=len(shape)), len(shape)))
    )
    return b.node("Expand", result, aligned, integers(shape))


@translates("concatenate")
def _concatenate(b: Builder, result: ArrayType, *pieces: Array, axis: int) -> Array:
    return b.node("Concat", result, *pieces, axis=axis)


@translates("slice")
def _slice(b: Builder, result: ArrayType, x: Array, window: Window) -> Array:
    if not result.size:
        return zeros(result)
    bounds = [
        (r.start, r.stop if r.stop >= 0 else -(2**62), k, r.step) for k, r in enumerate(window)
    ]
    return b.node("Slice", result, x, *map(integers, zip(*bounds)))


def _reduction(op: str) -> Callable[..., Array]:
    return lambda b, result, x, axes: (
        on_numbers(b, op, result, x, integers(axes), keepdims=0) if axes else x
    )


RULES.update({name: _reduction(f"Reduce{name.title()}") for name in ("sum", "prod", "max", "min")})


@translates("cumulative")
def _cumulative(
    b: Builder, result: ArrayType, x: Array, axis: int, combine: str, reverse: bool
) -> Array:
    if combine != "add":
        raise unsupported(f"cumulative {combine}")
    return b.node("CumSum", result, x, literal(axis, int64), reverse=int(reverse))


@translates("argsort")
def _argsort(b: Builder, result: ArrayType, *keys: Array) -> Array:
    if len(keys) > 1:
        raise unsupported("argsort by several keys")
    return _ascending(b, keys[0])[1]


@translates("sort")
def _sort(b: Builder, result: ArrayType, x: Array) -> Array:
    return _ascending(b, x)[0]


def _ascending(b: Builder, x: Array) -> Sequence[Array]:
    """Runtimes have TopK for wide floats and signed integers, so others are sorted as those."""
    wide = accumulator_of(x.dtype) if x.type.kind == "f" else int64

    def flipped(y: Array) -> Array:  # the upper half of uint64 wraps around to the negatives
        return y ^ like(y, -(2**63)) if x.dtype == np.uint64 else y

    keys = flipped(converted(x, wide))
    types = [keys.type, ArrayType(x.shape, int64)]
    values, order = b.several("TopK", types, keys, integers(x.shape[-1:]), largest=0)
    return converted(flipped(values), x.dtype, x.type.weak), order


@translates("contract")
def _contract(b: Builder, result: ArrayType, x: Array, y: Array, spec: str) -> Array:
    """As stacks of matrices, since more runtimes have MatMul than Einsum."""
    left, right, out = terms(spec)
    sizes = dict(zip(left + right, x.shape + y.shape))
    stack = [k for k in out if k in left and k in right]
    rows, columns = [k for k in out if k not in right], [k for k in out if k not in left]
    summed = [k for k in left if k not in out]

    def shape(*groups: list[str]) -> Shape:
        return (*[sizes[k] for k in stack], *[math.prod(sizes[k] for k in g) for g in groups])

    def matrices(value: Array, term: str, first: list[str], second: list[str]) -> Array:
        order = [term.index(k) for k in stack + first + second]
        return reshaped(transposed(value, order), shape(first, second))

    operands = matrices(x, left, rows, summed), matrices(y, right, summed, columns)
    product = b.node("MatMul", result.with_shape(shape(rows, columns)), *operands)
    made = stack + rows + columns
    return transposed(
        reshaped(product, tuple(sizes[k] for k in made)), [made.index(k) for k in out]
    )


def _rows(x: Array, indices: Sequence[Array], batch: int) -> tuple[Array, Array]:
    """`x` as a matrix with a spare last row, and each index's row: that one if out of range."""
    shape, lead = indices[0].shape, x.shape[: batch + len(indices)]
    row, inside = like(indices[0], 0), literal(True, np.dtype(bool))
    for axis, size in enumerate(lead):
        index = positions(shape, axis) if axis < batch else indices[axis - batch]
        if axis >= batch:
            inside = inside & (index >= -size) & (index < size)  # type: ignore[assignment]
            index = select(index < 0, index + size, index)
        row = row * size + index if axis else index
    count, width = math.prod(lead), math.prod(x.shape[len(lead) :])
    matrix = concatenate(reshaped(x, (count, width)), filled(0, (1, width), x.dtype), axis=0)
    return matrix, reshaped(select(inside, row, like(row, count)), (math.prod(shape),))


@translates("gather")
def _gather(b: Builder, result: ArrayType, x: Array, *indices: Array, batch: int) -> Array:
    matrix, rows = _rows(x, indices, batch)
    picked = b.node("Gather", result.with_shape((len(rows), matrix.shape[1])), matrix, rows)
    return reshaped(picked, result.shape)


@translates("scatter")
def _scatter(
    b: Builder,
    result: ArrayType,
    x: Array,
    updates: Array,
    *indices: Array,
    batch: int,
    combine: str,
    unique: bool,
) -> Array:
    matrix, rows = _rows(x, indices, batch)
    shape = len(rows), matrix.shape[1]
    operands = matrix, spread(rows, shape), reshaped(updates, shape)
    updated = b.node("ScatterElements", matrix.type, *operands, reduction=_REDUCTIONS[combine])
    return reshaped(sliced(updated, 0, range(len(matrix) - 1)), x.shape)


@translates("dynamic_slice")
def _dynamic_slice(b: Builder, result: ArrayType, x: Array, *starts: Array, sizes: Shape) -> Array:
    return x if sizes == x.shape else gather(x, *window_indices(x.shape, starts, sizes), batch=0)


@translates("dynamic_update_slice")
def _dynamic_update(
    b: Builder, result: ArrayType, x: Array, update: Array, *starts: Array
) -> Array:
    if update.shape == x.shape:
        return update
    indices = window_indices(x.shape, starts, update.shape)
    return scatter(x, update, *indices, batch=0, combine="set", unique=True)


def _added_along(b: Builder, y: Array, axis: int, places: Any, size: int) -> Array:
    """Zeros with `size` along an axis, plus each slice of `y` at its place."""
    target = y.type.with_shape((*y.shape[:axis], size, *y.shape[axis + 1 :]))
    index = stretched(integers(np.reshape(places, (-1, *[1] * (y.ndim - axis - 1)))), y.shape)
    distinct = len(np.unique(places)) == np.size(places)
    reduction = "none" if distinct else "add"
    return b.node(
        "ScatterElements", target, zeros(target), index, y, axis=axis, reduction=reduction
    )


@translates("embed")
def _embed(
    b: Builder, result: ArrayType, *pieces: Array, shape: Shape, windows: Sequence[Window]
) -> Array:
    total = None
    for piece, window in zip(pieces, windows):
        if not piece.size:
            continue
        for axis, (r, n) in enumerate(zip(window, shape)):
            piece = piece if r.step == 1 else _added_along(b, piece, axis, r, n)
        if piece.shape != shape:
            margins = [
                (r.start, n - r.stop) if r.step == 1 else (0, 0) for r, n in zip(window, shape)
            ]
            piece = on_numbers(b, "Pad", result, piece, integers(np.transpose(margins).ravel()))
        total = piece if total is None else total | piece if result.kind == "b" else total + piece
    return zeros(result) if total is None else total


@translates("update_slice")
def _update_slice(b: Builder, result: ArrayType, x: Array, update: Array, window: Window) -> Array:
    inside, placed = (
        embed(piece, shape=x.shape, windows=(window,))
        for piece in (filled(True, update.shape, np.dtype(bool)), update)
    )
    return select(inside, placed, x)


def _window_places(sliding: Slidings, lengths: Shape) -> list[Any]:
    """For each axis, the position of each element of each window."""
    return [
        np.add.outer(np.arange(s.windows(n)) * s.stride, np.arange(s.size) * s.dilation)
        for s, n in zip(sliding, lengths)
    ]


def _unpaired(ndim: int, axis: int, count: int) -> list[int]:
    """From [A, O1, W1, O2, W2, T] to [A, O1, O2, W1, W2, T]."""
    end = axis + 2 * count
    return [*range(axis), *range(axis, end, 2), *range(axis + 1, end, 2), *range(end, ndim)]


@translates("unfold")
def _unfold(b: Builder, result: ArrayType, x: Array, axis: int, sliding: Slidings) -> Array:
    for k, places in reversed([*enumerate(_window_places(sliding, x.shape[axis:]), axis)]):
        type = x.type.with_shape((*x.shape[:k], *places.shape, *x.shape[k + 1 :]))
        x = b.node("Gather", type, x, integers(places), axis=k)
    return transposed(x, _unpaired(x.ndim, axis, len(sliding)))


@translates("fold")
def _fold(
    b: Builder, result: ArrayType, y: Array, axis: int, sliding: Slidings, shape: Shape
) -> Array:
    y = transposed(y, inverse(_unpaired(y.ndim, axis, len(sliding))))
    for k, places in enumerate(_window_places(sliding, shape[axis:]), axis):
        y = reshaped(y, (*y.shape[:k], places.size, *y.shape[k + 2 :]))
        y = _added_along(b, y, k, places, shape[k])
    return y
