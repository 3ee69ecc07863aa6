"""Distributions of one whole number."""

from math import inf

from funtensor.core.array import Array
from funtensor.numpy.elementwise import expm1, floor, log, log1p
from funtensor.scipy.special.functions import betainc, betaln, gammaincc, gammaln, xlog1py, xlogy
from funtensor.scipy.stats.families import Discrete

__all__ = ["bernoulli", "betabinom", "binom", "geom", "nbinom", "poisson"]


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _is_count(n: Array) -> Array:
    return (n >= 0) & (n == floor(n))


def _log_choose(n: Array, k: Array) -> Array:
    return -log1p(n) - betaln(n - k + 1, k + 1)


def _log_sequence(successes: Array, failures: Array, p: Array) -> Array:
    return xlogy(successes, p) + xlog1py(failures, -p)


bernoulli = Discrete(
    "bernoulli",
    "p",
    (0, 1),
    lambda k, p: _log_sequence(k, 1 - k, p),
    _is_probability,
    cdf=lambda k, p: 1 - p,
)
binom = Discrete(
    "binom",
    "n p",
    lambda n, p: (0, n),
    lambda k, n, p: _log_choose(n, k) + _log_sequence(k, n - k, p),
    lambda n, p: _is_count(n) & _is_probability(p),
    cdf=lambda k, n, p: betainc(n - k, k + 1, 1 - p),
)
betabinom = Discrete(
    "betabinom",
    "n a b",
    lambda n, a, b: (0, n),
    lambda k, n, a, b: _log_choose(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
    lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
)
nbinom = Discrete(
    "nbinom",
    "n p",
    (0, inf),
    lambda k, n, p: _log_sequence(n, k, p) - log(n + k) - betaln(n, k + 1),
    lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    cdf=lambda k, n, p: betainc(n, k + 1, p),
)
geom = Discrete(
    "geom",
    "p",
    (1, inf),
    lambda k, p: xlog1py(k - 1, -p) + log(p),
    lambda p: (p > 0) & (p <= 1),
    cdf=lambda k, p: -expm1(k * log1p(-p)),
)
poisson = Discrete(
    "poisson",
    "mu",
    (0, inf),
    lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
    lambda mu: mu >= 0,
    cdf=lambda k, mu: gammaincc(k + 1, mu),
)
