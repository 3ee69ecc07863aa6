"""Operands for a row: a `Draw` fits any row, and this fills it in."""

import math
import zlib
from typing import NamedTuple

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from tests.ops.table import COMPLEX, FLOATS, INTEGERS, Index

LAYOUTS = ("dense", "transposed", "strided", "reversed")
MAX_ELEMENTS = 4000  # in one operand


class Draw(NamedTuple):
    sizes: tuple[int, ...]  # for the row's letters in order of appearance, repeated as needed
    dots: tuple[int, ...]  # for "..."
    layout: str = "dense"
    special: bool = False
    seed: int = 0


def draws(sizes, special):
    size = st.sampled_from(sizes)
    return st.builds(
        Draw,
        st.tuples(size, size, size, size),
        st.lists(size, max_size=3).map(tuple),
        st.sampled_from(LAYOUTS),
        st.booleans() if special else st.just(False),
        st.integers(0, 2**16),
    )


def drawn(rng, sizes, special):
    """One of `draws`, without Hypothesis."""
    letters, dots = (tuple(rng.choice(sizes, n).tolist()) for n in (4, rng.integers(4)))
    layout, special = LAYOUTS[rng.integers(len(LAYOUTS))], special and rng.random() < 0.5
    return Draw(letters, dots, layout, special, int(rng.integers(2**16)))


def generator(row, seed):
    return np.random.default_rng([zlib.crc32(row.name.encode()), seed])


def operands(row, draw, dtype):
    """NumPy arrays for one call."""
    rng, sizes = generator(row, draw.seed), _sizes(row, draw)
    found = []
    for position, arg in enumerate(row.args):
        shape = _shape(arg.shape, sizes)
        if isinstance(arg, Index):
            values = _indices(arg, shape, *_shape(arg.into, sizes), rng)
        else:
            own = dtype if arg.dtype is None else np.dtype(arg.dtype)
            values = _ordinary(arg, shape, own, rng, (position + 0.5) / len(row.args))
            plain = arg.make is None and arg.dtype is None
            if draw.special and row.special and (plain if arg.special is None else arg.special):
                _add_special(values, row, position, rng)
            if arg.make is not None:
                values = np.asarray(arg.make(values)).astype(own)
        found.append(laid_out(values, draw.layout))
    return found


def _shape(words, sizes):
    return tuple(n for word in words.split() for n in sizes.get(word) or _fixed(word))


def _fixed(word):
    return () if word == "..." else (int(word),)


def _sizes(row, draw):
    """The axes that each word stands for, cut down until every operand is small."""
    words = [word for arg in row.args for word in arg.shape.split()]
    words += [arg.into for arg in row.args if isinstance(arg, Index)]
    sizes = {"...": list(draw.dots)} if "..." in words else {}
    for i, letter in enumerate(dict.fromkeys(filter(str.isalpha, words))):
        size = draw.sizes[i % len(draw.sizes)]
        sizes[letter] = [size or 2 * letter.isupper()]
    while any(math.prod(_shape(arg.shape, sizes)) > MAX_ELEMENTS for arg in row.args):
        axes = max(sizes.values(), key=lambda axes: max(axes, default=0))
        assert max(axes) > 1, "the fixed sizes of the row are too large"
        axes[axes.index(max(axes))] = max(axes) // 4 | 1
    return sizes


def _indices(arg, shape, size, rng):
    values = rng.choice(size, shape, replace=not arg.unique)
    if arg.negative and np.dtype(arg.dtype).kind == "i":
        values = values - size * rng.integers(2, size=shape)
    return np.asarray(values, arg.dtype)


def _ordinary(arg, shape, dtype, rng, lane):
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        low = max(math.ceil(arg.low), np.iinfo(dtype).min)
        high = min(math.floor(arg.high), np.iinfo(dtype).max)
        return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))

    # One value to a cell of a grid, and within the cells each operand has a lane of its own.
    def part():
        cells = 12 * (math.prod(shape) // 12 + 1)
        within = 0.1 + 0.8 * lane + rng.uniform(-0.05, 0.05, shape)
        place = (rng.choice(cells, shape, replace=False) + within) / cells
        return arg.low + (arg.high - arg.low) * place

    return np.array(part() + 1j * part() if dtype in COMPLEX else part()).astype(dtype)


def _special_values(dtype, huge):
    if dtype in INTEGERS:
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        negative = [low, low + 1, -1, -3] if low else []
        return np.array([0, 1, 2, 7, bits - 1, bits, high // 2 + 1, high, *negative], dtype)
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        sizes = [0.0, np.inf, float(info.smallest_subnormal), 1.0, 2.5, *[float(info.max)] * huge]
        return np.array([np.nan, 0.5, *sizes, *[-size for size in sizes]]).astype(dtype)
    return np.array([0, 1, -1, 1j] if dtype in COMPLEX else [False, True], dtype)


def _add_special(values, row, position, rng):
    """Where elements do not mix, every pair of special values meets; elsewhere, a few are set."""
    mixes = row.match == "terms"
    pool, flat = _special_values(values.dtype, huge=not mixes), values.reshape(-1)
    if not mixes and flat.size >= len(pool) ** 2:
        pairs = np.arange(len(pool) ** 2)
        flat[-len(pairs) :] = pool[(pairs // len(pool) if position % 2 else pairs) % len(pool)]
    else:
        chosen = rng.random(flat.size) < (min(0.3, 6 / (flat.size + 1)) if mixes else 0.5)
        flat[chosen] = rng.choice(pool, chosen.sum())


def laid_out(values, layout):
    """The same values, arranged otherwise in memory."""
    if layout == "dense" or not values.ndim:
        return values
    if layout == "transposed":
        return np.asfortranarray(values)
    if layout == "reversed":
        return np.flip(np.flip(values).copy())
    return np.repeat(values, 2, axis=-1)[..., ::2]
