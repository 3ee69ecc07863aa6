"""The code by which the threads of a block go through their points of one step."""

import math
from collections.abc import Callable, Sequence

from funtensor.backends.cuda.block import BlockCode
from funtensor.backends.llvm.code import Number, Value
from funtensor.backends.llvm.scalars import computed, lane_loop
from funtensor.backends.llvm.walks import Row, run_down
from funtensor.compiler import tuning
from funtensor.compiler.expressions import AXES, Buffer, Expr, Index, in_order
from funtensor.compiler.grid.residence import slot_bytes
from funtensor.compiler.grid.sharing import inner_axes
from funtensor.compiler.grid.steps import Digit, Merge, Share, count
from funtensor.compiler.steps import Nest, Running, Store, Walk, identity
from funtensor.core import dtypes
from funtensor.core.dtypes import int64

Positions = dict[int, Value]  # along each axis

_UINT32 = dtypes.canonical("uint32")


class Points:
    """A block's range of a step's points."""

    def __init__(self, code: BlockCode, share: Share) -> None:
        self.code, self.share, total = code, share, count(share.outer)
        blocks = -(-total // share.points)
        self.split: Number = 0
        number = code.block
        if isinstance(number, Value) and share.splits > 1:
            self.split, number = number / blocks, number % blocks
        self.first = number * share.points
        self.stop = code.least(self.first + share.points, total)

    def positions(self, digits: Sequence[Digit], flat: Number) -> tuple[Positions, Value]:
        """Where a flat count is, and whether that is a point at all."""
        code, found = self.code, Positions()
        narrow = count(digits) < 2**31  # dividing takes several times as long in 64 bits
        rest = code.convert(code.matched(flat)[0], _UINT32 if narrow else dtypes.uint64)
        for place, (axis, extent, step, _) in reversed(list(enumerate(digits))):
            digit, rest = (rest % extent, rest / extent) if place else (rest, rest)
            found[axis] = code.convert(digit, int64) * step + found.get(axis, 0)
        ends = [found[x.axis] < x.limit for x in digits if x.limit is not None]
        return found, ends[0] if ends else code.constant(True, dtypes.bool_)

    def visit(self, point: Value, body: Callable[[Positions], None]) -> None:
        positions, inside = self.positions(self.share.outer, point)
        with self.code.when(inside & (point < self.stop)):
            body(positions)

    def each(self, body: Callable[[Positions], None]) -> None:
        """One phase, with one thread for each point."""
        code = self.code

        def work(thread: Value) -> None:
            def one(base: Number) -> None:
                self.visit(thread + self.first + base, body)

            code.each(self.share.points, one, step=code.threads)

        code.phase(work)


def emit_walk(points: Points, step: Walk, addresses: dict[Buffer, Value]) -> None:
    code, buffers = points.code, [*step.sources, *step.targets]

    def one(at: Positions) -> None:
        start = at[0] * math.prod(step.extents[1:])
        rows = [Row(code, code.offset(addresses[b], start, b.dtype), b.dtype) for b in buffers]
        if isinstance(step, Running):
            run_down(code, step, rows[0], rows[1], at[1])
        elif isinstance(step, Merge):
            _merge(code, step, rows[: len(step.sources)], rows[len(step.sources) :], at[1])

    points.each(one)


def _merge(code: BlockCode, step: Merge, sources: list[Row], targets: list[Row], i: Value) -> None:
    """An element's place is the count of those that go before it, found by bisecting each run."""
    keys, key, length = sources[0], sources[0].get(i), step.extents[1]
    first = i - i % (step.width * step.ways)

    def in_run(way: Number, place: Value) -> list[Value]:
        start = first + way * step.width
        end = code.least(start + step.width, length)

        def halve(_: Number, before: Value, leap: Value) -> list[Value]:
            j = start + before + leap - 1
            other = keys.get(code.least(j, length - 1))
            goes_first = (j < end) & ((other < key) | ((other == key) & (j < i)))
            return [code.select(goes_first, before + leap, before), leap >> 1]

        return [place + code.each(step.width.bit_length(), halve, *code.matched(0, step.width))[0]]

    (place,) = code.each(step.ways, in_run, first)
    for target, value in zip(targets, [sources[1].get(i) if sources[1:] else i, key]):
        target.put(place, value)


class NestCode:
    """`known` holds the values of buffers that are only in registers: the counters of loops."""

    def __init__(
        self, points: Points, nest: Nest, addresses: dict[Buffer, Value], known: dict[Buffer, Value]
    ) -> None:
        self.code, self.points, self.share, self.nest = points.code, points, points.share, nest
        self.addresses, self.known = addresses, known
        self.reductions = [store for store in nest.stores if store.reduced]
        self.values: dict[Expr, Value] = {}
        self.loop_results: dict[Expr, Sequence[Value]] = {}

    def emit(self, scratch: Value | None) -> None:
        if scratch is None or self.share.lanes == 1:
            self.points.each(lambda at: self.finish(at, self.totals(at, 0)))
        else:
            width = self.code.threads // self.share.lanes
            self.code.each(self.share.points, lambda base: self.in_lanes(base, scratch), step=width)

    def in_lanes(self, base: Number, scratch: Value) -> None:
        """Each lane leaves its totals in shared memory, where ever fewer lanes combine them."""
        code, lanes = self.code, self.share.lanes
        width = code.threads // lanes
        sizes = [nbytes * code.threads for nbytes in slot_bytes(self.nest)]
        slots = [
            Row(code, code.offset(scratch, sum(sizes[:k])), store.buffer.dtype)
            for k, store in enumerate(self.reductions)
        ]

        def phase(active: int, find: Callable[[Positions, Value, Value], Sequence[Value]]) -> None:
            def work(thread: Value) -> None:
                point, lane = thread / lanes, thread % lanes
                if not self.share.adjacent:
                    point, lane = thread % width, thread / width

                def keep(at: Positions) -> None:
                    totals = find(at, thread, lane)
                    if active == 1:
                        self.finish(at, totals)
                    for slot, total in zip(slots, totals) if active > 1 else ():
                        slot.put(thread, total)

                with code.when(lane < active):
                    self.points.visit(point + self.points.first + base, keep)

            code.phase(work)

        def gathered(thread: Value, before: int, active: int) -> Sequence[Value]:
            leap = 1 if self.share.adjacent else width
            first, *rest = (
                [slot.get(thread + lane * leap) for slot in slots]
                for lane in range(0, before, active)
            )
            for parts in rest:
                first = self.combined(first, parts)
            return first

        phase(lanes, lambda at, thread, lane: self.totals(at, lane))
        left = lanes
        while left > 1:
            before, left = left, max(left // tuning.RADIX, 1)
            phase(left, lambda at, thread, lane: gathered(thread, before, left))  # noqa: B023

    def totals(self, at: Positions, lane: Number) -> Sequence[Value]:
        """Go through one lane's terms of a point."""
        code, share, inner = self.code, self.share, inner_axes(self.nest)
        nodes = in_order(self.nest.nodes)
        self.evaluate(at, [node for node in nodes if not node.axes & inner])

        def term(number: Number, *totals: Value) -> list[Value]:
            within = self.points.positions(share.inner, number)[0]
            self.evaluate(at | within, [node for node in nodes if node.axes & inner])
            for store in self.nest.stores:
                if not store.reduced:
                    self.write(store, self.term(store))
            return [self.accumulated(*pair) for pair in zip(self.reductions, totals)]

        terms, step = count(share.inner), share.lanes * share.splits
        start = self.points.split * share.lanes + lane
        empty = [
            code.constant(identity(s.combine, s.buffer.dtype), s.buffer.dtype)
            for s in self.reductions
            if s.combine is not None
        ]
        if not empty or terms <= step * tuning.CHUNK_TERMS:
            return code.each(terms, term, *empty, start=start, step=step)
        chunk = step * max(tuning.CHUNK_TERMS // 2, math.isqrt(terms // step))

        def one_chunk(first: Number, *totals: Value) -> list[Value]:
            end = code.least(first + chunk, terms)
            return self.combined(totals, code.each(end, term, *empty, start=first, step=step))

        return code.each(terms, one_chunk, *empty, start=start, step=chunk)

    def finish(self, at: Positions, totals: Sequence[Value]) -> None:
        self.evaluate(at, [])
        kept = math.prod(self.nest.extents) // count(self.share.inner)
        for store, total in zip(self.reductions, totals):
            self.write(store, total, self.points.split * kept)

    # Expressions and stores

    def evaluate(self, at: Positions, nodes: Sequence[Expr]) -> None:
        code, values = self.code, self.values
        for axis in range(len(self.nest.extents)):  # one that was joined to the next stays at 0
            values[AXES[axis]] = at.get(axis, code.constant(0, int64))
        for node in nodes:
            if node.kind == "load":
                buffer, index = node.detail
                is_known = buffer in self.known
                values[node] = (
                    self.known[buffer]
                    if is_known
                    else code.load(self.place(buffer, index), node.dtype)
                )
            elif node.kind == "loop":
                start = [values[x] for x in node.args]
                self.loop_results[node] = lane_loop(code, start, *node.detail)
            elif node.kind == "pick":
                values[node] = self.loop_results[node.args[0]][node.detail]
            elif node.kind != "axis":
                values[node] = computed(code, node, values)

    def place(self, buffer: Buffer, index: Index, further: Number = 0) -> Value:
        offset = sum((self.values[term] * step for term, step in index.terms), further)
        return self.code.offset(self.addresses[buffer], offset + index.offset, buffer.dtype)

    def combine(self, store: Store, x: Value, y: Value) -> Value:
        assert store.combine is not None and store.combine.scalar is not None
        result: Value = store.combine.scalar(self.code, x, y)
        return result

    def combined(self, totals: Sequence[Value], parts: Sequence[Value]) -> list[Value]:
        return [self.combine(*operands) for operands in zip(self.reductions, totals, parts)]

    def term(self, store: Store) -> Value:
        value = self.values[store.value]
        return value if store.factor is None else value * self.values[store.factor]

    def accumulated(self, store: Store, total: Value) -> Value:
        if store.factor is None:
            return self.combine(store, total, self.values[store.value])
        return self.code.fma(self.values[store.value], self.values[store.factor], total)

    def write(self, store: Store, value: Value, further: Number = 0) -> None:
        code, address = self.code, self.place(store.buffer, store.at, further)
        # A branch, since an update that is out of range has the address of one that is not.
        with code.scope() if store.guard is None else code.when(self.values[store.guard]):
            if store.accumulates:
                value = self.combine(store, code.load(address, store.buffer.dtype), value)
            code.store(address, value)
