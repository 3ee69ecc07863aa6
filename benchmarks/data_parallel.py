#!/usr/bin/env python3
"""Time one training step of a perceptron on 1, 2, ... ranks of one thread each.

The batch is the same however many ranks share it, and one rank runs no collective. It also times
psum alone, which gives the latency and the bandwidth of the cost model in docs/distributed.md.
With --as-rank it is one rank of a job that you launch yourself, on a cluster for instance.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import distributed, lax

LARGE_BYTES = 2**24


def seconds(function, state, repeats):
    """The median time of `state = function(state)` after three calls, and the last state."""
    times = []
    for _ in range(3 + repeats):
        start = time.perf_counter()
        state = function(state)
        times.append(time.perf_counter() - start)
    return statistics.median(times[3:]), state


def loss(params, x, y):
    for w in params[:-1]:
        x = fnp.tanh(x @ w)
    return ((x @ params[-1] - y) ** 2).mean()


def measure(options):
    distributed.init()
    rng, width = np.random.default_rng(0), options.width
    params = [rng.standard_normal((width, width), np.float32) / width**0.5 for _ in range(4)]
    data = tuple(rng.standard_normal((2, options.batch, width), np.float32))
    (batch,) = ft.data.Loader(data, options.batch, axis_name="ranks")

    @ft.jit
    def step(params, batch):
        gradient = ft.grad(loss)(params, *batch)
        if distributed.size() > 1:
            gradient = lax.pmean(gradient, "ranks")
        return ft.tree.map(lambda w, g: w - g, params, gradient)

    taken, params = seconds(lambda params: step(params, batch), params, options.steps)
    mean = ft.jit(lambda x: lax.pmean(x, "ranks"))
    found = {
        "ranks": distributed.size(),
        "step": taken,
        "loss": float(lax.pmean(loss(params, *batch), "ranks")),
        "gradient bytes": sum(w.nbytes for w in params),
        "small": seconds(mean, fnp.ones(1, "float32"), 200)[0],
        "large": seconds(mean, fnp.ones(LARGE_BYTES // 4, "float32"), 10)[0],
    }
    if distributed.rank() == 0:
        print(json.dumps(found))


def launch(ranks):
    places = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    mpiexec = shutil.which("mpiexec", path=places) or sys.exit("pip install 'funtensor[mpich]'")
    command = [mpiexec, "-n", str(ranks), sys.executable, *sys.argv, "--as-rank"]
    one_thread = {"FUNTENSOR_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment = {"MPIEXEC_TIMEOUT": "600"} | os.environ | one_thread
    return json.loads(subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2], help="to hold against one")
    parser.add_argument("--width", type=int, default=512, help="of each of the four layers")
    parser.add_argument("--batch", type=int, default=8192)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--as-rank", action="store_true")
    options = parser.parse_args()
    if options.as_rank:
        return measure(options)

    alone = launch(1)
    print(
        f"1 rank: {alone['step'] * 1e3:.1f} ms a step; {alone['gradient bytes']:,} gradient bytes"
    )
    for found in map(launch, options.ranks):
        np.testing.assert_allclose(found["loss"], alone["loss"], rtol=1e-4)
        ranks, speed = found["ranks"], alone["step"] / found["step"]
        bandwidth = 2 * (ranks - 1) / ranks * LARGE_BYTES / found["large"]
        print(
            f"{ranks} ranks: {found['step'] * 1e3:.1f} ms a step, {speed:.2f}x as fast; "
            f"smallest collective {found['small'] * 1e6:.0f} us; {bandwidth / 1e9:.2f} GB/s"
        )


if __name__ == "__main__":
    main()
