"""What every backend produces: a compiled program that takes and returns arrays."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import Concrete
from funtensor.core.ir import Program
from funtensor.core.types import ArrayType


class Executable:
    """A compiled program. Its results never share memory with its operands."""

    # `attempt(*operands)` gives the results, or None unless every operand is a Concrete of the
    # right type that the backend can read as it is. It is the whole of a quick call.
    attempt: Callable[..., Sequence[Concrete] | None]

    def __init__(self, program: Program, output_types: Sequence[ArrayType]) -> None:
        """The program is simplified, and so no longer knows which of its results are weak."""
        self.input_types, self.output_types = program.input_types, output_types

    def __call__(self, *operands: Any) -> Sequence[Concrete]:
        """Run on arrays of the input types, however they are laid out."""
        results = self.attempt(*operands)
        if results is None:
            results = self.attempt(*self.readable(operands))
        assert results is not None
        return results

    def readable(self, operands: Sequence[Any]) -> list[Concrete]:
        return [Concrete(np.require(x._value, requirements=["C", "A"]), x.type) for x in operands]

    def donating(self, operands: Sequence[Array], donated: Sequence[Any]) -> Sequence[Concrete]:
        """Run, and take the memory of those `donated` operands that alone hold theirs."""
        uses, offered = Counter(map(id, operands)), set(map(id, donated))
        taken = {
            i: x
            for i, x in enumerate(operands)
            if type(x) is Concrete and id(x) in offered and uses[id(x)] == 1 and _sole_holder(x)
        }
        results = self.overwriting(operands, set(taken))
        for x in taken.values():
            x.donate()
        return results

    def overwriting(self, operands: Sequence[Array], spare: set[int]) -> Sequence[Concrete]:
        """Run, with leave to put results in the memory of the `spare` operands."""
        return self(*operands)


def _sole_holder(x: Concrete) -> bool:
    """Whether nothing but `x` can reach its memory."""
    return x._value.flags.writeable and _references(x) in (_OWNER_ALONE, _VIEW_ALONE)


def _references(x: Concrete) -> tuple[int, int]:
    base = x._value.base
    return sys.getrefcount(x._value), 0 if base is None else sys.getrefcount(base)


# Measured rather than written down, since what counts as a reference varies between Pythons.
_BYTE = ArrayType((1,), np.uint8)
_OWNER_ALONE = _references(Concrete(np.empty(1, np.uint8), _BYTE))
_VIEW_ALONE = _references(Concrete(np.empty(1, np.uint8)[:], _BYTE))
