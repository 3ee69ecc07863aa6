"""Control flow and the operations below the NumPy layer."""

from funtensor.transforms.derivatives import stop_gradient

__all__ = ["stop_gradient"]
