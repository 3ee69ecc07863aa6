"""Continuous samplers against SciPy's distributions."""

import math

import mpmath
import numpy as np
import pytest
from scipy import stats

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import random
from funtensor.random.continuous import Quantile
from tests.helpers import close, refused, same
from tests.random.fit import KEY, N, assert_fits

SAMPLERS = [
    (random.uniform, {"minval": -2, "maxval": 5}, stats.uniform(-2, 7)),
    (random.normal, {}, stats.norm()),
    (random.lognormal, {"sigma": 2}, stats.lognorm(2)),
    (random.exponential, {}, stats.expon()),
    (random.gumbel, {}, stats.gumbel_r()),
    (random.laplace, {}, stats.laplace()),
    (random.logistic, {}, stats.logistic()),
    (random.cauchy, {}, stats.cauchy()),
    (random.truncated_normal, {"lower": -2, "upper": 1}, stats.truncnorm(-2, 1)),
    (random.rayleigh, {"scale": 2}, stats.rayleigh(0, 2)),
    (random.weibull_min, {"scale": 2, "concentration": 3}, stats.weibull_min(3, 0, 2)),
    (random.pareto, {"b": 3}, stats.pareto(3)),
    (random.triangular, {"left": -1, "mode": 0, "right": 3}, stats.triang(0.25, -1, 4)),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fit(run, dtype):
    def draw(key):
        return [f(key, shape=(N,), dtype=dtype, **options) for f, options, _ in SAMPLERS]

    for samples, (*_, distribution) in zip(run(draw)(KEY), SAMPLERS):
        assert samples.dtype == dtype
        assert_fits(samples, distribution)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_halves_stay_in_the_support(dtype):
    for sampler, options, distribution in SAMPLERS[:7]:
        samples = sampler(KEY, shape=(20_000,), dtype=dtype, **options)
        low, high = distribution.support()
        assert samples.dtype == dtype
        assert fnp.all((samples >= low) & (samples < high))


def test_maxwell():
    assert_fits(random.maxwell(KEY, (N,)), stats.maxwell())


def test_vmap_is_a_loop():
    def draw(key):
        return [sampler(key, shape=(2,), **options) for sampler, options, _ in SAMPLERS]

    keys = random.split(KEY, 3)
    close(ft.vmap(draw)(keys), [np.stack(column) for column in zip(*map(draw, keys))])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_extreme_words_resolve_both_tails(dtype):
    top = 2**64 - 1 if dtype == "float64" else 2**32 - 1
    u = Quantile.of(fnp.asarray([0, top], "uint64"), np.dtype(dtype))
    close(u.log(), [-65 * math.log(2), -(2.0**-65)], rtol=1e-6)


def test_uniform_never_reaches_maxval():
    assert random.uniform(KEY, (1000,), "float32", 2.0**23, 2.0**23 + 2).max() == 2**23 + 1
    assert random.uniform(KEY, (), minval=3, maxval=3) == 3
    slope = ft.grad(lambda high: random.uniform(KEY, (), maxval=high))(2.0)
    close(slope, random.uniform(KEY))


def test_complex_normal():
    z = random.normal(KEY, (N,), "complex64")
    assert_fits(z.real, stats.norm(0, 0.5**0.5))
    assert_fits(abs(z) ** 2, stats.expon())


def test_truncated_normal_anywhere(run):
    inf = math.inf
    ordinary = [(-inf, inf), (-1, 4), (5, 6), (6.3, inf), (-inf, -40), (300, 300.01), (0, 2e-4)]
    bounds = np.array([*ordinary, (1e5, inf), (-inf, -9e3), (-1e-30, 1e-30), (1e200, inf)])
    draw = run(lambda key, b: random.truncated_normal(key, b[:, 0], b[:, 1], (20_000, len(b))))
    x = np.asarray(draw(KEY, bounds))
    assert np.all((x > bounds[:, 0]) & (x < bounds[:, 1]))
    for samples, interval in zip(x.T, ordinary):
        assert_fits(samples, stats.truncnorm(*interval))
    assert_fits((x[:, -4] - 1e5) * 1e5, stats.expon())
    assert_fits((x[:, -3] + 9e3) * -9e3, stats.expon())
    assert_fits(x[:, -2] * 1e30, stats.uniform(-1, 2))


@pytest.mark.parametrize("bounds", [(-1.0, 2.0), (8.0, 8.5), (-math.inf, -30.0), (2e4, math.inf)])
def test_truncated_normal_derivatives(bounds):
    def draw(bounds):
        return random.truncated_normal(KEY, bounds[0], bounds[1], (5,))

    x, slopes = draw(np.array(bounds)), ft.jacrev(draw)(np.array(bounds))
    u = np.asarray(random.uniform(KEY, (5,)))
    with mpmath.workdps(30):
        densities = [[float(mpmath.npdf(b) / mpmath.npdf(v)) for b in bounds] for v in x.tolist()]
    close(slopes, np.stack([1 - u, u], 1) * densities, rtol=1e-7)


@pytest.mark.parametrize("method", ["cholesky", "eigh"])
def test_multivariate_normal(method):
    mean, cov = np.array([1.0, -2, 0]), np.array([[2, 0.9, 0], [0.9, 1, -0.5], [0, -0.5, 3]])
    x = np.asarray(random.multivariate_normal(KEY, mean, cov, (N,), method=method)) - mean
    assert_fits(np.sum(x * np.linalg.solve(cov, x.T).T, 1), stats.chi2(3))
    close(np.cov(x.T), cov, atol=0.04)

    def scaled(s):
        return random.multivariate_normal(KEY, 0 * mean, s**2 * cov, method=method)

    close(ft.jacrev(scaled)(2.0), scaled(1.0))


def test_singular_and_batched_covariances():
    x = random.multivariate_normal(KEY, np.zeros((4, 1, 2)), np.ones((3, 2, 2)), method="svd")
    assert x.shape == (4, 3, 2)
    close(x[..., 0], x[..., 1], atol=1e-7)


def test_orthogonal():
    q = random.orthogonal(KEY, 2, (3000,), m=3)
    close(q @ q.mT, np.broadcast_to(np.eye(2), (3000, 2, 2)), atol=1e-14)
    assert_fits(q[:, 0, 0], stats.uniform(-1, 2))  # a coordinate of a point on the sphere


def test_empty_shapes():
    for sampler, options, _ in SAMPLERS:
        same(sampler(KEY, shape=(0, 2), **options), np.zeros((0, 2)))


def correlated(cov, **options):
    return lambda: random.multivariate_normal(KEY, np.zeros(2), np.array(cov), **options)


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (ValueError, "minval 2.0 up to maxval 1.0", lambda: random.uniform(KEY, minval=2.0)),
        (ValueError, "finite", lambda: random.uniform(KEY, maxval=math.inf)),
        (ft.ShapeError, "exceed", lambda: random.uniform(KEY, (1,), maxval=np.ones(3))),
        (TypeError, "floats", lambda: random.normal(KEY, (), int)),
        (TypeError, "real", lambda: random.lognormal(KEY, 1j)),
        (ValueError, "sigma", lambda: random.lognormal(KEY, -1)),
        (ValueError, "below upper", lambda: random.truncated_normal(KEY, 1, 1)),
        (ValueError, "below upper", lambda: ft.jit(random.truncated_normal)(KEY, math.nan, 1)),
        (ValueError, "symmetric", correlated([[1, 0.5], [0, 1]])),
        (ValueError, "positive definite", correlated([[1, 2], [2, 1]])),
        (ValueError, "negative eigenvalue", correlated([[1, 2], [2, 1]], method="eigh")),
        (ValueError, "method", correlated(np.eye(2), method="qr")),
        (ft.ShapeError, "does not fit", correlated(np.eye(3))),
    ],
)
def test_bad_arguments(kind, match, call):
    with refused(kind, match):
        call()
