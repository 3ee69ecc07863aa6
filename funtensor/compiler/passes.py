"""The passes from programs to programs, with every rule that they use."""

from funtensor.compiler import simplify_control  # noqa: F401  (for its rules)
from funtensor.compiler.simplify import Simplifier
from funtensor.core.ir import Program


def simplified(program: Program, for_kernels: bool) -> Program:
    if not for_kernels:
        return Simplifier().simplified(program)
    from funtensor.compiler.widening import Widening  # only now, to keep importing quick

    return Widening().simplified(program)
