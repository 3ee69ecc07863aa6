"""Rejection sampling: every element retries, with random bits of its own, until it is accepted."""

from collections.abc import Callable
from typing import TypeAlias

import funtensor.numpy as fnp
from funtensor import lax
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.types import Shape
from funtensor.primitives.threefry import threefry

# (two arrays of random words) -> (candidates, which of them are accepted)
Proposal: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]


def first_accepted(propose: Proposal, streams: Array, skip: Array | bool = False) -> Array:
    """The first float64 candidate that each element accepts, or 0 where it is told to `skip`.

    `streams` holds a key for each element, whose word 0 is left for the caller.
    """
    shape: Shape = streams.shape

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        counter, done, value = state
        candidate, accepted = propose(threefry(streams, counter), threefry(streams, counter + 1))
        return counter + 2, done | accepted, fnp.where(done, value, candidate)

    start = fnp.ones((), dtypes.uint64), fnp.broadcast_to(skip, shape), fnp.zeros(shape, "float64")
    result: Array = lax.while_loop(lambda state: ~state[1].all(), retry, start)[2]
    return result
