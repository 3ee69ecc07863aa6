"""Random programs for the compiler.

Floats hold whole numbers that are small enough for every sum to be exact in any order. So the
backends must agree to the bit, and sorting or comparing a sum is as good a test as any other.
"""

import math
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.primitives.windows import Sliding, unfold

COMMON = [np.float32, np.float32, np.float64, np.int64]
RARE = ["?", "i1", "i2", "i4", "u1", "u2", "u4", "u8", "f2", ml_dtypes.bfloat16, "c8", "c16"]
SMALL = 3  # the magnitude of inputs, and of whatever has been tamed


class Bounded(NamedTuple):
    x: ft.Array
    bound: int = SMALL


def tamed(x):
    if x.type.kind == "c":
        return tamed(x.real).astype(x.dtype)
    return x if x.dtype == bool else x % (SMALL + 1)


class Writer:
    """Applies random operations to a growing list of values, as it is traced."""

    def __init__(self, seed, values, sizes, most, depth):
        self.rng, self.values = random.Random(seed), list(values)
        self.sizes, self.most, self.depth = sizes, most, depth

    def write(self, count):
        for _ in range(count):
            operation, value = self.rng.choice(OPERATIONS), self.pick()
            if value.bound > 100:
                value = Bounded(tamed(value.x))
            found = operation(self, *value)
            for x, bound in found if isinstance(found, list) else [found] if found else []:
                if x.size <= self.most and x.ndim <= 5:
                    self.values.append(Bounded(x, bound) if bound <= 2000 else Bounded(tamed(x)))
        return self

    def pick(self):
        return self.rng.choice(self.values[-3:] if self.rng.random() < 0.6 else self.values)

    def chance(self, p=0.5):
        return self.rng.random() < p

    def shaped(self, shape, dtype, limit=100):
        """Some value made to fit, by as little as will do."""
        shape = tuple(shape)
        alike = [v for v in self.values if v.x.shape == shape]
        x, bound = self.rng.choice(alike) if alike and self.chance(0.7) else self.pick()
        x, bound = self.cast(x, bound, dtype)
        if bound > limit:
            x, bound = tamed(x), SMALL
        if x.size == 0:
            return Bounded(fnp.ones(shape, dtype))
        if x.shape == shape:
            return Bounded(x, bound)
        if x.size == math.prod(shape):
            return Bounded(x.reshape(shape), bound)
        if x.size > math.prod(shape) and self.chance():
            return Bounded(x.ravel()[-math.prod(shape) or x.size :].reshape(shape), bound)
        while x.ndim > len(shape):
            x = x[..., -1] if self.chance() else x[0]
        x = fnp.transpose(x, self.rng.sample(range(x.ndim), x.ndim))
        x = x[(None,) * (len(shape) - x.ndim)]
        x = x[tuple(slice(n if n <= have else 1) for n, have in zip(shape, x.shape))]
        return Bounded(fnp.broadcast_to(x, shape), bound)

    def cast(self, x, bound, dtype):
        if x.dtype == dtype:
            return x, bound
        x = x.real if x.type.kind == "c" else x
        if x.type.kind == "u" or np.dtype(dtype).kind == "u":
            x, bound = tamed(x), SMALL
        return x.astype(dtype), bound

    def indices(self, shape, size):
        """With repeats, and from either end."""
        mixed = fnp.arange(math.prod(shape)).reshape(shape) * self.rng.randrange(8)
        return (self.shaped(shape, np.int64).x + mixed) % (2 * size) - size

    def window(self, shape):
        def one(n):
            start, stop = sorted(self.rng.randint(0, n) for _ in range(2))
            step = self.rng.choice([1, 1, 1, 2, 3, 5])
            stop = min(max(stop, start + 1), n)
            backwards = slice(stop - 1, start - 1 if start > 0 else None, -step)
            return self.rng.choice([slice(None)] * 2 + [slice(start, stop, step), backwards])

        return tuple(map(one, shape))

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def body(self, results):
        """A function of some arrays that may also use the values so far."""
        seed, known = self.rng.random(), self.rng.sample(self.values, min(2, len(self.values)))

        def run(*given):
            values = known + [Bounded(x) for x in given]
            inner = Writer(seed, values, self.sizes, self.most, self.depth - 1)
            inner.write(inner.rng.randrange(5))
            found = [inner.shaped(x.shape, x.dtype, SMALL).x for x in results]
            for i, (x, old) in enumerate(zip(given, results)):
                if x.type.matches(old.type) and inner.chance(0.4):
                    update = inner.rng.choice([_update, _dynamic_update, _scatter])(inner, x, SMALL)
                    found[i] = x if update is None or update[1] > 100 else update[0]
                    found[i] = tamed(found[i]) if update and update[1] > SMALL else found[i]
            return found

        return run

    def state(self):
        picked = [self.pick() for _ in range(self.rng.randint(1, 3))]
        return [x if bound <= SMALL else tamed(x) for x, bound in picked]


