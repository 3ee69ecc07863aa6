"""Sharing a machine's processors among the ranks that run on it."""

import os
from collections import Counter
from collections.abc import Sequence, Set
from fractions import Fraction
from typing import Any

_BLAS_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def fair_share(mine: Set[int], every: Sequence[Set[int]]) -> int:
    """Threads for a rank, when each processor is divided among the ranks that may run on it."""
    users = Counter(processor for allowed in every for processor in allowed)
    return max(1, int(sum(Fraction(1, users[processor]) for processor in mine)))


def share_cores(mpi: Any, communicator: Any) -> None:
    """Cut this rank's threads, and its BLAS's, to its share. A count that the user set stands."""
    if hasattr(os, "sched_getaffinity"):
        mine = os.sched_getaffinity(0)
    else:
        mine = set(range(os.cpu_count() or 1))
    machine = communicator.Split_type(mpi.COMM_TYPE_SHARED)
    count = fair_share(mine, machine.allgather(mine))
    machine.Free()
    if count == len(mine):
        return
    if not os.environ.get("FUNTENSOR_NUM_THREADS"):
        from funtensor.backends.cpu.threads import use_at_most  # loads LLVM

        use_at_most(count)
    if not any(map(os.environ.get, _BLAS_SETTINGS)):
        from threadpoolctl import threadpool_limits

        threadpool_limits(count)
        os.environ["OMP_NUM_THREADS"] = str(count)  # for SciPy's BLAS, which may load later
