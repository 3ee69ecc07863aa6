"""Compiled code among threads, forks and signals. Each test has a process of its own."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import funtensor as ft

PRELUDE = """
import hashlib, os, signal, threading
import numpy as np
import funtensor as ft, funtensor.numpy as fnp
from funtensor import lax
from funtensor.compiler import tuning

tuning.CORES = 4
x = np.random.default_rng(0).standard_normal((1500, 200), np.float32)

@ft.jit
def work(x):
    return x.sum(), fnp.exp(x).sum(0), x.T @ x, x @ x[:70].T, ft.nn.softmax(x), x.cumsum(1)

def digest():
    return hashlib.sha256(b"".join(y.tobytes() for y in work(x))).hexdigest()
"""


def started(code, threads):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        cwd=Path(ft.__file__).parents[1],
        env=os.environ | {"FUNTENSOR_NUM_THREADS": str(threads)},
        stdout=subprocess.PIPE,
        text=True,
    )


def printed(code, threads=2):
    with started(code, threads) as process:
        try:
            text = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    assert process.returncode == 0
    return text.split()


def test_the_same_bits_whatever_the_threads_and_after_a_fork():
    code = """
        print(digest(), flush=True)
        found = []
        callers = [
            threading.Thread(target=lambda: found.extend(digest() for _ in range(10)))
            for _ in range(3)
        ]
        [caller.start() for caller in callers]
        [caller.join() for caller in callers]
        print(*found, flush=True)
        if os.fork() == 0:
            assert ft.jit(lambda x: x + 1)(1) == 2
            print(digest(), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
        print(digest())
    """
    digests = printed("print(digest())", threads=1) + printed(code, threads=3)
    assert len(digests) == 34 and len(set(digests)) == 1


def test_ctrl_c_stops_an_endless_loop():
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(60)  # so that a failure does not hang the tests

        def spin(x):
            return lax.while_loop(lambda x: x.sum() > -9e9, fnp.sin, x)

        def heavy(x):
            return lax.cond(x[0, 0] < 9e9, lambda: fnp.sin(x @ x[:200]), lambda: x)

        def at_first(body, *args):
            tell = ft.Primitive("tell", lambda x: x, say, effectful=True)
            return lambda: ft.jit(lambda x: body(x + tell(fnp.float32(0))))(*args)

        def say(x):
            print("running", flush=True)
            return x

        for endless in [
            at_first(spin, x[0, 0]),
            at_first(spin, x),
            at_first(ft.vmap(spin), x[:, 0]),
            at_first(ft.vmap(spin), x),
            at_first(lambda x: lax.fori_loop(0, 2**50, lambda i, x: fnp.sin(x), x), x[0, 0]),
            at_first(lambda x: lax.while_loop(lambda x: x[0, 0] < 9e9, heavy, x), x),
        ]:
            try:
                endless()
            except KeyboardInterrupt:
                print("stopped", flush=True)
        assert digest() == digest()
    """
    with started(code, threads=2) as process:
        for _ in range(6):
            assert process.stdout.readline() == "running\n"
            time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "stopped\n"
    assert process.returncode == 0


@pytest.mark.parametrize("vector_bytes", [16, 32])
def test_matrix_products_for_narrower_vectors(vector_bytes):
    code = f"""
        from funtensor.backends.cpu import machine
        machine.VECTOR_BYTES, machine.VECTOR_REGISTERS = {vector_bytes}, 16
        a = x[:301, :77].round()
        products = lambda a: [a @ a.T, a.T @ a, a @ a[:77, :13]]
        print(all(map(np.array_equal, ft.jit(products)(a), products(a))))
    """
    assert printed(code) == ["True"]
