"""A small program as a formula."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from funtensor.compiler.passes import simplified
from funtensor.core.errors import located
from funtensor.core.ir import Atom, Equation, Program, Var, prune
from funtensor.core.printer import parameter_text
from funtensor.debug.graphs import named_program
from funtensor.primitives.elementwise import Elementwise

_LONGEST = 200  # equations
_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(1, 6)  # how tightly each binds
_OPERATORS = {
    **{"equal": ("==", 0), "not_equal": ("!=", 0), "less": ("<", 0), "less_equal": ("<=", 0)},
    **{"add": ("+", _SUM), "subtract": ("-", _SUM), "power": ("**", _POWER)},
    **{"multiply": ("*", _PRODUCT), "scale": ("*", _PRODUCT), "divide": ("/", _PRODUCT)},
}
_MATRIX_PRODUCTS = ("ab,bc->ac", "ab,b->a", "a,ab->b", "a,a->")


class _Term(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def _infix(left: _Term, symbol: str, binding: int, right: _Term) -> _Term:
    first = left.within(binding + (binding in (0, _POWER)))
    return _Term(f"{first} {symbol} {right.within(binding + 1)}", binding)


def _term(equation: Equation, operands: list[_Term]) -> _Term:
    name, params = equation.primitive.name, dict(equation.params)
    if name in _OPERATORS:
        return _infix(operands[0], *_OPERATORS[name], operands[1])
    if name == "integer_power":
        return _infix(operands[0], "**", _POWER, _Term(str(params["exponent"])))
    if name == "contract" and params["spec"] in _MATRIX_PRODUCTS:
        return _infix(operands[0], "@", _PRODUCT, operands[1])
    if name == "negative":
        return _Term(f"-{operands[0].within(_POWER)}", _SIGN)
    if name == "transpose" and params["axes"] == (1, 0):
        return _Term(f"{operands[0].within(_ATOM)}.T")
    if name in ("sum", "prod", "max", "min") and not equation.outputs[0].ndim:
        del params["axes"]
    params.pop("weak", None)
    settings = [f"{key}={parameter_text(value)}" for key, value in params.items()]
    return _Term(f"{name}({', '.join([x.text for x in operands] + settings)})")


def _is_trailing_broadcast(equation: Equation) -> bool:
    if equation.primitive.name != "broadcast":
        return False
    ndim, axes = len(equation.params["shape"]), equation.params["axes"]
    return bool(axes == tuple(range(ndim - len(axes), ndim)))


def _without_implied_broadcasts(program: Program) -> Program:
    """NumPy's rules imply one where another operand of an elementwise operation has the shape."""
    narrow: dict[Atom, Atom] = {}
    equations = []
    for equation in program.equations:
        if _is_trailing_broadcast(equation):
            narrow[equation.outputs[0]] = equation.inputs[0]
        elif isinstance(equation.primitive, Elementwise):
            inputs = [narrow.get(x, x) if isinstance(x, Var) else x for x in equation.inputs]
            if np.broadcast_shapes(*[x.shape for x in inputs]) == equation.outputs[0].shape:
                equation = equation._replace(inputs=inputs)
        equations.append(equation)
    return prune(Program(program.inputs, equations, program.outputs))


def formula(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """`fun(*args, **kwargs)`, simplified, as a formula. What is used twice gets a line before it.

    >>> import funtensor as ft, funtensor.numpy as fnp
    >>> print(ft.debug.formula(ft.grad(lambda x: fnp.sin(x * x)), 1.0))
    t1 = cos(x * x) * x
    t1 + t1
    """
    written, names, _ = named_program("debug.formula", fun, args, kwargs)
    program = simplified(written, for_kernels=False, may_factor=False)
    if len(program.equations) > _LONGEST or any(any(e.programs()) for e in program.equations):
        raise located(
            ValueError,
            f"debug.formula takes up to {_LONGEST} operations, and no loops, branches or "
            "checkpoints. Use make_ir or debug.draw.",
        )
    program = _without_implied_broadcasts(program)
    atoms = [*[x for e in program.equations for x in e.inputs], *program.outputs]
    uses = Counter(x for x in atoms if isinstance(x, Var))
    terms, lines = dict(zip(program.inputs, map(_Term, names))), []
    fresh = (_Term(f"t{i}") for i in itertools.count(1) if f"t{i}" not in names)

    def of(atom: Atom) -> _Term:
        if isinstance(atom, Var):
            return terms[atom]
        return _Term(str(atom), _SIGN if str(atom).startswith("-") else _ATOM)

    for equation in program.equations:
        operands, outputs = [of(x) for x in equation.inputs], equation.outputs
        term = _term(equation, operands)
        if len(outputs) == 1 and uses[outputs[0]] == 1:
            terms[outputs[0]] = term
        else:
            terms.update(zip(outputs, fresh))
            targets = ", ".join(terms[var].text for var in outputs)
            lines.append(f"{targets} = {term.text}" if outputs else term.text)
    return "\n".join([*lines, ", ".join(of(x).text for x in program.outputs)])
