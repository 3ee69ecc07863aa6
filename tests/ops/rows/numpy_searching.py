"""Sorting, searching, counting and sets. Rows with a `size` cover the form that jit takes."""

import functools

import numpy as np

import funtensor.numpy as fnp
from tests.ops import table
from tests.ops.table import ANY, BITS, INTEGERS, LAPACK, WIDE_FLOATS, Arg, Index

KEYS = (*BITS, np.dtype("f2"), *LAPACK)  # NumPy does not sort a bfloat16 NaN last
Row = functools.partial(table.Row, dtypes=KEYS, match="equal")
together = functools.partial(table.together, dtypes=KEYS, match="equal")
VECTOR, MATRIX, SORTED = Arg("n"), Arg("m n"), Arg("k", make=np.sort)
SIZE = 4


def sized(names, *args, **options):
    """With `size`, NumPy's result is cut to it or padded with ones."""

    def ours(*operands):
        return [getattr(fnp, name)(*operands, size=SIZE, fill_value=1) for name in names.split()]

    def fit(x):
        return np.concatenate([x, np.ones((SIZE, *x.shape[1:]), x.dtype)])[:SIZE]

    def ref(*operands):
        found = [getattr(np, name)(*operands) for name in names.split()]
        return [list(map(fit, x)) if isinstance(x, tuple) else fit(x) for x in found]

    return Row(f"{names.replace(' ', '+')}/size", *args, ours=ours, ref=ref, **options)


def stable_descending(x):
    return (len(x) - 1 - np.argsort(x[::-1], 0, stable=True))[::-1]


SORTING = [
    together("sort argsort", MATRIX, axis=0, stable=True),
    Row(
        "argsort/descending",
        MATRIX,
        ours=lambda x: x.argsort(0, descending=True),
        ref=stable_descending,
    ),
    Row("lexsort", Arg("2 m n"), axis=0, dtypes=BITS + WIDE_FLOATS),
    Row(
        "partition+argpartition",
        Arg("m 5"),
        both=lambda np, x: [
            np.partition(x, 2)[:, 2],
            np.take_along_axis(x, np.argpartition(x, -1), 1)[:, -1],
        ],
    ),
    Row(
        "searchsorted",
        Arg("k", make=np.sort, special=True),
        MATRIX,
        both=lambda np, a, v: [np.searchsorted(a, v, side) for side in ("left", "right")],
    ),
    Row(
        "digitize",
        MATRIX,
        SORTED,
        both=lambda np, x, bins: [np.digitize(x, bins), np.digitize(x, bins[::-1], right=True)],
        dtypes=INTEGERS + WIDE_FLOATS,
    ),
]

SELECTING = [
    together("nonzero flatnonzero argwhere", MATRIX, dtypes=ANY, traceable=False),
    sized("nonzero flatnonzero argwhere", MATRIX, dtypes=BITS),
    together("compress extract", Arg("n", dtype=bool), VECTOR, traceable=False),
    sized("compress extract", Arg("n", dtype=bool), VECTOR),
    Row("trim_zeros", Arg("n", 0, 1), dtypes=BITS, traceable=False),
    Row(
        "getitem/mask", MATRIX, Arg("m n", dtype=bool), both=lambda np, x, m: x[m], traceable=False
    ),
]

SETS = [
    Row(
        "unique",
        MATRIX,
        return_index=True,
        return_inverse=True,
        return_counts=True,
        traceable=False,
    ),
    Row("unique/rows", Arg("m 2", 0, 1), axis=0, return_inverse=True, dtypes=BITS, traceable=False),
    sized("unique", MATRIX),
    together("unique_all unique_counts unique_inverse", MATRIX, traceable=False, special=False),
    Row("unique_values", MATRIX, ref=lambda x: np.unique(x, equal_nan=False), traceable=False),
    Row("isin", MATRIX, Arg("k")),
    together("union1d intersect1d setdiff1d setxor1d", VECTOR, Arg("m"), traceable=False),
    sized("union1d setxor1d", VECTOR, Arg("m")),
    sized("intersect1d setdiff1d", VECTOR, Arg("m")),
    Row("intersect1d/indices", MATRIX, Arg("k"), return_indices=True, dtypes=BITS, traceable=False),
]

Counted = functools.partial(table.Row, dtypes=[float], special=False)

COUNTING = [
    Counted("bincount", Index("N", "9", negative=False), Arg("N"), minlength=3, traceable=False),
    Counted(
        "bincount/length",
        Index("n", "9", negative=False),
        ours=lambda x: fnp.bincount(x, length=5),
        ref=lambda x: np.bincount(x, minlength=5)[:5],
    ),
    Counted(
        "histogram", MATRIX, MATRIX, both=lambda np, x, w: np.histogram(x, 4, (-2, 2), weights=w)
    ),
    Counted("histogram/density", Arg("N"), bins=3, density=True),
    Counted("histogram_bin_edges", Arg("N"), bins=5),
    Counted("histogram2d", VECTOR, VECTOR, bins=[2, [-2.0, 0.0, 1.0]]),
    Counted("histogramdd", Arg("n 3"), bins=2, range=[(-2, 2)] * 3),
]

ROWS = SORTING + SELECTING + SETS + COUNTING
