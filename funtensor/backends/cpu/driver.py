"""The function that runs a whole schedule: its groups, loops, branches and calls to Python.

It takes the frame, and returns false if a Python exception is set.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from funtensor.backends.cpu import frame
from funtensor.backends.cpu.addresses import Addresses, Layout
from funtensor.backends.cpu.python_calls import call_python, handle_signals
from funtensor.backends.cpu.registers import register_state
from funtensor.backends.cpu.tiles import counter_at, emit_group
from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value
from funtensor.compiler import tuning
from funtensor.compiler.schedule import Schedule
from funtensor.compiler.steps import (
    ArrayCall,
    Branch,
    Group,
    Loop,
    Nest,
    Step,
    Tileable,
)
from funtensor.core.dtypes import bool_, int32, int64

_TURN_WORK = 30  # what a turn of a loop counts for, apart from its kernels


def _kernels(step: Step) -> Iterator[Tileable]:
    """Those that one turn may run, apart from the inner loops, which count their own work."""
    for inner in (s for block in step.blocks() for s in block.steps):
        if isinstance(inner, Group):
            yield from inner.steps
        elif isinstance(inner, Branch):
            yield from _kernels(inner)


class Driver:
    """Writes the module of one schedule."""

    def __init__(self, schedule: Schedule) -> None:
        self.module, self.layout = Module(), Layout(schedule, self.around)
        self.array_calls: list[ArrayCall] = []
        self.function(schedule.block.steps, "main")

    def function(self, steps: Sequence[Step], name: str | None = None) -> str:
        body = _Body(self, Code(self.module, POINTER))
        body.run(steps)
        return self.module.define(body.code, body.code.constant(True, bool_), name)

    def around(self, body: Addresses, step: Step) -> AbstractContextManager[None]:
        """Encloses the code of each kernel, array call and loop of scalars, for a profile."""
        return nullcontext()


class _Body(Addresses):
    """One function of the driver."""

    def __init__(self, driver: Driver, code: Code) -> None:
        super().__init__(driver.layout, code)
        self.driver, self.fuel = driver, code.offset(self.frame, frame.FUEL, int64)

    def run(self, steps: Sequence[Step]) -> None:
        if len(steps) > tuning.STEPS_PER_FUNCTION:
            for start in range(0, len(steps), tuning.STEPS_PER_FUNCTION):
                part = self.driver.function(steps[start : start + tuning.STEPS_PER_FUNCTION])
                self.stop_unless(self.code.call(part, bool_, self.frame))
            return
        for step in steps:
            if isinstance(step, Group):
                emit_group(self, step)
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
        kernels = list(_kernels(step))
        work = min((_TURN_WORK + sum(x.work for x in kernels)) * step.burst, tuning.BURST_WORK)
        # A loop in lanes comes round again only when it has done all the work that it may.
        pauses = any(x.kind == "loop" for s in kernels if isinstance(s, Nest) for x in s.nodes)

        def turn(spent: Number = work) -> None:
            if step.burst > 1 and isinstance(group := step.body.steps[0], Group):
                emit_group(self, group, step)
            else:
                self.run(step.body.steps)
            fuel = code.load(self.fuel, int64) - spent
            code.store(self.fuel, fuel)
            with code.when(fuel <= 0, rare=True):
                code.store(self.fuel, code.constant(tuning.BURST_WORK, int64))
                self.stop_unless(code.call(handle_signals(code.module), bool_))

        def counted(i: Number) -> None:
            code.store(
                self.address(step.control),
                *code.matched(i if step.burst > 1 else counter_at(step, i)),
            )
            turn()

        def tested(spent: Value) -> tuple[Value, Sequence[Value]]:
            assert step.test is not None
            self.run(step.test.steps)
            goes_on = code.load(self.address(step.control), bool_)
            with code.when(goes_on):
                turn(spent if pauses else work)
            return goes_on, code.matched(tuning.BURST_WORK)

        if step.turns is None:
            code.do_while(tested, code.constant(work, int64))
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
