from funtensor.core.ir import Program, prune


def simplify(program: Program) -> Program:
    return prune(program)
