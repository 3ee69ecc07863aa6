"""The code of a group: its tasks, their tiles, and the calls of its kernels."""

import math
from collections.abc import Sequence

from funtensor.backends.cpu import threads
from funtensor.backends.cpu.addresses import Addresses
from funtensor.backends.cpu.machine import VECTOR_BYTES
from funtensor.backends.cpu.matmul import Matrix, emit_matmul
from funtensor.backends.llvm.code import POINTER, Code, Number, Value
from funtensor.backends.llvm.kernels import Pointer, emit_nest
from funtensor.backends.llvm.walks import emit_walk
from funtensor.compiler import tuning
from funtensor.compiler.steps import (
    Access,
    Group,
    Loop,
    Matmul,
    Nest,
    Part,
    Tileable,
    Walk,
    identity,
)
from funtensor.core.dtypes import int32, int64


def counter_at(loop: Loop, number: Number) -> Number:
    assert loop.turns is not None
    return number * loop.turns.step + loop.turns.start


def emit_group(body: Addresses, group: Group, loop: Loop | None = None) -> None:
    """Run a group. With `loop`, each tile takes a burst of its turns."""
    if loop is None and group.tiles == 1 and (len(group.steps) <= 4 or body.on_stack):
        _Chunk(body, group, 0).run()
        return
    module = body.code.module
    code = Code(module, POINTER, int64, int64)
    _Chunk(Addresses(body.layout, code, code.parameters[2]), group, code.parameters[1], loop).run()
    task = module.define(code)
    if group.parallel and group.chunks > 1 and threads.THREADS > 1:
        function = Value(body.code, f"@{task}", POINTER)
        body.code.call(threads.parallel(module), None, function, body.frame, group.chunks)
    else:
        body.code.each(group.chunks, lambda i: body.code.call(task, None, body.frame, i, 0))


