"""What a scalar rule is written against. A code generator implements these two protocols.

A rule sees one element at a time; the generator may run it on many lanes at once. So a rule
has no Python branches on values, only `select` and `rarely`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

from funtensor.core.dtypes import DType


class Scalar(Protocol):
    """One boolean, integer, float32 or float64. Both sides of an operator have one dtype.

    Floats follow IEEE 754 exactly, and integers wrap. On integers, `/` and `%` truncate and
    must not be given a zero divisor or overflow, and shift counts must be below the width.
    """

    @property
    def dtype(self) -> DType: ...
    def __add__(self, other: Operand) -> Scalar: ...
    def __radd__(self, other: Operand) -> Scalar: ...
    def __sub__(self, other: Operand) -> Scalar: ...
    def __rsub__(self, other: Operand) -> Scalar: ...
    def __mul__(self, other: Operand) -> Scalar: ...
    def __rmul__(self, other: Operand) -> Scalar: ...
    def __truediv__(self, other: Operand) -> Scalar: ...
    def __rtruediv__(self, other: Operand) -> Scalar: ...
    def __mod__(self, other: Operand) -> Scalar: ...
    def __and__(self, other: Operand) -> Scalar: ...
    def __or__(self, other: Operand) -> Scalar: ...
    def __xor__(self, other: Operand) -> Scalar: ...
    def __lshift__(self, other: Operand) -> Scalar: ...
    def __rshift__(self, other: Operand) -> Scalar: ...
    def __neg__(self) -> Scalar: ...
    def __invert__(self) -> Scalar: ...
    def __abs__(self) -> Scalar: ...
    def __lt__(self, other: Operand) -> Scalar: ...
    def __le__(self, other: Operand) -> Scalar: ...
    def __gt__(self, other: Operand) -> Scalar: ...
    def __ge__(self, other: Operand) -> Scalar: ...
    def __eq__(self, other: Operand) -> Scalar: ...  # type: ignore[override]
    def __ne__(self, other: Operand) -> Scalar: ...  # type: ignore[override]


Operand: TypeAlias = Scalar | float  # a Python number takes the dtype of the other operands


class Builder(Protocol):
    """The operations on scalars that are not operators. Repeating one costs nothing."""

    def constant(self, value: float, dtype: DType) -> Scalar: ...

    def select(self, condition: Scalar, if_true: Operand, if_false: Operand) -> Scalar: ...

    def fma(self, x: Operand, y: Operand, z: Operand) -> Scalar:
        """`x * y + z`, rounded once."""

    def intrinsic(self, name: str, *operands: Operand) -> Scalar:
        """An exact float function: sqrt, floor, ceil, trunc, roundeven or copysign."""

    def convert(self, x: Scalar, dtype: DType) -> Scalar:
        """The same number in another dtype. Floats saturate to integers, and NaN gives 0."""

    def bitcast(self, x: Scalar, dtype: DType) -> Scalar:
        """The same bits in another dtype of the same width."""

    def pair(self, real: Scalar, imaginary: Scalar) -> Scalar:
        """A complex number, which can only be stored or taken apart again."""

    def part(self, x: Scalar, which: int) -> Scalar:
        """Part 0 or 1 of a complex number."""

    def libm(self, name: str, *operands: Scalar) -> Scalar:
        """A function of the C maths library, by its float64 name. It runs a lane at a time."""

    def rarely(self, condition: Scalar, slow: Callable[[], Scalar], usual: Scalar) -> Scalar:
        """`select(condition, slow(), usual)`, skipping `slow` while no lane needs it."""

    def repeat(
        self, count: int, step: Callable[..., tuple[Scalar, ...]], *state: Scalar
    ) -> tuple[Scalar, ...]:
        """`state = step(*state)`, `count` times, as a loop in the generated code."""
