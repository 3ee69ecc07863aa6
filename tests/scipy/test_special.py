"""Special functions at the edges of their domains, and what they refuse."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special

import funtensor as ft
from funtensor.scipy import special
from tests.helpers import close, same

INF, NAN = np.inf, np.nan
EDGES = np.array([0.0, -0.0, 0.5, 1, -1, 2, -2, -2.5, 1e30, -1e30, INF, -INF, NAN])
UNARY = "digamma entr erf erfc erfcinv erfcx erfinv expit gamma gammaln gammasgn log_expit log_ndtr"
UNARY += " logit ndtr ndtri i0e i1e"
BINARY = "xlogy xlog1py rel_entr"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_edges_are_scipys(run, dtype):
    x = EDGES.astype(dtype)
    pairs = np.array(list(itertools.product(x, x))).T
    operands = dict.fromkeys(UNARY.split(), (x,)) | dict.fromkeys(BINARY.split(), tuple(pairs))
    found = run(lambda given: {k: getattr(special, k)(*v) for k, v in given.items()})(operands)
    for name, values in operands.items():
        with np.errstate(all="ignore"):
            expected = getattr(scipy.special, name)(*values)
        np.testing.assert_allclose(found[name], expected, 16 * np.finfo(dtype).eps, err_msg=name)


def test_gamma_functions_where_scipy_slips(run):
    x = np.array([5e-324, -1e-310, np.nextafter(-3, 0), np.nextafter(-3, -4)])
    with mpmath.workdps(40):
        expected = [
            [float(mpmath.loggamma(v).real) for v in x],
            [float(mpmath.digamma(v)) for v in x],
        ]
    close(run(lambda x: [special.gammaln(x), special.digamma(x)])(x), expected)


def test_polygamma_far_below_zero_and_of_bad_orders():
    close(special.polygamma(1, -1e12 - 0.5), np.pi**2 - 1e-12)
    close(special.polygamma(np.arange(4), -7.3), [float(mpmath.psi(n, -7.3)) for n in range(4)])
    same(special.polygamma(1, np.array([0.0, -4.0, INF])), [INF, INF, 0])
    same(special.polygamma(np.array([-1, 0.5]), 2.0), [NAN, NAN])


def test_polygamma_of_a_huge_number_beside_a_negative_one(monkeypatch):
    def zeta(power, x, original=scipy.special.zeta):
        assert np.min(x) >= -1, "SciPy takes a step for each unit below zero"
        return original(power, x)

    monkeypatch.setattr(scipy.special, "zeta", zeta)
    close(special.polygamma(1, np.array([-2.5, 1e12 + 0.5])), [float(mpmath.psi(1, -2.5)), 1e-12])


def test_beta_of_unequal_and_negative_arguments():
    a, b = np.array([1e15, 3.0, -2.5, 1.5, INF]), np.array([1.0, 1e9, 4.0, -1.5, 2.0])
    close(special.beta(a, b), [1e-15, 2 / (1e9 * (1e9 + 1) * (1e9 + 2)), -6.4, 0, 0])


def test_the_incomplete_gamma_function_in_its_shape(run):
    def slope(a, x):
        limits = (0, x) if x < a else (x, mpmath.inf)  # the smaller part, which keeps its digits
        found = mpmath.diff(lambda a: mpmath.gammainc(a, *limits, regularized=True), a)
        return float(found if x < a else -found)

    points = [*itertools.product([1e-3, 0.3, 2.5, 12, 100], [1e-9, 0.5, 5.9, 6.1, 12, 100, 500])]
    with mpmath.workdps(40):
        wanted = np.array([*itertools.starmap(slope, points), 0, 0, NAN])
    a, x = np.array([*points, (2, 0), (2, INF), (2, -1)]).T
    both = run(ft.vmap(ft.jacfwd(lambda a, x: [special.gammainc(a, x), special.gammaincc(a, x)])))
    close(both(a, x), [wanted, -wanted], rtol=2e-12, atol=1e-300)


@pytest.mark.parametrize("order", [0, 1])
def test_bessel_derivatives_do_not_cancel(run, order):
    x = np.array([1e-9, -0.3, 5, -20.9, 21.1, 700, -1e9])

    def derivatives(x):
        plain, scaled = (getattr(special, f"i{order}{suffix}") for suffix in ("", "e"))
        return [d(f)(x) for f in (plain, scaled) for d in (ft.grad, ft.hessian)]

    with mpmath.workdps(60):
        exact = [lambda x, k=k: mpmath.besseli(order, x) * mpmath.exp(-k * abs(x)) for k in (0, 1)]
        wanted = [[float(mpmath.diff(f, v, n)) for v in x] for f in exact for n in (1, 2)]
    close(run(ft.vmap(derivatives))(x), wanted, rtol=2e-12)


def test_bessel_functions_at_their_ends(run):
    x = np.array([0, -713.5, INF, -INF, NAN])
    i0, i1 = (float(mpmath.besseli(order, x[1])) for order in (0, 1))
    found = run(lambda x: [special.i0(x), special.i1(x), ft.vmap(ft.hessian(special.i0))(x[:1])])(x)
    close(found, [[1, i0, INF, INF, NAN], [0, i1, INF, -INF, NAN], [0.5]])


def test_a_zero_factor_keeps_its_derivative():
    close(ft.grad(special.xlogy, (0, 1))(0.0, 2.0), (np.log(2), 0))
    same(ft.grad(special.xlogy, 1)(0.0, 0.0), 0)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: special.erf(1j), TypeError, "erf takes real numbers"),
        (lambda: special.xlogy(np.ones(2), np.ones(3)), ft.ShapeError, "xlogy: shapes"),
        (lambda: special.multigammaln(3.0, 0), ValueError, "at least 1"),
        (lambda: special.factorial(3, exact=True), NotImplementedError, "exact"),
        (lambda: ft.grad(special.betainc)(1.0, 2.0, 0.5), NotImplementedError, "derivative in a"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
