"""A loop nest as a function `(first row, rows, *pointers)` of explicit vector code.

Each expression is evaluated in the outermost loop that it can be. Where a loop's extent is not
a multiple of its lanes, the last vector steps back to overlap the one before; so nothing ever
reads or writes past the end, and the few lanes that repeat are masked only where that matters.
"""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value
from funtensor.backends.llvm.scalars import computed, lane_loop
from funtensor.backends.llvm.transposes import emit_transpose
from funtensor.compiler import tuning
from funtensor.compiler.expressions import Buffer, Expr, Index, in_order
from funtensor.compiler.speculation import Speculation, is_scale, speculate
from funtensor.compiler.steps import Nest, Store, identity
from funtensor.compiler.vectors import Loop, plan_loops
from funtensor.core.dtypes import KIND, int32, int64


class Pointer(NamedTuple):
    """A parameter: the address of `buffer[offset + first row * row_stride]`."""

    buffer: Buffer
    row_stride: int
    offset: int


def emit_nest(
    module: Module, nest: Nest, rows: tuple[int, int], vector_bytes: int
) -> tuple[str, list[Pointer]]:
    """The name of the function, and the pointers that it takes."""
    if (axes := nest.transposes) and (nest.row not in axes or rows[0] >= tuning.SQUARE):
        (store,), (source, at) = nest.stores, nest.stores[0].value.detail
        side = min(tuning.SQUARE, max(vector_bytes // source.dtype.itemsize, 2))
        ends = [Pointer(b, nest.row_stride(i), i.offset) for b, i in ((source, at), store[:2])]
        return emit_transpose(module, nest, *axes, side), ends
    kernel = _Kernel(
        Code(module, int64, int64), nest, plan_loops(nest, rows, vector_bytes), rows[1]
    )
    kernel.outer(0)
    return module.define(kernel.code), [pointer for pointer, _ in kernel.pointers.values()]


class _Kernel:
    def __init__(self, code: Code, nest: Nest, loops: list[Loop], most_rows: int) -> None:
        self.code, self.nest, self.loops, self.most_rows = code, nest, loops, most_rows
        self.first_row, self.rows = code.parameters
        self.pointers: dict[tuple[Buffer, int], tuple[Pointer, Value]] = {}
        self.values: dict[Expr, Value] = {}
        self.loop_results: dict[Expr, Sequence[Value]] = {}
        self.positions: dict[int, Number] = {}  # of the first lane, along each open loop
        self.fresh: Value | None = None  # the lanes that no earlier vector covered; None: all
        self.vector = next((loop for loop in loops if loop.lanes > 1), Loop(64, 1, False, False))
        inner = sum(1 << loop.axis for loop in loops if loop.inner)
        self.in_registers = [store for store in nest.stores if store.reduced & inner]
        self.at_each_point = [store for store in nest.stores if not store.reduced & inner]
        self.by_depth: dict[int, list[Expr]] = defaultdict(list)
        self.used_later: dict[int, set[Expr]] = defaultdict(set)  # deeper in, or by a store
        depths: dict[Expr, int] = {}
        for node in in_order(nest.nodes):
            varies = [d for d, loop in enumerate(loops, 1) if node.axes >> loop.axis & 1]
            depth = depths[node] = max(varies, default=0)
            if node.kind != "axis":
                self.by_depth[depth].append(node)
            for arg in node.args:
                if depths[arg] < depth:
                    self.used_later[depths[arg]].add(arg)
        for root in (root for store in nest.stores for root in store.roots()):
            self.used_later[depths[root]].add(root)

    # Loops

    def outer(self, depth: int) -> None:
        self.evaluate(depth)
        if depth == len(self.loops):
            for store in self.at_each_point:
                self.write(store, self.term(store), self.fresh)
        elif not self.loops[depth].inner:
            self.run(depth, lambda: self.outer(depth + 1))
        else:
            for store, total in zip(self.in_registers, self.inner(depth)):
                self.write(store, total, None if self.vector.inner else self.fresh)

    def inner(self, depth: int) -> Sequence[Value]:
        """The reductions over this loop and those inside it, lane by lane."""

        def turn(*totals: Value) -> list[Value]:
            if depth + 1 < len(self.loops):
                self.evaluate(depth + 1)
                return self.combined(totals, self.inner(depth + 1))
            self.outer(depth + 1)
            return [
                self.accumulated(store, total) for store, total in zip(self.in_registers, totals)
            ]

        return self.run(depth, turn, *self.identities())

    def identities(self) -> list[Value]:
        return [self.code.splat(self.identity(s), self.vector.lanes) for s in self.in_registers]

    def combined(self, totals: Sequence[Value], parts: Sequence[Value]) -> list[Value]:
        return [self.combine(s, a, b) for s, a, b in zip(self.in_registers, totals, parts)]

    def run(self, depth: int, body: Callable[..., Any], *state: Value) -> Sequence[Value]:
        """Run `state = body(*state)` at each position of a loop."""
        code, loop = self.code, self.loops[depth]
        lanes, extent = loop.lanes, self.rows * loop.extent if loop.by_rows else loop.extent
        turns = -(-loop.extent * (self.most_rows if loop.by_rows else 1) // lanes)
        is_small = depth + 1 == len(self.loops) and 2 * self.nest.cost <= tuning.UNROLLED_COST

        def visit(i: Number, *carried: Value, may_overlap: bool = False) -> Sequence[Value]:
            start = self.positions[loop.axis] = code.least(i, extent - lanes) if may_overlap else i
            if loop is self.vector:
                self.fresh = self.lanes_from(i - start) if may_overlap else None
            return body(*carried) or ()

        ragged = loop.extent % lanes != 0
        if (
            isinstance(extent, int)
            and is_small
            and turns * (self.nest.cost + lanes // 4) <= tuning.UNROLLED_COST / 2
        ):
            for i in range(0, extent, lanes):
                state = tuple(visit(i, *state, may_overlap=i + lanes > extent))
            return state
        peeled = ragged and is_small
        stop = extent - extent % lanes if peeled else extent

        def span(start: Number, end: Number, *carried: Value) -> Sequence[Value]:
            def turn(i: Number, *values: Value) -> Sequence[Value]:
                return visit(i, *values, may_overlap=ragged and not peeled)

            return code.each(end, turn, *carried, start=start, step=lanes)

        if state and turns > tuning.CHUNK_TERMS and any(KIND[x.dtype] == "f" for x in state):
            block = lanes * max(tuning.CHUNK_TERMS // 2, math.isqrt(turns))

            def one_block(start: Number, *totals: Value) -> list[Value]:
                end = code.least(start + block, stop)
                return self.combined(totals, span(start, end, *self.identities()))

            result = code.each(stop, one_block, *state, step=block)
        else:
            result = span(0, stop, *state)
        if not peeled or isinstance(stop, int):
            return visit(stop, *result, may_overlap=True) if peeled else result
        return code.either(stop != extent, lambda: visit(stop, *result, may_overlap=True), result)

    def lanes_from(self, first: Number) -> Value:
        bound = self.code.convert(first, int32) if isinstance(first, Value) else first
        return self.code.steps(self.vector.lanes, dtype=int32) >= bound

    # Expressions

    def evaluate(self, depth: int) -> None:
        code, values = self.code, self.values
        speculation = speculate(self.by_depth[depth], self.used_later[depth])
        for node in self.by_depth[depth]:
            if speculation is not None and is_scale(node):
                values[node] = values[node.args[0]] * values[node.args[1]]
            elif node.kind == "load":
                values[node] = self.read(*node.detail)
            elif node.kind == "position":
                first = self.first_row * step if (step := self.nest.row_stride(node.detail)) else 0
                start = code.convert(
                    code.matched(self.first_offset(node.detail) + first)[0], node.dtype
                )
                stride = node.detail.stride(self.vector.axis)
                values[node] = (
                    start + code.steps(self.vector.lanes, stride, node.dtype) if stride else start
                )
            elif node.kind == "loop":
                self.loop_results[node] = lane_loop(
                    code, [values[x] for x in node.args], *node.detail
                )
            elif node.kind == "pick":
                values[node] = self.loop_results[node.args[0]][node.detail]
            else:
                values[node] = computed(code, node, values)
        if speculation is not None:
            self.confirm(speculation)

    def confirm(self, speculation: Speculation) -> None:
        code, values = self.code, self.values
        plain = [values[node] for node in speculation.watched]
        tests = [x != x for x in plain]

        def with_care() -> list[Value]:
            for node in speculation.affected:
                values[node] = computed(code, node, values)
            return [values[node] for node in speculation.watched]

        failed = code.any(functools.reduce(operator.or_, tests))
        values.update(zip(speculation.watched, code.either(failed, with_care, plain, rare=True)))

    def first_offset(self, index: Index) -> Number:
        """The index at the first lane; at every lane, where it depends on data that varies."""
        total: Number = 0
        for loop in self.loops:
            if stride := index.stride(loop.axis):
                total = total + self.positions[loop.axis] * stride
        for term, step in index.terms:
            if term.kind != "axis":
                total = total + self.values[term] * step
        return total + index.offset

    def every_offset(self, index: Index) -> Number:
        stride = index.stride(self.vector.axis)
        return self.first_offset(index) + (
            self.code.steps(self.vector.lanes, stride) if stride else 0
        )

    def located(self, buffer: Buffer, index: Index) -> tuple[Value, Index]:
        """A parameter, and the index relative to it. Slices at other offsets share the code."""
        key = buffer.root, self.nest.row_stride(index)
        if key not in self.pointers:
            self.pointers[key] = Pointer(*key, index.offset), self.code.parameter(POINTER)
        pointer, parameter = self.pointers[key]
        return parameter, index._replace(offset=index.offset - pointer.offset)

    def read(self, buffer: Buffer, index: Index) -> Value:
        code, dtype, lanes = self.code, buffer.dtype, self.vector.lanes
        base, index = self.located(buffer, index)
        first, stride = self.first_offset(index), index.stride(self.vector.axis)
        if isinstance(first, Value) and first.lanes > 1:
            (offsets,) = code.matched(self.every_offset(index))
            addresses = [code.offset(base, code.shuffle(offsets, [k]), dtype) for k in range(lanes)]
            return code.vector([code.load(address, dtype) for address in addresses])
        address = code.offset(base, first, dtype)
        if stride in (0, 1):
            return code.load(address, dtype, lanes if stride else 1)
        if abs(stride) > tuning.TINY_AXIS:
            addresses = [code.offset(address, k * stride, dtype) for k in range(lanes)]
            return code.vector([code.load(address, dtype) for address in addresses])
        lowest = min(stride * (lanes - 1), 0)
        spanned = code.load(
            code.offset(address, lowest, dtype), dtype, abs(stride) * (lanes - 1) + 1
        )
        return code.shuffle(spanned, [k * stride - lowest for k in range(lanes)])

    # Stores

    def identity(self, store: Store) -> Value:
        assert store.combine is not None
        return self.code.constant(identity(store.combine, store.buffer.dtype), store.buffer.dtype)

    def combine(self, store: Store, x: Value, y: Value) -> Value:
        assert store.combine is not None and store.combine.scalar is not None
        result: Value = store.combine.scalar(self.code, x, y)
        return result

    def term(self, store: Store) -> Value:
        value = self.values[store.value]
        return value if store.factor is None else value * self.values[store.factor]

    def accumulated(self, store: Store, total: Value) -> Value:
        if store.factor is None:
            updated = self.combine(store, total, self.values[store.value])
        else:
            updated = self.code.fma(self.values[store.value], self.values[store.factor], total)
        repeats = self.vector.inner and self.fresh is not None
        return self.code.select(self.fresh, updated, total) if repeats else updated  # type: ignore[arg-type]

    def write(self, store: Store, value: Value, fresh: Value | None) -> None:
        code, dtype = self.code, store.buffer.dtype
        value = code.splat(value, self.vector.lanes)
        if store.reduced >> self.vector.axis & 1:
            value = value if fresh is None else code.select(fresh, value, self.identity(store))
            while (half := value.lanes // 2) > 0:
                low, high = (code.shuffle(value, range(k, k + half)) for k in (0, half))
                value = self.combine(store, low, high)
            fresh = None
        if store.guard is not None and value.lanes == 1:  # a branch, which is nearly always taken
            with code.when(self.values[store.guard]):
                self.write(store._replace(guard=None), value, fresh)
            return
        once = self.nest.overwrites and fresh is not None
        rereads = store.accumulates or store.guard is not None or once
        if rereads:
            old = self.read(store.buffer, store.at)
            value = self.combine(store, old, value) if store.accumulates else value
            for condition in (fresh, None if store.guard is None else self.values[store.guard]):
                value = value if condition is None else code.select(condition, value, old)
        base, index = self.located(store.buffer, store.at)
        address, stride = (
            code.offset(base, self.first_offset(index), dtype),
            index.stride(self.vector.axis),
        )
        if value.lanes == 1 or stride == 1:
            # LLVM would make a masked store of a selected old value, which AMD's run slowly.
            code.store(address, value, as_written=value.lanes > 1 and rereads)
        elif stride == -1:
            reversed_ = code.shuffle(value, range(value.lanes)[::-1])
            code.store(code.offset(address, 1 - value.lanes, dtype), reversed_)
        else:
            for k in range(value.lanes):
                code.store(code.offset(address, k * stride, dtype), code.shuffle(value, [k]))
