"""A trace that evaluates one first-order primitive at a time, with no compiler involved."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core.concrete import Concrete, NDArray
from funtensor.core.ir import Program
from funtensor.core.masks import cut
from funtensor.core.primitive import Params, Primitive
from funtensor.core.trace import Trace
from funtensor.core.types import ArrayType
from funtensor.primitives import control


class Stepping(Trace):
    """Runs calls, loops and branches in Python, and hands every other primitive to `step`."""

    def __init__(self) -> None:
        super().__init__("a check")

    def step(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> list[Any]:
        """The results as NumPy arrays."""
        run = primitive.prepare([x.type for x in operands], params)[1]
        found = run(*[x._value for x in operands])
        return list(found) if primitive.multiple_results else [found]

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        types = primitive.prepare([x.type for x in operands], params)[0]
        types = types if primitive.multiple_results else [types]
        with np.errstate(all="ignore"):
            values = self._values(primitive, operands, params)
        results = [Concrete(np.asarray(value), type) for value, type in zip(values, types)]
        return results if primitive.multiple_results else results[0]

    def _values(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> list[Any]:
        results: Sequence[Any]
        if primitive is control.scan:
            return _scan(operands, **params)
        if primitive is control.while_loop:
            consts, results = cut(operands, params["consts"])
            while params["test"](*consts, *results)[0]._value:
                results = params["body"](*consts, *results)
        elif primitive is control.cond:
            branches, index = params["branches"], int(operands[0]._value)
            results = branches[index if 0 <= index < len(branches) else -1](*operands[1:])
        elif primitive in (control.call, control.checkpoint):
            results = params["body"](*operands)
        elif isinstance(primitive, control.HigherOrder) and primitive.expand:
            results = primitive.expand(*operands, **params)
        else:
            return self.step(primitive, operands, params)
        return [x._value for x in results]


def _scan(
    operands: Sequence[Any], body: Program, length: int, reverse: bool, consts: int, carries: int
) -> list[NDArray]:
    fixed, carry, stacks = *cut(operands[: consts + carries], consts), operands[consts + carries :]
    order, rows = -1 if reverse else 1, []
    for i in range(length)[::order]:
        row = [
            Concrete(x._value[i, ...], ArrayType(x.shape[1:], x.dtype, x.type.weak)) for x in stacks
        ]
        carry, results = cut(body(*fixed, *carry, *row), carries)
        rows.append([np.asarray(y) for y in results])
    return [x._value for x in carry] + [np.stack(column[::order]) for column in zip(*rows)]
