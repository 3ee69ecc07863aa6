"""A result whose derivative raises if it is asked for, and is otherwise no obstacle."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from funtensor.core.array import Array
from funtensor.core.errors import located
from funtensor.core.primitive import Builtin
from funtensor.core.trace import Trace, Tracer, current
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import converted
from funtensor.primitives.linalg.matrices import with_tangent
from funtensor.primitives.rules import linear


def _raise(*_: Any, message: str) -> NoReturn:
    raise located(NotImplementedError, message)


# The tangent in a program, which is pruned unless something needs it.
_refuse: Builtin = linear(
    "refuse",
    lambda x, message: x,
    _raise,
    transpose=_raise,
    batch=lambda xs, _, message: _refuse(xs[0], message=message),
)


class _Refused(Tracer):
    """The tangent where nothing would prune it. No living trace owns it, so any use raises."""

    __slots__ = ("message",)

    def __init__(self, type: ArrayType, message: str) -> None:
        self.owner, self.type, self.message = Trace("a missing derivative"), type, message

    def leaked(self) -> NoReturn:
        _raise(message=self.message)


def without_derivative(value: Array, source: Array, message: str) -> Array:
    """`value`, which was computed from a `source` of its shape."""
    return with_tangent(_rule(message), value, source)


@functools.cache  # a parameter is compared by identity
def _rule(message: str) -> Callable[..., Array]:
    def rule(value: Array, source: Array, tangent: Array) -> Array:
        if current.get().staged:
            return _refuse(converted(tangent, value.dtype), message=message)
        return _Refused(value.type, message)

    return rule
