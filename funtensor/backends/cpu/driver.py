"""The function that runs a whole schedule: it calls kernels, shares out tiles, and loops.

It takes the frame, and returns false if a Python exception is set.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from funtensor.backends.cpu import frame, threads
from funtensor.backends.cpu.machine import VECTOR_BYTES, routine
from funtensor.backends.cpu.matmul import SCRATCH_BYTES, Matrix, emit_matmul
from funtensor.backends.cpu.registers import register_state
from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value
from funtensor.backends.llvm.kernels import Pointer, emit_nest
from funtensor.backends.llvm.walks import emit_walk
from funtensor.compiler import tuning
from funtensor.compiler.expressions import Buffer
from funtensor.compiler.schedule import Schedule
from funtensor.compiler.steps import (
    Access,
    ArrayCall,
    Branch,
    External,
    Group,
    Loop,
    Matmul,
    Nest,
    Part,
    Step,
    Tileable,
    Walk,
    identity,
)
from funtensor.core.dtypes import bool_, int32, int64

_TURN_WORK = 30  # what a turn of a loop counts for, apart from its kernels


@routine
def handle_signals(module: Module, name: str) -> None:
    """Let Python see Ctrl-C."""
    code = Code(module)
    with frame.holding_the_gil(code):
        status = code.call("PyErr_CheckSignals", int32)
    module.define(code, status == 0, name)


@routine
def call_python(module: Module, name: str) -> None:
    """`call_python(frame, number, addresses)`: run one of the program's array calls."""
    code = Code(module, POINTER, int64, int64)
    words, *arguments = code.parameters
    with frame.holding_the_gil(code):
        function = frame.get(code, words, frame.CALLBACK)
        packed = code.call("PyTuple_New", POINTER, 2)
        with code.when(packed == 0):
            code.call("abort", None)
        for i, x in enumerate(arguments):
            code.call(
                "PyTuple_SetItem", int32, packed, i, code.call("PyLong_FromLongLong", POINTER, x)
            )
        result = code.call("PyObject_CallObject", POINTER, function, packed)
        code.call("Py_DecRef", None, packed)
        code.call("Py_DecRef", None, result)
    module.define(code, result != 0, name)


def _counter(loop: Loop, number: Number) -> Number:
    assert loop.turns is not None
    return number * loop.turns.step + loop.turns.start


class Driver:
    """Writes the module of one schedule."""

    def __init__(self, schedule: Schedule) -> None:
        self.module, self.memory = Module(), schedule.memory
        self.externals = {b: i for i, b in enumerate([*schedule.inputs, *schedule.outputs])}
        self.array_calls: list[ArrayCall] = []
        steps = list(schedule.steps())
        self.scratch_offset = self.memory.tile_bytes
        self.thread_bytes = self.scratch_offset + SCRATCH_BYTES * any(
            isinstance(s, Matmul) for s in steps
        )
        parallel = any(isinstance(step, Group) and step.parallel for step in steps)
        self.arena_bytes = self.memory.shared_bytes + self.thread_bytes * (
            threads.THREADS if parallel else 1
        )
        self.function(schedule.block.steps, "main")

    def function(self, steps: Sequence[Step], name: str | None = None) -> str:
        body = _Body(self, Code(self.module, POINTER))
        body.run(steps)
        return self.module.define(body.code, body.code.constant(True, bool_), name)

    def around(self, body: "_Body", step: Step) -> AbstractContextManager[None]:
        """Encloses the code of each kernel, array call and loop of scalars, for a profile."""
        return nullcontext()


