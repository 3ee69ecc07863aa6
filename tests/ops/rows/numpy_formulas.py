"""The elementwise functions of `funtensor.numpy` that are formulas, and the activations."""

import numpy as np
import scipy.special

from funtensor import nn
from tests.ops.table import (
    ANY,
    BITS,
    FLOATS,
    INTEGERS,
    LAPACK,
    MASK,
    ORDERED,
    POSITIVE,
    REALS,
    WIDE_FLOATS,
    Arg,
    Index,
    Row,
    X,
    together,
)

EXPONENT = Arg(low=-40, high=40, dtype=np.int32)

FORMULAS = [
    together("greater greater_equal logical_and logical_or logical_xor", X, X, dtypes=ANY),
    together("isinf isnan logical_not isreal iscomplex", X, dtypes=ANY),
    together("isposinf isneginf", X, dtypes=ORDERED),
    together("positive fabs reciprocal fix modf", X, dtypes=FLOATS, match="bits"),
    together("deg2rad rad2deg", X, dtypes=FLOATS, match="ulps"),
    together("fmax fmin heaviside", X, X, dtypes=FLOATS, match="equal"),
    Row(
        "clip",
        X,
        Arg("", -2, 0),
        Arg("...", -1, 2),
        dtypes=REALS,
        match="equal",
        result=lambda dtype: dtype,
    ),
    Row("divmod", X, POSITIVE, dtypes=INTEGERS),
    Row("float_power", POSITIVE, X, dtypes=WIDE_FLOATS, match="ulps", result=lambda dtype: dtype),
    Row("round", X, both=lambda np, x: [np.round(x, n) for n in (0, 1, -1)], order=0),
    Row("round/integers", Arg(low=-120, high=120, special=False), decimals=-1, dtypes=INTEGERS),
    Row("angle", X, deg=True),
    Row("sinc", X, special=False),
    Row("logaddexp2", X, X, dtypes=FLOATS),
    Row("frexp", X, dtypes=(np.float16, *WIDE_FLOATS), match="bits"),
    Row("ldexp", X, EXPONENT, dtypes=(np.float16, *WIDE_FLOATS), match="bits", order=0),
    together("gcd lcm", Arg(low=-90, high=90), Arg(low=-90, high=90), dtypes=INTEGERS),
    Row("bitwise_count", X, dtypes=BITS),
    Row("nan_to_num", X, nan=2.0, neginf=-5.0, dtypes=LAPACK, match="bits"),
    together("isclose allclose", X, X, rtol=0.5, equal_nan=True, dtypes=WIDE_FLOATS),
    together("array_equal array_equiv", Arg("n", 0, 1), Arg("n", 0, 1), dtypes=INTEGERS),
    Row("select", MASK, MASK, X, X, both=lambda np, p, q, x, y: np.select([p, q], [x, y], 2)),
    Row("choose", Index("...", "2", False), X, X, both=lambda np, i, x, y: np.choose(i, [x, y])),
    Row(
        "piecewise",
        X,
        both=lambda np, x: np.piecewise(x, [x < 0, x < -1], [np.sin, 3.0, np.square]),
        dtypes=FLOATS,
    ),
]

sigmoid = scipy.special.expit


def softplus(x):
    return np.logaddexp(x, 0)


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def activations(special=True, **references):
    return Row(
        "+".join(f"nn.{name}" for name in references),
        Arg(low=-7, high=7),
        ours=lambda x: [getattr(nn, name)(x) for name in references],
        ref=lambda x: [reference(x) for reference in references.values()],
        dtypes=FLOATS,
        special=special,
    )


def masked(function, other):
    return lambda x, mask: np.where(mask, function(np.where(mask, x, -np.inf), -1), other)


def standardized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


ROW, MATRIX = Arg("m N"), Arg("M N")

ACTIVATIONS = [
    activations(
        identity=lambda x: x,
        relu=lambda x: np.maximum(x, 0),
        relu6=lambda x: np.clip(x, 0, 6),
        leaky_relu=lambda x: np.maximum(x, 0.01 * x),
        hard_tanh=lambda x: np.clip(x, -1, 1),
    ),
    activations(
        hard_sigmoid=lambda x: np.clip(x / 6 + 0.5, 0, 1),
        hard_silu=lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        hardshrink=lambda x: x * (abs(x) > 0.5),
        softshrink=lambda x: x - np.clip(x, -0.5, 0.5),
    ),
    activations(elu=elu, celu=elu, selu=lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    activations(sigmoid=sigmoid, softplus=softplus, log_sigmoid=scipy.special.log_expit),
    activations(
        silu=lambda x: x * sigmoid(x), mish=lambda x: x * np.tanh(softplus(x)), gelu=tanh_gelu
    ),
    activations(
        soft_sign=lambda x: x / (1 + abs(x)),
        squareplus=lambda x: (x + np.sqrt(x * x + 4)) / 2,
        tanhshrink=lambda x: x - np.tanh(x),
        special=False,  # at an infinity ours give the limit, and these formulas NaN
    ),
    Row(
        "nn.gelu/exact",
        X,
        ours=lambda x: nn.gelu(x, approximate=False),
        ref=lambda x: x * scipy.special.ndtr(x),
        dtypes=FLOATS,
    ),
    Row("nn.prelu", X, X, ref=lambda x, a: np.where(x > 0, x, a * x), dtypes=FLOATS),
    Row("nn.glu", Arg("m 4"), ref=lambda x: x[:, :2] * sigmoid(x[:, 2:]), dtypes=FLOATS),
    Row("nn.softmax", MATRIX, ref=scipy.special.softmax, axis=0, dtypes=FLOATS),
    Row("nn.softmin", ROW, ref=lambda x: scipy.special.softmax(-x, -1), dtypes=FLOATS),
    Row("nn.log_softmax", ROW, ref=scipy.special.log_softmax, axis=1, dtypes=FLOATS, special=False),
    Row(
        "nn.softmax/where",
        ROW,
        Arg("m N", dtype=bool),
        ours=lambda x, mask: nn.softmax(x, where=mask),
        ref=masked(scipy.special.softmax, 0),
        dtypes=FLOATS,
    ),
    Row("nn.logsumexp", MATRIX, ref=scipy.special.logsumexp, axis=1, keepdims=True, dtypes=FLOATS),
    Row(
        "nn.logsumexp/weighted",
        MATRIX,
        Arg("N", -3, -0.5),
        ours=lambda a, b: nn.logsumexp(a, 1, b, return_sign=True),
        ref=lambda a, b: scipy.special.logsumexp(a, 1, b, return_sign=True),
        dtypes=FLOATS,
        special=False,
    ),
    Row("nn.standardize", Arg("m 5"), ref=standardized, dtypes=FLOATS),
    Row(
        "nn.one_hot",
        Arg("m n", -1, 4),
        ours=lambda ids: nn.one_hot(ids, 3, axis=1),
        ref=lambda ids: ids[:, None] == np.arange(3)[:, None],
        dtypes=INTEGERS,
        result=np.float64,
    ),
]

ROWS = FORMULAS + ACTIVATIONS
