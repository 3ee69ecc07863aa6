"""Elementwise functions that are formulas over the others."""

import math

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.dtypes import float64
from funtensor.core.errors import ShapeError, located
from funtensor.numpy import elementwise as ew
from funtensor.numpy import reductions
from funtensor.numpy.arguments import inexact, integer, narrowed, no_out, operand, widened
from funtensor.numpy.conversion import asarray
from funtensor.numpy.datatypes import finfo
from funtensor.numpy.elementwise import isfinite, isnan, rint, where
from funtensor.numpy.promotion import align, pair, promote
from funtensor.numpy.shapes import broadcast_arrays
from funtensor.primitives import binary
from funtensor.primitives.arithmetic import make_complex
from funtensor.primitives.bessel import bessel
from funtensor.primitives.elementwise import converted, like, stop_gradient
from funtensor.primitives.shapes import filled, zeros
from funtensor.transforms.while_loops import flat_while

__all__ = ["allclose", "angle", "around", "array_equal", "array_equiv", "bitwise_count", "deg2rad"]
__all__ += ["degrees", "divmod", "fix", "float_power", "fmax", "fmin", "frexp", "heaviside"]
__all__ += ["isclose", "iscomplex", "isneginf", "isposinf", "isreal", "ldexp", "logaddexp2", "modf"]
__all__ += ["gcd", "i0", "lcm", "nan_to_num", "rad2deg", "radians", "round", "sinc"]


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to a number of decimals, which may be negative. A half goes to the even digit."""
    no_out("round", out)
    x, decimals = operand("round", a), integer("round", "decimals", decimals)
    if x.type.kind == "c":
        return make_complex(round(x.real, decimals), round(x.imag, decimals))
    if x.type.kind != "f":
        if decimals >= 0:
            return x
        unit = 10**-decimals
        if unit > dtypes.extremes(dtypes.int64)[1]:
            return zeros(x.type)
        wide = x if x.dtype == dtypes.uint64 else converted(x, dtypes.int64)
        count, rest = wide // unit, wide % unit
        up = (rest > unit // 2) | ((rest == unit // 2) & (count % 2 == 1))
        return converted((count + up) * unit, x.dtype, x.type.weak)
    if decimals == 0:
        return rint(x)
    factor, wide = 10.0 ** min(abs(decimals), 308), widened(stop_gradient(x))
    if decimals < 0:
        return narrowed(rint(wide / factor) * factor, x)
    scaled = wide * factor  # where it overflows, there are no such decimals to drop
    return narrowed(where(isfinite(scaled), rint(scaled) / factor, wide), x)


around = round


def fix(x: ArrayLike, out: None = None) -> Array:
    """Round towards zero."""
    no_out("fix", out)
    return ew.trunc(x)


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """x1 // x2 and x1 % x2."""
    return ew.floor_divide(x1, x2), ew.remainder(x1, x2)


def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    """The fractional and the whole part, both with the sign of x."""
    no_out("modf", out)
    x = inexact("modf", x)
    whole = ew.trunc(x)
    sign = stop_gradient(ew.copysign(1, x))  # which a fraction of zero takes too
    return sign * where(ew.isinf(x), 0, sign * x - sign * whole), whole


def float_power(x: ArrayLike, y: ArrayLike, /) -> Array:
    """x ** y, in floats."""
    return ew.power(*promote("float_power", x, y, inexact=True))


def _scaled(name: str, x: ArrayLike, factor: float) -> Array:
    x = inexact(name, x)
    return narrowed(widened(x) * factor, x)


