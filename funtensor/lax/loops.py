"""Loops that compile whole: their bodies are traced once, outside jit too."""

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import Concrete
from funtensor.core.errors import ShapeError, located
from funtensor.core.ir import Program
from funtensor.core.masks import cut
from funtensor.core.staging import stage
from funtensor.core.trace import EVALUATION, current
from funtensor.core.types import ArrayType
from funtensor.numpy import stack
from funtensor.numpy.promotion import cast, promote
from funtensor.primitives.shapes import zeros
from funtensor.transforms import while_rules  # noqa: F401  (gives `while` its rules)
from funtensor.transforms.boundary import (
    flatten_arrays,
    is_known,
    leaves_like,
    name_of,
    require_callable,
)
from funtensor.transforms.collectives import in_step, reach_other_ranks
from funtensor.transforms.jit import jit_is_disabled
from funtensor.transforms.scan_rules import apply_scan
from funtensor.transforms.vmap import vmap
from funtensor.transforms.while_loops import apply_while, sharing_captures
from funtensor.tree import Structure

__all__ = ["fori_loop", "map", "scan", "while_loop"]

Carry = TypeVar("Carry")


def _next_carry(
    new: Any, structure: Structure, types: Sequence[ArrayType], name: str
) -> list[Array]:
    """The leaves that a body returned, each promoted with the one that it was given."""
    what, default = f"the carry from the body of {name}", dtypes.get_default_float()
    leaves_like(new, structure, what)
    results, found = flatten_arrays(new, what)
    if found != structure:
        raise located(ShapeError, f"{what} is {found}, but it was given {structure}")
    for i, (x, old) in enumerate(zip(results, types)):
        dtype, weak = dtypes.join((old.dtype, old.weak), (x.dtype, x.type.weak), default)
        fits = (old.weak or dtype == old.dtype) and (x.type.weak or dtype == x.dtype)
        if x.shape != old.shape or not fits:
            raise located(
                ShapeError,
                f"the body of {name} must keep the type of its carry{structure.paths()[i]}, "
                f"but it was given {old} and returned {x.type}",
            )
        results[i] = cast(x, dtype, weak)
    return results


def _traced_body(
    step: Callable[..., tuple[Any, list[Array]]],
    structure: Structure,
    carry: list[Array],
    row_types: Sequence[ArrayType],
    name: str,
) -> tuple[tuple[Program, list[Array]], list[Array]]:
    """Trace `step(carry, *rows) -> (carry, other results)`, and the initial carry that fits it.

    A weak carry takes the type that the body gives it, and the body is then traced again.
    """

    def body(*values: Array) -> list[Array]:
        old, rows = cut(values, len(carry))
        new, others = step(structure.unflatten(old), *rows)
        return _next_carry(new, structure, [x.type for x in old], name) + others

    while True:
        types = [x.type for x in carry]
        staged = stage(body, [*types, *row_types], name, control_flow=True)
        wanted = staged[0].output_types[: len(carry)]
        if wanted == types:
            return staged, carry
        carry = [cast(x, t.dtype, t.weak) for x, t in zip(carry, wanted)]


def _length(xs: Sequence[Array], structure: Structure, length: int | None) -> int:
    sizes = {x.shape[0] if x.ndim else None for x in xs}
    sizes |= set() if length is None else {operator.index(length)}
    found = sizes.pop() if len(sizes) == 1 else None
    if found is None or found < 0:
        listed = [f"xs{path} is {x.type}" for x, path in zip(xs, structure.paths())]
        raise located(
            ShapeError,
            "scan needs one length, from `length` or the first axis of every array in xs: "
            + ", ".join([*listed, f"length is {length}"]),
        )
    return found


