"""Factorisations and solvers, on stacks of matrices [..., m, n] in 32 or 64 bits.

Operands have equal leading axes. A matrix for which there is no answer gives NaN throughout its
own results: nothing raises, and the rest of the stack is untouched.
"""
