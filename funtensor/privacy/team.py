"""The processes that share each step of DP-SGD: the ranks of the job, or else this one alone.

That is not left to an option. Ranks that each sampled and added noise for themselves would spend
more privacy together than any of them counted.
"""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from funtensor import lax, tree
from funtensor.distributed.job import joined, once
from funtensor.transforms.collectives import rank_axes

R = TypeVar("R")

_COMPARED = 64  # examples, which is enough to notice that ranks were given different data


class Team:
    def __init__(self, data: Any) -> None:
        self._data = data

    @property
    def size(self) -> int:
        return job.size if (job := joined()) else 1

    def agree(self, settings: Sequence[str]) -> None:
        """Raise unless every rank has these settings, and the same data."""
        if job := joined():
            job.agree("DPSGD.gradient", [*settings, f"data with checksum {self._checksum:08x}"])

    def once(self, function: Callable[[], R]) -> R:
        return once(function) if joined() else function()

    def part(self, sample: NDArray[np.int64]) -> NDArray[np.int64]:
        return sample[job.rank :: job.size] if (job := joined()) else sample

    def sum(self, values: Any) -> Any:
        return lax.psum(values, rank_axes[0].name) if self.size > 1 else values

    @functools.cached_property
    def _checksum(self) -> int:
        rows = [x[:: -(-len(x) // _COMPARED)] for x in tree.leaves(self._data)]
        return zlib.crc32(b"".join(x.tobytes() for x in rows))
