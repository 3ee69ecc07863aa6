"""SciPy's linear algebra, with `jax.scipy.linalg`'s signatures, on stacks of matrices.

`overwrite_*`, `check_finite`, `lwork` and `turbo` only let SciPy save work, and change no result
here: nothing is overwritten, and a matrix with no answer gives NaN. Each module lists what it
exports in its `__all__`.
"""

# ruff: noqa: F403
from numpy.linalg import LinAlgError as LinAlgError

from funtensor.scipy.linalg.decompositions import *
from funtensor.scipy.linalg.exponential import *
from funtensor.scipy.linalg.patterns import *
from funtensor.scipy.linalg.systems import *
