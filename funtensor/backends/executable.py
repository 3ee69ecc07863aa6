"""What every backend produces: a compiled program that takes and returns arrays."""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor.core.concrete import Committed, Concrete, Snapshot
from funtensor.core.ir import Program
from funtensor.core.types import ArrayType

Attempt = Callable[..., Sequence[Concrete] | None]

IMPORTED_NS = time.time_ns()  # source files that changed later may not be the code that runs

# Held across a fork too, or the child could inherit LLVM, or the compiler's import, half way.
compiling: Any = threading.RLock()
os.register_at_fork(
    before=compiling.acquire,
    after_in_parent=compiling.release,
    after_in_child=compiling._at_fork_reinit,
)


class Executable:
    """A compiled program. Its results never share memory with its operands."""

    # `attempt(*operands)` gives the results, or None unless every operand is a Concrete of the
    # right type that the backend can read as it is. It is the whole of a quick call.
    attempt: Attempt

    def __init__(self, program: Program, output_types: Sequence[ArrayType]) -> None:
        """The program is simplified, and so no longer knows which of its results are weak."""
        self.input_types, self.output_types = program.input_types, output_types

    def __call__(self, *operands: Any, donated: Sequence[int] = ()) -> Sequence[Concrete]:
        """Run on arrays of the input types, however they are laid out."""
        attempt = self.donating(donated)
        results = attempt(*operands)
        if results is None:
            results = attempt(*map(_readable, operands))
        assert results is not None
        return results

    def donating(self, donated: Sequence[int]) -> Attempt:
        """`attempt`, taking the memory of those `donated` operands that alone hold theirs."""

        def attempt(*operands: Any) -> Sequence[Concrete] | None:
            uses = Counter(map(id, operands))
            taken = [i for i in donated if uses[id(operands[i])] == 1 and _sole_holder(operands[i])]
            results = self.overwriting(operands, taken)
            for i in taken if results is not None else ():
                operands[i].donate()
            return results

        return attempt if donated else self.attempt

    def overwriting(
        self, operands: Sequence[Any], spare: Sequence[int]
    ) -> Sequence[Concrete] | None:
        """`attempt`, with leave to put results in the memory of the `spare` operands."""
        return self.attempt(*operands)


def _readable(x: Concrete) -> Concrete:
    value = np.require(x._value, requirements=["C", "A"])
    return x if value is x._value else Concrete(value, x.type)


def _sole_holder(x: Any) -> bool:
    """Whether nothing but `x` can reach its memory."""
    is_plain = type(x) in (Concrete, Snapshot, Committed) and x._value.flags.carray  # writeable
    return is_plain and _references(x) in (_OWNER_ALONE, _VIEW_ALONE)


def _references(x: Concrete) -> tuple[int, int]:
    base = x._value.base
    return sys.getrefcount(x._value), 0 if base is None else sys.getrefcount(base)


# Measured rather than written down, since what counts as a reference varies between Pythons.
_BYTE = ArrayType((1,), np.uint8)
_OWNER_ALONE = _references(Concrete(np.empty(1, np.uint8), _BYTE))
_VIEW_ALONE = _references(Concrete(np.empty(1, np.uint8)[:], _BYTE))
