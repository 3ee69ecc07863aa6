"""Densities and distribution functions, as in `scipy.stats`. Operands broadcast together.

A parameter outside its range gives NaN. A point outside the support has a log-density of -inf.

>>> round(norm.logpdf(1.0, loc=1.0, scale=2.0).item(), 4)
-1.6121
"""

# ruff: noqa: F403
from funtensor.scipy.stats.continuous import *
from funtensor.scipy.stats.discrete import *
from funtensor.scipy.stats.multivariate import *