class _Body:
    """One function of the driver."""

    def __init__(self, driver: Driver, code: Code, thread: Number = 0) -> None:
        self.driver, self.code, self.frame, self.thread = driver, code, code.parameters[0], thread
        # While a loop of scalar code runs, its state is on the stack, and so in registers.
        self.on_stack: dict[Buffer, Value] = {}
        self.fuel = code.offset(self.frame, frame.FUEL, int64)

    # Addresses

    def arena(self, offset: Number) -> Value:
        return self.code.offset(frame.get(self.code, self.frame, frame.ARENA), offset)

    def own_memory(self, offset: int) -> Value:
        driver = self.driver
        return self.arena(self.thread * driver.thread_bytes + (driver.memory.shared_bytes + offset))

    def address(self, buffer: Buffer) -> Value:
        code, buffer, externals = self.code, buffer.root, self.driver.externals
        if buffer in self.on_stack:
            return self.on_stack[buffer]
        if isinstance(buffer, External):
            return frame.get(
                code, self.frame, frame.FIRST_BUFFER + externals.setdefault(buffer, len(externals))
            )
        if isinstance(buffer, Part):
            row = 0 if buffer.counter is None else code.load(self.address(buffer.counter), int64)
            return code.offset(self.address(buffer.whole), row * buffer.size, buffer.dtype)
        return self.arena(self.driver.memory.offsets[buffer])

    # Steps

    def run(self, steps: Sequence[Step]) -> None:
        if len(steps) > tuning.STEPS_PER_FUNCTION:
            for start in range(0, len(steps), tuning.STEPS_PER_FUNCTION):
                part = self.driver.function(steps[start : start + tuning.STEPS_PER_FUNCTION])
                self.stop_unless(self.code.call(part, bool_, self.frame))
            return
        for step in steps:
            if isinstance(step, Group):
                self.group(step)
            elif isinstance(step, ArrayCall):
                self.array_call(step)
            elif isinstance(step, Loop):
                self.loop(step)
            elif isinstance(step, Branch):
                self.branch(step)

    def loop(self, step: Loop) -> None:
        code, state = self.code, [] if self.on_stack else register_state(step)
        if not state:
            self.turns(step)
            return
        homes = [(self.address(b), b.dtype, b.size) for b in state] + [(self.fuel, int64, 1)]
        copies = [code.variable(dtype, size) for _, dtype, size in homes]

        def move(outwards: bool) -> None:
            for (home, dtype, size), copy in zip(homes, copies):
                for i in range(size):
                    ends = code.offset(home, i, dtype), code.offset(copy, i, dtype)
                    code.store(ends[not outwards], code.load(ends[outwards], dtype))

        move(outwards=False)
        self.on_stack, self.fuel, code.module.inlines = dict(zip(state, copies)), copies[-1], True
        with self.driver.around(self, step):
            self.turns(step)
        self.on_stack, self.fuel = {}, homes[-1][0]
        move(outwards=True)

    def turns(self, step: Loop) -> None:
        code = self.code
        work = _TURN_WORK + sum(
            inner.work
            for block in step.blocks()
            for group in block.steps
            if isinstance(group, Group)
            for inner in group.steps
        )

        def turn() -> None:
            if step.burst > 1:
                self.group(step.body.steps[0], step)  # type: ignore[arg-type]
            else:
                self.run(step.body.steps)
            fuel = code.load(self.fuel, int64) - min(work * step.burst, tuning.BURST_WORK)
            code.store(self.fuel, fuel)
            with code.when(fuel <= 0, rare=True):
                code.store(self.fuel, code.constant(tuning.BURST_WORK, int64))
                self.stop_unless(code.call(handle_signals(code.module), bool_))

        def counted(i: Number) -> None:
            code.store(
                self.address(step.control),
                *code.matched(i if step.burst > 1 else _counter(step, i)),
            )
            turn()

        def tested() -> tuple[Value, Sequence[Value]]:
            assert step.test is not None
            self.run(step.test.steps)
            goes_on = code.load(self.address(step.control), bool_)
            with code.when(goes_on):
                turn()
            return goes_on, []

        if step.turns is None:
            code.do_while(tested)
        else:
            code.each(len(step.turns), counted, step=step.burst)

    def branch(self, step: Branch) -> None:
        *others, last = step.branches
        index = (
            self.code.constant(0, int64)
            if step.index is None
            else self.code.load(self.address(step.index), int64)
        )
        for number, block in enumerate(others):
            with self.code.when(index == number):
                self.run(block.steps)
        with self.code.when((index < 0) | (index >= len(others))):
            self.run(last.steps)

    def stop_unless(self, ok: Value) -> None:
        with self.code.when(~ok, rare=True):
            self.code.leave(self.code.constant(False, bool_))

    def array_call(self, step: ArrayCall) -> None:
        code, needed = self.code, self.code.constant(True, bool_)
        if step.unless is not None and step.unless.size == 1:
            needed = ~code.load(self.address(step.unless), bool_)
        elif step.unless is not None:
            zero = code.constant(0, int32)
            needed = (
                code.call("memchr", POINTER, self.address(step.unless), zero, step.unless.size) != 0
            )
        with code.when(needed, rare=step.unless is not None), self.driver.around(self, step):
            buffers = [*step.operands, *step.results]
            addresses = code.variable(POINTER, len(buffers) or 1)
            for slot, buffer in enumerate(buffers):
                address = self.address(buffer)
                if self.on_stack and step.unless and not step.results and buffer.size == 1:
                    address = code.spilled(
                        code.load(address, buffer.dtype)
                    )  # it stays in a register
                frame.put(code, addresses, slot, address)
            arguments = len(self.driver.array_calls), code.cast("ptrtoint", addresses, int64)
            self.driver.array_calls.append(step)
            self.stop_unless(code.call(call_python(code.module), bool_, self.frame, *arguments))

    def group(self, group: Group, loop: Loop | None = None) -> None:
        if loop is None and group.tiles == 1 and (len(group.steps) <= 4 or self.on_stack):
            _Chunk(self, group, 0).run()
            return
        module = self.code.module
        code = Code(module, POINTER, int64, int64)
        _Chunk(_Body(self.driver, code, code.parameters[2]), group, code.parameters[1], loop).run()
        task = module.define(code)
        if group.parallel and group.chunks > 1 and threads.THREADS > 1:
            function = Value(self.code, f"@{task}", POINTER)
            self.code.call(threads.parallel(module), None, function, self.frame, group.chunks)
        else:
            self.code.each(group.chunks, lambda i: self.code.call(task, None, self.frame, i, 0))


