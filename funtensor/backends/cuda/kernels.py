"""The code of a kernel: where its buffers are, its loops and branches, and its checks."""

from collections.abc import Sequence

from funtensor.backends.cuda import frame
from funtensor.backends.cuda.block import BlockCode
from funtensor.backends.cuda.points import NestCode, Points, emit_walk
from funtensor.backends.llvm.code import POINTER, Number, Value
from funtensor.compiler import tuning
from funtensor.compiler.expressions import Buffer
from funtensor.compiler.grid.residence import scratch_bytes
from funtensor.compiler.grid.steps import Kernel, Report, flattened, whole
from funtensor.compiler.steps import Branch, External, Group, Loop, Nest, Part, Step, Tileable, Walk
from funtensor.core.dtypes import bool_, int64


def _is_repetitive(step: Step) -> bool:
    return isinstance(step, Loop) or (
        isinstance(step, Nest) and any(node.kind == "loop" for node in step.nodes)
    )


def _turns_between_polls(loop: Loop) -> int | None:
    """How often a loop looks whether a check has failed or Ctrl-C was pressed; None: never."""
    if any(map(_is_repetitive, list(flattened([loop]))[1:])):
        return 1
    is_short = loop.turns is not None and len(loop.turns) < tuning.POLLED_TURNS
    return None if is_short else tuning.POLLED_TURNS


def may_run_long(kernel: Kernel) -> bool:
    return any(isinstance(x, Loop) and _turns_between_polls(x) for x in flattened(kernel.steps))


