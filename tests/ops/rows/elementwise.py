"""The elementwise primitives, each through the function that sits on it."""

import functools

import numpy as np
import scipy.special

from funtensor.primitives import arithmetic, elementary, elementwise, logic
from tests.ops import table
from tests.ops.table import (
    ANY,
    BITS,
    BOOL,
    COMPLEX,
    FLOATS,
    INTEGERS,
    MASK,
    NUMBERS,
    ORDERED,
    POSITIVE,
    REALS,
    UNIT,
    WIDE_FLOATS,
    Arg,
    X,
)

Row = functools.partial(table.Row, exhaustive=True)
SCALAR = Arg("")


def saturated(x, dtype):
    """A float as an integer, with Python's unbounded integers as the judge."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    whole = [int(v) for v in np.nan_to_num(x.astype(float)).ravel()]
    return np.array([min(max(v, low), high) for v in whole], dtype).reshape(x.shape)


def absorbing_product(x, y):
    return np.where((x == 0) | (y == 0), np.zeros_like(x), x * y)


ARITHMETIC = [
    Row("add", X, X, dtypes=ANY, match="bits"),
    Row("subtract", X, X, dtypes=NUMBERS, match="bits"),
    Row("multiply", X, X, dtypes=ORDERED, match="bits"),
    Row("multiply/complex", X, X, dtypes=COMPLEX),
    Row("divide", X, POSITIVE, dtypes=FLOATS, match="bits"),
    Row("divide/complex", X, POSITIVE, dtypes=COMPLEX, special=False),
    Row("negative", X, dtypes=NUMBERS, match="bits"),
    Row("abs", X, dtypes=ORDERED, match="bits"),
    Row("abs/complex", X, dtypes=COMPLEX, match="ulps"),
    Row("sign", X, dtypes=REALS, match="equal"),
    Row("square", X, dtypes=REALS, match="bits"),
    Row("power/cube", X, both=lambda np, x: x**3, dtypes=NUMBERS),
    Row("power", POSITIVE, X, dtypes=FLOATS, match="ulps"),
    Row("power/complex", POSITIVE, UNIT, dtypes=COMPLEX, special=False),
    Row("power/integers", X, Arg(low=0, high=70, special=False), dtypes=INTEGERS),
    *[Row(name, X, dtypes=FLOATS, match="bits") for name in ("floor", "ceil", "trunc", "rint")],
    *[
        Row(name, X, Arg(low=0.5, high=2), dtypes=REALS, match="bits")
        for name in ("floor_divide", "remainder", "fmod")
    ],
    # Which zero is the larger of 0.0 and -0.0 depends on the processor, in NumPy too.
    Row("maximum", X, X, dtypes=ORDERED, match="equal"),
    Row("minimum", X, X, dtypes=ORDERED, match="equal"),
    Row("copysign", X, X, dtypes=FLOATS, match="bits"),
    Row("nextafter", X, X, dtypes=FLOATS, match="equal"),
    Row("real", X, match="bits"),
    Row("imag", X, dtypes=COMPLEX, match="bits"),
    Row("conj", X, dtypes=COMPLEX, match="bits"),
    Row(
        "complex",
        X,
        X,
        ours=arithmetic.make_complex,
        ref=lambda x, y: x + 1j * y,
        dtypes=WIDE_FLOATS,
        special=False,
    ),
    Row("scale", X, X, ours=elementwise.scale, ref=absorbing_product, dtypes=FLOATS, match="equal"),
    Row("where", MASK, X, X, dtypes=ANY, match="bits"),
    Row("stop_gradient", X, ref=lambda x: x, dtypes=ANY, match="bits", order=0),
]

BROADCASTING = [
    table.Row(f"{name}/{label}", *args, dtypes=WIDE_FLOATS, match="equal")
    for name in ("add", "subtract", "multiply", "divide", "maximum")
    for label, args in {
        "scalar_first": (SCALAR, POSITIVE),
        "scalar_second": (X, Arg("", 0.25, 4)),
        "outer": (Arg("m 1"), Arg("n", 0.25, 4)),
    }.items()
] + [
    table.Row("where/scalar_side", MASK, SCALAR, X, match="bits"),
    table.Row("where/scalar_condition", Arg("", dtype=bool), X, SCALAR, match="bits"),
]

DOMAINS = {
    X: "exp exp2 expm1 sin cos arctan sinh cosh tanh arcsinh",
    POSITIVE: "sqrt log log2 log10 log1p",
    UNIT: "tan arcsin arccos arctanh",
    Arg(low=1.2, high=4): "arccosh",
}
FUNCTIONS = [
    *[
        Row(name, x, dtypes=FLOATS, match="ulps")
        for x, names in DOMAINS.items()
        for name in names.split()
    ],
    *[
        table.Row(f"{name}/complex", X, dtypes=COMPLEX, special=False)
        for names in DOMAINS.values()
        for name in names.split()
    ],
    table.Row("sin/integers", X, dtypes=BITS, special=False),
    Row("cbrt", POSITIVE, dtypes=FLOATS, match="ulps"),
    Row("arctan2", X, X, dtypes=FLOATS, match="ulps"),
    Row("hypot", X, X, dtypes=FLOATS, match="ulps"),
    Row("logaddexp", X, X, dtypes=FLOATS),
    Row(
        "sech_squared",
        X,
        ours=elementary.sech_squared,
        ref=lambda x: np.cosh(x) ** -2,
        dtypes=FLOATS,
    ),
    *[
        Row(
            f"inverse_quadratic/{sign}",
            UNIT,
            ours=elementary.inverse_quadratic,
            ref=lambda x, sign: 1 / (1 + sign * x * x),
            dtypes=FLOATS,
            sign=sign,
        )
        for sign in (1, -1)
    ],
    Row(
        "direction",
        X,
        POSITIVE,
        ours=lambda x, y: elementary.direction(x, y, elementary.hypot(x, y)),
        ref=lambda x, y: x / np.hypot(x, y),
        dtypes=FLOATS,
    ),
    Row("logistic", X, ours=elementary.logistic, ref=scipy.special.expit, dtypes=FLOATS),
    Row(
        "logistic_slope",
        X,
        ours=elementary.logistic_slope,
        ref=lambda x: scipy.special.expit(x) * scipy.special.expit(-x),
        dtypes=FLOATS,
    ),
    Row(
        "gap", X, X, ours=elementary.gap, ref=lambda x, y: np.where(x == y, 0, x - y), dtypes=FLOATS
    ),
]

LOGIC = [
    *[
        Row(name, X, X, dtypes=ANY, match="bits", order=0)
        for name in ("equal", "not_equal", "less", "less_equal")
    ],
    Row("isfinite", X, dtypes=ANY, match="bits", order=0),
    Row("signbit", X, dtypes=FLOATS, match="bits", order=0),
    *[Row(f"bitwise_{name}", X, X, dtypes=BITS, match="bits") for name in ("and", "or", "xor")],
    Row("invert", X, dtypes=BITS, match="bits"),
    *[
        Row(f"{side}_shift", X, Arg(low=0, high=9), dtypes=INTEGERS, match="bits")
        for side in ("left", "right")
    ],
    Row(
        "bitcast",
        X,
        ours=lambda x: logic.bitcast(x, dtype=logic.signed_like(x.dtype)),
        ref=lambda x: x.view(f"i{x.itemsize}"),
        dtypes=REALS,
        match="bits",
        order=0,
    ),
]


def cast(target, dtypes, **options):
    """One row casts each of `dtypes` to `target`."""
    options.setdefault("ref", lambda x: x.astype(target))
    name = f"astype/{dtypes[-1]}_to_{target}"
    return Row(
        name,
        X,
        ours=lambda x: x.astype(target),
        dtypes=dtypes,
        match="bits",
        result=target,
        **options,
    )


CASTS = [
    *[cast(target, ORDERED, order=0) for target in BOOL + FLOATS[:3]],
    *[cast(target, ORDERED) for target in (FLOATS[3], COMPLEX[1])],
    *[cast(target, BITS) for target in INTEGERS[::3]],
    *[
        cast(t, FLOATS, ref=functools.partial(saturated, dtype=t), order=0)
        for t in INTEGERS[::3] + INTEGERS[-1:]
    ],
]

ROWS = ARITHMETIC + BROADCASTING + FUNCTIONS + LOGIC + CASTS
