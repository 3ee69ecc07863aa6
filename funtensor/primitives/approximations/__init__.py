"""Scalar rules of the elementary functions."""

from typing import Any

from funtensor.primitives.approximations.exponentials import *  # noqa: F403
from funtensor.primitives.approximations.logarithms import log as log
from funtensor.primitives.approximations.logarithms import log1p, log2, log10  # noqa: F401
from funtensor.primitives.approximations.powers import power  # noqa: F401


def _libm(name: str) -> Any:
    return lambda b, *xs: b.libm(name, *xs)


for _n in ["cbrt", "sin", "cos", "tan", "sinh", "cosh", "hypot", "erf", "erfc"]:
    globals()[_n] = _libm(_n)
for _n in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]:
    globals()["arc" + _n] = _libm("a" + _n)