class _Chunk:
    """The tiles of one task."""

    def __init__(
        self, body: Addresses, group: Group, number: Number, loop: Loop | None = None
    ) -> None:
        self.loop = loop  # whose turns each tile takes by itself
        self.body, self.code, self.group, self.number = body, body.code, group, number
        self.first: Number = 0
        self.rows: Number = group.rows

    def run(self) -> None:
        code, group = self.code, self.group
        for buffer, combine in group.partials.items():
            start = self.address(Pointer(buffer, 0, 0))
            value, count = identity(combine, buffer.dtype), buffer.size // group.chunks
            if value == 0:
                code.call(
                    "memset", POINTER, start, code.constant(0, int32), count * buffer.dtype.itemsize
                )
            else:
                self.fill(start, code.constant(value, buffer.dtype), count)
        if group.tiles == 1:
            self.turns()
        else:
            first, last = (self.share(self.number + k, group.tiles, group.chunks) for k in (0, 1))
            code.each(last, self.tile, start=first)

    def fill(self, start: Value, value: Value, count: int) -> None:
        self.code.each(
            count, lambda i: self.code.store(self.code.offset(start, i, value.dtype), value)
        )

    def share(self, number: Number, total: int, parts: int) -> Number:
        """Where part `number` starts, when `total` is divided as evenly as can be."""
        (wide,) = self.code.matched(number)
        return wide * (total // parts) + wide * (total % parts) / parts

    def tile(self, number: Value) -> None:
        group, (fewest, most) = self.group, self.group.tile_rows
        units = group.rows // group.granule
        self.first, end = (
            self.share(number + k, units, group.tiles) * group.granule for k in (0, 1)
        )
        self.rows = most
        if fewest != most:
            self.rows = self.code.select(number == group.tiles - 1, group.rows, end) - self.first
        self.turns()

    def turns(self) -> None:
        code, loop = self.code, self.loop
        if loop is None or loop.turns is None:
            self.steps(self.group.steps)
            return
        first = code.load(self.body.address(loop.control), int64)
        counter = self.body.on_stack[loop.control.root] = code.variable(int64)

        def turn(i: Value) -> None:
            code.store(counter, *code.matched(counter_at(loop, i)))
            self.steps(self.group.steps)

        code.each(code.least(first + loop.burst, len(loop.turns)), turn, start=first)

    def steps(self, steps: Sequence[Tileable]) -> None:
        if len(steps) > tuning.STEPS_PER_FUNCTION:
            for start in range(0, len(steps), tuning.STEPS_PER_FUNCTION):
                code = Code(self.code.module, POINTER, *[int64] * 4)
                _, thread, number, first, rows = code.parameters
                part = _Chunk(Addresses(self.body.layout, code, thread), self.group, number)
                part.first, part.rows = first, rows
                part.steps(steps[start : start + tuning.STEPS_PER_FUNCTION])
                place = self.body.thread, self.number, self.first, self.rows
                self.code.call(code.module.define(code), None, self.body.frame, *place)
            return
        for step in steps:
            with self.body.layout.around(self.body, step):
                self.kernel(step)

    def kernel(self, step: Tileable) -> None:
        if isinstance(step, Nest):
            name, pointers = emit_nest(self.code.module, step, self.group.tile_rows, VECTOR_BYTES)
            self.code.call(
                name,
                None,
                self.first,
                self.rows,
                *map(self.address, pointers),
                inline=bool(self.body.on_stack) and not step.extents,
            )
        elif isinstance(step, Matmul):
            self.matmul(step)
        elif isinstance(step, Walk):
            row = math.prod(step.extents[1:])
            addresses = [self.address(Pointer(b, row, 0)) for b in (*step.sources, *step.targets)]
            self.code.call(
                emit_walk(self.code.module, step, VECTOR_BYTES), None, self.rows, *addresses
            )

    def address(self, pointer: Pointer) -> Value:
        (buffer, row_stride, offset), group = pointer, self.group
        moved: Number
        if buffer.root in group.local:
            start, moved = (
                self.body.own_memory(self.body.layout.memory.tile_offsets[buffer.root]),
                0,
            )
        elif buffer.root in group.partials:
            start, moved = self.body.address(buffer), self.number * (buffer.size // group.chunks)
        elif isinstance(part := buffer.root, Part) and part.counter and part.whole.root.by_tiles:
            turn = self.code.load(self.body.address(part.counter), int64)
            rows_before = self.first * (part.whole.size // part.size) + turn * self.rows
            start, moved = self.body.address(part.whole), rows_before * row_stride
        else:
            start, moved = self.body.address(buffer), self.first * row_stride if row_stride else 0
        return self.code.offset(start, moved + offset, buffer.dtype)

    def matmul(self, step: Matmul) -> None:
        code, dtype = self.code, step.out.buffer.dtype
        sizes: list[Number] = list(step.extents)
        typical = list(step.extents)
        if step.row is not None:
            sizes[step.row] = self.rows * step.granule
            typical[step.row] = self.group.tile_rows[0] * step.granule
        m, n, k = range(len(sizes) - 3, len(sizes))

        def matrix(access: Access, stack: Sequence[Number], rows: int, columns: int) -> Matrix:
            buffer, _, index = access
            assert index is not None
            start = self.address(Pointer(buffer, step.row_stride(index), index.offset))
            moved = sum(i * index.stride(axis) for axis, i in enumerate(stack))
            return Matrix(
                code.offset(start, moved, dtype), index.stride(rows), index.stride(columns)
            )

        def over(*stack: Number) -> None:
            if len(stack) < m:
                code.each(sizes[len(stack)], lambda i: over(*stack, i))
                return
            operands = (
                matrix(step.out, stack, m, n),
                matrix(step.left, stack, m, k),
                matrix(step.right, stack, k, n),
            )
            scratch = self.body.own_memory(self.body.layout.scratch_offset)
            emit_matmul(code, dtype, sizes[m:], typical[m:], operands, step.accumulates, scratch)

        over()
