"""Joining the job that `mpiexec` started, doing things once for all of it, and ending it."""

import atexit
import functools
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from funtensor.core.concrete import wrap
from funtensor.core.errors import located
from funtensor.core.trace import current
from funtensor.distributed.cores import share_cores
from funtensor.distributed.messages import Messages
from funtensor.transforms.boundary import name_of, require_callable
from funtensor.transforms.collectives import NamedAxis, rank_axes

P = ParamSpec("P")
R = TypeVar("R")

_LAUNCHED_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")

_joined: list[Messages] = []


def init(axis_name: Hashable = "ranks") -> None:
    """Make each process of the job one example of a named axis, for `lax.psum` and its kin.

    Every rank calls it, early. From then on an uncaught exception ends the whole job, and the
    ranks of a machine share its cores. Without `mpiexec` the job has one rank.
    """
    if axis_name is None or isinstance(axis_name, tuple) or not isinstance(axis_name, Hashable):
        raise located(TypeError, f"distributed.init takes one axis name, not {axis_name!r}")
    if _joined:
        if axis_name != rank_axes[0].name:
            problem = f"the ranks are already the axis {rank_axes[0].name!r}"
            raise located(ValueError, f"distributed.init: {problem}")
        return
    mpi = _load_mpi()
    if mpi.COMM_WORLD.Get_size() == 1:
        _require_started_alone(mpi)
    messages = Messages(mpi, mpi.COMM_WORLD.Dup())
    if messages.size > 1:
        _end_together(messages)
        share_cores(mpi, messages.communicator)
    position = wrap(np.array(messages.rank, np.int64))
    rank_axes.append(NamedAxis(axis_name, messages.size, position, messages))
    _joined.append(messages)


def rank() -> int:
    """The number of this process, from 0. It is `lax.axis_index` as a Python int."""
    return _messages("rank").rank


def size() -> int:
    """The number of processes."""
    return _messages("size").size


def once(fun: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Every rank calls this; rank 0 alone runs `fun`, and all get its result, or its exception.

    `once(ft.save, path, state)` returns when the file is whole. The result travels as a pickle.
    """
    messages = _messages("once")
    require_callable(fun, "distributed.once")
    if not current.get().evaluates:
        raise located(TypeError, "distributed.once cannot be called under jit, grad or vmap")
    if messages.size == 1:
        return fun(*args, **kwargs)
    messages.agree("distributed.once", [name_of(fun)])
    share = functools.partial(messages.from_first, "the end of distributed.once")
    if messages.rank:
        failed, outcome = pickle.loads(share(None))
        if failed:
            raise outcome
        result: R = outcome
        return result
    try:
        with messages.alone():
            result = fun(*args, **kwargs)
        pickled = pickle.dumps((False, result), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        share(pickle.dumps((True, _portable(error))))
        raise
    share(pickled)
    return result


def joined() -> Messages | None:
    """The job, if this process has joined one."""
    return _joined[0] if _joined else None


def _messages(name: str) -> Messages:
    if not _joined:
        raise located(RuntimeError, f"distributed.{name}: call distributed.init() first")
    return _joined[0]


def _portable(error: Exception) -> Exception:
    """A copy for the other ranks, with the traceback: one of them may be first to end the job."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("On rank 0: " + "".join(traceback.format_exception(error)).rstrip())
    return copy


def _load_mpi() -> Any:
    try:
        import threadpoolctl  # noqa: F401  (missed now, and not only once a machine is shared)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter when mpi4py finds no libmpi
        raise located(
            ImportError,
            f"distributed.init: {str(error).splitlines()[0]}. On a cluster, load its MPI and "
            "pip install 'funtensor[mpi]'. Elsewhere, pip install 'funtensor[mpich]' brings one.",
        ) from error
    return MPI


def _require_started_alone(mpi: Any) -> None:
    """Under another MPI's launcher, every process takes itself for the only one."""
    for name in _LAUNCHED_COUNTS:
        if (count := os.environ.get(name, "1")) != "1":
            raise located(
                RuntimeError,
                f"distributed.init: {name} says that {count} processes were started, but "
                f"{mpi.get_vendor()[0]} sees one. Launch with the mpiexec of the MPI that mpi4py "
                "loads, or give srun the --mpi option that fits it.",
            )


def _end_together(messages: Messages) -> None:
    show = sys.excepthook

    def abort(kind: type[BaseException], error: BaseException, frames: Any) -> None:
        if not messages.is_live:
            show(kind, error, frames)
            return
        text = ""
        try:
            if show is sys.__excepthook__:
                text = "".join(traceback.format_exception(error))
            else:
                show(kind, error, frames)
        finally:
            failed = f"Rank {messages.rank} of {messages.size} failed, which ends the job."
            messages.abort(f"{text}{failed}\n")

    sys.excepthook = abort
    atexit.register(messages.leave)
