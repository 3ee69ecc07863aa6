"""What the ranks send each other, through an mpi4py communicator.

MPI pairs collectives by their order alone, and ranks that disagree get garbage or wait for ever.
So every exchange opens with a small one that all ranks can take part in whatever they are at: a
digest of what this rank is about to do, and of the user's line.
"""

import functools
import hashlib
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from funtensor.core import dtypes
from funtensor.core.concrete import NDArray
from funtensor.core.errors import ShapeError, Source, located, user_source

MESSAGE_BYTES = 16 * 2**20  # arrays are packed together up to this; a larger one goes by itself
_SPIN = 0.005  # seconds for which a waiting rank keeps its core
_NAP = 0.0002  # seconds that it then sleeps between looks
_FORWARDING = 0.2  # seconds for the launcher to pass a traceback on, before it kills the job
_SHOWN = 4  # kinds of disagreement in an error

# What a rank is about to do: the operation, the user's line, and what else must be equal.
Intent = tuple[str, str, Sequence[str]]
_LEAVING: Intent = "has left the script", "", ()


class Messages:
    """The ranks of one communicator, which nothing else may use."""

    def __init__(self, mpi: Any, communicator: Any) -> None:
        self.mpi, self.communicator = mpi, communicator
        self.rank: int = communicator.Get_rank()
        self.size: int = communicator.Get_size()
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._unfinished: str | None = None
        self._is_alone = False

    def __repr__(self) -> str:
        return "MPI"

    @property
    def is_live(self) -> bool:
        """False in a forked child, and once the script has finalized MPI itself."""
        return os.getpid() == self._process and not self.mpi.Is_finalized()

    def psum(self, values: Sequence[NDArray], call: str, paths: Sequence[str]) -> list[NDArray]:
        results: list[Any] = [None] * len(values)
        with self.together(call, _details(values, paths)):
            for dtype, places in _batches(values, [_summed_as(x.dtype) for x in values]):
                mine = _packed([values[i] for i in places], dtype)
                total = np.empty_like(mine)
                self.communicator.Allreduce(mine, total)
                _unpack(total, values, places, results)
        return results

    def all_gather(
        self, values: Sequence[NDArray], call: str, paths: Sequence[str]
    ) -> list[NDArray]:
        results: list[Any] = [None] * len(values)
        with self.together(call, _details(values, paths)):
            for dtype, places in _batches(values, [x.dtype for x in values]):
                mine = _packed([values[i] for i in places], dtype)
                every = np.empty((self.size, len(mine)), dtype)
                self.communicator.Allgather(mine.view(np.uint8), every.view(np.uint8))
                _unpack(every, values, places, results)
        return results

    def from_first(self, operation: str, message: bytes | None) -> bytes:
        """Rank 0's message."""
        from mpi4py.util import pkl5  # which is not limited to 2 GiB

        with self.together(operation):
            found: bytes = pkl5.Intracomm(self.communicator).bcast(message)
        return found

    def agree(self, operation: str, details: Sequence[str]) -> None:
        """Wait for every rank, and raise on all of them unless they came with the same."""
        with self.together(operation, details):
            pass

    @contextmanager
    def alone(self) -> Iterator[None]:
        """A block that the other ranks wait out, so that no exchange in it could be answered."""
        self._is_alone = True
        try:
            yield
        finally:
            self._is_alone = False

    def together(self, operation: str, details: Sequence[str] = ()) -> Self:
        """A block that runs once the ranks agree. One that is cut short puts them out of step."""
        if threading.get_ident() != self._thread or not self.is_live:
            raise located(
                RuntimeError,
                f"{operation}: only the thread that called distributed.init can reach the other "
                "ranks, and only until MPI is finalized",
            )
        if self._is_alone:
            problem = "every rank must take part, but rank 0 runs distributed.once's function alone"
            raise located(RuntimeError, f"{operation}: {problem}")
        if self._unfinished:
            raise located(RuntimeError, f"{operation}: {self._cut_short()}")
        intent = f"runs {operation}", _line(user_source()), details
        self._unfinished = operation
        if (intents := self._unless_agreed(intent)) is not None:
            self._unfinished = None
            raise _disagreement(operation, intents)
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self._unfinished = None

    def leave(self) -> None:
        """Wait until every rank has left, and tell any that tries a collective meanwhile."""
        if self.is_live and self._unfinished:
            self.abort(self._cut_short() + "\n")
        while self.is_live and self._unless_agreed(_LEAVING) is not None:
            pass

    def abort(self, last_words: str) -> None:
        """End every rank."""
        try:
            sys.stderr.write(last_words)  # at once, so that those of two ranks do not mix
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(_FORWARDING)
        finally:
            self.mpi.COMM_WORLD.Abort(1)

    def _cut_short(self) -> str:
        return f"rank {self.rank} was interrupted in {self._unfinished}, so the job cannot go on"

    def _unless_agreed(self, intent: Intent) -> list[Intent] | None:
        digest = hashlib.blake2b(repr(intent).encode(), digest_size=7).digest()
        number = int.from_bytes(digest)
        bounds = np.array([number, -number], np.int64)
        # Held here, since MPI still writes to its buffer if this wait is interrupted.
        self._request = self.communicator.Iallreduce(self.mpi.IN_PLACE, bounds, self.mpi.MAX)
        # The slowest rank is waited for here. MPI's own wait would spin, deaf to Ctrl-C.
        patience = time.monotonic() + _SPIN
        while not self._request.Test():
            if time.monotonic() < patience:
                os.sched_yield()
            else:
                time.sleep(_NAP)
        return None if bounds[0] == -bounds[1] else list(self.communicator.allgather(intent))


