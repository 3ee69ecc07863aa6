"""Going through a program, and the two ways to lower an equation that has no rule of its own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from funtensor.compiler.expressions import Expr, Point
from funtensor.compiler.fusion import Fusion
from funtensor.compiler.steps import ArrayCall
from funtensor.compiler.values import Value, View
from funtensor.core import dtypes
from funtensor.core.ir import Equation
from funtensor.core.primitive import Primitive
from funtensor.primitives.arithmetic import imag, make_complex, multiply, negative, subtract
from funtensor.primitives.checks import check
from funtensor.primitives.elementwise import add, convert, select
from funtensor.primitives.logic import bitcast

# (fusion, equation, *operands, **params) -> the result, a list of them, or None to decline
Rule = Callable[..., Any]
F = TypeVar("F", bound=Rule)
RULES: dict[Primitive, Rule] = {}


def lowers(*primitives: Primitive) -> Callable[[F], F]:
    def register(rule: F) -> F:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def has_arithmetic(dtype: dtypes.DType) -> bool:
    """Kernels only move complex numbers and halves about. `halves` widens the latter first."""
    return dtypes.KIND[dtype] != "c" and dtype not in dtypes.HALVES


def lower(fusion: Fusion, inputs: Sequence[Value]) -> list[Value]:
    """Add the steps of the fusion's program to its block, and return the program's results."""
    for var, value in zip(fusion.program.inputs, inputs, strict=True):
        fusion.define(var, value)
    for equation in fusion.program.equations:
        fusion.equation = equation
        operands = [fusion.read(atom) for atom in equation.inputs]
        if not equation.effectful and all(var.size == 0 for var in equation.outputs):
            results: Any = [fusion.constant(0, var.shape, var.dtype) for var in equation.outputs]
        else:
            rule = RULES.get(equation.primitive, _elementwise)
            results = rule(fusion, equation, *operands, **equation.params)
        if results is None:
            results = array_call(fusion, equation, operands)
        for var, value in zip(
            equation.outputs, results if isinstance(results, list) else [results]
        ):
            fusion.define(var, value)
    return [fusion.read(atom) for atom in fusion.program.outputs]


def array_call(fusion: Fusion, equation: Equation, operands: Sequence[Value]) -> list[View]:
    buffers = [fusion.contiguous(x).buffer for x in operands]
    results = [fusion.fresh(var.shape, var.dtype) for var in equation.outputs]
    unless = buffers[0] if equation.primitive is check else None
    fusion.block.steps.append(ArrayCall(equation, buffers, [x.buffer for x in results], unless))
    return results


def _elementwise(fusion: Fusion, equation: Equation, /, *operands: Value, **params: Any) -> Any:
    primitive, graph = equation.primitive, fusion.graph
    if primitive.scalar is None or primitive.multiple_results or primitive.effectful:
        return None
    (result,) = equation.outputs
    every = [x.dtype for x in operands] + [result.dtype]
    widens = primitive is convert and set(every) - set(dtypes.HALVES) == {dtypes.float32}
    is_real_part = primitive is convert and dtypes.real_of(every[0]) == result.dtype
    moves_bits = is_real_part or primitive in (select, bitcast, imag, make_complex)
    if not (all(map(has_arithmetic, every)) or widens or moves_bits):
        return None
    if any(x.shape not in ((), result.shape) for x in operands):
        return None
    sources = [fusion.reusable(x, result.size) for x in operands]

    def element(point: Point) -> Expr:
        return graph.apply(primitive, result.dtype, *[x.at(point) for x in sources], params=params)

    fused = _multiply_add(fusion, primitive, sources) if result.type.kind == "f" else None
    distinct = list(dict.fromkeys(sources))
    hoisted = sum(x.cost for x in distinct if x.shape != result.shape)
    value = Value(result.shape, result.dtype, fused or element, distinct, primitive.cost - hoisted)
    if primitive is multiply and result.type.kind == "f":
        value.factors = sources[0], sources[1]
    return value


def _multiply_add(
    fusion: Fusion, primitive: Primitive, operands: Sequence[Value]
) -> Callable[[Point], Expr] | None:
    """Decided once for the equation, so that it rounds alike wherever it is recomputed."""
    if primitive not in (add, subtract):
        return None
    side = next((i for i, x in enumerate(operands) if x.factors), None)
    if side is None:
        return None
    graph, factors, other = fusion.graph, operands[side].factors or (), operands[1 - side]

    def element(point: Point) -> Expr:
        args = [*[x.at(point) for x in factors], other.at(point)]
        if primitive is subtract:
            negated = 0 if side else 2
            args[negated] = graph.apply(negative, other.dtype, args[negated])
        return graph.node("fma", other.dtype, tuple(args))

    return element
