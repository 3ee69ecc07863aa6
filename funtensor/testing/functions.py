"""Functions from arrays to a list of arrays, and others made from them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from funtensor import tree
from funtensor.core.concrete import NDArray, wrap
from funtensor.testing.rounding import is_inexact, uniform, widened
from funtensor.transforms.derivatives import vjp

Function: TypeAlias = Callable[..., Any]


def as_arrays(values: Sequence[NDArray]) -> list[Any]:
    return [wrap(np.asarray(x)) for x in values]


def inexact_positions(values: Sequence[Any]) -> list[int]:
    return [i for i, x in enumerate(values) if is_inexact(x)]


def restricted(function: Function, values: Sequence[Any], positions: Sequence[int]) -> Function:
    """A function of the operands at `positions` alone, which gives a list of the float results."""

    def partial(*chosen: Any) -> list[Any]:
        replaced = dict(zip(positions, chosen))
        results = tree.leaves(function(*[replaced.get(i, x) for i, x in enumerate(values)]))
        return [x for x in results if is_inexact(x if hasattr(x, "dtype") else np.asarray(x))]

    return partial


def like(values: Sequence[Any], rng: np.random.Generator) -> list[NDArray]:
    """Random arrays of the same types, with elements of size 1 at most."""
    return [np.asarray(0.7 * uniform(x, rng)).astype(x.dtype) for x in values]


def flat(values: Sequence[Any]) -> NDArray:
    return np.concatenate([[], *[widened(np.asarray(x)).ravel() for x in values]])


def gradient(function: Function, positions: Sequence[int], seed: Any = 0) -> Function:
    """The VJP as a function of the operands. The cotangents are fixed, and vary by element."""

    def cotangents(*values: Any) -> Any:
        partial = restricted(function, values, positions)
        results, pull = vjp(partial, *[values[i] for i in positions])
        return pull(like(results, np.random.default_rng(seed)))

    return cotangents
