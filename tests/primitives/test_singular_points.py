"""Derivatives where differences cannot judge: infinities, ties, zeros and the far tails."""

import mpmath
import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.primitives import elementary
from tests.helpers import close, same

INF, NAN = np.inf, np.nan


def forward(f):
    return lambda x: ft.jvp(f, (x,), (fnp.ones_like(x),))[1]


def reverse(f):
    return ft.grad(lambda x: fnp.sum(f(x)))


# name: (elementwise function, points, first derivatives, second derivatives)
ELEMENTWISE = {
    "guarded_sqrt": (
        lambda x: fnp.where(x > 0, fnp.sqrt(x), 3 * x),
        [-1, 0, 4],
        [3, 3, 1 / 4],
        [0, 0, -1 / 32],
    ),
    "guarded_log": (
        lambda x: fnp.where(x > 0, x * fnp.log(x), 0),
        [-1, 0, 1],
        [0, 0, 1],
        [0, 0, 1],
    ),
    "guarded_quotient": (lambda x: fnp.where(x == 0, 0, 1 / x), [0, 2], [0, -1 / 4], [0, 1 / 4]),
    "guarded_overflow": (lambda x: fnp.where(x > 9, x, fnp.exp(x)), [0, 1e4], [1, 1], [1, 0]),
    "clamped_sqrt": (lambda x: fnp.sqrt(fnp.maximum(x, 0)), [-1, 4], [0, 1 / 4], [0, -1 / 32]),
    "overflowed_exp": (lambda x: 1 / (1 + fnp.exp(-x)), [-1e4, 0], [0, 1 / 4], [0, 0]),
    "true_pole": (fnp.sqrt, [0, -1], [INF, NAN], [-INF, NAN]),
    "zero_exponent": (lambda x: x ** fnp.zeros(2), [0, 2], [0, 0], [0, 0]),
    "zero_base": (lambda x: x ** fnp.arange(1.0, 4.0), [0, 0, 0], [1, 0, 0], [0, 2, 0]),
    "powers_of_zero": (lambda y: 0.0**y, [1, 2], [0, 0], [0, 0]),
    "tie": (lambda x: fnp.maximum(x, 1) + 4 * fnp.minimum(x, 1), [0, 1, 2], [4, 2.5, 1], [0, 0, 0]),
    "tie_with_itself": (lambda x: fnp.maximum(x, x), [0, INF], [1, 1], [0, 0]),
    "logaddexp": (lambda x: fnp.logaddexp(x, -INF), [0, INF], [1, 1], [0, 0]),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_both_modes_agree_at_singular_points(name, run):
    f, points, first, second = ELEMENTWISE[name]
    modes = forward, reverse
    derivatives = [mode(f) for mode in modes] + [a(b(f)) for a in modes for b in modes]
    found = run(lambda x: [d(x) for d in derivatives])(fnp.asarray(points, float))
    close(found, [first] * 2 + [second] * 4)


GRADIENTS = {
    "removable": (lambda x: fnp.sum(fnp.sqrt(x) ** 2), [0, 4], [0, 1]),
    "unused_infinity": (lambda x: fnp.log(x)[1], [0, 2], [0, 0.5]),
    "max_ties": (fnp.max, [1, 3, 3], [0, 0.5, 0.5]),
    "min_of_infinities": (fnp.min, [INF, INF], [0.5, 0.5]),
    "logaddexp_of_infinities": (lambda x: fnp.logaddexp(x[0], x[1]), [-INF, -INF], [0.5, 0.5]),
    "prod_one_zero": (fnp.prod, [2, 0, 5], [0, 10, 0]),
    "prod_two_zeros": (fnp.prod, [0, 3, 0], [0, 0, 0]),
    "hypot_origin": (lambda x: fnp.hypot(x[0], x[1]), [0, 0], [0, 0]),
    "complex_abs_origin": (lambda x: abs(x[0] + 1j * x[1]), [0, 0], [0, 0]),
    "last_write_wins": (
        lambda x: fnp.zeros(2).at[np.array([1, 0, 1])].set(x).sum(),
        [1, 2, 3],
        [0, 1, 1],
    ),
    "scatter_max_ties": (
        lambda x: x[:1].at[np.array([0, 0])].max(x[1:])[0],
        [2, 2, 1],
        [0.5, 0.5, 0],
    ),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_at_ties_and_zeros(name, run):
    f, point, expected = GRADIENTS[name]
    same(run(lambda x: [ft.grad(f)(x), ft.jacfwd(f)(x)])(np.array(point, float)), [expected] * 2)


def test_contractions_stay_ieee():
    matrix = np.array([[INF, 1.0], [1.0, 1.0]])
    same(ft.grad(lambda x: (matrix @ x)[1])(np.ones(2)), [NAN, 1])


# name: (function, its derivative in mpmath, points where a careless formula fails in float32)
TAILS = {
    "tanh": (fnp.tanh, lambda x: mpmath.sech(x) ** 2, [10, -40]),
    "logistic": (elementary.logistic, lambda x: mpmath.sech(x / 2) ** 2 / 4, [20, -80]),
    "expm1": (fnp.expm1, mpmath.exp, [-30, -80]),
    "arcsin": (fnp.arcsin, lambda x: (1 - x * x) ** -0.5, [0.9999, -0.999999]),
    "arctanh": (fnp.arctanh, lambda x: 1 / (1 - x * x), [0.9999, -0.999999]),
    "arcsinh": (fnp.arcsinh, lambda x: (1 + x * x) ** -0.5, [1e30, -1e25]),
    "arccosh": (fnp.arccosh, lambda x: (x * x - 1) ** -0.5, [1e30, 1.000001]),
    "arctan2": (lambda y: fnp.arctan2(y, 1e25), lambda y: 1e25 / (y * y + 1e50), [1e25, 1]),
    "hypot": (lambda x: fnp.hypot(x, 1e-30), lambda x: x / mpmath.hypot(x, 1e-30), [1e-30, 1e30]),
    "quotient": (lambda y: 1e30 / y, lambda y: -1e30 / y**2, [1e25, 1e30]),
    "small_quotient": (lambda y: 1e-30 / y, lambda y: -1e-30 / y**2, [1e-25, 1e-30]),
    "logaddexp": (
        lambda x: fnp.logaddexp(x, 1e6),
        lambda x: 1 / (1 + mpmath.exp(1e6 - x)),
        [1e6, 1e6 - 30],
    ),
    "cbrt": (fnp.cbrt, lambda x: mpmath.cbrt(x) ** -2 / 3, [1e-36, 1e38]),
}


def test_derivatives_neither_cancel_nor_overflow(run):
    points = {name: np.array(xs, np.float32) for name, (_, _, xs) in TAILS.items()}
    with mpmath.workdps(40):
        expected = {
            k: [float(TAILS[k][1](mpmath.mpf(float(x)))) for x in xs] for k, xs in points.items()
        }
    found = run(lambda p: [{k: mode(TAILS[k][0])(p[k]) for k in p} for mode in (forward, reverse)])
    close(found(points), [expected] * 2, rtol=2e-6)


def test_a_cast_to_bfloat16_rounds_once(run):
    """Each is just above a tie, which going through float32 would land on and round down."""
    xs = (
        np.array([1 + 2**-8 + 2**-40]),
        np.array([2**62 + 2**54 + 1]),
        np.int32([2**30 + 2**22 + 1]),
    )
    found = run(lambda xs: [fnp.astype(x, "bfloat16").astype(float) for x in xs])(xs)
    assert [x.item() for x in found] == [1 + 2**-7, 2**62 + 2**55, 2**30 + 2**23]
