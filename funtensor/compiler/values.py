"""During lowering, an array is a function from a point to an expression.

Asking a value for an element builds the expression that computes it, which is all that fusion
is. A view only rewrites the point.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from funtensor.compiler import tuning
from funtensor.compiler.expressions import AXES, ZERO, Buffer, Expr, Graph, Index, Point, affine, of
from funtensor.core.dtypes import DType
from funtensor.core.ir import Var
from funtensor.core.types import Shape
from funtensor.primitives.slicing import Window


class Value:
    """An array that is computed where it is read."""

    def __init__(
        self,
        shape: Shape,
        dtype: DType,
        element: Callable[[Point], Expr],
        sources: Sequence[Value] = (),
        cost: float = 0,
    ) -> None:
        self.shape, self.dtype, self._element = shape, dtype, element
        self.size = math.prod(shape)
        self.cost: float = cost + sum(source.cost for source in sources)
        self.depth: int = 1 + max((source.depth for source in sources), default=0)
        self.reads: frozenset[Buffer] = frozenset().union(*[source.reads for source in sources])
        self.factors: tuple[Value, Value] | None = None  # if it is a product with a single use
        self.var: Var | None = None  # the first that was defined as it
        self._known: dict[Point, Expr] = {}

    def at(self, point: Point) -> Expr:
        point = point if self.shape else ()  # a 0-d operand is read at every point
        found = self._known.get(point)
        if found is None:
            found = self._known[point] = self._element(point)
        return found

    def viewed(self, shape: Shape, source: Point) -> Value:
        """The array whose element at each point is this one's at `source`, a point over AXES."""

        def element(point: Point) -> Expr:
            return self.at(tuple([substituted(index, point) for index in source]))

        return _repeated_cheaply(Value(shape, self.dtype, element, [self]), self)


class View(Value):
    """An array that is in memory, at any strides."""

    def __init__(self, graph: Graph, buffer: Buffer, shape: Shape, layout: Index | None = None):
        super().__init__(shape, buffer.dtype, lambda p: graph.load(buffer, self.offset(p)))
        self.graph, self.buffer, self.reads = graph, buffer, frozenset([buffer])
        self.layout = row_major(shape) if layout is None else layout
        self.cost = tuning.LOAD_COST if self.size <= buffer.size else 1

    def offset(self, point: Point) -> Index:
        return substituted(self.layout, point)

    def viewed(self, shape: Shape, source: Point) -> View:
        return View(self.graph, self.buffer, shape, self.offset(source))

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        return self.size == self.buffer.size and self.layout == row_major(self.shape)

    def merged_stride(self, axes: Sequence[int]) -> int | None:
        """The stride of these axes taken as one, if they can be."""
        axes = [axis for axis in axes if self.shape[axis] != 1]
        strides = [self.layout.stride(axis) for axis in axes]
        joined = all(a == b * self.shape[k] for a, b, k in zip(strides, strides[1:], axes[1:]))
        return (strides[-1] if strides else 0) if joined else None


def _repeated_cheaply(view: Value, source: Value) -> Value:
    if view.size > source.size:  # it stays in cache, or in a register
        view.cost = source.cost / 2 if source.shape else 0
    return view


def substituted(index: Index, point: Point) -> Index:
    return affine(index.offset, [(point[term.detail], step) for term, step in index.terms])


def everywhere(shape: Shape) -> Point:
    """The point that visits each element of a shape."""
    return tuple([of(AXES[axis]) if n != 1 else ZERO for axis, n in enumerate(shape)])


def flat(point: Point, shape: Shape) -> Index:
    return affine(0, [(index, math.prod(shape[k + 1 :])) for k, index in enumerate(point)])


def row_major(shape: Shape) -> Index:
    return flat(everywhere(shape), shape)


def permuted(value: Value, axes: Sequence[int]) -> Value:
    shape = tuple([value.shape[axis] for axis in axes])
    point = everywhere(shape)
    return value.viewed(shape, tuple([point[list(axes).index(k)] for k in range(len(axes))]))


def memory_order(value: Value) -> list[int]:
    """The axes from the outermost in memory to the innermost; as they are, if that is not known."""
    axes = list(range(len(value.shape)))
    if not isinstance(value, View):
        return axes
    steps = {axis: step for axis in axes if (step := abs(value.layout.stride(axis)))}
    ordered = iter(sorted(steps, key=lambda axis: -steps[axis]))
    return [next(ordered) if axis in steps else axis for axis in axes]


def windowed(value: Value, window: Window) -> Value:
    shape = tuple(map(len, window))
    pairs = zip(window, everywhere(shape))
    return value.viewed(shape, tuple([affine(r.start, [(i, r.step)]) for r, i in pairs]))


def regrouped(value: Value, shape: Shape) -> Value | None:
    """The value reshaped, or None if that would take division to index.

    Splitting an axis never does. Joining axes does, unless they are evenly spaced in memory.
    """
    old = [axis for axis, n in enumerate(value.shape) if n != 1]
    new = [axis for axis, n in enumerate(shape) if n != 1]
    source, point = [ZERO] * len(value.shape), everywhere(shape)
    while old:
        joined, split = [old.pop(0)], [new.pop(0)]
        while excess := math.prod(value.shape[k] for k in joined) - math.prod(
            shape[k] for k in split
        ):
            if excess > 0:
                split.append(new.pop(0))
            else:
                joined.append(old.pop(0))
        if len(joined) > 1 and not (
            isinstance(value, View) and value.merged_stride(joined) is not None
        ):
            return None
        # Running off the end of the last joined axis lands on the next of the one before.
        source[joined[-1]] = flat(
            tuple([point[k] for k in split]), tuple([shape[k] for k in split])
        )
    return value.viewed(shape, tuple(source))
