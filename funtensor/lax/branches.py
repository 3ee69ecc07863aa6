"""Branches on traced values. Every branch is traced, and they must agree on their result's type."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import as_array, literal
from funtensor.core.errors import ShapeError, located
from funtensor.core.ir import Program
from funtensor.core.staging import stage
from funtensor.core.types import ArrayType
from funtensor.numpy import clip, where
from funtensor.numpy.promotion import cast
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted
from funtensor.transforms.boundary import (
    FlatFunction,
    flatten_arrays,
    is_known,
    leaves_like,
    require_callable,
)
from funtensor.transforms.collectives import in_step, reach_other_ranks
from funtensor.transforms.cond_rules import apply_cond
from funtensor.transforms.jit import jit_is_disabled
from funtensor.transforms.programs import traced
from funtensor.transforms.while_loops import sharing_captures

__all__ = ["case", "cond", "switch"]

_ABSENT = object()

T = TypeVar("T")


def _scalar(x: Any, kinds: str, what: str) -> Array:
    value = as_array(x, what)
    if value.ndim or value.type.kind not in kinds:
        wanted = "one boolean or number" if "f" in kinds else "one integer"
        raise located(TypeError, f"{what} must be {wanted}, not {value.type}")
    return value


def _holds(predicate: Any, what: str) -> Array:
    return converted(_scalar(predicate, dtypes.ORDERED, what), dtypes.bool_)


def _common_type(types: Sequence[ArrayType], names: Sequence[str], what: str) -> ArrayType:
    """Weak results yield to the others; strong ones must already agree."""
    join = functools.partial(dtypes.join, default=dtypes.get_default_float())
    dtype, weak = functools.reduce(join, [(t.dtype, t.weak) for t in types])
    if any(t.shape != types[0].shape or not (t.weak or t.dtype == dtype) for t in types):
        found = ", ".join(f"{name} gives {t}" for name, t in zip(names, types))
        raise located(ShapeError, f"{what}: {found}")
    return ArrayType(types[0].shape, dtype, weak)


def _giving(program: Program, types: Sequence[ArrayType]) -> Program:
    if all(map(ArrayType.matches, program.output_types, types)):
        return program
    return traced(
        lambda *xs: [cast(y, t.dtype, t.weak) for y, t in zip(program(*xs), types)],
        program.input_types,
    )


def _branch(
    name: str, index: Array, branches: dict[str, Callable[..., T]], operands: Sequence[Any]
) -> T:
    """Take the branch at `index`, which is in range."""
    for branch in branches.values():
        require_callable(branch, name)
    values, arguments = flatten_arrays(tuple(operands), f"{name}'s operands")
    if jit_is_disabled() and is_known(index):
        return list(branches.values())[int(index)](*arguments.unflatten(values))
    flats = [FlatFunction(branch, arguments) for branch in branches.values()]
    programs, captured = sharing_captures(
        *[stage(flat, [x.type for x in values], name, control_flow=True) for flat in flats]
    )
    names, structure = list(branches), flats[0].result
    for label, flat, program in zip(names, flats, programs):
        if flat.result != structure:
            what = f"{name}: beside {names[0]}, which gives {structure}, the result of {label}"
            leaves_like(flat.result.unflatten(program.output_types), structure, what)
            raise located(ShapeError, f"{what} is {flat.result}")
    types = [
        _common_type(column, names, f"the branches of {name} disagree on their result{path}")
        for column, path in zip(zip(*[p.output_types for p in programs]), structure.paths())
    ]
    index = converted(index, dtypes.int64)
    if reach_other_ranks(programs):
        index = in_step(name, index)
    result: T = structure.unflatten(
        apply_cond(index, captured + values, [_giving(p, types) for p in programs])
    )
    return result


def cond(
    pred: Any,
    true_fun: Callable[..., T],
    false_fun: Callable[..., T],
    *operands: Any,
    operand: Any = _ABSENT,
) -> T:
    """`true_fun(*operands)` if `pred`, and otherwise `false_fun(*operands)`.

    Under vmap both run, but an example raises nothing from the side that it did not take.

    >>> float(cond(2 > 1, lambda x: x + 1, lambda x: x - 1, 10.0))
    11.0
    """
    if operand is not _ABSENT:
        if operands:
            raise located(TypeError, "cond takes operands or the keyword `operand`, not both")
        operands = (operand,)
    branches = {"false_fun": false_fun, "true_fun": true_fun}
    return _branch("cond", _holds(pred, "cond's pred"), branches, operands)


def switch(index: Any, branches: Sequence[Callable[..., T]], *operands: Any) -> T:
    """`branches[index](*operands)`. As in JAX, an index past either end takes that end's branch."""
    named = {f"branch {i}": branch for i, branch in enumerate(branches)}
    if not named:
        raise located(ValueError, "switch needs at least one branch")
    number = _scalar(index, dtypes.BITS, "switch's index")
    number = converted(number, dtypes.uint64 if number.type.kind == "u" else dtypes.int64)
    return _branch("switch", clip(number, 0, len(named) - 1), named, operands)


def case(
    pred_fn_pairs: Sequence[tuple[Any, Callable[..., T]]],
    default: Callable[..., T] | None = None,
    *operands: Any,
    exclusive: bool = False,
) -> T:
    """Call the function of the first predicate that holds on `operands`, or else `default`.

    It raises ValueError if none holds and there is no default, or, with `exclusive`, if several do.

    >>> int(case([(False, lambda: 1), (True, lambda: 2)], lambda: 3))
    2
    """
    pairs = list(pred_fn_pairs)
    named = {f"case {i}": function for i, (_, function) in enumerate(pairs)}
    if default is not None:
        named["default"] = default
    if not named:
        raise located(ValueError, "case needs at least one pair, or a default")
    index: Array = literal(len(named) - 1, dtypes.int64)
    holding: Array = literal(0, dtypes.int64)
    for i in reversed(range(len(pairs))):
        holds = _holds(pairs[i][0], f"the predicate of case {i}")
        index, holding = where(holds, i, index), holding + holds
    if exclusive:
        ensure(holding <= 1, ValueError, "case is exclusive, but {} predicates hold", holding)
    if default is None:
        ensure(holding > 0, ValueError, "case has no default, and no predicate holds")
    return _branch("case", index, named, operands)
