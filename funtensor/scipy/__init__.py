"""SciPy's functions, under every transform. SciPy itself is imported only when one needs it."""

from funtensor.scipy import linalg, special, stats

__all__ = ["linalg", "special", "stats"]
