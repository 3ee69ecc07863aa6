"""Random programs give the same results on every backend. `fuzz.py` is the long run."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given

from funtensor.primitives.arithmetic import subtract
from tests.cuda.watched import shrink, watched
from tests.testing.programs import Sample, check_sample, programs


@given(programs())
def test_backends_agree(sample):
    check_sample(sample)


@pytest.mark.parametrize("is_small", [False, True])
@given(programs())
def test_a_gpu_agrees(gpus, monkeypatch, is_small, sample):
    if is_small:
        shrink(monkeypatch.setattr)
    gpus = [gpu if gpu.platform == "gpu" else watched(gpu.runtime.backwards) for gpu in gpus]
    check_sample(sample, gpus=gpus)


def test_a_small_fault_in_generated_code_would_be_seen(monkeypatch):
    monkeypatch.setenv("FUNTENSOR_CACHE_DIR", "")  # its key knows source files, not patches
    monkeypatch.setattr(subtract, "scalar", lambda b, x, y: x - y * 1.0001)
    source = "def f(x, y):\n    return [fnp.tanh(x.T - y).sum(0)]"
    with pytest.raises(AssertionError, match="native backend"):
        check_sample(Sample(source, [((7, 13), "float32"), ((7,), "float32")]))


@pytest.mark.skipif(sys.platform == "win32", reason="there is no mprotect")
def test_code_for_aarch64_compiles_and_stays_within_guard_pages():
    command = [
        sys.executable,
        "-m",
        "tests.testing.fuzz",
        "--count=8",
        "--target=aarch64",
        "--guard-pages",
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout == "8 programs, 0 failed\n", done.stderr