def scan(
    f: Callable[[Carry, Any], tuple[Carry, Any]],
    init: Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Carry, Any]:
    """`carry, y = f(carry, x)` for each `x` along the first axis of `xs`, a tree or None.

    Returns the last carry, and each leaf of `y` stacked along a new first axis. The carry must
    keep its structure, shapes and dtypes. `unroll` is a hint that the compiler has no use for.

    >>> import funtensor.numpy as fnp
    >>> total, before = scan(lambda total, x: (total + x, total), 0, fnp.arange(4))
    >>> int(total), before.tolist()
    (6, [0, 0, 1, 3])
    """
    require_callable(f, "scan")
    carry, structure = flatten_arrays(init, "scan's init")
    rows, row_structure = flatten_arrays(xs, "scan's xs")
    length, found = _length(rows, row_structure, length), list[Structure]()

    def step(carry: Any, *row: Array) -> tuple[Any, list[Array]]:
        pair = f(carry, row_structure.unflatten(row))
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise located(
                TypeError, f"scan: {name_of(f)} must return (carry, y), not {tree.structure(pair)}"
            )
        ys, y_structure = flatten_arrays(pair[1], f"the y from {name_of(f)}")
        found[:] = [y_structure]
        return pair[0], ys

    if jit_is_disabled() and length:
        state, turns, direction = structure.unflatten(carry), [], -1 if reverse else 1
        for i in range(length)[::direction]:
            state, ys = step(state, *[x[i] for x in rows])
            turns.append(ys)
        return state, found[0].unflatten(builtins.map(stack, zip(*turns[::direction])))

    row_types = [x.type.with_shape(x.shape[1:]) for x in rows]
    (body, captured), carry = _traced_body(step, structure, carry, row_types, "scan")
    if length:
        results = apply_scan(body, captured, carry, rows, length, bool(reverse))
    else:
        results = carry + [
            zeros(t.with_shape((0, *t.shape))) for t in body.output_types[len(carry) :]
        ]
    return structure.unflatten(results[: len(carry)]), found[0].unflatten(results[len(carry) :])


def while_loop(
    cond_fun: Callable[[Carry], Any], body_fun: Callable[[Carry], Carry], init_val: Carry
) -> Carry:
    """`carry = body_fun(carry)` while `cond_fun(carry)`. Reverse mode works, with no step limit.

    >>> int(while_loop(lambda n: n < 100, lambda n: 2 * n, 1))
    128
    """
    require_callable(cond_fun, "while_loop")
    require_callable(body_fun, "while_loop")
    carry, structure = flatten_arrays(init_val, "while_loop's init_val")
    state: Carry
    while jit_is_disabled() and is_known(holds := cond_fun(structure.unflatten(carry))):
        state = structure.unflatten(carry)
        if not holds:
            return state
        carry = _next_carry(body_fun(state), structure, [x.type for x in carry], "while_loop")

    def test(*values: Array) -> list[Array]:
        results, found = flatten_arrays(cond_fun(structure.unflatten(values)), "the condition")
        if found.root is not None or not results[0].type.matches(ArrayType((), bool)):
            raise located(
                TypeError,
                f"while_loop: {name_of(cond_fun)} must return one boolean, "
                f"not {found.unflatten(x.type for x in results)}",
            )
        return results

    staged, carry = _traced_body(lambda c: (body_fun(c), []), structure, carry, [], "while_loop")
    types = [x.type for x in carry]
    tested = stage(test, types, "while_loop", control_flow=True)
    if reach_other_ranks([tested[0], staged[0]]):
        tested = stage(lambda *xs: [in_step("while_loop", test(*xs)[0])], types, "while_loop")
    (goes_on, body), captured = sharing_captures(tested, staged)
    state = structure.unflatten(apply_while(goes_on, body, [*captured, *carry], len(captured)))
    return state


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Array, Carry], Carry],
    init_val: Carry,
    *,
    unroll: int | bool | None = None,
) -> Carry:
    """`carry = body_fun(i, carry)` for `i` in `range(lower, upper)`. The bounds may be traced.

    >>> int(fori_loop(1, 5, lambda i, product: product * i, 1))
    24
    """
    require_callable(body_fun, "fori_loop")
    start, stop = promote("fori_loop", lower, upper)
    if start.ndim or stop.ndim or start.type.kind not in dtypes.INTEGERS:
        raise located(
            TypeError, f"fori_loop needs integer bounds, not {start.type} and {stop.type}"
        )
    structure = flatten_arrays(init_val, "fori_loop's init_val", borrow=True)[1]
    first = start, init_val

    def turn(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
        types = [x.type for x in tree.leaves(state[1])]
        new = _next_carry(body_fun(*state), structure, types, "fori_loop")
        return state[0] + 1, structure.unflatten(new)

    # A known length lets reverse mode keep every residual; without a transform it only recompiles.
    if (
        isinstance(start, Concrete)
        and isinstance(stop, Concrete)
        and current.get() is not EVALUATION
    ):
        length = max(int(stop) - int(start), 0)
        return scan(lambda state, _: (turn(state), None), first, None, length)[0][1]
    limit = Concrete(stop._value, stop.type) if isinstance(stop, Concrete) else stop
    return while_loop(lambda state: state[0] < limit, turn, first)[1]


def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """`f` of each entry along the first axis of `xs`, in a loop, one or `batch_size` at a time."""
    if batch_size is not None:
        return vmap(f, chunk_size=batch_size)(xs)
    return scan(lambda _, x: (None, f(x)), None, xs)[1]
