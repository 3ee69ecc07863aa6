"""Measure the error of each elementary and special function against mpmath, in ulp.

Usage: python benchmarks/accuracy.py [--points N] [--where] [name ...]

It prints the table of docs/accuracy.md. A wrong infinity, NaN or sign of zero counts as infinite.
"""

import argparse
import functools
import math
from dataclasses import dataclass
from typing import Any

import mpmath as mp
import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.scipy import special

DTYPES = np.float32, np.float64
INF = math.inf


@dataclass(frozen=True)
class Case:
    """A function, its true value, the open interval tried, and points to crowd around."""

    ours: Any
    truth: Any
    low: float = -INF
    high: float = INF
    near: tuple = ()
    second: Any = None  # (generator, x) -> a second operand


def slope(function):
    return ft.grad(lambda x: fnp.sum(function(x)))


def tame(x):
    """Further out the result has overflowed or settled, and mpmath would take long."""
    return mp.mpf(max(-3000, min(x, 3000)))


def erfcx(x):
    if x > 1e9:
        return (1 - 1 / (2 * x * x)) / (x * mp.sqrt(mp.pi))
    x = max(x, -100)
    return mp.exp(mp.fmul(x, x, exact=True)) * mp.erfc(x)


def log_ndtr(x):
    if x > 0:
        return mp.log1p(-mp.ncdf(-tame(x)))
    return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def ndtri(p):
    if abs(p - 0.5) < 0.49:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    tail = min(p, 1 - p)
    x = -mp.sqrt(-2 * mp.log(tail))
    for _ in range(6):  # Newton's method on the logarithm
        below = mp.ncdf(x)
        x -= mp.log(below / tail) * below / mp.npdf(x)
    return x if p < 0.5 else -x


def log_beta(a, b):
    with mp.extraprec(max(0, mp.mag(max(a, b)))):
        return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def bessel(order, scaled, x):
    if scaled and abs(x) > 1e30:
        return mp.sign(x) ** order / mp.sqrt(2 * mp.pi * abs(x))
    return mp.besseli(order, x) * mp.exp(-abs(x)) if scaled else mp.besseli(order, tame(x))


def like_in_size(generator, x):
    return x * generator.normal(size=x.size) * 10 ** generator.normal(0, 2, x.size)


def exponents(generator, x):
    """Those that spread the powers over every binade."""
    reach = 1.2 * math.log(np.finfo(x.dtype).max) * generator.choice([1, 0.03], x.size)
    return generator.uniform(-reach, reach) / np.log(x.astype(float))


TURNS = tuple(n * math.pi / 2 for n in (1, 2, 3, 29, 161, 322, 33215, 9206271, 358682241669))
EXP_ENDS = (-745, -709, -104, -88, 88.7, 89.4, 709.8, 710.5)

