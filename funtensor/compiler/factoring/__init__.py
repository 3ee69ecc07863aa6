"""Reordering sums and products so that a huge contraction is never computed.

Under `vmap(grad(f))` the gradient of a weight is `G[b,i,o] = sum_t A[b,t,i] D[b,t,o]`, far larger
than A and D, and nearly always reduced at once. This pass keeps such a value as its factors, and
works out what is asked of it from those. It knows algebra only.

`factors` multiplies labelled arrays, `sums` is the form that such a value takes, `reductions` sums
it, and `accuracy` guards its squares. `tracking` follows those forms through a program, `pieces`
takes concatenations out of their way, and `rewriting` is the pass.
"""
