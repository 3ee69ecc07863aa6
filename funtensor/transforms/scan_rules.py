"""The rules of `scan`."""

from collections.abc import Sequence
from typing import Any

from funtensor.core.array import Array
from funtensor.core.ir import Atom, Program, Var
from funtensor.core.masks import Mask, chosen, cut, merged, present, rejected
from funtensor.primitives.control import scan
from funtensor.primitives.elementwise import add
from funtensor.primitives.rules import Tangent, batch_size
from funtensor.primitives.shapes import moved, or_zeros, zeros
from funtensor.transforms.boundary import Flat
from funtensor.transforms.guards import guarded
from funtensor.transforms.loop_bodies import batched_body, joint_body, split_body
from funtensor.transforms.programs import mapped_as, traced, transpose_program, unmapped
from funtensor.transforms.tape import Tape


def _params(body: Program, consts: int, carries: int, length: int, reverse: bool) -> dict[str, Any]:
    return {
        "body": body,
        "length": length,
        "reverse": reverse,
        "consts": consts,
        "carries": carries,
    }


def apply_scan(
    body: Program,
    consts: Sequence[Any],
    carry: Sequence[Any],
    xs: Sequence[Any],
    length: int,
    reverse: bool = False,
) -> list[Array]:
    return scan.bind(
        [*consts, *carry, *xs], _params(body, len(consts), len(carry), length, reverse)
    )


def _jvp(
    primals: Sequence[Array],
    tangents: Sequence[Tangent],
    body: Program,
    consts: int,
    carries: int,
    **loop: Any,
) -> Any:
    joint = joint_body(body, primals, tangents, consts, carries)
    outputs = scan.bind(joint.operands, _params(joint.body, joint.consts, joint.carries, **loop))
    results, found = joint.separate(outputs)
    return results, merged(joint.nonzero, found)


def _split(
    tape: Tape, operands: Sequence[Array], body: Program, consts: int, carries: int, **loop: Any
) -> list[Array]:
    parts = split_body(body, tuple(map(tape.owns, operands)), consts, carries)
    groups = list(zip(cut(operands, consts, carries), cut(parts.unknown_inputs, consts, carries)))
    known = [rejected(*group) for group in groups]
    outputs = apply_scan(parts.known, known[0], known[1], known[2], **loop)
    results, kept = cut(outputs, parts.unknown_outputs.count(False))
    fixed, carry, xs = (chosen(*group) for group in groups)
    fixed = parts.steady(*known[0]) + fixed
    every_known = [x for group in known for x in group]
    waiting = [*fixed, *carry, *kept, *[every_known[i] for i in parts.rows], *xs]
    recorded = tape.record(scan, waiting, _params(parts.linear, len(fixed), len(carry), **loop))
    return merged(parts.unknown_outputs, recorded, results)


def _transpose_onto(
    sums: Sequence[Tangent],
    cotangents: Sequence[Tangent],
    *operands: Atom,
    body: Program,
    length: int,
    reverse: bool,
    consts: int,
    carries: int,
) -> list[Tangent]:
    """Run backwards, with the cotangents of the linear consts as running sums in the carry."""
    fixed, carry, xs = cut(operands, consts, carries)
    linear_fixed, linear_xs = ([isinstance(x, Var) for x in group] for group in (fixed, xs))
    summed = chosen(body.inputs[:consts], linear_fixed)
    state = len(summed) + carries
    given = present(cotangents[carries:])
    backward, nonzero = transpose_program(
        body.rewired(outputs=[*summed, *body.outputs]),
        (*linear_fixed, *[True] * carries, *linear_xs),
        (True,) * state + given,
        (True,) * state + (False,) * sum(linear_xs),
    )
    known_fixed, known_xs = rejected(fixed, linear_fixed), rejected(xs, linear_xs)
    a, b, c, d = cut(backward.inputs, len(known_fixed), len(known_xs), state)
    first = [*chosen(sums[:consts], linear_fixed), *cotangents[:carries]]
    start = [or_zeros(ct, x.type) for ct, x in zip(first, [*summed, *carry])]
    rows = [*known_xs, *chosen(cotangents[carries:], given)]
    outputs = apply_scan(
        backward.rewired([*a, *c, *b, *d]), known_fixed, start, rows, length, not reverse
    )
    for_fixed, for_carry, for_xs = cut(merged(nonzero, outputs), len(summed), carries)
    pairs = zip(sums[consts:], [*for_carry, *merged(linear_xs, for_xs)])
    others = [b if a is None else a if b is None else add(a, b) for a, b in pairs]
    return [*merged(linear_fixed, for_fixed), *others]


def _batch(
    operands: Sequence[Array], mapped: Mask, body: Program, consts: int, carries: int, **loop: Any
) -> list[Any]:
    def time_first(values: Sequence[Array], has_batch: Mask, first_row: int) -> list[Array]:
        """Swaps the batch axis and the time axis, so it also undoes itself."""
        pairs = enumerate(zip(values, has_batch))
        return [moved(x, 0, 1) if mine and i >= first_row else x for i, (x, mine) in pairs]

    size = batch_size(operands, mapped)
    batched, wanted, has_batch = batched_body(body, size, mapped, consts, carries)
    inputs = time_first(mapped_as(operands, mapped, wanted, size), wanted, consts + carries)
    outputs = scan.bind(inputs, _params(batched, consts, carries, **loop))
    return unmapped(time_first(outputs, has_batch, carries), has_batch)


def _guard(*operands: Array, body: Program, consts: int, carries: int, **loop: Any) -> list[Array]:
    return scan.bind(operands, _params(guarded(body), consts + 1, carries, **loop))


scan.jvp, scan.split, scan.transpose_onto, scan.batch, scan.guard = (
    _jvp,
    _split,
    _transpose_onto,
    _batch,
    _guard,
)


def one_at_a_time(function: Flat, operands: Sequence[Array], mapped: Mask) -> list[Array]:
    """A batching rule that loops over the examples."""
    size = batch_size(operands, mapped)
    one = traced(function, [x.type.with_shape(x.shape[mine:]) for x, mine in zip(operands, mapped)])
    if size == 0:
        return [zeros(t.with_shape((0, *t.shape))) for t in one.output_types]
    body = one.rewired(rejected(one.inputs, mapped) + chosen(one.inputs, mapped))
    return apply_scan(body, rejected(operands, mapped), [], chosen(operands, mapped), size)
