"""The elementwise functions that stand on one primitive, behind promotion and broadcasting."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeGuard, TypeVar, overload

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike, Opaque, ops
from funtensor.core.concrete import Concrete
from funtensor.core.errors import located
from funtensor.core.primitive import Builtin
from funtensor.core.trace import current
from funtensor.numpy.arguments import inexact, no_out, operand, rearranged, truth
from funtensor.numpy.promotion import align, pair, promote
from funtensor.primitives import arithmetic, elementary, logic
from funtensor.primitives import elementwise as basic
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted, select
from funtensor.primitives.shapes import filled

__all__ = ["abs", "absolute", "acos", "acosh", "add", "arccos", "arccosh", "arcsin", "arcsinh"]
__all__ += ["arctan", "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh"]
__all__ += ["bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or"]
__all__ += ["bitwise_right_shift", "bitwise_xor", "cbrt", "ceil", "clip", "conj", "conjugate"]
__all__ += ["copysign", "cos", "cosh", "divide", "equal", "exp", "exp2", "expm1", "fabs", "floor"]
__all__ += ["floor_divide", "fmod", "greater", "greater_equal", "hypot", "imag", "invert"]
__all__ += ["isfinite", "isinf", "isnan", "left_shift", "less", "less_equal", "log", "log1p"]
__all__ += ["log2", "log10", "logaddexp", "logical_and", "logical_not", "logical_or"]
__all__ += ["logical_xor", "maximum", "minimum", "mod", "multiply", "negative", "nextafter"]
__all__ += ["not_equal", "positive", "pow", "power", "real", "reciprocal", "remainder"]
__all__ += ["right_shift", "rint", "sign", "signbit", "sin", "sinh", "sqrt", "square", "subtract"]
__all__ += ["tan", "tanh", "true_divide", "trunc", "where"]

_REALS = (int, float)
F = TypeVar("F", bound=Callable[..., Any])


class Unary(Protocol):
    def __call__(self, x: ArrayLike, /) -> Array: ...


class Binary(Protocol):
    def __call__(self, x1: ArrayLike, x2: ArrayLike, /) -> Array: ...


def named(function: F, name: str, doc: str) -> F:
    """Give a closure the name under which its module exports it, for `help` and for pickle."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(primitive: Builtin, doc: str) -> Unary:
    """A function that is computed in floats or complex numbers."""
    name = primitive.name

    def function(x: ArrayLike, /) -> Array:
        if not (isinstance(x, Array) and x.type.kind == "f"):
            x = inexact(name, x)
        return current.get().apply(primitive, (x,), {})  # type: ignore[no-any-return]

    return named(function, name, doc)


def _as_numbers(*operands: Array) -> list[Array]:
    return [converted(x, dtypes.int32) if x.type.kind == "b" else x for x in operands]


def _binary(
    primitive: Builtin,
    doc: str,
    name: str = "",
    floats: bool = False,
    booleans: Callable[..., Array] | None = None,
) -> Binary:
    """Booleans go to the function `booleans`, or else count as int32."""
    name = name or primitive.name

    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        operands = pair(name, x1, x2, floats)
        if operands[0].type.kind == "b":
            return booleans(*operands) if booleans else primitive(*_as_numbers(*operands))
        return current.get().apply(primitive, operands, {})  # type: ignore[no-any-return]

    return named(function, name, doc)


