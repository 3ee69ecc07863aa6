"""Turning a formula on real arrays into a function that takes whatever NumPy would."""

import functools
from collections.abc import Callable, Sequence
from inspect import Signature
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


def evaluate(
    name: str, function: Callable[..., Array], signature: Signature, args: Any, kwargs: Any
) -> Array:
    """Call a function with every argument as an Array of one float dtype, and halves as float32.

    They are not broadcast, so that work on a parameter is done once and not for each element.
    """
    if kwargs or len(args) != len(signature.parameters):
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise located(TypeError, f"{name}: {error}") from None
        bound.apply_defaults()
        args = bound.args
    arrays = reals(name, *args)
    shape = common_shape(name, [x.shape for x in arrays])
    return narrowed(stretched(function(*map(widened, arrays)), shape), arrays[0])


def formula(function: Callable[P, Array]) -> Callable[P, Array]:
    """A decorator that calls the function through `evaluate`."""
    signature = Signature.from_callable(function)

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Array:
        return evaluate(function.__name__, function, signature, args, kwargs)

    return wrapped
