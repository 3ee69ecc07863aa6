"""First and second derivatives against mpmath, where a careless formula cancels or overflows."""

import mpmath as mp
import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from benchmarks.accuracy import erfcx, log_beta, log_ndtr, ndtri
from funtensor.scipy import special


def forward(f):
    return lambda x: ft.jvp(f, (x,), (fnp.ones_like(x),))[1]


def reverse(f):
    return ft.grad(lambda x: fnp.sum(f(x)))


# name: (ours, mpmath's, float32 points)
HARD = {
    "arcsin": (fnp.arcsin, mp.asin, [1e-12, 0.99999]),
    "arccos": (fnp.arccos, mp.acos, [1e-12, -0.99999]),
    "arctanh": (fnp.arctanh, mp.atanh, [1e-12, 0.99999]),
    "arctan": (fnp.arctan, mp.atan, [1e-12, 1e12]),
    "arcsinh": (fnp.arcsinh, mp.asinh, [1e-12, 1e18]),
    "arccosh": (fnp.arccosh, mp.acosh, [1.00001, 1e18]),
    "hypot": (lambda x: fnp.hypot(x, 1), lambda x: mp.hypot(x, 1), [1e-12, 1e6]),
    "arctan2": (lambda x: fnp.arctan2(1, x), lambda x: mp.atan2(1, x), [1e-12, -1e10]),
    "tanh": (fnp.tanh, mp.tanh, [1e-12, 30]),
    "softplus": (lambda x: fnp.logaddexp(x, 0), lambda x: mp.log1p(mp.exp(x)), [0, 60, -60]),
    "expit": (special.expit, lambda x: 1 / (1 + mp.exp(-x)), [1e-12, 60]),
    "logit": (special.logit, lambda p: mp.log(p / (1 - p)), [1e-15, 0.5000001, 0.999999]),
    "erfcx": (special.erfcx, erfcx, [-8, 1.4, 1.6, 1e4, 1e8]),
    "log_ndtr": (special.log_ndtr, log_ndtr, [-1e30, -1e4, -2.2, 0, 8]),
    "ndtri": (special.ndtri, ndtri, [1e-3, 0.5000001]),
    "gammaln": (special.gammaln, mp.loggamma, [1e-15, 1, 1e30]),
    "betaln": (lambda a: special.betaln(a, 0.5), lambda a: log_beta(a, mp.mpf(0.5)), [11, 1e8]),
}


def test_derivatives_to_second_order(run):
    def derivatives(f, x):
        return [forward(f)(x), reverse(f)(x), forward(reverse(f))(x), reverse(reverse(f))(x)]

    points = {name: np.array(xs, np.float32) for name, (_, _, xs) in HARD.items()}
    found = run(lambda given: {k: derivatives(HARD[k][0], x) for k, x in given.items()})(points)
    for name, xs in points.items():
        with mp.workdps(80):
            first, second = (
                [float(mp.diff(HARD[name][1], x, n, h=(abs(x) or 1) * 1e-15)) for x in xs.tolist()]
                for n in (1, 2)
            )
        expected = [first, first, second, second]
        np.testing.assert_allclose(np.array(found[name]), expected, rtol=4e-6, err_msg=name)


@pytest.mark.parametrize(
    "name", ["sqrt", "log", "log1p", "arcsin", "arccos", "arccosh", "arctanh", "arcsinh", "arctan"]
)
def test_a_derivative_on_a_branch_cut_belongs_to_the_side_of_the_zero(name):
    parts = [(size, zero) for size in (2.0, -2.0) for zero in (0.0, -0.0)]
    on_axes = np.array([complex(a, b) for a, b in parts] + [complex(b, a) for a, b in parts])
    step = np.repeat([1e-6, 1e-6j], 4)  # along the axis

    def moved(by):
        z = on_axes.copy()
        z.real[:4] += by
        z.imag[4:] += by
        return getattr(np, name)(z)

    expected = (moved(1e-6) - moved(-1e-6)) / (2 * step)
    np.testing.assert_allclose(forward(getattr(fnp, name))(on_axes), expected, rtol=1e-8)


def test_complex_slopes_far_out_and_next_to_poles():
    cases = [
        (fnp.tanh, lambda z: mp.sech(z) ** 2, [800 + 1j, -30 + 2j]),
        (fnp.tan, lambda z: mp.sec(z) ** 2, [1 + 800j, 2 - 30j]),
        (fnp.arctan, lambda z: 1 / (1 + z * z), [1e-12 + 1j, 1e200 + 1e200j]),
        (fnp.arcsinh, lambda z: 1 / mp.sqrt(1 + z * z), [1e-12 + 1j, 1e200 + 1e200j]),
    ]
    for f, slope, points in cases:
        with mp.workdps(60):
            expected = [complex(slope(mp.mpc(z))) for z in points]
        np.testing.assert_allclose(forward(f)(np.array(points)), expected, rtol=1e-14)
