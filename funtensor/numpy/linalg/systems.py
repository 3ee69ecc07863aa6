"""What stands on the LU factorisation: solutions, inverses and determinants."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy.arguments import integer, many_axes, one_of, operand
from funtensor.numpy.creation import arange
from funtensor.numpy.elementwise import exp, log, sign, where
from funtensor.numpy.linalg.arguments import MatrixShapeError, Problem, System
from funtensor.primitives.linalg import solving
from funtensor.primitives.linalg.cofactors import cofactors
from funtensor.primitives.linalg.matrices import diagonal_of, with_tangent
from funtensor.primitives.linalg.solving import broadcasting, factored, inverted
from funtensor.primitives.shapes import reshaped, transposed

__all__ = ["SlogdetResult", "det", "inv", "slogdet", "solve", "tensorinv", "tensorsolve"]


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def solved(a: Array, b: Array) -> Array:
    return broadcasting(solving.solve, a, *factored(a), b, transposed=False)


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """The x with a @ x == b, for a [..., n, n] and b [n] or [..., n, k]. NaN if a is singular.

    >>> print(solve(np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([4.0, 7.0])))
    [1. 2.]
    """
    system = System("solve", a, b)
    return system.solution(solved(system.a, system.b))


def inv(a: ArrayLike) -> Array:
    """The inverses of matrices [..., n, n]. NaN for a singular one."""
    problem = Problem("inv", a, square=True)
    return problem.result(inverted(problem.a, *factored(problem.a)))


def _signed_pivots(factors: Array, pivots: Array) -> Array:
    """Numbers whose product is the determinant."""
    diagonal = diagonal_of(factors)
    return where(pivots == arange(pivots.shape[-1]), diagonal, -diagonal)


def _det_tangent(_: Array, a: Array, da: Array) -> Array:
    return (da * cofactors(a)).sum((-2, -1))


def det(a: ArrayLike) -> Array:
    """The determinants of matrices [..., n, n]. Its derivatives hold at singular ones too."""
    problem = Problem("det", a, square=True)
    terms = _signed_pivots(*factored(problem.a))
    product = terms.prod(-1)
    if terms.shape[-1] > 2:  # part of the product may leave the range where the whole does not
        logs, limit = log(abs(terms)), -math.log(np.finfo(terms.dtype).tiny)
        by_logs = sign(terms).prod(-1) * exp(logs.sum(-1))
        product = where(abs(logs).sum(-1) < limit, product, by_logs)
    return problem.result(with_tangent(_det_tangent, product + 0, problem.a))


def _log_tangent(a: Array, factors: Array, pivots: Array, da: Array, *_: None) -> Array:
    return (da * inverted(a, factors, pivots).mT).sum((-2, -1))


def _size_tangent(size: Array, *duals: Any) -> Array:
    return _log_tangent(*duals).real


def _phase_tangent(phase: Array, *duals: Any) -> Array:
    return _log_tangent(*duals).imag * (1j * phase)


def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """The sign (or phase) of each determinant, and the log of its size: 0 and -inf if singular."""
    one_of("slogdet", "method", method, (None, "lu"))
    problem = Problem("slogdet", a, square=True)
    factors = factored(problem.a)
    terms = _signed_pivots(*factors)
    phase, size = sign(terms).prod(-1) + 0, log(abs(terms)).sum(-1)  # adding 0 unsigns a zero
    if phase.type.kind == "c":
        phase = with_tangent(_phase_tangent, phase, problem.a, *factors)
    size = with_tangent(_size_tangent, size, problem.a, *factors)
    return SlogdetResult(problem.result(phase), problem.result(size))


def _as_square(name: str, a: Array, split: int) -> Array:
    n = math.prod(a.shape[:split])
    if n != math.prod(a.shape[split:]):
        raise located(MatrixShapeError, f"{name}: shape {a.shape} is not square at axis {split}")
    return reshaped(a, (n, n))


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` as a map from its other axes to its first `ind`."""
    x, ind = operand("tensorinv", a), integer("tensorinv", "ind", ind)
    if ind <= 0:
        raise located(ValueError, f"tensorinv: ind must be positive, not {ind}")
    return reshaped(inv(_as_square("tensorinv", x, ind)), x.shape[ind:] + x.shape[:ind])


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The x with tensordot(a, x, x.ndim) == b, after `axes` of a are moved to the end."""
    x, y = operand("tensorsolve", a), operand("tensorsolve", b)
    last = () if axes is None else many_axes("tensorsolve", tuple(axes), x.ndim)
    x = transposed(x, [*(axis for axis in range(x.ndim) if axis not in last), *last])
    if x.shape[: y.ndim] != y.shape:
        raise located(MatrixShapeError, f"tensorsolve: shape {x.shape} must start with {y.shape}")
    return reshaped(solve(_as_square("tensorsolve", x, y.ndim), y.ravel()), x.shape[y.ndim :])
