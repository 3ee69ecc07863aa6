"""A vmapped loop over a small state, run with one example in each lane of a vector.

The state stays in registers, and each vector stops as soon as its own examples are done.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.compiler import tuning
from funtensor.compiler.expressions import (
    AXES,
    ZERO,
    Buffer,
    Expr,
    Graph,
    Index,
    LaneLoop,
    of,
    reachable,
)
from funtensor.compiler.fusion import Fusion
from funtensor.compiler.lowering.dispatch import lower, lowers
from funtensor.compiler.steps import External, Nest, Store
from funtensor.compiler.values import Value, View
from funtensor.core.dtypes import bool_
from funtensor.core.ir import Equation, Program
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType, Shape


def as_scalars(turn: Program, consts: int) -> LaneLoop | None:
    """One example's `(*consts, *carry) -> (test, *carry)` as expressions, if it needs no memory."""
    if any(t.size > tuning.TINY_ARRAY for t in turn.output_types):
        return None
    graph = Graph()
    fusion = Fusion(graph, turn, in_loop=True)
    inputs: list[Buffer] = [External(t.size, t.dtype) for t in turn.input_types]
    outputs = [External(t.size, t.dtype) for t in turn.output_types]
    fusion.place(
        outputs, lower(fusion, [View(graph, b, x.shape) for b, x in zip(inputs, turn.inputs)])
    )
    stored: dict[tuple[Buffer, Index], Expr] = {}
    for nest in fusion.block.steps:
        if not isinstance(nest, Nest) or nest.extents:
            return None
        loads = [node for node in nest.nodes if node.kind == "load"]
        if any(x.args for x in loads) or any(s.combine or s.buffer.updated for s in nest.stores):
            return None
        known = {x: stored[x.detail] for x in loads if x.detail in stored}
        node, _ = graph.rewriter(nest.nodes, known)
        stored.update({(store.buffer, store.at): node(store.value) for store in nest.stores})

    test, *updates = (stored[b, Index(i)] for b in outputs for i in range(b.size))
    state = [graph.load(b, Index(i)) for b in inputs[consts:] for i in range(b.size)]
    nodes = reachable([test, *updates, *state])
    if len(nodes) > tuning.BLOCK_NODES or any(node.kind == "loop" for node in nodes):
        return None
    fixed = sorted((x for x in nodes - set(state) if x.kind == "load"), key=lambda x: x.serial)
    places = tuple([(inputs.index(x.detail[0]), x.detail[1].offset) for x in (*fixed, *state)])
    return LaneLoop(tuple(fixed), tuple(state), test, tuple(updates), places)


def _result_types(
    *types: ArrayType, loop: LaneLoop, mapped: Sequence[bool], size: int
) -> list[ArrayType]:
    return [ArrayType((size,), bool_), *types[len(mapped) :]]


# in_lanes(*consts, *carry, loop, mapped, size) -> (active, *carry): what `advance` becomes.
in_lanes = Builtin("in_lanes", _result_types, plan=lambda *_, **params: None, multiple_results=True)


def _points(shape: Shape) -> list[tuple[Index, ...]]:
    return list(itertools.product(*[map(Index, range(n)) for n in shape]))


@lowers(in_lanes)
def _in_lanes(
    fusion: Fusion,
    equation: Equation,
    *operands: Value,
    loop: LaneLoop,
    mapped: Sequence[bool],
    size: int,
) -> Any:
    graph, lane = fusion.graph, of(AXES[0]) if size > 1 else ZERO

    def element(operand: int, offset: int) -> Expr:
        x, has_batch = operands[operand], operand >= len(mapped) or mapped[operand]
        point = [Index(int(i)) for i in np.unravel_index(offset, x.shape[has_batch:])]
        return x.at((lane, *point) if has_batch else tuple(point))

    # It stops after so many turns, and the loop around it goes on, so that Ctrl-C is noticed.
    turns = max(tuning.LANE_WORK // (size * loop.cost), tuning.LANE_TURNS)
    run = graph.node(
        "loop", bool_, tuple([element(*place) for place in loop.places]), (loop, turns)
    )
    results = [fusion.fresh(var.shape, var.dtype) for var in equation.outputs]
    places = [(x, point) for x in results for point in _points(x.shape[1:])]
    stores = [
        Store(x.buffer, x.offset((lane, *point)), graph.node("pick", x.dtype, (run,), i))
        for i, (x, point) in enumerate(places)
    ]
    fusion.block.steps.append(Nest((size,) if size > 1 else (), stores))
    return results
