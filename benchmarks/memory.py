#!/usr/bin/env python3
"""Measure how far `checkpoint` and `chunk_size` cut peak memory, and what they cost in time.

Each row runs in a process of its own. Its peak is the growth of that process's resident memory
from before the first call, so it includes compiling. Its time is that of the second call.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax


def normal(*shape):
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    values *= shape[-1] ** -0.5
    return values


def layer(x, w):
    """Centring over the batch needs every row, so the compiler cannot just take a few at a time."""
    return fnp.tanh((x - x.mean(0)) @ w)


def layers(saving):
    """The gradient of 64 layers on 8,192 x 128, with a checkpoint around each 8."""

    def block(x, ws):
        for w in ws:
            x = layer(x, w)
        return x

    def loss(ws, x):
        for i in range(0, 64, 8):
            x = (ft.checkpoint(block) if saving else block)(x, ws[i : i + 8])
        return fnp.sum(x * x)

    return ft.grad(loss), ([normal(128, 128)] * 64, normal(8192, 128))


def steps(saving):
    """The gradient of a scan of 1,024 steps on 512 x 128, with a checkpoint around each 32."""

    def loss(w, x):
        def block(x):
            return lax.fori_loop(0, 32, lambda _, x: layer(x, w), x)

        x = lax.fori_loop(0, 32, lambda _, x: (ft.checkpoint(block) if saving else block)(x), x)
        return fnp.sum(x * x)

    return ft.grad(loss), (normal(128, 128), normal(512, 128))


def examples(saving):
    """Power iteration on a 256 x 256 kernel matrix for each of 1,024 examples, 16 at a time."""

    def largest_eigenvalue(x):
        kernel = fnp.exp(-((x[:, None] - x) ** 2))
        v = lax.fori_loop(0, 8, lambda _, v: kernel @ v / fnp.linalg.norm(v), fnp.ones_like(x))
        return fnp.linalg.norm(v)

    return ft.vmap(largest_eigenvalue, chunk_size=16 if saving else None), (normal(1024, 256),)


def jacobian(saving):
    """The Jacobian of 256 sums over a 2,048 x 128 layer by 256 inputs, 8 columns at a time."""

    def f(u, x, w):
        return layer(layer(x * u[:128] + u[128:], w), w).reshape(256, -1).sum(1)

    arguments = normal(256), normal(2048, 128), normal(128, 128)
    return ft.jacfwd(f, chunk_size=8 if saving else None), arguments


CASES = {case.__name__: case for case in (layers, steps, examples, jacobian)}


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def measure(name, saving, compiles):
    function, arguments = CASES[name](saving)
    function = ft.jit(function) if compiles else function
    arguments = ft.tree.map(fnp.asarray, arguments)
    ft.jit(fnp.sin)(1.0)  # so that loading LLVM is not counted
    before = peak_megabytes()
    function(*arguments)
    start = time.perf_counter()
    result = function(*arguments)
    seconds, peak = time.perf_counter() - start, peak_megabytes() - before
    return peak, seconds, np.concatenate([np.ravel(x) for x in ft.tree.leaves(result)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--eager", action="store_true", help="run without jit")
    options = parser.parse_args()
    print(f"{'':10}{'plain':>20}{'saving':>20}{'memory':>9}{'time':>8}")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in options.cases:
            plain, saving = (
                pool.submit(measure, name, saves, not options.eager).result()
                for saves in (False, True)
            )
            np.testing.assert_allclose(saving[2], plain[2], atol=1e-3 * np.abs(plain[2]).max())
            cells = "".join(
                f"{peak:8.0f} MB{seconds:7.2f} s" for peak, seconds, _ in (plain, saving)
            )
            print(f"{name:10}{cells}{saving[0] / plain[0]:8.2f}x{saving[1] / plain[1]:7.2f}x")


if __name__ == "__main__":
    main()
