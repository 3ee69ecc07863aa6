"""Primitives that hold programs: their types and meaning, which is all that the compiler needs.

Transforming one means transforming its programs, so `funtensor.transforms` supplies the rules.
"""

from collections.abc import Sequence
from typing import Any

from funtensor.core.errors import located
from funtensor.core.ir import Program
from funtensor.core.primitive import Builtin, Params, Rule
from funtensor.core.types import ArrayType


class HigherOrder(Builtin):
    """A primitive whose parameters hold traced code.

    One application can mix values with tangents, so it has one more rule:
    `split(tape, operands, **params)` computes the values now and records the rest on the tape.
    """

    split: Rule | None = None

    def __init__(self, name: str, result_type: Rule, **rules: Any) -> None:
        super().__init__(name, result_type, multiple_results=True, **rules)

    def can_remember(self, params: Params) -> bool:
        return False  # it would keep programs and their machine code alive

    def specialise(self, types: Sequence[ArrayType], result_type: Any, params: Params) -> Rule:
        return lambda *values: self.implementation(values, types, params)


def _applied(name: str, program: Program, types: Sequence[ArrayType]) -> list[ArrayType]:
    expected = program.input_types
    if len(types) != len(expected) or not all(map(ArrayType.matches, types, expected)):
        raise located(TypeError, f"{name}: the program takes {expected}, not {list(types)}")
    return program.output_types


# call(*operands, body, backend): a jitted function, met by a transform outside any other jit.
call = HigherOrder("call", lambda *types, body, backend: _applied("call", body, types))
