"""The passes from programs to programs, in order."""

from funtensor.compiler import simplify_control  # noqa: F401  (for its rules)
from funtensor.compiler.factoring.rewriting import Choice, factored, has_candidates
from funtensor.compiler.simplify import Simplifier
from funtensor.compiler.widening import Widening
from funtensor.core.ir import Program


def simplified(program: Program, for_kernels: bool, may_factor: bool = True) -> Program:
    return simplified_by(Widening if for_kernels else Simplifier, program, may_factor)


def simplified_by(simplifier: type[Simplifier], program: Program, may_factor: bool) -> Program:
    simple = simplifier().simplified(program)
    if may_factor and has_candidates(simple):
        return simplifier().simplified(factored(program, []))
    return simple


def choices(program: Program) -> list[Choice]:
    """What factoring makes of a program."""
    found: list[Choice] = []
    factored(program, found)
    return found
