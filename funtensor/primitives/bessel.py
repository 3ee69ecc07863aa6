"""The modified Bessel functions of the first kind, and their derivatives.

Each is a power series up to an edge, and an asymptotic series beyond it. Both are differentiated
term by term, since the usual recurrences cancel next to zero or far from it.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.primitives.elementary import exp, sqrt
from funtensor.primitives.elementwise import Elementwise, converted, select

# By whether the result is float64: the edge, and the terms of each series that it needs.
_PLANS = {True: (21, 38, 30), False: (10, 18, 11)}


@functools.lru_cache(64)
def _near_terms(order: int, count: int, terms: int) -> tuple[int, list[float]]:
    """The count-th derivative as x**odd times a polynomial in x**2, lowest power first."""
    found = []
    for k in range(terms + count // 2):
        power = 2 * k + order
        if power >= count:
            size = 2**power * math.factorial(k) * math.factorial(k + order)
            found.append(math.perm(power, count) / size)
    return (order + count) % 2, found


@functools.lru_cache(64)
def _far_terms(order: int, count: int, scaled: bool, terms: int) -> list[float]:
    """The derivative, less any factor exp(x), as a polynomial in 1 / x over sqrt(x)."""
    ratios = (Fraction((2 * k - 1) ** 2 - 4 * order**2, 8 * k) for k in range(1, terms))
    found = list(itertools.accumulate(ratios, lambda a, b: a * b, initial=Fraction(1)))
    for _ in range(count):
        slopes = [Fraction(0), *[-c * (k + Fraction(1, 2)) for k, c in enumerate(found)]]
        found = [slope + (0 if scaled else c) for slope, c in zip(slopes, [*found, Fraction(0)])]
    return [float(c) / math.sqrt(2 * math.pi) for c in found]


def _formula(ops: Sequence[Any], x: Any, plan: Any, order: int, count: int, scaled: bool) -> Any:
    """For float64, in NumPy's functions or in primitives."""
    (where, exponential, root), (edge, near_terms, far_terms), size = ops, plan, abs(x)

    def series(derivative: int) -> Any:
        odd, terms = _near_terms(order, derivative, near_terms)
        # The high powers would magnify the rounding of a square that was taken once.
        total = functools.reduce(lambda p, c: p * size * size + c, terms[::-1])
        return total * size if odd else total

    terms = _far_terms(order, count, scaled, far_terms)
    inverse = 1 / size
    far = functools.reduce(lambda p, c: p * inverse + c, terms[::-1]) / root(size)
    if scaled:
        parts = [(-1) ** (count - k) * math.comb(count, k) * series(k) for k in range(count + 1)]
        near = sum(parts[1:], parts[0]) * exponential(-size)
    else:
        half = exponential(0.5 * size)  # exp(x) overflows before the result does
        near, far = series(count), where(size == math.inf, size, far * half * half)
    result = where(size < edge, near, far)
    if (order + count) % 2:  # an odd function, which takes the mean at a jump
        return where(x == 0, x, where(x < 0, -result, result))
    return result


def _implementation(x: NDArray, order: int, count: int, scaled: bool) -> Any:
    import scipy.special

    wide = x.astype(np.float64, copy=False)
    if count == 0:
        result = getattr(scipy.special, f"i{order}{'e' * scaled}")(wide)
    if count or not np.isfinite(result).all():  # SciPy's overflow a little early
        plan = _PLANS[x.dtype == np.float64]
        ours = _formula((np.where, np.exp, np.sqrt), wide, plan, order, count, scaled)
        result = ours if count else np.where(np.isfinite(result), result, ours)
    return np.asarray(result).astype(x.dtype, copy=False)


def _expand(x: Array, order: int, count: int, scaled: bool) -> Array:
    wide, plan = converted(x, dtypes.float64), _PLANS[x.dtype == np.float64]
    result = _formula((select, exp, sqrt), wide, plan, order, count, scaled)
    return converted(result, x.dtype, x.type.weak)


# bessel(x, order, count, scaled): the count-th derivative of I(x), or with `scaled` of
# exp(-|x|) I(x). The order of I is 0 or 1.
bessel: Elementwise = Elementwise(
    "bessel",
    _implementation,
    dtypes.FLOATS,
    lambda y, x, order, count, scaled: bessel(x, order=order, count=count + 1, scaled=scaled),
    expand=_expand,
)
