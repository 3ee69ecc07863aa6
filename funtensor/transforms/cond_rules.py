"""The rules of `cond`. Each transforms every branch, then makes them agree."""

from collections.abc import Callable, Sequence
from typing import Any

from funtensor.compiler.updates import updated_input
from funtensor.core.array import Array
from funtensor.core.ir import Atom, Program, Var
from funtensor.core.masks import Mask, chosen, cut, either, merged, present, rejected
from funtensor.core.types import ArrayType
from funtensor.primitives.control import cond
from funtensor.primitives.elementwise import nonlinear, select
from funtensor.primitives.rules import Tangent, batch_size
from funtensor.primitives.shapes import zeros
from funtensor.transforms.batching import map_examples
from funtensor.transforms.guards import guarded
from funtensor.transforms.programs import (
    Split,
    batch_program,
    jvp_program,
    mapped_as,
    passing_on,
    split_program,
    traced,
    transpose_program,
    unmapped,
)
from funtensor.transforms.scan_rules import one_at_a_time
from funtensor.transforms.tape import Tape

Branches = tuple[Program, ...]


def apply_cond(
    index: Any, operands: Sequence[Any], branches: Sequence[Program], one_by_one: bool = False
) -> list[Array]:
    return cond.bind([index, *operands], {"branches": tuple(branches), "one_by_one": one_by_one})


def _agreeing(
    derive: Callable[..., tuple[Program, Mask]], branches: Branches, *args: Any
) -> tuple[list[Program], Mask]:
    mask = either(*[derive(branch, *args)[1] for branch in branches])
    return [derive(branch, *args, mask)[0] for branch in branches], mask


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], branches: Branches, one_by_one: bool
) -> Any:
    given = present(tangents[1:])
    joint, nonzero = _agreeing(jvp_program, branches, given)
    outputs = apply_cond(
        primals[0], [*primals[1:], *chosen(tangents[1:], given)], joint, one_by_one
    )
    results, found = cut(outputs, len(nonzero))
    return results, merged(nonzero, found)


Slot = tuple[ArrayType, int]


def _slots(types: Sequence[ArrayType]) -> list[Slot]:
    """Only one branch runs, so the branches' residuals of one type can take the same places."""
    seen: dict[ArrayType, int] = {}
    for_each = []
    for type in types:
        seen[type] = seen.get(type, 0) + 1
        for_each.append((type, seen[type]))
    return for_each


def _split(tape: Tape, operands: Sequence[Array], branches: Branches, one_by_one: bool) -> Any:
    index, *values = operands
    if tape.owns(index):
        raise nonlinear("cond")
    unknown = tuple(map(tape.owns, values))
    waiting = either(*[split_program(branch, unknown).unknown for branch in branches])
    parts, now = (
        [split_program(branch, unknown, waiting) for branch in branches],
        waiting.count(False),
    )
    known = rejected(values, unknown)
    own_slots = [_slots(part.known.output_types[now:]) for part in parts]
    slots = list(dict.fromkeys(slot for own in own_slots for slot in own))
    passed = sorted({i for part in parts for i in part.forwarded if i is not None})

    def first(part: Split, own: list[Slot]) -> Program:
        def run(*inputs: Array) -> list[Array]:
            results, computed = cut(part.known(*inputs), now)
            found = dict(zip(own, computed))
            return [*results, *[found[slot] if slot in found else zeros(slot[0]) for slot in slots]]

        return traced(run, part.known.input_types)

    def second(part: Split, own: list[Slot]) -> Program:
        residuals, tangents = cut(part.linear.inputs, len(part.forwarded))
        found = dict(zip(part.residuals(range(len(known)), own), residuals))
        inputs = [found.get(i) or Var(known[i].type) for i in passed]
        inputs += [found.get(slot) or Var(slot[0]) for slot in slots]
        return part.linear.rewired([*inputs, *tangents])

    results, kept = cut(apply_cond(index, known, [*map(first, parts, own_slots)], one_by_one), now)
    later = [index, *[known[i] for i in passed], *kept, *chosen(values, unknown)]
    params = {"branches": tuple(map(second, parts, own_slots)), "one_by_one": False}
    return merged(waiting, tape.record(cond, later, params), results)


def _transpose_onto(
    sums: Sequence[Tangent],
    cotangents: Sequence[Tangent],
    index: Array,
    *operands: Atom,
    branches: Branches,
    one_by_one: bool,
) -> list[Tangent]:
    started = present(sums[1:])
    branches = tuple([passing_on(branch, started) for branch in branches])
    cotangents = [*chosen(sums[1:], started), *cotangents]
    linear, given = tuple(isinstance(x, Var) for x in operands), present(cotangents)
    backward, nonzero = _agreeing(transpose_program, branches, linear, given)
    outputs = apply_cond(index, [*rejected(operands, linear), *chosen(cotangents, given)], backward)
    return [None, *merged(linear, merged(nonzero, outputs))]


def _selected(branches: Branches, index: Array, *operands: Array) -> list[Array]:
    """One example's cond with no branching: every side runs, guarded.

    An operand that the sides only update in part goes through one after the other.
    """
    count, last = len(branches[0].outputs), len(branches) - 1
    threaded = {j: k for k in range(count) if (j := updated_input(branches, k)) is not None}
    kept, values = tuple(threaded.values()), list(operands)
    results: list[Array] = []
    for number, branch in enumerate(branches):
        taken = index == number if number < last else (index < 0) | (index >= last)
        found = guarded(branch, kept)(taken, *values)
        for j, k in threaded.items():
            values[j] = found[k]
        pairs = enumerate(zip(found, results))
        results = [
            new if k in kept else select(taken, new, old) for k, (new, old) in pairs
        ] or found
    return results


def _batch(operands: Sequence[Array], mapped: Mask, branches: Branches, one_by_one: bool) -> Any:
    size = batch_size(operands, mapped)
    if not mapped[0]:
        batched, has_batch = _agreeing(batch_program, branches, size, mapped[1:])
        return unmapped(apply_cond(operands[0], operands[1:], batched, one_by_one), has_batch)
    if not one_by_one:
        results, has_batch = map_examples(
            lambda *xs: _selected(branches, *xs), operands, mapped, size
        )
        return mapped_as(results, has_batch, [True] * len(results), size)
    return one_at_a_time(lambda i, *xs: apply_cond(i, xs, branches, one_by_one), operands, mapped)


def _guard(
    active: Array, index: Array, *operands: Array, branches: Branches, one_by_one: bool
) -> Any:
    return apply_cond(index, [active, *operands], [*map(guarded, branches)], one_by_one)


cond.jvp, cond.split, cond.transpose_onto, cond.batch, cond.guard = (
    _jvp,
    _split,
    _transpose_onto,
    _batch,
    _guard,
)
