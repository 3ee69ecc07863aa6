"""Powers and roots."""

import math

from funtensor.core.dtypes import KIND
from funtensor.core.scalar import Builder, Scalar
from funtensor.primitives.approximations.exponentials import exp2, exp_of_sum
from funtensor.primitives.approximations.floats import (
    FORMATS,
    LOG2E,
    at_least,
    two_product,
    with_sign,
)
from funtensor.primitives.approximations.logarithms import log_parts, long_log


def _whole_power(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    """By squaring, which wraps as NumPy does. A negative exponent counts as zero."""

    def step(result: Scalar, square: Scalar, bits: Scalar) -> tuple[Scalar, ...]:
        return b.select((bits & 1) != 0, result * square, result), square * square, bits >> 1

    def by_lowest(count: int) -> Scalar:
        return b.repeat(count, step, b.constant(1, x.dtype), x, exponent)[0]

    exponent = b.select(y < 0, 0, y)
    return b.rarely(exponent > 63, lambda: by_lowest(8 * x.dtype.itemsize), by_lowest(6))


def power(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    if KIND[x.dtype] != "f":
        return _whole_power(b, x, y)
    log_high, log_low = long_log(b, abs(x))
    high, low = two_product(b, y, log_high)
    size = b.select((y == 0) | (abs(x) == 1), 1.0, exp_of_sum(b, high, b.fma(y, log_low, low)))
    is_whole = b.intrinsic("trunc", y) == y
    is_odd = is_whole & (b.intrinsic("trunc", 0.5 * y) != 0.5 * y)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return b.select(is_complex, math.nan, b.select(is_odd, with_sign(b, size, x), size))


def cbrt(b: Builder, x: Scalar) -> Scalar:
    minus_k, rest = log_parts(b, abs(x))
    guess = with_sign(b, exp2(b, b.fma(rest, LOG2E, -minus_k) * (1 / 3)), x)
    root = b.fma(x / (guess * guess) - guess, 1 / 3, guess)  # one step of Newton's method
    return b.select((x != 0) & (abs(x) < math.inf), root, x)


def hypot(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    bias = FORMATS[x.dtype].bias
    safe, shift = 2.0 ** int(0.4 * bias), 2.0 ** int(0.7 * bias)  # keep the larger square normal
    larger = at_least(b, abs(x), abs(y))

    def by_size(if_large: float) -> Scalar:
        otherwise = b.select(larger < 1 / safe, 1 / if_large, b.constant(1, x.dtype))
        return b.select(larger > safe, if_large, otherwise)

    u, v = x * by_size(1 / shift), y * by_size(1 / shift)
    length = b.intrinsic("sqrt", b.fma(u, u, v * v)) * by_size(shift)
    return b.select((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, length)
