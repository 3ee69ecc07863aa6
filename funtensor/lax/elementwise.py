"""The elementwise functions that NumPy lacks, or defines differently."""

import enum
import operator
from typing import Any

import numpy as np

import funtensor.numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike, Opaque
from funtensor.core.concrete import as_array
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import operand as array_of
from funtensor.numpy.arguments import rearranged
from funtensor.numpy.promotion import align, pair, promote
from funtensor.primitives import elementary, elementwise, special
from funtensor.primitives.arithmetic import make_complex
from funtensor.primitives.binary import count_ones
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted
from funtensor.primitives.logic import bitcast, signed_like
from funtensor.primitives.rules import common_dtype

__all__ = ["RoundingMethod", "bitcast_convert_type", "clamp", "clz", "complex"]
__all__ += ["convert_element_type", "digamma", "div", "erf", "erf_inv", "erfc", "integer_pow"]
__all__ += ["lgamma", "logistic", "population_count", "round", "rsqrt", "select", "select_n"]
__all__ += ["shift_right_arithmetic", "shift_right_logical"]


class RoundingMethod(enum.IntEnum):
    """Where `round` takes a number that is halfway between two integers."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """The nearest whole number. Unlike in NumPy, halves go away from zero by default."""
    x = array_of("round", x)
    common_dtype("round", dtypes.FLOATS, [x.type])
    if RoundingMethod(rounding_method) == RoundingMethod.TO_NEAREST_EVEN:
        return fnp.rint(x)
    whole = fnp.trunc(x)
    return fnp.where(abs(x - whole) >= 0.5, whole + fnp.sign(x), whole)


def div(x: ArrayLike, y: ArrayLike) -> Array:
    """`x / y`. The quotient of integers is an integer, rounded towards zero."""
    x, y = pair("div", x, y)
    return x / y if x.type.kind in dtypes.INEXACT else (x - fnp.fmod(x, y)) // y


def rsqrt(x: ArrayLike) -> Array:
    """`1 / sqrt(x)`."""
    return 1 / fnp.sqrt(x)


def integer_pow(x: ArrayLike, y: int) -> Array:
    """`x ** y` for a static integer `y`."""
    return fnp.power(x, operator.index(y))


def logistic(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return elementary.logistic(*promote("logistic", x, inexact=True))


def erf(x: ArrayLike) -> Array:
    """The error function."""
    return special.erf(*promote("erf", x, inexact=True))


def erfc(x: ArrayLike) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return special.erfc(*promote("erfc", x, inexact=True))


def erf_inv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""
    return special.erf_inv(*promote("erf_inv", x, inexact=True))


def lgamma(x: ArrayLike) -> Array:
    """The logarithm of the absolute value of the gamma function."""
    return special.gammaln(*promote("lgamma", x, inexact=True))


def digamma(x: ArrayLike) -> Array:
    """The derivative of `lgamma`."""
    return special.digamma(*promote("digamma", x, inexact=True))


def complex(x: ArrayLike, y: ArrayLike) -> Array:
    """The complex number with real part `x` and imaginary part `y`."""
    return make_complex(*pair("complex", x, y, inexact=True))


def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x`, held between `min` and `max`."""
    return fnp.clip(x, min, max)


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """`where`, for a boolean `pred`."""
    if isinstance(on_true, Opaque):
        return rearranged("select", lambda x, y: select(pred, x, y), (on_true, on_false))
    operands = as_array(pred, "select's pred"), *promote("select", on_true, on_false)
    return elementwise.select(*align("select", operands))


def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """Each element from `cases[which]`. A `which` that names no case raises IndexError."""
    if not cases:
        raise located(TypeError, "select_n needs at least one case")
    which = as_array(which, "select_n's which")
    common_dtype("select_n's which", dtypes.BITS, [which.type])
    index = converted(which, dtypes.int64)
    if which.type.kind != "b" or len(cases) == 1:
        problem = f"select_n: index {{}} is out of range for {len(cases)} cases"
        ensure((index >= 0) & (index < len(cases)), IndexError, problem, which)
    result, *others = promote("select_n", *cases)
    for number, case in enumerate(others, 1):
        result = select(index == number, case, result)
    return result


def convert_element_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """The same numbers in another dtype."""
    return fnp.astype(operand, new_dtype)


def _unsigned(name: str, x: Array, kinds: str = dtypes.INTEGERS) -> Array:
    common_dtype(name, kinds, [x.type])
    return bitcast(x, dtype=np.dtype(f"u{x.itemsize}"))


def bitcast_convert_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """The same bits in another dtype.

    A narrower dtype adds a last axis, with the low bits first. A wider one takes that axis away.
    """
    name, dtype = "bitcast_convert_type", dtypes.canonical(new_dtype)
    x = _unsigned(name, array_of(name, operand), dtypes.REALS)
    target, (narrow, wide) = np.dtype(f"u{dtype.itemsize}"), sorted((x.itemsize, dtype.itemsize))
    if narrow < wide:
        offsets = fnp.arange(wide // narrow, dtype=f"u{wide}") * (8 * narrow)
        if x.itemsize == wide:
            x = converted(x[..., None] >> offsets, target)
        elif x.shape[-1:] == offsets.shape:
            x = fnp.sum(converted(x, target) << offsets, -1, dtype=target)
        else:
            problem = f"{name}: {dtype} needs a last axis of {offsets.size}, not shape {x.shape}"
            raise located(ShapeError, problem)
    return bitcast(x, dtype=dtype)


def shift_right_logical(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y` with zeros coming in, whether or not the dtype is signed."""
    x, y = pair("shift_right_logical", x, y)
    bits, count = (_unsigned("shift_right_logical", v) for v in (x, y))
    return bitcast(bits >> count, dtype=x.dtype)


def shift_right_arithmetic(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y` with copies of the top bit coming in, whether or not the dtype is signed."""
    x, y = pair("shift_right_arithmetic", x, y)
    common_dtype("shift_right_arithmetic", dtypes.INTEGERS, [x.type])
    bits, count = (bitcast(v, dtype=signed_like(x.dtype)) for v in (x, y))
    return bitcast(bits >> count, dtype=x.dtype)


def population_count(x: ArrayLike) -> Array:
    """How many bits of each integer are set."""
    x = array_of("population_count", x)
    return count_ones(_unsigned("population_count", x)).astype(x.dtype)


def clz(x: ArrayLike) -> Array:
    """How many zero bits each integer begins with."""
    x = array_of("clz", x)
    bits = _unsigned("clz", x)
    for step in range((8 * x.itemsize).bit_length() - 1):
        bits = bits | bits >> 2**step
    return bitcast(population_count(~bits), dtype=x.dtype)
