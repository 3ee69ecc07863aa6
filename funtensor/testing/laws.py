"""What must hold for any function. A law takes a function of arrays, and values to try it on."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from funtensor.backends import BACKENDS
from funtensor.core.concrete import NDArray
from funtensor.testing.compare import Tolerance
from funtensor.testing.derivatives import Derivatives
from funtensor.testing.functions import (
    Function,
    as_arrays,
    flat,
    gradient,
    inexact_positions,
    like,
    restricted,
)
from funtensor.testing.rounding import arrays_of, is_inexact
from funtensor.testing.slopes import check_slopes
from funtensor.transforms.jit import jit
from funtensor.transforms.vmap import vmap

Values: TypeAlias = Sequence[NDArray]
Law: TypeAlias = Callable[[Function, Values], None]

LAWS = ("derivatives", "adjoint", "finite", "vmap", "jit")


def check_vmap(
    function: Function,
    examples: Sequence[Values],
    mapped: Sequence[bool],
    axes: Iterable[int],
    tolerance: Tolerance,
    what: str = "the result",
) -> None:
    """vmap is a loop. Operands that are not `mapped` come from the first of the `examples`."""
    calls = [[x if m else x0 for x, x0, m in zip(one, examples[0], mapped)] for one in examples]

    def looped() -> list[NDArray]:
        results = [arrays_of(function(*as_arrays(call))) for call in calls]
        return [np.stack(column) for column in zip(*results)]

    wanted = looped()
    for axis in axes:
        in_axes = [min(axis, x.ndim) if m else None for x, m in zip(examples[0], mapped)]
        batch = [xs[0] if a is None else np.stack(xs, a) for xs, a in zip(zip(*calls), in_axes)]
        found = vmap(function, in_axes)(*as_arrays(batch))
        tolerance.check(found, wanted, f"under vmap with {in_axes=}, {what}", batch, [looped])


def _floating(function: Function, values: Values) -> tuple[Function, list[NDArray]] | None:
    """The function of its float operands, and those; None if there is nothing to differentiate."""
    positions = inexact_positions(values)
    partial, point = (
        restricted(function, as_arrays(values), positions),
        [values[i] for i in positions],
    )
    return (partial, point) if point and partial(*as_arrays(point)) else None


def _finite(function: Function, values: Values) -> None:
    if found := _floating(function, values):
        partial, point = found[0], as_arrays(found[1])
        if np.isfinite(flat([*point, *partial(*point)])).all():
            slopes = flat(gradient(partial, range(len(point)))(*point))
            if len(bad := slopes[~np.isfinite(slopes)]):
                raise AssertionError(f"the value is finite, but its gradient holds {bad[0]}")


def _others(function: Function, values: Values) -> list[Values]:
    """Three examples, near enough to the first to stay in its domain."""
    rng = np.random.default_rng(0)

    def other(x: NDArray, k: int) -> NDArray:
        if not is_inexact(x):
            return np.roll(x, k)
        return np.asarray(x * (1 - k / 16 - rng.random(x.shape) / 32)).astype(x.dtype)

    examples = [values]
    for k in (1, 2):
        examples.append([other(x, k) for x in values])
        try:
            function(*as_arrays(examples[-1]))
        except (ValueError, IndexError, ArithmeticError):  # its domain is narrower than that
            examples[-1] = values
    return examples


def _vmap(function: Function, values: Values, order: int) -> None:
    if not (count := len(values)):
        return
    examples, axes = _others(function, values), range(max(x.ndim for x in values) + 1)
    check_vmap(function, examples, [True] * count, axes, Tolerance())
    for i in range(count) if count > 1 else ():
        alone = [j == i for j in range(count)]
        check_vmap(function, examples, alone, range(values[i].ndim + 1), Tolerance())
    if order and _floating(function, values):
        pulled = gradient(function, inexact_positions(values))
        check_vmap(pulled, examples, [True] * count, [0], Tolerance(), "the gradient")


def _jit(function: Function, values: Values, order: int) -> None:
    parts, arrays = {"the result": function}, as_arrays(values)
    if order and _floating(function, values):
        parts["the gradient"] = gradient(function, inexact_positions(values))
    wanted = {what: part(*arrays) for what, part in parts.items()}
    for backend in BACKENDS:
        found = jit(lambda *xs: {k: f(*xs) for k, f in parts.items()}, backend=backend)(*arrays)
        for what, part in parts.items():
            again = [functools.partial(part, *arrays)]
            where = f"under jit with {backend=}, {what}"
            Tolerance().check(found[what], wanted[what], where, again=again)


def laws_for(order: int, at_kinks: bool) -> dict[str, Law]:
    """Each of LAWS, for a function with derivatives up to `order`."""

    def derivatives(function: Function, values: Values) -> None:
        if order and (found := _floating(function, values)):
            check_slopes(*found, order, at_kinks)

    def adjoint(function: Function, values: Values) -> None:
        if order and (found := _floating(function, values)):
            (partial, point), rng = found, np.random.default_rng(0)
            ways = Derivatives(partial, as_arrays(point), like(point, rng), Tolerance(), rng)
            ways.check_linear()
            ways.check_adjoint()
            if order > 1:
                ways.check_second_modes()

    return {
        "derivatives": derivatives,
        "adjoint": adjoint,
        "finite": _finite if order else lambda function, values: None,
        "vmap": functools.partial(_vmap, order=order),
        "jit": functools.partial(_jit, order=order),
    }
