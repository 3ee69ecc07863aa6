"""A tree of arrays as one vector, for solvers and optimizers that want one."""

import itertools
from collections.abc import Callable
from typing import Any

import funtensor.numpy as fnp
from funtensor import tree
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import operand

__all__ = ["ravel_pytree"]


def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[ArrayLike], Any]]:
    """The leaves end to end, and the function that makes such a tree of such a vector.

    Leaves of several dtypes get theirs back. If they had one, they take that of the vector.

    >>> vector, unravel = ravel_pytree({"b": 1.0, "w": fnp.zeros((1, 2))})
    >>> unravel(vector + 1)["w"].tolist()
    [[1.0, 1.0]]
    """
    leaves, structure = tree.flatten(pytree)
    arrays = [operand("ravel_pytree", x) for x in leaves]
    types = [x.type for x in arrays]
    edges = [0, *itertools.accumulate(x.size for x in arrays)]
    mixed = len({x.dtype for x in arrays}) > 1

    def unravel(flat: ArrayLike) -> Any:
        vector = operand("unravel", flat)
        if vector.shape != (edges[-1],):
            raise located(ShapeError, f"unravel takes shape ({edges[-1]},), not {vector.shape}")
        parts = (vector[a:b].reshape(t.shape) for a, b, t in zip(edges, edges[1:], types))
        return structure.unflatten(x.astype(t.dtype) if mixed else x for x, t in zip(parts, types))

    # As strong arrays, so that a Python float is not rounded to a narrower neighbour.
    return fnp.concatenate([*map(fnp.asarray, arrays)] or [fnp.zeros(0)], axis=None), unravel