sqrt = _unary(elementary.sqrt, "The square root.")
cbrt = _unary(elementary.cbrt, "The real cube root.")
exp = _unary(elementary.exp, "e to the power x.")
exp2 = _unary(elementary.exp2, "2 to the power x.")
expm1 = _unary(elementary.expm1, "exp(x) - 1, accurate near zero.")
log = _unary(elementary.log, "The natural logarithm.")
log2 = _unary(elementary.log2, "The logarithm to base 2.")
log10 = _unary(elementary.log10, "The logarithm to base 10.")
log1p = _unary(elementary.log1p, "log(1 + x), accurate near zero.")
sin = _unary(elementary.sin, "The sine of an angle in radians.")
cos = _unary(elementary.cos, "The cosine of an angle in radians.")
tan = _unary(elementary.tan, "The tangent of an angle in radians.")
arcsin = asin = _unary(elementary.arcsin, "The inverse sine.")
arccos = acos = _unary(elementary.arccos, "The inverse cosine.")
arctan = atan = _unary(elementary.arctan, "The inverse tangent.")
sinh = _unary(elementary.sinh, "The hyperbolic sine.")
cosh = _unary(elementary.cosh, "The hyperbolic cosine.")
tanh = _unary(elementary.tanh, "The hyperbolic tangent.")
arcsinh = asinh = _unary(elementary.arcsinh, "The inverse hyperbolic sine.")
arccosh = acosh = _unary(elementary.arccosh, "The inverse hyperbolic cosine.")
arctanh = atanh = _unary(elementary.arctanh, "The inverse hyperbolic tangent.")
signbit = _unary(logic.signbit, "Whether the sign bit is set, as it is in -0.0.")

add = _binary(basic.add, "x1 + x2.", booleans=logic.bitwise_or)
subtract = _binary(arithmetic.subtract, "x1 - x2.", booleans=arithmetic.subtract)
multiply = _binary(arithmetic.multiply, "x1 * x2.", booleans=logic.bitwise_and)
divide = true_divide = _binary(arithmetic.divide, "x1 / x2, in floats.", floats=True)
floor_divide = _binary(arithmetic.floor_divide, "x1 // x2. An integer divided by zero is zero.")
remainder = mod = _binary(arithmetic.remainder, "x1 % x2, with the sign of x2.")
fmod = _binary(arithmetic.fmod, "The remainder with the sign of x1.")
copysign = _binary(arithmetic.copysign, "The size of x1 with the sign of x2.", floats=True)
nextafter = _binary(
    arithmetic.nextafter, "The float next to x1 in the direction of x2.", floats=True
)
arctan2 = atan2 = _binary(elementary.arctan2, "The angle of the point (x2, x1).", floats=True)
hypot = _binary(elementary.hypot, "sqrt(x1**2 + x2**2), without overflow.", floats=True)
logaddexp = _binary(elementary.logaddexp, "log(exp(x1) + exp(x2)), without overflow.", floats=True)

bitwise_and = _binary(logic.bitwise_and, "x1 & x2.", "bitwise_and", booleans=logic.bitwise_and)
bitwise_or = _binary(logic.bitwise_or, "x1 | x2.", "bitwise_or", booleans=logic.bitwise_or)
bitwise_xor = _binary(logic.bitwise_xor, "x1 ^ x2.", "bitwise_xor", booleans=logic.bitwise_xor)
left_shift = bitwise_left_shift = _binary(logic.left_shift, "x1 << x2.")
right_shift = bitwise_right_shift = _binary(logic.right_shift, "x1 >> x2, which keeps the sign.")


def invert(x: ArrayLike, /) -> Array:
    """~x: every bit flipped."""
    return logic.invert(operand("invert", x))


bitwise_invert = bitwise_not = invert


def logical_not(x: ArrayLike, /) -> Array:
    """Whether x is zero."""
    return logic.invert(truth("logical_not", x))


def _logical(name: str, primitive: Builtin, doc: str) -> Binary:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        return primitive(*align(name, [truth(name, x1), truth(name, x2)]))

    return named(function, name, doc)


logical_and = _logical("logical_and", logic.bitwise_and, "Whether neither is zero.")
logical_or = _logical("logical_or", logic.bitwise_or, "Whether either is not zero.")
logical_xor = _logical("logical_xor", logic.bitwise_xor, "Whether just one is not zero.")


def _integer_range(x: Any) -> tuple[int, int] | None:
    if type(x) is int:
        return x, x
    dtype = getattr(x, "dtype", None)
    return dtypes.extremes(dtype) if dtype is not None and dtype.kind in "iu" else None


