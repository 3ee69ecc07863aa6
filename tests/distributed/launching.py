"""Running a script under a real mpiexec: on this machine only, and for a bounded time."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
SECONDS = 120
LOCAL = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
# As if each rank had a machine of its own.
OVER_TCP = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}


def launch(ranks, *arguments, **settings):
    """Python with those arguments; with `ranks=None`, without mpiexec."""
    command = [sys.executable, *map(str, arguments)]
    if ranks is not None:
        mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
        assert mpiexec, "pip install 'funtensor[mpich]'"
        here = ["-launcher", "fork", "-localhost", "127.0.0.1"]
        command = [mpiexec, *here, "-n", str(ranks), *command]
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    environment |= LOCAL | {"PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": str(SECONDS)} | settings
    done = subprocess.run(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=SECONDS + 20,  # mpiexec's own comes first, and takes the ranks with it
    )
    assert "TIMED OUT" not in (done.stdout + done.stderr).upper(), done.stderr
    return done


def release_shared_memory():
    """For a rank that will not end well: MPICH would leave its file in /dev/shm."""
    from mpi4py import MPI

    MPI.COMM_WORLD.Barrier()
    if (maps := Path("/proc/self/maps")).exists():
        for mine in set(re.findall(r"/dev/shm/mpich_\w+", maps.read_text())):
            Path(mine).unlink(missing_ok=True)
