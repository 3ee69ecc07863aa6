"""Machine code that is in memory, as an executable. This needs no part of the compiler."""

import ctypes
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from funtensor.backends.cpu import entry
from funtensor.backends.cpu.machine import Library
from funtensor.backends.executable import Executable
from funtensor.core.concrete import Concrete, NDArray, quiet
from funtensor.core.errors import replayed_source
from funtensor.core.ir import Program
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType
from funtensor.primitives.constants import Held
from funtensor.primitives.control import HigherOrder


class Interface(NamedTuple):
    """All that a caller must know about a program's machine code."""

    arena_bytes: int
    is_long: bool  # enough to be worth releasing the GIL
    held: tuple[Held, ...]
    array_calls: tuple[Program, ...]  # of one equation each
    needed: tuple[tuple[Any, ...], ...]  # the fields of each operand's `donation.Deadline`
    written: tuple[tuple[Any, ...], ...]  # and of each result's


class Loaded(Executable):
    def __init__(
        self,
        program: Program,
        output_types: Sequence[ArrayType],
        interface: Interface,
        main: int,
        library: Library,
    ) -> None:
        super().__init__(program, output_types)
        self.interface, self.library = interface, library
        self._places: tuple[Sequence[int], Sequence[int | None]] = (), [None] * len(output_types)
        self.attempt = entry.builtin(
            main,
            self.input_types,
            self.output_types,
            [np.require(held.value, requirements=["C", "A"]) for held in interface.held],
            interface.arena_bytes,
            interface.is_long,
            _dispatcher(list(map(_array_call, interface.array_calls))),
            keep=library,
        )

    def overwriting(
        self, operands: Sequence[Any], spare: Sequence[int]
    ) -> Sequence[Concrete] | None:
        if any(operands[i].type is not self.input_types[i] for i in spare):
            return None
        memory = [
            None if i is None else operands[i]._value.reshape(result.shape)
            for i, result in zip(self._hosts(tuple(spare)), self.output_types)
        ]
        return self.attempt(*operands, *memory)

    def _hosts(self, spare: Sequence[int]) -> Sequence[int | None]:
        """For each result, the operand to write it over. Call after call, it is the same."""
        before, places = self._places
        if spare != before:
            from funtensor.compiler.donation import Deadline, hosts

            needed = {i: Deadline(*self.interface.needed[i]) for i in spare}
            places = hosts(needed, [Deadline(*fields) for fields in self.interface.written])
            self._places = spare, places
        return places


def _at(address: int, type: ArrayType) -> NDArray:
    memory: Any = (ctypes.c_char * type.nbytes).from_address(address)
    return np.frombuffer(memory, type.dtype).reshape(type.shape)


def _array_call(program: Program) -> Callable[[int], None]:
    ((primitive, inputs, outputs, params, source),) = program.equations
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
