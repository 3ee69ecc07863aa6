"""Complex arithmetic as real arithmetic on the two parts, so that kernels can do it.

What is not here is left to NumPy, with its care for branch cuts and infinities.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.primitive import Params, Primitive
from funtensor.primitives import arithmetic, elementary, logic
from funtensor.primitives.arithmetic import imag, make_complex, real
from funtensor.primitives.contraction import contract
from funtensor.primitives.cumulative import cumulative
from funtensor.primitives.elementwise import add, convert, converted, like, scale, select
from funtensor.primitives.shapes import reduce_sum
from funtensor.primitives.windows import fold


class _Parts(NamedTuple):
    re: Array
    im: Array

    @property
    def is_zero(self) -> Array:
        return (self.re == 0) & (self.im == 0)


def _product(x: _Parts, y: _Parts, times: Callable[..., Array] = arithmetic.multiply) -> _Parts:
    return _Parts(times(x.re, y.re) - times(x.im, y.im), times(x.re, y.im) + times(x.im, y.re))


def _scale(x: _Parts, y: _Parts) -> _Parts:
    is_zero = x.is_zero | y.is_zero
    return _Parts(*[select(is_zero, like(part, 0), part) for part in _product(x, y)])


def _power(x: _Parts, exponent: int) -> _Parts:
    if exponent == 1:
        return x
    half = _power(x, exponent // 2)
    return _product(_product(half, half), x) if exponent % 2 else _product(half, half)


def _quotient(x: _Parts, y: _Parts) -> _Parts:
    """Smith's method, which squares nothing and so does not overflow."""
    wide = abs(y.re) >= abs(y.im)
    large, small = select(wide, y.re, y.im), select(wide, y.im, y.re)
    first, second = select(wide, x.re, x.im), select(wide, x.im, x.re)
    ratio = small / large
    unit = 1 / (large + small * ratio)
    re, im = (
        (first + second * ratio) * unit,
        select(wide, second - first * ratio, first * ratio - second) * unit,
    )
    return _Parts(*[select(y.is_zero, a / abs(y.re), b) for a, b in zip(x, (re, im))])


def _exp(x: _Parts) -> _Parts:
    # In two factors, since the size may overflow where its product with a sine does not.
    is_huge = x.re > 64
    root = elementary.exp(select(is_huge, 0.5 * x.re, x.re))
    again = select(is_huge, root, like(root, 1))
    cosine, sine = elementary.cos(x.im), elementary.sin(x.im)
    re, im = root * cosine * again, select(x.im == 0, x.im, root * sine * again)
    lost = (abs(x.re) == float("inf")) & ~logic.isfinite(x.im)
    return _Parts(select(lost, root, re), select(lost & (x.re < 0), like(im, 0), im))


def _linear(op: Primitive) -> Callable[..., _Parts]:
    return lambda *xs, **params: _Parts(*[op(*parts, **params) for parts in zip(*xs)])


_RULES: dict[Primitive, Callable[..., Any]] = {
    **{op: _linear(op) for op in (add, arithmetic.subtract, arithmetic.negative, reduce_sum, fold)},
    arithmetic.multiply: _product,
    arithmetic.divide: _quotient,
    arithmetic.integer_power: _power,
    arithmetic.conj: lambda x: _Parts(x.re, -x.im),
    arithmetic.absolute: lambda x: elementary.hypot(*x),
    scale: _scale,
    elementary.exp: _exp,
    logic.equal: lambda x, y: (x.re == y.re) & (x.im == y.im),
    logic.not_equal: lambda x, y: (x.re != y.re) | (x.im != y.im),
    logic.isfinite: lambda x: logic.isfinite(x.re) & logic.isfinite(x.im),
    contract: lambda x, y, spec: _product(x, y, lambda a, b: contract(a, b, spec=spec)),
}


def by_parts(primitive: Primitive, operands: Sequence[Array], params: Params) -> Array | None:
    """The result in terms of real arithmetic, or None."""
    if primitive is convert:
        return _converted(operands[0], params["dtype"])
    if not operands or operands[-1].type.kind != "c":
        return None
    if primitive is select:
        return make_complex(
            *[select(operands[0], *map(part, operands[1:])) for part in (real, imag)]
        )
    is_running_sum = primitive is cumulative and params["combine"] == "add"
    rule = _linear(cumulative) if is_running_sum else _RULES.get(primitive)
    if rule is None:
        return None
    found = rule(*[_Parts(real(x), imag(x)) for x in operands], **params)
    return make_complex(*found) if isinstance(found, _Parts) else found


def _converted(x: Array, dtype: dtypes.DType) -> Array | None:
    part = dtypes.real_of(dtype)
    if dtypes.KIND[dtype] == "c" and x.type.kind == "c":
        return make_complex(converted(real(x), part), converted(imag(x), part))
    if dtypes.KIND[dtype] == "c":
        return make_complex(re := converted(x, part), like(re, 0))
    if x.type.kind != "c" or dtype == dtypes.real_of(x.dtype):
        return None
    return ~_Parts(real(x), imag(x)).is_zero if dtype == dtypes.bool_ else converted(real(x), dtype)
