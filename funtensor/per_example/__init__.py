"""Per-example gradients, and what is usually wanted of them."""

from funtensor.per_example.report import explain

__all__ = ["explain"]
