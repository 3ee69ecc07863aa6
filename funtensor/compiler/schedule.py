"""The passes in order: from a simplified program to groups of kernels over planned memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from funtensor.compiler.copies import drop_copies
from funtensor.compiler.expressions import Graph
from funtensor.compiler.fusion import Fusion
from funtensor.compiler.grouping import group_steps
from funtensor.compiler.layouts import relay_operands
from funtensor.compiler.lowering.dispatch import lower
from funtensor.compiler.memory import Memory
from funtensor.compiler.merging import drop_dead_stores, merge_nests
from funtensor.compiler.narrowing import narrowed
from funtensor.compiler.stacking import stack_by_tiles
from funtensor.compiler.steps import Block, External, Group, Step
from funtensor.compiler.values import View
from funtensor.core.ir import Program


@dataclass
class Schedule:
    inputs: list[External]
    outputs: list[External]
    block: Block
    memory: Memory

    def steps(self) -> Iterator[Step]:
        """Every step, those inside groups and bodies too."""
        pending: list[Step] = self.block.steps[::-1]
        while pending:
            step = pending.pop()
            yield step
            inner = [s for block in step.blocks() for s in block.steps]
            pending += reversed(step.steps if isinstance(step, Group) else inner)


def schedule(program: Program, optimise: Callable[[Graph, Block], None] | None = None) -> Schedule:
    """`optimise` makes the lowered block ready for its target, which is by default the CPU."""
    graph = Graph()
    inputs = [External(t.size, t.dtype) for t in program.input_types]
    outputs = [External(t.size, t.dtype) for t in program.output_types]
    fusion = Fusion(graph, narrowed(program), in_loop=False)
    views = [View(graph, buffer, var.shape) for buffer, var in zip(inputs, program.inputs)]
    fusion.place(outputs, lower(fusion, views))
    (optimise or _optimise)(graph, fusion.block)
    return Schedule(inputs, outputs, fusion.block, Memory(fusion.block))


def _optimise(graph: Graph, block: Block, around: Step | None = None) -> None:
    drop_copies(block)
    merge_nests(graph, block)
    drop_dead_stores(block)
    relay_operands(graph, block)
    group_steps(graph, block, around)
    for step in block.steps:
        for inner in step.blocks():
            _optimise(graph, inner, step)
    stack_by_tiles(block)
