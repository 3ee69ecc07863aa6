"""Comparisons, tests on floats, and operations on bits."""

from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.dtypes import ANY, BITS, FLOATS, INEXACT, INTEGERS, DType
from funtensor.core.errors import located
from funtensor.core.scalar import Builder, Scalar
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import Elementwise, predicate


def _test(name: str, kinds: str, scalar: Any) -> Elementwise:
    return Elementwise(name, getattr(np, name), predicate(kinds, name), scalar=scalar)


def signed_like(dtype: DType) -> DType:
    """The signed integer of the same width."""
    return np.dtype(f"i{dtype.itemsize}")


equal = _test("equal", ANY, lambda b, x, y: x == y)
not_equal = _test("not_equal", ANY, lambda b, x, y: x != y)
less = _test("less", ANY, lambda b, x, y: x < y)
less_equal = _test("less_equal", ANY, lambda b, x, y: x <= y)
isfinite = _test("isfinite", INEXACT, lambda b, x: abs(x) < np.inf)
signbit = _test("signbit", FLOATS, lambda b, x: b.bitcast(x, signed_like(x.dtype)) < 0)

bitwise_and = Elementwise("and", np.bitwise_and, BITS, scalar=lambda b, x, y: x & y)
bitwise_or = Elementwise("or", np.bitwise_or, BITS, scalar=lambda b, x, y: x | y)
bitwise_xor = Elementwise("xor", np.bitwise_xor, BITS, scalar=lambda b, x, y: x ^ y)
invert = Elementwise("not", np.invert, BITS, scalar=lambda b, x: ~x)


def _shift(b: Builder, x: Scalar, count: Scalar, left: bool) -> Scalar:
    """A count that is negative, or not below the width, shifts every bit out."""
    last = 8 * x.dtype.itemsize - 1
    within = (count & last) == count
    if not left and dtypes.KIND[x.dtype] == "i":
        return x >> b.select(within, count, last)
    return b.select(within, x << (count & last) if left else x >> (count & last), 0)


left_shift = Elementwise(
    "left_shift", np.left_shift, INTEGERS, scalar=lambda b, x, n: _shift(b, x, n, left=True)
)
right_shift = Elementwise(
    "right_shift", np.right_shift, INTEGERS, scalar=lambda b, x, n: _shift(b, x, n, left=False)
)


def _bitcast_dtype(x: ArrayType, dtype: DType) -> tuple[DType, bool]:
    if x.dtype.itemsize != dtype.itemsize or dtypes.bool_ in (x.dtype, dtype):
        raise located(TypeError, f"bitcast takes numbers of one width, not {x.dtype} and {dtype}")
    return dtype, False


bitcast = Elementwise(
    "bitcast",
    lambda x, dtype: x.view(dtype),
    _bitcast_dtype,
    scalar=lambda b, x, dtype: b.bitcast(x, dtype),
    cost=0,
)
