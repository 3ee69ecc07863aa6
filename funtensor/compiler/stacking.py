"""Letting each tile of a loop stack its rows by itself, so that no two cores write side by side.

A loop stacks its results as [turn, row], where one core's prefetching takes lines from the other
at every turn. [tile, turn, row] will do instead if the stack is read only by loops that are cut
into the same tiles, and by sums over all of its turns and rows, to which order is nothing.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator

from funtensor.compiler.expressions import Buffer, Index
from funtensor.compiler.grouping import stays_in_row
from funtensor.compiler.steps import Block, Group, Loop, Matmul, Nest, Part, Step, Tileable

Cut = tuple[int, int, int, int]  # turns, rows, tiles and their granule


def stack_by_tiles(block: Block) -> None:
    cuts: dict[Buffer, set[Cut | None]] = defaultdict(set)
    for buffer, cut in (use for step in block.steps for use in _uses_by_loop(step)):
        cuts[buffer].add(cut)
    stacks = {
        buffer: cut
        for buffer, (cut, *others) in cuts.items()
        if cut and not others and block.may_move(buffer)
    }
    kernels = [x for step in block.steps if isinstance(step, Group) for x in step.steps]
    while stacks and (spoiled := [x for step in kernels for x in _needed_in_order(step, stacks)]):
        for buffer in spoiled:
            stacks.pop(buffer, None)
    for buffer in stacks:
        buffer.by_tiles = True


def _uses_by_loop(step: Step) -> Iterator[tuple[Buffer, Cut | None]]:
    """The buffers of any step but a group; with its cut, if each tile keeps to its own rows."""
    if not (isinstance(step, Loop) and step.turns and step.burst > 1):
        yield from ((x.buffer.root, None) for x in step.accesses() if not isinstance(step, Group))
        return
    (group,) = step.body.steps
    assert isinstance(group, Group)
    cut = len(step.turns), group.rows, group.tiles, group.granule
    for kernel in group.steps:
        for buffer, _, index in kernel.accesses():
            part = buffer.root
            if isinstance(part, Part) and part in step.body.owned:
                is_stack = part.counter is not None and part.size * cut[0] == part.whole.size
                by_rows = is_stack and group.tiles > 1 and stays_in_row(kernel, part, index)
                yield part.whole.root, cut if by_rows else None
            else:
                yield part, None


def _needed_in_order(step: Tileable, stacks: dict[Buffer, Cut]) -> list[Buffer]:
    """The stacks that a step uses, unless it only sums over all the rows of all of them alike."""
    accesses = [(buffer.root, index) for buffer, _, index in step.accesses() if index is not None]
    used = [buffer for buffer, _ in accesses if buffer in stacks]
    if not used or not isinstance(step, Nest | Matmul):
        return used
    way, *others = {_rows_of(step, b, index, stacks[b]) for b, index in accesses if b in stacks}
    if way is None or others:
        return used
    axes = sum(1 << axis for axis, _ in way[1])
    indices = [index for buffer, index in accesses if buffer not in stacks]
    if isinstance(step, Nest):
        indices += [node.detail for node in step.nodes if node.kind == "position"]
        sums = all(store.reduced & axes == axes for store in step.stores)
    else:
        sums = axes == 1 << len(step.extents) - 1
    alone = not any(term.axes & axes for index in indices for term, _ in index.terms)
    return [] if sums and alone else used


def _rows_of(
    step: Tileable, buffer: Buffer, index: Index, cut: Cut
) -> tuple[Hashable, tuple[tuple[int, int], ...]] | None:
    """The cut, and the axes along which an index visits each row of a stack once, with strides."""
    width = buffer.size // (cut[0] * cut[1])
    within = index._replace(terms=tuple([pair for pair in index.terms if pair[1] < width]))
    across = sorted((stride, term.detail) for term, stride in index.terms if stride >= width)
    low, high = within.span(step.extents)
    if any(t.kind != "axis" for t, _ in index.terms) or low < 0 or high >= width:
        return None
    extents = [step.extents[axis] for _, axis in across]
    even = [width * math.prod(extents[:k]) for k in range(len(extents) + 1)]
    if [*[stride for stride, _ in across], buffer.size] != even:
        return None
    return cut, tuple([(axis, stride // width) for stride, axis in across])
