"""Normal distributions cut to an interval, or correlated; and random orthogonal matrices."""

import math
import operator
from typing import Any

import funtensor.numpy as fnp
from funtensor import lax
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.dtypes import float64
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import ShapeLike, as_shape
from funtensor.primitives.elementwise import converted
from funtensor.random.arguments import dtype_of, parameter, require, result_shape
from funtensor.random.continuous import Quantile, normal, normal_from, unit
from funtensor.random.keys import KeyLike, state_of, words
from funtensor.scipy.special import log_ndtr

_CENTRAL = 3  # a bound up to which erf and its inverse lose no digits that matter
_FAR = 1e4  # beyond this, or on an interval shorter than 1 / this, the density is exponential
_LOG_ROOT_TAU = math.log(math.tau) / 2


def _inverse_log_ndtr(log_p: Array) -> Array:
    """The normal quantile of a probability up to 1/2: an estimate, then Newton's method."""
    central = log_p > -20
    from_erf = math.sqrt(2) * lax.erf_inv(2 * fnp.exp(fnp.maximum(log_p, -20)) - 1)
    from_tail = -fnp.sqrt(-2 * log_p - fnp.log(-2 * math.tau * fnp.minimum(log_p, -20)))
    z = fnp.where(central, from_erf, from_tail)
    for _ in range(2):
        reached = log_ndtr(z)
        z = z - (reached - log_p) * fnp.exp(reached + z * z / 2 + _LOG_ROOT_TAU)
    return z


def _exponential_quantile(u: Quantile, low: Array, high: Array) -> Array:
    """For an interval across which `exp(-x**2 / 2)` is an exponential to one part in 1e8."""
    negative = low + high < 0
    near = fnp.where(negative, -high, low)
    outwards = Quantile(u.distance, u.upper ^ negative)
    rate, width = fnp.maximum(near, 1e-8), high - low
    inside = outwards.value * -fnp.expm1(-rate * width)
    beyond = outwards.mirrored().value + outwards.value * fnp.exp(-rate * width)
    x = near - fnp.where(inside < 0.5, fnp.log1p(-inside), fnp.log(beyond)) / rate
    return fnp.where(negative, -x, x)


def _truncated_quantile(u: Quantile, low: Array, high: Array) -> Array:
    """Mix the probabilities of the bounds as logarithms, and from whichever side is smaller."""
    simple = (low > _FAR) | (high < -_FAR) | (high - low < 1 / _FAR)
    a, b = (fnp.clip(bound, -2 * _FAR, 2 * _FAR) for bound in (low, high))
    weight_a, weight_b = u.mirrored().log(), u.log()
    below = fnp.logaddexp(weight_a + log_ndtr(a), weight_b + log_ndtr(b))
    above = fnp.logaddexp(weight_a + log_ndtr(-a), weight_b + log_ndtr(-b))
    z = _inverse_log_ndtr(fnp.where(below < above, below, above))
    return fnp.where(simple, _exponential_quantile(u, low, high), fnp.where(below < above, z, -z))


def truncated_normal(
    key: KeyLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: Any = None,
) -> Array:
    """Standard normal, given that it lies strictly between the bounds, which may be infinite."""
    name, dtype = "truncated_normal", dtype_of("truncated_normal", dtype)
    low, high = parameter(name, lower, dtype), parameter(name, upper, dtype)
    random = words(state_of(name, key), result_shape(name, shape, low.shape, high.shape))
    require(name + ": lower {} must be below upper {}", operator.lt, low, high)
    wide = dtypes.accumulator_of(dtype)
    known = [bound for bound in (lower, upper) if isinstance(bound, int | float)]
    if len(known) == 2 and -_CENTRAL <= known[0] <= known[1] - 1 <= _CENTRAL - 1:
        a, b = (math.erf(bound / math.sqrt(2)) for bound in known)
        x = math.sqrt(2) * lax.erf_inv(a + (b - a) * unit(random, wide))
    else:
        distance, side = Quantile.of(random, wide)
        u = Quantile(converted(distance, float64), side)
        x = _truncated_quantile(u, converted(low, float64), converted(high, float64))
    x = converted(x, dtype)
    x = fnp.where(x > low, x, fnp.nextafter(low, high))
    return fnp.where(x < high, x, fnp.nextafter(high, low))


def _square_root(cov: Array, method: str) -> Array:
    """A matrix whose product with its own transpose is `cov`."""
    slack = math.sqrt(fnp.finfo(cov.dtype).eps) * abs(cov).max((-2, -1), keepdims=True)
    problem = "multivariate_normal: cov must be finite and symmetric, but has {} opposite {}"
    require(problem, lambda x, y, slack: abs(x - y) <= slack, cov, cov.mT, slack)
    if method == "cholesky":
        factor: Array = fnp.linalg.cholesky(cov)
        problem = (
            "multivariate_normal: cov is not positive definite. If singular, use method='eigh'."
        )
        require(problem, lambda x: x > 0, fnp.diagonal(factor, 0, -2, -1))
        return factor
    if method not in ("eigh", "svd"):
        raise located(
            ValueError, f"multivariate_normal: method is cholesky, eigh or svd, not {method!r}"
        )
    values, vectors = fnp.linalg.eigh(cov)  # of a covariance, this is the SVD too
    problem = "multivariate_normal: cov has the negative eigenvalue {}"
    require(problem, lambda x, slack: x >= -slack, values, slack[..., 0])
    # The symmetric root, which does not depend on the signs that the vectors were given.
    root: Array = (vectors * fnp.sqrt(fnp.maximum(values, 0))[..., None, :]) @ vectors.mT
    return root


def multivariate_normal(
    key: KeyLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    method: str = "cholesky",
) -> Array:
    """Normal vectors of shape `(*shape, n)`, for `mean` `(..., n)` and `cov` `(..., n, n)`.

    A singular `cov` needs the method "eigh" or "svd".
    """
    name, dtype = "multivariate_normal", dtype_of("multivariate_normal", dtype)
    mean, cov = (parameter(name, x, dtypes.accumulator_of(dtype)) for x in (mean, cov))
    if not mean.ndim or cov.shape[-2:] != 2 * mean.shape[-1:]:
        raise located(ShapeError, f"{name}: mean {mean.type} does not fit cov {cov.type}")
    shape = (*result_shape(name, shape, mean.shape[:-1], cov.shape[:-2]), mean.shape[-1])
    z = normal_from(words(state_of(name, key), shape), cov.dtype)
    return converted(mean + fnp.einsum("...ij,...j->...i", _square_root(cov, method), z), dtype)


def orthogonal(
    key: KeyLike, n: int, shape: ShapeLike = (), dtype: Any = None, m: int | None = None
) -> Array:
    """Uniformly distributed `(*shape, n, m)` matrices whose rows or columns are orthonormal."""
    dtype, m = dtype_of("orthogonal", dtype, dtypes.INEXACT), n if m is None else m
    tall = (*as_shape("orthogonal", shape), max(n, m), min(n, m))
    q, r = fnp.linalg.qr(normal(key, tall, dtypes.accumulator_of(dtype)))
    signs = fnp.where(fnp.diagonal(r, 0, -2, -1).real < 0, -1, 1)[..., None, :]
    return converted((q * signs).mT if n < m else q * signs, dtype)
