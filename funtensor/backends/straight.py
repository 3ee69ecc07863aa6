"""The NumPy backend: a program as straight-line Python over the array implementations.

It is the oracle for the native compiler, and a debugger can step through it.
"""

import itertools
import linecache
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from funtensor.backends.executable import Executable
from funtensor.backends.python_loops import CONTROL_FLOW
from funtensor.core.concrete import Concrete, NDArray, quiet
from funtensor.core.errors import GENERATED, replayed_source
from funtensor.core.ir import Atom, Program, Var
from funtensor.core.primitive import Params, Primitive, Rule
from funtensor.core.types import ArrayType

_serial = itertools.count()


@dataclass
class Arrays:
    """A library of arrays. Called with a program, it gives a function of them."""

    asarray: Callable[[Any], Any]
    upload: Callable[[NDArray], Any]
    empty: Callable[[ArrayType], Any]
    implementation: Callable[[Primitive, Sequence[ArrayType], Params], Rule]

    def __call__(self, program: Program) -> Callable[..., Sequence[NDArray]]:
        return _array_function(program, self)


NUMPY = Arrays(
    np.asarray,
    np.asarray,
    lambda type: np.empty(type.shape, type.dtype),
    lambda primitive, types, params: primitive.prepare(types, params)[1],
)


def _array_function(program: Program, arrays: Arrays) -> Callable[..., Sequence[NDArray]]:
    """Its results may be views of its operands."""
    scope: dict[str, Any] = {"asarray": arrays.asarray, "at": replayed_source.set}
    names: dict[Var, str] = {}

    def define(variables: Sequence[Var]) -> str:
        return ", ".join(names.setdefault(var, f"v{len(names)}") for var in variables)

    def hold(prefix: str, value: Any) -> str:
        name = f"{prefix}{len(scope)}"
        scope[name] = value
        return name

    def use(atoms: Sequence[Atom]) -> str:
        return ", ".join(
            names[x] if isinstance(x, Var) else hold("literal", arrays.upload(np.asarray(x)))
            for x in atoms
        )

    last_use = {
        x: i for i, e in enumerate(program.equations) for x in e.inputs if isinstance(x, Var)
    }
    returned = {x for x in program.outputs if isinstance(x, Var)}
    lines = [f"def program({define(program.inputs)}):"]
    for i, equation in enumerate(program.equations):
        primitive = equation.primitive
        if primitive in CONTROL_FLOW:
            run = CONTROL_FLOW[primitive](arrays, **equation.params)
        else:
            run = arrays.implementation(
                primitive, [x.type for x in equation.inputs], equation.params
            )
        label = (
            primitive.name if primitive.name.isascii() and primitive.name.isidentifier() else "op"
        )
        value = f"{hold(label + '_', run)}({use(equation.inputs)})"
        if equation.effectful:
            lines.append(f"at({hold('source', equation.source)})")
        if primitive.multiple_results:
            lines.append(f"[{define(equation.outputs)}] = map(asarray, {value})")
        else:
            value = value if equation.outputs[0].ndim else f"asarray({value})"
            lines.append(f"{define(equation.outputs)} = {value}")
        dead = {x for x in equation.inputs if isinstance(x, Var) and last_use[x] == i} - returned
        if large := sorted(names[x] for x in dead if x.ndim):
            lines.append(f"del {', '.join(large)}")
    lines.append(f"return [{use(program.outputs)}]")

    source, filename = "\n    ".join(lines), f"{GENERATED} program {next(_serial)}"
    exec(compile(source, filename, "exec"), scope)
    function: Callable[..., Sequence[NDArray]] = scope.pop("program")
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    weakref.finalize(function, linecache.cache.pop, filename, None)
    return function


class StraightLine(Executable):
    def __init__(self, program: Program, output_types: Sequence[ArrayType]) -> None:
        super().__init__(program, output_types)
        self._function = NUMPY(program)
        self.attempt = self._attempt

    def _attempt(self, *operands: Any) -> list[Concrete] | None:
        for x, expected in zip(operands, self.input_types):
            if not isinstance(x, Concrete) or x.type is not expected:
                return None
        values = [x._value for x in operands]
        results = quiet().run(self._function, *values)
        given = set(map(id, values))
        # An operand may be borrowed from NumPy, so a result must not be it, or a view of it.
        return [
            Concrete(x.copy() if x.base is not None or id(x) in given else x, t)
            for x, t in zip(results, self.output_types)
        ]
