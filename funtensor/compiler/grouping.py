"""Gathering steps that work on the same rows into groups, which `tiling` then cuts up.

Two steps can share a group if each row of the later one needs only the same row of the earlier.
"""

import heapq
import itertools
import math
from collections import defaultdict

from funtensor.compiler import tuning
from funtensor.compiler.expressions import Buffer, Graph, Index
from funtensor.compiler.merging import Hazards
from funtensor.compiler.steps import Block, Loop, Matmul, Nest, Step, Tileable
from funtensor.compiler.tiling import like_sized_runs, tiled

Rows = dict[Buffer, tuple[bool, bool]]  # for each buffer: is it written, is it used row by row


def group_steps(graph: Graph, block: Block, around: Step | None = None) -> None:
    """`around` is the step that the block belongs to."""
    steps = block.steps
    for step in steps:
        if isinstance(step, Nest):
            _choose_nest_rows(step)
        elif isinstance(step, Matmul):
            _choose_matmul_rows(step)
    uses = [_uses(step) for step in steps]
    if isinstance(around, Loop) and around.turns and rows_never_meet(steps):
        tileable = [step for step in steps if isinstance(step, Tileable)]
        work = sum(step.work for step in tileable)
        around.burst = min(len(around.turns), max(tuning.BURST_WORK // work, 1))
        local = {buffer for found in uses for buffer in found if block.may_move(buffer)}
        block.steps = tiled(graph, block, tileable, local, around.burst)
        return
    members = [run for times in _sharing(steps, uses) for run in _runs(steps, times)]
    homes: dict[Buffer, set[int | None]] = defaultdict(set)
    for number, times in enumerate(members):
        for buffer, (_, by_row) in (item for time in times for item in uses[time].items()):
            homes[buffer].add(number if by_row else None)
    private = {b for b, found in homes.items() if len(found) == 1 and None not in found}
    block.steps = []
    for times in members:
        tileable = [step for t in times if isinstance(step := steps[t], Tileable)]
        local = {b for t in times for b in uses[t] if b in private and block.may_move(b)}
        block.steps += tiled(graph, block, tileable, local) if tileable else [steps[times[0]]]


def runs_on_same_rows(steps: list[Step]) -> list[list[Step]]:
    """The steps in a good order, in runs that could each go a row at a time."""
    return [[steps[t] for t in times] for times in _sharing(steps, list(map(_uses, steps)))]


def _sharing(steps: list[Step], uses: list[Rows]) -> list[list[int]]:
    hazards = Hazards()
    needs: list[dict[int, bool]] = []  # the steps that each follows, and whether row by row
    for time, step in enumerate(steps):
        needs.append({t: _can_share(steps, uses, t, time) for t in hazards.before(step)})
        hazards.record(step, time)
    return _ordered(_components(needs, _levels(steps, needs, uses)), needs)


def _runs(steps: list[Step], times: list[int]) -> list[list[int]]:
    tileable = [step for t in times if isinstance(step := steps[t], Tileable)]
    cuts = like_sized_runs(tileable) if len(tileable) > 1 else []
    return [times[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(times)])]


def rows_never_meet(steps: list[Step]) -> bool:
    """Whether each row of all that is written depends on no other, at this turn or a later one."""
    rows = {step.rows if isinstance(step, Tileable) else 1 for step in steps}
    if len(rows) != 1 or rows == {1} or len(steps) > tuning.STEPS_PER_FUNCTION:
        return False
    uses = list(map(_uses, steps))
    written = {buffer for found in uses for buffer, (writes, _) in found.items() if writes}
    return all(by_row for found in uses for b, (_, by_row) in found.items() if b in written)


def _shares_evenly(rows: int) -> bool:
    return rows % tuning.CORES == 0 or rows >= 4 * tuning.CORES


def _choose_nest_rows(nest: Nest) -> None:
    """The first axis, as its neighbours will choose too; unless that would leave cores idle."""
    axes = [
        axis
        for axis in range(len(nest.extents))
        if all(store.at.stride(axis) or store.reduced >> axis & 1 for store in nest.stores)
        and not any(store.overlapping >> axis & 1 for store in nest.stores)
    ]
    if axes and nest.work >= 8 * tuning.PARALLEL_WORK:
        axes.sort(key=lambda axis: not _shares_evenly(nest.extents[axis]))
    nest.row = axes[0] if axes else None


def _choose_matmul_rows(step: Matmul) -> None:
    *stack, m, n, k = step.extents
    heavy, first = step.work >= 8 * tuning.PARALLEL_WORK, len(stack)
    # In a weight's gradient the terms are the examples: the rows of both operands.
    by_terms = all(x.at and abs(x.at.stride(first + 2)) > 1 for x in (step.left, step.right))
    is_small = math.prod(stack) * m * n <= tuning.SUMMED_RESULT
    even = [axis for axis, size in enumerate(stack) if _shares_evenly(size) or not heavy]
    if is_small and k > 256 * tuning.CHUNK_TERMS:  # or the sum of its blocks would drift
        step.row = first + 2
    elif even:
        step.row = even[0]
    elif (
        by_terms
        and k >= tuning.SUMMED_ROWS
        and ((is_small and k >= 2 * m) or k >= 8 * max(m, n) or step.left_is_copy)
    ):
        step.row = first + 2
    elif heavy and m < tuning.MATMUL_MIN_ROWS * tuning.CORES and n > m:
        step.row = first + 1
    else:
        step.row = first
    step.granule = step.granules[step.row]
    if heavy and not _shares_evenly(step.rows):
        step.granule = 1


def _uses(step: Step) -> Rows:
    found: Rows = {}
    for buffer, writes, index in step.accesses():
        written, by_row = found.get(buffer.root, (False, True))
        by_row = by_row and isinstance(step, Tileable) and stays_in_row(step, buffer, index)
        found[buffer.root] = written or writes, by_row
    return found


def stays_in_row(step: Tileable, buffer: Buffer, index: Index | None) -> bool:
    if index is None or step.row is None or step.row_stride(index) * step.rows != buffer.size:
        return False
    one_row = [step.granule if axis == step.row else n for axis, n in enumerate(step.extents)]
    low, high = index.span(one_row)
    return low >= 0 and high < step.row_stride(index)


def _can_share(steps: list[Step], uses: list[Rows], earlier: int, later: int) -> bool:
    a, b = steps[earlier], steps[later]
    if not (isinstance(a, Tileable) and isinstance(b, Tileable) and a.rows == b.rows > 1):
        return False
    pairs = [(uses[earlier][x], uses[later][x]) for x in uses[earlier].keys() & uses[later].keys()]
    return all(p[1] and q[1] for p, q in pairs if p[0] or q[0])


def _levels(steps: list[Step], needs: list[dict[int, bool]], uses: list[Rows]) -> list[int]:
    """Number the steps, so that one follows another of its level only if they can share."""
    levels: list[int] = []
    users: list[dict[int, bool]] = [{} for _ in steps]
    for time, earlier in enumerate(needs):
        levels.append(max((levels[t] + (not by_row) for t, by_row in earlier.items()), default=0))
        for t, by_row in earlier.items():
            users[t][time] = by_row
    # A step that makes more than it takes belongs with its users, not as early as can be.
    for time in reversed(range(len(steps))):
        if users[time] and all(users[time].values()):
            made = sum(b.nbytes for b, (written, _) in uses[time].items() if written)
            beside = [t for t in needs[time] if levels[t] == levels[time]]
            taken = {b for t in beside for b, (w, _) in uses[t].items() if w and b in uses[time]}
            if made >= sum(b.nbytes for b in taken):
                levels[time] = min(levels[t] for t in users[time])
    return levels


def _components(needs: list[dict[int, bool]], levels: list[int]) -> list[int]:
    """For each step, the first of the steps at its level that it is connected to."""
    leaders = list(range(len(needs)))

    def leader(time: int) -> int:
        while leaders[time] != time:
            leaders[time] = leaders[leaders[time]]
            time = leaders[time]
        return time

    for time, earlier in enumerate(needs):
        for t in earlier:
            if levels[t] == levels[time]:
                first, second = sorted((leader(t), leader(time)))
                leaders[second] = first
    return [leader(time) for time in range(len(needs))]


def _ordered(leaders: list[int], needs: list[dict[int, bool]]) -> list[list[int]]:
    """The groups, each after those it needs and otherwise in program order, to save memory."""
    members: dict[int, list[int]] = defaultdict(list)
    waiting: dict[int, set[int]] = defaultdict(set)
    followers: dict[int, set[int]] = defaultdict(set)
    for time, leader in enumerate(leaders):
        members[leader].append(time)
        for other in {leaders[t] for t in needs[time]} - {leader}:
            waiting[leader].add(other)
            followers[other].add(leader)
    ready, order = [leader for leader in members if not waiting[leader]], []
    while ready:
        leader = heapq.heappop(ready)
        order.append(members[leader])
        for other in followers[leader]:
            waiting[other].remove(leader)
            if not waiting[other]:
                heapq.heappush(ready, other)
    return order
