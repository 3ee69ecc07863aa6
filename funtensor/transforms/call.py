"""The rules of `call`, by which `grad(jit(f))` and `vmap(jit(f))` run compiled code.

`checkpoint` is a call too, and shares them; so is how any primitive that holds a program runs
outside jit.
"""

import functools
from collections.abc import Sequence
from typing import Any

from funtensor.backends import compiled
from funtensor.core.array import Array
from funtensor.core.concrete import Concrete, NDArray
from funtensor.core.ir import Atom, Program, Var, one_equation
from funtensor.core.masks import Mask, chosen, cut, merged, present, rejected
from funtensor.core.primitive import Params
from funtensor.core.types import ArrayType
from funtensor.primitives import control
from funtensor.primitives.control import HigherOrder, call, checkpoint
from funtensor.primitives.rules import Tangent, batch_size
from funtensor.transforms.guards import guarded
from funtensor.transforms.programs import (
    batch_program,
    jvp_program,
    passing_on,
    split_program,
    transpose_program,
    unmapped,
    without_effects,
)
from funtensor.transforms.tape import Tape


def apply_program(body: Program, operands: Sequence[Any], backend: str) -> list[Array]:
    return call.bind(operands, {"body": body, "backend": backend})


def _run(values: Sequence[NDArray], types: Sequence[ArrayType], params: Params) -> list[NDArray]:
    body = params["body"]
    results = compiled(body, params["backend"])(*map(Concrete, values, body.input_types))
    return [x._value for x in results]


def run_compiled(
    primitive: HigherOrder, values: Sequence[NDArray], types: Sequence[ArrayType], params: Params
) -> list[NDArray]:
    """The implementation of a primitive as a compiled program of that one equation."""
    body = one_equation(primitive, types, params)
    return _run(values, types, {"body": body, "backend": "native"})


def _jvp(
    primitive: HigherOrder,
    primals: Sequence[Array],
    tangents: Sequence[Tangent],
    body: Program,
    **rest: Any,
) -> Any:
    given = present(tangents)
    joint, nonzero = jvp_program(body, given)
    operands: list[Any] = [*primals, *chosen(tangents, given)]
    results, found = cut(primitive.bind(operands, {"body": joint, **rest}), len(nonzero))
    return results, merged(nonzero, found)


def _transpose(
    primitive: HigherOrder,
    cotangents: Sequence[Tangent],
    *operands: Atom,
    body: Program,
    **rest: Any,
) -> Any:
    linear, given = tuple(isinstance(x, Var) for x in operands), present(cotangents)
    backward, nonzero = transpose_program(body, linear, given)
    inputs: list[Any] = [*rejected(operands, linear), *chosen(cotangents, given)]
    return merged(linear, merged(nonzero, primitive.bind(inputs, {"body": backward, **rest})))


def _transpose_checkpoint(
    sums: Sequence[Tangent], cotangents: Sequence[Tangent], *operands: Atom, **params: Any
) -> Any:
    started = present(sums)
    params["body"] = passing_on(params["body"], started)
    return _transpose(checkpoint, [*chosen(sums, started), *cotangents], *operands, **params)


def _batch(
    primitive: HigherOrder, operands: Sequence[Array], mapped: Mask, body: Program, **rest: Any
) -> list[Any]:
    batched, has_batch = batch_program(body, batch_size(operands, mapped), mapped)
    return unmapped(primitive.bind(operands, {"body": batched, **rest}), has_batch)


def _guard(primitive: HigherOrder, *operands: Array, body: Program, **rest: Any) -> list[Array]:
    return primitive.bind(operands, {"body": guarded(body), **rest})


def _split_call(tape: Tape, operands: Sequence[Array], body: Program, backend: str) -> list[Array]:
    unknown = tuple(map(tape.owns, operands))
    parts, known = split_program(body, unknown), rejected(operands, unknown)
    results, computed = cut(apply_program(parts.known, known, backend), parts.unknown.count(False))
    waiting = [*parts.residuals(known, computed), *chosen(operands, unknown)]
    recorded = tape.record(call, waiting, {"body": parts.linear, "backend": backend})
    return merged(parts.unknown, recorded, results)


def _split_checkpoint(tape: Tape, operands: Sequence[Array], body: Program, delayed: bool) -> Any:
    """Keep no residual: the tape gets the whole body, and its transpose runs all of it again."""
    unknown = tuple(map(tape.owns, operands))
    parts = split_program(body, unknown)
    now = parts.known.rewired(outputs=parts.known.outputs[: parts.unknown.count(False)])
    results = checkpoint.bind(rejected(operands, unknown), {"body": now, "delayed": delayed})
    later = without_effects(body.rewired(outputs=chosen(body.outputs, parts.unknown)))
    recorded = tape.record(checkpoint, operands, {"body": later, "delayed": True})
    return merged(parts.unknown, recorded, results)


for _primitive in (call, checkpoint):
    _primitive.jvp, _primitive.batch, _primitive.guard = (
        functools.partial(rule, _primitive) for rule in (_jvp, _batch, _guard)
    )
call.transpose = functools.partial(_transpose, call)
checkpoint.transpose_onto = _transpose_checkpoint
call.implementation, call.split, checkpoint.split = _run, _split_call, _split_checkpoint
for _primitive in (checkpoint, control.custom, control.scan, control.while_loop, control.cond):
    _primitive.implementation = functools.partial(run_compiled, _primitive)
