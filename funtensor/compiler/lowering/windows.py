"""Lowering of sliding windows. Unfolding is only a view, so no copy of the windows is made here."""

from funtensor.compiler.expressions import Point, affine
from funtensor.compiler.fusion import Fusion
from funtensor.compiler.lowering.dispatch import has_arithmetic, lowers
from funtensor.compiler.steps import Store
from funtensor.compiler.values import Value, View, everywhere
from funtensor.core.ir import Equation
from funtensor.core.masks import cut
from funtensor.core.types import Shape
from funtensor.primitives.elementwise import add
from funtensor.primitives.windows import Slidings, fold, unfold


def _source(point: Point, axis: int, sliding: Slidings) -> Point:
    """The element that a point of the windows stands for."""
    before, windows, offsets, after = cut(point, axis, len(sliding), len(sliding))
    parts = zip(sliding, windows, offsets)
    return (*before, *[affine(0, [(o, s.stride), (w, s.dilation)]) for s, o, w in parts], *after)


@lowers(unfold)
def _unfold(fusion: Fusion, equation: Equation, x: Value, axis: int, sliding: Slidings) -> Value:
    (result,) = equation.outputs
    return fusion.reusable(x, result.size).viewed(
        result.shape, _source(everywhere(result.shape), axis, sliding)
    )


@lowers(fold)
def _fold(
    fusion: Fusion, equation: Equation, y: Value, axis: int, sliding: Slidings, shape: Shape
) -> View | None:
    if not has_arithmetic(y.dtype):
        return None
    zeros = fusion.constant(0, shape, y.dtype)
    overlaps = any(s.reach > s.stride for s in sliding)
    if not overlaps and y.size == zeros.size:
        target = fusion.fresh(shape, y.dtype)
    else:
        target = fusion.updatable(zeros)[0]

    def statement(point: Point) -> Store:
        at = target.offset(_source(point, axis, sliding))
        if not overlaps:
            return Store(target.buffer, at, y.at(point))
        slid = sum(term.axes for i in point[axis : axis + 2 * len(sliding)] for term, _ in i.terms)
        return Store(target.buffer, at, y.at(point), add, accumulates=True, overlapping=slid)

    fusion.loop(y.shape, statement)
    return target
