"""The trace that writes down what a function does, as a Program."""

import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import Literal, Snapshot
from funtensor.core.errors import user_source
from funtensor.core.ir import Atom, Equation, Program, Var
from funtensor.core.primitive import Params, Primitive
from funtensor.core.trace import Trace, Tracer
from funtensor.core.types import ArrayType


class Staged(Tracer):
    """A variable of the program that is being written."""

    __slots__ = ("variable",)

    def __init__(self, trace: Trace, var: Var) -> None:
        self.owner, self.variable, self.type = trace, var, var.type

    def _advice(self) -> str:
        return super()._advice() + " If it is a setting or a size, make it a static argument."


class Staging(Trace):
    """Records every primitive. Outside values that the function uses become extra inputs."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.staged = self.keeps_lines = True
        self.equations: list[Equation] = []
        self.captured: dict[Var, Array] = {}
        self._captures: dict[Hashable, Var] = {}

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        inputs = [self.atom(x) for x in operands]
        types = primitive.prepare([x.type for x in inputs], params)[0]
        outputs = [Var(t) for t in types] if primitive.multiple_results else [Var(types)]
        self.equations.append(Equation(primitive, inputs, outputs, params, user_source()))
        results = [Staged(self, var) for var in outputs]
        return results if primitive.multiple_results else results[0]

    def atom(self, x: Array) -> Atom:
        if isinstance(x, Staged) and x.owner is self:
            return x.variable
        if isinstance(x, Literal):
            return x
        if isinstance(x, Tracer) and not x.owner.alive:
            raise x.leaked()
        var = self._captures.get(id(x))
        if var is None and isinstance(x, Snapshot):
            var = self._equal_capture(x)
        if var is None:
            var = self._captures[id(x)] = Var(x.type)
            self.captured[var] = x
        return var

    def _equal_capture(self, x: Snapshot) -> Var | None:
        """Each use of a NumPy array makes a copy of it, and a loop must not keep them all."""
        if x.size <= 1:
            return None
        bits = x._value.reshape(-1).view(np.uint8)
        key = x.type, zlib.crc32(bits.data)
        var = self._captures.get(key)
        if var is None:
            var = self._captures[key] = self._captures[id(x)] = Var(x.type)
            self.captured[var] = x
            return var
        first = np.asarray(self.captured[var]).reshape(-1).view(np.uint8)
        return var if np.array_equal(first, bits) else None


def stage(
    function: Callable[..., Sequence[Array]],
    types: Sequence[ArrayType],
    name: str = "jit",
    control_flow: bool = False,
) -> tuple[Program, list[Array]]:
    """Trace a function from arrays to a list of arrays.

    Returns the program and the values that it captured, which are its first inputs.
    """
    inputs = [Var(t) for t in types]
    with Staging(name) as trace:
        trace.is_control_flow = control_flow
        outputs = [trace.atom(x) for x in function(*[Staged(trace, var) for var in inputs])]
    program = Program([*trace.captured, *inputs], trace.equations, outputs)
    return program, list(trace.captured.values())
