"""A program compiled to machine code."""

from collections.abc import Callable, Sequence
from typing import Any

from funtensor.backends.cpu.driver import Driver
from funtensor.backends.cpu.loaded import Interface, Loaded
from funtensor.backends.cpu.machine import link
from funtensor.compiler.donation import Deadline, deadlines
from funtensor.compiler.schedule import Schedule, schedule
from funtensor.compiler.steps import Tileable
from funtensor.core.ir import Equation, Program, Var
from funtensor.core.types import ArrayType
from funtensor.primitives.constants import Held

_LONG_WORK = 200_000  # below this, releasing the GIL costs more than other threads gain


class Native(Loaded):
    def __init__(
        self,
        program: Program,
        output_types: Sequence[ArrayType],
        write: Callable[[Schedule], Driver] = Driver,
    ) -> None:
        plan = schedule(program)
        needed, written = map(_fields, deadlines(plan))
        driver, steps = write(plan), list(plan.steps())
        work = sum(step.work for step in steps if isinstance(step, Tileable))
        held = [b.held for b in driver.layout.externals if b.held is not None]
        interface = Interface(
            driver.layout.arena_bytes,
            work > _LONG_WORK or any(step.blocks() for step in steps),
            tuple([Held(x, ArrayType(x.shape, x.dtype)) for x in held]),
            tuple([_alone(step.equation) for step in driver.array_calls]),
            needed,
            written,
        )
        super().__init__(program, output_types, interface, *link(driver.module, "main"))


def _fields(found: Sequence[Deadline]) -> tuple[tuple[Any, ...], ...]:
    return tuple([(kind, time, tuple(replaces)) for kind, time, replaces in found])


def _alone(equation: Equation) -> Program:
    inputs = [Var(x.type) for x in equation.inputs]
    return Program(inputs, [equation._replace(inputs=inputs)], equation.outputs)
