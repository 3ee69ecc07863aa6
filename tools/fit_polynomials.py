"""Fit the polynomials of the scalar rules, and write them as a table.

Usage: python tools/fit_polynomials.py

Each is the minimax polynomial of its length on a grid, found by Remez's exchange. The weight
turns its error into the relative error of the function that it is part of.
"""

import itertools
import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 60
TABLE = Path(__file__).parents[1] / "funtensor/primitives/approximations/coefficients.py"
POINTS = 400
HALF_LN2 = 0.3467  # a little over, since the reduction rounds
QUARTER_TURN = 0.797  # likewise over pi / 4
LOG_RATIO = 0.02944  # the largest s**2, for s = (m - 1) / (m + 1) and m within sqrt(2) of 1


def past_linear(function):
    """P of function(x) = x + x**3 P(x**2), and its weight."""
    return (
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def past_first(function):
    """P of function(x) = x + x**2 P(x), and its weight."""
    return lambda x: (function(x) - x) / x**2, lambda x: x**2 / function(x)


def relative(function):
    return function, lambda x: 1 / function(x)


def log_tail(z):
    """P of log((1 + s) / (1 - s)) = 2 s + s**3 P(s**2)."""
    return 2 * past_linear(mp.atanh)[0](z)


def erfcx_bump(t):
    """P of erfcx(x) (1 + 2 x) = 1 + v P(v - 1/2), for v = x / (x + 3)."""
    x = 3 * (t + 0.5) / (0.5 - t)
    return (mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x) - 1) / (t + 0.5)


def erf_inv_ratio(w):
    """erf_inv(x) / x, for w = -log(1 - x**2)."""
    x = mp.sqrt(-mp.expm1(-w))
    if w < 40:
        return mp.erfinv(x) / x
    return mp.findroot(lambda y: mp.log(mp.erfc(y) * (1 + x)) + w, mp.sqrt(w)) / x


def erf_inv_tail(centre):
    """That ratio over sqrt(w), in w**(-1/4) less a centre."""
    return relative(lambda t: erf_inv_ratio((t + centre) ** -4) * (t + centre) ** 2)


def by_log_of_half(function):
    return relative(lambda u: function(2 * mp.exp(u)))


def stirling(z):
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_tail(z):
    return (mp.digamma(1 / mp.sqrt(z)) + mp.log(z) / 2 + mp.sqrt(z) / 2) / z


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)

# name: ((function, weight), interval, terms in float32 and in float64)
FITS = {
    "exp": ((lambda r: mp.expm1(r) / r, lambda r: r / mp.exp(r)), (-HALF_LN2, HALF_LN2), (5, 11)),
    "expm1": (past_first(mp.expm1), (-HALF_LN2, HALF_LN2), (5, 10)),
    "log": ((log_tail, lambda z: z / 2), (0, LOG_RATIO), (3, 7)),
    "long log": (
        (lambda z: (log_tail(z) - mp.mpf(2) / 3) / z, lambda z: z * z / 2),
        (0, LOG_RATIO),
        (3, 7),
    ),
    "log1p": (past_first(mp.log1p), (0, 1), (9, 0)),
    "sin": (past_linear(mp.sin), (0, QUARTER_TURN**2), (3, 6)),
    "cos": ((lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z), (0, QUARTER_TURN**2), (4, 7)),
    "arcsin": (past_linear(mp.asin), (0, 0.25), (5, 12)),
    "arctan": (past_linear(mp.atan), (0, 1), (8, 20)),
    "erf": (
        (lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1),
        (0, 1),
        (6, 12),
    ),
    "erfc to 4": ((lambda t: mp.erfc(t + 2.5), lambda t: 1), (-1.5, 1.5), (14, 0)),
    "erfc to 6": ((lambda t: mp.erfc(t + 3.5), lambda t: 1), (-2.5, 2.5), (0, 35)),
    "erfcx": ((erfcx_bump, lambda t: t + 0.5), (-0.5, 0.5), (11, 24)),
    "erf_inv": (relative(lambda t: erf_inv_ratio(t + 2.5)), (-2.5, 2.5), (11, 22)),
    "erf_inv tail": (erf_inv_tail(0.53125), (-0.1259, 0.1376), (11, 28)),
    "erf_inv far tail": (erf_inv_tail(0.3125), (-0.1212, 0.0931), (7, 20)),
    "gammaln small": ((lambda x: mp.loggamma(1 + x) / x, lambda x: 2 * x), (0, 0.5), (7, 16)),
    "gammaln": (
        by_log_of_half(lambda x: mp.loggamma(x) / ((x - 1) * (x - 2))),
        (-1.387, 1.387),
        (10, 23),
    ),
    "gammaln large": ((stirling, lambda z: mp.sqrt(z) / 8), (0, 1 / 64), (2, 5)),
    "digamma small": ((lambda x: mp.digamma(1 + x), lambda x: x), (0, 0.5), (7, 17)),
    "digamma": (
        by_log_of_half(lambda x: mp.digamma(x) / (x - DIGAMMA_ROOT)),
        (-1.387, 1.387),
        (11, 24),
    ),
    "digamma large": ((digamma_tail, lambda z: z / 2), (0, 1 / 64), (2, 6)),
}


def minimax(function, weight, low, high, terms, dtype):
    """Coefficients from the highest power down, and the error once they are rounded."""
    nodes = [(1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * POINTS))) / 2 for i in range(POINTS)]
    xs = [low + (high - low) * node for node in nodes]
    ys = [function(x) for x in xs]
    weights = [abs(mp.mpf(weight(x))) for x in xs]

    def errors(coefficients):
        values = np.polyval(np.array(coefficients, object), np.array(xs, object))
        return [w * (value - y) for value, y, w in zip(values, ys, weights)]

    chosen = [round((i + 0.4) * POINTS / (terms + 1)) for i in range(terms + 1)]
    for _ in range(8):
        rows = [
            [xs[i] ** k for k in reversed(range(terms))] + [(-1) ** turn / weights[i]]
            for turn, i in enumerate(chosen)
        ]
        *fit, _level = mp.lu_solve(rows, [ys[i] for i in chosen])
        error = errors(fit)
        runs = itertools.groupby(range(POINTS), lambda i, error=error: error[i] > 0)
        chosen = [max(run, key=lambda i, error=error: abs(error[i])) for _, run in runs]
        while len(chosen) > terms + 1:
            chosen.pop(0 if abs(error[chosen[0]]) < abs(error[chosen[-1]]) else -1)
    rounded = [dtype(float(c)) for c in fit]
    return rounded, max(map(abs, errors([float(c) for c in rounded])))


def main():
    lines = [
        '"""Polynomials, from the highest power down. tools/fit_polynomials.py writes this."""',
        "",
        "COEFFICIENTS: dict[tuple[str, int], tuple[float, ...]] = {  # by name and float width",
    ]
    for name, (target, interval, (single, double)) in FITS.items():
        for bits, terms, dtype in ((32, single, np.float32), (64, double, np.float64)):
            if terms:
                fit, error = minimax(*target, *interval, terms, dtype)
                lines.append(f'    ("{name}", {bits}): (  # error {float(error):.1e}')
                text = textwrap.fill(", ".join(map(str, fit)) + ",", 92, break_on_hyphens=False)
                lines += [textwrap.indent(text, " " * 8), "    ),"]
    TABLE.write_text("\n".join([*lines, "}  # fmt: skip", ""]))


if __name__ == "__main__":
    main()
