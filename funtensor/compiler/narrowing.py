"""Computing only the part of a contraction that is read.

The gradient of `concatenate([x, h]) @ w` is one product, of which only h's columns may be wanted.
"""

from collections import Counter

from funtensor.core.ir import Equation, Program, Var
from funtensor.primitives.contraction import contract, terms
from funtensor.primitives.slicing import take_slice


def narrowed(program: Program) -> Program:
    """Where a slice is the only use of a contraction, its operands are sliced instead."""
    products = {id(e.outputs[0]) for e in program.equations if e.primitive is contract}
    slices = [
        e for e in program.equations if e.primitive is take_slice and id(e.inputs[0]) in products
    ]
    if not slices:
        return program
    every = [*program.outputs, *[x for e in program.equations for x in e.inputs]]
    uses = Counter(x for x in every if isinstance(x, Var))
    only = {x: e for e in slices if isinstance(x := e.inputs[0], Var) and uses[x] == 1}
    dropped, equations = set(map(id, only.values())), []
    for equation in program.equations:
        if equation.primitive is contract and (part := only.get(equation.outputs[0])):
            equations += _of_parts(equation, part)
        elif id(equation) not in dropped:
            equations.append(equation)
    return Program(program.inputs, equations, program.outputs)


def _of_parts(product: Equation, part: Equation) -> list[Equation]:
    *sides, result = terms(product.params["spec"])
    ranges, equations, operands = dict(zip(result, part.params["window"])), [], []
    for x, labels in zip(product.inputs, sides):
        window = tuple([ranges.get(label, range(n)) for label, n in zip(labels, x.shape)])
        if window != tuple(map(range, x.shape)):
            piece = Var(x.type.with_shape(tuple(map(len, window))))
            equations.append(Equation(take_slice, [x], [piece], {"window": window}, part.source))
            x = piece
        operands.append(x)
    return [*equations, product._replace(inputs=operands, outputs=part.outputs)]
