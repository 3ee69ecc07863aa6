"""The special functions that work element by element."""

import functools
import math
from collections.abc import Callable
from typing import Any

from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.core.errors import located
from funtensor.numpy import elementwise as ew
from funtensor.numpy.arguments import doubled, integer, narrowed, widened
from funtensor.numpy.creation import arange
from funtensor.numpy.elementwise import Unary, named, where
from funtensor.numpy.promotion import align
from funtensor.primitives import elementary, incomplete_gamma, special
from funtensor.primitives.bessel import bessel
from funtensor.primitives.elementwise import converted, scale
from funtensor.scipy.formulas import formula, reals
from funtensor.scipy.special import sums

__all__ = ["beta", "betainc", "betaln", "digamma", "entr", "erf", "erfc", "erfcinv", "erfcx"]
__all__ += ["erfinv", "expit", "factorial", "gamma", "gammainc", "gammaincc", "gammaln"]
__all__ += ["gammasgn", "kl_div", "log_expit", "log_ndtr", "log_softmax", "logit", "multigammaln"]
__all__ += ["ndtr", "ndtri", "polygamma", "psi", "rel_entr", "softmax", "xlog1py", "xlogy"]
__all__ += ["i0", "i0e", "i1", "i1e"]


def _unary(name: str, primitive: Callable[..., Array], doc: str) -> Unary:
    def function(x: ArrayLike, /) -> Array:
        return primitive(*reals(name, x))

    return named(function, name, doc)


erf = _unary("erf", special.erf, "The error function.")
erfc = _unary("erfc", special.erfc, "1 - erf(x), accurate for large x.")
erfcx = _unary("erfcx", special.erfcx, "exp(x**2) * erfc(x), which does not underflow.")
erfinv = _unary("erfinv", special.erf_inv, "The inverse of `erf`.")
ndtr = _unary("ndtr", special.ndtr, "The probability that a standard normal number is below x.")
log_ndtr = _unary("log_ndtr", special.log_ndtr, "log(ndtr(x)), accurate in both tails.")
ndtri = _unary("ndtri", special.ndtri, "The inverse of `ndtr`.")
expit = _unary("expit", elementary.logistic, "The logistic function, 1 / (1 + exp(-x)).")
gamma = _unary("gamma", special.gamma, "The gamma function.")
gammaln = _unary("gammaln", special.gammaln, "log(abs(gamma(x))).")
digamma = psi = _unary("digamma", special.digamma, "The derivative of `gammaln`.")


def _bessel(name: str, order: int, scaled: bool, doc: str) -> Unary:
    return _unary(name, functools.partial(bessel, order=order, count=0, scaled=scaled), doc)


i0 = _bessel("i0", 0, False, "The modified Bessel function of the first kind, of order 0.")
i1 = _bessel("i1", 1, False, "The modified Bessel function of the first kind, of order 1.")
i0e = _bessel("i0e", 0, True, "exp(-abs(x)) * i0(x), which does not overflow.")
i1e = _bessel("i1e", 1, True, "exp(-abs(x)) * i1(x), which does not overflow.")


@formula
def erfcinv(x: Any) -> Array:
    """The inverse of `erfc`."""
    return special.ndtri(0.5 * x) * -math.sqrt(0.5)


@formula
def log_expit(x: Any) -> Array:
    """log(expit(x)), accurate in both tails."""
    return -ew.logaddexp(-x, 0)


@formula
def logit(x: Any) -> Array:
    """log(x / (1 - x)), the inverse of `expit`."""
    # Near a half the quotient is near 1, where the logarithm would magnify its rounding.
    return where(abs(x - 0.5) < 0.25, 2 * ew.arctanh(2 * x - 1), ew.log(x) - ew.log1p(-x))


def _unless_zero(x: Array, y: Array, logarithm: Array) -> Array:
    # `scale` keeps the derivative in x, which a plain zero would lose.
    return where((x == 0) & (y == y), scale(*align("xlogy", (x, logarithm))), x * logarithm)


@formula
def xlogy(x: Any, y: Any) -> Array:
    """x * log(y), and 0 where x is 0 unless y is NaN.

    >>> xlogy(0.0, 0.0).item() == 0
    True
    """
    return _unless_zero(x, y, ew.log(y))


