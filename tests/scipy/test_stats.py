"""Every method of every distribution against SciPy's, outside the support and in the tails too."""

import mpmath
import numpy as np
import pytest
import scipy.stats

import funtensor as ft
from funtensor.scipy import stats
from tests.helpers import close, same

INF, NAN = np.inf, np.nan
TAILS, ALL = "cdf sf logcdf logsf", "cdf sf logcdf logsf ppf isf"

# name: (shape parameters, methods besides the densities)
CONTINUOUS = {
    "beta": ((2.5, 0.75), TAILS),
    "cauchy": ((), ALL),
    "chi2": ((3,), TAILS),
    "expon": ((), ALL),
    "gamma": ((1,), TAILS),
    "gennorm": ((1.5,), TAILS),
    "gumbel_l": ((), ALL),
    "gumbel_r": ((), ALL),
    "halfcauchy": ((), TAILS),
    "halfnorm": ((), ALL),
    "invgamma": ((2.5,), TAILS),
    "laplace": ((), ALL),
    "logistic": ((), ALL),
    "lognorm": ((0.7,), ALL),
    "norm": ((), ALL),
    "pareto": ((2.5,), ALL),
    "t": ((30,), ""),
    "truncnorm": ((0.125, 3), TAILS),
    "uniform": ((), ALL),
    "weibull_min": ((1.5,), ALL),
}
DISCRETE = {
    "bernoulli": ((0.3,), "cdf"),
    "betabinom": ((12, 2.5, 0.5), ""),
    "binom": ((12, 0.3), "cdf"),
    "geom": ((0.3,), "cdf"),
    "nbinom": ((2.5, 0.3), "cdf"),
    "poisson": ((2.5,), "cdf"),
}


def agree(name, method, points, *args, **kwargs):
    with np.errstate(all="ignore"):
        expected = getattr(getattr(scipy.stats, name), method)(points, *args, **kwargs)
    found = getattr(getattr(stats, name), method)(points, *args, **kwargs)
    np.testing.assert_allclose(found, expected, rtol=1e-11, err_msg=f"{name}.{method}")


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name):
    shapes, methods = CONTINUOUS[name]
    points = np.array([-9, -0.5, 1, 1.001, 1.5, 2.75, 3, 4, 9, NAN])
    chances = np.array([-1, 0, 1e-3, 0.3, 0.5, 0.9, 1, 2, NAN])
    scale = np.array([[2], [0], [-1]])
    for method in ["logpdf", "pdf", *methods.split()]:
        agree(
            name, method, chances if method in ("ppf", "isf") else points, *shapes, 1, scale=scale
        )
    ends = np.array([-INF, INF])
    same(getattr(stats, name).logpdf(ends, *shapes), [-INF, -INF])
    if methods:
        same(getattr(stats, name).cdf(ends, *shapes), [0, 1])
    if shapes:
        agree(name, "logpdf", points, *[-value for value in shapes])


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete(name):
    shapes, methods = DISCRETE[name]
    points = np.array([-3, 1, 2, 2.5, 3, 7, 13, 14, 90, NAN])
    for method in ["logpmf", "pmf", *methods.split()]:
        agree(name, method, points, *shapes, loc=1)
        agree(name, method, points, *[-value for value in shapes])


def test_certain_outcomes():
    k = np.arange(3)
    same(stats.poisson.pmf(k, 0.0), [1, 0, 0])
    close(stats.binom.pmf(k, 2, np.array([[0.0], [1.0]])), [[1, 0, 0], [0, 0, 1]])
    same(stats.bernoulli.pmf(k, 1.0), [0, 1, 0])
    same(stats.geom.pmf(k, 1.0), [0, 1, 0])


def test_far_tails_in_float32(run):
    def densities(one):
        return [
            stats.t.logpdf(one, 1e7),
            stats.t.logpdf(one, INF),
            stats.cauchy.logpdf(1e30 * one),
            stats.truncnorm.logpdf(21 * one, 20, INF),
            stats.logistic.logpdf(-500 * one),
        ]

    expected = [
        *scipy.stats.t.logpdf(1, [1e7, INF]),
        float(-mpmath.log(mpmath.pi * 1e60)),
        scipy.stats.truncnorm.logpdf(21, 20, INF),
        -500,
    ]
    close(run(densities)(np.float32(1)), expected, rtol=2e-6)


def test_a_point_outside_the_support_adds_nothing_to_a_gradient(run):
    def total(a, x):
        return ft.numpy.where(x > 0, stats.gamma.logpdf(x, a), 0).sum()

    close(run(ft.grad(total))(1.0, np.array([-1.0, 0.0, 1.0])), np.euler_gamma)


def test_multivariate_normal_takes_batches_and_scalars():
    generator = np.random.default_rng(0)
    x, root = generator.normal(size=(4, 1, 3)), generator.normal(size=(2, 3, 3))
    cov, mean = root @ root.mT + np.eye(3), np.arange(3.0)
    expected = [scipy.stats.multivariate_normal.pdf(x[:, 0], mean, c) for c in cov]
    close(stats.multivariate_normal.pdf(x, mean, cov), np.transpose(expected))
    agree("multivariate_normal", "logpdf", x[:, 0], mean, 2.0)
    agree("multivariate_normal", "logpdf", mean, 1.0, 2.0)
    same(stats.multivariate_normal.logpdf(mean, mean, -np.eye(3)), NAN)


def test_points_off_the_simplex_and_counts_that_miss_the_total():
    alpha, p = np.array([1.0, 2.0, 3.0]), np.array([0.25, 0.0, 0.75])
    agree("dirichlet", "pdf", np.array([0.2, 0.3]), alpha)
    same(stats.dirichlet.logpdf(np.array([[0.2, -0.1], [0.3, 0.6], [0.6, 0.5]]), alpha), [-INF] * 2)
    same(stats.dirichlet.logpdf(p, -alpha), NAN)
    agree("multinomial", "pmf", np.array([[1, 0, 2], [1, 1, 1], [1, 0, 1]]), 3, p)
    same(stats.multinomial.logpmf(np.array([1, 0, 2]), 3, 2 * p), NAN)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: stats.gamma.logpdf(1.0), TypeError, "gamma.logpdf: missing .* 'a'"),
        (lambda: stats.norm.cdf(1.0, sigma=2), TypeError, "norm.cdf: .* 'sigma'"),
        (lambda: stats.norm.pdf(1j), TypeError, "norm.pdf takes real numbers"),
        (lambda: stats.norm.pdf(np.ones(2), np.ones(3)), ft.ShapeError, "norm.pdf: shapes"),
        (lambda: stats.gamma.ppf(0.5, 2), NotImplementedError, "gamma.ppf"),
        (lambda: stats.dirichlet.pdf(np.ones(5), np.ones(3)), ft.ShapeError, "dirichlet"),
        (lambda: stats.multinomial.pmf(np.ones(1), 1, np.ones(3)), ft.ShapeError, "one size"),
        (
            lambda: stats.multivariate_normal.pdf(np.ones(3), np.ones(3), np.ones(3)),
            ft.ShapeError,
            "do not fit",
        ),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
