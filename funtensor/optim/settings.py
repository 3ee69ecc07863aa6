"""Hyperparameters. Each may be a number or a traced scalar, and none changes a leaf's dtype."""

import math
from collections.abc import Callable
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import as_array
from funtensor.core.errors import located
from funtensor.primitives.elementwise import converted
from funtensor.random.arguments import require


def scalar(name: str, what: str, value: Any) -> Any:
    """A real number as a weak one: a Python float, or an array of no axes."""
    if isinstance(value, int | float):
        return float(value)
    array = as_array(value, f"{name}: {what}")
    if array.ndim or array.type.kind not in dtypes.REALS:
        raise located(TypeError, f"{name}: {what} must be one real number, not {array.type}")
    return converted(array, dtypes.float64, weak=True)


def _within(words: str, holds: Callable[[Any], Any]) -> Callable[[str, str, Any], Any]:
    def read(name: str, what: str, value: Any) -> Any:
        number = scalar(name, what, value)
        if isinstance(number, Array):
            require(f"{name}: {what} must be {words}, not {{}}", holds, number)
        elif not holds(number):
            raise located(ValueError, f"{name}: {what} must be {words}, not {value}")
        return number

    return read


size = _within("finite and not negative", lambda x: (x >= 0) & (x < math.inf))
bound = _within("at least 0", lambda x: x >= 0)
positive = _within("positive and finite", lambda x: (x > 0) & (x < math.inf))
fraction = _within("at least 0 and below 1", lambda x: (x >= 0) & (x < 1))
share = _within("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
growth = _within("above 1", lambda x: x > 1)


def rate_at(name: str, schedule: Callable[[Any], Any], count: Any) -> Any:
    """A schedule that runs past its end and turns negative would climb the loss."""
    return size(name, "a scheduled learning_rate", schedule(count))


def is_off(value: Any) -> bool:
    """Whether an optional setting is known to do nothing."""
    return value is None or (isinstance(value, int | float) and value == 0)
