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


class Format:
    """The layout of float32 or float64."""

    def __init__(self, dtype: DType, fraction: int, bias: int) -> None:
        self.dtype, self.fraction, self.bias = dtype, fraction, bias
        self.word = np.dtype(f"u{dtype.itemsize}")
        self.epsilon, self.tiny = 2.0**-fraction, 2.0 ** (1 - bias)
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


def horner(b: Builder, x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """The polynomial with these coefficients, from the highest power down."""
    if len(coefficients) > _LONGEST_CHAIN:
        *upper, last = coefficients
        odd, even = (_chain(b, x * x, upper[::-1][start::2][::-1]) for start in (1, 0))
        return b.fma(b.fma(odd, x, even), x, last)
    return _chain(b, x, coefficients)


def _chain(b: Builder, x: Scalar, coefficients: Sequence[float]) -> Scalar:
    first, *rest = coefficients
    return functools.reduce(lambda p, c: b.fma(p, x, c), rest, b.constant(first, x.dtype))


def polynomial(b: Builder, name: str, x: Scalar) -> Scalar:
    """A polynomial that tools/fit_polynomials.py defines."""
    return horner(b, x, COEFFICIENTS[name, 8 * x.dtype.itemsize])


def at_least(b: Builder, x: Scalar, low: Operand) -> Scalar:
    """One instruction, which keeps a NaN in `x`."""
    return b.select(x < low, low, x)


def at_most(b: Builder, x: Scalar, high: Operand) -> Scalar:
    return b.select(x > high, high, x)


def with_sign(b: Builder, size: Operand, x: Scalar) -> Scalar:
    return b.intrinsic("copysign", size, x)
