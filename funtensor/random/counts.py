"""Poisson, binomial and geometric counts.

A small mean is sampled by inversion, and a large one by Hörmann's transformed rejection (1993).
The latter works with distances from the mean, so that no digit is lost however large that is.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import funtensor.numpy as fnp
from funtensor import lax
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.dtypes import DType, float64, int64
from funtensor.core.types import Shape
from funtensor.numpy.arguments import ShapeLike, with_rank
from funtensor.primitives.elementwise import converted, stop_gradient
from funtensor.primitives.shapes import stretched
from funtensor.random.arguments import (
    dtype_of,
    is_positive,
    is_probability,
    is_size,
    parameter,
    require,
    result_shape,
)
from funtensor.random.continuous import Quantile, unit
from funtensor.random.keys import KeyLike, state_of, word, words
from funtensor.random.rejection import first_accepted
from funtensor.transforms.jit import jit

_LARGE = 10.0  # the mean from which transformed rejection is valid
_NEGLIGIBLE = 1e-17  # a probability that a float64 uniform cannot resolve
_TABULATED = 32  # counts from which Stirling's series is exact to 1e-14
# log(k!) - k log(k) + k
_EXCESS = np.array([math.lgamma(k + 1) - k * math.log(k or 1) + k for k in range(_TABULATED)])


def _log_poisson(mean: Array, distance: Array) -> Array:
    """The log probability of the count `mean + distance`, with no large terms that cancel."""
    k = fnp.rint(mean + distance)
    r = 1 / k
    series = fnp.log(2 * math.pi * k) / 2 + r * (1 / 12 - r * r * (1 / 360 - r * r / 1260))
    listed = fnp.take(_EXCESS, converted(fnp.clip(k, 0, _TABULATED - 1), int64), mode="clip")
    deviance = fnp.where(k > 0, k * fnp.log1p(distance / mean), 0) - distance
    return fnp.where(k < 0, -math.inf, -deviance - fnp.where(k < _TABULATED, listed, series))


def _by_inversion(
    streams: Array, skip: Array, of_zero: Array, ratio: Callable[[Array], Array]
) -> Array:
    """Count up until the probabilities exceed a uniform. `ratio(k)` is P(k) / P(k - 1)."""

    def continues(state: tuple[Array, ...]) -> Array:
        _, left, probability, _ = state
        return (left >= probability) & (probability > _NEGLIGIBLE)

    def step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        k, left, probability, count = state
        return k + 1, left - probability, probability * ratio(k), count + continues(state)

    u = fnp.where(skip, -1, unit(word(streams, 0), float64))
    start = fnp.ones((), float64), u, fnp.broadcast_to(of_zero, u.shape), fnp.zeros(u.shape, int64)
    count: Array = lax.while_loop(lambda state: continues(state).any(), step, start)[3]
    return count


def _by_rejection(
    streams: Array,
    skip: Array,
    mean: Array,
    hat: tuple[Array, Array, float],
    log_ratio: Callable[[Array], Array],
) -> Array:
    """`hat` is Hörmann's (a, b, shift). `log_ratio(k - mean)` is the scaled log probability."""
    (a, b, shift), whole = hat, fnp.floor(mean)
    fraction = mean - whole

    def propose(first: Array, second: Array) -> tuple[Array, Array]:
        u = Quantile.of(first, float64)
        edge = u.distance
        offset = fnp.floor(u.signed((2 * a / edge + b) * (0.5 - edge)) + fraction + shift)
        height = Quantile.of(second, float64).value / (a / (edge * edge) + b)
        return offset, fnp.log(height) <= log_ratio(offset - fraction)

    return converted(whole, int64) + converted(first_accepted(propose, streams, skip), int64)


def _fitted(name: str, counts: Array, dtype: DType) -> Array:
    if dtypes.KIND[dtype] in dtypes.INTEGERS and dtype.itemsize < 8:
        most = dtypes.extremes(dtype)[1]
        require(f"{name}: the count {{}} does not fit in {dtype}", lambda k: k <= most, counts)
    return converted(counts, dtype)


@jit(static_argnums=2)
def _poisson(state: Array, lam: Array, shape: Shape) -> Array:
    streams, large = words(state, shape), lam >= _LARGE
    few = _by_inversion(streams, large, fnp.exp(-lam), lambda k: lam / k)
    b = 0.931 + 2.53 * fnp.sqrt(lam)
    log_scale = fnp.log(1.1239 + 1.1328 / (b - 3.4))
    hat = -0.059 + 0.02483 * b, b, 0.43
    many = _by_rejection(streams, ~large, lam, hat, lambda d: _log_poisson(lam, d) - log_scale)
    return fnp.where(large, many, few)


