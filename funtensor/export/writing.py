"""Saving a function: its program in the primitives that a file may hold, and its arrays."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.errors import Source, located
from funtensor.core.ir import Atom, Equation, Program, Var, prune
from funtensor.core.trace import Tracer
from funtensor.core.types import ArrayType
from funtensor.export import container, schema
from funtensor.export.reading import Reader
from funtensor.primitives import control
from funtensor.primitives.linalg.matrices import attach
from funtensor.primitives.transfer import transfer
from funtensor.random.keys import Key
from funtensor.storage.atomic import PathLike
from funtensor.transforms.adjoint import adjoint
from funtensor.transforms.arguments import Call, Traced
from funtensor.transforms.boundary import name_of, require_callable
from funtensor.transforms.jit import call_of
from funtensor.transforms.programs import traced
from funtensor.transforms.replay import replay
from funtensor.tree.walk import Node

_CONTAINERS = {tuple: "tuple", list: "list", dict: "dict", type(None): "none", Key: "key"}


def trace_whole(name: str, call: Call) -> Traced:
    """The trace of a call that captures nothing from a transform around it."""
    found = call.trace_abstractly(name)
    if any(isinstance(x, Tracer) for x in found.captured):
        raise located(TypeError, f"{name}: the function closes over a value that is being traced")
    return found


def _has_python_rule(equation: Equation) -> bool:
    if equation.primitive is attach:
        return equation.params["rule"] not in schema.RULES.values()
    is_custom = equation.primitive in (control.custom, adjoint)
    return is_custom and equation.params.get("rule") is not schema.lost_rule


def _plain(program: Program, differentiable: bool) -> Program:
    """The same program, without the primitives that only stand for others."""

    def inner(value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Program):
            return tuple(map(inner, value))
        return _plain(value, differentiable) if isinstance(value, Program) else value

    def apply(equation: Equation, operands: list[Array]) -> Sequence[Array]:
        primitive, params = equation.primitive, equation.params
        if primitive is transfer:  # a loaded function runs where its arguments are
            return operands
        if primitive is control.call:
            return prune(params["body"]).interpret(operands, apply)
        if primitive in (control.advance, replay):
            return _expansion(equation).interpret(operands, apply)
        if _has_python_rule(equation):
            if differentiable:
                owner = getattr(getattr(params.get("rule"), "__self__", None), "name", "a function")
                raise located(
                    TypeError,
                    f"export.save: {owner} has a custom derivative rule, which is Python code. "
                    "To save its values without that rule, pass differentiable=False.",
                )
            body = inner(_expansion(equation))
            return control.custom.bind(operands, {"body": body, "rule": schema.lost_rule})
        signature = schema.SIGNATURES.get(primitive.name)
        if signature is None or signature.primitive is not primitive:
            raise located(
                TypeError, f"export.save: {primitive} is Python code, which a file cannot hold"
            )
        return primitive.bind(operands, {name: inner(value) for name, value in params.items()})

    return traced(lambda *xs: prune(program).interpret(xs, apply), program.input_types)


def _expansion(equation: Equation) -> Program:
    def expand(*operands: Array) -> Any:
        assert equation.primitive.expand is not None
        results = equation.primitive.expand(*operands, **equation.params)
        return results if equation.primitive.multiple_results else [results]

    return traced(expand, [x.type for x in equation.inputs])


class _Writer:
    def __init__(self) -> None:
        self.arrays: list[NDArray] = []
        self.types: list[ArrayType] = []
        self.sources: dict[tuple[Any, ...], int] = {}

    def array(self, value: NDArray, type: ArrayType) -> int:
        self.arrays.append(value)
        self.types.append(type)
        return len(self.arrays) - 1

    def source(self, source: Source | None) -> int | None:
        if source is None:
            return None
        file = os.path.basename(source.code.co_filename).strip("<>")  # no folder leaves the machine
        key = file, source.line, source.code.co_name, source.scopes, source.backward
        return self.sources.setdefault(key, len(self.sources))

    def program(self, program: Program) -> dict[str, Any]:
        """Variables are numbered as they are defined, inputs first."""
        numbers = {var: i for i, var in enumerate(program.inputs)}

        def atom(x: Atom) -> Any:
            if isinstance(x, Var):
                return numbers[x]
            return [schema.write_type(x.type), np.asarray(x).tobytes().hex()]

        equations = []
        for primitive, inputs, outputs, params, source in program.equations:
            settings = {k: self.parameter(primitive.name, k, value) for k, value in params.items()}
            equations.append([primitive.name, [*map(atom, inputs)], settings, self.source(source)])
            numbers.update({var: len(numbers) + i for i, var in enumerate(outputs)})
        return {
            "inputs": [*map(schema.write_type, program.input_types)],
            "equations": equations,
            "outputs": [*map(atom, program.outputs)],
        }

    def parameter(self, primitive: str, name: str, value: Any) -> Any:
        if name in ("body", "test"):
            return self.program(value)
        if name == "branches":
            return [*map(self.program, value)]
        if name == "held":
            return self.array(value.value, value.type)
        return schema.parameter(primitive, name).write(value)


def _tree(node: Node) -> Any:
    if node is None:
        return None
    cls, static, children = node
    keys = list(static) if cls is dict else []
    if cls not in _CONTAINERS or not all(type(key) in (str, int) for key in keys):
        what = "a dict with such keys" if cls is dict else f"a {cls.__name__}"
        raise located(
            TypeError,
            f"export.save: {what} could not be rebuilt without its source. Close over it, or use "
            "tuples, lists, and dicts with string or integer keys.",
        )
    return [_CONTAINERS[cls], keys, [*map(_tree, children)]]


def save(
    path: PathLike, fun: Callable[..., Any], /, *example_args: Any, differentiable: bool = True
) -> None:
    """Write a function's program, and the arrays that it closes over, for `load`.

    The file is replaced whole or not at all. What is Python code, such as a callback or a primitive
    of your own, is refused.

    Args:
        example_args: Trees of arrays or of `ShapeDtypeStruct`. They fix the shapes and dtypes.
        differentiable: If false, a function with a custom rule is saved without the rule, and
            differentiating through it then raises. Otherwise it is refused.
    """
    require_callable(fun, "export.save")
    call = call_of(fun, example_args, {})
    if call.statics:
        raise located(TypeError, "export.save: fix the static arguments with functools.partial")
    found, writer = trace_whole("export.save", call), _Writer()
    for x in found.captured:
        writer.array(np.asarray(x), x.type)
    assert call.structure.root is not None
    manifest = {
        "name": name_of(fun),
        "arguments": _tree(call.structure.root[2][0]),
        "result": _tree(found.result.root),
        "captured": len(found.captured),
        "program": writer.program(_plain(found.program, differentiable)),
        "arrays": [*map(schema.write_type, writer.types)],
        "sources": [[*key[:3], list(key[3]), key[4]] for key in writer.sources],
    }
    try:
        Reader(manifest, lambda types: writer.arrays)  # nothing is written that would not load
        container.write(path, manifest, writer.arrays)
    except ValueError as error:
        raise located(ValueError, f"export.save: {error}") from None
