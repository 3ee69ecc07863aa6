"""The functions of `funtensor.numpy` that make arrays, or move their elements."""

import functools

import numpy as np

import funtensor.numpy as fnp
from tests.ops import table
from tests.ops.table import ANY, FLOATS, INEXACT, INTEGERS, LAPACK, WIDE_FLOATS, Arg, Index, X

Row = functools.partial(table.Row, dtypes=ANY, match="bits")
together = functools.partial(table.together, dtypes=ANY, match="bits")
SCALAR, VECTOR, MATRIX, CUBE = Arg(""), Arg("n"), Arg("m n"), Arg("m n k")
FULL = Arg("M N")


def copied(name):
    """A NumPy function that works in place, and ours that does not."""

    def call(np_, x, *args):
        if np_ is not np:
            return getattr(np_, name)(x, *args, inplace=False)
        x = x.copy()
        getattr(np, name)(x, *[a.copy() if isinstance(a, np.ndarray) else a for a in args])
        return x

    return call


put, put_along_axis, fill_diagonal = map(copied, ("put", "put_along_axis", "fill_diagonal"))

CREATION = [
    together("array asarray copy zeros_like ones_like", X),
    Row("asarray/lists", SCALAR, Arg("2"), both=lambda np, x, y: np.asarray([[x, y[1]], y])),
    Row(
        "full+full_like",
        VECTOR,
        MATRIX,
        both=lambda np, x, y: [np.full(y.shape, x), np.full_like(y, x)],
    ),
    Row(
        "zeros+ones+eye+identity+tri+indices+fromfunction",
        both=lambda np: [
            *[np.zeros((2, 0)), np.ones(3, "int8"), np.eye(3, 4, -1), np.identity(2, bool)],
            *[np.tri(3, 4, 1), np.indices((2, 3)), np.indices((2, 3), "uint8", sparse=True)],
            np.fromfunction(lambda i, j: 10 * i + j, (2, 3)),
        ],
        dtypes=[float],
    ),
    Row(
        "empty+empty_like",
        X,
        ours=lambda x: [fnp.empty(x.shape, x.dtype), fnp.empty_like(x)],
        ref=lambda x: [np.zeros_like(x)] * 2,
    ),
    Row(
        "bartlett+blackman+hamming+hanning+kaiser",
        both=lambda np: [
            np.bartlett(5),
            np.blackman(4),
            np.hamming(1),
            np.hanning(6),
            np.kaiser(5, 2),
        ],
        dtypes=[float],
    ),
    Row(
        "diag_indices+tril_indices+triu_indices",
        both=lambda np: [np.diag_indices(3, 3), np.tril_indices(3, -1, 4), np.triu_indices(3, 1)],
        dtypes=[float],
    ),
    together("diag_indices_from tril_indices_from triu_indices_from", Arg("n n"), order=0),
    table.Row("linspace", VECTOR, SCALAR, num=5, axis=-1, retstep=True, special=False),
    table.Row(
        "logspace", VECTOR, VECTOR, num=3, endpoint=False, base=2.0, dtypes=FLOATS, special=False
    ),
    table.Row(
        "geomspace",
        *[Arg("n", -4, -0.5)] * 2,
        num=4,
        dtypes=WIDE_FLOATS,
        special=False,
        result=lambda dtype: dtype,
    ),
    Row("meshgrid", VECTOR, Arg("m"), Arg("2")),
]

