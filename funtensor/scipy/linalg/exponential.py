"""The matrix exponential: a Padé approximant of a scaled matrix, squared back."""

import math
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import Concrete
from funtensor.lax.loops import fori_loop
from funtensor.numpy.arguments import integer, one_of
from funtensor.numpy.elementwise import ceil, exp2, isfinite, log2, maximum, where
from funtensor.numpy.linalg.arguments import Problem
from funtensor.numpy.linalg.systems import solved
from funtensor.numpy.promotion import promote
from funtensor.primitives.elementwise import stop_gradient
from funtensor.primitives.linalg.matrices import identity_like, upper_part
from funtensor.transforms.derivatives import jvp

__all__ = ["expm", "expm_frechet"]

# The degree, and a norm up to which the approximant and its derivative are exact to rounding.
_APPROXIMANT = {dtypes.float32: (7, 2.0), dtypes.float64: (13, 4.0)}


def _pade(a: Array, degree: int) -> Array:
    """q(a)⁻¹ p(a), where q(a) is p(-a). Six products are enough for degree 13."""
    c = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    second = a @ a
    fourth = second @ second
    powers = [second, fourth, fourth @ second]

    def combination(weights: list[float]) -> Array:
        first, *rest = [weight * x for weight, x in zip(weights, powers)]
        return sum(rest, first)

    def in_squares(weights: list[float]) -> Array:
        low = weights[0] * identity_like(a) + combination(weights[1:4])
        return low + powers[2] @ combination(weights[4:]) if weights[4:] else low

    even, odd = in_squares(c[::2]), a @ in_squares(c[1::2])
    # Apart from the identity, so that a small exponent keeps its digits until the last addition.
    return identity_like(a) + solved(even - odd, 2 * odd)


def _log_growth(a: Array) -> Array:
    """log2 of a rate [..., 1, 1] that bounds the growth of the high powers of a.

    It can be far below the norm, and each needless squaring would lose a bit.
    """
    sizes = abs(a)
    sums, logs = sizes.sum(-2, keepdims=True), []
    for _ in range(6):
        largest = sums.max(-1, keepdims=True, initial=0)
        logs.append(log2(largest))
        sums = (sums / where(largest > 0, largest, 1)) @ sizes
    return maximum(sum(logs[:4]) / 4, sum(logs) / 6)


def expm(
    A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int | None = None
) -> Array:
    """The exponentials of matrices [..., n, n]. With `upper_triangular`, only that part is read.

    A matrix that needs more than `max_squarings` squarings gives NaN. By default none does.
    """
    problem = Problem("expm", A, square=True)
    a = upper_part(problem.a) if upper_triangular else problem.a
    degree, reach = _APPROXIMANT[dtypes.real_of(a.dtype)]
    needed = ceil(maximum(_log_growth(stop_gradient(a)) - math.log2(reach), 0))
    valid = isfinite(needed)
    if max_squarings is not None:
        valid &= needed <= integer("expm", "max_squarings", max_squarings)
    counts = where(valid, needed, 0)
    result = _pade(a * where(valid, exp2(-counts), math.nan), degree)

    def square(i: Any, x: Array) -> Array:
        return where(i < counts, x @ where(i < counts, x, 0), x)  # one that is done may overflow

    most = counts.max(initial=0).astype(int)
    if not isinstance(most, Concrete):
        return problem.result(fori_loop(0, most, square, result))
    for i in range(most):  # `fori_loop` would compile
        result = square(i, result)
    return problem.result(result)


def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Any:
    """`expm(A)` and its derivative in the direction E, or without `compute_expm` only that."""
    one_of("expm_frechet", "method", method, (None, "SPS"))
    a, direction = promote("expm_frechet", A, E, inexact=True)
    results = jvp(expm, [a], [direction])
    return results if compute_expm else results[1]
