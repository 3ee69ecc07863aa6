"""Going through a finished `while` loop again, in either direction, with memory of a fixed size.

`replay(count, *consts, *state, *carry)` runs `lead`, `(*consts, *state) -> (*state, *residuals)`,
`count` times. `follow`, `(*consts, *residuals, *carry) -> carry`, is linear in the carry and sees
each turn's residuals, in order or in reverse. Transposing `follow` and flipping the direction
gives the transpose, so this is reverse mode for `while`.

To go in reverse, the turns are taken in segments short enough to keep their residuals. The state
at the start of each is recomputed from a stack of checkpoints, spaced binomially (Griewank, 1992).
"""

import functools
from collections.abc import Sequence
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import literal
from funtensor.core.ir import Atom, Program
from funtensor.core.masks import Mask, cut
from funtensor.core.types import ArrayType
from funtensor.primitives.arithmetic import minimum
from funtensor.primitives.control import HigherOrder
from funtensor.primitives.dynamic import dynamic_slice, dynamic_update_slice
from funtensor.primitives.elementwise import converted, like, select
from funtensor.primitives.reductions import reduce_max
from funtensor.primitives.rules import Tangent, batch_size
from funtensor.primitives.shapes import or_zeros, reshaped, zeros
from funtensor.transforms.call import run_compiled
from funtensor.transforms.guards import guarded_step
from funtensor.transforms.programs import batch_program, mapped_as, traced, transpose_program
from funtensor.transforms.while_loops import counted, flat_while

_SEGMENT_BYTES = 128 * 1024  # for the residuals of a segment, or as much as the state if more
_STACK_BYTES = 128 * 1024  # for the checkpoints, as far as that gives a number in this range:
_FEWEST_SLOTS, _MOST_SLOTS = 12, 256

_ZERO = literal(0, dtypes.int64, weak=False)


def _rows(types: Sequence[ArrayType], count: int) -> list[Array]:
    return [zeros(t.with_shape((count, *t.shape))) for t in types]


def _read(stacks: Sequence[Array], row: Array) -> list[Array]:
    return [
        reshaped(
            dynamic_slice(s, row, *[_ZERO] * (s.ndim - 1), sizes=(1, *s.shape[1:])), s.shape[1:]
        )
        for s in stacks
    ]


def _written(stacks: Sequence[Array], row: Array, values: Sequence[Array]) -> list[Array]:
    return [
        dynamic_update_slice(s, reshaped(x, (1, *x.shape)), row, *[_ZERO] * x.ndim)
        for s, x in zip(stacks, values, strict=True)
    ]


def _stride(gap: Array, free: Array) -> Array:
    """How far to go before the next checkpoint, to cover `gap` with `free` slots.

    If nothing is computed more than r times, they cover C(free + r, r), and the first of them
    belongs r / (free + r) of the way along.
    """
    far, slots = converted(gap, dtypes.float64), converted(free, dtypes.float64)
    r, _ = flat_while(
        lambda r, reach: reach <= far,
        lambda r, reach: [r + 1, reach * (slots + r + 1) / (r + 1)],
        [like(far, 0), like(far, 1)],
    )
    share = converted(far * r / (slots + r), dtypes.int64) + 1
    return select(free == 1, gap, minimum(share, gap))


