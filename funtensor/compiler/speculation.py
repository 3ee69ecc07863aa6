"""Finding where zero-absorbing products can be tried as plain ones.

`scale` differs from a plain product only where that is NaN, and sums and products pass a NaN on.
So a chain of them can be computed plainly, and done again with care if NaN comes out at the end.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from funtensor.compiler.expressions import Expr
from funtensor.primitives.arithmetic import divide, multiply, negative, subtract
from funtensor.primitives.elementwise import add, scale, select

_PASS_NAN_ON = (add, subtract, multiply, divide, negative, scale, select)


class Speculation(NamedTuple):
    affected: list[Expr]  # what is computed from those products, in order
    watched: list[Expr]  # those that are used afterwards: if none is NaN, they are right


def is_scale(node: Expr) -> bool:
    return node.kind == "apply" and node.detail[0] is scale


def speculate(nodes: Sequence[Expr], used_later: Collection[Expr]) -> Speculation | None:
    """For expressions that are evaluated together, in order. None if it would not pay."""
    affected: dict[Expr, None] = {}
    watched: dict[Expr, None] = {}
    for node in nodes:
        inputs = [arg for arg in node.args if arg in affected]
        passes = node.kind == "fma" or (node.kind == "apply" and node.detail[0] in _PASS_NAN_ON)
        if inputs and not passes:
            return None  # doing it again would repeat more than a few products
        if inputs or is_scale(node):
            affected[node] = None
        if node in affected and node in used_later:
            watched[node] = None
    if sum(map(is_scale, affected)) < len(watched) / 2 + 1:
        return None
    return Speculation(list(affected), list(watched))
