#!/usr/bin/env python3
"""Time tracing, differentiating and compiling as programs grow, for several shapes of program.

"trace" is make_ir(f); "grad" is make_ir(grad(f)); "eager grad" is grad(f) run without jit;
"compile" is the first call of jit on the gradient's program, which is already traced. "growth"
is the time per operation at the last size over that at the first, so 1.0 is linear.
"""

import argparse
import gc
import os
import tempfile
import time

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp


def chain(operations):
    def f(x):
        for i in range(operations // 3):
            x = fnp.sin(x) * 0.99 + 1e-4 * i
        return fnp.sum(x)

    return f, np.linspace(0, 1, 100)


def formula(operations):
    """Scalars only, each used twice, so that the expression as a tree is exponentially large."""

    def f(x):
        a, b = x, x * x
        for _ in range(operations // 4):
            a, b = b, (a + b) / (1 + a * b)
        return b

    return f, np.float64(0.5)


def wide_sum(operations):
    def f(x):
        return sum(fnp.sum(fnp.cos(x * (1 + 1e-3 * i))) for i in range(operations // 4))

    return f, np.linspace(0, 1, 100)


def slices(operations):
    count = operations // 4

    def f(x):
        return sum(fnp.sum(x[4 * i : 4 * i + 4] ** 2) for i in range(count))

    return f, np.linspace(0, 1, 4 * count)


def reads(operations):
    count = operations // 4

    def f(x):
        return sum(x[i] ** 2 for i in range(count))

    return f, np.linspace(0, 1, count)


def deep_mlp(operations):
    rng = np.random.default_rng(0)
    batch = fnp.asarray(rng.standard_normal((8, 16)))

    def f(layers):
        x = batch
        for w, b in layers:
            x = fnp.tanh(x @ w + b)
        return fnp.sum(x)

    return f, [(rng.standard_normal((16, 16)) / 4, np.zeros(16)) for _ in range(operations // 4)]


SHAPES = {shape.__name__: shape for shape in (chain, formula, wide_sum, slices, reads, deep_mlp)}
STAGES = ("trace", "grad", "eager grad", "compile")


def timed(function, argument):
    gc.collect()
    start = time.perf_counter()
    result = function(argument)
    return result, time.perf_counter() - start


def measure(shape, operations, backend):
    """The number of equations that the function really has, and the seconds of each stage."""
    f, x = shape(operations)
    x = ft.tree.map(fnp.asarray, x)
    program, tracing = timed(ft.make_ir(f), x)
    gradient = ft.jit(ft.grad(f), backend=backend)
    _, differentiating = timed(ft.make_ir(ft.grad(f)), x)
    expected, eager = timed(ft.grad(f), x)
    ft.eval_shape(gradient, x)  # leaves the trace in jit's cache
    found, compiling = timed(gradient, x)
    ft.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-6, 1e-9), found, expected)
    return len(program.equations), (tracing, differentiating, eager, compiling)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(SHAPES)} (default: all)")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 3000, 10_000])
    parser.add_argument("--backend", default="native")
    options = parser.parse_args()
    if unknown := set(options.shapes) - set(SHAPES):
        parser.error(f"no such shape: {', '.join(sorted(unknown))}")

    print(f"{'seconds':10}{'operations':>11}" + "".join(f"{stage:>12}" for stage in STAGES))
    for name in options.shapes or SHAPES:
        measure(SHAPES[name], 20, options.backend)  # pays for the imports
        rates = []
        for size in options.sizes:
            count, seconds = measure(SHAPES[name], size, options.backend)
            rates.append(np.array(seconds) / count)
            print(f"{name:10}{count:11}" + "".join(f"{s:12.3f}" for s in seconds), flush=True)
        print(f"{'':10}{'growth':>11}" + "".join(f"{g:12.1f}" for g in rates[-1] / rates[0]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUNTENSOR_CACHE_DIR"] = cache
        main()
