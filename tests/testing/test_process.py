"""Compiled code under strain: impossible sizes, child processes, huge arrays and long lives.

`tests/core/test_manners.py` and `tests/backends/test_processes.py` have the everyday cases. Tests
that need minutes or gigabytes run at full size only in `make test-long`.
"""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import funtensor as ft
from tests.ops.table import LONG

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc")

PREAMBLE = """
import gc, os
import numpy as np
import funtensor as ft, funtensor.numpy as fnp

def growth(step, warm, count):
    "Megabytes by which the process grows over `count` steps, after `warm` others."
    sizes = []
    for steps in (range(warm), range(warm, warm + count)):
        for i in steps:
            step(i)
        gc.collect()
        sizes.append(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
    return (sizes[1] - sizes[0]) / 2**20
"""


@pytest.fixture
def output(tmp_path):
    def run(script, threads=2):
        path = tmp_path / "script.py"
        path.write_text(PREAMBLE + textwrap.dedent(script))
        root = str(Path(ft.__file__).parents[1])
        settings = {
            "PYTHONPATH": root,
            "FUNTENSOR_NUM_THREADS": str(threads),
            "FUNTENSOR_CACHE_DIR": "",
        }
        done = subprocess.run(
            [sys.executable, path],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=1200 if LONG else 90,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


def test_the_process_goes_on_after_an_impossible_allocation(output):
    script = """
        def result(x):
            return fnp.arange(2**50) * x

        for f in (result, ft.jit(result), ft.jit(lambda x: fnp.sort(fnp.sin(result(x)))[2**49])):
            try:
                f(1.0)
            except MemoryError:
                print("refused")
        print(ft.jit(fnp.abs)(np.full(10**5, 3.0)).sum())
    """
    assert output(script) == ["refused"] * 3 + ["300000.0"]


def test_busy_threads_and_children_by_fork_and_by_spawn_get_the_same_bits(output):
    script = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor

        shared = ft.jit(ft.grad(lambda x: fnp.tanh(x @ x).sum()))

        def work(k):
            x = np.sin(np.arange(200.0 * 200)).reshape(200, 200) / 20
            return np.asarray(ft.jit(lambda y: y.sum() + k % 2)(shared(x))).tobytes()

        if __name__ == "__main__":
            with ThreadPoolExecutor(8) as threads:
                found = threads.map(work, range(64))
                for method in ("fork", "spawn"):  # the fork comes while the threads compile
                    with multiprocessing.get_context(method).Pool(1) as pool:
                        print(pool.map_async(work, range(2)).get(60) == [work(0), work(1)])
                print(list(found) == [work(0), work(1)] * 32)
    """
    assert output(script, threads=3) == ["True"] * 3


def test_memory_stays_flat_over_many_calls(output):
    script = f"""
        f, x = ft.jit(lambda p, i: {{"y": p * 2, "z": p[i]}}), fnp.ones(8)
        def step(i):
            try:
                f(x, i % 8 if i % 100 else 8)
            except IndexError:
                pass
        print(growth(step, 10_000, {1_000_000 if LONG else 100_000}))
    """
    assert float(*output(script)) < 1


@pytest.mark.skipif(not LONG, reason="it takes a minute")
def test_memory_is_bounded_over_many_compilations(output):
    script = (
        "print(growth(lambda i: ft.jit(lambda x: x * (i + 0.5))(np.ones(1 + i % 50)), 1000, 4000))"
    )
    assert float(*output(script)) < 20


@pytest.mark.skipif(not LONG, reason="it takes 5 GB")
def test_arrays_of_more_than_two_billion_elements_are_indexed_rightly(output):
    script = """
        n = 2**31 + 1024
        x = ft.jit(lambda: (fnp.arange(n) % 251).astype("uint8").at[n - 3].set(255))()
        def reads(x, i):
            pair = ft.lax.dynamic_slice(x, [i], [2])
            return x[i], x[::-1][1], x.reshape(-1, 64).T[5, -1], pair[1]
        wanted = [(n - 9) % 251, (n - 2) % 251, (n - 59) % 251, (n - 8) % 251]
        for f in (reads, ft.jit(reads)):
            print([int(y) for y in f(x, n - 9)] == wanted)
        place, total = ft.jit(lambda x: (x.argmax(), x.sum()))(x)
        print(place == n - 3, total == np.asarray(x).sum())
    """
    assert output(script) == ["True"] * 4
