"""Loading a function. Each equation is rebuilt through its type rule, so none can lie."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import Concrete, Literal, NDArray
from funtensor.core.errors import ShapeError, Source, located
from funtensor.core.ir import Atom, Equation, Program, Var
from funtensor.core.primitive import Params
from funtensor.core.types import ArrayType
from funtensor.export import container, schema
from funtensor.export.schema import expect, flag, integer, listed, text
from funtensor.primitives.constants import Held
from funtensor.primitives.elementwise import converted
from funtensor.random.keys import Key
from funtensor.storage.atomic import PathLike
from funtensor.transforms.jit import Jitted, jit

_FIELDS = ("name", "arguments", "result", "captured", "program", "arrays", "sources")
_NO_CODE = (lambda: None).__code__  # carries a place; it is never run


def _fields(value: Any, names: Sequence[str]) -> list[Any]:
    expect(type(value) is dict and value.keys() == set(names), f"the fields {list(names)}", value)
    return [value[name] for name in names]


def _deeper(depth: int) -> int:
    expect(depth < schema.DEEPEST, f"nesting at most {schema.DEEPEST} deep", depth + 1)
    return depth + 1


def _name(value: Any) -> str:
    return "".join(c for c in text(value)[:200] if c.isprintable())


def _source(value: Any) -> Source:
    file, line, function, scopes, backward = listed(value, 5)
    code = _NO_CODE.replace(
        co_filename=f"<{_name(file)}>",  # so that no local file of that name is shown for it
        co_name=_name(function),
        co_firstlineno=integer(line, 0, 2**30),
    )
    return Source(code, -1, tuple(map(text, listed(scopes)[: schema.DEEPEST])), flag(backward))


def _template(node: Any, depth: int = 0) -> Any:
    if node is None:
        return 0
    kind, keys, nodes = listed(node, 3)
    children: list[Any] = [_template(child, _deeper(depth)) for child in listed(nodes)]
    if kind == "dict":
        expect(all(type(key) in (str, int) for key in listed(keys, len(children))), "keys", keys)
        return dict(zip(keys, children))
    if kind == "key" and children == [0]:
        return Key(children[0])
    expect(kind in ("tuple", "list") or (kind == "none" and not children), "a container", node)
    return None if kind == "none" else tuple(children) if kind == "tuple" else children


def _require_counts(name: str, operands: int, params: Params) -> None:
    """What the type rules of these take for granted."""
    if name in ("scan", "while"):
        state = params["consts"] + params.get("carries", 0)
        expect(state <= operands, f"consts and carries among its {operands} operands", state)
    elif name == "cond":
        expect(len(params["branches"]) > 0, "a branch", [])
    elif name == "check":
        schema.require_plain_fields(params["message"], operands - 1)


class Reader:
    """A manifest, checked and turned into a program. It raises ValueError or TypeError."""

    def __init__(
        self, manifest: Any, read_arrays: Callable[[list[ArrayType]], list[NDArray]]
    ) -> None:
        name, arguments, result, captured, program, arrays, sources = _fields(manifest, _FIELDS)
        types = [*map(schema.read_type, listed(arrays))]
        self.name, self._held = _name(name), [*map(Held, read_arrays(types), types)]
        self._sources = [*map(_source, listed(sources))]
        self.program = self._program(program, 0)
        held = self._held[: integer(captured, 0, len(types))]
        self.captured = [Concrete(x.value, x.type) for x in held]
        self.arguments, self.result = (tree.structure(_template(x)) for x in (arguments, result))
        given, inputs = types[:captured], self.program.input_types
        fits = inputs[:captured] == given and len(inputs) == captured + self.arguments.num_leaves
        expect(fits, "an input for each captured array and each argument", inputs)
        expect(
            len(self.program.outputs) == self.result.num_leaves, "a leaf for each output", result
        )

    def _program(self, value: Any, depth: int) -> Program:
        inputs, rows, outputs = _fields(value, ("inputs", "equations", "outputs"))
        variables = [Var(schema.read_type(t)) for t in listed(inputs)]

        def atom(x: Any) -> Atom:
            if type(x) is not list:
                return variables[integer(x, 0, len(variables) - 1)]
            written, bits = listed(x, 2)
            found = schema.read_type(written)
            expect(not found.ndim, "a number", x)
            return Literal(container.array_of(bytearray.fromhex(text(bits)), found), found)

        equations = []
        for number, row in enumerate(listed(rows)):
            try:
                name, operands, params, source = listed(row, 4)
                expect(text(name) in schema.SIGNATURES, "a primitive of this version", name)
                equation = self._equation(
                    name, [*map(atom, listed(operands))], params, source, depth
                )
            except (ValueError, TypeError) as error:
                raise ValueError(f"equation {number}: {_first_line(error)}") from None
            equations.append(equation)
            variables += equation.outputs
        return Program(variables[: len(inputs)], equations, [*map(atom, listed(outputs))])

    def _equation(
        self, name: str, inputs: list[Atom], written: Any, source: Any, depth: int
    ) -> Equation:
        primitive, count, or_more, names = schema.SIGNATURES[name]
        fits = len(inputs) == count or (or_more and len(inputs) > count)
        expect(fits, f"{count}{' or more' * or_more} operands of {name}", len(inputs))
        values = _fields(written, names)
        params = {k: self._parameter(name, k, value, depth) for k, value in zip(names, values)}
        _require_counts(name, len(inputs), params)
        found = primitive.result_type(*[x.type for x in inputs], **params)
        outputs = [
            Var(schema.bounded(t)) for t in (found if primitive.multiple_results else [found])
        ]
        place = (
            None if source is None else self._sources[integer(source, 0, len(self._sources) - 1)]
        )
        return Equation(primitive, inputs, outputs, params, place)

    def _parameter(self, primitive: str, name: str, value: Any, depth: int) -> Any:
        if name in ("body", "test"):
            return self._program(value, _deeper(depth))
        if name == "branches":
            return tuple(self._program(branch, _deeper(depth)) for branch in listed(value))
        if name == "held":
            return self._held[integer(value, 0, len(self._held) - 1)]
        return schema.parameter(primitive, name).read(value)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _as_saved(x: Array, saved: ArrayType, what: str) -> Array:
    strong, default = (saved.dtype, False), dtypes.get_default_float()
    yields = x.type.weak and dtypes.join((x.dtype, True), strong, default) == strong
    if x.shape != saved.shape or not (x.dtype == saved.dtype or yields):
        raise located(ShapeError, f"{what} was saved as {saved}, but is {x.type}")
    return converted(x, saved.dtype, saved.weak)


def load(path: PathLike) -> Jitted[..., Any]:
    """The function that `save` wrote, jitted. It takes arguments like the examples, by position.

    Nothing in the file is run as code. One that is damaged, or is not a well-typed program, raises
    ValueError.
    """
    with open(os.fspath(path), "rb") as file:
        try:
            saved = Reader(
                container.read_manifest(file), lambda ts: container.read_arrays(file, ts)
            )
        except (ValueError, TypeError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise located(ValueError, f"cannot load {os.fspath(path)}: {cause}") from None

    def loaded(*args: Any) -> Any:
        leaves, structure = tree.flatten(args)
        if structure != saved.arguments:
            raise located(TypeError, f"{saved.name} takes {saved.arguments}, not {structure}")
        types = saved.program.input_types[len(saved.captured) :]
        names = [f"{saved.name}'s args{path}" for path in structure.paths()]
        results = saved.program(*saved.captured, *map(_as_saved, leaves, types, names))
        return saved.result.unflatten(results)

    loaded.__name__ = loaded.__qualname__ = saved.name
    return jit(loaded)
