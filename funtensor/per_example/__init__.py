"""Per-example gradients, and what is usually wanted of them.

Each function takes `loss(params, *example)`, a scalar for one example, and gives a function of
`(params, *batch)`, where every array of the batch has the examples along its first axis. They are
plain array code over `vmap(grad(loss))`. Under `jit` the gradients themselves are not stored.
"""

from funtensor.per_example.gradients import clipped_sum, dots, grads, gram, moments, norms
from funtensor.per_example.report import explain

__all__ = ["clipped_sum", "dots", "explain", "grads", "gram", "moments", "norms"]
