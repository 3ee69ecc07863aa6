"""Raw bits, and the continuous distributions that are a formula of one uniform number."""

import math
from typing import Any, NamedTuple

import numpy as np

import funtensor.numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.dtypes import DType
from funtensor.numpy.arguments import ShapeLike, as_shape
from funtensor.primitives.arithmetic import make_complex
from funtensor.primitives.elementwise import converted
from funtensor.primitives.logic import bitcast
from funtensor.primitives.special import erf_inv
from funtensor.random.arguments import (
    dtype_of,
    is_positive,
    is_size,
    parameter,
    require,
    result_shape,
)
from funtensor.random.keys import KeyLike, state_of, word, words


def _narrowed(random: Array, dtype: DType) -> Array:
    return random if dtype.itemsize == 8 else converted((random >> 32) ^ random, dtype)


def bits(key: KeyLike, shape: ShapeLike = (), dtype: Any = None) -> Array:
    """Unsigned integers, uint64 by default, in which every bit is random."""
    dtype = dtype_of("bits", dtype, "u", np.uint64)
    return _narrowed(words(state_of("bits", key), as_shape("bits", shape)), dtype)


def unit(random: Array, dtype: DType) -> Array:
    """Words as floats in [0, 1): their bits become the fraction of a number in [1, 2)."""
    fraction, unsigned = fnp.finfo(dtype).nmant, np.dtype(f"u{dtype.itemsize}")
    source = dtypes.uint8 if fraction < 8 else unsigned
    digits = converted(_narrowed(random, source), unsigned) >> (8 * source.itemsize - fraction)
    return bitcast(digits | int(np.ones((), dtype).view(unsigned)), dtype=dtype) - 1


class Quantile(NamedTuple):
    """A uniform number u in (0, 1), as its distance from the nearer end.

    A float near 1 is too coarse for an upper tail; this form resolves both tails to 2**-65.
    """

    distance: Array
    upper: Array

    @classmethod
    def of(cls, random: Array, dtype: DType) -> "Quantile":
        """From words. To the resolution of `unit`, it is the same number."""
        if dtype != dtypes.float64:
            random = random ^ (random << 32)
        signed = bitcast(random, dtype=dtypes.int64)
        steps = converted(signed ^ (signed >> 63), dtypes.accumulator_of(dtype))
        return cls((steps + 0.5) * 2.0**-64, signed < 0)

    @property
    def value(self) -> Array:
        return fnp.where(self.upper, 1 - self.distance, self.distance)

    def mirrored(self) -> "Quantile":
        """1 - u."""
        return Quantile(self.distance, ~self.upper)

    def log(self) -> Array:
        """log(u). Where u had to be rounded, a first-order term restores what was lost."""
        rounded = self.value
        return fnp.log(rounded) + fnp.where(self.upper, (1 - rounded) - self.distance, 0)

    def signed(self, magnitude: Array) -> Array:
        """The value of a symmetric distribution that lies this far from its middle."""
        return fnp.where(self.upper, magnitude, -magnitude)


def _quantiles(name: str, key: KeyLike, shape: ShapeLike, dtype: Any) -> tuple[Quantile, DType]:
    dtype = dtype_of(name, dtype)
    return Quantile.of(words(state_of(name, key), as_shape(name, shape)), dtype), dtype


