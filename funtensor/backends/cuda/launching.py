"""A program compiled for a GPU, and the host's part in running it.

Kernels in a row are recorded as one graph. The host steps in only for libraries, for callbacks,
and for loops and branches that are too large for one kernel.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from funtensor.backends.cuda import frame
from funtensor.backends.cuda.block import BlockCode
from funtensor.backends.cuda.kernels import KernelCode, may_run_long
from funtensor.backends.cuda.runtime import Launch, Memory, Runtime
from funtensor.backends.cuda.widths import carrier
from funtensor.backends.llvm.code import Module
from funtensor.compiler import tuning
from funtensor.compiler.expressions import Buffer
from funtensor.compiler.grid.launches import Planner
from funtensor.compiler.grid.steps import Kernel, Product, flattened, whole
from funtensor.compiler.schedule import schedule
from funtensor.compiler.steps import ArrayCall, Branch, External, Loop, Part, Step
from funtensor.core.concrete import quiet
from funtensor.core.dtypes import int64, uint8
from funtensor.core.errors import replayed_source
from funtensor.core.ir import Equation, Program
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.types import ArrayType
from funtensor.primitives.checks import check

Action = Callable[["_Call"], None]


class _NeedsMending(Exception):
    pass


def _written(
    kernels: Sequence[Kernel], layout: frame.Layout, builder: type[BlockCode]
) -> tuple[Module, list[str]]:
    module = Module()
    codes = (KernelCode(builder(module, kernel.threads), kernel, layout).code for kernel in kernels)
    return module, [module.define(code, name=f"kernel{i}") for i, code in enumerate(codes)]


def _is_repeatable(program: Program) -> bool:
    """Whether running it again from the start would go unnoticed."""
    return all(
        (e.primitive is check or not e.primitive.effectful)
        and all(map(_is_repeatable, e.programs()))
        for e in program.equations
    )


class Launcher:
    """A function from contiguous device arrays to new ones.

    `routine(equation)` gives the function of device arrays for an equation that has no kernel.
    """

    def __init__(
        self,
        program: Program,
        runtime: Runtime,
        routine: Callable[[Equation], Rule],
        planner: Planner,
    ) -> None:
        self.program, self.runtime, self.routine = program, runtime, routine
        self.planner = planner if _is_repeatable(program) else replace(planner, hopeful=False)
        plan = schedule(program, self.planner)
        layout = self.layout = frame.Layout(plan)
        kernels = [step for step in flattened(plan.block.steps) if isinstance(step, Kernel)]
        functions = runtime.load(functools.partial(_written, kernels, layout)) if kernels else []
        self.launches = {k: Launch(f, k.grid, k.threads) for k, f in zip(kernels, functions)}
        self.held = [runtime.upload(b.held) for b in layout.externals if b.held is not None]
        self.frame = runtime.empty(ArrayType((layout.nbytes,), uint8))
        self.arena_type, self.output_types = (
            ArrayType((layout.arena_bytes,), uint8),
            program.output_types,
        )
        self.runs_long = any(map(may_run_long, kernels))
        self.waits = self.runs_long or bool(layout.reports)
        self.body = self.actions(plan.block.steps)
        self.bound: list[int] | None = None  # what the frame is known to hold
        self.lock = threading.RLock()  # a callback may call this very program
        self.careful: Launcher | None = None

    def __call__(self, *operands: Memory) -> list[Memory]:
        results = [self.runtime.empty(t) for t in self.output_types]
        try:
            with self.lock:
                self.run([*operands, *results, *self.held])
        except _NeedsMending:
            # So rare that the usual run does not wait to see. The kernels give the same bits.
            if self.careful is None:
                planner = replace(self.planner, hopeful=False)
                self.careful = Launcher(self.program, self.runtime, self.routine, planner)
            return self.careful(*operands)
        return results

    def run(self, externals: Sequence[Memory]) -> None:
        try:
            call = _Call(self, externals)
            self.body(call)
            call.settle()
        except BaseException:  # perhaps Ctrl-C, which the kernels must hear of too
            self.bound = None  # a failure that nobody has read must not be left for the next call
            if self.runs_long:
                self.runtime.stop(self.frame)
            raise

    # From steps to what the host does

    def unrolled(self, step: Step) -> list[Kernel] | None:
        """The launches of a step, if it is nothing else and they are few enough."""
        if isinstance(step, Kernel):
            return [step]
        if isinstance(step, Loop) and step.turns is not None:
            turns, steps = len(step.turns), step.body.steps
        elif isinstance(step, Branch) and step.index is None:
            turns, steps = 1, step.branches[0].steps
        else:
            return None
        kernels: list[Kernel] = []
        for part in map(self.unrolled, steps):
            if part is None:
                return None
            kernels += part
        return kernels * turns if len(kernels) * turns <= tuning.GRAPH_LAUNCHES else None

    def actions(self, steps: Sequence[Step]) -> Action:
        found: list[Action] = []
        pairs = [(step, self.unrolled(step)) for step in steps]
        for by_host, run in itertools.groupby(pairs, key=lambda pair: pair[1] is None):
            if by_host:
                found += [self.action(step) for step, _ in run]
            elif launched := [self.launches[k] for _, kernels in run for k in kernels or ()]:
                replay = self.runtime.record(launched, self.runtime.address(self.frame))
                found.append(lambda call, replay=replay: replay())  # type: ignore[misc]

        def in_turn(call: _Call) -> None:
            for action in found:
                action(call)

        return in_turn

    def action(self, step: Step) -> Action:
        blocks = [self.actions(block.steps) for block in step.blocks()]
        if isinstance(step, Loop):
            return lambda call: call.loop(step, *blocks)
        if isinstance(step, Branch):
            return lambda call: call.branch(step, blocks)
        if isinstance(step, Product):
            return lambda call: call.multiply(step)
        assert isinstance(step, ArrayCall)
        routine = self.routine(step.equation)
        return lambda call: call.array_call(step, routine)


class _Call:
    """One run. Its arena goes back to the pool at once: later work waits in the same stream."""

    def __init__(self, launcher: Launcher, externals: Sequence[Memory]) -> None:
        self.launcher, self.runtime, self.layout = launcher, launcher.runtime, launcher.layout
        self.slots = [None, self.runtime.empty(launcher.arena_type), *externals]
        self.words = [0, *map(self.runtime.address, self.slots[1:])]
        self.counters: dict[Buffer, int] = {}
        self.bind()

    def bind(self) -> None:
        launcher = self.launcher
        if launcher.bound != self.words:
            self.runtime.write(launcher.frame, np.array(self.words, int64))
            launcher.bound = self.words

    def settle(self) -> None:
        """Wait for all that was launched, if it can fail, and raise what has."""
        launcher, runtime = self.launcher, self.runtime
        if not launcher.waits:
            return
        if launcher.runs_long:
            runtime.wait()
        record = runtime.read(launcher.frame)
        if status := int(record[:8].view(int64)[0]):
            if status == frame.STOPPED:
                raise KeyboardInterrupt
            report = self.layout.reports[status - 1]
            primitive, inputs, _, params, source = report.call.equation
            if primitive is not check:
                raise _NeedsMending
            values = [
                record[start : start + x.type.nbytes].view(x.dtype).reshape(x.shape)
                for x, (_, start) in zip(inputs, self.layout.evidence(report))
            ]
            context = quiet()
            context.run(replayed_source.set, source)
            context.run(check.implementation, *values, **params)

    def find(self, buffer: Buffer) -> tuple[int, int]:
        """The slot of the memory that a buffer is in, and how many bytes into it."""
        buffer = whole(buffer)
        if isinstance(buffer, Part):
            assert buffer.counter is not None
            slot, start = self.find(buffer.whole)
            return slot, start + self.counters[whole(buffer.counter)] * buffer.nbytes
        if isinstance(buffer, External):
            return self.layout.slots[buffer], 0
        return frame.ARENA, self.layout.offsets[buffer]

    def view(self, buffer: Buffer, type: ArrayType) -> Memory:
        if not type.size:
            return self.runtime.empty(type)
        slot, start = self.find(buffer)
        memory: Memory = self.slots[slot]
        raw = memory.reshape(-1).view(uint8)[start : start + type.nbytes]
        return raw.view(carrier(type.dtype)).reshape(type.shape)

    def scalar(self, buffer: Buffer) -> int:
        self.settle()
        return int(self.runtime.read(self.view(buffer, ArrayType((), buffer.dtype))))

    def loop(self, step: Loop, *blocks: Action) -> None:
        if step.turns is None:
            test, body = blocks
            test(self)
            while self.scalar(step.control):
                body(self)
                test(self)
            return
        for number, turn in enumerate(step.turns, 1):
            self.counters[whole(step.control)] = turn
            blocks[0](self)
            if number % tuning.POLLED_TURNS == 0:
                self.settle()

    def branch(self, step: Branch, blocks: Sequence[Action]) -> None:
        index = 0 if step.index is None else self.scalar(step.index)
        blocks[index if 0 <= index < len(blocks) else -1](self)

    def multiply(self, step: Product) -> None:
        dtype, places = step.buffers[0].dtype, map(self.find, step.buffers)
        starts = [self.words[slot] + start for slot, start in places]
        for offsets in step.offsets:
            addresses = [start + offset * dtype.itemsize for start, offset in zip(starts, offsets)]
            self.runtime.gemm(dtype, step.gemm, *addresses)

    def array_call(self, step: ArrayCall, routine: Rule) -> None:
        primitive, inputs, outputs, _, source = step.equation
        if step.unless is not None and self.scalar(step.unless):
            return
        # The user's code must not see what follows a failure, and a library waits deaf to Ctrl-C.
        if primitive.effectful or not isinstance(primitive, Builtin) or self.launcher.runs_long:
            self.settle()
        context = quiet()
        context.run(replayed_source.set, source)
        found = context.run(routine, *[self.view(b, x.type) for b, x in zip(step.operands, inputs)])
        values = found if primitive.multiple_results else [found]
        for buffer, var, value in zip(step.results, outputs, values):
            self.view(buffer, var.type)[...] = value
        self.bind()