def _backwards(
    count: Array,
    lead: Any,
    follow: Any,
    state: Sequence[Array],
    carry: Sequence[Array],
    kept: Sequence[ArrayType],
) -> list[Array]:
    state_bytes = max(sum(x.nbytes for x in state), 1)
    length = max(max(_SEGMENT_BYTES, state_bytes) // max(sum(t.nbytes for t in kept), 8), 1)
    slots = min(max(_STACK_BYTES // state_bytes, _FEWEST_SLOTS), _MOST_SLOTS)
    depth = 1 + len(state)  # a checkpoint is the number of its segment, and the state

    def one_segment(left: Array, top: Array, *rest: Array) -> list[Array]:
        stack, carry = cut(rest, depth)
        last = left - 1

        def push(top: Array, *stack: Array) -> list[Array]:
            position, *state = _read(stack, top)
            stride = _stride(last - position, slots - 1 - top)
            state = counted(stride * length, lambda _, *xs: lead(*xs)[: len(xs)], state)
            return [top + 1, *_written(stack, top + 1, [position + stride, *state])]

        top, *stack = flat_while(
            lambda top, *stack: _read(stack[:1], top)[0] < last, push, [top, *stack]
        )
        turns = minimum(count - last * length, like(count, length))

        def forward(i: Array, *values: Array) -> list[Array]:
            state, residuals = cut(lead(*values[: depth - 1]), depth - 1)
            return [*state, *_written(values[depth - 1 :], i, residuals)]

        residuals = counted(turns, forward, _read(stack[1:], top) + _rows(kept, length))[
            depth - 1 :
        ]
        carry = counted(turns, lambda i, *xs: follow(*_read(residuals, turns - 1 - i), *xs), carry)
        return [last, top - 1, *stack, *carry]

    first = [_ZERO, *state]
    stack = _written(_rows([x.type for x in first], slots), _ZERO, first)
    segments = (count + (length - 1)) // length
    return flat_while(lambda left, *_: left > 0, one_segment, [segments, _ZERO, *stack, *carry])[
        2 + depth :
    ]


def _expand(
    count: Array, *operands: Array, lead: Program, follow: Program, consts: int, reverse: bool
) -> list[Array]:
    states = len(lead.inputs) - consts
    fixed, state, carry = cut(operands, consts, states)
    leading, following = functools.partial(lead, *fixed), functools.partial(follow, *fixed)
    if reverse:
        return _backwards(count, leading, following, state, carry, lead.output_types[states:])

    def turn(_: Array, *values: Array) -> list[Array]:
        state, residuals = cut(leading(*values[:states]), states)
        return [*state, *following(*residuals, *values[states:])]

    return counted(count, turn, [*state, *carry])[states:]


def _transpose(
    cotangents: Sequence[Tangent],
    *operands: Atom,
    lead: Program,
    follow: Program,
    consts: int,
    reverse: bool,
) -> list[Tangent]:
    every = (True,) * len(cotangents)
    linear = (False,) * (len(follow.inputs) - len(every)) + every
    known: list[Any] = list(operands[: 1 + len(lead.inputs)])
    params = {"lead": lead, "follow": transpose_program(follow, linear, every, every)[0]}
    start = map(or_zeros, cotangents, follow.output_types)
    results = replay.bind([*known, *start], params | {"consts": consts, "reverse": not reverse})
    return [*[None] * len(known), *results]


def _to_own_count(lead: Program, follow: Program, consts: int) -> tuple[Program, Program]:
    """The programs with one more state, the turns left, and doing nothing once that is 0."""
    states, carries = len(lead.inputs) - consts, len(follow.outputs)

    def leading(*values: Array) -> list[Array]:
        active = values[-1] > 0
        state, residuals = cut(guarded_step(lead, consts, states)(active, *values[:-1]), states)
        return [*state, values[-1] - 1, active, *residuals]

    step = guarded_step(follow, len(follow.inputs) - carries, carries)
    (flag,), fixed, rest = cut(step.inputs, 1, consts)
    return traced(leading, [*lead.input_types, _ZERO.type]), step.rewired([*fixed, flag, *rest])


def _batch(
    operands: Sequence[Array],
    mapped: Mask,
    lead: Program,
    follow: Program,
    consts: int,
    reverse: bool,
) -> list[Array]:
    """All examples go in step, so that they share one stack and its size allows for them."""
    size = batch_size(operands, mapped)
    wanted = (*mapped[: 1 + consts], *[True] * (len(operands) - 1 - consts))
    (count,), fixed, state, carry = cut(
        mapped_as(operands, mapped, wanted, size), 1, consts, len(lead.inputs) - consts
    )
    if size == 0:
        return list(carry)
    if mapped[0]:
        lead, follow = _to_own_count(lead, follow, consts)
        state, count = [*state, count], reduce_max(count, axes=(0,))

    def batched(program: Program) -> Program:
        flags = (*mapped[1 : 1 + consts], *[True] * (len(program.inputs) - consts))
        return batch_program(program, size, flags, (True,) * len(program.outputs))[0]

    params = {
        "lead": batched(lead),
        "follow": batched(follow),
        "consts": consts,
        "reverse": reverse,
    }
    return replay.bind([count, *fixed, *state, *carry], params)


replay: HigherOrder = HigherOrder(
    "replay",
    lambda *types, lead, follow, consts, reverse: follow.output_types,
    expand=_expand,
    transpose=_transpose,
    batch=_batch,
)
replay.implementation = functools.partial(run_compiled, replay)
replay.guard = lambda active, count, *rest, **params: replay.bind(
    [select(active, count, _ZERO), *rest], params
)
