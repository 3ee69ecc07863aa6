#!/usr/bin/env python3
"""Time funtensor beside its peers on the same source, and check that the results agree.

Each library runs each workload in a process of its own with empty compile caches.
"steady" is the median call once warm; "first" is the first call, tracing and compiling
included; "MB" is the process's peak memory, imports included (Linux). A ratio above 1 means
that funtensor is ahead of the fastest peer; in the means a ratio counts as 10 at most.
torch.compile takes about 10 s a workload to compile: while tuning, `--peers jax` is quicker.
"""

import argparse
import json
import os
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import programs  # noqa: F401  (fills WORKLOADS)
import workloads  # noqa: F401  (likewise)
from harness import WORKLOADS, Data, load

TOLERANCE = {
    "float16": 2e-2,
    "float32": 2e-3,
    "complex64": 2e-3,
    "float64": 1e-7,
    "complex128": 1e-7,
}
CAP = 10.0
CRASHED = {}


def peak_megabytes():
    # Not ru_maxrss, which a child inherits from its parent.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(options):
    """The child process: one library, one workload."""
    name, library = options.names[0], options.child
    if library.startswith("torch"):
        import torch_peer

        if not torch_peer.supports(name, compiled=library == "torch.compile"):
            return
        lib = torch_peer.load(compiled=library == "torch.compile")
    else:
        lib = load(library)
    case = WORKLOADS[name].build(lib, Data(options.seed, options.scale))
    args = lib.tree.map(lib.np.asarray, case.args)
    if options.device:
        args = lib.ft.device_put(args, lib.ft.devices(options.device)[0])

    def seconds_per_call(calls):
        start = time.perf_counter()
        for _ in range(calls):
            result = case.fn(*args)
        lib.ft.block_until_ready(result)
        return (time.perf_counter() - start) / calls

    def repeat(seconds, calls):
        samples, end = [], time.perf_counter() + seconds
        while len(samples) < 3 or time.perf_counter() < end:
            samples.append(seconds_per_call(calls))
        return statistics.median(samples)

    first = seconds_per_call(1)
    warm = repeat(options.warm, 1)
    steady = repeat(options.seconds, max(1, int(0.01 / warm)))
    figures = {"first": first, "steady": steady, "megabytes": peak_megabytes()}
    result = case.fn(*args)
    if options.device:
        result = lib.ft.device_get(result)
    leaves = lib.tree.leaves(lib.tree.map(np.asarray, result))
    np.savez(Path(options.out, "result.npz"), *leaves)
    Path(options.out, "figures.json").write_text(json.dumps(figures))


def run_child(library, name, options):
    """The child's figures; None where the library has no such workload; CRASHED if it failed."""
    with tempfile.TemporaryDirectory() as out:
        # Some machines pin OpenBLAS to old kernels, which would slow whoever uses it.
        env = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        env |= {"FUNTENSOR_CACHE_DIR": f"{out}/cache", "TORCHINDUCTOR_CACHE_DIR": f"{out}/cache"}
        command = [sys.executable, __file__, name, "--child", library, "--out", out]
        for flag in ("seed", "scale", "warm", "seconds", "extra", "device"):
            if getattr(options, flag) is not None:
                command += [f"--{flag}", str(getattr(options, flag))]
        for _ in range(2 if options.warm_cache and library == options.ours else 1):
            done = subprocess.run(command, env=env, capture_output=True, text=True)
        if done.returncode:
            last = (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1]
            print(f"  {library} failed on {name}: {last[:150]}", flush=True)
            return CRASHED
        if not Path(out, "figures.json").exists():
            return None
        with np.load(Path(out, "result.npz")) as saved:
            leaves = list(saved.values())
        return json.loads(Path(out, "figures.json").read_text()) | {"leaves": leaves}


def agree(ours, theirs):
    return len(ours) == len(theirs) and all(
        a.shape == b.shape
        and a.dtype == b.dtype
        and np.linalg.norm(a.astype(complex) - b)
        <= TOLERANCE.get(b.dtype.name, 0) * np.linalg.norm(b.astype(complex))
        for a, b in zip(ours, theirs)
    )


def compare(name, options):
    """Print one row; return (steady ratio, first-call ratio), or None if ours failed."""
    runs = {lib: run_child(lib, name, options) for lib in [options.ours, *options.peers.split(",")]}
    ours = runs.pop(options.ours)
    peers = {lib: run for lib, run in runs.items() if run}
    cells = [
        f"{lib} {run['steady'] * 1e3:.4g} ms, first {run['first']:.2g} s, {run['megabytes']:.0f} MB"
        for lib, run in {options.ours: ours, **peers}.items()
        if run
    ]
    ratios, verdict = None, "INCOMPLETE" if ours else "FAILED"
    if ours and peers and CRASHED not in runs.values():
        verdict = "WRONG "
        if all(agree(ours["leaves"], peer["leaves"]) for peer in peers.values()):
            steady = min(peer["steady"] for peer in peers.values()) / ours["steady"]
            ratios = steady, next(iter(peers.values()))["first"] / ours["first"]
            verdict = f"{steady:5.2f}x"
    print(f"{name:22} {verdict}  " + " | ".join(cells), flush=True)
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or groups (default: all)")
    parser.add_argument("--ours", default="funtensor")
    parser.add_argument("--peers", default="jax,torch,torch.compile")
    parser.add_argument("--seed", type=int, default=0, help="other than 0: other sizes")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies batch sizes")
    parser.add_argument("--warm", type=float, default=1.0, help="seconds of warm-up")
    parser.add_argument("--seconds", type=float, default=1.0, help="seconds of timing")
    parser.add_argument("--warm-cache", action="store_true", help="time our second process")
    parser.add_argument("--device", help="'gpu' to run there, with --peers jax")
    parser.add_argument("--extra", help="a file of further workloads")
    parser.add_argument("--at-least", type=float, default=0.0, help="exit 1 below this mean")
    parser.add_argument("--each-at-least", type=float, default=0.0)
    parser.add_argument("--first-at-least", type=float, default=0.0)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--out", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.extra:
        runpy.run_path(options.extra)
    if options.child:
        return measure(options)

    wanted = set(options.names) or {w.group for w in WORKLOADS.values()} - {"plain", "programs"}
    unknown = wanted - set(WORKLOADS) - {w.group for w in WORKLOADS.values()}
    if unknown:
        parser.error(f"no such workload or group: {', '.join(sorted(unknown))}")
    names = [n for n, w in WORKLOADS.items() if wanted & {n, w.group}]
    ratios = {name: compare(name, options) for name in names}
    failed = [name for name in names if ratios[name] is None]
    if failed:
        print(f"{len(failed)} of {len(names)} failed, wrong or incomplete: {', '.join(failed)}")
        return 1
    steady, first = (
        statistics.geometric_mean(min(ratio, CAP) for ratio in column)
        for column in zip(*ratios.values())
    )
    worst = min(names, key=lambda name: ratios[name][0])
    first_peer = options.peers.split(",")[0]
    median = statistics.median(ratio for ratio, _ in ratios.values())
    print(
        f"against the fastest peer: geometric mean {steady:.2f}x, median {median:.2f}x, "
        f"worst {worst} {ratios[worst][0]:.2f}x; first call {first:.2f}x {first_peer}"
    )
    return int(
        steady < options.at_least
        or ratios[worst][0] < options.each_at_least
        or first < options.first_at_least
    )


if __name__ == "__main__":
    sys.exit(main())
