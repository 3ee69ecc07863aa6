"""Programs as text."""

import itertools
import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from funtensor.core.ir import Atom, Program, Var


def show(program: Program) -> str:
    """One line an equation. A `~` before a dtype marks it as weak."""
    fresh = (
        "".join(letters)
        for length in itertools.count(1)
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    return "\n".join(_lines(program, "program", defaultdict(lambda: next(fresh))))


def _lines(program: Program, title: str, names: dict[Var, str]) -> Iterator[str]:
    def declare(variables: Sequence[Var]) -> str:
        return ", ".join(f"{names[var]}: {var.type}" for var in variables)

    def use(atoms: Sequence[Atom]) -> list[str]:
        return [names[atom] if isinstance(atom, Var) else str(atom) for atom in atoms]

    yield f"{title}({declare(program.inputs)}):"
    for equation in program.equations:
        inner = list(equation.programs())
        settings = [
            f"{name}={parameter_text(value)}"
            for name, value in equation.params.items()
            if not (inner and _holds_programs(value))
        ]
        target = f"{declare(equation.outputs)} = " if equation.outputs else ""
        yield f"  {target}{equation.primitive}({', '.join(use(equation.inputs) + settings)})"
        for name, value in equation.params.items():
            if inner and _holds_programs(value):
                for body in value if isinstance(value, tuple) else [value]:
                    yield from ("    " + line for line in _lines(body, name, names))
    yield f"  return {', '.join(use(program.outputs))}".rstrip()


def _holds_programs(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, tuple) and value else value, Program)


def parameter_text(value: Any) -> str:
    if isinstance(value, range):
        return f"{value.start}:{value.stop}" + (f":{value.step}" if value.step != 1 else "")
    if type(value) is tuple:
        return f"[{', '.join(map(parameter_text, value))}]"
    if isinstance(value, np.dtype):
        return str(value)
    return getattr(value, "__name__", None) or repr(value)
