"""What each rank of test_ranks.py runs. It pickles its findings into the given folder."""

import dataclasses
import functools
import os
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import funtensor as ft
from funtensor import distributed, lax
from tests.distributed import programs
from tests.distributed.programs import AXIS, ROWS


class Counted:
    """A communicator that notes the size of each sum."""

    def __init__(self, communicator):
        self.communicator, self.sizes = communicator, []

    def __getattr__(self, name):
        return getattr(self.communicator, name)

    def Allreduce(self, mine, total):
        self.sizes.append(mine.nbytes)
        self.communicator.Allreduce(mine, total)


@dataclasses.dataclass
class Scaled:
    x: float
    factor: int = ft.tree.static()
    # These are equal on every rank, though they do not print alike.
    others: tuple = ft.tree.static(default=(lambda: 0, object(), frozenset("abcdefgh")))


def message_sizes():
    from funtensor.distributed.job import joined

    messages = joined()
    messages.communicator = counted = Counted(messages.communicator)
    leaves = [np.full(2**14, i, np.float32) for i in range(300)]
    leaves.insert(5, np.ones(2**21 + 1))
    totals = lax.psum(leaves, AXIS)
    messages.communicator = counted.communicator
    assert all((total == distributed.size() * x[0]).all() for total, x in zip(totals, leaves))
    return counted.sizes


def errors(rank, folder):
    def other_line():
        if rank:
            return lax.psum(1.0, AXIS)
        return lax.psum(1.0, AXIS)

    def from_a_thread():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: lax.psum(1.0, AXIS)).result()

    summed = ft.jit(lambda x: lax.psum(x, AXIS))
    attempts = {
        "shape": lambda: summed((1.0, np.ones((2, 3) if rank else (3, 2)))),
        "dtype": lambda: lax.psum(np.ones(2, "int32" if rank else "float32"), AXIS),
        "leaves": lambda: lax.all_gather([1.0] * (1 + bool(rank)), AXIS),
        "operation": lambda: (lax.all_gather if rank else lax.psum)(1.0, AXIS),
        "keys": lambda: lax.psum({"a": 1.0, "b" if rank else "c": 2.0}, AXIS),
        "compiled keys": lambda: summed({"a": 1.0, "b" if rank else "c": 2.0}),
        "container": lambda: summed([1.0] if rank else (1.0,)),
        "static": lambda: lax.psum(Scaled(1.0, min(rank, 1)), AXIS),
        "no leaf": lambda: lax.psum([1.0, () if rank else None], AXIS),
        "extreme": lambda: (lax.pmax if rank else lax.pmin)(1.0, AXIS),
        "mean": lambda: ft.jit(lambda x: (lax.pmean if rank else lax.psum)(x, AXIS))(1.0),
        "line": other_line,
        "branch": lambda: lax.cond(rank > 0, summed, lambda x: x, 1.0),
        "turns": lambda: lax.fori_loop(0, 2 + rank, lambda _, x: summed(x), 1.0),
        "noise": lambda: programs.private(1.5 + rank)[1].gradient({"w": ROWS[0]}),
        "data": lambda: programs.private(shift=rank)[1].gradient({"w": ROWS[0]}),
        "missing": lambda: distributed.load(folder / "nothing"),
        "thread": from_a_thread,
        "alone": lambda: distributed.once(lax.psum, 1.0, AXIS),
        "traced": lambda: ft.jit(lambda: distributed.once(int))(),
        "renamed": lambda: distributed.init("other"),
    }
    found = {}
    for name, attempt in attempts.items():
        try:
            attempt()
        except Exception as error:
            found[name] = f"{type(error).__name__}: {error}"
    return found


def threads():
    """How many threads compiled code starts, and how many BLAS may use."""
    from threadpoolctl import threadpool_info

    before = len(os.listdir("/proc/self/task"))
    ft.jit(lambda x: ft.numpy.exp(x))(np.ones(2**19))
    started = len(os.listdir("/proc/self/task")) - before
    return started, {library["num_threads"] for library in threadpool_info()}


def main(folder):
    distributed.init(AXIS)
    distributed.init(AXIS)
    rank = distributed.rank()
    found = {"size": distributed.size(), "threads": threads() if sys.platform == "linux" else None}
    found["errors"] = errors(rank, folder)  # first, to show that the job goes on after them
    x = ft.numpy.asarray(ROWS[rank])
    assert lax.psum(Scaled(1.0, 2.0 if rank else 2), AXIS).x == distributed.size()
    found["eager"] = programs.everything(x)
    found["jit"] = ft.jit(programs.everything)(x)
    on_gpu = ft.device_put(x, "emulated")
    found["gpu"] = ft.device_get(ft.jit(programs.everything)(on_gpu))
    found["eager gpu"] = ft.device_get(programs.basics(on_gpu))
    found["grad of jit"] = ft.grad(ft.jit(programs.coupled, backend="numpy"))(x)
    found["shadowed"] = ft.vmap(lambda y: lax.psum(y, AXIS), axis_name=AXIS)(x)
    found["messages"] = message_sizes()
    found["batches"] = list(programs.loader(AXIS).steps(2, 6))
    found["drawn"], private = programs.private()
    found["private"] = [private.gradient({"w": ROWS[0]}) for _ in range(3)], private.steps
    pause = functools.partial(time.sleep, 0.05 * rank)  # so that the ranks' clocks differ
    ft.profile(lambda: (lax.psum(1.0, AXIS), ft.debug.callback(pause)))
    with ft.debug.nans():
        distributed.save(folder / "saved", {"rank": rank, "key": ft.random.key(3), "x": x})
    found["loaded"] = distributed.load(folder / "saved")
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
