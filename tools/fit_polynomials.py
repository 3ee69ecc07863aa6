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


def of_root(function):
    return lambda z: function(mp.sqrt(z))


# name: the function, its interval, the weight (None for 1 / function), terms in float32 and 64
FITS = {
    "exp": (lambda r: mp.expm1(r) / r, -HALF_LN2, HALF_LN2, lambda r: r / mp.exp(r), 5, 11),
    "expm1": (
        lambda r: (mp.expm1(r) - r) / r**2,
        *(-HALF_LN2, HALF_LN2, lambda r: r**2 / mp.expm1(r), 5, 10),
    ),
    "log": (of_root(lambda s: (2 * mp.atanh(s) / s - 2) / s**2), 0, 0.02944, lambda z: z / 2, 3, 7),
    "log1p": (lambda e: (mp.log1p(e) - e) / e**2, 0, 1, lambda e: e**2 / mp.log1p(e), 9, 21),
}


def minimax(function, low, high, weight, terms, dtype):
    """Coefficients from the highest power down, and the error once they are rounded."""
    nodes = [(1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * POINTS))) / 2 for i in range(POINTS)]
    xs = [low + (high - low) * node for node in nodes]
    ys = [function(x) for x in xs]
    weights = [abs(weight(x) if weight else 1 / y) for x, y in zip(xs, ys)]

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
    for name, (*problem, single, double) in FITS.items():
        for bits, terms, dtype in ((32, single, np.float32), (64, double, np.float64)):
            if terms:
                fit, error = minimax(*problem, terms, dtype)
                lines.append(f'    ("{name}", {bits}): (  # error {float(error):.1e}')
                text = textwrap.fill(", ".join(map(str, fit)) + ",", 92, break_on_hyphens=False)
                lines += [textwrap.indent(text, " " * 8), "    ),"]
    TABLE.write_text("\n".join([*lines, "}  # fmt: skip", ""]))


if __name__ == "__main__":
    main()