ARRANGING = [
    together("atleast_1d atleast_2d atleast_3d ravel squeeze flip", X),
    together("fliplr flipud matrix_transpose rot90", CUBE),
    Row(
        "moveaxis+rollaxis+swapaxes+expand_dims",
        CUBE,
        both=lambda np, x: [
            np.moveaxis(x, (0, -1), (1, 0)),
            np.rollaxis(x, 0, 2),
            np.swapaxes(x, -1, 0),
            np.expand_dims(x, (-1, 1)),
        ],
    ),
    Row("reshape/fortran", Arg("M 2 N"), both=lambda np, x: np.reshape(x, (2, -1), order="F")),
    Row("broadcast_arrays", Arg("m 1"), VECTOR),
    Row("tile+resize", MATRIX, both=lambda np, x: [np.tile(x, (2, 1, 3)), np.resize(x, (3, 5))]),
    Row("roll", MATRIX, both=lambda np, x: [np.roll(x, -4), np.roll(x, (1, 5), (0, -1))]),
    Row("roll/traced", MATRIX, Arg("", -90, 90, dtype=np.int8), axis=1),
    Row(
        "stack+vstack+hstack+dstack+column_stack+append",
        VECTOR,
        VECTOR,
        both=lambda np, *xs: [
            *[np.stack(xs, -1), np.vstack(xs), np.hstack(xs), np.dstack(xs)],
            *[np.column_stack(xs), np.append(*xs)],
        ],
    ),
    Row(
        "block",
        MATRIX,
        Arg("m 1"),
        VECTOR,
        SCALAR,
        both=lambda np, a, b, c, d: np.block([[a, b], [c, d]]),
    ),
    Row(
        "split+array_split+unstack",
        Arg("4 n"),
        both=lambda np, x: [np.split(x, [1, -1]), np.array_split(x, 3, 1), np.unstack(x)],
    ),
    together("vsplit hsplit dsplit", Arg("2 4 2 n"), indices_or_sections=2),
    together("diag diagflat tril triu", Arg("m 3"), k=1),
    Row("diagonal", CUBE, offset=-1, axis1=2, axis2=0),
    Row("repeat", Arg("3 n"), both=lambda np, x: [np.repeat(x, 2, 1), np.repeat(x, [2, 0, 1], 0)]),
    Row(
        "repeat/traced",
        Arg("3 n"),
        Index("3", "3", negative=False, unique=True),
        ours=lambda x, counts: x.repeat(counts, 0, total_repeat_length=3),
        ref=lambda x, counts: x.repeat(counts, 0),
    ),
    Row(
        "delete",
        Arg("m 5"),
        Index("2", "5", unique=True),
        axis=1,
        ours=lambda *args, axis: fnp.delete(*args, axis, True),
    ),
    Row("insert", Arg("m 5"), Index("3", "5"), Arg("m 3"), axis=1),
]


def padded(*options):
    widths = [(1, 7), (9, 2)]
    return lambda np, x: [np.pad(x, widths, mode, **option) for mode, option in options]


PADDING = [
    Row(
        "pad/constant",
        MATRIX,
        both=padded(("constant", {}), ("constant", {"constant_values": (1, 2)})),
    ),
    Row("pad/copies", FULL, both=padded(("edge", {}), ("wrap", {}))),
    Row("pad/mirrors", FULL, both=padded(("reflect", {}), ("symmetric", {}))),
    table.Row(
        "pad/odd", Arg("4 N"), pad_width=3, mode="reflect", reflect_type="odd", special=False
    ),
    table.Row(
        "pad/ramp",
        FULL,
        both=padded(("linear_ramp", {"end_values": 2})),
        dtypes=FLOATS,
        special=False,
    ),
    table.Row(
        "pad/statistics",
        Arg("3 4"),
        both=padded(("maximum", {}), ("mean", {"stat_length": 2})),
        dtypes=FLOATS + INTEGERS,
        special=False,
    ),
]

INDEXING = [
    Row("take", Arg("m N k"), Index("2 m", "N"), axis=1),
    Row(
        "take/modes",
        Arg("N"),
        Arg("k", -90, 90, dtype=np.int8),
        both=lambda np, x, i: [np.take(x, i, mode="clip"), np.take(x, i, mode="wrap")],
    ),
    Row("put", Arg("2 3"), Index("5", "6"), Arg("2"), both=put),
    Row(
        "put_along_axis",
        Arg("N m"),
        Index("k m", "N"),
        Arg("k m"),
        both=lambda np, x, i, v: put_along_axis(np, x, i, v, 0),
    ),
    Row("fill_diagonal", MATRIX, Arg("2"), both=fill_diagonal),
    Row("ix_", FULL, Index("k", "M"), Index("3", "N"), both=lambda np, x, i, j: x[np.ix_(i, j)]),
    Row("unravel_index", Index("k", "24", negative=False), shape=(2, 3, 4), dtypes=[int]),
    Row(
        "ravel_multi_index",
        Index("k", "3", negative=False),
        Index("k", "4", negative=False),
        both=lambda np, *ij: [
            np.ravel_multi_index(ij, (3, 4)),
            np.ravel_multi_index(ij, (2, 3), "wrap", "F"),
        ],
        dtypes=[int],
    ),
    table.Row(
        "vectorize",
        Arg("M 1 n"),
        Arg("K n"),
        both=lambda np, x, y: np.vectorize(np.dot, signature="(n),(n)->()")(x, y),
        dtypes=LAPACK,
    ),
    table.Row(
        "apply_along_axis",
        Arg("M 3 K"),
        both=lambda np, x: np.apply_along_axis(lambda v: np.outer(v, v[1:]), 1, x),
        dtypes=INEXACT,
    ),
]

ROWS = CREATION + ARRANGING + PADDING + INDEXING
