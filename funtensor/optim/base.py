"""What an optimizer is, how steps are chained, and how a step visits the leaves of a tree."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from funtensor import numpy as fnp
from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import as_array
from funtensor.core.errors import ShapeError, located
from funtensor.nn.module import is_frozen
from funtensor.primitives.elementwise import converted

Schedule: TypeAlias = Callable[[Any], Any]
ScalarOrSchedule: TypeAlias = ArrayLike | Schedule


class GradientTransformation(NamedTuple):
    """`init(params) -> state`, and `update(updates, state, params=None) -> (updates, state)`."""

    init: Callable[[Any], Any]
    update: Callable[..., tuple[Any, Any]]


class EmptyState(NamedTuple):
    """The state of a step that remembers nothing."""


def chain(*steps: GradientTransformation) -> GradientTransformation:
    """Apply steps in order, each to the updates of the one before. The state is a tuple."""
    for step in steps:
        if not hasattr(step, "init") or not hasattr(step, "update"):
            raise located(TypeError, f"chain takes steps that have init and update, not {step!r}")

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        if not isinstance(state, tuple) or len(state) != len(steps):
            raise located(
                TypeError,
                "update(grads, state, params): the state is not from this optimizer's init",
            )
        states = []
        for step, old in zip(steps, state):
            updates, new = step.update(updates, old, params)
            states.append(new)
        return updates, tuple(states)

    return GradientTransformation(lambda params: tuple(s.init(params) for s in steps), update)


def stateless(f: Callable[[Any, Any], Any]) -> GradientTransformation:
    """The step whose new updates are `f(updates, params)`."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        return f(updates, params), state

    return GradientTransformation(lambda params: EmptyState(), update)


def apply_updates(params: Any, updates: Any) -> Any:
    """`params + updates`, each in its own dtype. A frozen part, or one whose update is None, stays.

    >>> apply_updates({"w": 1.0, "b": 2.0}, {"w": -0.25, "b": None})
    {'b': 2.0, 'w': Array(0.75, dtype=float64, weak_type=True)}
    """
    return each("apply_updates", lambda u, p: (u, p + u), updates, params)[1]


def each(name: str, rule: Callable[..., tuple[Array, ...]], updates: Any, *kept: Any) -> list[Any]:
    """Map `rule(update, *old) -> (update, *new)` over leaves, and give a tree for each result.

    The rule sees one dtype, of single precision at least. What is kept returns to the type that
    it had, so that a state can be a loop's carry. Where the update is None or frozen, nothing
    changes: a zero gradient alone would not stop weight decay.
    """
    leaves, structure = tree.flatten(updates, _is_idle)
    try:
        columns = [structure.flatten_up_to(other) for other in kept]
    except ValueError as error:
        problem = f"{name}: the gradients do not have the structure of the parameters: {error}"
        raise located(ValueError, problem) from None
    rows = []
    for i, row in enumerate(zip(leaves, *columns)):
        if _is_idle(row[0]):
            rows.append(row)
            continue
        problem_of_leaf = _mismatch(row)
        if problem_of_leaf:
            kind, text = problem_of_leaf
            raise located(kind, f"{name}: at {structure.paths()[i] or 'the root'}, {text}")
        update, *old = map(as_array, row)
        dtype = dtypes.accumulator_of((old[0] if old else update).dtype)
        weak = update.type.weak and not old
        update, *new = rule(*[converted(x, dtype, weak) for x in (update, *old)])
        rows.append((update, *[converted(x, o.dtype, o.type.weak) for x, o in zip(new, old)]))
    # A rule that only reads the last trees need not give them back.
    return [
        structure.unflatten(row[i] if i < len(row) else None for row in rows)
        for i in range(1 + len(kept))
    ]


def _mismatch(row: tuple[Any, ...]) -> tuple[type[Exception], str] | None:
    if any(x is None for x in row):
        return ValueError, "there is a gradient, but no parameter of floats"
    update, *others = [as_array(x, "a gradient or a parameter", borrow=True).type for x in row]
    for found in (update, *others):
        if found.kind != "f":
            return TypeError, f"optimizers work on real floats, not on {found}"
        if found.shape != update.shape:
            return ShapeError, f"the gradient has shape {update.shape}, the parameter {found.shape}"
    return None


def _is_idle(x: Any) -> bool:
    return x is None or is_frozen(x)


def filled(params: Any, value: Any = 0) -> Any:
    """An accumulator for each leaf to train. Halves get float32, where small terms survive."""

    def accumulator(leaf: Any) -> Array | None:
        if is_frozen(leaf):
            return None
        found = as_array(leaf, "a parameter", borrow=True).type
        if found.kind not in dtypes.INEXACT:
            return None
        return fnp.full(found.shape, value, dtypes.accumulator_of(found.dtype))

    return tree.map(accumulator, params, is_leaf=is_frozen)


def no_steps() -> Array:
    """The count of a new state."""
    return fnp.zeros((), dtypes.int64)


def needed(name: str, params: Any) -> Any:
    if params is None:
        raise located(TypeError, f"{name} needs the parameters: call update(grads, state, params)")
    return params
