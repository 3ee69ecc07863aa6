"""Powers and roots."""

from funtensor.core.dtypes import KIND
from funtensor.core.scalar import Builder, Scalar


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
    return b.libm("pow", x, y)
