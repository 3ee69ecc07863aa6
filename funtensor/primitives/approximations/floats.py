"""What the approximations are made of: the layout of a float, polynomials and clamps."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from funtensor.core import dtypes
from funtensor.core.dtypes import DType
from funtensor.core.scalar import Builder, Operand, Scalar
from funtensor.primitives.approximations.coefficients import COEFFICIENTS

LN2 = Fraction("0.69314718055994530941723212145817656807550013436")
LOG2E = math.log2(math.e)

_LONGEST_CHAIN = 12  # terms; a longer polynomial is two chains that run side by side
_LAST_TERMS = 3  # which join one chain again, since the two may cancel


class Format:
    """The layout of float32 or float64."""

    def __init__(self, dtype: DType, fraction: int, bias: int) -> None:
        self.dtype, self.fraction, self.bias = dtype, fraction, bias
        self.word = np.dtype(f"u{dtype.itemsize}")
        self.tiny = 2.0 ** (1 - bias)  # the smallest normal number
        # Adding this rounds a float to a whole number, which is then in the low bits of the sum.
        self.magic = 1.5 * 2.0**fraction

    def bits(self, value: float) -> int:
        return int(np.array(value, self.dtype).view(self.word))

    def parts(self, exact: Fraction, count: int = 2) -> list[float]:
        """Floats of falling size that add up to a constant."""
        head = float(self.dtype.type(float(exact)))
        return [head, *self.parts(exact - Fraction(head), count - 1)] if count > 1 else [head]


FORMATS = {
    dtypes.float32: Format(dtypes.float32, 23, 127),
    dtypes.float64: Format(dtypes.float64, 52, 1023),
}


def _horner(b: Builder, x: Scalar, first: Scalar | float, rest: Sequence[float]) -> Scalar:
    start = b.constant(first, x.dtype) if isinstance(first, float) else first
    return functools.reduce(lambda p, c: b.fma(p, x, c), rest, start)


def polynomial(b: Builder, name: str, x: Scalar) -> Scalar:
    """A polynomial that tools/fit_polynomials.py defines."""
    terms = COEFFICIENTS[name, 8 * x.dtype.itemsize]
    if len(terms) <= _LONGEST_CHAIN:
        return _horner(b, x, terms[0], terms[1:])
    upper, lower = terms[:-_LAST_TERMS], terms[-_LAST_TERMS:]
    halves = upper[len(upper) % 2 :: 2], upper[1 - len(upper) % 2 :: 2]
    odd, even = (_horner(b, x * x, half[0], half[1:]) for half in halves)
    return _horner(b, x, b.fma(odd, x, even), lower)


def two_sum(larger: Scalar, smaller: Scalar) -> tuple[Scalar, Scalar]:
    """A sum, and what rounding took from it."""
    total = larger + smaller
    return total, (larger - total) + smaller


def two_product(b: Builder, x: Scalar, y: Operand) -> tuple[Scalar, Scalar]:
    """A product, and what rounding took from it."""
    return x * y, b.fma(x, y, -(x * y))


def at_least(b: Builder, x: Scalar, low: Operand) -> Scalar:
    """One instruction, which keeps a NaN in `x`."""
    return b.select(x < low, low, x)


def at_most(b: Builder, x: Scalar, high: Operand) -> Scalar:
    return b.select(x > high, high, x)


def with_sign(b: Builder, size: Operand, x: Scalar) -> Scalar:
    return b.intrinsic("copysign", size, x)
