"""Steps that scale, decay or clip the updates, and remember at most a count."""

from typing import Any, NamedTuple

from funtensor import numpy as fnp
from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy.arguments import inexact
from funtensor.numpy.linalg.norms import joint_norm
from funtensor.optim import settings
from funtensor.optim.base import (
    GradientTransformation,
    ScalarOrSchedule,
    Schedule,
    each,
    needed,
    no_steps,
    stateless,
)
from funtensor.optim.parts import masked
from funtensor.primitives.elementwise import converted

_NORM_EPS = 1e-6  # what PyTorch adds to a norm before it divides by it


class ScaleByScheduleState(NamedTuple):
    count: Array  # type: ignore[assignment]


def _times(name: str, factor: Any, updates: Any) -> Any:
    factor = settings.scalar(name, "the factor", factor)
    return each(name, lambda g: (factor * g,), updates)[0]


def identity() -> GradientTransformation:
    """Leave the updates as they are."""
    return stateless(lambda updates, params: updates)


def set_to_zero() -> GradientTransformation:
    """Replace the updates by zeros, which holds their parameters still."""
    return stateless(lambda updates, params: tree.map(fnp.zeros_like, updates))


def scale(step_size: ArrayLike) -> GradientTransformation:
    """Multiply the updates by a number."""
    return stateless(lambda updates, params: _times("scale", step_size, updates))


def scale_by_schedule(step_size_fn: Schedule) -> GradientTransformation:
    """Multiply the updates by `step_size_fn(count)`, where the first count is 0."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        if not isinstance(state, ScaleByScheduleState):
            raise located(TypeError, "a schedule's state is not from this optimizer's init")
        scaled = _times("scale_by_schedule", step_size_fn(state.count), updates)
        return scaled, ScaleByScheduleState(state.count + 1)

    return GradientTransformation(lambda params: ScaleByScheduleState(no_steps()), update)


def scale_by_learning_rate(learning_rate: ScalarOrSchedule) -> GradientTransformation:
    """Multiply by minus a rate or a schedule, which turns a gradient into a step downhill."""
    if callable(learning_rate):
        return scale_by_schedule(lambda count: -settings.rate_at("optim", learning_rate, count))
    return scale(-settings.size("optim", "learning_rate", learning_rate))


def add_decayed_weights(weight_decay: ArrayLike = 0.0, mask: Any = None) -> GradientTransformation:
    """Add `weight_decay * params` to the updates, in the parts that `mask` picks (see `masked`)."""
    name = "add_decayed_weights"
    rate = settings.size(name, "weight_decay", weight_decay)

    def decayed(updates: Any, params: Any) -> Any:
        return each(name, lambda g, p: (g + rate * p,), updates, needed("weight decay", params))[0]

    return stateless(decayed) if mask is None else masked(stateless(decayed), mask)


def clip(max_delta: ArrayLike) -> GradientTransformation:
    """Clip each element of the updates to `[-max_delta, max_delta]`."""
    limit = settings.bound("clip", "max_delta", max_delta)
    return stateless(
        lambda updates, params: each("clip", lambda g: (fnp.clip(g, -limit, limit),), updates)[0]
    )


def global_norm(updates: Any) -> Array:
    """The Euclidean norm of all the leaves together, in single precision at least.

    >>> float(global_norm({"w": 3.0, "b": 4.0}))
    5.0
    """
    leaves = [inexact("global_norm", leaf) for leaf in tree.leaves(updates)]
    dtype = dtypes.accumulator_of(dtypes.real_of(fnp.result_type(0.0, *leaves)))
    return converted(_double_norm(leaves), dtype)


def _double_norm(leaves: list[Any]) -> Array:
    """The square of an exploding float32 gradient overflows just when clipping is needed."""
    return joint_norm([inexact("global_norm", leaf) for leaf in leaves])


def clip_by_global_norm(max_norm: ArrayLike) -> GradientTransformation:
    """Multiply all updates by `min(1, max_norm / (global_norm(updates) + 1e-6))`."""
    name = "clip_by_global_norm"
    limit = settings.bound(name, "max_norm", max_norm)

    def clipped(updates: Any, params: Any) -> Any:
        factor = limit / (_double_norm(tree.leaves(updates)) + _NORM_EPS)
        return _times(name, fnp.minimum(factor, 1), updates)

    return stateless(clipped)
