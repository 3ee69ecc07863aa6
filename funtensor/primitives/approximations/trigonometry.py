"""The circular functions and their inverses."""

import functools
import math
from fractions import Fraction

from funtensor.core.scalar import Builder, Scalar
from funtensor.primitives.approximations.floats import FORMATS, polynomial, with_sign

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")
_REACH = {4: 2.0**18, 8: 2.0**40}  # by bytes: up to here, three parts of pi / 2 are enough


@functools.cache
def _long_half_pi(bits: int = 1200) -> Fraction:
    """By Euler's series, in which each term is k / (2 k + 1) of the one before."""
    total, term, k = 0, 2**bits, 0
    while term:
        total, term, k = total + term, term * (k + 1) // (2 * k + 3), k + 1
    return Fraction(total, 2**bits)


def past_quarter_turns(x: float) -> float:
    """x less the nearest multiple of pi / 2, rounded once."""
    return float(Fraction(x) - round(Fraction(x) / _long_half_pi()) * _long_half_pi())


def _odd(b: Builder, name: str, x: Scalar, square: Scalar) -> Scalar:
    return b.fma(x * square, polynomial(b, name, square), x)


def _quadrant(b: Builder, x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """For |x| = n pi / 2 + r: a word that ends in n, sin(r) and cos(r)."""
    form = FORMATS[x.dtype]
    shifted, r = b.fma(abs(x), 2 / math.pi, form.magic), abs(x)
    for part in form.parts(-_HALF_PI, 3):
        r = b.fma(shifted - form.magic, part, r)
    cosine = b.fma(r * r, polynomial(b, "cos", r * r), 1.0)
    return b.bitcast(shifted, form.word), _odd(b, "sin", r, r * r), cosine


def _flipped(b: Builder, x: Scalar, word: Scalar) -> Scalar:
    """-x if the word's top bit is set, and otherwise x."""
    return b.bitcast(b.bitcast(x, word.dtype) ^ (word & FORMATS[x.dtype].bits(-0.0)), x.dtype)


def _on_top(word: Scalar, bit: int) -> Scalar:
    return word << (8 * word.dtype.itemsize - 1 - bit)


def _or_library(b: Builder, name: str, x: Scalar, usual: Scalar) -> Scalar:
    return b.rarely(abs(x) > _REACH[x.dtype.itemsize], lambda: b.libm(name, x), usual)


def sin(b: Builder, x: Scalar) -> Scalar:
    n, sine, cosine = _quadrant(b, x)
    sign = _on_top(n, 1) ^ b.bitcast(x, n.dtype)
    return _or_library(b, "sin", x, _flipped(b, b.select((n & 1) == 0, sine, cosine), sign))


def cos(b: Builder, x: Scalar) -> Scalar:
    n, sine, cosine = _quadrant(b, x)
    sign = _on_top(n + 1, 1)
    return _or_library(b, "cos", x, _flipped(b, b.select((n & 1) == 0, cosine, sine), sign))


def ordinary_tan(b: Builder, x: Scalar) -> Scalar:
    """For an x that is not huge."""
    n, sine, cosine = _quadrant(b, x)
    quotient = b.select((n & 1) == 0, sine, cosine) / b.select((n & 1) == 0, cosine, sine)
    return _flipped(b, quotient, _on_top(n, 0) ^ b.bitcast(x, n.dtype))


def tan(b: Builder, x: Scalar) -> Scalar:
    return _or_library(b, "tan", x, ordinary_tan(b, x))


def _small_arc(b: Builder, x: Scalar) -> Scalar:
    """arcsin(|x|) up to |x| = 1/2, and beyond it half of arccos(|x|)."""
    square = b.select(abs(x) > 0.5, b.fma(abs(x), -0.5, 0.5), x * x)
    return _odd(b, "arcsin", b.select(abs(x) > 0.5, b.intrinsic("sqrt", square), abs(x)), square)


def arcsin(b: Builder, x: Scalar) -> Scalar:
    arc = _small_arc(b, x)
    return with_sign(b, b.select(abs(x) > 0.5, b.fma(arc, -2.0, math.pi / 2), arc), x)


def arccos(b: Builder, x: Scalar) -> Scalar:
    arc = with_sign(b, _small_arc(b, x), x)
    return b.select(
        abs(x) > 0.5, b.select(x < 0, b.fma(arc, 2.0, math.pi), arc + arc), math.pi / 2 - arc
    )


def _first_quadrant(b: Builder, ratio: Scalar, is_steep: Scalar) -> Scalar:
    """The angle of a slope that is `ratio`, at most 1, or its reciprocal if steep."""
    angle = _odd(b, "arctan", ratio, ratio * ratio)
    return b.select(is_steep, math.pi / 2 - angle, angle)


def arctan(b: Builder, x: Scalar) -> Scalar:
    is_steep = abs(x) > 1
    return with_sign(b, _first_quadrant(b, b.select(is_steep, 1 / abs(x), abs(x)), is_steep), x)


def arctan2(b: Builder, y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    ratio = b.select(rise > run, run, rise) / b.select(rise > run, rise, run)
    diagonal = b.select(run == 0, run, math.pi / 4)  # where the ratio may be 0 / 0 or inf / inf
    angle = b.select(rise == run, diagonal, _first_quadrant(b, ratio, rise > run))
    return with_sign(b, b.select(with_sign(b, 1.0, x) < 0, math.pi - angle, angle), y)
