"""Finding the results that are an operand with only a part changed, so that they cost that part."""

from collections.abc import Sequence
from typing import NamedTuple

from funtensor.core.ir import Equation, Program, Var, cached_by_program
from funtensor.primitives.control import call, checkpoint, cond, scan, while_loop
from funtensor.primitives.dynamic import dynamic_update_slice
from funtensor.primitives.indexing import scatter
from funtensor.primitives.shapes import transpose
from funtensor.primitives.slicing import update_slice

UPDATES = (scatter, update_slice, dynamic_update_slice)


class Chain(NamedTuple):
    """The updates that lead from an input of a program to one of its outputs."""

    input: int
    links: Sequence[tuple[Equation, int]]  # each equation, and which of its results goes on


@cached_by_program
def chains(program: Program) -> list[Chain | None]:
    """For each output, its chain if it has one. That of an input which is passed on is empty."""
    places = {var: j for j, var in enumerate(program.inputs)}
    definitions = {var: (e, k) for e in program.equations for k, var in enumerate(e.outputs)}

    def chain(atom: object, axes: list[int]) -> Chain | None:
        links = []
        while isinstance(atom, Var) and atom in definitions:
            equation, k = definitions[atom]
            if equation.primitive is transpose:
                atom, axes = equation.inputs[0], [equation.params["axes"][axis] for axis in axes]
            elif (j := _updated_operand(equation, k)) is not None:
                atom = equation.inputs[j]
                links.append((equation, k))
            else:
                return None
        return (
            Chain(places[atom], links) if isinstance(atom, Var) and axes == sorted(axes) else None
        )

    return [chain(atom, list(range(atom.ndim))) for atom in program.outputs]


def updated_input(programs: Sequence[Program], k: int) -> int | None:
    """The input from which every one of the programs has a chain to its output `k`."""
    found = {chain and chain.input for chain in (chains(program)[k] for program in programs)}
    return found.pop() if len(found) == 1 else None


def _updated_operand(equation: Equation, k: int) -> int | None:
    primitive, params = equation.primitive, equation.params
    if primitive in UPDATES:
        return 0
    if primitive is while_loop:
        return int(params["consts"] + k)
    if primitive not in (scan, cond, call, checkpoint):
        return None
    j = updated_input(list(equation.programs()), k)
    if primitive is scan:
        return j if k < params["carries"] and j == params["consts"] + k else None
    return None if j is None else j + (primitive is cond)


def reads_first(program: Program) -> Program:
    """Put off each update until it is needed: a later read of the old value would cost a copy."""
    equations: list[Equation] = []
    waiting: list[Equation] = []
    promised: set[Var] = set()
    for equation in program.equations:
        needs = any(isinstance(x, Var) and x in promised for x in equation.inputs)
        if equation.primitive in UPDATES or (needs and equation.primitive is transpose):
            waiting.append(equation)
            promised.update(equation.outputs)
            continue
        if needs:
            equations += waiting
            waiting, promised = [], set()
        equations.append(equation)
    return Program(program.inputs, equations + waiting, program.outputs)
