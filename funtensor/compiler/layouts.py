"""Copying operands that a large nest would read across the grain, so that it reads along it.

That pays for a small operand that is read many times, and for any that can be transposed in
registers a tile at a time.
"""

import math

from funtensor.compiler import tuning
from funtensor.compiler.expressions import AXES, ZERO, Buffer, Expr, Graph, in_order, of
from funtensor.compiler.steps import Block, Nest, Step, Store, rewritten
from funtensor.compiler.values import flat, substituted
from funtensor.compiler.vectors import plan_loops


def relay_operands(graph: Graph, block: Block) -> None:
    steps: list[Step] = []
    for step in block.steps:
        if isinstance(step, Nest) and len(step.extents) > 1 and step.work >= tuning.RELAY_WORK:
            steps += _relaid(graph, block, step)
        steps.append(step)
    block.steps = steps


def _axes(nest: Nest, load: Expr) -> list[int]:
    return [axis for axis in range(len(nest.extents)) if load.axes >> axis & 1]


def _relaid(graph: Graph, block: Block, nest: Nest) -> list[Nest]:
    """The copies to make first. The nest is changed to read them."""
    most = math.prod(nest.extents) // tuning.RELAY_READS
    loads = [
        load
        for load in in_order(nest.nodes)
        if load.kind == "load" and load.args and all(term.kind == "axis" for term in load.args)
    ]
    small = [
        x
        for x in loads
        if not x.axes & 1 and math.prod(nest.extents[k] for k in _axes(nest, x)) <= most
    ]
    last = len(nest.extents) - 1
    crossing = [
        x
        for x in loads
        if len(x.args) > last
        and nest.contiguous_axis(x.detail[1]) not in (None, last)
        and nest.extents[last] >= tuning.SQUARE
    ]
    is_strided = any(abs(step) > 1 for x in small for _, step in x.detail[1].terms)
    if nest.transposes or not (is_strided or crossing):
        return []
    rows = nest.extents[0], nest.extents[0]
    vector = max(
        plan_loops(nest, rows, tuning.TYPICAL_VECTOR_BYTES, small), key=lambda loop: loop.lanes
    )
    copies, replacements = [], {}
    for load in small + crossing * (vector.axis == last):
        source, index = load.detail
        if vector.lanes == 1 or abs(index.stride(vector.axis)) <= 1:
            continue
        axes = sorted(_axes(nest, load), key=lambda axis: axis == vector.axis)
        shape = tuple([nest.extents[axis] for axis in axes])
        buffer = Buffer(math.prod(shape), load.dtype)
        block.owned.add(buffer)
        own = tuple([of(AXES[k]) for k in range(len(axes))])
        point = [own[axes.index(a)] if a in axes else ZERO for a in range(len(nest.extents))]
        value = graph.load(source, substituted(index, tuple(point)))
        copies.append(Nest(shape, [Store(buffer, flat(own, shape), value)]))
        replacements[load] = graph.load(buffer, flat(tuple([of(AXES[a]) for a in axes]), shape))
    nest.replace(rewritten(graph, nest, replacements))
    return copies