def _numeric(x):
    return x.astype(np.int32) if x.dtype == bool else x


def _ordered(x):
    return x.real if x.type.kind == "c" else x


def _unary(w, x, bound):
    x = _ordered(_numeric(x))
    if x.type.kind == "f" and w.chance():
        return x + fnp.round(3 * fnp.tanh(x)), bound + 3
    return w.rng.choice([(-x, bound), (abs(x), bound), (x * 2 + 1, 2 * bound + 1), (tamed(x), 3)])


def _binary(w, x, bound):
    x = _numeric(x)
    shape = [1 if w.chance(0.15) else n for n in x.shape]
    y, other = w.shaped(shape, x.dtype)
    how = w.rng.choice([fnp.add, fnp.subtract, fnp.multiply, fnp.maximum])
    if how is fnp.multiply and x.dtype.itemsize == 2 and bound * other > 2000:
        how = fnp.add
    pair = (_ordered(x), _ordered(y)) if how is fnp.maximum else (x, y)
    return how(*pair), bound * other if how is fnp.multiply else bound + other


def _where(w, x, bound):
    y, other = w.shaped(x.shape, x.dtype)
    return fnp.where(w.shaped(x.shape, np.float32).x > 1, x, y), max(bound, other)


def _convert(w, x, bound):
    return w.cast(x, bound, w.rng.choice(COMMON + RARE * w.chance(0.3)))


def _broadcast(w, x, bound):
    axis = w.rng.randint(0, x.ndim)
    shape = *x.shape[:axis], w.rng.choice(w.sizes), *x.shape[axis:]
    return fnp.broadcast_to(fnp.expand_dims(x, axis), shape), bound


def _transpose(w, x, bound):
    return fnp.transpose(x, w.rng.sample(range(x.ndim), x.ndim)), bound


