"""Linear algebra on stacks of matrices [..., m, n], real or complex.

A matrix for which there is no answer gives NaN, and leaves the rest of its stack alone.
`LinAlgError` is raised for shapes only. Each module lists what it exports in its `__all__`.
"""

# ruff: noqa: F403
from numpy.linalg import LinAlgError as LinAlgError

from funtensor.numpy.linalg.decompositions import *
from funtensor.numpy.linalg.least_squares import *
from funtensor.numpy.linalg.norms import *
from funtensor.numpy.linalg.products import *
from funtensor.numpy.linalg.systems import *
