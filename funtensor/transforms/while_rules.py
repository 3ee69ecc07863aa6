"""The rules of `while`."""

from collections.abc import Sequence
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import literal
from funtensor.core.ir import Program
from funtensor.core.masks import Mask, chosen, cut, merged, rejected
from funtensor.primitives.control import advance, while_loop
from funtensor.primitives.elementwise import nonlinear
from funtensor.primitives.reductions import reduce_max
from funtensor.primitives.rules import Tangent, batch_size
from funtensor.transforms.batching import map_examples
from funtensor.transforms.guards import FLAG, guarded, guarded_step
from funtensor.transforms.loop_bodies import batched_body, joint_body, split_body
from funtensor.transforms.programs import (
    batch_program,
    mapped_as,
    traced,
    unmapped,
    unused,
    without_effects,
)
from funtensor.transforms.replay import replay
from funtensor.transforms.tape import Tape
from funtensor.transforms.while_loops import apply_while, flat_while


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], test: Program, body: Program, consts: int
) -> Any:
    carries = len(primals) - consts
    joint = joint_body(body, primals, tangents, consts, carries)
    _, for_consts, _, for_carry = cut(
        joint.body.input_types, consts, joint.consts - consts, carries
    )
    inputs = [*test.inputs[:consts], *unused(for_consts), *test.inputs[consts:], *unused(for_carry)]
    results, found = joint.separate(
        apply_while(test.rewired(inputs), joint.body, joint.operands, joint.consts)
    )
    return results, merged(joint.nonzero, found)


def _split(tape: Tape, operands: Sequence[Array], test: Program, body: Program, consts: int) -> Any:
    """Count the turns now; the tape gets what it needs to go through them again."""
    parts = split_body(body, tuple(map(tape.owns, operands)), consts, len(operands) - consts)
    unknown = parts.unknown_inputs
    test = test.rewired()
    used = {id(x) for equation in test.equations for x in equation.inputs} | {id(test.outputs[0])}
    if any(id(var) in used for var in chosen(test.inputs, unknown)):
        raise nonlinear("while_loop")
    goes_on = test.rewired(rejected(test.inputs, unknown))
    fixed, state = cut(rejected(operands, unknown), unknown[:consts].count(False))
    step = parts.known.rewired(outputs=parts.known.outputs[: len(state)])
    count, *results = flat_while(
        lambda i, *xs: goes_on(*fixed, *xs)[0],
        lambda i, *xs: [i + 1, *step(*fixed, *xs)],
        [literal(0, dtypes.int64, weak=False), *state],
    )

    steady, tangents = parts.steady(*fixed), chosen(operands, unknown)
    for_steady, for_tangents, for_kept = cut(parts.linear.inputs, len(steady), len(tangents))
    passed_on = for_tangents[: sum(unknown[:consts])]  # the tangents of consts ride in the carry
    lead = without_effects(parts.known)
    params = {
        "lead": lead.rewired([*unused([x.type for x in steady]), *lead.inputs]),
        "follow": parts.linear.rewired(
            [*for_steady, *unused([x.type for x in fixed]), *for_kept, *for_tangents],
            [*passed_on, *parts.linear.outputs],
        ),
        "consts": len(steady) + len(fixed),
        "reverse": False,
    }
    recorded = tape.record(replay, [count, *steady, *fixed, *state, *tangents], params)
    return merged(parts.unknown_outputs, recorded[len(passed_on) :], results)


def _batch(
    operands: Sequence[Array], mapped: Mask, test: Program, body: Program, consts: int
) -> Any:
    size, carries = batch_size(operands, mapped), len(operands) - consts
    batched, wanted, has_batch = batched_body(body, size, mapped, consts, carries)
    goes_on, (varies,) = batch_program(test, size, wanted)
    if not varies:
        results = apply_while(goes_on, batched, mapped_as(operands, mapped, wanted, size), consts)
        return unmapped(results, has_batch)

    wanted = (*mapped[:consts], *[True] * carries)
    fixed, carry = cut(mapped_as(operands, mapped, wanted, size), consts)
    if size == 0:
        return carry

    def turn(*values: Array) -> list[Array]:
        shared, (active,), old = cut(values, consts, 1)
        new = guarded_step(body, consts, carries)(active, *shared, *old)
        return [active & guarded(test)(active, *shared, *new)[0], *new]

    one = traced(turn, [*body.input_types[:consts], FLAG, *body.input_types[consts:]])
    every = batch_program(one, size, (*wanted, True), (True,) * (1 + carries))[0]
    params = {"every": every, "test": test, "body": body, "mapped": mapped[:consts]}
    (active,), _ = map_examples(test, [*fixed, *carry], wanted, size)
    return flat_while(
        lambda active, *_: reduce_max(active, axes=(0,)),
        lambda *state: (
            every(*fixed, *state) if every.effectful else advance.bind([*fixed, *state], params)
        ),
        [active, *carry],
    )[1:]


def _guard(active: Array, *operands: Array, test: Program, body: Program, consts: int) -> Any:
    both = traced(lambda on, *xs: [on & guarded(test)(on, *xs)[0]], [FLAG, *test.input_types])
    return apply_while(
        both, body.rewired([*unused([FLAG]), *body.inputs]), [active, *operands], consts + 1
    )


while_loop.jvp, while_loop.split, while_loop.batch, while_loop.guard = _jvp, _split, _batch, _guard
advance.split = lambda tape, operands, every, **example: every(*operands)
advance.guard = lambda active, *operands, every, **example: guarded(every)(active, *operands)
