"""An array held by an equation, for the rare program that has no operand to receive it by."""

from collections.abc import Sequence

from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.errors import located
from funtensor.core.ir import Equation, Program
from funtensor.core.primitive import Params
from funtensor.core.trace import Tracer
from funtensor.core.types import ArrayType
from funtensor.primitives.control import HigherOrder


class Held:
    """Makes an array hashable, by identity."""

    def __init__(self, value: NDArray, type: ArrayType) -> None:
        self.value, self.type = value, type

    def __repr__(self) -> str:
        return repr(self.type)


def _value(values: Sequence[NDArray], types: Sequence[ArrayType], params: Params) -> list[NDArray]:
    return [params["held"].value]


constant = HigherOrder("constant", lambda held: [held.type], implementation=_value)


def with_constants(program: Program, values: Sequence[Array]) -> Program:
    """The program with its first inputs fixed."""
    equations = []
    for var, x in zip(program.inputs, values):
        if isinstance(x, Tracer):
            raise located(
                TypeError,
                f"a derivative or batching rule uses a {x.type} traced by {x.owner.name} that is "
                "not among its arguments. Pass it to the function as an argument.",
            )
        held = Held(x._contents("a constant"), x.type)
        equations.append(Equation(constant, [], [var], {"held": held}, None))
    return Program(program.inputs[len(values) :], [*equations, *program.equations], program.outputs)
