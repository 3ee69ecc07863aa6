"""From equations to steps: a rule for each primitive says what its result is, one file a family."""

from funtensor.compiler.lowering import basic, control, indexed, lanes, ordered, products, windows

__all__ = ["basic", "control", "indexed", "lanes", "ordered", "products", "windows"]
