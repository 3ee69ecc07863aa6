"""Special functions, complex functions and the odd operations on halves, on device arrays.

Each is computed in double precision and rounded once.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from funtensor.backends.cuda.widths import narrowed, widened
from funtensor.core import dtypes
from funtensor.core.dtypes import DType
from funtensor.core.primitive import Params, Primitive, Rule
from funtensor.core.types import ArrayType
from funtensor.primitives import special
from funtensor.primitives.slicing import take_slice

if TYPE_CHECKING:
    from funtensor.backends.cuda.libraries import Libraries


def planned(
    libraries: Libraries, primitive: Primitive, types: Sequence[ArrayType], params: Params
) -> Rule | None:
    """A function that gives the elements of the result, in any shape."""
    xp, name, result = libraries.xp, primitive.name, primitive.prepare(types, params)[0]
    is_complex = bool(types) and types[0].kind == "c"
    wide: Rule
    if name in _SPECIAL or (is_complex and name in _COMPLEX):
        wide = functools.partial((_SPECIAL | _COMPLEX)[name], libraries, **params)
    elif is_complex and name in _AS_ON_THE_HOST:
        doubled = [ArrayType(t.shape, dtypes.complex128) for t in types]
        wide = primitive.prepare(doubled, params)[1]
    elif name == "scatter" and params["combine"] != "set" and result.kind in dtypes.INEXACT:
        wide = functools.partial(_scatter, xp, params["batch"], params["combine"])
    elif name == "embed" and result.kind == "b":
        return functools.partial(_embed_booleans, xp, result, params["windows"])
    elif name in _ON_HALVES and result.dtype in dtypes.HALVES:
        return functools.partial(_ON_HALVES[name], xp, types[0].dtype, **params)
    else:
        return None

    def run(*operands: Any) -> Any:
        # NumPy would give scalars for 0-d operands, which cannot be written to.
        shapes = [t.shape or (1,) * (name != "prod") for t in types]
        values = [widened(xp, x, t.dtype).reshape(s) for x, t, s in zip(operands, types, shapes)]
        return narrowed(xp, wide(*values), result.dtype)

    return run


# Special functions


def _incomplete(name: str) -> Rule:
    def function(libraries: Libraries, *operands: Any) -> Any:
        xp = libraries.xp  # CuPy's answers for some limits before it has looked for NaN
        is_nan = functools.reduce(xp.logical_or, map(xp.isnan, operands))
        return xp.where(is_nan, math.nan, getattr(libraries.special, name)(*operands))

    return function


_SPECIAL: dict[str, Rule] = {
    "gamma": lambda _, x: special._gamma(x),
    "polygamma": lambda on, order, x: special.array_polygamma(on.special, order, x),
    "erfcx_excess": lambda on, x, order: special.array_excess(on.special, x, order),
    **{name: _incomplete(name) for name in ("gammainc", "gammaincc", "betainc")},
}


# Complex functions. CuPy's own versions of these cancel, or make NaN of a zero or an infinity.


def _joined(xp: Any, real: Any, imaginary: Any) -> Any:
    return xp.stack([real, imaginary], axis=-1).view(np.complex128)[..., 0]


def _scaled(xp: Any, z: Any, factor: float) -> Any:
    return _joined(xp, z.real * factor, z.imag * factor)


def _expm1(libraries: Libraries, z: Any) -> Any:
    xp = libraries.xp
    real = xp.expm1(z.real) * xp.cos(z.imag) - 2 * xp.square(xp.sin(z.imag / 2))
    return _joined(xp, real, xp.exp(z.real) * xp.sin(z.imag))


def _log1p(libraries: Libraries, z: Any) -> Any:
    xp, real = libraries.xp, z.real + 1
    return _joined(xp, xp.log(xp.hypot(real, z.imag)), xp.arctan2(z.imag, real))


_MULTIPLIED = 100  # NumPy finds whole powers below this by multiplying, so small ones are exact


def _power(libraries: Libraries, x: Any, y: Any) -> Any:
    xp = libraries.xp
    is_whole = (y.imag == 0) & (y.real == xp.floor(y.real)) & (abs(y.real) < _MULTIPLIED)
    count = xp.where(is_whole, abs(y.real), 0.0).astype(np.int64)
    product = square = x
    for bit in range(1, _MULTIPLIED.bit_length()):
        square = square * square
        with_bit = xp.where(count & (2**bit - 1) == 0, square, product * square)
        product = xp.where(count & 2**bit == 0, product, with_bit)
    result = xp.where(is_whole, xp.where(y.real < 0, 1 / product, product), xp.exp(y * xp.log(x)))
    result = xp.where(x == 0, xp.where(y.real > 0, 0j, complex(math.nan, math.nan)), result)
    return xp.where(y == 0, 1 + 0j, result)


def _ordered(libraries: Libraries, x: Any, y: Any, on_a_tie: Any) -> Any:
    is_less = (x.real < y.real) & (x.imag == x.imag) & (y.imag == y.imag)
    return is_less | ((x.real == y.real) & on_a_tie)


_COMPLEX: dict[str, Rule] = {
    "exp2": lambda on, z: on.xp.exp(_scaled(on.xp, z, math.log(2))),
    "log2": lambda on, z: _scaled(on.xp, on.xp.log(z), math.log2(math.e)),
    "log10": lambda on, z: _scaled(on.xp, on.xp.log(z), math.log10(math.e)),
    "expm1": _expm1,
    "log1p": _log1p,
    "power": _power,
    "less": lambda on, x, y: _ordered(on, x, y, x.imag < y.imag),
    "less_equal": lambda on, x, y: _ordered(on, x, y, x.imag <= y.imag),
}
# These reach CuPy through NumPy's protocols.
_AS_ON_THE_HOST = {
    *(arc + name + h for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")),
    *("conj", "sqrt", "log", "sech_squared", "inverse_quadratic", "prod", "cumulative"),
}


def _scatter(xp: Any, batch: int, combine: str, x: Any, updates: Any, *indices: Any) -> Any:
    """Sort the updates by their row, and combine each run of them. So no two writes meet."""
    if not updates.size:
        return x.copy()
    join = getattr(xp, {"max": "maximum", "min": "minimum"}.get(combine, combine))
    examples = math.prod(x.shape[:batch])
    rows, inside = xp.arange(examples)[:, None], True
    for index, size in zip(indices, x.shape[batch:]):
        index = index.reshape(examples, -1)
        inside = (index >= -size) & (index < size) & inside
        rows = rows * size + xp.where(index < 0, index + size, index)
    spare = math.prod(x.shape[: batch + len(indices)])  # a row for what is to be dropped
    rows = xp.where(inside, rows, spare).ravel()
    order = xp.argsort(rows, kind="stable")
    rows, runs = rows[order], updates.reshape(len(rows), -1)[order]
    for step in (2**k for k in range((len(rows) - 1).bit_length())):
        is_same = (rows[step:] == rows[:-step])[:, None]
        runs[step:] = xp.where(is_same, join(runs[:-step], runs[step:]), runs[step:])
    rows[:-1] = xp.where(rows[:-1] == rows[1:], spare, rows[:-1])
    result = xp.concatenate([x.reshape(spare, -1), runs[:1]])
    result[rows] = join(result[rows], runs)
    return result[:-1]


def _embed_booleans(xp: Any, type: ArrayType, windows: Sequence[Any], *pieces: Any) -> Any:
    result = xp.zeros(type.shape, type.dtype)
    for window, piece in zip(windows, pieces):
        part = take_slice.prepare([type], {"window": window})[1](result)
        part |= piece
    return result


# On halves, where computing in float32 would give another answer


def _convert(xp: Any, source: DType, x: Any, dtype: DType, weak: bool) -> Any:
    x = widened(xp, x, source).real
    if source in (np.int64, np.uint64):  # keep one bit for those that float64 would round away
        sticky = (x >> 11 | (x & 0x7FF != 0)) << 11
        x = xp.where(abs(x.astype(np.float64)) < 2.0**53, x, sticky)
    return narrowed(xp, x.astype(np.float64), dtype)


def _integer_power(xp: Any, dtype: DType, x: Any, exponent: int) -> Any:
    def times(a: Any, b: Any) -> Any:
        return narrowed(xp, widened(xp, a, dtype) * widened(xp, b, dtype), dtype)

    result = x
    for digit in f"{exponent:b}"[1:]:
        result = times(result, result)
        result = times(result, x) if digit == "1" else result
    return result


def _nextafter(xp: Any, dtype: DType, x: Any, y: Any) -> Any:
    start, goal = widened(xp, x, dtype), widened(xp, y, dtype)
    bits, goal_bits = x.ravel().view(np.uint16), y.ravel().view(np.uint16)
    moved = xp.where((goal > start) == (start > 0), bits + 1, bits - 1)
    moved = xp.where(start == 0, goal_bits & 0x8000 | 1, moved)
    moved = xp.where((start == goal) | xp.isnan(goal), goal_bits, moved)
    return xp.where(xp.isnan(start), bits, moved).view(x.dtype)


_ON_HALVES: dict[str, Rule] = {
    "convert": _convert,
    "integer_power": _integer_power,
    "nextafter": _nextafter,
}