def _comparison(
    name: str, symbol: str, primitive: Builtin, relation: Any, swap: bool = False
) -> Binary:
    """Integers compare exactly, also where promotion would round or wrap one of them."""

    def apply(operands: Sequence[Array]) -> Array:
        return primitive(*(operands[::-1] if swap else operands))

    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        if isinstance(x1, Array) and (
            x1.type.kind == "f" or (isinstance(x2, Array) and x1.type.dtype is x2.type.dtype)
        ):
            return apply(pair(name, x1, x2))
        first, second = _integer_range(x1), _integer_range(x2)
        if first is None or second is None:
            return apply(pair(name, x1, x2))
        if type(x1) is int or type(x2) is int:
            if first[0] <= second[1] and second[0] <= first[1]:
                return apply(pair(name, x1, x2))
            shape = np.shape(x2 if type(x1) is int else x1)
            return filled(relation(first[0], second[0]), shape, dtypes.bool_)
        x, y = operand(name, x1), operand(name, x2)
        if {x.type.kind, y.type.kind} == {"i", "u"} and dtypes.uint64 in (x.dtype, y.dtype):
            negative, outcome = (x < 0, relation(0, 1)) if first[0] else (y < 0, relation(1, 0))
            unsigned = [converted(v, dtypes.uint64) for v in (x, y)]
            return where(negative, outcome, apply(align(name, unsigned)))
        return apply(pair(name, converted(x, x.dtype), converted(y, y.dtype)))

    return named(function, name, f"x1 {symbol} x2.")


equal = _comparison("equal", "==", logic.equal, operator.eq)
not_equal = _comparison("not_equal", "!=", logic.not_equal, operator.ne)
less = _comparison("less", "<", logic.less, operator.lt)
less_equal = _comparison("less_equal", "<=", logic.less_equal, operator.le)
greater = _comparison("greater", ">", logic.less, operator.gt, swap=True)
greater_equal = _comparison("greater_equal", ">=", logic.less_equal, operator.ge, swap=True)


def _extreme(primitive: Builtin, wins: Binary, doc: str) -> Binary:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        x, y = pair(primitive.name, x1, x2)
        if x.type.kind == "c":  # ordered by the real part, then by the imaginary part
            return where(wins(x, y) | isnan(x), x, y)
        return primitive(x, y)

    return named(function, primitive.name, doc)


maximum = _extreme(arithmetic.maximum, greater_equal, "The larger, or NaN. A tie shares the slope.")
minimum = _extreme(arithmetic.minimum, less_equal, "The smaller, or NaN. A tie shares the slope.")


def _rounding(primitive: Builtin, doc: str) -> Unary:
    def function(x: ArrayLike, /) -> Array:
        x = operand(primitive.name, x)
        return x if x.type.kind in dtypes.BITS else primitive(x)

    return named(function, primitive.name, doc)


floor = _rounding(arithmetic.floor, "Round down. Integers stay as they are.")
ceil = _rounding(arithmetic.ceil, "Round up. Integers stay as they are.")
trunc = _rounding(arithmetic.trunc, "Round towards zero. Integers stay as they are.")


def rint(x: ArrayLike, /) -> Array:
    """Round to the nearest whole number, and a half to the even one. The result is inexact."""
    x = inexact("rint", x)
    if x.type.kind == "c":
        return arithmetic.make_complex(rint(real(x)), rint(imag(x)))
    return arithmetic.rint(x)


def negative(x: ArrayLike, /) -> Array:
    """-x."""
    return arithmetic.negative(operand("negative", x))


def positive(x: ArrayLike, /) -> Array:
    """+x."""
    return operand("positive", x)


def absolute(x: ArrayLike, /) -> Array:
    """The magnitude, which is real."""
    x = operand("absolute", x)
    return x if x.type.kind in "bu" else arithmetic.absolute(x)


abs = absolute


def fabs(x: ArrayLike, /) -> Array:
    """The magnitude, as a float."""
    return absolute(inexact("fabs", x))


def sign(x: ArrayLike, /) -> Array:
    """-1, 0 or 1; for a complex number, x / abs(x)."""
    x = operand("sign", x)
    if x.type.kind != "c":
        return arithmetic.sign(x)
    size = absolute(x)
    return where(x == 0, 0, arithmetic.make_complex(real(x) / size, imag(x) / size))


def reciprocal(x: ArrayLike, /) -> Array:
    """1 / x, in floats."""
    return 1 / inexact("reciprocal", x)


