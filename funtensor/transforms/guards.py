"""Running code for an example that should not be running it.

Under vmap, both sides of a `cond` run for every example, and a `while_loop` runs until the last
example is done. A guard makes that harmless: for an inactive example no check fails, no effect
happens and no loop goes on. It is applied to one example's program, before batching.
"""

from collections.abc import Sequence
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.ir import Equation, Program, Var, cached_by_program
from funtensor.core.primitive import Params, Primitive
from funtensor.core.trace import Trace, under
from funtensor.core.types import ArrayType
from funtensor.primitives.checks import check
from funtensor.primitives.control import HigherOrder, cond, while_loop
from funtensor.primitives.dynamic import dynamic_slice, dynamic_update_slice
from funtensor.primitives.elementwise import converted, like, select
from funtensor.primitives.indexing import scatter
from funtensor.primitives.shapes import zeros
from funtensor.primitives.slicing import take_slice, update_slice
from funtensor.transforms.programs import traced

FLAG = ArrayType((), dtypes.bool_)


class Guard(Trace):
    """Has no tracers of its own; it only changes the primitives that could do harm."""

    def __init__(self, active: Array) -> None:
        super().__init__("vmap")
        self.active = active

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        with under(self.parent):
            if primitive is check:
                return check.bind([operands[0] | ~self.active, *operands[1:]], params)
            if isinstance(primitive, HigherOrder) and primitive.guard is not None:
                return primitive.guard(self.active, *operands, **params)
            if not primitive.effectful:
                return self.parent.apply(primitive, operands, params)
            types = [x.type for x in operands]
            act = traced(lambda *xs: primitive.bind(xs, params), types)
            skip = traced(lambda *xs: [zeros(t) for t in act.output_types], types)
            index = converted(self.active, dtypes.int64)
            results = cond.bind([index, *operands], {"branches": (skip, act), "one_by_one": True})
            return results if primitive.multiple_results else results[0]


@cached_by_program
def guarded(program: Program) -> Program:
    """`(active, *inputs) -> outputs`, which mean nothing unless `active`."""

    def run(active: Array, *inputs: Array) -> list[Array]:
        with Guard(active):
            return program(*inputs)

    return traced(run, [FLAG, *program.input_types])


def _updates_in_place(body: Program, before: Var, after: object) -> list[Equation] | None:
    """The chain of updates that makes `after` of `before`, if that is all that it is."""
    definitions = {var: e for e in body.equations for var in e.outputs}
    chain = []
    while after is not before:
        equation = definitions.get(after) if isinstance(after, Var) else None
        if equation is not None and equation.primitive is while_loop:  # guarded, it does nothing
            after = equation.inputs[equation.params["consts"] + equation.outputs.index(after)]
        elif equation and equation.primitive in (scatter, update_slice, dynamic_update_slice):
            chain.append(equation)
            after = equation.inputs[0]
        else:
            return None
    return chain


def _only_if(
    active: Array, equation: Equation, x: Array, update: Array, *places: Array
) -> list[Array]:
    if equation.primitive is scatter:
        beyond = like(places[0], x.shape[equation.params["batch"]])
        return [x, update, select(active, places[0], beyond), *places[1:]]
    if equation.primitive is update_slice:
        old = take_slice(x, **equation.params)
    else:
        old = dynamic_slice(x, *places, sizes=update.shape)
    return [x, select(active, update, old), *places]


@cached_by_program
def guarded_step(body: Program, first: int, carries: int) -> Program:
    """Like `guarded`, but the first `carries` outputs are the inputs from `first` unless active.

    Where one is only updated in part, the updates are what is masked: selecting between the two
    whole arrays would make each turn cost as much as the array is long.
    """
    pairs = zip(body.inputs[first : first + carries], body.outputs)
    chains = [_updates_in_place(body, *pair) for pair in pairs]
    masked = {id(equation) for chain in chains for equation in chain or ()}

    def run(active: Array, *inputs: Array) -> list[Array]:
        def apply(equation: Equation, operands: list[Array]) -> list[Array]:
            if id(equation) in masked:
                operands = _only_if(active, equation, *operands)
            return equation.primitive.bind(operands, equation.params)

        with Guard(active):
            results = body.interpret(inputs, apply)
        for k, chain in enumerate(chains):
            if chain is None:
                results[k] = select(active, results[k], inputs[first + k])
        return results

    return traced(run, [FLAG, *body.input_types])
