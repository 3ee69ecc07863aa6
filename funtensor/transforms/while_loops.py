"""Building a `while` equation from Python functions of flat arrays."""

from collections.abc import Callable, Sequence

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import literal
from funtensor.core.ir import Program, Var
from funtensor.core.masks import cut
from funtensor.core.staging import stage
from funtensor.primitives.control import while_loop
from funtensor.transforms.boundary import Flat


def sharing_captures(*staged: tuple[Program, list[Array]]) -> tuple[list[Program], list[Array]]:
    """Make programs that captured different values all take the same first inputs."""
    captured = {id(x): x for _, values in staged for x in values}
    programs = []
    for program, values in staged:
        own, rest = cut(program.inputs, len(values))
        used = dict(zip(map(id, values), own))
        first = [used.get(key) or Var(x.type) for key, x in captured.items()]
        programs.append(program.rewired([*first, *rest]))
    return programs, list(captured.values())


def apply_while(
    test: Program, body: Program, operands: Sequence[Array], consts: int
) -> list[Array]:
    return while_loop.bind(operands, {"test": test, "body": body, "consts": consts})


def flat_while(test: Callable[..., Array], body: Flat, carry: Sequence[Array]) -> list[Array]:
    types = [x.type for x in carry]
    staged = stage(lambda *xs: [test(*xs)], types, "while_loop"), stage(body, types, "while_loop")
    (goes_on, step), captured = sharing_captures(*staged)
    return apply_while(goes_on, step, [*captured, *carry], len(captured))


def counted(count: Array, body: Flat, carry: Sequence[Array]) -> list[Array]:
    """`carry = body(i, *carry)` for `i` from 0 up to an int64 that is known only at run time."""
    start = [literal(0, dtypes.int64, weak=False), *carry]
    return flat_while(lambda i, *_: i < count, lambda i, *xs: [i + 1, *body(i, *xs)], start)[1:]
