"""The primitives that move, reduce, contract and index elements."""

import functools

import numpy as np

from funtensor.primitives.slicing import embed
from tests.ops import table
from tests.ops.table import (
    ANY,
    BOOL,
    INEXACT,
    INTEGERS,
    NUMBERS,
    ORDERED,
    REALS,
    WIDE_FLOATS,
    Arg,
    Index,
    X,
)

Row = functools.partial(table.Row, dtypes=ANY, match="bits")
VECTOR, MATRIX, CUBE = Arg("n"), Arg("m n"), Arg("m n k")
NEAR_ONE = Arg("m n", 0.6, 1.4)

TESTED_IN = {
    "adjoint": "tests/transforms/test_user_primitives.py",
    "call": "tests/transforms/test_nesting.py",
    "mend": "tests/compiler/test_factoring_accuracy.py",
    "constant": "tests/transforms/test_user_primitives.py",
}


def updated(how, index):
    """Our `x.at[index].how(values)`, and the same by NumPy. `index` gets the further operands."""
    ufunc = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}.get(how)

    def ours(x, values, *rest, **options):
        return getattr(x.at[index(*rest)], how)(values, **options)

    def ref(x, values, *rest, **_):
        x, where = x.copy(), index(*[i.copy() for i in rest])
        if ufunc is None:
            x[where] = values.copy()
        else:
            ufunc.at(x, where, values)
        return x

    return {"ours": ours, "ref": ref}


def embedded(*parts):
    """Zeros of five rows, plus each operand at its part of them."""

    def ours(*pieces):
        n = pieces[0].shape[1]
        return embed(*pieces, shape=(5, n), windows=tuple((part, range(n)) for part in parts))

    def ref(*pieces):
        total = np.zeros((5, pieces[0].shape[1]), pieces[0].dtype)
        for part, piece in zip(parts, pieces):
            total[list(part)] += piece
        return total

    return {"ours": ours, "ref": ref, "match": "equal"}


SHAPES = [
    Row(
        "broadcast_to",
        Arg("m 1"),
        Arg("k m n", constant=True),
        both=lambda np, x, y: np.broadcast_to(x, y.shape),
    ),
    Row("reshape", CUBE, both=lambda np, x: x.reshape(x.shape[0] * x.shape[1], x.shape[2])),
    Row("reshape/of_transpose", MATRIX, both=lambda np, x: x.T.reshape(x.shape)),
    Row("transpose", CUBE, axes=(1, 2, 0)),
    Row("transpose/matrix", MATRIX, exhaustive=True),
    Row("arange", VECTOR, both=lambda np, x: np.arange(len(x)), dtypes=WIDE_FLOATS, order=0),
    Row("getitem/steps", MATRIX, both=lambda np, x: x[1:, ::2], exhaustive=True),
    Row("getitem/backwards", MATRIX, both=lambda np, x: x[::-1, -2::-3]),
    Row("getitem/position", Arg("M n"), both=lambda np, x: x[-1, None]),
    Row("getitem/overlapping", VECTOR, both=lambda np, x: x[1:] * x[:-1], dtypes=REALS),
    Row(
        "concatenate",
        MATRIX,
        Arg("k n"),
        both=lambda np, x, y: np.concatenate([x, y, x]),
        exhaustive=True,
    ),
    Row("concatenate/last", MATRIX, Arg("m k"), both=lambda np, x, y: np.concatenate([x, y], 1)),
    Row("embed/apart", Arg("2 n"), Arg("2 n"), **embedded(range(0, 4, 2), range(3, 0, -2))),
    Row(
        "embed/overlapping", Arg("2 n"), Arg("3 n"), **embedded(range(2), range(1, 4)), dtypes=REALS
    ),
    Row(
        "at.set/window",
        Arg("5 n"),
        Arg("2 n"),
        **updated("set", lambda: slice(3, 0, -2)),
        exhaustive=True,
    ),
    Row("at.set/everything", MATRIX, MATRIX, **updated("set", lambda: ...)),
    Row(
        "at.add/window",
        Arg("n 5"),
        Arg("n 3"),
        **updated("add", lambda: (..., slice(1, 4))),
        dtypes=REALS,
    ),
]

