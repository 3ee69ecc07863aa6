"""Running totals, sorting, dynamic windows, and the rest of `lax` that is not NumPy's."""

import numpy as np
import scipy.special

from funtensor import lax
from funtensor.core.dtypes import accumulator_of
from funtensor.primitives.threefry import threefry
from tests.ops.table import (
    ANY,
    FLOATS,
    INTEGERS,
    MASK,
    NUMBERS,
    ORDERED,
    POSITIVE,
    UNIT,
    WIDE_FLOATS,
    Arg,
    Index,
    Row,
    X,
)


def running(ufunc):
    def ref(x, axis=0, reverse=False):
        flip = (lambda v: np.flip(v, axis)) if reverse else (lambda v: v)
        wide = np.result_type(x, 1.0, "f8") if x.dtype in FLOATS else x.dtype
        return flip(ufunc.accumulate(flip(x), axis, wide)).astype(x.dtype)

    return ref


def in_order(x, *keys, axis=-1):
    order = np.lexsort([key.astype(accumulator_of(key.dtype)) for key in keys[::-1]], axis)
    return np.take_along_axis(x, order, axis)


def window(shape, starts, sizes):
    firsts = [np.clip(i + n * (i < 0), 0, n - k) for i, n, k in zip(starts, shape, sizes)]
    return tuple(slice(first, first + k) for first, k in zip(firsts, sizes))


def updated(x, update, *starts):
    result = x.copy()
    result[window(x.shape, starts, update.shape)] = update
    return result


def padded(x, value):
    result = np.full((2 * len(x) + 2, x.shape[1] + 1), value)
    result[1:-1:2, :-2] = x[:, 1:]
    return result


def reference_threefry(key, counter):
    """Round by round in Python integers, as the paper describes it."""
    (k0, k1), (x0, x1) = divmod(int(key), 2**32), divmod(int(counter), 2**32)
    keys = [k0, k1, k0 ^ k1 ^ 0x1BD11BDA]
    for i in range(21):
        if i % 4 == 0:
            x0, x1 = (x0 + keys[i // 4 % 3]) % 2**32, (x1 + keys[(i // 4 + 1) % 3] + i // 4) % 2**32
        if i < 20:
            x0 = (x0 + x1) % 2**32
            x1 = sum(divmod(x1 << (13, 15, 26, 6, 17, 29, 16, 24)[i % 8], 2**32)) ^ x0
    return x0 << 32 | x1


def bitwise(function):
    """`function(bits, width, *others)` on each element's bits as an unsigned Python integer."""

    def ref(x, *others):
        unsigned = f"u{x.itemsize}"
        one = np.vectorize(
            lambda *v: function(int(v[0]), 8 * x.itemsize, *map(int, v[1:])), [unsigned]
        )
        return one(*[v.view(unsigned) for v in (x, *others)]).view(x.dtype)

    return ref


GRID, NEAR_ONE = Arg("m n"), Arg("m n", low=0.6, high=1.4)
START, WORDS = Arg("", low=-7, high=7, dtype=np.int64), Arg(low=0, high=2**64 - 1)
EXACT = {"match": "bits", "dtypes": ANY}

ROWS = [
    Row("lax.cumsum", GRID, ref=running(np.add), dtypes=NUMBERS, axis=1, exhaustive=True),
    Row("lax.cumsum/reverse", GRID, ref=running(np.add), reverse=True),
    Row("lax.cumprod", NEAR_ONE, ref=running(np.multiply), dtypes=NUMBERS, special=False),
    Row("lax.cummax", GRID, ref=running(np.maximum), dtypes=ORDERED, match="equal", axis=1),
    Row("lax.cummin", GRID, ref=running(np.minimum), dtypes=ORDERED, match="equal", reverse=True),
    Row("lax.cumlogsumexp", Arg("5 n"), ref=running(np.logaddexp), dtypes=FLOATS, reverse=True),
    Row("lax.sort", GRID, ref=lambda x: in_order(x, x), exhaustive=True, **EXACT),
    Row(
        "lax.sort/two keys",
        Arg("m n", dtype=np.int8),
        GRID,
        ours=lambda first, x: lax.sort((first, x), 0, num_keys=2)[1],
        ref=lambda first, x: in_order(x, first, x, axis=0),
        **EXACT,
    ),
    Row(
        "lax.top_k",
        Arg("m 6"),
        ours=lambda x: lax.top_k(x, 2)[0],
        ref=lambda x: in_order(x, x)[:, :-3:-1],
        dtypes=ORDERED,
        match="equal",
    ),
    Row(
        "lax.dynamic_slice",
        Arg("5 4 n"),
        START,
        START,
        ours=lambda x, i, j: lax.dynamic_slice(x, (i, j, 0), (2, 1, x.shape[2]), mode="clip"),
        ref=lambda x, i, j: x[window(x.shape, (i, j), (2, 1))],
        **EXACT,
    ),
    Row(
        "lax.dynamic_index_in_dim",
        Arg("m N"),
        Index("", "N"),
        ref=lambda x, i, **_: x[:, i],
        axis=1,
        keepdims=False,
        **EXACT,
    ),
    Row(
        "lax.dynamic_update_slice",
        Arg("m 5 4"),
        Arg("m 2 3"),
        START,
        START,
        ours=lambda x, update, i, j: lax.dynamic_update_slice(x, update, (0, i, j), mode="clip"),
        ref=lambda x, update, i, j: updated(x, update, 0, i, j),
        **EXACT,
    ),
    Row(
        "lax.pad",
        Arg("M N"),
        Arg(""),
        ours=lambda x, value: lax.pad(x, value, [(1, 2, 1), (-1, 2, 0)]),
        ref=padded,
        **EXACT,
    ),
    Row(
        "lax.dot_general",
        Arg("k b m"),
        Arg("n k b"),
        ours=lambda x, y: lax.dot_general(x, y, (([0], [1]), ([1], [2]))),
        ref=lambda x, y: np.einsum("kbm,nkb->bmn", x, y),
        dtypes=WIDE_FLOATS,
    ),
    Row("lax.select_n", MASK, X, X, ref=lambda which, x, y: np.where(which, y, x), **EXACT),
    Row("lax.rsqrt", POSITIVE, ref=lambda x: 1 / np.sqrt(x), dtypes=FLOATS, match="ulps"),
    Row(
        "lax.erf_inv",
        UNIT,
        ref=lambda x: np.copysign(scipy.special.erfinv(x.astype(np.float64)).astype(x.dtype), x),
        dtypes=FLOATS,
        match="ulps",
        exhaustive=True,
    ),
    Row("lax.population_count", X, ref=bitwise(lambda x, _: x.bit_count()), dtypes=INTEGERS),
    Row("lax.clz", X, ref=bitwise(lambda x, width: width - x.bit_length()), dtypes=INTEGERS),
    Row("lax.shift_right_logical", X, X, ref=bitwise(lambda x, _, n: x >> n), dtypes=INTEGERS),
    Row(
        "threefry",
        WORDS,
        WORDS,
        ours=threefry,
        ref=np.vectorize(reference_threefry, [np.uint64]),
        dtypes=[np.uint64],
    ),
]
