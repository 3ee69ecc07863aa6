"""One program on many processes, under `mpiexec`. docs/distributed.md shows how to train so."""

from funtensor.distributed.checkpoints import load, save
from funtensor.distributed.job import init, once, rank, size

__all__ = ["init", "load", "once", "rank", "save", "size"]
