"""Lowering of loops and branches. Each body becomes a block of its own.

A carry lives in one buffer of the block around the loop. The body reads it, and at its end
copies the new value back; `copies` then drops those copies that it can.
"""

from collections.abc import Sequence

from funtensor.compiler import tuning
from funtensor.compiler.expressions import ZERO, Buffer, Expr, Point
from funtensor.compiler.fusion import Fusion
from funtensor.compiler.lowering.dispatch import lower, lowers
from funtensor.compiler.narrowing import narrowed
from funtensor.compiler.steps import ArrayCall, Block, Branch, Loop, Part
from funtensor.compiler.updates import chains, reads_first
from funtensor.compiler.values import Value, View
from funtensor.core import dtypes
from funtensor.core.ir import Equation, Program
from funtensor.core.masks import cut
from funtensor.primitives import control


class _Body:
    def __init__(self, outer: Fusion, program: Program, repeats: bool) -> None:
        self.fusion = Fusion(
            outer.graph,
            reads_first(narrowed(program)),
            outer.in_loop or repeats,
            outer if repeats else None,
        )

    def part(self, whole: Buffer, size: int, counter: Buffer | None = None) -> Part:
        part = Part(size, whole, counter)
        self.fusion.block.owned.add(part)
        return part

    def carried(self, whole: View) -> tuple[View, Part]:
        """The value that a carry has on entry, and where its next value goes: the same memory."""
        before, after = self.part(whole.buffer, whole.size), self.part(whole.buffer, whole.size)
        before.unrolled, after.alias = whole.buffer.unrolled, before
        return View(whole.graph, before, whole.shape), after

    def row(self, xs: Value, counter: Buffer) -> Value:
        graph, shape = self.fusion.graph, xs.shape[1:]
        if isinstance(xs, View):
            return View(graph, self.part(xs.buffer, xs.size // xs.shape[0], counter), shape)
        turn = self.part(counter, 1)
        index = graph.clamped(graph.load(turn, ZERO), xs.shape[0] - 1)

        def element(point: Point) -> Expr:
            return xs.at((index, *point))

        return Value(shape, xs.dtype, element, [xs, View(graph, turn, ())], -tuning.LOAD_COST)

    def lowered(self, inputs: Sequence[Value], targets: Sequence[Buffer]) -> Block:
        self.fusion.place(targets, lower(self.fusion, inputs))
        return self.fusion.block


def _cheap(fusion: Fusion, values: Sequence[Value]) -> list[Value]:
    """Values for a loop to read at every turn."""
    return [fusion.in_memory(x) if x.cost > tuning.LOAD_COST or x.factors else x for x in values]


def _owned(fusion: Fusion, values: Sequence[Value]) -> list[View]:
    return [fusion.updatable(x)[0] for x in values]


@lowers(control.scan)
def _scan(
    fusion: Fusion,
    equation: Equation,
    *operands: Value,
    body: Program,
    length: int,
    reverse: bool,
    consts: int,
    carries: int,
) -> list[View]:
    fixed, carry, xs = cut(operands, consts, carries)
    fixed = _cheap(fusion, fixed)
    xs = [fusion.contiguous(x) if x.reads or x.cost > tuning.BROADCAST_COST else x for x in xs]
    state, counter = _owned(fusion, carry), fusion.fresh((), dtypes.int64).buffer
    ys = [fusion.fresh(var.shape, var.dtype) for var in equation.outputs[carries:]]
    inner = _Body(fusion, body, repeats=True)
    ends = [inner.carried(x) for x in state]
    inputs = [*fixed, *[before for before, _ in ends], *[inner.row(x, counter) for x in xs]]
    targets = [after for _, after in ends] + [
        inner.part(y.buffer, y.size // length, counter) for y in ys
    ]
    turns = range(length)[:: -1 if reverse else 1]
    fusion.block.steps.append(Loop(inner.lowered(inputs, targets), counter, turns=turns))
    return state + ys


@lowers(control.while_loop)
def _while(
    fusion: Fusion, equation: Equation, *operands: Value, test: Program, body: Program, consts: int
) -> list[View]:
    fixed = _cheap(fusion, operands[:consts])
    state, flag = _owned(fusion, operands[consts:]), fusion.fresh((), dtypes.bool_).buffer
    asking, doing = _Body(fusion, test, repeats=True), _Body(fusion, body, repeats=True)
    question = asking.lowered(
        [*fixed, *[asking.carried(x)[0] for x in state]], [asking.part(flag, 1)]
    )
    ends = [doing.carried(x) for x in state]
    turn = doing.lowered([*fixed, *[before for before, _ in ends]], [after for _, after in ends])
    fusion.block.steps.append(Loop(turn, flag, test=question))
    return state


def _passed_through(branches: Sequence[Program]) -> dict[int, int]:
    """Results that some branch leaves as an operand was, or nearly, and so can take its place."""
    found: dict[int, int] = {}
    for branch in branches:
        for k, (atom, chain) in enumerate(zip(branch.outputs, chains(branch))):
            if chain and atom.size > tuning.TINY_ARRAY and chain.input not in found.values():
                found.setdefault(k, chain.input)
    return found


def _one_of(
    fusion: Fusion,
    equation: Equation,
    index: Buffer | None,
    operands: Sequence[Value],
    branches: Sequence[Program],
) -> list[View]:
    sources = _passed_through(branches)
    values = [
        x if j in sources.values() else _cheap(fusion, [x])[0] for j, x in enumerate(operands)
    ]
    values = [
        fusion.copied(x)
        if any(x.reads & operands[j].reads and x.size < operands[j].size for j in sources.values())
        else x
        for x in values
    ]
    results = [
        fusion.updatable(values[sources[k]])[0]
        if k in sources
        else fusion.fresh(var.shape, var.dtype)
        for k, var in enumerate(equation.outputs)
    ]
    blocks = []
    for branch in branches:
        inner, inputs = _Body(fusion, branch, repeats=False), list(values)
        ends = [inner.carried(x) for x in results]
        for k, j in sources.items():
            inputs[j] = ends[k][0]
        blocks.append(inner.lowered(inputs, [after for _, after in ends]))
    fusion.block.steps.append(Branch(index, blocks))
    return results


@lowers(control.cond)
def _cond(
    fusion: Fusion,
    equation: Equation,
    index: Value,
    *operands: Value,
    branches: Sequence[Program],
    one_by_one: bool,
) -> list[View]:
    return _one_of(fusion, equation, fusion.contiguous(index).buffer, operands, branches)


@lowers(control.checkpoint)
def _checkpoint(
    fusion: Fusion, equation: Equation, *operands: Value, body: Program, delayed: bool
) -> list[View]:
    """A block of its own is neither merged with earlier work nor moved ahead of it."""
    return _one_of(fusion, equation, None, operands, [body])


@lowers(control.mend)
def _mend(
    fusion: Fusion, equation: Equation, ok: Value, result: Value, *operands: Value, direct: Program
) -> list[View]:
    flag, buffers = fusion.contiguous(ok).buffer, [fusion.contiguous(x).buffer for x in operands]
    target = fusion.updatable(result)[0]
    params = {"body": direct, "backend": "as written"}
    call = equation._replace(primitive=control.call, inputs=equation.inputs[2:], params=params)
    fusion.block.steps.append(ArrayCall(call, buffers, [target.buffer], unless=flag))
    return [target]
