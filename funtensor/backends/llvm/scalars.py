"""The code of expressions that touch no memory, which is the same for every target."""

from collections.abc import Sequence

from funtensor.backends.llvm.code import Code, Value
from funtensor.compiler.expressions import Expr, LaneLoop, in_order, reachable
from funtensor.core.dtypes import bool_, int64


def computed(code: Code, node: Expr, values: dict[Expr, Value]) -> Value:
    args = [values[arg] for arg in node.args]
    if node.kind == "constant":
        return code.constant(node.detail, node.dtype)
    if node.kind == "clamp":
        return code.intrinsic("umin", *args, node.detail)
    if node.kind == "fma":
        return code.fma(*args)
    if node.kind == "position":
        terms = (x * step for x, (_, step) in zip(args, node.detail.terms))
        return code.convert(sum(terms, node.detail.offset), node.dtype)
    primitive, params = node.detail
    value: Value = primitive.scalar(code, *args, **dict(params))
    if value.dtype != node.dtype:
        raise TypeError(f"{primitive}'s scalar rule gave {value.dtype}, not {node.dtype}")
    return value


def lane_loop(code: Code, start: Sequence[Value], loop: LaneLoop, most: int) -> Sequence[Value]:
    """Which lanes are unfinished after at most so many turns, and the state."""
    lanes = max((x.lanes for x in start), default=1)
    fixed, state = (
        start[: len(loop.fixed)],
        [code.splat(x, lanes) for x in start[len(loop.fixed) :]],
    )

    def turn(count: Value, _: Value, *old: Value) -> tuple[Value, Sequence[Value]]:
        values = dict(zip([*loop.fixed, *loop.state], [*fixed, *old]))

        def evaluated(roots: Sequence[Expr]) -> list[Value]:
            for node in in_order(reachable(roots, values)):
                values[node] = computed(code, node, values)
            return [values[root] for root in roots]

        active = code.splat(evaluated([loop.test])[0], lanes)
        goes_on = code.any(active) & (count < most)
        new = code.either(
            goes_on,
            lambda: [code.select(active, *pair) for pair in zip(evaluated(loop.updates), old)],
            old,
        )
        return goes_on, [count + 1, active, *new]

    unfinished = code.splat(code.constant(True, bool_), lanes)
    return code.do_while(turn, code.constant(0, int64), unfinished, *state)[1:]