@formula
def xlog1py(x: Any, y: Any) -> Array:
    """x * log1p(y), and 0 where x is 0 unless y is NaN."""
    return _unless_zero(x, y, ew.log1p(y))


@formula
def entr(x: Any) -> Array:
    """-x * log(x), which is 0 at 0 and -inf below."""
    return where(x < 0, -math.inf, -xlogy(x, x))


@formula
def rel_entr(p: Any, q: Any) -> Array:
    """p * log(p / q), which is 0 where p is 0, and inf where p or q is negative."""
    ratio = p / q
    apart = where((ratio > 1e-30) & (ratio < 1e30), ew.log(ratio), ew.log(p) - ew.log(q))
    logarithm = where((ratio > 0.5) & (ratio < 2), ew.log1p((p - q) / q), apart)
    is_outside = ((p < 0) | (q < 0) | ((p > 0) & (q == 0))) & (p == p) & (q == q)
    return where(is_outside, math.inf, _unless_zero(p, q, logarithm))


@formula
def kl_div(p: Any, q: Any) -> Array:
    """rel_entr(p, q) - p + q."""
    return rel_entr(p, q) + where((p < 0) | (q < 0), 0, q - p)


@formula
def gammasgn(x: Any) -> Array:
    """The sign of gamma(x), and NaN at a negative whole number."""
    below = ew.floor(x)
    negative = where(x == below, math.nan, 1 - 2 * (below - 2 * ew.floor(0.5 * below)))
    return where(x >= 0, ew.copysign(1, x), negative)


def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """gamma(n + 1) as a float, and 0 for a negative n. `exact` is not supported."""
    if exact:
        raise located(NotImplementedError, "factorial: exact=True is not supported")
    (x,) = reals("factorial", n)
    return where(x < 0, 0, narrowed(special.gamma(widened(x) + 1), x))


@formula
def polygamma(n: Any, x: Any) -> Array:
    """The nth derivative of `digamma`. It is NaN unless n is a whole number of 0 or more."""
    return special.polygamma(*align("polygamma", (n, x)))


def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function. It is NaN unless a > (d - 1) / 2."""
    (x,), size = reals("multigammaln", a), integer("multigammaln", "d", d)
    if size < 1:
        raise located(ValueError, f"multigammaln: d must be at least 1, not {size}")
    wide = widened(x)
    terms = special.gammaln(wide[..., None] - 0.5 * arange(size, dtype=wide.dtype))
    total = terms.sum(-1) + size * (size - 1) / 4 * math.log(math.pi)
    return converted(where(wide > (size - 1) / 2, total, math.nan), x.dtype, x.type.weak)


@formula
def betaln(a: Any, b: Any) -> Array:
    """log(abs(beta(a, b))), accurate when one argument is far larger than the other."""
    result = special.log_beta(*align("betaln", (doubled(a), doubled(b))))  # its terms cancel
    return converted(result, a.dtype, result.type.weak)


@formula
def beta(a: Any, b: Any) -> Array:
    """gamma(a) * gamma(b) / gamma(a + b)."""
    size = ew.exp(betaln(a, b))
    sign = gammasgn(a) * gammasgn(b) * gammasgn(a + b)
    return where((size == 0) | (size == math.inf), size, sign * size)


@formula
def gammainc(a: Any, x: Any) -> Array:
    """The regularised lower incomplete gamma function."""
    return incomplete_gamma.gammainc(*align("gammainc", (a, x)))


@formula
def gammaincc(a: Any, x: Any) -> Array:
    """1 - gammainc(a, x), accurate for large x."""
    return incomplete_gamma.gammaincc(*align("gammaincc", (a, x)))


@formula
def betainc(a: Any, b: Any, x: Any) -> Array:
    """The regularised incomplete beta function. It has a derivative in x alone."""
    return special.betainc(*align("betainc", (a, b, x)))


def softmax(x: ArrayLike, axis: Axes = None) -> Array:
    """exp(x) over its sum along some axes, by default all of them."""
    return sums.softmax(x, axis)


def log_softmax(x: ArrayLike, axis: Axes = None) -> Array:
    """The logarithm of `softmax`, without its underflow."""
    return sums.log_softmax(x, axis)
