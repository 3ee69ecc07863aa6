"""The samplers that loop: the gamma family, Poisson and binomial."""

import math

import mpmath
import numpy as np
import pytest
from scipy import stats

import funtensor as ft
from funtensor import random
from tests.helpers import close, refused, same
from tests.random.fit import KEY, N, assert_fits


def columns(sampler, *parameters):
    """A sample for each value of the parameters, from one call."""
    arrays = map(np.array, parameters)
    return np.asarray(sampler(KEY, *arrays, shape=(N, len(parameters[0])))).T


def test_gamma():
    shapes = [0.05, 0.5, 0.999, 1, 2.5, 100, 1e5]
    for x, a in zip(columns(random.gamma, shapes), shapes):
        assert_fits(x, stats.gamma(a))


def test_extreme_gamma_shapes():
    tiny, small, huge = columns(random.loggamma, [1e-200, 1e-3, 1e18])
    assert_fits(-1e-200 * tiny, stats.expon())
    assert_fits(small, stats.loggamma(1e-3))
    assert_fits((huge - math.log(1e18)) * 1e9, stats.norm())


def test_relatives_of_gamma():
    first, second, coin = columns(random.beta, [0.5, 200, 1e-8], [0.7, 3, 3e-8])
    assert_fits(first, stats.beta(0.5, 0.7))
    assert_fits(second, stats.beta(200, 3))
    assert_fits(coin.round(), stats.bernoulli(0.25))
    assert_fits(random.chisquare(KEY, 3, (N,), "float32"), stats.chi2(3))
    assert_fits(random.t(KEY, 1.5, (N,)), stats.t(1.5))
    x = random.dirichlet(KEY, np.array([[0.3, 2, 5], [1e-9] * 3]), (N, 2))
    close(x.sum(-1), np.ones((N, 2)))
    assert_fits(x[:, 0, 0], stats.beta(0.3, 7))
    assert_fits(x[:, 0, 1] / (x[:, 0, 1] + x[:, 0, 2]), stats.beta(2, 5))


def quantile_slopes(a, log_x):
    """The first two derivatives of log x in a, at a fixed value of the distribution function."""

    def partial(orders):
        cdf = lambda a, s: mpmath.gammainc(a, 0, mpmath.exp(s), regularized=True)  # noqa: E731
        return mpmath.diff(cdf, (a, log_x), orders)

    slope = -partial((1, 0)) / partial((0, 1))
    bend = partial((2, 0)) + 2 * slope * partial((1, 1)) + slope**2 * partial((0, 2))
    return float(slope), float(-bend / partial((0, 1)))


def test_gamma_derivatives_follow_the_quantile():
    a = np.repeat([1e-4, 0.3, 1, 4, 6, 9, 40, 500], 4)

    def slopes(a):
        return ft.grad(lambda a: random.loggamma(KEY, a).sum())(a)

    with mpmath.workdps(25):
        wanted = np.array([*map(quantile_slopes, a, random.loggamma(KEY, a).tolist())]).T
    close(ft.jvp(slopes, (a,), (np.ones_like(a),)), tuple(wanted), rtol=1e-9)


def test_derivatives_of_means():
    def means(a):
        gammas = random.gamma(KEY, a * np.array([1, 1e8, 1e15]), (20_000, 3)).mean(0)
        return gammas, random.beta(KEY, a, 3.0, (20_000,)).mean()

    close(ft.jacfwd(means)(2.0), ([1, 1e8, 1e15], 3 / 25), rtol=0.01)


def test_poisson():
    rates = [0.01, 1, 9.99, 10, 14.5, 33, 1e3, 1e6 + 0.5]
    *samples, zero, huge = columns(random.poisson, [*rates, 0, 2.0**61])
    for x, rate in zip(samples, rates):
        assert_fits(x, stats.poisson(rate))
    assert not zero.any()
    assert_fits((huge - 2**61) / 2**30.5, stats.norm())
    assert_fits(huge % 8, stats.randint(0, 8))


def test_binomial():
    cases = [(1, 0.3), (19, 0.5), (20, 0.5), (100, 0.97), (50, 0.7), (10**6, 0.4), (10**15, 2e-14)]
    certain = [(0, 0.5), (7, 0), (7, 1)]
    samples = columns(random.binomial, *zip(*cases, (2**52, 0.5), *certain))
    for x, (n, p) in zip(samples, cases):
        assert_fits(x, stats.binom(n, p) if n < 1e9 else stats.poisson(n * p))
    assert_fits((samples[-4] - 2**51) / 2**25, stats.norm())
    same(samples[-3:], np.repeat([[0], [0], [7]], N, 1))


def test_geometric():
    common, rare, sure = columns(random.geometric, [0.3, 1e-12, 1])
    assert_fits(common, stats.geom(0.3))
    assert_fits(rare * 1e-12, stats.expon())
    assert np.all(sure == 1)


def test_transforms_change_no_sample(run):
    def draw(key, x):
        return random.gamma(key, x), random.poisson(key, x), random.binomial(key, 90, x / 50)

    keys, xs = random.split(KEY, 6), np.geomspace(0.1, 45, 6)
    close(run(ft.vmap(draw))(keys, xs), tuple(map(np.stack, zip(*map(draw, keys, xs)))))


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (ValueError, "but is 0.0", lambda: random.gamma(KEY, 0)),
        (ValueError, "but is nan", lambda: random.gamma(KEY, math.nan)),
        (ValueError, "but is inf", lambda: random.poisson(KEY, math.inf)),
        (ValueError, "does not fit in int8", lambda: random.poisson(KEY, 1e3, dtype="int8")),
        (ValueError, "whole number", lambda: random.binomial(KEY, 2.5, 0.5)),
        (ValueError, "p must", lambda: random.binomial(KEY, 2, -0.1)),
        (ValueError, "p must", lambda: random.geometric(KEY, 0)),
        (ft.ShapeError, "last axis", lambda: random.dirichlet(KEY, 1.0)),
    ],
)
def test_bad_arguments(kind, match, call):
    with refused(kind, match):
        call()


@pytest.mark.parametrize(
    ("draw", "others"), [(random.gamma, ()), (random.poisson, ()), (random.binomial, (3,))]
)
def test_a_bad_parameter_is_blamed_on_its_own_caller(draw, others):
    def innocent():
        return draw(KEY, *others, 0.5)

    def guilty():
        return draw(KEY, *others, -1.0)

    innocent()
    with pytest.raises(ValueError, match="in guilty"):
        guilty()