class KernelCode:
    def __init__(self, code: BlockCode, kernel: Kernel, layout: frame.Layout) -> None:
        self.code, self.kernel, self.layout = code, kernel, layout
        self.status = code.offset(code.parameters[0], frame.STATUS, int64)
        self.homes: dict[Buffer, Value] = {}
        self.counters: dict[Buffer, Value] = {}
        code.over_grid(kernel.grid, self.block)

    def block(self) -> None:
        code, kernel = self.code, self.kernel
        nbytes = scratch_bytes(kernel)
        self.scratch = code.shared(nbytes) if nbytes else None
        self.seen = code.shared(8) if may_run_long(kernel) else None
        visiting = {b: self.address(b) for b in kernel.near if b not in kernel.private}
        for buffer, size in kernel.near.items():
            # Moved back, so that the indices of this block's rows fall inside it.
            home = code.shared(size * buffer.dtype.itemsize)
            self.homes[buffer] = code.offset(home, code.block * -size, buffer.dtype)
        self.exchange(visiting, outwards=False)
        self.run(kernel.steps)
        self.exchange(visiting, outwards=True)

    def exchange(self, visiting: dict[Buffer, Value], outwards: bool) -> None:
        code = self.code

        def copy(buffer: Buffer, thread: Value) -> None:
            size, dtype = self.kernel.near[buffer], buffer.dtype

            def one(base: Number) -> None:
                i = thread + base + code.block * size
                with code.when((thread + base < size) & (i < buffer.size)):
                    ends = [
                        code.offset(p, i, dtype) for p in (self.homes[buffer], visiting[buffer])
                    ]
                    code.store(ends[outwards], code.load(ends[not outwards], dtype))

            if code.threads > 1:
                code.each(size, one, step=code.threads)
            for i in range(size) if code.threads == 1 else ():  # unrolled, to stay in registers
                one(i)

        def work(thread: Value) -> None:
            for buffer in visiting:
                copy(buffer, thread)

        if visiting:
            code.phase(work)

    def address(self, buffer: Buffer) -> Value:
        code, buffer = self.code, whole(buffer)
        if buffer in self.homes:
            return self.homes[buffer]
        if isinstance(buffer, Part):
            assert buffer.counter is not None
            row = self.counters.get(whole(buffer.counter))
            row = code.load(self.address(buffer.counter), int64) if row is None else row
            return code.offset(self.address(buffer.whole), row * buffer.size, buffer.dtype)
        slot = self.layout.slots[buffer] if isinstance(buffer, External) else frame.ARENA
        start = code.address_in(code.offset(code.parameters[0], slot, POINTER))
        return code.offset(start, self.layout.offsets[buffer] if slot == frame.ARENA else 0)

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Tileable):
                self.work(step)
            elif isinstance(step, Group):
                self.run(step.steps)
            elif isinstance(step, Loop):
                self.loop(step)
            elif isinstance(step, Branch):
                self.branch(step)
            elif isinstance(step, Report):
                self.report(step)

    def work(self, step: Tileable) -> None:
        buffers = sorted({x.buffer for x in step.accesses()}, key=lambda buffer: buffer.serial)
        known = {b: self.counters[whole(b)] for b in buffers if whole(b) in self.counters}
        addresses = {buffer: self.address(buffer) for buffer in buffers if buffer not in known}
        points = Points(self.code, self.kernel.shares[step])
        if isinstance(step, Nest):
            NestCode(points, step, addresses, known).emit(self.scratch)
        elif isinstance(step, Walk):
            emit_walk(points, step, addresses)

    def loop(self, step: Loop) -> None:
        code, period = self.code, _turns_between_polls(step)

        def may_go_on(number: Value) -> Value:
            yes = code.constant(True, bool_)
            if period is None:
                return yes
            return code.either((number + 1) & (period - 1) == 0, self.poll, [yes], period > 1)[0]

        def counted(number: Value) -> tuple[Value, Sequence[Value]]:
            assert step.turns is not None
            self.counters[whole(step.control)] = number * step.turns.step + step.turns.start
            self.run(step.body.steps)
            return may_go_on(number) & (number + 1 < len(step.turns)), [number + 1]

        def tested(number: Value) -> tuple[Value, Sequence[Value]]:
            assert step.test is not None
            self.run(step.test.steps)
            goes_on = code.agreed(self.address(step.control), bool_)
            with code.when(goes_on):
                self.run(step.body.steps)
            return may_go_on(number) & goes_on, [number + 1]

        code.do_while(tested if step.turns is None else counted, code.constant(0, int64))

    def poll(self) -> list[Value]:
        """Whether all is well. The host can write the status at any time, so one thread reads."""
        code, seen = self.code, self.seen
        assert seen is not None

        def look(thread: Value) -> None:
            with code.when(thread == 0):
                code.store(seen, code.instruction(f"load volatile i64, {self.status}", int64))

        code.phase(look)
        return [code.agreed(seen, int64) == 0]

    def scalar(self, buffer: Buffer) -> Value:
        counter = self.counters.get(whole(buffer))
        return self.code.agreed(self.address(buffer), buffer.dtype) if counter is None else counter

    def branch(self, step: Branch) -> None:
        *others, last = step.branches
        code = self.code
        index = code.constant(0, int64) if step.index is None else self.scalar(step.index)
        for number, block in enumerate(others):
            with code.when(index == number):
                self.run(block.steps)
        with code.when((index < 0) | (index >= len(others))):
            self.run(last.steps)

    def report(self, step: Report) -> None:
        code = self.code
        assert step.call.unless is not None and step.call.unless.size == 1
        flag = self.address(step.call.unless)

        def keep(buffer: Buffer, offset: int) -> None:
            target, dtype = code.offset(code.parameters[0], offset), buffer.dtype
            if whole(buffer) in self.counters:
                code.store(target, self.counters[whole(buffer)])
                return

            def one(i: Number) -> None:
                value = code.load(code.offset(self.address(buffer), i, dtype), dtype)
                code.store(code.offset(target, i, dtype), value)

            code.each(buffer.size, one)

        def work(thread: Value) -> None:
            with (
                code.when((thread == 0) & ~code.load(flag, bool_), rare=True),
                code.when(code.load(self.status, int64) == 0),
            ):
                code.store(self.status, code.constant(self.layout.numbers[step], int64))
                for buffer, offset in self.layout.evidence(step):
                    if buffer.size:
                        keep(buffer, offset)

        code.phase(work)
