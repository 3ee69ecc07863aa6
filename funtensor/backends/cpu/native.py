"""A program compiled to machine code."""

import ctypes
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor.backends.cpu import entry
from funtensor.backends.cpu.driver import Driver
from funtensor.backends.cpu.machine import link
from funtensor.backends.executable import Executable
from funtensor.compiler.donation import deadlines, hosts
from funtensor.compiler.schedule import Schedule, schedule
from funtensor.compiler.steps import ArrayCall, Tileable
from funtensor.core.concrete import Concrete, NDArray, quiet
from funtensor.core.errors import replayed_source
from funtensor.core.ir import Program
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType
from funtensor.primitives.control import HigherOrder

_LONG_WORK = 200_000  # below this, releasing the GIL costs more than other threads gain


class Native(Executable):
    def __init__(
        self,
        program: Program,
        output_types: Sequence[ArrayType],
        write: Callable[[Schedule], Driver] = Driver,
    ) -> None:
        super().__init__(program, output_types)
        plan = schedule(program)
        self._needed, self._written = deadlines(plan)
        driver = write(plan)
        main, loaded = link(driver.module, "main")
        steps = list(plan.steps())
        work = sum(step.work for step in steps if isinstance(step, Tileable))
        self.attempt = entry.builtin(
            main,
            self.input_types,
            self.output_types,
            [
                np.require(b.held, requirements=["C", "A"])
                for b in driver.layout.externals
                if b.held is not None
            ],
            driver.layout.arena_bytes,
            work > _LONG_WORK or any(step.blocks() for step in steps),
            _dispatcher([_array_call(step) for step in driver.array_calls]),
            keep=loaded,
        )

    def overwriting(
        self, operands: Sequence[Any], spare: Sequence[int]
    ) -> Sequence[Concrete] | None:
        if any(operands[i].type is not self.input_types[i] for i in spare):
            return None
        places = hosts({i: self._needed[i] for i in spare}, self._written)
        memory = [
            None if i is None else operands[i]._value.reshape(result.shape)
            for i, result in zip(places, self.output_types)
        ]
        return self.attempt(*operands, *memory)


def _at(address: int, type: ArrayType) -> NDArray:
    memory: Any = (ctypes.c_char * type.nbytes).from_address(address)
    return np.frombuffer(memory, type.dtype).reshape(type.shape)


def _array_call(step: ArrayCall) -> Callable[[int], None]:
    primitive, inputs, outputs, params, source = step.equation
    operand_types, result_types = [x.type for x in inputs], [x.type for x in outputs]
    implementation = primitive.prepare(operand_types, params)[1]
    pointers = ctypes.c_size_t * (len(inputs) + len(outputs))
    # A view must not outlive the arena, and the user's code or a traceback could keep one.
    forgets = isinstance(primitive, Builtin) and not isinstance(primitive, HigherOrder)

    def run(table: int) -> None:
        replayed_source.set(source)
        addresses = list(pointers.from_address(table))
        operands = map(_at, addresses, operand_types)
        try:
            found = implementation(*(operands if forgets else [x.copy() for x in operands]))
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)
            raise
        values = found if primitive.multiple_results else [found]
        for address, type, value in zip(addresses[len(inputs) :], result_types, values):
            _at(address, type)[...] = value

    return run


def _dispatcher(calls: Sequence[Callable[[int], None]]) -> Callable[[int, int], Any]:
    return lambda number, table: quiet().run(calls[number], table)
