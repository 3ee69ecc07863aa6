"""From a block of steps to launches, of which there should be few.

Steps on the same rows are one kernel, with a few rows for each block. Small steps in a row, and
small loops, are one kernel of one block. Any other step has a grid to itself.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from funtensor.compiler import tuning
from funtensor.compiler.copies import drop_copies
from funtensor.compiler.expressions import ZERO, Graph
from funtensor.compiler.grid.products import lowered_product
from funtensor.compiler.grid.residence import keep_near
from funtensor.compiler.grid.shapes import in_blocks, in_grid
from funtensor.compiler.grid.sharing import by_grain, inner_axes, useful_threads
from funtensor.compiler.grid.steps import Kernel, Merge, Product, Report, flattened, leaves
from funtensor.compiler.grouping import rows_never_meet, runs_on_same_rows
from funtensor.compiler.merging import Hazards, drop_dead_stores, merge_nests
from funtensor.compiler.steps import (
    ArrayCall,
    Block,
    Group,
    Loop,
    Matmul,
    Nest,
    Sort,
    Step,
    Store,
    Tileable,
)
from funtensor.primitives.checks import check
from funtensor.primitives.elementwise import add


@dataclass(frozen=True)
class Planner:
    """Called on a lowered block, it turns the steps into launches.

    Args:
        hopeful: A result that needs mending is reported like a failed check, and not waited for.
        steady: A contraction adds in an order that depends on nothing around it, so that two
            programs that both compute it get the same bits.
    """

    hopeful: bool = True
    steady: bool = False

    def __call__(self, graph: Graph, block: Block) -> None:
        self.prepare(graph, block)
        self.gather(graph, block)

    def prepare(self, graph: Graph, block: Block) -> None:
        drop_copies(block)
        block.steps = [new for step in block.steps for new in self.for_threads(graph, step)]
        merge_nests(graph, block, on_cpu=False)
        drop_dead_stores(block)
        for step in block.steps:
            if isinstance(step, Tileable):
                step.row = 0 if _has_rows(step) and not self.stands_alone(step) else None
            for inner in step.blocks():
                self.prepare(graph, inner)

    def for_threads(self, graph: Graph, step: Step) -> Sequence[Step]:
        if isinstance(step, Matmul):
            return [lowered_product(graph, step)]
        if isinstance(step, Sort):
            return _merges(step)
        if isinstance(step, ArrayCall) and step.unless is not None:
            return [Report(step) if self.hopeful or step.equation.primitive is check else step]
        return [step]

    def stands_alone(self, step: Step) -> bool:
        if isinstance(step, Nest):
            return self.steady and any(store.factor for store in step.stores)
        return isinstance(step, ArrayCall | Product)

    def fits_one_block(self, step: Step) -> bool:
        """In a loop, a step may be larger if others are smaller: each would cost a launch."""
        inside, work = list(flattened([step])), [x.work for x in leaves([step])]
        is_short = len(inside) <= tuning.LOOP_STEPS and not any(map(self.stands_alone, inside))
        return is_short and sum(work) <= tuning.BLOCK_WORK * len(work)

    def gather(self, graph: Graph, block: Block) -> None:
        found = [x for run in runs_on_same_rows(block.steps) for x in self.cut(graph, block, run)]
        block.steps = list(_small_together(found))
        uses = [{x.buffer.root for x in step.accesses()} for step in block.steps]
        users = Counter(buffer for buffers in uses for buffer in buffers)
        private = {buffer for buffer, n in users.items() if n == 1 and block.may_move(buffer)}
        for step in block.steps:
            if isinstance(step, Kernel) and len(list(flattened(step.steps))) > 1:
                keep_near(step, private)

    def cut(self, graph: Graph, block: Block, run: list[Step]) -> Iterator[tuple[Step, bool]]:
        """What a run of steps becomes, and whether each is small, and so not yet a kernel."""
        first = run[0]
        if isinstance(first, Loop) and _goes_by_rows(first):
            # One group, so that no buffers share memory: blocks do not keep in step.
            body = leaves([first])
            first.body.steps = [Group(body, body[0].rows)]
            yield in_blocks([first], by_rows=True), False
        elif isinstance(first, Loop) and _is_scalar(first) and self.fits_one_block(first):
            yield in_blocks([first]), False  # of one thread, whose state is in registers
        elif all(map(self.fits_one_block, run)):
            yield from ((step, True) for step in run)
        elif len(run) > 1:
            yield from ((in_blocks(steps, by_rows=True), False) for steps in _pieces(run))
        elif isinstance(first, Tileable):
            kernel, finishing = in_grid(graph, block, first)
            yield kernel, False
            yield from self.cut(graph, block, [finishing]) if finishing else ()
        else:
            for inner in first.blocks():
                self.gather(graph, inner)
            if isinstance(first, Loop) and first.turns is not None:
                yield _counted(graph, first), True
            yield first, False


def _small_together(found: Sequence[tuple[Step, bool]]) -> Iterator[Step]:
    """Small steps wait until something needs them, and then are one kernel."""
    waiting: list[Step] = []
    hazards = Hazards()
    for step, is_small in found:
        if is_small:
            waiting.append(step)
            hazards.record(step, 0)
            continue
        if hazards.before(step):
            yield from map(in_blocks, _pieces(waiting))
            waiting, hazards = [], Hazards()
        yield step
    yield from map(in_blocks, _pieces(waiting))


def _pieces(steps: list[Step]) -> list[list[Step]]:
    most = tuning.STEPS_PER_FUNCTION
    return [steps[start : start + most] for start in range(0, len(steps), most)]


def _merges(step: Sort) -> list[Step]:
    """Back and forth between two copies, so as to end in the first."""
    widths = [1, tuning.SERIAL]
    while widths[-1] < step.extents[1]:
        widths.append(widths[-1] * tuning.MERGED_RUNS)
    passes: list[Step] = []
    sources = step.sources
    for left, (width, wider) in zip(range(len(widths) - 2, -1, -1), itertools.pairwise(widths)):
        order, keys = step.targets[left % 2], step.targets[2 + left % 2]
        ways = min(wider // width, -(-step.extents[1] // width))
        passes.append(Merge(step.extents, sources, [order, keys][: 1 + (left > 0)], width, ways))
        sources = [keys, order]
    return passes


def _has_rows(step: Tileable) -> bool:
    """Whether it runs well with whole rows of its first axis in each block."""
    if not step.extents:
        return False
    if isinstance(step, Nest):
        is_across = by_grain(step)[0] == 0 and math.prod(step.extents[1:]) > tuning.SERIAL
        if inner_axes(step) & 1 or is_across:
            return False
    rows = step.extents[0]
    return rows * tuning.THREADS >= tuning.FULL_THREADS or step.work <= rows * tuning.ROW_WORK


def _is_scalar(loop: Loop) -> bool:
    return not any(step.extents for step in leaves([loop]))


def _goes_by_rows(loop: Loop) -> bool:
    is_wide = any(useful_threads(step) > tuning.THREADS for step in leaves([loop]))
    return is_wide and loop.turns is not None and rows_never_meet(loop.body.steps)


def _counted(graph: Graph, loop: Loop) -> Nest:
    """Make a loop that the host runs keep its own count, so that every turn is the same launches.

    Returns what starts the count.
    """
    assert loop.turns is not None
    counter, turns = loop.control, loop.turns
    start, step = (graph.constant(x, counter.dtype) for x in (turns.start, turns.step))
    following = graph.apply(add, counter.dtype, graph.load(counter, ZERO), step)
    loop.body.steps.append(in_blocks([Nest((), [Store(counter, ZERO, following)])]))
    return Nest((), [Store(counter, ZERO, start)])
