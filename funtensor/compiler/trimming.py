"""Pruning that reaches into loops and branches, to drop the results and operands nobody needs."""

from collections.abc import Callable, Sequence

from funtensor.core.ir import Equation, Program, Var, cached_by_program
from funtensor.core.masks import Mask, chosen, either, fixed_point
from funtensor.core.primitive import Primitive
from funtensor.primitives.control import checkpoint, cond, scan, while_loop


@cached_by_program
def trimmed(program: Program, wanted: Mask | None = None) -> tuple[Program, Mask]:
    """The program for the wanted outputs alone, and which of its inputs it still reads."""
    outputs = program.outputs if wanted is None else chosen(program.outputs, wanted)
    needed = {atom for atom in outputs if isinstance(atom, Var)}
    kept = []
    for equation in reversed(program.equations):
        used = tuple([var in needed for var in equation.outputs])
        if True in used or equation.effectful:
            if equation.primitive in _NARROWING:
                equation = _NARROWING[equation.primitive](equation, used)
            kept.append(equation)
            needed.update(atom for atom in equation.inputs if isinstance(atom, Var))
    return Program(program.inputs, kept[::-1], outputs), tuple(
        [x in needed for x in program.inputs]
    )


def _taking(program: Program, wanted: Mask | None, read: Sequence[bool]) -> Program:
    program = trimmed(program, wanted)[0]
    return Program(chosen(program.inputs, read), program.equations, program.outputs)


def _narrowed(equation: Equation, read: Sequence[bool], used: Mask, **params: object) -> Equation:
    inputs, outputs = chosen(equation.inputs, read), chosen(equation.outputs, used)
    return equation._replace(inputs=inputs, outputs=outputs, params=equation.params | params)


def _scan(equation: Equation, used: Mask) -> Equation:
    body, consts, carries = (equation.params[name] for name in ("body", "consts", "carries"))
    place, ys = slice(consts, consts + carries), used[carries:]
    carry = fixed_point(used[:carries], lambda carry: trimmed(body, carry + ys)[1][place])
    read = list(trimmed(body, carry + ys)[1])
    read[place] = carry
    params = {"consts": sum(read[:consts]), "carries": sum(carry)}
    return _narrowed(equation, read, carry + ys, body=_taking(body, carry + ys, read), **params)


def _while(equation: Equation, used: Mask) -> Equation:
    test, body, consts = (equation.params[name] for name in ("test", "body", "consts"))
    tested = trimmed(test, None)[1]
    carry = fixed_point(
        either(used, tested[consts:]), lambda carry: trimmed(body, carry)[1][consts:]
    )
    read = either(tested, trimmed(body, carry)[1])[:consts] + carry
    programs = {"test": _taking(test, None, read), "body": _taking(body, carry, read)}
    return _narrowed(equation, read, carry, consts=sum(read[:consts]), **programs)


def _cond(equation: Equation, used: Mask) -> Equation:
    branches = equation.params["branches"]
    read = either(*[trimmed(branch, used)[1] for branch in branches])
    narrow = tuple([_taking(branch, used, read) for branch in branches])
    return _narrowed(equation, (True, *read), used, branches=narrow)


def _checkpoint(equation: Equation, used: Mask) -> Equation:
    read = trimmed(equation.params["body"], used)[1]
    return _narrowed(equation, read, used, body=_taking(equation.params["body"], used, read))


_NARROWING: dict[Primitive, Callable[[Equation, Mask], Equation]] = {
    scan: _scan,
    while_loop: _while,
    cond: _cond,
    checkpoint: _checkpoint,
}
