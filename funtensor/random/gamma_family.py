"""The gamma distribution and those built from it.

Variates are float64 logarithms until the last step: for a small shape, most would underflow.
"""

from typing import Any

import funtensor.numpy as fnp
from funtensor import lax
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.dtypes import float64
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.numpy.arguments import ShapeLike
from funtensor.primitives.elementwise import converted, scale, stop_gradient
from funtensor.primitives.incomplete_gamma import quantile_slope
from funtensor.primitives.shapes import stretched
from funtensor.random.arguments import dtype_of, is_positive, parameter, require, result_shape
from funtensor.random.continuous import Quantile, normal_from
from funtensor.random.keys import KeyLike, state_of, word, words
from funtensor.random.rejection import first_accepted
from funtensor.transforms.custom import custom_jvp
from funtensor.transforms.jit import jit


def _draw(streams: Array, a: Array) -> Array:
    """Marsaglia and Tsang's method (2000). Below 1, a shape is raised by 1 and then corrected."""
    small = a < 1
    d = fnp.where(small, a + 2 / 3, a - 1 / 3)
    spread = 1 / (3 * fnp.sqrt(d))

    def propose(first: Array, second: Array) -> tuple[Array, Array]:
        y = spread * normal_from(first, float64)
        log_root = fnp.log1p(y)  # NaN below -1, which is rejected
        bound = d * (3 * (log_root - y) + y * y * (1.5 - y))
        return log_root, Quantile.of(second, float64).log() < bound

    correction = Quantile.of(word(streams, 0), float64).log() / fnp.maximum(a, 1e-300)
    return fnp.log(d) + 3 * first_accepted(propose, streams) + fnp.where(small, correction, 0)


_slope = jit(quantile_slope)


@custom_jvp
def _tied_to_shape(a: Array, log_x: Array) -> Array:
    return log_x


@_tied_to_shape.defjvp
def _implicit_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
    log_x = _tied_to_shape(*primals)
    return log_x, scale(tangents[0], _slope(primals[0], log_x))


def _log_variates(what: str, state: Array, a: Array, shape: Shape) -> Array:
    # Checked outside the jit, whose trace would name its first caller's line for ever.
    require(what + " must be positive and finite, but is {}", is_positive, a)
    return _drawn_logs(state, a, shape)


@jit(static_argnums=2)
def _drawn_logs(state: Array, a: Array, shape: Shape) -> Array:
    a = stretched(a, shape)
    log_x: Array = _tied_to_shape(a, _draw(words(state, shape), stop_gradient(a)))
    return log_x


def _arguments(
    name: str, key: KeyLike, shape: ShapeLike | None, dtype: Any, *values: ArrayLike
) -> tuple[Array, Shape, dtypes.DType, list[Array]]:
    arrays = [parameter(name, value, float64) for value in values]
    shape = result_shape(name, shape, *[x.shape for x in arrays])
    return state_of(name, key), shape, dtype_of(name, dtype), arrays


def loggamma(
    key: KeyLike, a: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """The logarithm of `gamma`, which stays finite where a small `a` makes that underflow."""
    state, shape, dtype, (a,) = _arguments("loggamma", key, shape, dtype, a)
    return converted(_log_variates("loggamma: a", state, a, shape), dtype)


def gamma(key: KeyLike, a: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None) -> Array:
    """Density proportional to `x**(a - 1) * exp(-x)`. `a` broadcasts to `shape`.

    The derivative in `a` is that of the quantile function, at the quantile that was drawn.
    """
    state, shape, dtype, (a,) = _arguments("gamma", key, shape, dtype, a)
    return converted(fnp.exp(_log_variates("gamma: a", state, a, shape)), dtype)


def chisquare(
    key: KeyLike, df: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """Chi-square with `df` degrees of freedom."""
    state, shape, dtype, (df,) = _arguments("chisquare", key, shape, dtype, df)
    return converted(2 * fnp.exp(_log_variates("chisquare: df / 2", state, df / 2, shape)), dtype)


def maxwell(key: KeyLike, shape: ShapeLike = (), dtype: Any = None) -> Array:
    """The length of a standard normal vector in three dimensions."""
    state, shape, dtype, (a,) = _arguments("maxwell", key, shape, dtype, 1.5)
    return converted(fnp.sqrt(2 * fnp.exp(_log_variates("maxwell", state, a, shape))), dtype)


def t(key: KeyLike, df: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None) -> Array:
    """Student's t with `df` degrees of freedom."""
    state, shape, dtype, (df,) = _arguments("t", key, shape, dtype, df)
    log_ratio = fnp.log(df / 2) - _log_variates("t: df / 2", word(state, 0), df / 2, shape)
    z = normal_from(words(word(state, 1), shape), float64)
    return converted(z * fnp.exp(log_ratio / 2), dtype)


def beta(
    key: KeyLike, a: ArrayLike, b: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """Density proportional to `x**(a - 1) * (1 - x)**(b - 1)` on [0, 1]."""
    state, shape, dtype, (a, b) = _arguments("beta", key, shape, dtype, a, b)
    log_a = _log_variates("beta: a", word(state, 0), a, shape)
    log_b = _log_variates("beta: b", word(state, 1), b, shape)
    return converted(lax.logistic(log_a - log_b), dtype)


def dirichlet(
    key: KeyLike, alpha: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """Probability vectors of shape `(*shape, n)`, for concentrations of shape `(..., n)`."""
    state, dtype = state_of("dirichlet", key), dtype_of("dirichlet", dtype)
    alpha = parameter("dirichlet", alpha, float64)
    if not alpha.ndim:
        raise located(ShapeError, "dirichlet: alpha needs a last axis, with an entry a category")
    shape = (*result_shape("dirichlet", shape, alpha.shape[:-1]), alpha.shape[-1])
    logs = _log_variates("dirichlet: alpha", state, alpha, shape)
    weights = fnp.exp(logs - stop_gradient(fnp.max(logs, -1, keepdims=True)))
    return converted(weights / fnp.sum(weights, -1, keepdims=True), dtype)
