"""`make test-gpu`: the tests and the benchmarks on a real GPU, in parts, with a short table.

Name parts to run only those. Each is stopped at its limit, and the limits add up to 20 minutes.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
EDGES = [
    "tests/numpy/test_edges.py",
    "tests/numpy/test_indexing.py",
    "tests/primitives/test_singular_points.py",
    "tests/linalg",
    "tests/control/test_branches.py",
    "tests/control/test_loops.py",
    "tests/control/test_inactive_examples.py",
    "tests/compiler/test_arithmetic.py",
    "tests/compiler/test_factoring_accuracy.py",
]
TESTS = {  # seconds, and pytest's arguments
    "kernels": (150, ["tests/cuda", "tests/testing/test_programs.py::test_a_gpu_agrees"]),
    "ops": (300, ["tests/ops/test_ops.py::test_values", "tests/ops/test_ops.py::test_jit"]),
    "edges": (150, EDGES),
}
EXCHANGE = {"exchange": 30}
BENCHMARKS = {"per-example": 170, "train": 130, "fusion": 90, "loops": 80, "calls": 40, "eager": 60}


def command(part, device):
    if part in TESTS:
        workers = min(len(os.sched_getaffinity(0)), 12)  # each holds a CUDA context
        options = ["-q", "--tb=short", f"--numprocesses={workers}", "--dist=worksteal"]
        return ["-m", "pytest", *options, "--device", device, *TESTS[part][1]]
    if part in EXCHANGE:
        return ["benchmarks/gpu_exchange.py"]
    timing = ["--warm", "0.3", "--seconds", "0.5"]
    return ["benchmarks/run.py", part, "--peers", "jax", "--device", device, *timing]


def run(part, device, log):
    """The verdict on one part, whose output goes to `log`."""
    limit, grace = (TESTS[part][0], 15) if part in TESTS else ((EXCHANGE | BENCHMARKS)[part], 0)
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", *command(part, device)],
            cwd=ROOT,
            env=os.environ
            | {
                "PYTHONPATH": os.pathsep.join(
                    filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
                )
            },
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            return "FAILED" if process.wait(limit - grace) else "passed"
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # so that pytest reports what has failed so far
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(grace)
            return "TIMED OUT"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=" ".join([*TESTS, *EXCHANGE, *BENCHMARKS]))
    parser.add_argument("--device", default="gpu", help="another, to try this script itself")
    parser.add_argument("--logs", type=Path, help="a folder for each part's whole output")
    options = parser.parse_args()
    parts = options.parts or [*TESTS, *EXCHANGE, *BENCHMARKS]
    if unknown := set(parts) - {*TESTS, *EXCHANGE, *BENCHMARKS}:
        parser.error(f"no such part: {', '.join(sorted(unknown))}")

    import funtensor as ft

    try:
        print(ft.devices(options.device)[0].device_kind, flush=True)
    except RuntimeError as error:
        return str(error)
    logs, verdicts = options.logs or Path(tempfile.mkdtemp()), []
    logs.mkdir(parents=True, exist_ok=True)
    for part in parts:
        start, log = time.monotonic(), logs / f"{part}.log"
        verdicts.append(run(part, options.device, log))
        *lines, last = log.read_text().splitlines() or [""]
        print(f"{part:12}{verdicts[-1]:10}{time.monotonic() - start:4.0f} s  {last}")
        failures = [line for line in lines if line.startswith(("FAILED", "ERROR"))]
        for line in failures[:8] if part in TESTS else lines:
            print("   ", line[:150], flush=True)
    print(f"The whole output is in {logs}")
    return int(set(verdicts) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
