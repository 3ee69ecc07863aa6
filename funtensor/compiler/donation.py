"""Which results could be written over which operands, if the caller gives those up."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from funtensor.compiler.expressions import Buffer, Index, in_order
from funtensor.compiler.grouping import stays_in_row
from funtensor.compiler.schedule import Schedule
from funtensor.compiler.steps import External, Group, Nest
from funtensor.core.dtypes import DType


class Deadline(NamedTuple):
    """An operand can hold a result of its kind whose `time` is later than its own."""

    kind: tuple[int, DType]
    time: int
    replaces: Sequence[int] = ()  # or the result's time is the same, for these operands


def _replaced(group: Group) -> Iterator[tuple[Buffer, Buffer]]:
    """Pairs (read, written) where each element is last read at the point that first writes it."""
    reads: dict[Buffer, list[tuple[int, Index | None]]] = defaultdict(list)
    writers: dict[Buffer, list[int]] = defaultdict(list)
    for place, step in enumerate(group.steps):
        for buffer, writes, index in step.accesses():
            if writes:
                writers[buffer.root].append(place)
            else:
                reads[buffer.root].append((place, index))

    def by_row(place: int, buffer: Buffer, index: Index | None) -> bool:
        return group.tiles == 1 or stays_in_row(group.steps[place], buffer, index)

    for place, nest in enumerate(group.steps):
        if not isinstance(nest, Nest):
            continue
        loads = [node.detail for node in in_order(nest.nodes) if node.kind == "load"]
        for store in nest.stores:
            target = store.buffer.root
            is_whole = math.prod(nest.extents) == target.size > 1 and not store.at.computed_axes
            if not is_whole or store.combine or writers[target][:2].count(place) != 1:
                continue
            for source in [b.root for b, index in loads if index == store.at]:
                fits = all(
                    index == store.at
                    if other == place
                    else other < place
                    and by_row(other, source, index)
                    and by_row(place, target, store.at)
                    for other, index in reads[source]
                )
                external = isinstance(source, External) and isinstance(target, External)
                alike = (source.size, source.dtype) == (target.size, target.dtype)
                if fits and external and alike and writers[target][0] == place:
                    nest.overwrites = True
                    yield source, target


def deadlines(schedule: Schedule) -> tuple[list[Deadline], list[Deadline]]:
    """When each operand is last needed, and when each result is first written.

    A call that raises must leave its operands whole, so they are needed while anything may fail.
    This marks the nests that may then write over what they read.
    """
    last_read: dict[Buffer, int] = {}
    first_write: dict[Buffer, int] = {}
    last_failure = -1
    for time, step in enumerate(schedule.block.steps):
        last_failure = last_failure if isinstance(step, Group) else time
        for buffer, writes, _ in step.accesses():
            if writes:
                first_write.setdefault(buffer.root, time)
            else:
                last_read[buffer.root] = time
    needed = [
        Deadline((b.size, b.dtype), max(last_read.get(b, -1), last_failure))
        for b in schedule.inputs
    ]
    numbers = {buffer: i for i, buffer in enumerate(schedule.inputs)}
    replaces: dict[Buffer, list[int]] = defaultdict(list)
    for time, step in enumerate(schedule.block.steps):
        for source, target in _replaced(step) if isinstance(step, Group) else ():
            if source in numbers and needed[numbers[source]].time == first_write[target] == time:
                replaces[target].append(numbers[source])
    return needed, [
        Deadline((b.size, b.dtype), first_write.get(b, -1), replaces[b]) for b in schedule.outputs
    ]


def hosts(operands: dict[int, Deadline], results: Sequence[Deadline]) -> list[int | None]:
    """For each result, the one of those operands to write it over, if any."""
    found: list[int | None] = [None] * len(results)
    left = dict(operands)
    for k in sorted(range(len(results)), key=lambda k: len(results[k].replaces)):
        if (i := next((i for i in results[k].replaces if i in left), None)) is not None:
            found[k] = i
            del left[i]
    free: dict[object, list[int]] = defaultdict(list)
    for i in sorted(left, key=lambda i: -left[i].time):
        free[left[i].kind].append(i)
    for k in sorted(range(len(results)), key=lambda k: results[k].time):
        waiting = free[results[k].kind]
        if found[k] is None and waiting and operands[waiting[-1]].time < results[k].time:
            found[k] = waiting.pop()
    return found
