"""Simplifying for a GPU: what goes through an array in order becomes work that threads can share.

Nothing is atomic, so the same inputs give the same bits.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor.compiler import tuning
from funtensor.compiler.steps import COMBINERS, identity
from funtensor.compiler.widening import Widening
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.primitive import Params, Primitive
from funtensor.core.types import Shape
from funtensor.primitives.arithmetic import imag, make_complex, real
from funtensor.primitives.checks import check
from funtensor.primitives.cumulative import cumulative, delayed
from funtensor.primitives.elementwise import converted, like, select
from funtensor.primitives.indexing import gather, scatter
from funtensor.primitives.ordering import argsort, permuted, sort
from funtensor.primitives.reductions import reduce_min
from funtensor.primitives.shapes import (
    broadcast,
    filled,
    positions,
    reduce_sum,
    reshaped,
    spread,
    unreduced,
)
from funtensor.primitives.slicing import are_disjoint, concatenate, embed, sliced
from funtensor.primitives.windows import Slidings, fold


class Spreading(Widening):
    def rewritten(self, primitive: Primitive, operands: Sequence[Array], params: Params) -> Any:
        found = super().rewritten(primitive, operands, params)
        if found is None and primitive in _RULES and all(x.size for x in operands):
            return _RULES[primitive](*operands, **params)
        return found


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _check(ok: Array, *payload: Array, **params: Any) -> Any:
    """A check of one condition, which keeps only what the message needs of the first failure."""
    if not ok.ndim:
        return None
    strides = _strides(ok.shape)
    number = sum(positions(ok.shape, axis) * step for axis, step in enumerate(strides))
    first = reduce_min(select(ok, like(number, ok.size), number), axes=tuple(range(ok.ndim)))  # type: ignore[arg-type]
    place = [first // step % n for step, n in zip(strides, ok.shape)]
    return check.bind([first == ok.size, *[gather(x, *place, batch=0) for x in payload]], params)


def _in_reals(add: Callable[..., Array], *operands: Array) -> Array | None:
    """A sum of halves or of complex numbers, in a dtype that kernels compute in."""
    dtype = operands[0].dtype
    if dtype in dtypes.HALVES:
        return converted(add(*[converted(x, dtypes.float32) for x in operands]), dtype)
    if dtypes.KIND[dtype] == "c":
        return make_complex(*[add(*map(part, operands)) for part in (real, imag)])
    return None


def _embed(*pieces: Array, **params: Any) -> Array | None:
    if are_disjoint(params["windows"]):
        return None
    if pieces[0].type.kind == "b":
        return embed(*[converted(x, dtypes.int32) for x in pieces], **params) != 0
    return _in_reals(functools.partial(embed, **params), *pieces)


def _scatter(x: Array, updates: Array, *indices: Array, **params: Any) -> Array | None:
    """Many updates that may collide: sort them by place, combine each run, and write its last."""
    batch, combine = params["batch"], params["combine"]
    if combine == "multiply" and x.type.kind == "c":
        return None
    if (
        combine != "set"
        and (found := _in_reals(lambda *xs: scatter(*xs, *indices, **params), x, updates))
        is not None
    ):
        return found
    count = math.prod(indices[0].shape[batch:])
    if params["unique"] or count <= tuning.SERIAL or updates.size // count >= tuning.BUSY_THREADS:
        return None
    head, sizes, tail = (
        x.shape[:batch],
        x.shape[batch:][: len(indices)],
        x.shape[batch:][len(indices) :],
    )
    room, rows = math.prod(sizes), (*head, count)
    place = sum(
        select(i < 0, i + n, i) * step for i, n, step in zip(indices, sizes, _strides(sizes))
    )
    inside = functools.reduce(operator.and_, [(i >= -n) & (i < n) for i, n in zip(indices, sizes)])
    keys = reshaped(select(inside, place, like(indices[0], room)), rows)  # type: ignore[arg-type]
    order = argsort(converted(keys, np.dtype(np.uint32 if room < 2**32 else np.uint64)))
    keys, number = permuted(keys, order), positions(rows, batch)
    values = gather(reshaped(updates, rows + tail), order, batch=batch)
    reach = 1  # each value is the total of so many, up to its own, as far as they are of its run
    while combine != "set" and reach < count:
        totals = values
        for back in range(reach, min(reach * tuning.RADIX, count), reach):
            same = (number >= back) & (permuted(keys, number - back) == keys)
            more = COMBINERS[combine](gather(values, number - back, batch=batch), totals)
            totals = select(spread(same, values.shape), more, totals)
        values, reach = totals, reach * tuning.RADIX
    is_last = (number == count - 1) | (permuted(keys, number + 1) != keys)
    flat, index = reshaped(x, (*head, room, *tail)), select(is_last, keys, like(keys, room))
    return reshaped(scatter(flat, values, index, **params | {"unique": True}), x.shape)


def _fold(y: Array, axis: int, sliding: Slidings, shape: Shape) -> Array | None:
    """Each element adds up the windows that hold it, in place of each window adding to many."""
    if not any(s.reach > s.stride for s in sliding):
        return None
    count = len(sliding)
    grid = (*shape[: axis + count], *[s.size for s in sliding])
    windows, offsets = [], []
    for k, s in enumerate(sliding):
        pair, axes = (shape[axis + k], s.size), (axis + k, axis + count + k)
        start = positions(pair, 0) - positions(pair, 1) * s.dilation
        fits = (start >= 0) & (start % s.stride == 0)
        number = select(fits, start // s.stride, like(start, y.shape[axis + k]))  # or it reads 0
        windows.append(broadcast(number, shape=grid, axes=axes))
        offsets.append(positions(grid, axes[1]))
    terms = gather(y, *windows, *offsets, batch=axis)
    return reduce_sum(terms, axes=tuple(range(axis + count, len(grid))))


def _cumulative(x: Array, axis: int, combine: str, reverse: bool) -> Array | None:
    """Running totals within short runs, each then combined with the total of the runs before.

    Not for products, where a run that overflows would turn a zero before it into NaN.
    """
    n, run = x.shape[axis], tuning.SERIAL
    if n <= 2 * run or x.size // n >= tuning.BUSY_THREADS or combine == "multiply":
        return None
    running = functools.partial(cumulative, combine=combine, reverse=False)
    order = range(n)[:: -1 if reverse else 1]
    drifts = combine == "add" and x.dtype == dtypes.float32
    wide = converted(sliced(x, axis, order), dtypes.float64 if drifts else x.dtype)
    neutral = -0.0 if combine == "add" else identity(COMBINERS[combine], wide.dtype)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if n % run:
        padding = filled(neutral, (*before, -n % run, *after), wide.dtype)
        wide = concatenate(wide, padding, axis=axis)
    runs = (*before, wide.shape[axis] // run, run, *after)
    within = running(reshaped(wide, runs), axis=axis + 1)
    totals = reshaped(sliced(within, axis + 1, range(run - 1, run)), (*runs[: axis + 1], *after))
    earlier = unreduced(delayed(running(totals, axis=axis), axis, neutral), runs, (axis + 1,))
    whole = reshaped(converted(COMBINERS[combine](earlier, within), x.dtype), wide.shape)
    return sliced(whole, axis, order)


_RULES: dict[Primitive, Callable[..., Any]] = {
    check: _check,
    cumulative: _cumulative,
    embed: _embed,
    fold: _fold,
    scatter: _scatter,
    sort: lambda x: permuted(x, argsort(x)),
}
