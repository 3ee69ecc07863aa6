"""Programs as plain data that means the same in every process, and back again.

A description leaves nothing out but the user's lines, which it only numbers. So two programs with
one description compile alike, and each reader puts in its own lines.
"""

import functools
import struct
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.concrete import Literal, NDArray
from funtensor.core.errors import Source
from funtensor.core.ir import Atom, Equation, Program, Var
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType
from funtensor.primitives.constants import Held
from funtensor.primitives.control import custom

_LARGEST_BYTES = 256 * 1024  # of one array; writing out more would take longer than it saves
_PLAIN = frozenset([type(None), bool, int, str])

Place = tuple[int, int]


class Indescribable(Exception):
    """The value is, or holds, something that only this process knows: the user's code, say."""


def place_of(source: Source) -> Place:
    return id(source.code), source.instruction


@functools.cache
def _primitives() -> dict[Builtin, str]:
    """The library's own, each by a variable that holds it."""
    homes = "funtensor.primitives.", "funtensor.transforms."
    return {
        value: f"{home}:{name}"
        for home in sorted(home for home in sys.modules.copy() if home.startswith(homes))
        for name, value in vars(sys.modules[home]).items()
        if isinstance(value, Builtin)
    }


def _named(name: str) -> Any:
    home, _, variable = name.partition(":")
    return getattr(sys.modules.get(home), variable, None)


def _name(value: Any) -> str:
    """Of a primitive, class or function that the library or Python defines."""
    if isinstance(value, Builtin):
        name = _primitives().get(value, "")
    else:
        name = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
    if not name.startswith(("funtensor.", "builtins:")) or _named(name) is not value:
        raise Indescribable
    return name


@functools.lru_cache(maxsize=1024)
def _type_text(type: ArrayType) -> str:
    return " ".join(map(str, [int(type.weak), type.dtype.name, *type.shape]))


def _type(text: str) -> ArrayType:
    weak, dtype, *shape = text.split()
    return ArrayType(tuple(map(int, shape)), dtypes.canonical(dtype), weak == "1")


def _contents(kind: str, array: NDArray, type: ArrayType) -> list[Any]:
    if type.nbytes > _LARGEST_BYTES:
        raise Indescribable
    return [kind, _type_text(type), array.tobytes().hex()]


class Writer:
    """`sources` has a line for each number given out, starting with those that it was given."""

    def __init__(self, sources: Sequence[Source] = ()) -> None:
        self.sources = list(sources)
        self._places = {place_of(source): i for i, source in enumerate(sources)}
        self._programs: dict[Program, int] = {}

    def write(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is tuple:
            return ["tuple", *[x if type(x) is int else self.write(x) for x in value]]
        if kind is Literal:
            return _contents("literal", value._value, value.type)
        if kind is Held:
            return _contents("held", value.value, value.type)
        if kind is range:
            return ["range", value.start, value.stop, value.step]
        if kind is float:
            return ["float", struct.pack("d", value).hex()]
        if kind is ArrayType:
            return ["type", _type_text(value)]
        if kind is Program:
            return self._program(value)
        if isinstance(value, np.dtype) and value in dtypes.KIND:
            return ["dtype", _type_text(ArrayType((), value))]
        if isinstance(value, np.number | np.bool_) and value.dtype in dtypes.KIND:
            return _contents("scalar", np.asarray(value), ArrayType((), value.dtype))
        if isinstance(value, tuple):
            return ["record", _name(kind), *map(self.write, value)]
        return ["name", _name(value)]

    def _source(self, source: Source) -> int:
        number = self._places.setdefault(place_of(source), len(self.sources))
        if number == len(self.sources):
            self.sources.append(source)
        return number

    def _program(self, program: Program) -> list[Any]:
        if program in self._programs:
            return ["again", self._programs[program]]
        numbers: dict[Var, int] = {}
        types: list[str] = []

        def define(variables: Sequence[Var]) -> int:
            for var in variables:
                numbers[var] = len(types)
                types.append(_type_text(var.type))
            return len(variables)

        def atoms(items: Sequence[Atom]) -> list[Any]:
            return [numbers[x] if isinstance(x, Var) else self.write(x) for x in items]

        inputs, rows = define(program.inputs), []
        for primitive, operands, results, params, source in program.equations:
            if primitive is custom:  # derivatives have all been taken before anything is compiled
                params = params | {"rule": None}
            settings = {name: self.write(value) for name, value in params.items()}
            line = source and self._source(source)
            name = _primitives().get(primitive) or _name(primitive)  # type: ignore[call-overload]
            rows.append([name, atoms(operands), define(results), settings, line])
        self._programs[program] = len(self._programs)
        return ["program", types, inputs, rows, atoms(program.outputs)]


class Reader:
    """The inverse of a `Writer`. It trusts what it is given."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._programs: list[Program] = []

    def read(self, data: Any) -> Any:
        match data:
            case ["tuple", *items]:
                return tuple(map(self.read, items))
            case ["literal" | "held" | "scalar" as kind, text, digits]:
                type = _type(text)
                array = np.frombuffer(bytes.fromhex(digits), type.dtype).reshape(type.shape).copy()
                if kind == "scalar":
                    return array[()]
                return Held(array, type) if kind == "held" else Literal(array, type)
            case ["range", *bounds]:
                return range(*bounds)
            case ["float", digits]:
                return struct.unpack("d", bytes.fromhex(digits))[0]
            case ["type", text]:
                return _type(text)
            case ["dtype", text]:
                return _type(text).dtype
            case ["program", *parts]:
                self._programs.append(self._program(*parts))
                return self._programs[-1]
            case ["again", number]:
                return self._programs[number]
            case ["record", name, *items]:
                return tuple.__new__(self._known(name), map(self.read, items))
            case ["name", name]:
                return self._known(name)
        return data

    def _known(self, name: str) -> Any:
        if (found := _named(name)) is None:  # its module is one that this process has not needed
            raise Indescribable
        return found

    def _program(
        self, types: list[str], inputs: int, rows: list[Any], outputs: list[Any]
    ) -> Program:
        variables, equations, count = [Var(_type(text)) for text in types], [], inputs

        def atoms(items: list[Any]) -> list[Atom]:
            return [variables[x] if isinstance(x, int) else self.read(x) for x in items]

        for name, operands, results, settings, line in rows:
            params = {key: self.read(value) for key, value in settings.items()}
            source = None if line is None else self._sources[line]
            defined, count = variables[count : count + results], count + results
            equations.append(Equation(self._known(name), atoms(operands), defined, params, source))
        return Program(variables[:inputs], equations, atoms(outputs))
