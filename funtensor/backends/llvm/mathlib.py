"""The functions that scalar rules ask of the C maths library, for a target that has none.

They serve rare arguments, a lane at a time, so they are written to be exact rather than quick.
All work in float64, and use registers only. A pair is a number as the sum of two floats.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from funtensor.backends.llvm.code import Code, Value
from funtensor.core.dtypes import float64, int64
from funtensor.primitives.approximations.floats import FORMATS, polynomial, two_product, two_sum
from funtensor.primitives.approximations.logarithms import long_log

Pair: TypeAlias = tuple[Any, Any]

_FORM = FORMATS[float64]
_WORD, _DOUBLE_WORD = _FORM.word, np.dtype("V16")
_FRACTION_BITS = 2**_FORM.fraction - 1
_HALF_PI = math.pi / 2, 6.123233995736766e-17

# The bits of 2 / pi, after one word of zeros for those before the point.
_TWO_OVER_PI = bytes(8) + bytes.fromhex(
    "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a424d"
    "d2e006492eea09d1921cfe1deb1cb129a73ee88235f52ebb4484e99c7026b45f7e413991d639"
    "835339f49c845f8bbdf9283b1ff897ffde05980fef2f118b5a0a6d1f6d367ecf27cb09b74f46"
    "3f669e5fea2d7527bac7ebe5f17b3d0739f78a5292ea6bfb5fb11f8d5d0856033046fc7b6bab"
)

# The Taylor series of 1 / gamma(1 + t / 2), from the constant term up, in units of 2**-112.
_RECIPROCAL_GAMMA = (
    5192296858534827628530496329220096, 1498537541782660418360442582237353,
    -851378412584123805918711682756440, -27261268742214697999666774571321,
    54044869294064036772760869038204, -6846973892813731264972407970886,
    -780627070892299460174387091495, 292835127668672039340843104079, -23632406354985992111099073563,
    -2182809899087572384966779778, 649292069314759022230950092, -51047921496748890121340367,
    -1585188813219645123391189, 718141325348263050671872, -65167965713850767935858,
    969133953781100271944, 396299874553600146237, -46795106822256717710, 2066719527139673798,
    77071804068202100, -18305694771089387, 1262790518804276, -25480842356142, -3310327513278,
    379669595809, -18279102329, 91815866, 54638830, -4446421, 165807, 647, -497, 33,
)  # fmt: skip
_LONGEST_PRODUCT = 128  # factors; the factorial of this is far from overflow


def _fmod(code: Code, x: Value, y: Value) -> Value:
    """Long division, about 50 bits at a time. What each step leaves is exact."""
    size = abs(y)
    normal = code.select(size < _FORM.tiny, size * 2.0**_FORM.fraction, size)
    digits = code.bitcast(normal, _WORD) & _FRACTION_BITS

    def step(left: Value) -> tuple[Value, list[Value]]:
        aligned = code.bitcast(code.bitcast(left, _WORD) & ~_FRACTION_BITS | digits, float64)
        divisor = code.select(left / size < 2.0**52, size, aligned * 2.0**-50)
        left = code.fma(-code.intrinsic("trunc", left / divisor), divisor, left)
        left = code.select(left < 0, left + divisor, left)
        return left >= size, [left]

    (left,) = code.do_while(step, code.select(size > 0, abs(x), math.nan))
    return code.select(abs(x) < size, x, code.intrinsic("copysign", left, x))


def _window(code: Code, start: Value) -> list[Value]:
    """Three words of the table of 2 / pi, from a bit that is known only at run time."""
    table = np.frombuffer(_TWO_OVER_PI, ">u8").tolist()
    words = [code.constant(word, _WORD) for word in table[:4]]
    for i in range(1, len(table) - 3):
        words = [code.select(start >> 6 == i, new, old) for new, old in zip(table[i:], words)]
    return [code.intrinsic("fshl", *words[i : i + 2], start & 63) for i in range(3)]


def _reduced(code: Code, size: Value) -> tuple[Value, Pair]:
    """n modulo 4 and r, for a finite size = n pi / 2 + r of 1/2 or more (Payne and Hanek).

    The bits of 2 / pi before the window only add whole turns, and those after it are too small.
    """
    bits = code.bitcast(size, _WORD)
    digits = code.cast("zext", bits & _FRACTION_BITS | _FRACTION_BITS + 1, _DOUBLE_WORD)
    exponent = (bits >> _FORM.fraction) - (_FORM.bias + _FORM.fraction)
    first, second, third = (
        digits * code.cast("zext", word, _DOUBLE_WORD) for word in _window(code, exponent + 62)
    )
    turns = (first << 64) + second + (third >> 64)  # as a fraction of 2**128
    quadrant = code.cast("trunc", (turns + 2**125) >> 126, _WORD)

    # The rest is signed, and up to 62 of its leading bits cancel. Each piece converts exactly.
    pieces = [code.cast("trunc", (turns << 2) >> shift, int64) for shift in (64, 32, 0)]
    high: Any = code.convert(pieces[0] >> 32, float64) * 2.0**-32
    low: Any = 0.0
    for place, piece in enumerate(pieces, 2):
        high, lost = two_sum(high, _float(code, piece & 2**32 - 1) * 2.0 ** (-32 * place))
        low = low + lost
    return quadrant, _times(code, (high, low), *_HALF_PI)


def _float(code: Code, whole: Value) -> Any:
    return code.convert(whole, float64)


def _times(b: Any, x: Pair, y: Any, y_low: float = 0.0) -> Pair:
    high, low = two_product(b, x[0], y)
    return two_sum(high, b.fma(x[1], y, b.fma(x[0], y_low, low) if y_low else low))


def _plus(x: Pair, y: Pair) -> Pair:
    """Either may be the larger."""
    high = x[0] + y[0]
    from_y = high - x[0]
    return two_sum(high, ((x[0] - (high - from_y)) + (y[0] - from_y)) + (x[1] + y[1]))


def _circular(name: str, b: Any, x: Value) -> Any:
    is_small = abs(x) < math.pi / 4
    n, (r, low) = _reduced(b, abs(x))
    n, r, low = b.select(is_small, 0, n), b.select(is_small, abs(x), r), b.select(is_small, 0, low)
    square, square_low = two_product(b, r, r)
    slope = polynomial(b, "cos", square)
    sine_low = b.fma(b.fma(square, slope, 1.0), low, r * square * polynomial(b, "sin", square))
    cosine_low = b.fma(square, slope, b.fma(square_low, slope, -(r * low)))
    sine, cosine = two_sum(r, sine_low), two_sum(b.constant(1, float64), cosine_low)

    n = n + 1 if name == "cos" else n
    top, bottom = (
        [b.select(n & 1 == 0, even, odd) for even, odd in zip(*pairs)]
        for pairs in ((sine, cosine), (cosine, sine))
    )
    result = top[0]
    if name == "tan":
        result = top[0] / bottom[0]
        missing = b.fma(-result, bottom[1], b.fma(-result, bottom[0], top[0]) + top[1])
        result = result + missing / bottom[0]
    result = b.select(n & (1 if name == "tan" else 2) == 0, result, -result)
    result = result if name == "cos" else result * b.intrinsic("copysign", 1.0, x)
    return b.select(abs(x) < math.inf, result, math.nan)


def _lgamma(b: Any, x: Value) -> Any:
    """For x up to zero, which is all that the rules ask. Above it the answer is NaN.

    The result crosses zero twice between neighbouring poles, where the reflection formula would
    cancel. So near the origin 1 / gamma(x) is found as a pair, and its logarithm taken.
    """
    whole = b.intrinsic("roundeven", x)
    f, is_near = x - whole, x > -_LONGEST_PRODUCT
    terms = [_FORM.parts(Fraction(term, 2**112)) for term in reversed(_RECIPROCAL_GAMMA)]
    series: Pair = b.constant(terms[0][0], float64), terms[0][1]
    for high, low in terms[1:]:
        series = _plus(_times(b, series, f + f), (high, low))

    def step(factor: Value, high: Value, low: Value) -> tuple[Value, list[Value]]:
        return is_near & (factor > x), [factor - 1, *_times(b, (high, low), factor)]

    _, high, low = b.do_while(step, f, *series)  # f, f - 1, ... x, which are all exact

    # Far out, gamma(x) = pi / (sin(pi x) gamma(1 - x)), and Stirling's series gives the last.
    sine = _circular("sin", b, math.pi * f)
    log, log_low = long_log(b, abs(b.select(is_near, high, sine)))
    log_size, log_size_low = long_log(b, -x)
    tail = b.fma(
        1 / -x, polynomial(b, "gammaln large", 1 / (x * x)), (1 + math.log(2 / math.pi)) / 2
    )
    far = b.fma(0.5 - x, log_size - 1, b.fma(0.5 - x, log_size_low, log + tail))
    result = -b.select(is_near, log + (log_low + low / high), far)
    return b.select(x > 0, math.nan, b.select(x == whole, math.inf, result))


def _in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    def written(code: Code, *operands: Value) -> Value:
        wide = [code.convert(x, float64) for x in operands]
        return code.convert(function(code, *wide), operands[0].dtype)

    return written


# By the float64 name: `function(code, *operands)`, for one lane of float32 or float64.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "fmod": _in_float64(_fmod),
    "lgamma": _in_float64(_lgamma),
    **{name: _in_float64(functools.partial(_circular, name)) for name in ("sin", "cos", "tan")},
}
