"""Choosing each element from one of several arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy.arguments import fitted, no_out, one_of, operand, truth
from funtensor.numpy.conversion import asarray
from funtensor.numpy.elementwise import where
from funtensor.numpy.indexing import take_along_axis, within
from funtensor.numpy.joining import stack
from funtensor.numpy.promotion import cast, promote
from funtensor.numpy.shapes import broadcast_arrays
from funtensor.primitives.shapes import zeros

__all__ = ["choose", "piecewise", "select"]


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    """For each element, the choice of the first condition that holds, or else the default."""
    if not 0 < len(condlist) == len(choicelist):
        raise located(
            ValueError, f"select: {len(condlist)} conditions for {len(choicelist)} choices"
        )
    result, *choices = promote("select", default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result


def choose(
    a: ArrayLike, choices: Sequence[ArrayLike], out: None = None, mode: str = "raise"
) -> Array:
    """For each element, that of the choice which `a` numbers. `mode` may be "clip" or "wrap"."""
    no_out("choose", out)
    one_of("choose", "mode", mode, ("raise", "clip", "wrap"))
    index, *options = broadcast_arrays(within("choose", a, len(choices), mode), *choices)
    return take_along_axis(stack(options, -1), index[..., None], mode="promise_in_bounds")[..., 0]


def piecewise(
    x: ArrayLike,
    condlist: Any,
    funclist: Sequence[ArrayLike | Callable[..., Array]],
    *args: Any,
    **kw: Any,
) -> Array:
    """For each element, the function or value of the last condition that holds.

    One function more than there are conditions is the default. Each sees the whole of `x`.
    """
    x = operand("piecewise", x)
    conditions = truth("piecewise", asarray(condlist))
    conditions = conditions[None] if conditions.ndim <= x.ndim else conditions
    if len(funclist) - len(conditions) not in (0, 1):
        raise located(
            ValueError, f"piecewise: {len(conditions)} conditions for {len(funclist)} functions"
        )
    values = [cast(f(x, *args, **kw) if callable(f) else f, x.dtype, x.type.weak) for f in funclist]
    result = values.pop() if len(values) > len(conditions) else zeros(x.type)
    for condition, value in zip(conditions, values):
        result = where(condition, value, result)
    return fitted("piecewise", result, x.shape)
