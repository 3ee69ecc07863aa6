"""The traced values that a custom rule closes over.

A rule runs long after its function was called, when those tracers may be dead. So they are made
operands of the call, and whatever stands for them by then is put in their place.
"""

import functools
import gc
import itertools
from collections.abc import Sequence
from types import CellType, FunctionType, MethodType
from typing import Any, Self

from funtensor.core.array import Array
from funtensor.core.primitive import Params, Primitive
from funtensor.core.trace import EVALUATION, Trace, Tracer, current, under

_SEARCHED = 1000  # objects; a tracer that is further away is reported as leaked, if it is used
_HOLDERS = (tuple, list, dict, CellType, MethodType, functools.partial)


class Substitution(Trace):
    """Puts new values in place of old ones, wherever those turn up as operands."""

    def __init__(self, old: Sequence[Array], new: Sequence[Array]) -> None:
        super().__init__("a custom rule")
        self._new = {id(a): b for a, b in zip(old, new, strict=True)}
        self._dead = {x.owner for x in old if isinstance(x, Tracer) and not x.owner.alive}

    def __enter__(self) -> Self:
        for trace in self._dead:  # or a loop inside the rule would refuse to capture their values
            trace.alive = True
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        for trace in self._dead:
            trace.alive = False
        super().__exit__(*exception)

    def replaced(self, x: Any) -> Any:
        return self._new.get(id(x), x)

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        with under(self.parent):
            return self.parent.apply(primitive, [self.replaced(x) for x in operands], params)


def _is_usable(x: Tracer) -> bool:
    trace = current.get()
    while trace is not EVALUATION:
        if trace is x.owner or (isinstance(trace, Substitution) and trace.replaced(x) is not x):
            return True
        trace = trace.parent
    return False


def closed_over(*roots: Any) -> list[Array]:
    """The tracers that functions and containers hold, found without calling anything."""
    found, seen = list(roots), set(map(id, roots))
    for x in itertools.islice(found, _SEARCHED):
        held: Sequence[Any] = ()
        if isinstance(x, FunctionType):
            held = x.__closure__, x.__defaults__, x.__kwdefaults__
        elif isinstance(x, _HOLDERS):
            held = gc.get_referents(x)[:_SEARCHED]
        elif hasattr(type(x), "__dataclass_fields__"):
            held = [getattr(x, name, None) for name in x.__dataclass_fields__]
        elif callable(x) and not isinstance(x, type):
            held = [getattr(x, "__dict__", None)]
        found += {id(item): item for item in held if id(item) not in seen}.values()
        seen.update(map(id, held))
    return [x for x in found if isinstance(x, Tracer) and _is_usable(x)]
