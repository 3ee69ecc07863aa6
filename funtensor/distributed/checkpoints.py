"""Checkpoints of a job. Only rank 0 touches the file, so the ranks need share no file system."""

from typing import Any

from funtensor import tree as trees
from funtensor.distributed.job import once
from funtensor.storage import checkpoints
from funtensor.storage.atomic import PathLike


def save(path: PathLike, tree: Any) -> None:
    """`funtensor.save` of rank 0's tree. Every rank calls it, and returns once the file is whole.

    What differs between ranks must be gathered first, with `lax.all_gather`.
    """
    once(checkpoints.save, path, tree)


def load(path: PathLike, like: Any = None) -> Any:
    """`funtensor.load` for every rank, however many there were when the file was written."""
    if like is None:
        return once(checkpoints.load, path)
    leaves = once(lambda: trees.leaves(checkpoints.load(path, like)))  # static fields stay at home
    return trees.structure(like).unflatten(leaves)
