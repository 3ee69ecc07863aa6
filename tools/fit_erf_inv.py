"""Fit the polynomials of funtensor/primitives/erf_inv.py, and print them as its table.

With w = -log(1 - x*x), erf_inv(x) / x is smooth in w for the bulk of (-1, 1), and nearly linear
in sqrt(w) for the tails. Each piece interpolates it at Chebyshev nodes.
"""

import mpmath as mp

mp.mp.dps = 60
BULK = 5  # the w at which the tails begin
FORMATS = {"float32": (24, 10, 9), "float64": (53, 22, 33)}  # precision; terms in bulk and tails


def ratio(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def piece(function, low, high, terms):
    centre = float(mp.nint(8 * (low + high)) / 16)
    fit, error = mp.chebyfit(
        lambda t: function(t + centre), [low - centre, high - centre], terms, error=True
    )
    return f"({centre}, {tuple(map(float, fit))}),  # error {float(error):.1e}"


for name, (precision, bulk_terms, tail_terms) in FORMATS.items():
    last = mp.sqrt((precision - 1) * mp.log(2))  # at the largest float below 1
    print(f"dtypes.{name}: (")
    print("   ", piece(lambda w: ratio(max(w, mp.mpf(10) ** -40)), 0, BULK, bulk_terms))
    print("   ", piece(lambda root: ratio(root**2), mp.sqrt(BULK), last, tail_terms))
    print("),")
