"""Special functions of real numbers, as in `scipy.special`. Operands broadcast together."""

from funtensor.scipy.special import functions
from funtensor.scipy.special.functions import *  # noqa: F403
from funtensor.scipy.special.sums import logsumexp

__all__ = ["logsumexp"]
__all__ += functions.__all__
