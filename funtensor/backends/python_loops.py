"""Control flow for the NumPy backend, as Python loops around the functions of the bodies."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from funtensor.core.concrete import NDArray
from funtensor.core.ir import Program
from funtensor.core.masks import cut
from funtensor.core.primitive import Primitive
from funtensor.core.types import ArrayType
from funtensor.primitives import control

Function = Callable[..., Sequence[NDArray]]


class Lower(Protocol):
    """Turns a body into a function, of arrays that `empty` can make."""

    def __call__(self, program: Program) -> Function: ...

    def empty(self, type: ArrayType) -> NDArray: ...


def _scan(
    lower: Lower, body: Program, length: int, reverse: bool, consts: int, carries: int
) -> Function:
    step = lower(body)

    def run(*operands: NDArray) -> list[NDArray]:
        fixed, carry, xs = cut(operands, consts, carries)
        ys = [lower.empty(t.with_shape((length, *t.shape))) for t in body.output_types[carries:]]
        for i in range(length)[:: -1 if reverse else 1]:
            carry, rows = cut(step(*fixed, *carry, *[x[i, ...] for x in xs]), carries)
            for y, row in zip(ys, rows):
                y[i] = row
        return [*carry, *ys]

    return run


def _while(lower: Lower, test: Program, body: Program, consts: int) -> Function:
    goes_on, step = lower(test), lower(body)

    def run(*operands: NDArray) -> Sequence[NDArray]:
        fixed, carry = cut(operands, consts)
        while goes_on(*fixed, *carry)[0]:
            carry = step(*fixed, *carry)
        return carry

    return run


def _cond(lower: Lower, branches: Sequence[Program], one_by_one: bool) -> Function:
    functions = [lower(branch) for branch in branches]
    return lambda i, *operands: functions[int(i) if 0 <= int(i) < len(functions) else -1](*operands)


def _mend(lower: Lower, direct: Program) -> Function:
    return lambda ok, result, *operands: [result] if ok else lower(direct)(*operands)


CONTROL_FLOW: dict[Primitive, Callable[..., Any]] = {
    control.scan: _scan,
    control.while_loop: _while,
    control.cond: _cond,
    control.mend: _mend,
    control.checkpoint: lambda lower, body, delayed: lower(body),
}
