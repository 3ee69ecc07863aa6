"""Where the time of a compiled function goes."""

import json
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import Schedule
from funtensor.compiler.steps import Block, Group, Loop, Step
from funtensor.core.concrete import Concrete, NDArray
from funtensor.core.errors import located
from funtensor.core.trace import EVALUATION, current
from funtensor.debug.kernels import Kernel, Survey
from funtensor.debug.text import places, shortened, table
from funtensor.storage.atomic import PathLike, replacing
from funtensor.transforms.boundary import require_callable
from funtensor.transforms.collectives import reach_other_ranks
from funtensor.transforms.jit import call_of

_SECONDS, _MOST_CALLS = 0.2, 50  # spent on calls after the first
_CALLS_TOGETHER = 5  # instead, of a function that other ranks take part in
_SHOWN = 25  # rows


class Timing(NamedTuple):
    """One kernel in one call of the function."""

    kernel: Kernel
    seconds: float  # on the thread that spent longest in it
    runs: int

    @property
    def gflops(self) -> float:
        return self.kernel.flops * self.runs / self.seconds / 1e9

    @property
    def gigabytes_per_second(self) -> float:
        return self.kernel.bytes * self.runs / self.seconds / 1e9


class Profile:
    """What `profile` measured. Printing it shows the slowest kernels.

    Attributes:
        seconds: The median time of a call, with the timers in it.
        timings: Every kernel that ran, slowest first.
    """

    def __init__(
        self, seconds: float, timings: dict[int, Timing], events: Sequence[NDArray]
    ) -> None:
        self.seconds, self._by_step, self._events = seconds, timings, events
        self.timings = sorted(timings.values(), key=lambda timing: -timing.seconds)

    def table(self, rows: int | None = None) -> str:
        """The slowest kernels, or all of them."""
        total, shown = sum(timing.seconds for timing in self.timings), self.timings[:rows]
        cells = [
            (
                f"{t.seconds * 1e3:.3f}",
                f"{100 * t.seconds / total:.1f}",
                str(t.runs),
                f"{t.gflops:.1f}" if t.kernel.flops else "",
                f"{t.gigabytes_per_second:.1f}" if t.kernel.bytes else "",
                shortened(str(t.kernel), 48),
                places(t.kernel.sources),
            )
            for t in shown
        ]
        if rest := self.timings[len(shown) :]:
            spent = sum(timing.seconds for timing in rest)
            share = f"{100 * spent / total:.1f}"
            cells.append((f"{spent * 1e3:.3f}", share, "", "", "", f"{len(rest)} more", ""))
        header = "ms", "%", "runs", "GFLOP/s", "GB/s", "kernel", "source"
        return f"{self.seconds * 1e3:.3f} ms a call\n{table(header, cells, 5)}"

    def __repr__(self) -> str:
        return self.table(_SHOWN)

    def save_trace(self, path: PathLike) -> None:
        """Write the last call as a trace for Perfetto: a track a thread, a slice a tile."""
        first = min((int(rows[:, 1].min()) for rows in self._events if len(rows)), default=0)
        labels = {
            step: {"name": str(t.kernel), "args": {"source": places(t.kernel.sources)}}
            for step, t in self._by_step.items()
        }
        events = [
            {
                "ph": "X",
                "pid": 1,
                "tid": thread,
                "ts": (start - first) / 1e3,
                "dur": (end - start) / 1e3,
            }
            | labels[step]
            for thread, rows in enumerate(self._events, 1)
            for step, start, end in rows.tolist()
            if step in labels
        ]
        with replacing(path) as draft:
            draft.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}))


def _scalar_loop(loop: Loop, survey: Survey) -> Kernel:
    """A loop that runs in registers is timed whole. Its work is known if its turns are."""
    inner = list(Schedule([], [], Block([loop]), survey.plan.memory).steps())
    kernels = [survey.kernels[step] for step in inner if step in survey.kernels]
    is_plain = not any(step.blocks() for step in inner[1:])
    flops = len(loop.turns or ()) * is_plain * sum(kernel.flops for kernel in kernels)
    sources = tuple(source for kernel in kernels for source in kernel.sources)
    return Kernel(
        "loop of scalars", (len(loop.turns),) if loop.turns else (), sources, flops, 0, 1, 0
    )


def _timing(step: Step, survey: Survey, nanoseconds: float, entries: int) -> Timing:
    kernel = _scalar_loop(step, survey) if isinstance(step, Loop) else survey.kernels[step]
    group: Group | None = survey.groups.get(step)
    return Timing(kernel, max(nanoseconds, 1) / 1e9, entries // (group.tiles if group else 1))


def profile(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Compile a function as jit does but with a timer around each kernel, and call it.

    It is called once to warm up, and then for a fifth of a second or 50 times. Its effects happen
    each time, and no argument is donated. The times are medians over those calls. A function
    with collectives over ranks is called five times after the first, and every rank profiles it.
    """
    from funtensor.backends.cpu.native import Native  # loads LLVM
    from funtensor.backends.cpu.timers import TimedDriver

    require_callable(fun, "profile")
    if current.get() is not EVALUATION:
        raise located(TypeError, f"profile cannot be used inside {current.get().name}")
    call, drivers = call_of(fun, args, kwargs), list[TimedDriver]()
    arrays = call.arrays(borrow=True)
    traced = call.trace([x.type for x in arrays], "profile")
    if not all(isinstance(x, Concrete) for x in (*traced.captured, *arrays)):
        raise located(TypeError, "profile times the CPU's kernels. For a GPU's, use Nsight.")
    program = simplified(traced.program, for_kernels=True)

    def timed(plan: Schedule) -> TimedDriver:
        drivers.append(TimedDriver(plan))
        return drivers[0]

    run = Native(program, traced.program.output_types, timed)
    run(*traced.captured, *arrays)
    driver, seconds, totals = drivers[0], list[float](), []
    limit, calls = _SECONDS, _MOST_CALLS
    if reach_other_ranks([program]):  # their clocks would stop them after different calls
        limit, calls = math.inf, _CALLS_TOGETHER
    while sum(seconds) < limit and len(seconds) < calls:
        driver.reset()
        start = time.perf_counter()
        run(*traced.captured, *arrays)
        seconds.append(time.perf_counter() - start)
        totals.append(driver.totals())
    spent = np.median([each[..., 0].max(0) for each in totals], 0).tolist()
    entries, survey = totals[-1][..., 1].sum(0).tolist(), Survey(program, driver.schedule)
    timings = {
        i: _timing(step, survey, spent[i], entries[i])
        for i, step in enumerate(driver.steps)
        if entries[i]
    }
    return Profile(statistics.median(seconds), timings, driver.events())
