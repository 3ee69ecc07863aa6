"""Primitives that hold programs: their types and meaning, which is all that the compiler needs.

Transforming one means transforming its programs, so `funtensor.transforms` supplies the rules.
"""

from collections.abc import Sequence
from typing import Any

from funtensor.core.errors import located
from funtensor.core.ir import Equation, Program, Var
from funtensor.core.primitive import Builtin, Params, Rule
from funtensor.core.types import ArrayType


class HigherOrder(Builtin):
    """A primitive whose parameters hold traced code.

    It has three more rules. One application can mix values with tangents, so
    `split(tape, operands, **params)` computes the values now and records the rest on the tape.
    And `guard(active, *operands, **params)` applies it so that, unless `active` is true, it has
    no effect and surely ends. `transpose_onto(sums, cotangents, *operands, **params)` adds to the
    operands' cotangents so far, so that reading one element inside does not cost a whole array.
    """

    transpose_onto: Rule | None = None

    def __init__(self, name: str, result_type: Rule, **rules: Any) -> None:
        super().__init__(name, result_type, multiple_results=True, **rules)

    def can_remember(self, params: Params) -> bool:
        return False  # it would keep programs and their machine code alive

    def specialise(self, types: Sequence[ArrayType], result_type: Any, params: Params) -> Rule:
        return lambda *values: self.implementation(values, types, params)


def _require_same(name: str, found: Sequence[ArrayType], expected: Sequence[ArrayType]) -> None:
    if len(found) != len(expected) or not all(map(ArrayType.matches, found, expected)):
        raise located(TypeError, f"{name}: expected {list(expected)}, not {list(found)}")


def _applied(name: str, program: Program, types: Sequence[ArrayType]) -> list[ArrayType]:
    _require_same(name, types, program.input_types)
    return program.output_types


# call(*operands, body, backend): a jitted function, met by a transform outside any other jit.
call = HigherOrder("call", lambda *types, body, backend: _applied("call", body, types))

# checkpoint(*operands, body, delayed): a call whose derivative recomputes it. A `delayed` one is
# that recomputation, which the compiler must not share with the first run or move earlier.
checkpoint = HigherOrder(
    "checkpoint", lambda *types, body, delayed: _applied("checkpoint", body, types)
)

# custom(*operands, body, rule): a call whose JVP is `rule(primals, tangents)`.
custom = HigherOrder(
    "custom",
    lambda *types, body, rule: _applied("custom", body, types),
    expand=lambda *operands, body, rule: body(*operands),
)


def _scan_type(
    *types: ArrayType, body: Program, length: int, reverse: bool, consts: int, carries: int
) -> list[ArrayType]:
    split = consts + carries
    stacked = [t.with_shape((length, *t.shape)) for t in body.input_types[split:]]
    _require_same("scan", types, body.input_types[:split] + stacked)
    results = body.output_types
    _require_same("scan", results[:carries], types[consts:split])
    return results[:carries] + [t.with_shape((length, *t.shape)) for t in results[carries:]]


# scan(*consts, *carry, *xs, body, length, reverse, consts, carries) -> (*carry, *ys), where
# body is (*consts, *carry, *x) -> (*carry, *y), and the length is at least 1.
scan = HigherOrder("scan", _scan_type)


def _while_type(*types: ArrayType, test: Program, body: Program, consts: int) -> list[ArrayType]:
    _require_same("while", _applied("while", test, types), [ArrayType((), bool)])
    _require_same("while", _applied("while", body, types), types[consts:])
    return body.output_types


# while(*consts, *carry, test, body, consts) -> carry. Both programs take all the operands.
while_loop = HigherOrder("while", _while_type)

# advance(*consts, active, *carry, every, test, body, mapped) -> (active, *carry): one or more
# turns of a loop whose examples stop at different times. `every` is one turn for all of them;
# the compiler may instead run one example's `test` and `body` in each lane of a vector.
advance = HigherOrder(
    "advance",
    lambda *types, every, **example: _applied("advance", every, types),
    expand=lambda *operands, every, **example: every(*operands),
)


def _cond_type(
    index: ArrayType, *types: ArrayType, branches: Sequence[Program], one_by_one: bool
) -> list[ArrayType]:
    _require_same("cond", [index], [ArrayType((), "int64")])
    results = [_applied("cond", branch, types) for branch in branches]
    for other in results[1:]:
        _require_same("cond", other, results[0])
    return [ArrayType(t[0].shape, t[0].dtype, all(x.weak for x in t)) for t in zip(*results)]


# cond(index, *operands, branches, one_by_one). An index out of range takes the last branch. With
# `one_by_one`, vmap really branches for each example, and does not run both sides and select.
cond = HigherOrder("cond", _cond_type)


# mend(ok, result, *operands, direct): the result if `ok`, and otherwise `direct(*operands)`. Only
# the compiler writes it, for a way out so seldom taken that it is not compiled until it is.
mend = HigherOrder("mend", lambda ok, result, *types, direct: _applied("mend", direct, types))


def _may_run_early(equation: Equation) -> bool:
    """Whether it surely ends, and has no effect, and calls none of the user's code."""
    primitive, inner = equation.primitive, (e for p in equation.programs() for e in p.equations)
    harmless = isinstance(primitive, Builtin) and not primitive.effectful
    return harmless and primitive is not while_loop and all(map(_may_run_early, inner))


def invariant_equations(body: Program, consts: int) -> list[Equation]:
    """Those of a loop's body that depend only on its first inputs, and may run before the loop."""
    invariant, found = set(body.inputs[:consts]), []
    for equation in body.equations:
        steady = all(x in invariant for x in equation.inputs if isinstance(x, Var))
        if steady and _may_run_early(equation):
            invariant.update(equation.outputs)
            found.append(equation)
    return found
