"""Which results could be written over which operands, if the caller gives those up."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from funtensor.compiler.expressions import Buffer
from funtensor.compiler.schedule import Schedule
from funtensor.compiler.steps import Group
from funtensor.core.dtypes import DType


class Deadline(NamedTuple):
    """An operand can hold a result of its kind whose `time` is later than its own."""

    kind: tuple[int, DType]
    time: int


def deadlines(schedule: Schedule) -> tuple[list[Deadline], list[Deadline]]:
    """When each operand is last needed, and when each result is first written.

    A call that raises must leave its operands whole, so they are needed while anything may fail.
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
    return (
        [
            Deadline((b.size, b.dtype), max(last_read.get(b, -1), last_failure))
            for b in schedule.inputs
        ],
        [Deadline((b.size, b.dtype), first_write.get(b, -1)) for b in schedule.outputs],
    )


def hosts(operands: dict[int, Deadline], results: Sequence[Deadline]) -> list[int | None]:
    """For each result, the one of those operands to write it over, if any."""
    free: dict[object, list[int]] = defaultdict(list)
    for i in sorted(operands, key=lambda i: -operands[i].time):
        free[operands[i].kind].append(i)
    found: list[int | None] = [None] * len(results)
    for k in sorted(range(len(results)), key=lambda k: results[k].time):
        waiting = free[results[k].kind]
        if waiting and operands[waiting[-1]].time < results[k].time:
            found[k] = waiting.pop()
    return found