@functools.lru_cache(1024)
def _line(source: Source) -> str:
    """Without the folder, which may differ between machines."""
    return os.path.basename(str(source))


def _details(values: Sequence[NDArray], paths: Sequence[str]) -> list[str]:
    return [_described(x.dtype, x.shape, path) for x, path in zip(values, paths, strict=True)]


@functools.lru_cache(4096)
def _described(dtype: dtypes.DType, shape: Sequence[int], path: str) -> str:
    return f"{dtype}{list(shape)}" + (f" at {path}" if path else "")


def _disagreement(operation: str, intents: Sequence[Intent]) -> Exception:
    together = len({intent[:2] for intent in intents}) == 1
    counts = {len(details) for *_, details in intents}
    if not together:
        doing = [f"{what} at {line}" if line else what for what, line, _ in intents]
    elif len(counts) > 1:
        doing = [f"has {len(details)} leaves" for *_, details in intents]
    else:
        columns = enumerate(zip(*[details for *_, details in intents]))
        place, column = next(pair for pair in columns if len(set(pair[1])) > 1)
        where = f" as item {place}" if counts != {1} else ""
        doing = [f"has {detail}{where}" for detail in column]
    ranks: dict[str, list[int]] = defaultdict(list)
    for rank, what in enumerate(doing):
        ranks[what].append(rank)
    found = "; ".join(
        f"rank {first}{f' (and {len(more)} more)' if more else ''} {what}"
        for what, (first, *more) in list(ranks.items())[:_SHOWN]
    )
    advice = "" if together else " Every rank must run the same collectives in the same order."
    kind = ShapeError if together else RuntimeError
    return located(kind, f"{operation}: the ranks disagree: {found}.{advice}")


def _summed_as(dtype: dtypes.DType) -> dtypes.DType:
    """MPI has no 16-bit floats, and does not promise that narrow integers wrap around."""
    if dtype in dtypes.HALVES:
        return dtypes.float32
    return dtypes.int32 if dtype.itemsize < 4 else dtype


def _batches(
    values: Sequence[NDArray], sent_as: Sequence[dtypes.DType]
) -> Iterator[tuple[dtypes.DType, list[int]]]:
    """The dtype of each message, and the places of the values that it carries."""
    for dtype in dict.fromkeys(sent_as):
        places: list[int] = []
        room = MESSAGE_BYTES // dtype.itemsize
        for i in [i for i, other in enumerate(sent_as) if other == dtype]:
            if values[i].nbytes >= MESSAGE_BYTES:
                yield dtype, [i]
                continue
            if values[i].size > room and places:
                yield dtype, places
                places, room = [], MESSAGE_BYTES // dtype.itemsize
            places.append(i)
            room -= values[i].size
        if places:
            yield dtype, places


def _packed(values: Sequence[NDArray], dtype: dtypes.DType) -> NDArray:
    if len(values) == 1:
        return np.ascontiguousarray(values[0], dtype).reshape(-1)
    return np.concatenate([x.reshape(-1) for x in values], dtype=dtype)


def _unpack(
    message: NDArray, values: Sequence[NDArray], places: Sequence[int], results: list[Any]
) -> None:
    start = 0
    for i in places:
        x = values[i]
        part = message[..., start : start + x.size].reshape(message.shape[:-1] + x.shape)
        # Copied, or a loss that the user keeps would keep the gradients that came with it.
        results[i] = part.astype(x.dtype, order="C", copy=len(places) > 1)
        start += x.size