def poisson(
    key: KeyLike, lam: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """Poisson counts, int64 by default, with a mean `lam` of up to 2**62."""
    dtype = dtype_of("poisson", dtype, dtypes.INTEGERS, int)
    lam = stop_gradient(parameter("poisson", lam, float64))
    problem = "poisson: lam must lie in [0, 2**62], but is {}"
    require(problem, lambda x: (x >= 0) & (x <= 2.0**62), lam)
    counts = _poisson(state_of("poisson", key), lam, result_shape("poisson", shape, lam.shape))
    return _fitted("poisson", counts, dtype)


def _is_count(n: Any) -> Any:
    return (n >= 0) & (n < 2.0**53) & (n % 1 == 0)


@jit(static_argnums=3)
def _binomial(state: Array, n: Array, chance: Array, shape: Shape) -> Array:
    p = fnp.minimum(chance, 1 - chance)  # count the rarer outcome
    mean, odds = n * p, p / (1 - p)
    streams, large = words(state, shape), mean >= _LARGE
    few = _by_inversion(
        streams, large, fnp.exp(n * fnp.log1p(-p)), lambda k: odds * (n - k + 1) / k
    )

    def log_weight(distance: Array) -> Array:  # two Poisson counts, given that they sum to n
        return _log_poisson(mean, distance) + _log_poisson(n - mean, -distance)

    deviation = fnp.sqrt(mean * (1 - p))
    b = 1.15 + 2.53 * deviation
    log_scale = fnp.log((2.83 + 5.1 / b) * deviation) + log_weight(fnp.floor(mean + p) - mean)
    hat = -0.0873 + 0.0248 * b + 0.01 * p, b, 0.5
    many = _by_rejection(streams, ~large, mean, hat, lambda d: log_weight(d) - log_scale)
    rarer = fnp.where(large, many, few)
    return fnp.where(chance > 0.5, converted(n, int64) - rarer, rarer)


def binomial(
    key: KeyLike, n: ArrayLike, p: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """Successes in `n` trials of probability `p`: floats, unless `dtype` is an integer."""
    dtype = dtype_of("binomial", dtype, dtypes.REALS)
    n, p = (stop_gradient(parameter("binomial", x, float64)) for x in (n, p))
    problem = "binomial: n must be a whole number in [0, 2**53), but is {}"
    require(problem, _is_count, n)
    require("binomial: p must lie in [0, 1], but is {}", is_probability, p)
    shape = result_shape("binomial", shape, n.shape, p.shape)
    return _fitted("binomial", _binomial(state_of("binomial", key), n, p, shape), dtype)


def multinomial(
    key: KeyLike, n: ArrayLike, p: ArrayLike, *, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """How `n` trials [...] fall among outcomes of probabilities `p` [..., k], as [..., k].

    `p` is divided by its sum. The counts are floats, unless `dtype` is an integer.
    """
    name = "multinomial"
    dtype, state = dtype_of(name, dtype, dtypes.REALS), state_of(name, key)
    n, p = (stop_gradient(parameter(name, x, float64)) for x in (n, with_rank(name, p, 1)))
    shape = result_shape(name, shape, (*n.shape, 1), p.shape)
    require("multinomial: p must be finite and not negative, but is {}", is_size, p)
    require("multinomial: n must be a whole number in [0, 2**53), but is {}", _is_count, n)
    p = stretched(p, shape)
    require("multinomial: p must have a positive sum, not {}", is_positive, p.sum(-1))
    # Split the trials between the halves of the outcomes, then between their halves, and so on.
    depth = (shape[-1] - 1).bit_length()
    p = fnp.pad(p, [(0, 0)] * (p.ndim - 1) + [(0, 2**depth - shape[-1])])
    counts = stretched(n, shape[:-1])[..., None]
    for level in range(depth):
        first, second = fnp.unstack(
            p.reshape(*shape[:-1], 2**level, 2, 2 ** (depth - level - 1)).sum(-1), axis=-1
        )
        chance = fnp.where(first > 0, first / (first + second), 0)
        taken = _binomial(word(state, level), counts, chance, counts.shape)
        counts = fnp.stack([taken, counts - taken], -1).reshape(*shape[:-1], 2 << level)
    return _fitted(name, counts[..., : shape[-1]], dtype)


def geometric(
    key: KeyLike, p: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """Trials of probability `p` up to and including the first success, int64 by default."""
    dtype, p = (
        dtype_of("geometric", dtype, dtypes.INTEGERS, int),
        parameter("geometric", p, float64),
    )
    require("geometric: p must lie in [1e-17, 1], but is {}", lambda p: (p >= 1e-17) & (p <= 1), p)
    u = Quantile.of(
        words(state_of("geometric", key), result_shape("geometric", shape, p.shape)), float64
    )
    return _fitted("geometric", converted(u.log() / fnp.log1p(-p), int64) + 1, dtype)
