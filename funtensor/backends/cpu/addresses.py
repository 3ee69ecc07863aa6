"""Where each buffer is, as seen from inside a generated function."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from funtensor.backends.cpu import frame, threads
from funtensor.backends.cpu.matmul import SCRATCH_BYTES
from funtensor.backends.llvm.code import Code, Number, Value
from funtensor.compiler.expressions import Buffer
from funtensor.compiler.schedule import Schedule
from funtensor.compiler.steps import (
    External,
    Group,
    Matmul,
    Part,
    Step,
)
from funtensor.core.dtypes import int64

Around = Callable[["Addresses", Step], AbstractContextManager[None]]


class Layout:
    """The frame's slots and the arena's size, for one schedule."""

    def __init__(self, schedule: Schedule, around: Around) -> None:
        self.around = around
        self.memory, steps = schedule.memory, list(schedule.steps())
        self.externals = {b: i for i, b in enumerate([*schedule.inputs, *schedule.outputs])}
        self.scratch_offset = self.memory.tile_bytes
        multiplies = any(isinstance(step, Matmul) for step in steps)
        self.thread_bytes = self.scratch_offset + SCRATCH_BYTES * multiplies
        parallel = any(isinstance(step, Group) and step.parallel for step in steps)
        workers = threads.THREADS if parallel else 1
        self.arena_bytes = self.memory.shared_bytes + self.thread_bytes * workers


class Addresses:
    """For a function whose first parameter is the frame."""

    def __init__(self, layout: Layout, code: Code, thread: Number = 0) -> None:
        self.layout, self.code, self.frame, self.thread = layout, code, code.parameters[0], thread
        self.on_stack: dict[Buffer, Value] = {}  # loop state, which so ends up in registers

    def arena(self, offset: Number) -> Value:
        return self.code.offset(frame.get(self.code, self.frame, frame.ARENA), offset)

    def own_memory(self, offset: int) -> Value:
        return self.arena(
            self.thread * self.layout.thread_bytes + (self.layout.memory.shared_bytes + offset)
        )

    def address(self, buffer: Buffer) -> Value:
        code, buffer, externals = self.code, buffer.root, self.layout.externals
        if buffer in self.on_stack:
            return self.on_stack[buffer]
        if isinstance(buffer, External):
            return frame.get(
                code, self.frame, frame.FIRST_BUFFER + externals.setdefault(buffer, len(externals))
            )
        if isinstance(buffer, Part):
            row = 0 if buffer.counter is None else code.load(self.address(buffer.counter), int64)
            return code.offset(self.address(buffer.whole), row * buffer.size, buffer.dtype)
        return self.arena(self.layout.memory.offsets[buffer])
