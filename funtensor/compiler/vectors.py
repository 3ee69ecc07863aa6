"""How to run a nest on a vector unit: the order of its loops, and which one goes in lanes."""

import functools
import math
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass

from funtensor.compiler import tuning
from funtensor.compiler.expressions import Expr
from funtensor.compiler.speculation import is_scale
from funtensor.compiler.steps import Nest, Store
from funtensor.core.dtypes import bool_

_SCATTERED = 2**62  # stands for the stride of an index that comes from data


@dataclass
class Loop:
    """One loop, standing for `axis` and any axes before it that were joined to it."""

    axis: int
    extent: int  # for each row, if `by_rows`
    by_rows: bool  # the number of rows is known only when the kernel runs
    inner: bool  # its reductions are kept in registers
    lanes: int = 1


def plan_loops(
    nest: Nest, rows: tuple[int, int], vector_bytes: int, movable: Container[Expr] = ()
) -> list[Loop]:
    """The loops from the outermost in, for tiles that have between `rows[0]` and `rows[1]` rows.

    The plan assumes that the `movable` loads will be laid out to suit it.
    """
    if not nest.extents:
        return []
    sizes = Counter(store.buffer.dtype.itemsize for store in nest.stores)
    for node in nest.nodes:
        if node.kind != "axis" and node.axes and node.dtype != bool_:
            weight = 1 if node.kind == "load" else node.cost
            sizes[min(node.dtype.itemsize, 8)] += weight * (16 if node.dtype.kind == "f" else 1)
    native = min(max(vector_bytes // max(sorted(sizes), key=sizes.__getitem__), 1), 32)
    model, plans = _Model(nest, rows[0], native, movable), []
    may_accumulate = all(store.accumulates for store in nest.stores if store.reduced)
    for inner in _inner_axes(nest)[: 2 if may_accumulate else 1]:
        loops = _joined_loops(nest, rows, inner)
        for chosen in reversed(loops):
            most = min(model.extent(chosen), 4 * native, 64) if _is_free(nest, chosen.axis) else 1
            for lanes in (1 << k for k in range(most.bit_length())):
                if lanes == 1 or 4 * lanes > min(native, most):
                    vector = Loop(chosen.axis, chosen.extent, chosen.by_rows, chosen.inner, lanes)
                    plan = [vector if x is chosen else x for x in loops]
                    plans.append(sorted(plan, key=lambda loop: (loop.inner, loop.lanes > 1)))
    return min(plans, key=model.cycles)


def _joined_loops(nest: Nest, rows: tuple[int, int], inner: int) -> list[Loop]:
    indices = [n.index for n in nest.nodes if n.index is not None] + [s.at for s in nest.stores]
    loops: list[Loop] = []

    def joins(a: int, b: int) -> bool:
        alike = all((s.reduced >> a & 1) == (s.reduced >> b & 1) for s in nest.stores)
        return alike and all(i.stride(a) == i.stride(b) * nest.extents[b] for i in indices)

    for axis, extent in enumerate(nest.extents):
        by_rows = axis == nest.row and rows[0] != rows[1]
        extent = extent if axis != nest.row else 1 if by_rows else rows[0]
        loop = Loop(axis, extent, by_rows, bool(inner >> axis & 1))
        whole = axis != nest.row or rows[0] == nest.extents[axis]
        if loops and whole and loops[-1].inner == loop.inner and joins(axis - 1, axis):
            loop.extent, loop.by_rows = loops[-1].extent * extent, loops.pop().by_rows
        loops.append(loop)
    return loops


def _inner_axes(nest: Nest) -> list[int]:
    """The choices of axes to reduce in registers. Any other is reduced in memory, at each point."""
    masks = {store.reduced for store in nest.stores} - {0}
    if len(masks) != 1:
        return [max(masks, default=0) & ~1]
    (mask,) = masks
    are_columns = mask & (mask + 1) == 0 and nest.row == 0 and mask.bit_length() < len(nest.extents)
    short = math.prod(nest.extents[1 : mask.bit_length()]) <= tuning.CHUNK_TERMS // 8
    return [mask, 0] if are_columns and short else [mask]


def terms_in_memory(nest: Nest, store: Store) -> int:
    """How many times for each row a reduction over rows may update its total in memory."""
    outer = store.reduced & ~_inner_axes(nest)[-1]
    terms = math.prod(n for axis, n in enumerate(nest.extents) if axis and outer >> axis & 1)
    return terms if outer & 1 else 0


def _is_free(nest: Nest, axis: int) -> bool:
    """Whether points that differ along an axis surely write to different places, or reduce."""
    return all(
        (s.at.stride(axis) or s.reduced >> axis & 1) and not s.at.computed_axes >> axis & 1
        for s in nest.stores
    )


class _Model:
    """Estimates how long a nest takes under a plan."""

    def __init__(self, nest: Nest, rows: int, native: int, movable: Container[Expr]) -> None:
        self.nest, self.rows, self.native, self.movable = nest, rows, native, movable
        self.reads, self.leaps = functools.cache(self._reads), functools.cache(self._leaps)
        self.arithmetic = Counter[int]()  # by the axes that it varies on
        for node in nest.nodes:
            self.arithmetic[node.axes] += node.cost * (node.kind != "load")
        self.size = nest.cost
        # The operands of a chain of zero-absorbing products are kept, in case it is done again.
        self.doubts = max(sum(map(is_scale, nest.nodes)) - 1, 0)
        # A long body does not overlap with its next turn by itself, but costs time to compile.
        self.most_vectors = max(
            tuning.UNROLLED_COST // self.size, 1 + (nest.work > tuning.INTERLEAVED_WORK)
        )

    def extent(self, loop: Loop) -> int:
        return loop.extent * (self.rows if loop.by_rows else 1)

    def _reads(self, axis: int) -> Counter[tuple[int, int]]:
        """The loads, counted by the axes that they vary on and their stride along this one."""
        found = Counter[tuple[int, int]]()
        for load in (node for node in self.nest.nodes if node.kind == "load"):
            index = load.detail[1]
            stride = abs(index.stride(axis))
            stride = min(stride, 1) if load in self.movable else stride
            found[load.axes, _SCATTERED if index.computed_axes >> axis & 1 else stride] += 1
        return found

    def _leaps(self, axis: int) -> int:
        """How many accesses go down the columns of a wide array, which defeats the cache."""
        return sum(
            abs(index.stride(axis)) * buffer.dtype.itemsize >= tuning.LEAP_BYTES // (1 + 3 * writes)
            for buffer, writes, index in self.nest.accesses()
            if index and buffer.nbytes > tuning.TILE_BYTES
        )

    def cycles(self, loops: list[Loop]) -> float:
        vector = max(loops, key=lambda loop: loop.lanes)
        axis, lanes, vectors = vector.axis, vector.lanes, max(vector.lanes / self.native, 1)
        inner = sum(1 << loop.axis for loop in loops if loop.inner)
        accumulators = sum(bool(store.reduced & inner) for store in self.nest.stores)
        # Several vectors at once hide latency, until they outgrow the registers.
        kept = accumulators and accumulators + self.doubts
        if vectors > 1 and (vectors * kept > 8 or vectors > self.most_vectors):
            return math.inf
        turns = [1]  # of each loop's body, in all
        for loop in loops:
            turns.append(turns[-1] * -(-self.extent(loop) // loop.lanes))

        def times(axes: int) -> int:
            depth = len(loops)
            while depth and not axes >> loops[depth - 1].axis & 1:
                depth -= 1
            return turns[depth]

        def reading(stride: int) -> float:
            if lanes > 1 and stride > tuning.TINY_AXIS:
                return 1.5 * lanes
            return 0.5 * vectors * (2 * stride - 1) if stride and lanes > 1 else 0.5

        def writing(store: Store) -> float:
            if store.reduced >> axis & 1:
                return vectors + 2 * math.log2(lanes) + store.accumulates
            contiguous = lanes == 1 or abs(store.at.stride(axis)) == 1
            return (vectors if contiguous else 1.5 * lanes) * (1 + store.accumulates)

        total = (
            sum(turns[1:]) * (1 + 2 * (self.size > 16)) + 0.5 * accumulators * vectors * turns[-1]
        )
        for axes, cost in self.arithmetic.items():
            total += 0.5 * cost * times(axes) * (vectors if axes >> axis & 1 else 1)
        for (axes, stride), count in self.reads(axis).items():
            total += count * times(axes) * reading(stride)
        total += 3 * vectors * turns[-1] * self.leaps(loops[-1].axis)
        if accumulators:
            total = max(total, 3 * turns[-1])  # the latency of a sum
        outside = turns[sum(not loop.inner for loop in loops)]
        return total + sum(
            writing(s) * (outside if s.reduced & inner else turns[-1]) for s in self.nest.stores
        )