def square(x: ArrayLike, /) -> Array:
    """x * x."""
    return arithmetic.integer_power(*_as_numbers(operand("square", x)), exponent=2)


_MULTIPLIED_OUT = 4  # the highest power of a float for which multiplying stays within 2 ulp


def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """x1 ** x2. An integer to a negative integer power raises ValueError."""
    x, y = _as_numbers(*pair("power", x1, x2))
    if type(x2) in _REALS:
        exponent: Any = x2
        if exponent == 1:
            return x
        if exponent in range(2, _MULTIPLIED_OUT + 1) or (x.type.kind in "iu" and exponent > 1):
            return arithmetic.integer_power(x, exponent=int(exponent))
        if exponent == 0.5 and x.type.kind == "f":  # as NumPy: so -0.0 stays, and -inf gives NaN
            return elementary.sqrt(x)
    if y.type.kind == "i" and not (isinstance(y, Concrete) and (y._value >= 0).all()):
        ensure(y >= 0, ValueError, "power: an integer cannot have the negative exponent {}", y)
    return elementary.power(x, y)


pow = power


def real(x: ArrayLike, /) -> Array:
    """The real part."""
    return arithmetic.real(operand("real", x))


def imag(x: ArrayLike, /) -> Array:
    """The imaginary part, which for a real array is zero."""
    x = operand("imag", x)
    return arithmetic.imag(x) if x.type.kind == "c" else filled(0, x.shape, x.dtype, x.type.weak)


def conjugate(x: ArrayLike, /) -> Array:
    """The complex conjugate."""
    x = operand("conjugate", x)
    return arithmetic.conj(x) if x.type.kind == "c" else x


conj = conjugate


def isfinite(x: ArrayLike, /) -> Array:
    """Whether x is neither infinite nor NaN."""
    x = operand("isfinite", x)
    return logic.isfinite(x) if x.type.kind in "fc" else filled(True, x.shape, dtypes.bool_)


def isinf(x: ArrayLike, /) -> Array:
    """Whether x, or either of its parts, is infinite."""
    x = operand("isinf", x)
    if x.type.kind == "c":
        return isinf(real(x)) | isinf(imag(x))
    return absolute(x) == np.inf if x.type.kind == "f" else filled(False, x.shape, dtypes.bool_)


def isnan(x: ArrayLike, /) -> Array:
    """Whether x, or either of its parts, is NaN."""
    x = operand("isnan", x)
    return logic.not_equal(x, x)


@overload
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> Array: ...
@overload
def where(
    condition: ArrayLike, /, *, size: int | None = ..., fill_value: Any = ...
) -> tuple[Array, ...]: ...
def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """x where the condition holds, and y elsewhere. With the condition alone, it is `nonzero`.

    The side that is not selected never spoils an elementwise gradient, even if it is NaN.
    """
    if x is None and y is None:
        return ops.nonzero(condition, size=size, fill_value=fill_value)
    if x is None or y is None or size is not None or fill_value is not None:
        raise located(ValueError, "where takes both x and y, or neither and then perhaps a size")
    if isinstance(x, Opaque):
        return rearranged("where", lambda a, b: where(condition, a, b), (x, y))
    sides = (
        pair("where", x, y) if type(x) in _REALS or type(y) in _REALS else promote("where", x, y)
    )
    return select(*align("where", [truth("where", condition), *sides]))


def _is_weak_integer(x: Any) -> TypeGuard[Array]:
    return isinstance(x, Array) and x.type.weak and x.type.kind == "i"


def clip(
    x: ArrayLike,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    out: None = None,
) -> Array:
    """x limited to [min, max]. Where min exceeds max, the result is max."""
    no_out("clip", out)
    x = operand("clip", x)
    if x.type.kind in dtypes.INTEGERS:  # a bound that the dtype cannot reach limits nothing
        low, high = dtypes.extremes(x.dtype)
        min = None if type(min) is int and min <= low else min
        max = None if type(max) is int and max >= high else max
        min = maximum(min, low) if _is_weak_integer(min) else min
        max = minimum(max, high) if _is_weak_integer(max) and high < 2**63 else max
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)
