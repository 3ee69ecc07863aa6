"""What the rules of `scan` and `while` share. A body is (*consts, *carry, *x) -> (*carry, *y)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from funtensor.core.array import Array
from funtensor.core.ir import Program, Var, cached_by_program
from funtensor.core.masks import Mask, chosen, cut, fixed_point
from funtensor.primitives.control import invariant_equations
from funtensor.primitives.rules import Tangent
from funtensor.primitives.shapes import or_zeros
from funtensor.transforms.programs import batch_program, jvp_program, split_program


def _settled(derive: Any, body: Program, mask: Mask, consts: int, carries: int) -> tuple[Mask, Any]:
    """Widen the carry's part of an input mask until the body gives back the mask that it is given.

    `derive(mask, force)` returns what it made of the body and the mask of the outputs.
    """
    before, carry, after = cut(mask, consts, carries)

    def attempt(carry: Mask) -> Any:
        return derive((*before, *carry, *after), carry + (False,) * (len(body.outputs) - carries))

    carry = fixed_point(carry, lambda carry: attempt(carry)[1][:carries])
    return (*before, *carry, *after), attempt(carry)


def _interleaved(values: Sequence[Any], mask: Mask, *counts: int) -> list[Any]:
    """From all the values and then all the tangents, to each group followed by its tangents."""
    masks = cut(mask, *counts)
    primals = cut(values[: len(mask)], *counts)
    tangents = cut(values[len(mask) :], *[sum(part) for part in masks[:-1]])
    return [x for pair in zip(primals, tangents) for group in pair for x in group]


class JointBody(NamedTuple):
    """A body that carries tangents too, and what the loop over it is to be given."""

    body: Program
    operands: list[Array]
    consts: int
    carries: int
    nonzero: Mask  # over the original results
    original_carries: int

    def separate(self, outputs: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The loop's results, and those tangents that are not zero."""
        order = _interleaved(range(len(outputs)), self.nonzero, self.original_carries)
        ordered = [x for _, x in sorted(zip(order, outputs), key=lambda pair: pair[0])]
        return ordered[: len(self.nonzero)], ordered[len(self.nonzero) :]


def joint_body(
    body: Program, primals: Sequence[Array], tangents: Sequence[Tangent], consts: int, carries: int
) -> JointBody:
    given = tuple(t is not None for t in tangents)
    mask, (joint, nonzero) = _settled(
        lambda *m: jvp_program(body, *m), body, given, consts, carries
    )
    full = [or_zeros(t, x.type) for t, x in chosen(zip(tangents, primals), mask)]
    return JointBody(
        _regrouped(joint, mask, nonzero, consts, carries),
        _interleaved([*primals, *full], mask, consts, carries),
        consts + sum(mask[:consts]),
        carries + sum(nonzero[:carries]),
        nonzero,
        carries,
    )


@cached_by_program
def _regrouped(joint: Program, given: Mask, nonzero: Mask, consts: int, carries: int) -> Program:
    inputs = _interleaved(joint.inputs, given, consts, carries)
    return joint.rewired(inputs, _interleaved(joint.outputs, nonzero, carries))


def batched_body(
    body: Program, size: int, mapped: Mask, consts: int, carries: int
) -> tuple[Program, Mask, Mask]:
    """The body for all examples, and which of its inputs and outputs have a batch axis."""
    wanted, (batched, has_batch) = _settled(
        lambda *m: batch_program(body, size, *m), body, mapped, consts, carries
    )
    return batched, wanted, has_batch


class SplitBody(NamedTuple):
    """A body as a known part that also gives residuals, and a linear part that takes them.

    A residual that is the same at every turn is computed once, and one that is just a row of a
    known input is read from there. Only the others have to be kept for each turn.
    """

    unknown_inputs: Mask
    unknown_outputs: Mask
    steady: Program  # (*known consts) -> residuals that do not change
    known: Program  # (*known inputs) -> (*known outputs, *kept residuals)
    rows: list[int]  # the known inputs, among the x, that are residuals
    linear: Program  # (*steady, *unknown consts and carry, *kept, *rows, *unknown x) -> unknown


@cached_by_program
def split_body(body: Program, unknown: Mask, consts: int, carries: int) -> SplitBody:
    def derive(*masks: Mask) -> Any:
        parts = split_program(body, *masks)
        return parts, parts.unknown

    unknown, (parts, unknown_outputs) = _settled(derive, body, unknown, consts, carries)
    known = parts.known
    known_consts, first_row = (
        unknown[:consts].count(False),
        unknown[: consts + carries].count(False),
    )
    outputs, computed = cut(known.outputs, unknown_outputs.count(False))
    sources = parts.residuals(known.inputs, computed)
    residuals, tangents = cut(parts.linear.inputs, len(sources))

    hoisted = invariant_equations(known, known_consts)
    invariant: set[Var] = {*known.inputs[:known_consts], *[v for e in hoisted for v in e.outputs]}
    is_steady = [x in invariant for x in sources]
    is_row = [i is not None and i >= first_row for i in parts.forwarded]
    is_kept = [not (a or b) for a, b in zip(is_steady, is_row)]
    early, late = cut(tangents, sum(unknown[: consts + carries]))
    order = [
        *chosen(residuals, is_steady),
        *early,
        *chosen(residuals, is_kept),
        *chosen(residuals, is_row),
        *late,
    ]
    return SplitBody(
        unknown,
        unknown_outputs,
        Program(known.inputs[:known_consts], hoisted, []).rewired(
            outputs=chosen(sources, is_steady)
        ),
        known.rewired(outputs=[*outputs, *chosen(sources, is_kept)]),
        chosen(parts.forwarded, is_row),
        parts.linear.rewired(order),
    )
