"""The transforms: each is a trace that reinterprets primitives, and a function that users call."""
