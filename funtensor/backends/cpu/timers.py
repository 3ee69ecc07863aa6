"""A driver that also notes when each kernel starts and ends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from funtensor.backends.cpu import threads
from funtensor.backends.cpu.addresses import Addresses
from funtensor.backends.cpu.driver import Driver
from funtensor.backends.llvm.code import Code, Value
from funtensor.compiler.schedule import Schedule
from funtensor.compiler.steps import External, Step
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import int32, int64

EVENTS = 100_000  # that each thread logs in one call; any more are only added to the totals


def _now(code: Code) -> Value:
    """In nanoseconds."""
    moment = code.variable(int64, 2)
    code.call("clock_gettime", int32, code.constant(time.CLOCK_MONOTONIC, int32), moment)
    return code.load(moment, int64) * 10**9 + code.load(code.offset(moment, 1, int64), int64)


class TimedDriver(Driver):
    """Each thread writes to a row of its own: a count, totals for each step, and then events."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.steps = schedule, list(schedule.steps())
        self._numbers = {step: i for i, step in enumerate(self.steps)}
        self._log = 1 + 2 * len(self.steps)
        self._rows = np.zeros((threads.THREADS, self._log + 3 * (EVENTS + 1)), np.int64)
        self._buffer = External(self._rows.size, int64, self._rows)
        self._inside = False
        super().__init__(schedule)

    def reset(self) -> None:
        self._rows[:, : self._log] = 0

    def totals(self) -> NDArray:
        """[thread, step, (nanoseconds, entries)]"""
        return self._rows[:, 1 : self._log].reshape(len(self._rows), -1, 2).copy()

    def events(self) -> list[NDArray]:
        """For each thread, [event, (step, start, end)]."""
        return [row[self._log :].reshape(-1, 3)[: row[0]].copy() for row in self._rows]

    @contextmanager
    def around(self, body: Addresses, step: Step) -> Iterator[None]:
        if self._inside:  # a loop of scalars, where the clock would cost more than a turn
            yield
            return
        code, number = body.code, self._numbers[step]
        start, self._inside = _now(code), True
        yield
        end, self._inside = _now(code), False
        row = code.offset(body.address(self._buffer), body.thread * self._rows.shape[1], int64)
        for slot, amount in enumerate((end - start, 1), 1 + 2 * number):
            total = code.offset(row, slot, int64)
            code.store(total, code.load(total, int64) + amount)
        count = code.load(row, int64)
        for slot, value in enumerate(code.matched(number, start, end), self._log):
            code.store(code.offset(row, 3 * count + slot, int64), value)
        code.store(row, code.select(count < EVENTS, count + 1, count))