def uniform(
    key: KeyLike,
    shape: ShapeLike = (),
    dtype: Any = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Array:
    """Uniform in [minval, maxval). The bounds broadcast to `shape`.

    >>> from funtensor import random
    >>> float(uniform(random.key(0)))
    0.41845711171638644
    """
    dtype = dtype_of("uniform", dtype)
    low, high = parameter("uniform", minval, dtype), parameter("uniform", maxval, dtype)
    shape = result_shape("uniform", shape, low.shape, high.shape)
    u = unit(words(state_of("uniform", key), shape), dtype)
    if type(minval) is type(maxval) is float and (minval, maxval) == (0, 1):
        return u
    problem = "uniform: from minval {} up to maxval {} is not a finite interval"
    require(problem, lambda a, b: is_size(b - a), low, high)
    x = u * (high - low) + low
    return fnp.where(x < high, x, fnp.nextafter(high, low))  # rounding can reach maxval


def normal_from(random: Array, dtype: DType) -> Array:
    """Words as standard normal numbers."""
    u = 2 * unit(random, dtype) - (1 - float(fnp.finfo(dtype).epsneg))
    return math.sqrt(2) * erf_inv(u)


def normal(key: KeyLike, shape: ShapeLike = (), dtype: Any = None) -> Array:
    """Standard normal. A complex one has variance 1/2 in each part."""
    dtype = dtype_of("normal", dtype, dtypes.INEXACT)
    state, shape = state_of("normal", key), as_shape("normal", shape)
    if dtypes.KIND[dtype] == "f":
        return normal_from(words(state, shape), dtype)
    parts = [normal_from(words(word(state, i), shape), dtypes.real_of(dtype)) for i in range(2)]
    return make_complex(*[part / math.sqrt(2) for part in parts])


def lognormal(
    key: KeyLike, sigma: ArrayLike = 1.0, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """The exponential of a normal with mean 0 and standard deviation `sigma`."""
    dtype = dtype_of("lognormal", dtype)
    wide = dtypes.accumulator_of(dtype)
    sigma = parameter("lognormal", sigma, wide)
    shape = result_shape("lognormal", shape, sigma.shape)
    require("lognormal: sigma must be finite and not negative, but is {}", is_size, sigma)
    z = normal_from(words(state_of("lognormal", key), shape), wide)
    return converted(fnp.exp(sigma * z), dtype)


def exponential(key: KeyLike, shape: ShapeLike = (), dtype: Any = None) -> Array:
    """Density `exp(-x)` for x > 0."""
    u, dtype = _quantiles("exponential", key, shape, dtype)
    return converted(-u.mirrored().log(), dtype)


def gumbel(key: KeyLike, shape: ShapeLike = (), dtype: Any = None) -> Array:
    """Density `exp(-x - exp(-x))`."""
    u, dtype = _quantiles("gumbel", key, shape, dtype)
    return converted(-fnp.log(-u.log()), dtype)


def laplace(key: KeyLike, shape: ShapeLike = (), dtype: Any = None) -> Array:
    """Density `exp(-|x|) / 2`."""
    u, dtype = _quantiles("laplace", key, shape, dtype)
    return converted(u.signed(fnp.log(2 * u.distance)), dtype)


def logistic(key: KeyLike, shape: ShapeLike = (), dtype: Any = None) -> Array:
    """Distribution function `1 / (1 + exp(-x))`."""
    u, dtype = _quantiles("logistic", key, shape, dtype)
    return converted(u.signed(fnp.log1p((1 - 2 * u.distance) / u.distance)), dtype)


def cauchy(key: KeyLike, shape: ShapeLike = (), dtype: Any = None) -> Array:
    """Density `1 / (pi * (1 + x**2))`."""
    u, dtype = _quantiles("cauchy", key, shape, dtype)
    return converted(u.signed(1 / fnp.tan(math.pi * u.distance)), dtype)


def _with_parameters(
    name: str, key: KeyLike, shape: ShapeLike | None, dtype: Any, *values: ArrayLike
) -> tuple[Quantile, DType, list[Array]]:
    dtype = dtype_of(name, dtype)
    arrays = [parameter(name, value, dtypes.accumulator_of(dtype)) for value in values]
    shape = result_shape(name, shape, *[x.shape for x in arrays])
    return *_quantiles(name, key, shape, dtype), arrays


def rayleigh(
    key: KeyLike, scale: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None
) -> Array:
    """Density proportional to `x * exp(-(x / scale)**2 / 2)` for x > 0."""
    u, dtype, (scale,) = _with_parameters("rayleigh", key, shape, dtype, scale)
    require("rayleigh: scale must be finite and not negative, but is {}", is_size, scale)
    return converted(scale * fnp.sqrt(-2 * u.log()), dtype)


def weibull_min(
    key: KeyLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: Any = None,
) -> Array:
    """Distribution function `1 - exp(-(x / scale)**concentration)` for x > 0."""
    u, dtype, (scale, k) = _with_parameters("weibull_min", key, shape, dtype, scale, concentration)
    require("weibull_min: scale must be finite and not negative, but is {}", is_size, scale)
    require("weibull_min: concentration must be positive and finite, but is {}", is_positive, k)
    return converted(scale * (-u.mirrored().log()) ** (1 / k), dtype)


def pareto(key: KeyLike, b: ArrayLike, shape: ShapeLike | None = None, dtype: Any = None) -> Array:
    """Distribution function `1 - x**-b` for x > 1."""
    u, dtype, (b,) = _with_parameters("pareto", key, shape, dtype, b)
    require("pareto: b must be positive and finite, but is {}", is_positive, b)
    return converted(fnp.exp(-u.mirrored().log() / b), dtype)


def triangular(
    key: KeyLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: Any = None,
) -> Array:
    """A density that rises linearly from `left` to `mode`, and falls linearly to `right`."""
    u, dtype, points = _with_parameters("triangular", key, shape, dtype, left, mode, right)
    problem = "triangular: left {}, mode {} and right {} must be finite and in order"
    require(problem, lambda a, b, c: is_size(b - a) & is_size(c - b), *points)
    left, mode, right = points
    below, above = (right - left) * u.value, (right - left) * u.mirrored().value
    rising = left + fnp.sqrt(below) * fnp.sqrt(mode - left)
    falling = right - fnp.sqrt(above) * fnp.sqrt(right - mode)
    return converted(fnp.where(below <= mode - left, rising, falling), dtype)
