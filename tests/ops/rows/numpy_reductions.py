"""The functions of `funtensor.numpy` that combine elements: products, statistics and curves."""

import functools

import numpy as np

import funtensor.numpy as fnp
from funtensor import ops
from tests.ops.table import (
    ANY,
    BITS,
    FLOATS,
    INEXACT,
    INTEGERS,
    LAPACK,
    WIDE_FLOATS,
    Arg,
    Index,
    Row,
    together,
)

VECTOR, MATRIX, CUBE, FULL = Arg("n"), Arg("m n"), Arg("m n k"), Arg("M N")
RISING = Arg("5", make=lambda x: np.sort(x) + np.arange(5))
Finite = functools.partial(Row, special=False)


def placed(x, mask, values):
    result = x.copy()
    np.place(result, mask, values)
    return result


def with_gaps(names, **keywords):
    """Rows whose first element is kept, and of whose others about half are NaN."""

    def both(np, x, keep):
        gaps = np.where(keep | (np.arange(x.shape[1]) == 0), x, np.nan)
        return [getattr(np, name)(gaps, axis=1, **keywords) for name in names.split()]

    operands = Arg("m N", 0.6, 1.4), Arg("m N", dtype=bool)
    return Finite(names.replace(" ", "+"), *operands, both=both, dtypes=FLOATS)


PRODUCTS = [
    Row("dot", Arg("m k"), Arg("2 k n"), dtypes=ANY),
    together("inner outer kron", Arg("2 k"), Arg("3 k")),
    Row("vdot", MATRIX, Arg("n m")),
    Row("tensordot", Arg("m 2 k"), Arg("k n m"), axes=([0, -1], [2, 0])),
    Row("vecdot", Arg("k m 1"), Arg("k 1 n"), axis=0),
    Row("matvec", Arg("1 m k"), Arg("n k")),
    Row("vecmat", Arg("m k"), Arg("k n")),
    Row("cross", Arg("3 n"), Arg("m 1 3"), axisa=0, axisc=1),
    Row("trace", CUBE, offset=1, axis1=2),
]

STATISTICS = [
    together("mean var std", Arg("m 3 N"), axis=(2, 1), keepdims=True),
    together("mean var /integers", FULL, dtypes=BITS, special=False),
    Row("var/where", Arg("m 4"), axis=1, ddof=1, where=np.array([True, False, True, True])),
    together("ptp count_nonzero", FULL, axis=0, dtypes=FLOATS + INTEGERS),
    together(
        "sum prod max min /options",
        Arg("m 3"),
        axis=1,
        initial=1,
        where=np.array([True, False, True]),
        dtypes=FLOATS + INTEGERS,
    ),
    Row(
        "average",
        Arg("N m"),
        Arg("N", 0.5, 2, special=False),
        both=lambda np, x, w: np.average(x, 0, w, True),
    ),
    Row("median", Arg("M N K"), axis=(0, 2), dtypes=FLOATS),
    Finite(
        "quantile",
        FULL,
        Arg("k", 0, 1, dtype=float),
        axis=0,
        dtypes=FLOATS,
        result=lambda dtype: dtype,
    ),
    Finite(
        "percentile/methods",
        FULL,
        both=lambda np, x: [
            np.percentile(x, 37.0, 1, method=m, keepdims=True)
            for m in ("lower", "higher", "midpoint", "nearest")
        ],
        dtypes=WIDE_FLOATS,
    ),
    Finite(
        "corrcoef", Arg("7 M"), Arg("7"), rowvar=False, dtypes=LAPACK, result=lambda dtype: dtype
    ),
    Finite(
        "cov",
        Arg("M 4"),
        Arg("4", 0.5, 2, dtype=float),
        both=lambda np, x, w: [np.cov(x), np.cov(x, fweights=[1, 2, 0, 3], aweights=w)],
        dtypes=LAPACK,
        result=lambda dtype: dtype,
    ),
    with_gaps("nansum nanprod nancumsum nancumprod"),
    with_gaps("nanmax nanmin nanargmax nanargmin"),
    with_gaps("nanmean nanvar nanstd nanmedian"),
    with_gaps("nanquantile nanpercentile", q=0.7),
]

