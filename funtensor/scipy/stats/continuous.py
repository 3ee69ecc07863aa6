"""Distributions of one real variable, each in its standard form."""

import math
from math import inf, pi
from typing import Any

from funtensor.core.array import Array
from funtensor.numpy.elementwise import arctan2, exp, expm1, log, log1p, sqrt, tan, where
from funtensor.primitives.elementwise import like
from funtensor.primitives.special import log_rising
from funtensor.scipy.special.functions import (
    betainc,
    betaln,
    erf,
    erfinv,
    expit,
    gammainc,
    gammaincc,
    gammaln,
    log_expit,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    xlog1py,
    xlogy,
)
from funtensor.scipy.stats.families import Continuous, Formula

__all__ = ["beta", "cauchy", "chi2", "expon", "gamma", "gennorm", "gumbel_l", "gumbel_r"]
__all__ += [
    "halfcauchy",
    "halfnorm",
    "invgamma",
    "laplace",
    "logistic",
    "lognorm",
    "norm",
    "pareto",
]
__all__ += ["t", "truncnorm", "uniform", "weibull_min"]

_LINE, _HALF_LINE = (-inf, inf), (0, inf)
_LOG_2 = math.log(2)


def _symmetric(**formulas: Formula) -> dict[str, Any]:
    """Adds the upper tail's formulas, for a density that is even."""
    mirrored = {
        name.replace("cdf", "sf"): lambda z, *shapes, f=f: f(-z, *shapes)
        for name, f in formulas.items()
        if name != "ppf"
    }
    if "ppf" in formulas:
        mirrored["isf"] = lambda *operands: -formulas["ppf"](*operands)
    return formulas | mirrored


def _log_one_minus_exp(x: Array) -> Array:
    return where(x > -_LOG_2, log(-expm1(x)), log1p(-exp(x)))


def _by_log_sf(logsf: Formula, inverse: Formula) -> dict[str, Any]:
    """Every tail formula, from the logarithm of the upper tail and the inverse of that."""
    return {
        "logsf": logsf,
        "sf": lambda *operands: exp(logsf(*operands)),
        "cdf": lambda *operands: -expm1(logsf(*operands)),
        "logcdf": lambda *operands: _log_one_minus_exp(logsf(*operands)),
        "ppf": lambda q, *shapes: inverse(log1p(-q), *shapes),
        "isf": lambda q, *shapes: inverse(log(q), *shapes),
    }


def _log_normal(z: Array) -> Array:
    return -0.5 * z * z - math.log(2 * pi) / 2


def _log1p_square(z: Array) -> Array:
    return where(abs(z) < 1e9, log1p(z * z), 2 * log(abs(z)))


norm = Continuous(
    "norm", "", _LINE, _log_normal, **_symmetric(cdf=ndtr, logcdf=log_ndtr, ppf=ndtri)
)
halfnorm = Continuous(
    "halfnorm",
    "",
    _HALF_LINE,
    lambda z: _log_normal(z) + _LOG_2,
    cdf=lambda z: erf(z * math.sqrt(0.5)),
    sf=lambda z: 2 * ndtr(-z),
    logsf=lambda z: where(z < 1, log1p(-erf(z * math.sqrt(0.5))), log_ndtr(-z) + _LOG_2),
    ppf=lambda q: math.sqrt(2) * erfinv(q),
    isf=lambda q: -ndtri(0.5 * q),
)
lognorm = Continuous(
    "lognorm",
    "s",
    _HALF_LINE,
    lambda z, s: where(z == 0, -inf, _log_normal(log(z) / s) - log(z) - log(s)),
    cdf=lambda z, s: ndtr(log(z) / s),
    sf=lambda z, s: ndtr(-log(z) / s),
    logcdf=lambda z, s: log_ndtr(log(z) / s),
    logsf=lambda z, s: log_ndtr(-log(z) / s),
    ppf=lambda q, s: exp(s * ndtri(q)),
    isf=lambda q, s: exp(-s * ndtri(q)),
)


def _log_normal_mass(low: Array, high: Array) -> Array:
    """Taken in the lower tail, where `log_ndtr` tells the two ends apart."""
    low, high = where(low > 0, -high, low), where(low > 0, -low, high)
    return log_ndtr(high) + _log_one_minus_exp(log_ndtr(low) - log_ndtr(high))


truncnorm = Continuous(
    "truncnorm",
    "a b",
    lambda a, b: (a, b),
    lambda z, a, b: _log_normal(z) - _log_normal_mass(a, b),
    lambda a, b: a < b,
    logcdf=lambda z, a, b: _log_normal_mass(a, z) - _log_normal_mass(a, b),
    logsf=lambda z, a, b: _log_normal_mass(z, b) - _log_normal_mass(a, b),
    cdf=lambda z, a, b: exp(_log_normal_mass(a, z) - _log_normal_mass(a, b)),
    sf=lambda z, a, b: exp(_log_normal_mass(z, b) - _log_normal_mass(a, b)),
)
gennorm = Continuous(
    "gennorm",
    "beta",
    _LINE,
    lambda z, beta: log(0.5 * beta) - gammaln(1 / beta) - abs(z) ** beta,
    **_symmetric(cdf=lambda z, beta: _from_tail(z, 0.5 * gammaincc(1 / beta, abs(z) ** beta))),
)


