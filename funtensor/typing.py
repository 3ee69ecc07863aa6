"""Names for annotations, as in `jax.typing`."""

from numpy.typing import DTypeLike

from funtensor.core.array import ArrayLike

__all__ = ["ArrayLike", "DTypeLike"]
