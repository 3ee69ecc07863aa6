"""Lowering of the primitives whose addresses come from data. Every such address is clamped."""

import math
from collections.abc import Callable, Sequence

from funtensor.compiler import tuning
from funtensor.compiler.expressions import Expr, Graph, Index, Point, affine
from funtensor.compiler.fusion import Fusion, fold
from funtensor.compiler.lowering.dispatch import has_arithmetic, lowers
from funtensor.compiler.steps import COMBINERS, Store, identity
from funtensor.compiler.values import Value, View, permuted, regrouped, windowed
from funtensor.core.dtypes import bool_, int32, int64
from funtensor.core.ir import Equation
from funtensor.core.primitive import Primitive
from funtensor.core.types import Shape
from funtensor.primitives import dynamic, indexing, logic
from funtensor.primitives.arithmetic import maximum
from funtensor.primitives.elementwise import add, convert, select


def _from_the_front(graph: Graph, position: Expr, size: int) -> Expr:
    behind = graph.apply(logic.less, bool_, position, graph.constant(0, int64))
    wrapped = graph.apply(add, int64, position, graph.constant(size, int64))
    return graph.apply(select, int64, behind, wrapped, position)


def _narrowed(graph: Graph, position: Expr, size: int) -> Expr:
    """In 32 bits, which compare twice as fast. One that is out of range stays out of range."""
    if size >= 2**31 or position.kind == "constant":
        return position
    bounded = graph.position(graph.clamped(position, size))
    return graph.apply(convert, int32, bounded, params={"dtype": int32, "weak": False})


def _all_equal(graph: Graph, positions: Sequence[Expr], indices: Sequence[Index]) -> Expr:
    tests = [
        graph.apply(logic.equal, bool_, p, graph.position(i, p.dtype))
        for p, i in zip(positions, indices)
    ]
    return fold(lambda a, b: graph.apply(logic.bitwise_and, bool_, a, b), tests)


def _addressed(
    graph: Graph, x: Value, indices: Sequence[Value], batch: int, point: Point
) -> tuple[Point, Expr]:
    """For a point of [B, I, T], the point of x that it names, and whether that is in range."""
    rank, sizes = len(indices[0].shape), x.shape[batch:]
    positions = [_from_the_front(graph, i.at(point[:rank]), n) for i, n in zip(indices, sizes)]
    clamped = [graph.clamped(position, n - 1) for position, n in zip(positions, sizes)]
    return (*point[:batch], *clamped, *point[rank:]), _all_equal(graph, positions, clamped)


@lowers(indexing.gather)
def _gather(fusion: Fusion, equation: Equation, x: Value, *indices: Value, batch: int) -> Value:
    graph, (result,) = fusion.graph, equation.outputs
    if x.size == 0:
        return fusion.constant(0, result.shape, x.dtype)
    x = fusion.reusable(x, result.size)
    sources = [fusion.reusable(index, result.size) for index in indices]

    def element(point: Point) -> Expr:
        address, inside = _addressed(graph, x, sources, batch, point)
        return graph.apply(select, x.dtype, inside, x.at(address), graph.constant(0, x.dtype))

    return Value(result.shape, x.dtype, element, [x, *sources], cost=6)


def _memory_order(x: Value) -> Sequence[int]:
    """The axes of a transposed array as they lie, so that it need not be copied to be updated."""
    axes = range(len(x.shape))
    if not isinstance(x, View):
        return axes
    order = sorted(axes, key=x.layout.stride, reverse=True)
    turned = permuted(x, order)
    return order if isinstance(turned, View) and turned.is_whole else axes


