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
UNARY += " logit ndtr ndtri"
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


def test_beta_of_unequal_and_negative_arguments():
    a, b = np.array([1e15, 3.0, -2.5, 1.5, INF]), np.array([1.0, 1e9, 4.0, -1.5, 2.0])
    close(special.beta(a, b), [1e-15, 2 / (1e9 * (1e9 + 1) * (1e9 + 2)), -6.4, 0, 0])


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
        (lambda: ft.grad(special.gammainc)(1.0, 2.0), NotImplementedError, "no derivative in a"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
