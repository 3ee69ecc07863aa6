"""Schedules: functions from the count of updates so far, which may be traced, to a value.

They compute in double precision and give a weak float, which takes the dtype of what it scales.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from funtensor import numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy.promotion import cast
from funtensor.optim import settings
from funtensor.optim.base import Schedule


def _schedule(formula: Callable[[Array], Any]) -> Schedule:
    return lambda count: cast(formula(cast(count, dtypes.float64)), dtypes.float64, weak=True)


def constant_schedule(value: ArrayLike) -> Schedule:
    """`value` at every count."""
    return _schedule(lambda t: fnp.full_like(t, value))


def polynomial_schedule(
    init_value: Any, end_value: Any, power: Any, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """From `init_value` to `end_value`: the gap shrinks as a power of the share of steps left."""
    steps = settings.positive("schedule", "transition_steps", transition_steps)
    begin = settings.size("schedule", "transition_begin", transition_begin)

    def formula(t: Array) -> Any:
        left = 1 - fnp.clip((t - begin) / steps, 0, 1)
        return end_value + (init_value - end_value) * left**power

    return _schedule(formula)


def linear_schedule(
    init_value: Any, end_value: Any, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A straight line from `init_value` to `end_value`, and constant on both sides of it.

    >>> linear_schedule(0.0, 1.0, 4)(fnp.arange(6)).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0, 1.0]
    """
    return polynomial_schedule(init_value, end_value, 1, transition_steps, transition_begin)


def exponential_decay(
    init_value: Any,
    transition_steps: int,
    decay_rate: Any,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Any = None,
) -> Schedule:
    """Multiply by `decay_rate` every `transition_steps`: smoothly, or at once with `staircase`.

    The value stops at `end_value`, if there is one.
    """
    name = "exponential_decay"
    steps = settings.positive(name, "transition_steps", transition_steps)
    begin = settings.size(name, "transition_begin", transition_begin)
    rate = settings.positive(name, "decay_rate", decay_rate)

    def formula(t: Array) -> Any:
        t = fnp.maximum(t - begin, 0)
        value = init_value * rate ** (t // steps if staircase else t / steps)
        if end_value is None:
            return value
        return fnp.where(rate < 1, fnp.maximum(value, end_value), fnp.minimum(value, end_value))

    return _schedule(formula)


def piecewise_constant_schedule(
    init_value: Any, boundaries_and_scales: Mapping[int, Any] | None = None
) -> Schedule:
    """From each count in `boundaries_and_scales` on, multiply by its scale too."""
    name = "piecewise_constant_schedule"
    given = sorted((boundaries_and_scales or {}).items())
    scales = [(boundary, settings.size(name, "a scale", scale)) for boundary, scale in given]

    def formula(t: Array) -> Array:
        value = fnp.full_like(t, init_value)
        for boundary, scale in scales:
            value = fnp.where(t >= boundary, value * scale, value)
        return value

    return _schedule(formula)


def _cosine(name: str, first: Any, last: Any, steps: int, exponent: Any) -> Schedule:
    length = settings.positive(name, "the number of steps of decay", steps)

    def formula(t: Array) -> Any:
        left = (1 + fnp.cos(math.pi * fnp.clip(t / length, 0, 1))) / 2
        return last + (first - last) * left**exponent

    return _schedule(formula)


def cosine_decay_schedule(
    init_value: Any, decay_steps: int, alpha: Any = 0.0, exponent: Any = 1.0
) -> Schedule:
    """Half a cosine from `init_value` down to `alpha * init_value`, where it stays."""
    return _cosine("cosine_decay_schedule", init_value, alpha * init_value, decay_steps, exponent)


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Change to the next schedule at each boundary. Each counts from 0 when it takes over."""
    parts, starts = list(schedules), [0, *boundaries]
    if len(parts) != len(starts) or any(a > b for a, b in itertools.pairwise(starts)):
        raise located(
            ValueError,
            f"join_schedules: {len(parts)} schedules need {len(parts) - 1} boundaries "
            f"in rising order, not {starts[1:]}",
        )

    def joined(count: Any) -> Array:
        value = cast(parts[0](count), dtypes.float64, weak=True)
        for start, part in zip(starts[1:], parts[1:]):
            later = cast(part(fnp.maximum(count - start, 0)), dtypes.float64, weak=True)
            value = fnp.where(count >= start, later, value)
        return value

    return joined


def _after_warmup(init_value: Any, peak_value: Any, steps: int, then: Schedule) -> Schedule:
    if settings.is_off(settings.size("schedule", "warmup_steps", steps)):
        return then
    return join_schedules([linear_schedule(init_value, peak_value, steps), then], [steps])


def warmup_constant_schedule(init_value: Any, peak_value: Any, warmup_steps: int) -> Schedule:
    """A straight line up to `peak_value`, where it stays."""
    return _after_warmup(init_value, peak_value, warmup_steps, constant_schedule(peak_value))


def warmup_cosine_decay_schedule(
    init_value: Any,
    peak_value: Any,
    warmup_steps: int,
    decay_steps: int,
    end_value: Any = 0.0,
    exponent: Any = 1.0,
) -> Schedule:
    """A straight line up, then half a cosine down. `decay_steps` counts the warm-up too."""
    name = "warmup_cosine_decay_schedule"
    decay = _cosine(name, peak_value, end_value, decay_steps - warmup_steps, exponent)
    return _after_warmup(init_value, peak_value, warmup_steps, decay)


def warmup_exponential_decay_schedule(
    init_value: Any,
    peak_value: Any,
    warmup_steps: int,
    transition_steps: int,
    decay_rate: Any,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Any = None,
) -> Schedule:
    """A straight line up, then `exponential_decay`."""
    decay = exponential_decay(
        peak_value, transition_steps, decay_rate, transition_begin, staircase, end_value
    )
    return _after_warmup(init_value, peak_value, warmup_steps, decay)
