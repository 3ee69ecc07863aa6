"""Lowering of views, pieces and reductions."""

import itertools
import math
from collections.abc import Sequence

from funtensor.compiler import tuning
from funtensor.compiler.expressions import ZERO, Expr, Index, Point
from funtensor.compiler.fusion import Fusion, fold
from funtensor.compiler.lowering.dispatch import has_arithmetic, lowers
from funtensor.compiler.steps import External, identity
from funtensor.compiler.values import (
    Value,
    View,
    everywhere,
    memory_order,
    permuted,
    regrouped,
    windowed,
)
from funtensor.core import dtypes
from funtensor.core.ir import Equation
from funtensor.core.primitive import Primitive
from funtensor.core.types import Shape
from funtensor.primitives import reductions, shapes, slicing
from funtensor.primitives.arithmetic import maximum, minimum, multiply
from funtensor.primitives.constants import Held, constant
from funtensor.primitives.elementwise import add
from funtensor.primitives.slicing import Window


@lowers(constant)
def _constant(fusion: Fusion, equation: Equation, held: Held) -> Value:
    buffer = External(held.type.size, held.type.dtype, held.value)
    return View(fusion.graph, buffer, held.type.shape)


# Views


@lowers(shapes.iota)
def _iota(fusion: Fusion, equation: Equation, size: int) -> Value:
    return Value((size,), dtypes.int64, lambda point: fusion.graph.position(point[0]), cost=1)


@lowers(shapes.broadcast)
def _broadcast(fusion: Fusion, equation: Equation, x: Value, shape: Shape, axes: Shape) -> Value:
    point = everywhere(shape)
    source = tuple([ZERO if n == 1 else point[axis] for n, axis in zip(x.shape, axes)])
    return fusion.reusable(x, math.prod(shape)).viewed(shape, source)


@lowers(shapes.transpose)
def _transpose(fusion: Fusion, equation: Equation, x: Value, axes: Shape) -> Value:
    return permuted(x, axes)


@lowers(shapes.reshape)
def _reshape(fusion: Fusion, equation: Equation, x: Value, shape: Shape) -> Value | None:
    return regrouped(x, shape) or regrouped(fusion.copied(x), shape)


@lowers(slicing.take_slice)
def _slice(fusion: Fusion, equation: Equation, x: Value, window: Window) -> Value:
    return windowed(x, window)


# Pieces


@lowers(slicing.concatenate)
def _concatenate(fusion: Fusion, equation: Equation, *pieces: Value, axis: int) -> Value | None:
    windows = slicing.side_by_side([piece.shape for piece in pieces], axis)
    return _embed(fusion, equation, *pieces, shape=equation.outputs[0].shape, windows=windows)


@lowers(slicing.embed)
def _embed(
    fusion: Fusion, equation: Equation, *pieces: Value, shape: Shape, windows: Sequence[Window]
) -> Value | None:
    dtype, disjoint = pieces[0].dtype, slicing.are_disjoint(windows)
    if not disjoint and not (has_arithmetic(dtype) and dtype != dtypes.bool_):
        return None
    zeros = fusion.constant(0, shape, dtype)
    if math.prod(shape) <= max(tuning.TINY_AXIS, tuning.TINY_ARRAY * fusion.in_loop):
        return _by_element(fusion, zeros, pieces, windows)
    if disjoint and sum(piece.size for piece in pieces) == zeros.size:
        target = fusion.fresh(shape, dtype)
    else:
        target, _ = fusion.updatable(zeros)
    for piece, window in zip(pieces, windows):
        fusion.write(windowed(target, window), piece, None if disjoint else add)
    return target


@lowers(slicing.update_slice)
def _update(fusion: Fusion, equation: Equation, x: Value, update: Value, window: Window) -> Value:
    if fusion.is_tiny(x.size):
        return _by_element(fusion, x, [update], [window])
    target, (update,) = fusion.updatable(x, update)
    fusion.write(windowed(target, window), update)
    return target


def _by_element(
    fusion: Fusion, base: Value, pieces: Sequence[Value], windows: Sequence[Window]
) -> Value:
    """A tiny array with pieces laid over it, each element stored once so that it can be elided."""

    def element(point: Point) -> Expr:
        found = [
            piece.at(tuple([Index(r.index(i.offset)) for i, r in zip(point, window)]))
            for piece, window in zip(pieces, windows)
            if all(i.offset in r for i, r in zip(point, window))
        ]
        return fold(lambda a, b: fusion.graph.apply(add, a.dtype, a, b), found or [base.at(point)])

    return fusion.scalars(Value(base.shape, base.dtype, element))


# Reductions

_COMBINE: dict[Primitive, Primitive] = {
    shapes.reduce_sum: add,
    reductions.reduce_prod: multiply,
    reductions.reduce_max: maximum,
    reductions.reduce_min: minimum,
}


@lowers(*_COMBINE)
def _reduction(fusion: Fusion, equation: Equation, x: Value, axes: Shape) -> Value | None:
    if not has_arithmetic(x.dtype):
        return None
    order = memory_order(x)
    if order == sorted(order):
        return reduced(fusion, x, axes, _COMBINE[equation.primitive])
    places = [k for k, axis in enumerate(order) if axis in axes]
    total = reduced(fusion, permuted(x, order), places, _COMBINE[equation.primitive])
    return permuted(total, shapes.inverse([axis for axis in order if axis not in axes]))


def reduced(fusion: Fusion, x: Value, axes: Sequence[int], combine: Primitive) -> Value:
    shape = tuple([n for axis, n in enumerate(x.shape) if axis not in axes])
    count, graph = math.prod(x.shape[axis] for axis in axes), fusion.graph
    if count == 0:
        return fusion.constant(identity(combine, x.dtype), shape, x.dtype)
    if count > tuning.TINY_AXIS and not (
        fusion.in_loop and x.size <= tuning.TINY_REDUCTION and count <= tuning.TINY_ARRAY
    ):
        target = fusion.fresh(shape, x.dtype)
        fusion.reduce(x, axes, combine, target)
        return target

    def element(point: Point) -> Expr:
        kept = iter(point)
        choices = [
            [Index(i) for i in range(n)] if axis in axes else [next(kept)]
            for axis, n in enumerate(x.shape)
        ]
        first, *rest = itertools.product(*choices)
        if x.factors is None or combine is not add:
            terms = [x.at(p) for p in (first, *rest)]
            return fold(lambda a, b: graph.apply(combine, x.dtype, a, b), terms)
        total = x.at(first)
        for p in rest:
            total = graph.node("fma", x.dtype, (x.factors[0].at(p), x.factors[1].at(p), total))
        return total

    value = Value(shape, x.dtype, element, [x], (count - 1) * (x.cost + 1))
    # Unrolling inside unrolling multiplies the size of the code.
    return fusion.copied(value) if value.cost > tuning.NEST_COST / 2 else value