def deg2rad(x: ArrayLike, /) -> Array:
    """Degrees as radians."""
    return _scaled("deg2rad", x, math.pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """Radians as degrees."""
    return _scaled("rad2deg", x, 180 / math.pi)


radians, degrees = deg2rad, rad2deg


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The argument of a complex number, from -pi to pi."""
    z = inexact("angle", z)
    result = ew.arctan2(z.imag, z.real)
    return rad2deg(result) if deg else result


def sinc(x: ArrayLike, /) -> Array:
    """sin(pi * x) / (pi * x), and 1 at 0."""
    x = inexact("sinc", x)
    t = math.pi * widened(x)
    # Near zero the quotient's derivatives cancel, and those of its Taylor series do not.
    series, square = like(t, 1), t**2
    for k in range(18, 0, -2):
        series = 1 - square * series * (1 / (k * (k + 1)))
    return narrowed(where(abs(t) < 1, series, ew.sin(t) / t), x)


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind, of order 0."""
    return bessel(_real_floats("i0", x), order=0, count=0, scaled=False)


def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """log2(2**x1 + 2**x2), without overflow."""
    x, y = pair("logaddexp2", x1, x2, inexact=True)
    high, low = (widened(where(x > y, *both)) for both in ((x, y), (y, x)))
    gap = where(ew.isinf(high) & (high == low), 0, low - high)
    result = high + ew.log1p(ew.exp2(gap)) * math.log2(math.e)
    return converted(result, x.dtype, result.type.weak)


def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where x1 is negative, x2 where it is zero, and 1 where it is positive."""
    x, at_zero = pair("heaviside", x1, x2, inexact=True)
    return where(x == 0, at_zero, where(x < 0, 0, ew.sign(x)))


def fmax(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`maximum` that prefers a number to NaN."""
    x, y = pair("fmax", x1, x2)
    return where(isnan(y), x, where(isnan(x), y, ew.maximum(x, y)))


def fmin(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`minimum` that prefers a number to NaN."""
    x, y = pair("fmin", x1, x2)
    return where(isnan(y), x, where(isnan(x), y, ew.minimum(x, y)))


def _real_floats(name: str, x: ArrayLike) -> Array:
    x = inexact(name, x)
    if x.type.kind == "c":
        raise located(TypeError, f"{name} takes real numbers, not {x.type}")
    return x


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """m and an int32 e with x = m * 2**e, where |m| is at least 1/2 and below 1."""
    x = _real_floats("frexp", x)
    exponent = binary.exponent(x)
    return binary.ldexp(x, -exponent), exponent


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """x1 * 2**x2 for integers x2, rounded once."""
    x, shift = _real_floats("ldexp", x1), operand("ldexp", x2)
    if shift.type.kind not in dtypes.BITS:
        raise located(TypeError, f"ldexp takes integer exponents, not {shift.type}")
    if shift.dtype != dtypes.int32:
        shift = converted(ew.clip(shift, -4096, 4096), dtypes.int32)
    return binary.ldexp(*align("ldexp", (x, shift)))


def bitwise_count(x: ArrayLike, /) -> Array:
    """The number of ones in the binary form of |x|, as uint8."""
    x = operand("bitwise_count", x)
    if x.type.kind not in dtypes.BITS:
        raise located(TypeError, f"bitwise_count takes integers, not {x.type}")
    size = abs(x) if x.type.kind == "i" else x
    return binary.count_ones(converted(size, dtypes.canonical(f"u{x.itemsize}")))


def _magnitudes(name: str, x1: ArrayLike, x2: ArrayLike) -> tuple[list[Array], Array]:
    """The operands' sizes, unsigned so that the lowest integer has one, and a model result."""
    x, y = broadcast_arrays(*promote(name, x1, x2))
    if x.type.kind not in dtypes.INTEGERS:
        raise located(TypeError, f"{name} takes integers, not {x.type}")
    unsigned = dtypes.canonical(f"u{x.itemsize}")
    return [converted(abs(v), unsigned) for v in (x, y)], y if x.type.weak else x


def _euclid(x: Array, y: Array) -> Array:
    def step(a: Array, b: Array) -> list[Array]:
        return [where(b == 0, a, b), a % b]  # a % 0 is 0

    return flat_while(lambda a, b: reductions.any(b), step, [x, y])[0]


def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor."""
    (x, y), model = _magnitudes("gcd", x1, x2)
    return converted(_euclid(x, y), model.dtype, model.type.weak)


def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple."""
    (x, y), model = _magnitudes("lcm", x1, x2)
    return converted(x // _euclid(x, y) * y, model.dtype, model.type.weak)


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """Replace NaN and the infinities, by default with zero and the dtype's extremes."""
    x = operand("nan_to_num", x)
    if x.type.kind == "c":
        return make_complex(*[nan_to_num(v, copy, nan, posinf, neginf) for v in (x.real, x.imag)])
    if x.type.kind != "f":
        return x
    largest = finfo(x).max
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    result = where(isnan(x), nan, where(x == math.inf, high, where(x == -math.inf, low, x)))
    return converted(result, x.dtype, x.type.weak)


def isposinf(x: ArrayLike, /) -> Array:
    """Whether x is +inf."""
    return ew.isinf(x) & ~ew.signbit(x)


def isneginf(x: ArrayLike, /) -> Array:
    """Whether x is -inf."""
    return ew.isinf(x) & ew.signbit(x)


def isreal(x: ArrayLike) -> Array:
    """Whether the imaginary part is zero."""
    return ~iscomplex(x)


def iscomplex(x: ArrayLike) -> Array:
    """Whether the imaginary part is not zero."""
    x = operand("iscomplex", x)
    return x.imag != 0 if x.type.kind == "c" else filled(False, x.shape, dtypes.bool_)


def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    """Whether |a - b| <= atol + rtol * |b|. An infinity is close only to itself."""
    x, y = promote("isclose", a, b)
    x, y = (converted(v, float64) if v.type.kind in dtypes.BITS else widened(v) for v in (x, y))
    close = ((abs(x - y) <= abs(y) * rtol + atol) & isfinite(y)) | (x == y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    """Whether `isclose` holds everywhere."""
    return reductions.all(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether two arrays have one shape and equal elements."""
    x, y = asarray(a1), asarray(a2)
    if x.shape != y.shape:
        return asarray(False)
    return reductions.all((x == y) | (isnan(x) & isnan(y)) if equal_nan else x == y)


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether two arrays broadcast together and have equal elements."""
    try:
        return reductions.all(asarray(a1) == asarray(a2))
    except ShapeError:
        return asarray(False)
