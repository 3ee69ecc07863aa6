"""A function as an ONNX model; and loops, branches and checks in ONNX."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor.compiler.passes import simplified
from funtensor.core.array import Array
from funtensor.core.concrete import literal
from funtensor.core.dtypes import bool_, int64
from funtensor.core.errors import located
from funtensor.core.ir import Program
from funtensor.core.masks import cut
from funtensor.core.types import ArrayType
from funtensor.core.version import __version__
from funtensor.export import onnx_arrays  # noqa: F401  (for its rules)
from funtensor.export.onnx_builder import IR_VERSION, OPSET, Builder, Named, integers, translates
from funtensor.export.writing import trace_whole
from funtensor.primitives.elementwise import converted
from funtensor.primitives.slicing import sliced
from funtensor.transforms.boundary import name_of, require_callable
from funtensor.transforms.jit import call_of

_COUNTER, _FLAG = ArrayType((), int64), ArrayType((), bool_)
_ZERO = literal(0, int64, weak=False)
_MOST_BYTES = 2**31 - 2**20  # of parameters; a protocol buffer holds under 2 GiB


@translates("check")
def _check(
    b: Builder, result: Any, ok: Array, *payload: Array, error: type, message: str
) -> list[Array]:
    """ONNX cannot raise, but reading past the end is an error in it, which names the node."""
    if b.checks:
        name = f"{error.__name__}: {message} {b.fresh(_FLAG).name}"
        failed = converted(~ok.all(), int64)
        b.passed.append(b.node("Gather", _COUNTER, integers([0]), failed, name=name))
    return []


@translates("checkpoint")
def _checkpoint(b: Builder, result: Any, *operands: Array, body: Program, delayed: bool) -> Any:
    return body(*operands)


def _loop(
    b: Builder,
    types: Sequence[ArrayType],
    limit: Array | None,
    goes_on: Array,
    turn: Callable[..., Sequence[Array]],
    carry: Sequence[Array],
) -> list[Array]:
    """`turn(i, *carry) -> (goes_on, *carry, *ys)`. An extra carry ties its checks to the rest."""

    def body(i: Array, _: Array, token: Array, *carry: Array) -> list[Array]:
        again, *rest = turn(i, *carry)
        return [again, token, *rest]

    graph = b.body(body, [_COUNTER, _FLAG, _COUNTER, *[x.type for x in carry]])
    token, *results = b.several(
        "Loop", [_COUNTER, *types], limit, goes_on, _ZERO, *carry, body=graph
    )
    b.passed.append(token)
    return results


@translates("scan")
def _scan(
    b: Builder,
    result: Sequence[ArrayType],
    *operands: Array,
    body: Program,
    length: int,
    reverse: bool,
    consts: int,
    carries: int,
) -> list[Array]:
    fixed, carry, xs = cut(operands, consts, carries)
    always = literal(True, np.dtype(bool))

    def turn(i: Array, *carry: Array) -> list[Array]:
        i = length - 1 - i if reverse else i
        rows = [b.node("Gather", x.type.with_shape(x.shape[1:]), x, i) for x in xs]
        return [always, *body(*fixed, *carry, *rows)]

    last, ys = cut(_loop(b, result, literal(length, int64), always, turn, carry), carries)
    return [*last, *[sliced(y, 0, range(length)[:: -1 if reverse else 1]) for y in ys]]


@translates("while")
def _while(
    b: Builder,
    result: Sequence[ArrayType],
    *operands: Array,
    test: Program,
    body: Program,
    consts: int,
) -> list[Array]:
    def turn(i: Array, *carry: Array) -> list[Array]:
        new = body(*operands[:consts], *carry)
        return [*test(*operands[:consts], *new), *new]

    return _loop(b, result, None, test(*operands)[0], turn, operands[consts:])


@translates("cond")
def _cond(
    b: Builder,
    result: Sequence[ArrayType],
    index: Array,
    *operands: Array,
    branches: Sequence[Program],
    one_by_one: bool,
) -> list[Array]:
    def onwards(number: int) -> list[Array]:
        if number == len(branches) - 1:
            return branches[number](*operands)
        taken = b.body(lambda: [_ZERO, *branches[number](*operands)], [])
        rest = b.body(lambda: [_ZERO, *onwards(number + 1)], [])
        sides = {"then_branch": taken, "else_branch": rest}
        token, *results = b.several("If", [_COUNTER, *result], index == number, **sides)
        b.passed.append(token)
        return results

    return onwards(0)


def to_onnx(fun: Callable[..., Any], /, *example_args: Any, checks: bool = True) -> Any:
    """A function as an `onnx.ModelProto`, with the arrays that it closes over as initializers.

    There is an input for each array among the arguments, named as in `params['w']`, and an output
    for each in the result, named as in `result[0]`. A primitive that ONNX lacks is refused.

    Args:
        example_args: Trees of arrays or of `ShapeDtypeStruct`. They fix the shapes and dtypes.
        checks: Whether an index out of range, or a failed `debug.check`, is an error in the model.
    """
    require_callable(fun, "export.to_onnx")
    call = call_of(fun, example_args, {})
    found = trace_whole("export.to_onnx", call)
    if not found.program.outputs:
        raise located(ValueError, "export.to_onnx: an ONNX model must return an array")
    if (size := sum(x.type.nbytes for x in found.captured)) > _MOST_BYTES:
        raise located(
            ValueError,
            f"export.to_onnx: the function closes over {size} bytes, and an ONNX model holds "
            "under 2 GiB. Make its parameters arguments.",
        )
    program = simplified(found.program, for_kernels=False, may_factor=False)
    names = call.array_names()
    outputs = [f"result{path}" for path in found.result.paths()]
    while not set(outputs).isdisjoint(names):
        outputs = [f"_{name}" for name in outputs]
    with Builder(checks) as b:
        types = program.input_types[len(found.captured) :]
        inputs = [Named(b, name, type) for name, type in zip(names, types)]
        graph = b.graph(lambda *xs: program(*found.captured, *xs), inputs, outputs)
    graph.name = name_of(fun)
    graph.initializer.extend(tensor for tensor, _ in b.initializers.values())
    return b.onnx.helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[b.onnx.helper.make_opsetid("", OPSET)],
        producer_name="funtensor",
        producer_version=__version__,
    )