def _from_tail(z: Array, beyond: Array) -> Array:
    """The cdf of an even density, from the probability beyond z on its own side."""
    return where(z >= 0, 1 - beyond, beyond)


def _log_student(z: Array, df: Array) -> Array:
    peak = log_rising(0.5 * df, like(df, 0.5)) - 0.5 * log(pi * df)
    return where(df == inf, _log_normal(z), peak - 0.5 * (df + 1) * _log1p_square(z / sqrt(df)))


t = Continuous("t", "df", _LINE, _log_student)


def _cauchy_ppf(q: Array) -> Array:
    tails = where(q < 0.5, -1 / tan(pi * q), 1 / tan(pi * (1 - q)))
    return where(abs(q - 0.5) < 0.25, tan(pi * (q - 0.5)), tails)


cauchy = Continuous(
    "cauchy",
    "",
    _LINE,
    lambda z: -math.log(pi) - _log1p_square(z),
    **_symmetric(cdf=lambda z: arctan2(1, -z) / pi, ppf=_cauchy_ppf),
)
halfcauchy = Continuous(
    "halfcauchy",
    "",
    _HALF_LINE,
    lambda z: math.log(2 / pi) - _log1p_square(z),
    cdf=lambda z: arctan2(z, 1) * (2 / pi),
    sf=lambda z: arctan2(1, z) * (2 / pi),
)
laplace = Continuous(
    "laplace",
    "",
    _LINE,
    lambda z: -abs(z) - _LOG_2,
    **_symmetric(
        cdf=lambda z: _from_tail(z, 0.5 * exp(-abs(z))),
        logcdf=lambda z: where(z > 0, log1p(-0.5 * exp(-z)), z - _LOG_2),
        ppf=lambda q: where(q > 0.5, -log(2 * (1 - q)), log(2 * q)),
    ),
)
logistic = Continuous(
    "logistic",
    "",
    _LINE,
    lambda z: log_expit(z) + log_expit(-z),
    **_symmetric(cdf=expit, logcdf=log_expit, ppf=logit),
)
uniform = Continuous(
    "uniform",
    "",
    (0, 1),
    lambda z: like(z, 0),
    cdf=lambda z: z,
    sf=lambda z: 1 - z,
    ppf=lambda q: q,
    isf=lambda q: 1 - q,
)
expon = Continuous("expon", "", _HALF_LINE, lambda z: -z, **_by_log_sf(lambda z: -z, lambda v: -v))
pareto = Continuous(
    "pareto",
    "b",
    (1, inf),
    lambda z, b: log(b) - (b + 1) * log(z),
    **_by_log_sf(lambda z, b: -b * log(z), lambda v, b: exp(-v / b)),
)
weibull_min = Continuous(
    "weibull_min",
    "c",
    _HALF_LINE,
    lambda z, c: log(c) + xlogy(c - 1, z) - z**c,
    **_by_log_sf(lambda z, c: -(z**c), lambda v, c: (-v) ** (1 / c)),
)
_GUMBEL = _by_log_sf(lambda z: -exp(z), lambda v: log(-v))
gumbel_l = Continuous("gumbel_l", "", _LINE, lambda z: z - exp(z), **_GUMBEL)
gumbel_r = Continuous(
    "gumbel_r",
    "",
    _LINE,
    lambda z: -z - exp(-z),
    cdf=lambda z: _GUMBEL["sf"](-z),
    sf=lambda z: _GUMBEL["cdf"](-z),
    logcdf=lambda z: -exp(-z),
    ppf=lambda q: -_GUMBEL["isf"](q),
    isf=lambda q: -_GUMBEL["ppf"](q),
)


def _log_gamma(z: Array, a: Array) -> Array:
    return xlogy(a - 1, z) - z - gammaln(a)


gamma = Continuous(
    "gamma",
    "a",
    _HALF_LINE,
    _log_gamma,
    cdf=lambda z, a: gammainc(a, z),
    sf=lambda z, a: gammaincc(a, z),
)
chi2 = Continuous(
    "chi2",
    "df",
    _HALF_LINE,
    lambda z, df: _log_gamma(0.5 * z, 0.5 * df) - _LOG_2,
    cdf=lambda z, df: gammainc(0.5 * df, 0.5 * z),
    sf=lambda z, df: gammaincc(0.5 * df, 0.5 * z),
)
invgamma = Continuous(
    "invgamma",
    "a",
    _HALF_LINE,
    lambda z, a: where(z == 0, -inf, -(a + 1) * log(z) - 1 / z - gammaln(a)),
    cdf=lambda z, a: gammaincc(a, 1 / z),
    sf=lambda z, a: gammainc(a, 1 / z),
)
beta = Continuous(
    "beta",
    "a b",
    (0, 1),
    lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b),
    cdf=lambda z, a, b: betainc(a, b, z),
    sf=lambda z, a, b: where(betainc(a, b, z) < 0.5, 1 - betainc(a, b, z), betainc(b, a, 1 - z)),
)