REDUCTIONS = [
    *[Row(f"sum/{axis}", MATRIX, axis=axis, match="terms", exhaustive=True) for axis in (0, 1)],
    Row("sum/all", X, match="terms"),
    Row("sum/apart", CUBE, axis=(0, 2), keepdims=True, match="terms"),
    *[
        Row(
            f"prod/{axis}", NEAR_ONE, axis=axis, match="terms", exhaustive=axis == 0, dtypes=ORDERED
        )
        for axis in (0, 1)
    ],
    Row("prod/complex", Arg("3 n"), axis=0, match="terms", dtypes=table.COMPLEX),
    *[
        Row(
            f"{name}/{axis}",
            Arg("M N"),
            axis=axis,
            dtypes=ORDERED,
            match="equal",
            exhaustive=axis == 1,
        )
        for name in ("max", "min", "argmax", "argmin")
        for axis in (0, 1, None)
    ],
    *[Row(name, MATRIX, axis=1, dtypes=BOOL) for name in ("any", "all")],
]

SPECS = [
    "ab,bc->ac",
    "ab,cb->ca",
    "ba,b->a",
    "a,a->",
    "a,b->ba",
    "zab,zbc->zac",
    "azb,bzc->caz",
    "abc,cb->a",
    "ab,ab->a",
]


def contraction(spec):
    operands = [Arg(" ".join(term)) for term in spec.partition("->")[0].split(",")]
    return Row(
        f"einsum/{spec}",
        *operands,
        both=lambda np, x, y: np.einsum(spec, x, y),
        dtypes=NUMBERS,
        match="terms",
        exhaustive=spec == SPECS[0],
    )


CONTRACTIONS = [*map(contraction, SPECS), Row("matmul", Arg("z m n"), Arg("n k"), match="terms")]

ROWS_OF, AT = Arg("M n"), Index("k", "M")
INDEXING = [
    Row("getitem/rows", ROWS_OF, AT, both=lambda np, x, i: x[i], exhaustive=True),
    Row(
        "getitem/any_shape", Arg("M"), Index("...", "M", dtype=np.int32), both=lambda np, x, i: x[i]
    ),
    Row("getitem/columns", Arg("n M"), AT, both=lambda np, x, i: x[:, i]),
    Row(
        "getitem/pairs",
        Arg("M N"),
        Index("k 1", "M"),
        Index("j", "N"),
        both=lambda np, x, i, j: x[i, j],
    ),
    Row("getitem/twice", ROWS_OF, AT, Index("j", "M"), both=lambda np, x, i, j: (x[i], x[j])),
    Row("getitem/traced_position", ROWS_OF, Index("", "M"), both=lambda np, x, i: x[i]),
    Row("take_along_axis", Arg("n M"), Index("n k", "M"), axis=1),
    Row("at.set/rows", ROWS_OF, Arg("k n"), AT, **updated("set", lambda i: i), exhaustive=True),
    Row("at.set/pairs", Arg("M N"), Arg("k"), AT, Index("k", "N"), **updated("set", lambda *i: i)),
    Row("at.set/traced_position", ROWS_OF, VECTOR, Index("", "M"), **updated("set", lambda i: i)),
    Row(
        "at.add/rows",
        ROWS_OF,
        Arg("k n"),
        AT,
        **updated("add", lambda i: i),
        dtypes=NUMBERS,
        match="terms",
        exhaustive=True,
    ),
    Row(
        "at.multiply/unique",
        Arg("5 n"),
        Arg("3 n"),
        Index("3", "5", unique=True),
        **updated("multiply", lambda i: i),
        unique_indices=True,
        dtypes=INEXACT,
        match="terms",
    ),
    Row(
        "at.multiply/repeated",
        Arg("M"),
        Arg("k", 0.6, 1.4, constant=True),
        AT,
        **updated("multiply", lambda i: i),
        dtypes=INTEGERS + WIDE_FLOATS,
        match="terms",
    ),
    *[
        Row(
            f"at.{how}/rows",
            ROWS_OF,
            Arg("k n"),
            AT,
            **updated(how, lambda i: i),
            dtypes=ORDERED,
            match="equal",
        )
        for how in ("min", "max")
    ],
]

ROWS = SHAPES + REDUCTIONS + CONTRACTIONS + INDEXING