def _reshape(w, x, bound):
    shape = [1] * w.rng.randint(1, 3)
    for n in x.shape:
        part = w.rng.choice([k for k in (1, 2, 3, 4) if n % k == 0])
        for factor in (part, n // part):
            shape[w.rng.randrange(len(shape))] *= factor
    return x.reshape(shape), bound


def _slice(w, x, bound):
    return x[w.window(x.shape)], bound


def _concatenate(w, x, bound):
    if x.ndim:
        axis = w.axis(x)
        y, other = w.shaped((*x.shape[:axis], w.rng.choice(w.sizes), *x.shape[axis + 1 :]), x.dtype)
        return fnp.concatenate(w.rng.choice([[x, y], [y, x, x], [x, y, y]]), axis), bound + other


def _update(w, x, bound):
    window = w.window(x.shape)
    y, other = w.shaped(x[window].shape, x.dtype, SMALL)
    if x.dtype != bool and w.chance(0.3):
        return x.at[window].add(y), bound + other
    return x.at[window].set(y), max(bound, other)


def _subscript(w, x):
    shape = [w.rng.choice([1, 2, *w.sizes]) for _ in range(w.rng.choice([0, 1, 1, 2]))]
    shape = shape if math.prod(shape) * x.size <= 8 * w.most else shape[:0]
    axes = w.rng.sample(range(x.ndim), w.rng.randint(1, min(2, x.ndim)))
    return tuple(w.indices(shape, n) if k in axes else slice(None) for k, n in enumerate(x.shape))


def _gather(w, x, bound):
    if x.ndim and x.size:
        if w.chance(0.3):
            axis = w.axis(x)
            return fnp.take_along_axis(x, w.indices(x.shape, x.shape[axis]), axis), bound
        return x[_subscript(w, x)], bound


def _scatter(w, x, bound):
    if x.ndim and x.size:
        at, options = _subscript(w, x), {}
        y, other = w.shaped(x[at].shape, x.dtype, SMALL)
        if w.chance(0.3):
            at, options = [i if isinstance(i, slice) else 2 * i for i in at], {"mode": "drop"}
        ways = ["set"] + ["add", "max", "min"] * (x.type.kind in "iuf" and x.itemsize > 2)
        how = w.rng.choice(ways)
        result = getattr(x.at[tuple(at)], how)(y, **options)
        return result, bound + other * y.size if how == "add" else max(bound, other)


def _starts(w, x):
    sizes = [w.rng.choice([n, min(n, 1), w.rng.randint(min(n, 1), n)]) for n in x.shape]
    return [w.indices((), n + 1) % (n - k + 1) for n, k in zip(x.shape, sizes)], sizes


def _dynamic_slice(w, x, bound):
    return lax.dynamic_slice(x, *_starts(w, x)), bound


def _dynamic_update(w, x, bound):
    starts, sizes = _starts(w, x)
    y, other = w.shaped(sizes, x.dtype, SMALL)
    return lax.dynamic_update_slice(x, y, starts), max(bound, other)


def _summable(x, bound, terms):
    """With a dtype and a magnitude for which the sum is exact."""
    x = _numeric(x)
    x = (
        x.astype(np.float32)
        if x.type.kind == "f" and x.itemsize == 2 and bound * terms > 2000
        else x
    )
    return (x, bound * terms) if bound * terms < 2**23 else (tamed(x), SMALL * terms)


def _reduce(w, x, bound):
    axes = tuple(axis for axis in range(x.ndim) if w.chance())
    terms, options = math.prod(x.shape[axis] for axis in axes), {"keepdims": w.chance()}
    if terms and w.chance(0.1):
        return fnp.argmax(_ordered(x), axes[0] if axes else None, **options), x.size
    if terms and w.chance(0.3):
        return w.rng.choice([fnp.max, fnp.min])(_ordered(x), axes, **options), bound
    if w.chance(0.1):
        return fnp.prod(fnp.where(_ordered(x) > 1, -1.0, 1.0).astype(np.float32), axes), 1
    x, bound = _summable(x, bound, terms)
    return fnp.sum(x, axes, **options), bound


def _contract(w, x, bound):
    sizes = dict(zip("abcde", x.shape)) | {k: w.rng.choice(w.sizes) for k in "yz"}
    left = "abcde"[: x.ndim]
    right = [k for k in left if w.chance(0.6)] + list(w.rng.choice(["", "y", "y", "y", "yz"]))
    result = [k for k in sizes if (k in left) != (k in right) or (k in left and w.chance(0.25))]
    terms = math.prod(sizes[k] for k in left if k not in result)
    if max(math.prod(sizes[k] for k in labels) for labels in (right, result)) <= w.most:
        x, bound = _summable(x, bound, terms * SMALL)
        w.rng.shuffle(right)
        w.rng.shuffle(result)
        y = w.shaped([sizes[k] for k in right], x.dtype, SMALL).x
        return fnp.einsum(f"{left},{''.join(right)}->{''.join(result)}", x, y), bound


def _cumulative(w, x, bound):
    if x.ndim:
        axis, reverse = w.axis(x), w.chance()
        if w.chance(0.3):
            return lax.cummax(_ordered(_numeric(x)), axis, reverse), bound
        x, bound = _summable(x, bound, x.shape[axis])
        return lax.cumsum(x, axis, reverse), bound


def _sort(w, x, bound):
    if x.ndim:
        axis = w.axis(x)
        return (
            (fnp.sort(_ordered(x), axis), bound)
            if w.chance()
            else (fnp.argsort(_ordered(x), axis), x.size)
        )


def _windows(w, x, bound):
    if x.ndim and x.size:
        axis = w.axis(x)
        sliding = [Sliding(*w.rng.choices([1, 2, 3], k=3)) for _ in x.shape[axis : axis + 2]]
        return unfold(x, axis=axis, sliding=tuple(sliding)), bound


def _mapped_loop(w, x, bound):
    def one(x):
        def body(state):
            return state[0] + 1, tamed(state[1] * 2 + state[0].astype(x.dtype))

        return lax.while_loop(lambda state: state[0] < x.sum(), body, (fnp.int32(0), x))[1]

    if x.ndim and x.size <= 20 * len(x) and x.type.kind in "if":
        return ft.vmap(one)(tamed(x)), SMALL


def _control(w, x, bound):
    if w.depth <= 0:
        return None
    state, count = w.state(), w.indices((), 2) + 2
    how = w.rng.choice(["scan", "scan", "while", "switch", "checkpoint"])
    if how == "scan" and x.ndim and len(x) * max(s.size for s in state) <= 8 * w.most:
        xs, y = x if bound <= SMALL else tamed(x), w.pick().x
        body = w.body([*state, y if y.size * len(x) <= w.most else count])

        def step(carry, row):
            *carry, y = body(*carry, row)
            return carry, y

        state, ys = lax.scan(step, state, xs, reverse=w.chance())
        results = [*state, ys]
    elif how == "while":
        body = w.body(state)
        results = lax.fori_loop(0, count, lambda i, carry: body(*carry, i), state)
    elif how == "checkpoint":
        results = ft.checkpoint(w.body(state))(*state)
    else:
        results = lax.switch(count, [w.body(state) for _ in range(w.rng.randint(2, 3))], *state)
    return [(x, SMALL) for x in results]


OPERATIONS = [_unary, _where, _convert, _broadcast, _transpose, _reshape, _slice, _concatenate]
OPERATIONS += [_update, _gather, _scatter, _dynamic_slice, _dynamic_update, _cumulative, _sort]
OPERATIONS += [_binary] * 5 + [_reduce, _contract] * 3 + [_control] * 2 + [_unary, _transpose]
OPERATIONS += [_windows, _mapped_loop]

SCALES = {  # the sizes of axes, and the most elements of an array
    "tiny": ([0, *[1, 2, 3, 4, 5] * 4], 200),
    "odd": ([1, 2, 3, 7, 8, 16, 17, 24, 33, 48, 67], 10_000),
    "large": ([2, 3, 10, 31, 64, 96, 130, 257, 600, 1031, 5000], 300_000),
}


def random_program(seed, scale):
    """A function from arrays to a list of arrays, its arguments, and whether it is exact."""
    rng, (sizes, most) = random.Random(seed), SCALES[scale]
    sizes, way = rng.sample(sizes, 3), rng.choice(["plain", "plain", "grad", "vmap", "both"])
    examples = [rng.choice([1, 2, 5, 19] if scale != "large" else [2, 3])] * (
        way in ("vmap", "both")
    )
    usual, arguments = rng.choice(COMMON[:3]), []
    for _ in range(rng.randint(1, 4)):
        shape = rng.choices(sizes, k=rng.choice([0, 1, 2, 2, 2, 3, 3]))
        while math.prod(shape) > most:
            shape.pop()
        dtype = usual if not arguments or rng.random() < 0.7 else rng.choice(COMMON + RARE)
        low = -SMALL * (np.dtype(dtype).kind not in "ub")
        numbers = np.random.default_rng(rng.getrandbits(32))
        arguments.append(np.array(numbers.integers(low, SMALL + 1, examples + shape)).astype(dtype))
    count, mapped = rng.randint(2, 14), [True] + [rng.random() < 0.6 for _ in arguments[1:]]

    def plain(*xs):
        writer = Writer(seed, map(Bounded, xs), sizes, most, depth=2).write(count)
        return [writer.values[-1].x] + [writer.pick().x for _ in range(writer.rng.randint(0, 3))]

    def gradient(*xs):
        def loss(*xs):
            wide = [x.real.astype(np.float64) for x in plain(*xs)]
            return sum(fnp.sum(x * (fnp.arange(x.size).reshape(x.shape) % 3 + 1)) for x in wide)

        places = tuple(i for i, x in enumerate(xs) if x.dtype == usual)
        value, slopes = ft.value_and_grad(loss, places)(*xs)
        return [value, *slopes]

    function = gradient if way in ("grad", "both") else plain
    if examples:
        arguments = [x if mine else np.array(x[0]) for x, mine in zip(arguments, mapped)]
        function = ft.vmap(function, tuple(0 if mine else None for mine in mapped))
    return function, arguments, way in ("plain", "vmap")
