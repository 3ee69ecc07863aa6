"""Coin flips, integers, categories, and samples from a given array."""

import math
import operator
from typing import Any

import numpy as np

import funtensor.numpy as fnp
from funtensor import lax
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import as_array, literal
from funtensor.core.dtypes import DType
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.numpy.arguments import ShapeLike, as_shape
from funtensor.numpy.promotion import promote
from funtensor.primitives.elementwise import converted, stop_gradient
from funtensor.primitives.ordering import argsort, permuted
from funtensor.random.arguments import (
    dtype_of,
    is_positive,
    is_probability,
    is_size,
    parameter,
    require,
    result_shape,
)
from funtensor.random.continuous import gumbel, unit
from funtensor.random.keys import Key, KeyLike, state_of, word, words

_LOW = 2**32 - 1


def _real(name: str, x: ArrayLike) -> Array:
    (x,) = promote(name, x, inexact=True)
    return parameter(name, x, x.dtype)


def bernoulli(
    key: KeyLike, p: ArrayLike = 0.5, shape: ShapeLike | None = None, mode: str = "low"
) -> Array:
    """True with probability `p`, which broadcasts to `shape`.

    `p` is compared with a `uniform` of its own dtype, so a float32 is resolved to 2**-23. With
    `mode="high"`, a second draw doubles the number of digits.
    """
    if mode not in ("low", "high"):
        raise located(ValueError, f"bernoulli: mode is 'low' or 'high', not {mode!r}")
    p, state = _real("bernoulli", p), state_of("bernoulli", key)
    shape = result_shape("bernoulli", shape, p.shape)
    require("bernoulli: p must lie in [0, 1], but is {}", is_probability, p)
    if mode == "low":
        return unit(words(state, shape), p.dtype) < p
    coarse, fine = unit(words(state, (2, *shape)), p.dtype)
    return fine * float(fnp.finfo(p.dtype).eps) < p - coarse


def rademacher(key: KeyLike, shape: ShapeLike = (), dtype: Any = None) -> Array:
    """-1 or 1 with equal probability, as int64 by default."""
    dtype = dtype_of("rademacher", dtype, "if", int)
    heads = words(state_of("rademacher", key), as_shape("rademacher", shape)) < 2**63
    return 2 * converted(heads, dtype) - 1


def _high_product(x: Array, y: Array) -> Array:
    """The upper half of the 128-bit product of two uint64."""
    x1, x0, y1, y0 = x >> 32, x & _LOW, y >> 32, y & _LOW
    middle = x1 * y0 + (x0 * y0 >> 32)
    return x1 * y1 + (middle >> 32) + (x0 * y1 + (middle & _LOW) >> 32)


def _up_to(state: Array, shape: Shape, last: Array, wide: bool) -> Array:
    """uint64 in [0, last]: a random fraction times `last + 1`, rounded down.

    The fraction has 64 bits, or 128 if `last` may be `wide`r than 32. So every value has the
    same probability, to one part in 2**32 at worst.
    """
    first, span = words(state, shape), last + 1
    if not wide:
        return (first >> 32) * span + ((first & _LOW) * span >> 32) >> 32
    low = first * span
    carry = low + _high_product(word(first, 0), span) < low
    result = _high_product(first, span) + converted(carry, dtypes.uint64)
    return fnp.where(span == 0, first, result)


def _included_bound(what: str, value: ArrayLike, dtype: DType, beyond: int) -> Array:
    """`value - beyond` in a dtype, which must hold it."""
    low, high = (extreme + beyond for extreme in dtypes.extremes(dtype))
    problem = f"randint: {what} must lie in [{low}, {high}] for {dtype}, but is {{}}"
    if isinstance(value, int | np.integer):
        if not low <= int(value) <= high:
            raise located(ValueError, problem.format(value))
        return literal(int(value) - beyond, dtype, weak=False)
    x = as_array(value, f"randint's {what}")
    if x.type.kind not in dtypes.INTEGERS:
        raise located(TypeError, f"randint: {what} must be an integer, not {x.type}")
    least, most = dtypes.extremes(x.dtype)
    require(problem, lambda x: (x >= max(low, least)) & (x <= min(high, most)), x)
    return converted(x, dtype) - beyond


def randint(
    key: KeyLike, shape: ShapeLike, minval: ArrayLike, maxval: ArrayLike, dtype: Any = None
) -> Array:
    """Integers in [minval, maxval), int64 by default. The bounds broadcast to `shape`.

    `maxval` may be one more than the dtype holds, so that its whole range can be drawn.
    """
    dtype = dtype_of("randint", dtype, dtypes.INTEGERS, int)
    low = _included_bound("minval", minval, dtype, 0)
    last = _included_bound("maxval", maxval, dtype, 1)
    shape = result_shape("randint", shape, low.shape, last.shape)
    require("randint: the range from {} to {} inclusive is empty", operator.le, low, last)
    start = converted(low, dtypes.uint64)
    width = converted(last, dtypes.uint64) - start
    drawn = _up_to(state_of("randint", key), shape, width, wide=dtype.itemsize == 8)
    return converted(start + drawn, dtype)


