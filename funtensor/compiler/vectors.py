"""How to run a nest on a vector unit: the order of its loops, and which one goes in lanes."""

import math
from collections import Counter
from dataclasses import dataclass

from funtensor.compiler import tuning
from funtensor.compiler.expressions import Index
from funtensor.compiler.steps import Nest, Store
from funtensor.core.dtypes import bool_


@dataclass
class Loop:
    """One loop, standing for `axis` and any axes before it that were joined to it."""

    axis: int
    extent: int  # for each row, if `by_rows`
    by_rows: bool  # the number of rows is known only when the kernel runs
    inner: bool  # its reductions are kept in registers
    lanes: int = 1


def plan_loops(nest: Nest, rows: tuple[int, int], vector_bytes: int) -> list[Loop]:
    """The loops from the outermost in, for tiles that have between `rows[0]` and `rows[1]` rows."""
    indices = [n.index for n in nest.nodes if n.index is not None] + [s.at for s in nest.stores]
    inner, loops = _inner_axes(nest), list[Loop]()
    for axis, extent in enumerate(nest.extents):
        by_rows = axis == nest.row and rows[0] != rows[1]
        extent = extent if axis != nest.row else 1 if by_rows else rows[0]
        loop = Loop(axis, extent, by_rows, bool(inner >> axis & 1))
        if loops and axis != nest.row and _joins(nest, indices, loops[-1], loop):
            loop.extent, loop.by_rows = loops[-1].extent * extent, loops.pop().by_rows
        loops.append(loop)

    def least(loop: Loop) -> int:
        return loop.extent * (rows[0] if loop.by_rows else 1)

    sizes = Counter(
        n.dtype.itemsize
        for n in nest.nodes
        if n.kind not in ("axis", "constant") and n.axes and n.dtype != bool_
    )
    sizes.update(s.buffer.dtype.itemsize for s in nest.stores)
    native = min(max(vector_bytes // sizes.most_common(1)[0][0], 1), 32)
    terms = math.prod(least(loop) for loop in loops if loop.inner)
    choices = [
        (_cost_per_element(nest, loop, least(loop), lanes, native, terms), -loop.axis, lanes, loop)
        for loop in loops
        for lanes in (1, 2, 4, 8, 16, 32, 64)
        if lanes <= min(least(loop), 4 * native) and (lanes == 1 or _is_free(nest, loop.axis))
    ]
    if choices:
        *_, lanes, chosen = min(choices, key=lambda choice: choice[:3])
        chosen.lanes = lanes
    return sorted(loops, key=lambda loop: (loop.inner, loop.lanes > 1))


def _inner_axes(nest: Nest) -> int:
    masks = {store.reduced for store in nest.stores} - {0}
    if len(masks) != 1:
        return max(masks, default=0) & ~1
    reductions = [store for store in nest.stores if store.reduced]
    if all(store.accumulates for store in reductions) and masks == {1} and len(nest.extents) > 1:
        # Summing columns in registers walks down them, which suits neither wide rows nor maps.
        if len(reductions) < len(nest.stores) or math.prod(nest.extents[1:]) > tuning.WIDE_ROW:
            return 0
    return masks.pop()


def _joins(nest: Nest, indices: list[Index], outer: Loop, loop: Loop) -> bool:
    a, b = outer.axis, loop.axis
    alike = all((s.reduced >> a & 1) == (s.reduced >> b & 1) for s in nest.stores)
    return alike and all(index.stride(a) == index.stride(b) * loop.extent for index in indices)


def _is_free(nest: Nest, axis: int) -> bool:
    """Whether points that differ along an axis surely write to different places, or reduce."""
    return all(
        (s.at.stride(axis) or s.reduced >> axis & 1) and not s.at.computed_axes >> axis & 1
        for s in nest.stores
    )


def _access_cost(index: Index, axis: int, lanes: int, vectors: float) -> float:
    stride = abs(index.stride(axis))
    if index.computed_axes >> axis & 1 or stride > tuning.TINY_AXIS:
        return 1.5 * lanes
    return 0.5 * vectors * (2 * stride - 1) if stride else 0.5


def _store_cost(store: Store, axis: int, lanes: int, vectors: float) -> float:
    if store.reduced >> axis & 1:
        return vectors + 2 * math.log2(lanes)
    return (vectors if abs(store.at.stride(axis)) == 1 else 1.5 * lanes) * (1 + store.accumulates)


def _cost_per_element(
    nest: Nest, loop: Loop, extent: int, lanes: int, native: int, terms: int
) -> float:
    """An estimate in cycles, if `loop` runs `lanes` at a time. `terms` go into each reduction."""
    axis, vectors = loop.axis, max(lanes / native, 1)
    each_turn, at_the_end, accumulators = 1.0, 0.0, 0
    for node in nest.nodes:
        if node.kind == "load":
            each_turn += _access_cost(node.detail[1], axis, lanes, vectors) * bool(node.axes)
        elif node.axes:
            each_turn += 0.5 * node.cost * (vectors if node.axes >> axis & 1 else 0.5)
    for store in nest.stores:
        if store.reduced and terms > 1:
            accumulators += 1
            at_the_end += _store_cost(store, axis, lanes, vectors)
        else:
            each_turn += _store_cost(store, axis, lanes, vectors)
    if accumulators:
        each_turn = max(each_turn + 0.5 * accumulators * vectors, 4)  # the latency of a sum
    # Several vectors at once hide latency, until they outgrow the registers and the compile time.
    if vectors > 1 and (vectors * accumulators > 8 or vectors * nest.cost > tuning.UNROLLED_COST):
        return math.inf
    turns = -(-extent // lanes)
    per_element = (each_turn + 2 * (nest.cost > 16)) * turns / extent
    return per_element + at_the_end / terms * (1 if loop.inner else turns / extent)
