"""The rules of `call`, by which `grad(jit(f))` and `vmap(jit(f))` run compiled code."""

from collections.abc import Sequence
from typing import Any

from funtensor.backends import compiled
from funtensor.core.array import Array
from funtensor.core.concrete import Concrete, NDArray
from funtensor.core.ir import Atom, Program, Var
from funtensor.core.primitive import Params
from funtensor.core.types import ArrayType
from funtensor.primitives.control import call
from funtensor.primitives.rules import Tangent, batch_size
from funtensor.transforms.batching import Shared
from funtensor.transforms.boundary import Mask, chosen, cut, merged, present, rejected
from funtensor.transforms.programs import (
    batch_program,
    jvp_program,
    split_program,
    transpose_program,
)
from funtensor.transforms.tape import Tape


def apply_program(body: Program, operands: Sequence[Any], backend: str) -> list[Array]:
    return call.bind(operands, {"body": body, "backend": backend})


def _run(values: Sequence[NDArray], types: Sequence[ArrayType], params: Params) -> list[NDArray]:
    body = params["body"]
    results = compiled(body, params["backend"])(*map(Concrete, values, body.input_types))
    return [x._value for x in results]


def _jvp(primals: Sequence[Array], tangents: Sequence[Tangent], body: Program, backend: str) -> Any:
    given = present(tangents)
    joint, nonzero = jvp_program(body, given)
    outputs = apply_program(joint, [*primals, *chosen(tangents, given)], backend)
    results, found = cut(outputs, len(nonzero))
    return results, merged(nonzero, found)


def _split(tape: Tape, operands: Sequence[Array], body: Program, backend: str) -> list[Array]:
    unknown = tuple(map(tape.owns, operands))
    parts, known = split_program(body, unknown), rejected(operands, unknown)
    results, computed = cut(apply_program(parts.known, known, backend), parts.unknown.count(False))
    waiting = [*parts.residuals(known, computed), *chosen(operands, unknown)]
    recorded = tape.record(call, waiting, {"body": parts.linear, "backend": backend})
    return merged(parts.unknown, recorded, results)


def _transpose(cotangents: Sequence[Tangent], *operands: Atom, body: Program, backend: str) -> Any:
    linear, given = tuple(isinstance(x, Var) for x in operands), present(cotangents)
    backward, nonzero = transpose_program(body, linear, given)
    inputs = [*rejected(operands, linear), *chosen(cotangents, given)]
    return merged(linear, merged(nonzero, apply_program(backward, inputs, backend)))


def _batch(operands: Sequence[Array], mapped: Mask, body: Program, backend: str) -> list[Any]:
    batched, has_batch = batch_program(body, batch_size(operands, mapped), mapped)
    results = apply_program(batched, operands, backend)
    return [x if mine else Shared(x) for x, mine in zip(results, has_batch)]


call.implementation, call.jvp, call.split = _run, _jvp, _split
call.transpose, call.batch = _transpose, _batch
