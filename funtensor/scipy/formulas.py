"""Turning a formula on real arrays into a function that takes whatever NumPy would."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from funtensor.core.array import Array
from funtensor.core.errors import located
from funtensor.numpy.arguments import narrowed, widened
from funtensor.numpy.promotion import common_shape, promote
from funtensor.primitives.shapes import stretched

P = ParamSpec("P")


def reals(name: str, *operands: Any) -> Sequence[Array]:
    """The operands as floats of one dtype."""
    arrays = promote(name, *operands, inexact=True)
    if arrays[0].type.kind == "c":
        raise located(TypeError, f"{name} takes real numbers, not {arrays[0].type}")
    return arrays


def formula(function: Callable[P, Array]) -> Callable[P, Array]:
    """Every argument arrives as an Array of one float dtype, and halves as float32.

    They are not broadcast, so that work on a parameter is done once and not for each element.
    """
    signature = inspect.signature(function)
    name = function.__qualname__
    call: Callable[..., Array] = function

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Array:
        if kwargs or len(args) != len(signature.parameters):
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise located(TypeError, f"{name}: {error}") from None
            bound.apply_defaults()
            args = bound.args
        arrays = reals(name, *args)
        shape = common_shape(name, [x.shape for x in arrays])
        return narrowed(stretched(call(*map(widened, arrays)), shape), arrays[0])

    return wrapped
