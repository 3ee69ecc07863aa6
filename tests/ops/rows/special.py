"""`funtensor.scipy.special`, and the primitives that only its derivatives reach."""

import functools

import numpy as np
import scipy.special

from funtensor.primitives import special
from tests.ops import table
from tests.ops.table import FLOATS, POSITIVE, UNIT, WIDE_FLOATS, Arg, X

PROBABILITY = Arg(low=0.05, high=0.95)
PARAMETER = Arg(low=0.5, high=4, constant=True, special=False)
ABOVE_ONE = Arg(low=1.2, high=30, special=False)


def Row(name, *args, dtypes=FLOATS, **options):
    return table.Row(f"scipy.special.{name}", *args, dtypes=dtypes, **options)


def in_float64(function):
    """For references that answer in float64, or lose digits in float32."""
    return lambda *xs: np.asarray(function(*[x.astype(float) for x in xs])).astype(xs[-1].dtype)


def log_ndtr_slope(x):
    return np.sqrt(2 / np.pi) / scipy.special.erfcx(-x / np.sqrt(2))


def erfcx_excess(x):
    return 1 / (np.sqrt(np.pi) * scipy.special.erfcx(x)) - x


Fused = functools.partial(Row, exhaustive=True)

ROWS = [
    Fused("erf", X, match="ulps"),
    *[Fused(name, X) for name in ("erfc", "ndtr", "log_ndtr")],
    Fused("erfcx", Arg(low=-1, high=6)),
    Fused("erfinv", UNIT, ref=lambda x: np.copysign(scipy.special.erfinv(x), x), match="ulps"),
    Fused("ndtri", PROBABILITY, match="ulps"),
    # SciPy overflows for a subnormal float64; tests/scipy/test_special.py has the edges.
    Fused("gammaln", Arg(low=0.25, high=12, special=False)),
    Fused("digamma", Arg(low=0.25, high=12)),
    Row("gammaln/negative", Arg(low=-2.9, high=-2.1, special=False)),
    Row("digamma/negative", Arg(low=-2.9, high=-2.1, special=False)),
    Row("psi", POSITIVE),
    Row("gamma", POSITIVE),
    Row("gammasgn", X, order=0),
    Row("factorial", POSITIVE, ref=in_float64(scipy.special.factorial), special=False),
    Row(
        "polygamma",
        Arg(low=0, high=3, dtype=np.int8),
        Arg(low=0.5, high=4, special=False),
        ref=in_float64(scipy.special.polygamma),
    ),
    Row(
        "multigammaln",
        ABOVE_ONE,
        ref=lambda x, d: in_float64(functools.partial(scipy.special.multigammaln, d=d))(x),
        d=3,
    ),
    *[Row(name, POSITIVE, POSITIVE, special=False) for name in ("beta", "betaln")],
    Row("betaln/large", POSITIVE, ABOVE_ONE, special=False),
    *[Row(name, PARAMETER, POSITIVE) for name in ("gammainc", "gammaincc")],
    Row("gammainc/shape", *[Arg(low=0.5, high=9, special=False)] * 2),
    *[Row(name, Arg(low=-4, high=4, special=False)) for name in ("i0", "i1", "i1e")],
    Fused("i0e", X),
    table.Row("i0", Arg(special=False), ref=in_float64(np.i0), dtypes=FLOATS),
    Row("betainc", PARAMETER, PARAMETER, PROBABILITY),
    Row("erfcinv", PROBABILITY, special=False),
    *[Row(name, X) for name in ("expit", "log_expit")],
    Row("logit", PROBABILITY),
    Row("entr", POSITIVE),
    *[Row(name, X, POSITIVE) for name in ("xlogy", "xlog1py")],
    Row("xlogy/outer", Arg("m 1"), Arg("n", 0.25, 4)),
    *[Row(name, POSITIVE, POSITIVE, special=False) for name in ("rel_entr", "kl_div")],
    *[Row(name, Arg("M N"), special=False) for name in ("softmax", "log_softmax", "logsumexp")],
    table.Row(
        "log_ndtr_slope",
        X,
        ours=special.log_ndtr_slope,
        ref=in_float64(log_ndtr_slope),
        dtypes=FLOATS,
        exhaustive=True,
    ),
    table.Row(
        "erfcx_excess",
        X,
        ours=functools.partial(special.erfcx_excess, order=1),
        ref=in_float64(erfcx_excess),
        dtypes=WIDE_FLOATS,
        special=False,
    ),
]