def _race(key: KeyLike, logits: Array, axis: int, shape: Shape) -> Array:
    """Noisy logits of the given shape, whose descending order samples without replacement."""
    logits = converted(stop_gradient(logits), dtypes.accumulator_of(logits.dtype))
    best = fnp.max(logits, axis, keepdims=True)  # large logits would round the noise away
    require("the largest logit must be finite, but is {}", lambda x: abs(x) < math.inf, best)
    return (logits - best) + gumbel(key, shape, logits.dtype)


def _distinct(name: str, key: KeyLike, logits: Array, draws: Shape, batch: Shape) -> Array:
    """`draws` different positions along the last axis, for each member of the batch."""
    count, size = math.prod(draws), logits.shape[-1]
    if count > size:
        raise located(ValueError, f"{name}: cannot draw {count} of {size} without replacement")
    problem = f"{name}: cannot draw {count} without replacement when only {{}} are possible"
    require(problem, lambda possible: possible >= count, fnp.sum(logits != -math.inf, -1))
    chosen = lax.top_k(_race(key, logits, -1, (*batch, size)), count)[1]
    return fnp.moveaxis(chosen, -1, 0).reshape((*draws, *batch))


def categorical(
    key: KeyLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: ShapeLike | None = None,
    replace: bool = True,
) -> Array:
    """int64 positions along `axis`, drawn with the probabilities `softmax(logits, axis)`.

    `shape` ends with the other axes of `logits`, and is just those by default. Without
    `replace`, the draws along the axes in front of them all differ.
    """
    key, logits = Key(state_of("categorical", key)), _real("categorical", logits)
    rows = fnp.moveaxis(logits, axis, -1)
    shape = result_shape("categorical", shape, rows.shape[:-1])
    extra = len(shape) - (logits.ndim - 1)
    if not replace:
        return _distinct("categorical", key, rows, shape[:extra], shape[extra:])
    axis %= logits.ndim
    full = (*shape[: extra + axis], rows.shape[-1], *shape[extra + axis :])
    return fnp.argmax(_race(key, logits, axis, full), extra + axis)


def _population(name: str, a: ArrayLike, axis: int) -> tuple[Array | None, int]:
    """The array to draw from, None if it is given as a count, and its length."""
    x = as_array(a, f"the population of {name}")
    if x.ndim:
        return x, fnp.moveaxis(x, axis, 0).shape[0]
    if x.type.kind not in dtypes.INTEGERS:
        raise located(TypeError, f"{name} draws from an array or an integer count, not {x.type}")
    return None, as_shape(name, (operator.index(x),))[0]


def permutation(key: KeyLike, x: ArrayLike, axis: int = 0, independent: bool = False) -> Array:
    """`x` shuffled along an axis, or `arange(x)` shuffled if it is an integer.

    With `independent`, each line along the axis gets a shuffle of its own.
    """
    state, (items, size) = state_of("permutation", key), _population("permutation", x, axis)
    if items is not None and independent:
        rows = fnp.moveaxis(items, axis, -1)
        return fnp.moveaxis(permuted(rows, argsort(words(state, rows.shape))), -1, axis)
    order = argsort(words(state, (size,)))
    return order if items is None else fnp.take(items, order, axis, mode="clip")


def _weighted(state: Array, p: Array, shape: Shape, replace: bool) -> Array:
    require("choice: p must be finite and not negative, but holds {}", is_size, p)
    running = lax.cumsum(p)
    require("choice: the sum of p must be positive and finite, but is {}", is_positive, running[-1])
    if not replace:
        return _distinct("choice", Key(state), fnp.log(p), shape, ())
    return fnp.searchsorted(running / running[-1], 1 - unit(words(state, shape), p.dtype))


def choice(
    key: KeyLike,
    a: ArrayLike,
    shape: ShapeLike = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
) -> Array:
    """Entries of `a` along an axis, which `shape` replaces; or of `arange(a)` for an integer.

    `p` holds a weight for each entry, and need not sum to one.
    """
    state, shape = state_of("choice", key), as_shape("choice", shape)
    (items, size), count = _population("choice", a, axis), math.prod(shape)
    if count > size and not (replace and size):
        raise located(ValueError, f"choice: cannot draw {count} of {size} with {replace=}")
    if p is not None:
        p = parameter("choice", p, dtypes.float64)
        if p.shape != (size,):
            raise located(ShapeError, f"choice: p must have shape ({size},), not {p.shape}")
    if not count:
        positions = fnp.zeros(shape, dtypes.int64)
    elif p is not None:
        positions = _weighted(state, stop_gradient(p), shape, replace)
    elif replace:
        positions = randint(Key(state), shape, 0, size)
    else:
        positions = permutation(Key(state), size)[:count].reshape(shape)
    return positions if items is None else fnp.take(items, positions, axis, mode="clip")
