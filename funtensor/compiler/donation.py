"""Which results could be written over which operands, if the caller gives those up."""

from collections import defaultdict

from funtensor.compiler.expressions import Buffer
from funtensor.compiler.schedule import Schedule
from funtensor.compiler.steps import Group


def reusable_inputs(schedule: Schedule) -> list[list[int]]:
    """For each result, the operands that are last read before it is first written.

    A call that raises must leave its operands whole, so nothing after that write may fail.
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
    alike: dict[object, list[int]] = defaultdict(list)
    for i, buffer in enumerate(schedule.inputs):
        alike[buffer.size, buffer.dtype].append(i)
    return [
        [
            i
            for i in alike[result.size, result.dtype]
            if first_write.get(result, -1)
            > max(last_read.get(schedule.inputs[i], -1), last_failure)
        ]
        for result in schedule.outputs
    ]
