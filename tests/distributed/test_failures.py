"""A rank that fails ends the job, and the job can be resumed."""

import pytest

import funtensor as ft
from tests.distributed.launching import OVER_TCP, ROOT, launch
from tests.helpers import close

EXAMPLE = ROOT / "examples" / "data_parallel.py"

DOOMED = "from tests.distributed.launching import *; release_shared_memory()"

FAILING = """
import sys
import funtensor as ft

def read_shard():
    {failure}

ft.distributed.init()
if ft.distributed.rank() == 1:
    read_shard()
ft.lax.psum(1.0, "ranks")
print("went on")
"""

# The example, with its writer killed halfway through the second checkpoint.
KILLED = f"""
import os, runpy, signal
import safetensors.numpy

whole, calls = safetensors.numpy.save_file, []

def save_file(tensors, path, metadata):
    whole(tensors, path, metadata)
    calls.append(path)
    if len(calls) == 2:
        os.truncate(path, os.path.getsize(path) // 2)
        os.kill(os.getpid(), signal.SIGKILL)

safetensors.numpy.save_file = save_file
runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
"""


@pytest.mark.parametrize(
    ("failure", "reported"),
    [
        ("{}['shard']", ["line 6, in read_shard", "KeyError: 'shard'", "Rank 1 of 2 failed"]),
        ("sys.exit()", ["rank 0 runs psum at <string>:11", "rank 1 has left the script"]),
        # As a signal's handler would, once the ranks have agreed to send.
        ("ft.distributed.messages._packed = lambda *_: sys.exit()", ["1 was interrupted in psum"]),
    ],
)
def test_the_other_ranks_do_not_hang(failure, reported):
    done = launch(2, "-c", DOOMED + FAILING.format(failure=failure), **OVER_TCP)
    assert done.returncode != 0
    assert "went on" not in done.stdout
    assert [text for text in reported if text not in done.stderr] == [], done.stderr


def test_a_killed_job_leaves_its_checkpoint_whole_and_resumes_on_more_ranks(tmp_path):
    job, alone = tmp_path / "job", tmp_path / "alone"
    killed = launch(2, "-c", DOOMED + KILLED, "--epochs", 3, "--checkpoint", job, **OVER_TCP)
    assert killed.returncode != 0
    assert "Epoch 1" in killed.stdout and "Epoch 2" not in killed.stdout, killed.stderr
    assert ft.load(job)[1] == 1

    resumed = launch(3, EXAMPLE, "--epochs", 3, "--checkpoint", job, **OVER_TCP)
    whole = launch(None, EXAMPLE, "--epochs", 3, "--checkpoint", alone)
    assert (resumed.returncode, whole.returncode) == (0, 0), resumed.stderr + whole.stderr
    assert resumed.stdout.startswith("Epoch 2") and resumed.stdout.count("accuracy") == 1
    close(ft.load(job), ft.load(alone), rtol=1e-4, atol=1e-5)  # float32, summed in another order
    assert float(whole.stdout.split()[-1].rstrip("%")) > 80


def test_the_launcher_of_another_mpi_is_refused():
    script = "import funtensor as ft; ft.distributed.init()"
    done = launch(None, "-c", script, SLURM_STEP_NUM_TASKS="4")
    assert "4 processes were started, but MPICH sees one" in done.stderr
