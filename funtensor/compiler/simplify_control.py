"""Simplifying loops and branches: their bodies, and what need not be inside them."""

from collections.abc import Sequence
from typing import Any

from funtensor.compiler.deferral import deferrable, with_tails, without_tails
from funtensor.compiler.simplify import Simplifier, rewrites
from funtensor.core.array import Array
from funtensor.core.concrete import Literal
from funtensor.core.ir import Atom, Equation, Program, Var
from funtensor.core.masks import chosen, cut, merged, rejected
from funtensor.primitives.control import (
    checkpoint,
    cond,
    invariant_equations,
    scan,
    while_loop,
)
from funtensor.primitives.shapes import stretched


@rewrites(checkpoint)
def _checkpoint(simplifier: Simplifier, *operands: Array, body: Program, delayed: bool) -> Any:
    if not delayed:
        return body(*operands)
    body = simplifier.inner(body, operands)
    tails = deferrable(body, rows=body.inputs)
    body, given = without_tails(body, tails), dict(zip(map(id, body.inputs), operands))
    results = simplifier.shared(checkpoint, operands, {"body": body, "delayed": True})
    return with_tails([given.get(id(y), x) for y, x in zip(body.outputs, results)], tails)


@rewrites(cond)
def _cond(
    simplifier: Simplifier,
    index: Array,
    *operands: Array,
    branches: Sequence[Program],
    one_by_one: bool,
) -> Any:
    if isinstance(index, Literal):
        return branches[int(index) if 0 <= int(index) < len(branches) else -1](*operands)
    simple = tuple([simplifier.inner(branch, operands) for branch in branches])
    return simplifier.shared(cond, [index, *operands], {"branches": simple, "one_by_one": False})


def _hoisted(
    body: Program, fixed: Sequence[Array]
) -> tuple[list[Var], list[Array], list[Equation]]:
    """Compute now what is the same at every turn: its variables, its values, and what is left."""
    early = invariant_equations(body, len(fixed))
    variables = [var for equation in early for var in equation.outputs]
    moved = set(map(id, early))
    values = Program(body.inputs[: len(fixed)], early, variables)(*fixed)
    return variables, values, [e for e in body.equations if id(e) not in moved]


def _unchanged(body: Program, consts: int, carries: int) -> list[bool]:
    return [old is new for old, new in zip(body.inputs[consts : consts + carries], body.outputs)]


def _as_consts(program: Program, consts: int, unchanged: Sequence[bool]) -> list[Var]:
    fixed, carry, rest = cut(program.inputs, consts, len(unchanged))
    return [*fixed, *chosen(carry, unchanged), *rejected(carry, unchanged), *rest]


@rewrites(while_loop)
def _while(
    simplifier: Simplifier, *operands: Array, test: Program, body: Program, consts: int
) -> Any:
    fixed, carry = cut(operands, consts)
    test, body = simplifier.inner(test, fixed), simplifier.inner(body, fixed)
    same = _unchanged(body, consts, len(carry))
    fixed = [*fixed, *chosen(carry, same)]
    test = test.rewired(_as_consts(test, consts, same))
    body = body.rewired(_as_consts(body, consts, same), rejected(body.outputs, same))

    test_vars, test_values, test_rest = _hoisted(test, fixed)
    body_vars, body_values, body_rest = _hoisted(body, fixed)
    test_inputs = [*test_vars, *[Var(x.type) for x in body_vars], *test.inputs]
    body_inputs = [*[Var(x.type) for x in test_vars], *body_vars, *body.inputs]
    fixed = [*test_values, *body_values, *fixed]
    params = {
        "test": Program(test_inputs, test_rest, test.outputs),
        "body": Program(body_inputs, body_rest, body.outputs),
        "consts": len(fixed),
    }
    results = simplifier.shared(while_loop, [*fixed, *rejected(carry, same)], params)
    return merged(same, chosen(carry, same), results)


@rewrites(scan)
def _scan(
    simplifier: Simplifier, *operands: Array, body: Program, consts: int, carries: int, **loop: Any
) -> Any:
    fixed, carry, xs = cut(operands, consts, carries)
    body = simplifier.inner(body, fixed, xs)
    tails = deferrable(body, *cut(body.inputs, consts, carries)[1:])
    body = without_tails(body, tails)

    same = _unchanged(body, consts, carries)
    fixed, moving = [*fixed, *chosen(carry, same)], rejected(carry, same)
    ys = body.outputs[carries:]
    body = body.rewired(
        _as_consts(body, consts, same), [*rejected(body.outputs[:carries], same), *ys]
    )
    variables, values, rest = _hoisted(body, fixed)
    inputs, fixed = [*variables, *body.inputs], [*values, *fixed]

    first: dict[int, Array] = {}  # a y that is given twice is stacked once
    steady = dict(zip(map(id, inputs), fixed))
    rows = dict(zip(map(id, inputs[len(fixed) + len(moving) :]), xs))

    def stacked(y: Atom, found: Array) -> Array:
        """A y that is a const or a row of xs need not come out of the loop."""
        if id(y) in steady:
            return stretched(steady[id(y)], found.shape)
        return rows[id(y)] if id(y) in rows else first.setdefault(id(y), found)

    params = {
        "body": Program(inputs, rest, body.outputs),
        "consts": len(fixed),
        "carries": len(moving),
    }
    moved, found = cut(simplifier.shared(scan, [*fixed, *moving, *xs], params | loop), len(moving))
    results = merged(same, chosen(carry, same), moved) + list(map(stacked, ys, found))
    return with_tails(results, tails)