class _Chunk:
    """The tiles of one task."""

    def __init__(self, body: _Body, group: Group, number: Number, loop: Loop | None = None) -> None:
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
            code.store(counter, *code.matched(_counter(loop, i)))
            self.steps(self.group.steps)

        code.each(code.least(first + loop.burst, len(loop.turns)), turn, start=first)

    def steps(self, steps: Sequence[Tileable]) -> None:
        if len(steps) > tuning.STEPS_PER_FUNCTION:
            for start in range(0, len(steps), tuning.STEPS_PER_FUNCTION):
                code = Code(self.code.module, POINTER, *[int64] * 4)
                _, thread, number, first, rows = code.parameters
                part = _Chunk(_Body(self.body.driver, code, thread), self.group, number)
                part.first, part.rows = first, rows
                part.steps(steps[start : start + tuning.STEPS_PER_FUNCTION])
                place = self.body.thread, self.number, self.first, self.rows
                self.code.call(code.module.define(code), None, self.body.frame, *place)
            return
        for step in steps:
            with self.body.driver.around(self.body, step):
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
                self.body.own_memory(self.body.driver.memory.tile_offsets[buffer.root]),
                0,
            )
        elif buffer.root in group.partials:
            start, moved = self.body.address(buffer), self.number * (buffer.size // group.chunks)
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
            scratch = self.body.own_memory(self.body.driver.scratch_offset)
            emit_matmul(code, dtype, sizes[m:], typical[m:], operands, step.accumulates, scratch)

        over()
