"""The typed IR: a program is a list of equations, each a primitive applied to atoms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import Literal
from funtensor.core.errors import Source, replayed_source
from funtensor.core.primitive import Params, Primitive
from funtensor.core.types import ArrayType, Typed

T = TypeVar("T")


class Var(Typed):
    """A value that is defined once, as an input or by an equation."""

    __slots__ = ()

    def __init__(self, type: ArrayType) -> None:
        self.type = type

    def __repr__(self) -> str:
        return f"Var({self.type})"


# In a Program the arrays are all Literals. On the tape of a derivative they can be any array.
Atom: TypeAlias = Var | Array


class Equation(NamedTuple):
    primitive: Primitive
    inputs: Sequence[Atom]
    outputs: Sequence[Var]
    params: Params
    source: Source | None

    @property
    def effectful(self) -> bool:
        return self.primitive.effectful or any(p.effectful for p in self.programs())

    def programs(self) -> Iterator[Program]:
        """The programs among its parameters: bodies and branches."""
        for value in self.params.values():
            if isinstance(value, Program):
                yield value
            elif isinstance(value, tuple) and value and isinstance(value[0], Program):
                yield from value


class Program:
    """A function from arrays to arrays that captures nothing. It is never changed."""

    def __init__(
        self, inputs: Sequence[Var], equations: Sequence[Equation], outputs: Sequence[Atom]
    ) -> None:
        self.inputs = inputs
        self.equations = equations
        self.outputs = outputs
        self.derived: dict[Hashable, Any] = {}
        self._effectful: bool | None = None

    def __repr__(self) -> str:
        from funtensor.core.printer import show

        return show(self)

    @property
    def input_types(self) -> list[ArrayType]:
        return [var.type for var in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        return [atom.type for atom in self.outputs]

    @property  # Python 3.11's cached_property takes a lock, which a fork could leave held
    def effectful(self) -> bool:
        if self._effectful is None:
            self._effectful = any(equation.effectful for equation in self.equations)
        return self._effectful

    def rewired(
        self, inputs: Sequence[Var] | None = None, outputs: Sequence[Atom] | None = None
    ) -> Program:
        """The same equations with other inputs or outputs: fewer, more, or in another order."""
        inputs = self.inputs if inputs is None else inputs
        return prune(Program(inputs, self.equations, self.outputs if outputs is None else outputs))

    def __call__(self, *arguments: Array) -> list[Array]:
        """Apply the equations under the current trace."""
        return self.interpret(arguments, lambda e, operands: e.primitive.bind(operands, e.params))

    def interpret(
        self, arguments: Sequence[Array], apply: Callable[[Equation, list[Array]], Sequence[Array]]
    ) -> list[Array]:
        values: dict[Var, Array] = dict(zip(self.inputs, arguments, strict=True))
        token = replayed_source.set(None)
        try:
            for equation in self.equations:
                replayed_source.set(equation.source)
                operands = [values[x] if isinstance(x, Var) else x for x in equation.inputs]
                values.update(zip(equation.outputs, apply(equation, operands)))
        finally:
            replayed_source.reset(token)
        return [values[x] if isinstance(x, Var) else x for x in self.outputs]


_DERIVED_LIMIT = 64  # for each program


def one_equation(primitive: Primitive, types: Sequence[ArrayType], params: Params) -> Program:
    """The program that only applies a primitive to its inputs."""
    found = primitive.result_type(*types, **params)
    inputs = [Var(t) for t in types]
    outputs = [Var(t) for t in (found if primitive.multiple_results else [found])]
    return Program(inputs, [Equation(primitive, inputs, outputs, params, None)], outputs)


def cached_by_program(derive: Callable[..., T]) -> Callable[..., T]:
    """Remember `derive(program, *hashable)` for as long as the program lives."""

    @functools.wraps(derive)
    def cached(program: Program, *args: Hashable) -> T:
        key = derive, args
        found: T | None = program.derived.get(key)
        if found is None:
            if len(program.derived) >= _DERIVED_LIMIT:
                program.derived.clear()
            found = program.derived[key] = derive(program, *args)
        return found

    return cached


def atom_key(atom: Atom) -> Hashable:
    """Equal for the same variable, and for literals of the same type and bits."""
    return (atom.type, atom._value.tobytes()) if isinstance(atom, Literal) else id(atom)


def exact_key(value: Any) -> Any:
    """A key that tells apart what Python calls equal: 1, 1.0 and True; 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(exact_key, value)
    if isinstance(value, frozenset):
        return frozenset(map(exact_key, value))
    if isinstance(value, float | complex | np.inexact):
        return type(value), repr(value)
    if hasattr(type(value), "__dataclass_fields__") and value.__dataclass_params__.eq:
        fields = [getattr(value, name, None) for name in value.__dataclass_fields__]
        return value, *[exact_key(field) for field in fields if isinstance(field, Hashable)]
    return type(value), value


def prune(program: Program) -> Program:
    """Drop the equations that no output and no effect depends on."""
    needed = {atom for atom in program.outputs if isinstance(atom, Var)}
    kept = []
    for equation in reversed(program.equations):
        if not needed.isdisjoint(equation.outputs) or equation.effectful:
            kept.append(equation)
            needed.update(atom for atom in equation.inputs if isinstance(atom, Var))
    return Program(program.inputs, kept[::-1], program.outputs)


@cached_by_program
def fingerprint(program: Program) -> Hashable:
    """Equal for programs that do the same, and report their errors at the same lines."""
    numbers = {var: i for i, var in enumerate(program.inputs)}

    def atoms(items: Sequence[Atom]) -> Hashable:
        return tuple([numbers[x] if isinstance(x, Var) else atom_key(x) for x in items])

    parts: list[Hashable] = [tuple(program.input_types)]
    for equation in program.equations:
        source = equation.source if equation.primitive.effectful else None
        place = source and (source, source.code.co_filename)
        parts.append((equation.primitive, atoms(equation.inputs), params_key(equation), place))
        numbers.update({var: len(numbers) + i for i, var in enumerate(equation.outputs)})
    return (*parts, atoms(program.outputs))


def params_key(equation: Equation) -> Hashable:
    """Equal for equations of one primitive whose parameters mean the same."""

    def key(value: Any) -> Hashable:
        if isinstance(value, tuple) and value and isinstance(value[0], Program):
            return tuple(map(fingerprint, value))
        return fingerprint(value) if isinstance(value, Program) else (exact_key(value),)

    if equation.primitive.can_remember(equation.params):
        return tuple(equation.params.items())
    return tuple([(name, key(value)) for name, value in equation.params.items()])
