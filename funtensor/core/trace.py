"""Traces decide what applying a primitive means; tracers are the values that they follow.

One trace is current. It handles its own tracers, treats every other value as a constant, and
does its work by applying primitives under its parent. The outermost trace evaluates.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import Concrete, quiet
from funtensor.core.errors import ConcretizationError, LeakedTracerError, located, user_source

if TYPE_CHECKING:
    from funtensor.core.primitive import Params, Primitive

_new = object.__new__


class Trace:
    """An interpreter of primitives. It is current inside a `with` block, and dead after it."""

    is_control_flow = False  # whether it traces the body of a loop, or a branch
    evaluates = False  # whether all that is done here gives concrete arrays

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent: Trace = current.get()
        self.staged: bool = self.parent.staged  # whether what is done here ends up in a program
        self.keeps_lines: bool = self.parent.keeps_lines  # whether a tape notes them, at a cost
        self.source = user_source()
        self.alive = False

    def __enter__(self) -> Self:
        self.alive = True
        self._token = current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.alive = False
        current.reset(self._token)

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        """The result of the primitive: an array, or a list if it has several."""
        raise NotImplementedError


class Evaluation(Trace):
    """The outermost trace: it runs array implementations. Eager speed is decided here."""

    evaluates = True

    def __init__(self) -> None:
        self.name, self.staged, self.alive = "evaluation", False, True
        self.keeps_lines = False
        self.routes = False  # whether arrays may be on other devices than the CPU

    def route(self, apply: Callable[..., Any] | None) -> None:
        """Evaluate by this function from now on. Until then, devices cost the CPU no time."""
        self.apply, self.routes = apply or self.on_host, apply is not None  # type: ignore[method-assign]

    def on_host(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        key: tuple[Any, ...]
        if len(operands) == 2:
            x, y = operands
            key = x.type, y.type
        else:
            key = (operands[0].type,) if len(operands) == 1 else tuple([x.type for x in operands])
        try:
            type, run = primitive.prepared[(*key, *params.items()) if params else key]
        except (KeyError, TypeError):
            type, run = primitive.prepare(key, params)
        if len(key) == 2:
            value = quiet().run(run, x._value, y._value)
        elif len(key) == 1:
            value = quiet().run(run, operands[0]._value)
        else:
            value = quiet().run(run, *[x._value for x in operands])
        if primitive.multiple_results:
            return [Concrete(np.asarray(v), t) for v, t in zip(value, type)]
        result = _new(Concrete)  # without the call of __init__
        result._value, result.type = value if type.ndim else np.asarray(value), type
        return result

    apply = on_host


EVALUATION = Evaluation()
current: ContextVar[Trace] = ContextVar("current_trace", default=EVALUATION)


@contextmanager
def under(trace: Trace) -> Iterator[None]:
    """Make a trace that is already alive the current one, for a while."""
    token = current.set(trace)
    try:
        yield
    finally:
        current.reset(token)


class Tracer(Array):
    """Stands for an array inside a transform."""

    __slots__ = ("owner",)
    owner: Trace

    def __repr__(self) -> str:
        return f"Tracer({self.type}, by {self.owner.name})"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def _value(self) -> NoReturn:
        # Only evaluation reads this, and a tracer gets that far only if its trace is not above.
        raise self.leaked()

    def leaked(self) -> LeakedTracerError:
        return located(
            LeakedTracerError,
            f"a traced {self.type} is used outside the {self.owner.name} that made it "
            f"(called at {self.owner.source}). Return it from the transformed function; do not "
            "keep it in a global or an attribute, or hand it to another thread.",
        )

    def _contents(self, purpose: str, discrete: bool = False) -> np.ndarray[Any, Any]:
        if not self.owner.alive:
            raise self.leaked()
        raise located(
            ConcretizationError,
            f"{purpose} needs the contents of a {self.type} that is traced by {self.owner.name}. "
            + self._advice(),
        )

    def _advice(self) -> str:
        return "Use funtensor.numpy on it, and `where` or `lax.cond` in place of `if`."