@lowers(indexing.scatter)
def _scatter(
    fusion: Fusion,
    equation: Equation,
    x: Value,
    updates: Value,
    *indices: Value,
    batch: int,
    combine: str,
    unique: bool,
) -> Value | None:
    graph, combiner = fusion.graph, COMBINERS.get(combine)
    if combiner is not None and not has_arithmetic(x.dtype):
        return None
    if updates.size == 0:
        return x
    rank, count = len(indices[0].shape), len(indices)
    if math.prod(indices[0].shape[batch:]) == 1 and (not x.reads or fusion.is_tiny(x.size)):
        # One update for each batch, and nothing to gain from working in place: compare instead.
        sources = [fusion.reusable(value, x.size) for value in (updates, *indices)]

        def element(point: Point) -> Expr:
            one = (*point[:batch], *[Index(0)] * (rank - batch))
            old, new = x.at(point), sources[0].at((*one, *point[batch + count :]))
            new = new if combiner is None else graph.apply(combiner, x.dtype, old, new)
            sizes = x.shape[batch:]
            wanted = [_from_the_front(graph, i.at(one), n) for i, n in zip(sources[1:], sizes)]
            wanted = [_narrowed(graph, position, n) for position, n in zip(wanted, sizes)]
            return graph.apply(select, x.dtype, _all_equal(graph, wanted, point[batch:]), new, old)

        value = Value(x.shape, x.dtype, element, [x, *sources])
        value.cost = x.cost + 3
        return value

    is_serial = (
        rank == 1
        and not (batch or unique)
        and updates.size < tuning.SCATTER_WIDTH * indices[0].size
    )
    parts = min(tuning.CORES, tuning.SCATTER_COPIES, updates.size // (2 * x.size or 1))
    if (
        combine in ("add", "min", "max")
        and combiner
        and is_serial
        and parts > 1
        and 8 * updates.size >= tuning.PARALLEL_WORK
    ):
        return _in_parts(fusion, x, updates, indices, combiner, parts)
    return _in_order(fusion, x, updates, indices, batch, combiner, unique)


def _in_parts(
    fusion: Fusion,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    combiner: Primitive,
    parts: int,
) -> Value:
    """Many updates to a small array: each core takes a run of them, into a copy of its own."""
    count, graph = updates.shape[0], fusion.graph
    even = count // parts * parts

    def taken(value: Value, places: range) -> Value:
        return windowed(value, (places, *map(range, value.shape[1:])))

    def split(value: Value) -> Value:
        found = regrouped(taken(value, range(even)), (parts, even // parts, *value.shape[1:]))
        assert found is not None  # only joining axes can fail
        return found

    runs = [split(value) for value in (updates, *indices)]
    neutral = -0.0 if combiner is add else identity(combiner, x.dtype)
    empty = fusion.constant(neutral, (parts, *x.shape), x.dtype)
    copies = _in_order(fusion, empty, runs[0], runs[1:], 1, combiner, unique=False)

    def element(point: Point) -> Expr:
        terms = [x.at(point), *[copies.at((Index(part), *point)) for part in range(parts)]]
        return fold(lambda a, b: graph.apply(combiner, x.dtype, a, b), terms)

    total = Value(x.shape, x.dtype, element, [x, *[copies] * parts], parts)
    if even == count:
        return total
    rest = [taken(value, range(even, count)) for value in (updates, *indices)]
    return _in_order(fusion, total, rest[0], rest[1:], 0, combiner, unique=False)


def _in_order(
    fusion: Fusion,
    x: Value,
    updates: Value,
    indices: Sequence[Value],
    batch: int,
    combiner: Primitive | None,
    unique: bool,
) -> Value:
    graph, rank = fusion.graph, len(indices[0].shape)
    order = _memory_order(x) if fusion.in_loop else range(len(x.shape))
    stored, (updates, *ready) = fusion.updatable(permuted(x, order), updates, *indices)
    target = permuted(stored, [order.index(axis) for axis in range(len(order))])
    assert isinstance(target, View)

    def statement(point: Point) -> Store:
        address, inside = _addressed(graph, x, ready, batch, point)
        at, accumulates = target.offset(address), combiner is not None
        collide = 0 if unique else sum(term.axes for i in point[batch:rank] for term, _ in i.terms)
        value = updates.at(point)
        return Store(target.buffer, at, value, combiner, 0, accumulates, None, inside, collide)

    fusion.loop(updates.shape, statement)
    return target


def _moved(
    graph: Graph, starts: Sequence[Value], outer: Shape, inner: Shape
) -> Callable[[Point], Point]:
    """From a point of a window to the point of the array, with the window kept inside it."""
    zero, firsts = graph.constant(0, int64), []
    for start, n, size in zip(starts, outer, inner):
        position = start.at(())
        if position.kind != "constant":
            position = graph.apply(maximum, int64, position, zero)
        firsts.append(graph.clamped(position, n - size))
    return lambda point: tuple([affine(0, [(a, 1), (b, 1)]) for a, b in zip(firsts, point)])


@lowers(dynamic.dynamic_slice)
def _dynamic_slice(
    fusion: Fusion, equation: Equation, x: Value, *starts: Value, sizes: Shape
) -> Value:
    moved = _moved(fusion.graph, starts, x.shape, sizes)
    value = Value(sizes, x.dtype, lambda point: x.at(moved(point)), [x, *starts])
    value.cost = x.cost
    return value


@lowers(dynamic.dynamic_update_slice)
def _dynamic_update(
    fusion: Fusion, equation: Equation, x: Value, update: Value, *starts: Value
) -> Value:
    target, (update, *ready) = fusion.updatable(x, update, *starts)
    moved = _moved(fusion.graph, ready, x.shape, update.shape)
    fusion.loop(update.shape, lambda p: Store(target.buffer, target.offset(moved(p)), update.at(p)))
    return target