ELEMENTARY = {
    "exp": Case(fnp.exp, lambda x: mp.exp(tame(x)), near=EXP_ENDS),
    "exp2": Case(fnp.exp2, lambda x: 2 ** tame(x), near=(-1074, -1022, -149, -126, 128, 1024)),
    "expm1": Case(fnp.expm1, lambda x: mp.expm1(tame(x)), near=EXP_ENDS),
    "log": Case(fnp.log, mp.log, 0, near=(1,)),
    "log2": Case(fnp.log2, lambda x: mp.log(x, 2), 0, near=(1,)),
    "log10": Case(fnp.log10, mp.log10, 0, near=(1,)),
    "log1p": Case(fnp.log1p, mp.log1p, -1, near=(-1,)),
    "sin": Case(fnp.sin, mp.sin, near=TURNS),
    "cos": Case(fnp.cos, mp.cos, near=TURNS),
    "tan": Case(fnp.tan, mp.tan, near=TURNS),
    "arcsin": Case(fnp.arcsin, mp.asin, -1, 1, near=(-1, 0.5, 1)),
    "arccos": Case(fnp.arccos, mp.acos, -1, 1, near=(-1, 0.5, 1)),
    "arctan": Case(fnp.arctan, mp.atan, near=(1,)),
    "arctan2": Case(fnp.arctan2, mp.atan2, second=like_in_size),
    "sinh": Case(fnp.sinh, lambda x: mp.sinh(tame(x)), near=EXP_ENDS),
    "cosh": Case(fnp.cosh, lambda x: mp.cosh(tame(x)), near=EXP_ENDS),
    "tanh": Case(fnp.tanh, lambda x: mp.tanh(tame(x))),
    "slope of tanh": Case(slope(fnp.tanh), lambda x: mp.sech(tame(x)) ** 2, near=(44, 355)),
    "arcsinh": Case(fnp.arcsinh, mp.asinh, near=(2.0**60,)),
    "arccosh": Case(fnp.arccosh, mp.acosh, 1, near=(1, 2.0**60)),
    "arctanh": Case(fnp.arctanh, mp.atanh, -1, 1, near=(-1, 1)),
    "sqrt": Case(fnp.sqrt, mp.sqrt, 0),
    "cbrt": Case(fnp.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "hypot": Case(fnp.hypot, mp.hypot, second=like_in_size),
    "power": Case(fnp.power, mp.power, 0, near=(math.sqrt(0.5), 1, math.sqrt(2)), second=exponents),
    "logaddexp(x, 0)": Case(
        lambda x: fnp.logaddexp(x, 0),
        lambda x: max(x, 0) + mp.log1p(mp.exp(-abs(tame(x)))),
        near=EXP_ENDS,
    ),
    "expit": Case(special.expit, lambda x: 1 / (1 + mp.exp(-tame(x))), near=EXP_ENDS),
    "slope of expit": Case(
        slope(special.expit), lambda x: mp.sech(tame(x) / 2) ** 2 / 4, near=EXP_ENDS
    ),
}
SPECIAL = {
    "logit": Case(special.logit, lambda p: mp.log(p / (1 - p)), 0, 1, near=(0.25, 0.5, 0.75, 1)),
    "erf": Case(special.erf, lambda x: mp.erf(tame(x)), near=(1, 4, 6)),
    "erfc": Case(special.erfc, lambda x: mp.erfc(tame(x)), near=(10, 27)),
    "erfcx": Case(special.erfcx, erfcx, near=(-26.6, -9.4)),
    "erfinv": Case(special.erfinv, mp.erfinv, -1, 1, near=(-1, 0.9966, 1)),
    "ndtr": Case(special.ndtr, lambda x: mp.ncdf(tame(x)), near=(-38, -14)),
    "log_ndtr": Case(special.log_ndtr, log_ndtr, near=(14, 38)),
    "ndtri": Case(special.ndtri, ndtri, 0, 1, near=(0.0017, 0.5, 1)),
    "gamma": Case(special.gamma, lambda x: mp.gamma(min(x, 200)), near=(-2, 35, 171.6)),
    "gammaln, x > 0": Case(special.gammaln, mp.loggamma, 0, near=(0.5, 1, 2, 8)),
    "gammaln, x < 0": Case(
        special.gammaln, lambda x: mp.loggamma(x).real, -(2.0**23), 0, near=(-2.457, -3)
    ),
    "digamma, x > 0": Case(special.digamma, mp.digamma, 0, near=(0.5, 1.4616321449683623, 8)),
    "digamma, x < 0": Case(special.digamma, mp.digamma, -(2.0**23), 0, near=(-0.504, -3)),
    "polygamma(1, x), x > 0": Case(
        functools.partial(special.polygamma, 1), functools.partial(mp.polygamma, 1), 0
    ),
    **{
        f"i{order}{suffix}": Case(
            getattr(special, f"i{order}{suffix}"),
            functools.partial(bessel, order, bool(suffix)),
            near=(8, 10, 21, 91.9, 713.9),
        )
        for order in (0, 1)
        for suffix in ("", "e")
    },
    "betaln": Case(special.betaln, log_beta, 0, 1e30, second=lambda g, x: abs(like_in_size(g, x))),
}
CASES = ELEMENTARY | SPECIAL


@np.errstate(all="ignore")
def operands(case, dtype, count):
    """Points from every binade, from ranges of ordinary sizes, and next to the hard places."""
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    signs = generator.choice([-1, 1], 8 * count)
    groups = [
        signs * 2 ** generator.uniform(info.minexp - info.nmant, info.maxexp, signs.size),
        signs * generator.random(signs.size) * generator.choice([0.3, 1, 4, 12, 800], signs.size),
        generator.uniform(max(case.low, -3), min(case.high, 3), signs.size),
    ]
    if case.near:
        offsets = signs * 2 ** generator.uniform(-info.nmant - 2, -2, signs.size)
        groups.append(generator.choice(case.near, signs.size) * (1 + offsets))

    def inside(x):
        x = x.astype(dtype)
        return x[(x > case.low) & (x < case.high) & (x != 0)]

    ends = np.array([info.smallest_subnormal, info.tiny, info.max])
    groups = [inside(group)[: count // len(groups)] for group in groups]
    x = np.concatenate([inside(np.r_[ends, -ends]), *groups])
    if case.second is None:
        return [x]
    y = case.second(generator, x).astype(dtype)
    return [v[np.isfinite(y) & (y != 0)] for v in (x, y)]


def true_value(case, point):
    try:
        return case.truth(*[mp.mpf(float(v)) for v in point])
    except (ValueError, ZeroDivisionError):  # a pole, where there is no true value
        return None


def ulps(found, truth, dtype):
    info, rounded = np.finfo(dtype), dtype(float(truth))
    if not (np.isfinite(found) and np.isfinite(rounded)):
        return 0 if found == rounded else INF
    if found == 0 and truth != 0 and np.signbit(found) != (truth < 0):
        return INF
    binade = max(mp.frexp(truth)[1] - 1, info.minexp) if truth else info.minexp
    return float(mp.ldexp(abs(float(found) - truth), info.nmant - binade))


@np.errstate(all="ignore")
@mp.workprec(110)
def worst(case, values, results):
    """For each result of a case on some operands: its largest error, and where that is."""
    points = list(zip(*values))
    truths = [true_value(case, point) for point in points]
    return [
        max(
            (ulps(found, truth, values[0].dtype.type), point)
            for found, truth, point in zip(np.asarray(result), truths, points)
            if truth is not None
        )
        for result in results
    ]


def eager_and_compiled(case, dtype, count):
    values = operands(case, dtype, count)
    return worst(case, values, [case.ours(*values), ft.jit(case.ours)(*values)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="functions to measure; by default all")
    parser.add_argument("--points", type=int, default=10_000, help="for each function and dtype")
    parser.add_argument("--where", action="store_true", help="show the worst operands too")
    options = parser.parse_args()
    print("| Function | float32 eager | float32 jit | float64 eager | float64 jit |")
    print("|---|--:|--:|--:|--:|")
    for name, case in CASES.items():
        if options.names and name.split(",")[0] not in options.names:
            continue
        cells = [
            (f"{error:.1f}" if error < 100 else f"{error:.2g}")
            + f" at {', '.join(map(str, point))}" * options.where
            for dtype in DTYPES
            for error, point in eager_and_compiled(case, dtype, options.points)
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
