"""Elementwise primitives in ONNX: as one operator, or as a formula in those that are."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import Literal
from funtensor.core.dtypes import (
    INTEGERS,
    DType,
    accumulator_of,
    bool_,
    extremes,
    float32,
    float64,
    int32,
)
from funtensor.core.types import ArrayType
from funtensor.export.onnx_builder import RULES, Builder, translates, unsupported
from funtensor.primitives.arithmetic import ceil, floor, fmod, maximum
from funtensor.primitives.elementary import exp, gap, log, log1p, sqrt, tanh
from funtensor.primitives.elementwise import converted, like, select
from funtensor.primitives.special import erf
from funtensor.primitives.threefry import rounds

_SAME = "add sqrt exp log sin cos tan sinh cosh tanh erf floor ceil sign abs equal"
_OPERATORS = {
    **{name: name.title() for name in _SAME.split()},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "power": "Pow"},
    **{"less": "Less", "less_equal": "LessOrEqual", "maximum": "Max", "minimum": "Min"},
    **{"rint": "Round", "logistic": "Sigmoid", "stop_gradient": "Identity"},
}


def on_numbers(
    b: Builder, op: str, result: ArrayType, x: Array, *rest: Array, **attributes: Any
) -> Array:
    """An operator that takes no booleans, applied to what may be booleans."""
    if x.dtype != bool_:
        return b.node(op, result, x, *rest, **attributes)
    numbers = [converted(y, int32) if y.dtype == bool_ else y for y in (x, *rest)]
    if op in ("Less", "LessOrEqual", "Equal"):
        return b.node(op, result, *numbers)
    return converted(b.node(op, ArrayType(result.shape, int32), *numbers, **attributes), bool_)


def _operator(op: str) -> Callable[..., Array]:
    return lambda b, result, *operands: on_numbers(b, op, result, *operands)


def _logical(op: str) -> Callable[..., Array]:
    return lambda b, result, *xs: b.node(op if result.kind == "b" else f"Bitwise{op}", result, *xs)


RULES.update({name: _operator(op) for name, op in _OPERATORS.items()})
RULES.update({name: _logical(name.title()) for name in ("and", "or", "xor", "not")})


@translates("convert")
def _convert(b: Builder, result: ArrayType, x: Array, **params: Any) -> Array:
    def cast(x: Array) -> Array:
        return b.node("Cast", result, x, to=b.element_type(result.dtype))

    if x.type.kind != "f" or result.kind not in INTEGERS:
        return cast(x)
    low, high = extremes(result.dtype)  # floats saturate here, and ONNX leaves that open
    x = converted(x, accumulator_of(x.dtype))
    above = x >= float(high + 1)
    inside = cast(select(above | (x != x), like(x, 0), maximum(x, like(x, low))))
    return inside + converted(above, result.dtype) * like(inside, high)


@translates("select")
def _select(b: Builder, result: ArrayType, condition: Array, x: Array, y: Array) -> Array:
    if result.kind == "b":
        return (condition & x) | (~condition & y)
    return b.node("Where", result, condition, x, y)


@translates("fmod")
def _fmod(b: Builder, result: ArrayType, x: Array, y: Array) -> Array:
    if result.kind == "f":
        return b.node("Mod", result, x, y, fmod=1)
    return select(y == 0, like(x, 0), x - _truncated(b, result, x, y) * y)


def _truncated(b: Builder, result: ArrayType, x: Array, y: Array) -> Array:
    """A runtime would trap on dividing by zero, and on the lowest integer over -1."""
    flips = y == -1 if result.kind == "i" else like(y, 0) != 0
    quotient = b.node("Div", result, x, select((y == 0) | flips, like(y, 1), y))
    return select(y == 0, like(x, 0), select(flips, like(x, 0) - x, quotient))


def _rounds_up(left_over: Array, y: Array) -> Array:
    return (left_over != 0) & ((left_over < 0) ^ (y < 0))


@translates("floor_divide")
def _floor_divide(b: Builder, result: ArrayType, x: Array, y: Array) -> Array:
    left_over = fmod(x, y)
    whole = floor((x - left_over) / y + 0.5) if result.kind == "f" else _truncated(b, result, x, y)
    whole = whole - converted(_rounds_up(left_over, y), x.dtype)
    return select(y == 0, x / y, whole) if result.kind == "f" else whole


def _shift(direction: str) -> Callable[..., Array]:
    def rule(b: Builder, result: ArrayType, x: Array, count: Array) -> Array:
        if not (isinstance(count, Literal) and 0 <= int(count) < 8 * x.itemsize):
            raise unsupported(f"{direction}_shift, except by a constant")
        if result.kind == "u":
            return b.node("BitShift", result, x, count, direction=direction.upper())
        # ONNX shifts only unsigned integers. Flipping a negative one makes the new bits its sign.
        sign = like(x, 0) - converted(x < 0, x.dtype) if direction == "right" else like(x, 0)
        bits = converted(x ^ sign, np.dtype(f"u{x.itemsize}"))
        return converted(rule(b, bits.type, bits, like(bits, int(count))), x.dtype) ^ sign

    return rule


RULES.update(left_shift=_shift("left"), right_shift=_shift("right"))


def _bitcast(x: Array, dtype: DType) -> Array:
    """What random numbers need: between integers, and from an unsigned one to a float."""
    if x.type.kind in INTEGERS and dtype.kind in INTEGERS:
        return converted(x, dtype)
    if x.type.kind != "u" or dtype not in (float32, float64):
        raise unsupported(f"bitcast from {x.dtype} to {dtype}")
    info = np.finfo(dtype)
    top = 2**info.nexp - 1
    parts = x >> (info.bits - 1), (x >> info.nmant) & top, x & (2**info.nmant - 1)
    sign, exponent, fraction = (converted(part, float64) for part in parts)
    size = (fraction * 2.0**-info.nmant + (exponent > 0)) * 2 ** (exponent.clip(1) - top // 2)
    size = select((exponent == top) & (fraction > 0), like(size, math.nan), size)
    return converted((1 - 2 * sign) * size, dtype)


def _threefry(key: Array, counter: Array) -> Array:
    low = 2**32 - 1
    words = rounds(key >> 32, key & low, counter >> 32, counter & low, wrap=lambda x: x & low)
    packed: Array = words[0] << 32 | words[1]
    return packed


def _remainder(x: Array, y: Array) -> Array:
    left_over = fmod(x, y)
    return select(_rounds_up(left_over, y), left_over + y, left_over)


def _integer_power(x: Array, exponent: int) -> Array:
    half = x if exponent < 4 else _integer_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _log1p(x: Array) -> Array:
    """The quotient corrects for the rounding of `1 + x`."""
    u = 1 + x
    return select((u == 1) | (u == math.inf), x, log(u) * (x / (u - 1)))


def _logistic_slope(x: Array) -> Array:
    small = exp(-abs(x))
    return small / (1 + small * (2 + small))


def _hypot(x: Array, y: Array) -> Array:
    large = maximum(abs(x), abs(y))
    length = large * sqrt((x / large) ** 2 + (y / large) ** 2)
    infinite = (abs(x) == math.inf) | (abs(y) == math.inf)  # even if the other is NaN
    return select(infinite, like(x, math.inf), select(large == 0, large, length))


_FORMULAS: dict[str, Callable[..., Array]] = {
    "bitcast": _bitcast,
    "threefry": _threefry,
    "not_equal": lambda x, y: ~(x == y),
    "isfinite": lambda x: abs(x) < math.inf,
    "scale": lambda x, y: select((x == 0) | (y == 0), like(x, 0), x * y),
    "copysign": lambda x, y: select((y < 0) | (1 / y < 0), -abs(x), abs(x)),
    "trunc": lambda x: select(x < 0, ceil(x), floor(x)),
    "remainder": _remainder,
    "integer_power": _integer_power,
    "exp2": lambda x: like(x, 2) ** x,
    "expm1": lambda x: tanh(0.5 * x) * (exp(x) + 1),
    "log2": lambda x: log(x) * math.log2(math.e),
    "log10": lambda x: log(x) * math.log10(math.e),
    "log1p": _log1p,
    "inverse_quadratic": lambda x, sign: 1 / (1 + x * x if sign > 0 else (1 - x) * (1 + x)),
    "sech_squared": lambda x: 4 * _logistic_slope(2 * x),
    "logistic_slope": _logistic_slope,
    "gap": lambda x, y: select(x == y, like(x, 0), x - y),
    "logaddexp": lambda x, y: maximum(x, y) + log1p(exp(-abs(gap(x, y)))),
    "hypot": _hypot,
    "direction": lambda x, y, h: x / h,
    "erfc": lambda x: 1 - erf(x),
    "ndtr": lambda x: 0.5 + 0.5 * erf(x * math.sqrt(0.5)),
}


def _formula(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda b, result, *operands, **params: function(*operands, **params)


RULES.update({name: _formula(function) for name, function in _FORMULAS.items()})
