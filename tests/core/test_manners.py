"""The library is a good guest in a process: imports, threads, forks and NumPy's warnings."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, same


def output_of(script):
    root = Path(ft.__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=root, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_and_eager_work_load_nothing_heavy_and_start_no_thread():
    script = """
import sys, threading
import funtensor as ft
ft.vmap(ft.grad(ft.numpy.sin))(ft.numpy.ones(2))
heavy = {"llvmlite", "scipy", "ml_dtypes", "cupy", "jax", "torch"}
print(threading.active_count(), heavy & set(sys.modules))
"""
    assert output_of(script) == "1 set()"


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_compiled_code_survives_a_fork():
    script = """
import os, signal
import funtensor as ft
x = ft.numpy.ones((400, 400))
f = ft.jit(lambda x: (x @ x).sum())
f(x)
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(int(f(x) != 400**3 or ft.jit(lambda x: x.sum())(x) != 400**2))
print(os.waitpid(child, 0)[1], int(f(x)))
"""
    assert output_of(script) == f"0 {400**3}"


def test_threads_inside_transforms_at_the_same_time_do_not_meet():
    count = 4
    inside = threading.Barrier(count, timeout=60)

    def work(k):
        def f(x):
            y = x * x
            inside.wait()
            return k * y

        return (ft.jit if k % 2 else lambda f: f)(ft.vmap(ft.grad(f)))(np.arange(3.0))

    with ThreadPoolExecutor(count) as pool:
        same(list(pool.map(work, range(count))), [2 * k * np.arange(3) for k in range(count)])


def test_threads_may_share_a_jitted_function():
    shared = ft.jit(lambda x: fnp.tanh(x @ x.T).sum(axis=1))

    def work(k):
        x = np.full((30 + k % 2, 20), k / 300)
        close(shared(x), np.tanh(x @ x.T).sum(axis=1))

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(work, range(100)))) == 100


def test_numpys_warnings_do_not_leak_and_the_users_errstate_stays(run):
    def f(x):
        casts = [
            (x / 0).astype(np.int8),
            (x * 1e300).astype(np.float16),
            x.astype(np.float16) + 1e9,
        ]
        slope = ft.grad(lambda x: fnp.sum(fnp.sqrt(x)))(x)
        return [fnp.log(x), fnp.exp(1e4 * x), x.astype(int) // 0, slope, *casts]

    with np.errstate(all="raise"):
        found = run(f)(fnp.asarray([0.0, -1.0, 1.0]))
        assert set(np.geterr().values()) == {"raise"}
    same(found[:2], [[-np.inf, np.nan, 0], [1, 0, np.inf]])
