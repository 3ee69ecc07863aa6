"""Checking what losses compare."""

from typing import Any

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.nn.arguments import below, shaped, whole_numbers
from funtensor.numpy.arguments import inexact, operand, widened
from funtensor.numpy.elementwise import where
from funtensor.numpy.promotion import cast
from funtensor.primitives.checks import ensure
from funtensor.primitives.shapes import stretched


def scores(name: str, x: ArrayLike) -> Array:
    """What a model gives, as floats. A loss of halves is float32, as it is about to be summed."""
    return widened(inexact(name, x))


def of_shape(name: str, what: str, x: ArrayLike, shape: Shape) -> Array:
    x = operand(name, x)
    if x.ndim and x.shape != shape:
        raise located(ShapeError, f"{name}: the {what} must have shape {shape}, not {x.shape}")
    return stretched(x, shape)


def like(name: str, what: str, x: ArrayLike, model: Array) -> Array:
    """An array with the shape of `model`, in its dtype unless it is of wider floats."""
    x = of_shape(name, what, x, model.shape)
    return widened(x) if x.type.kind in "fc" else cast(x, model.dtype, model.type.weak)


def probabilities(name: str, what: str, x: ArrayLike, model: Array) -> Array:
    x = like(name, what, x, model)
    ensure(~((x < 0) | (x > 1)), ValueError, f"{name}: the {what} must be from 0 to 1, not {{}}", x)
    return x


def signs(name: str, targets: ArrayLike, model: Array) -> Array:
    y = like(name, "targets", targets, model)
    ensure(abs(y) == 1, ValueError, f"{name}: the targets must be 1 or -1, not {{}}", y)
    return y


def class_labels(name: str, labels: Any, x: Array, ignored: int | None) -> tuple[Array, Any]:
    """A class for each row of `x`, and a mask of those that count, if any may not."""
    classes = shaped(name, x, "classes").shape[-1]
    given = of_shape(name, "labels", whole_numbers(name, "a label", labels), x.shape[:-1])
    counted = None if ignored is None else given != ignored
    given = given if counted is None else where(counted, given, 0)
    return below(name, "a label", given, classes), counted


def class_weights(name: str, weight: ArrayLike, x: Array) -> Array:
    return cast(of_shape(name, "weight", weight, x.shape[-1:]), x.dtype)