RUNNING = [
    together("cumsum cumprod", Arg("m 5", 0.6, 1.4), axis=1, dtypes=ANY, special=False),
    together(
        "cumulative_sum cumulative_prod", Arg("n", 0.6, 1.4), include_initial=True, special=False
    ),
    Row("diff", MATRIX, Arg(""), both=lambda np, x, v: np.diff(x, 2, 0, prepend=v), dtypes=ANY),
    Row("ediff1d", MATRIX, VECTOR),
    Finite(
        "gradient", Arg("5 3"), RISING, both=lambda np, f, x: np.gradient(f, x, 0.5), dtypes=FLOATS
    ),
    Finite("gradient/edges", Arg("m 5"), RISING, axis=1, edge_order=2, dtypes=FLOATS),
    Finite(
        "trapezoid",
        Arg("5 m"),
        RISING,
        both=lambda np, y, x: [np.trapezoid(y, x, axis=0), np.trapezoid(y, dx=2)],
        dtypes=FLOATS,
    ),
    Finite("unwrap", Arg("m 6", -9, 9), dtypes=WIDE_FLOATS),
]

CURVES = [
    Finite(
        "interp",
        Arg("...", -5, 9),
        RISING,
        Arg("5"),
        both=lambda np, *args: [np.interp(*args, left=7.0), np.interp(*args, period=11)],
        dtypes=WIDE_FLOATS,
        result=lambda dtype: dtype,
    ),
    Finite("polyval", Arg("4"), Arg("...", -1, 1)),
    together("polyadd polysub polymul", Arg("3"), Arg("N"), special=False),
    together("polyder polyint", Arg("5"), m=2, result=lambda dtype: dtype),
    Finite("polyfit", RISING, Arg("5 2"), deg=2, dtypes=["float64"], slack=64),  # the condition
    Finite(
        "polyfit/covariance",
        RISING,
        Arg("5"),
        Arg("5", 1, 2),
        both=lambda np, x, y, w: np.polyfit(x, y, 1, w=w, cov=True),
        dtypes=["float64"],
        slack=64,
        order=1,
    ),
    Finite("sort_complex", VECTOR, dtypes=["float64", "complex128"]),
    Row("packbits", Arg("M N", 0, 2), axis=0, dtypes=BITS),
    Row("unpackbits", Arg("M N", 0, 255), axis=1, count=11, bitorder="little", dtypes=["uint8"]),
    Row(
        "place",
        MATRIX,
        Arg("m n", dtype=bool),
        Arg("2"),
        ours=functools.partial(fnp.place, inplace=False),
        ref=placed,
    ),
    Row("vander", VECTOR, N=4, dtypes=WIDE_FLOATS, result=lambda dtype: dtype),
    *[
        together(
            f"convolve correlate /{mode}", Arg("N"), Arg("M"), mode=mode, special=mode == "valid"
        )
        for mode in ("full", "same", "valid")
    ],
]


def segments(name, ufunc, neutral, **options):
    def ref(data, ids):
        parts = [ufunc.reduce(data[ids == k], 0, data.dtype, initial=neutral) for k in range(3)]
        return np.stack(parts)

    ours = functools.partial(getattr(ops, name), num_segments=3)
    ids = Arg("n", -1, 3, dtype=np.int8)
    return Row(
        f"ops.{name}", Arg("n m", 0.6, 1.4), ids, ours=ours, ref=ref, **{"dtypes": FLOATS} | options
    )


def stitched(x, ids):
    result = np.zeros((4, *x.shape[1:]), x.dtype)
    for row, i in zip(x, ids):
        result[i] = row
    return result


SEGMENTS = [
    segments("segment_sum", np.add, 0, dtypes=INEXACT + INTEGERS),
    segments("segment_prod", np.multiply, 1, order=0),
    segments("segment_max", np.maximum, -np.inf, order=0),
    segments("segment_min", np.minimum, np.inf, order=0),
    Row(
        "ops.segment_mean",
        Arg("n m"),
        Index("n", "3", negative=False),
        ours=lambda x, ids: ops.segment_mean(x, ids, 3),
        ref=lambda x, ids: np.stack(
            [x[ids == k].sum(0) / max(1, int((ids == k).sum())) for k in range(3)]
        ),
    ),
    Row(
        "ops.dynamic_partition",
        Arg("n m"),
        Index("n", "2", negative=False),
        ours=lambda x, ids: ops.dynamic_partition(x, ids, 2, size=len(x)),
        ref=lambda x, ids: [
            np.concatenate([x[ids == k], np.zeros_like(x[ids != k])]) for k in (0, 1)
        ],
    ),
    Row(
        "ops.dynamic_stitch",
        Arg("N m"),
        Index("N", "4", negative=False),
        ours=lambda x, ids: ops.dynamic_stitch([ids[0], ids[1:]], [x[0], x[1:]], size=4),
        ref=stitched,
    ),
]

ROWS = PRODUCTS + STATISTICS + RUNNING + CURVES + SEGMENTS
