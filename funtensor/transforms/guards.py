"""Running code for an example that should not be running it.

Under vmap, both sides of a `cond` run for every example, and a `while_loop` runs until the last
example is done. A guard makes that harmless: for an inactive example no check fails, no effect
happens, no loop goes on and no derivative is spoiled. It is applied to one example's program,
before batching.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from funtensor.compiler.updates import UPDATES, chains, updated_input
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.ir import Equation, Program, cached_by_program
from funtensor.core.primitive import Params, Primitive
from funtensor.core.trace import Trace, under
from funtensor.core.types import ArrayType
from funtensor.primitives.checks import check
from funtensor.primitives.control import cond, scan, while_loop
from funtensor.primitives.dynamic import dynamic_slice
from funtensor.primitives.elementwise import converted, like, select
from funtensor.primitives.indexing import scatter
from funtensor.primitives.shapes import zeros
from funtensor.primitives.slicing import take_slice, update_slice
from funtensor.transforms.gates import gated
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
            if primitive.guard is not None:
                return primitive.guard(self.active, *operands, **params)
            if not primitive.effectful:
                operands = gated(self.active, operands) if primitive.spreads_nan else operands
                return self.parent.apply(primitive, operands, params)
            return skipped_unless(self.active, primitive, operands, params)


def skipped_unless(
    active: Array, primitive: Primitive, operands: Sequence[Array], params: Params
) -> Any:
    """Apply a primitive behind a real branch, which vmap takes for one example at a time."""
    types = [x.type for x in operands]
    act = traced(lambda *xs: primitive.bind(xs, params), types)
    skip = traced(lambda *xs: [zeros(t) for t in act.output_types], types)
    index = converted(active, dtypes.int64)
    results = cond.bind([index, *operands], {"branches": (skip, act), "one_by_one": True})
    return results if primitive.multiple_results else results[0]


@cached_by_program
def guarded(program: Program, kept: tuple[int, ...] = ()) -> Program:
    """`(active, *inputs) -> outputs`, which mean nothing unless `active`.

    But the `kept` outputs, each the end of a chain of updates, are then the inputs unchanged.
    """

    def run(active: Array, *inputs: Array) -> list[Array]:
        with Guard(active):
            return _masked(program, kept)(active, *inputs) if kept else program(*inputs)

    return traced(run, [FLAG, *program.input_types])


@cached_by_program
def _masked(program: Program, kept: tuple[int, ...]) -> Program:
    """With the updates on those chains masked. A `while` is left for the guard to stop."""
    results: dict[int, set[int]] = defaultdict(set)
    for chain in (chains(program)[k] for k in kept):
        for equation, k in chain.links if chain else ():
            results[id(equation)].add(k)

    def run(active: Array, *inputs: Array) -> list[Array]:
        def apply(equation: Equation, operands: list[Array]) -> list[Array]:
            primitive, params = equation.primitive, dict(equation.params)
            own = tuple(sorted(results.get(id(equation), ())))
            if own and primitive in UPDATES:
                operands = _only_if(active, equation, *operands)
            elif own and primitive is cond:
                params["branches"] = tuple([_masked(p, own) for p in params["branches"]])
                operands.insert(1, active)
            elif own and primitive is not while_loop:
                params["body"] = _masked(params["body"], own)
                params |= {"consts": params["consts"] + 1} if primitive is scan else {}
                operands.insert(0, active)
            return primitive.bind(operands, params)

        return program.interpret(inputs, apply)

    return traced(run, [FLAG, *program.input_types])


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
    kept = tuple([k for k in range(carries) if updated_input([body], k) == first + k])

    def run(active: Array, *inputs: Array) -> list[Array]:
        results = guarded(body, kept)(active, *inputs)
        for k in range(carries):
            if k not in kept:
                results[k] = select(active, results[k], inputs[first + k])
        return results

    return traced(run, [FLAG, *body.input_types])
