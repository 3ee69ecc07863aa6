"""The frame: the one argument of every kernel, which holds all that differs from call to call.

So a graph of launches is recorded once, and a call only writes a few addresses.
"""

from funtensor.compiler.expressions import Buffer
from funtensor.compiler.grid.steps import Report, flattened
from funtensor.compiler.schedule import Schedule
from funtensor.compiler.steps import External, Part

# Its first words. The addresses of the operands, the results and the held arrays follow, and then
# room for the operands of a failed check. STATUS is 0, or that check's number from 1, or STOPPED.
STATUS, ARENA, FIRST_BUFFER = range(3)
STOPPED = -1
_ALIGNMENT = 16  # bytes


class Layout:
    def __init__(self, schedule: Schedule) -> None:
        steps = list(flattened(schedule.block.steps))
        used = (
            _outermost(x.buffer) for step in steps if not step.blocks() for x in step.accesses()
        )
        held = [b for b in used if isinstance(b, External) and b.held is not None]
        self.externals = list(dict.fromkeys([*schedule.inputs, *schedule.outputs, *held]))
        self.slots = {buffer: FIRST_BUFFER + i for i, buffer in enumerate(self.externals)}
        self.offsets, self.arena_bytes = schedule.memory.offsets, schedule.memory.shared_bytes
        self.reports = [step for step in steps if isinstance(step, Report)]
        self.numbers = {report: number for number, report in enumerate(self.reports, 1)}
        self._record = _aligned(8 * (FIRST_BUFFER + len(self.externals)))
        self.nbytes = max((self._ends(report)[-1] for report in self.reports), default=self._record)

    def _ends(self, report: Report) -> list[int]:
        ends = [self._record]
        for buffer in report.evidence:
            ends.append(_aligned(ends[-1] + buffer.nbytes))
        return ends

    def evidence(self, report: Report) -> list[tuple[Buffer, int]]:
        """Each buffer that a report keeps, and at which byte of the frame."""
        return list(zip(report.evidence, self._ends(report)))


def _aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


def _outermost(buffer: Buffer) -> Buffer:
    buffer = buffer.root
    return _outermost(buffer.whole) if isinstance(buffer, Part) else buffer
