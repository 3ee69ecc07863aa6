"""Writing values to memory: the one place where loop nests are made.

The rules in `lowering` say what each primitive's result is. This decides which results are
stored, and turns each store into loops.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from funtensor.compiler import tuning
from funtensor.compiler.expressions import AXES, ZERO, Buffer, Expr, Graph, Index, Origin, Point, of
from funtensor.compiler.steps import Block, Nest, Store
from funtensor.compiler.values import Value, View
from funtensor.core.concrete import Concrete
from funtensor.core.dtypes import DType
from funtensor.core.ir import Atom, Equation, Program, Var
from funtensor.core.primitive import Primitive
from funtensor.core.types import Shape

Statement = Callable[[Point], Store]

_NEEDED = "{} needs it laid out in memory"  # in a reason, {} is the primitive being lowered


class Fusion:
    """The lowering of one program into one block."""

    def __init__(
        self, graph: Graph, program: Program, in_loop: bool, outside_loop: "Fusion | None" = None
    ) -> None:
        self.graph, self.program, self.in_loop = graph, program, in_loop
        self.outside_loop = outside_loop  # if the program is the body of a loop
        self.block = Block()
        self.equation: Equation | None = None  # the one that is being lowered
        self.values: dict[Var, Value] = {}
        self.users: dict[Var, list[Equation | None]] = defaultdict(list)  # None: it is returned
        for user, atoms in [*[(e, e.inputs) for e in program.equations], (None, program.outputs)]:
            for atom in atoms:
                if isinstance(atom, Var):
                    self.users[atom].append(user)
        self.pending = {var: len(users) for var, users in self.users.items()}
        self.paired = {
            var
            for slope in program.equations
            if slope.primitive.by_product_of and isinstance(operand := slope.inputs[0], Var)
            for other in self.users[operand]
            if other and other.primitive is slope.primitive.by_product_of
            for var in (*slope.outputs, *other.outputs)
        }
        self.readers: dict[Buffer, list[Var]] = defaultdict(list)

    # Variables

    def read(self, atom: Atom) -> Value:
        if not isinstance(atom, Var):
            assert isinstance(atom, Concrete)
            return self.constant(atom._value, (), atom.dtype)
        self.pending[atom] -= 1
        return self.values[atom]

    def define(self, var: Var, value: Value) -> None:
        users = self.users[var]
        shared = len({id(user) for user in users}) > 1
        value.var = value.var or var
        if value.depth > tuning.DEPTH:
            value = self.in_memory(value, "it ends a long chain of operations")
        elif shared and value.cost > tuning.RECOMPUTE_COST:
            value = self.in_memory(value, "it has several uses, and costs more to compute again")
        elif var in self.paired and value.size > tuning.TINY_ARRAY:
            value = self.in_memory(value, "it shares most of its work with a function or its slope")
        elif shared and None in users and value.reads:
            value = self.in_memory(value, "it is a result")
        if len(users) > 1:
            value.factors = None
        self.values[var] = value
        for buffer in value.reads:
            self.readers[buffer].append(var)

    def constant(self, value: object, shape: Shape, dtype: DType) -> Value:
        node = self.graph.constant(value, dtype)
        return Value(shape, dtype, lambda point: node)

    # Memory

    def fresh(self, shape: Shape, dtype: DType) -> View:
        buffer = Buffer(math.prod(shape), dtype, Origin(self.equation))
        self.block.owned.add(buffer)
        return View(self.graph, buffer, shape)

    def copied(self, value: Value, reason: str = _NEEDED) -> View:
        """The value in a new buffer."""
        target = self.fresh(value.shape, value.dtype)
        target.buffer.origin = Origin(self.equation, value.var, reason)
        self.write(target, value)
        return target

    def scalars(self, value: Value) -> View:
        """The value in a new buffer, written an element at a time with no loop."""
        target = self.fresh(value.shape, value.dtype)
        target.buffer.unrolled = True

        def statement(point: Point) -> Store:
            return Store(target.buffer, target.offset(point), value.at(point))

        self.block.steps.append(_unrolled(value.shape, range(len(value.shape)), statement))
        return target

    def is_steady(self, value: Value) -> bool:
        """Whether this is a loop's body, and the value is the same at every turn."""
        return self.outside_loop is not None and self.block.owned.isdisjoint(value.reads)

    def rearranged(self, value: Value) -> View:
        """A copy to read from, made before the loop if it can be."""
        if self.outside_loop is not None and self.is_steady(value):
            return self.outside_loop.rearranged(value)
        return self.copied(value)

    def in_memory(self, value: Value, reason: str = _NEEDED) -> View:
        return value if isinstance(value, View) else self.copied(value, reason)

    def contiguous(self, value: Value) -> View:
        return value if isinstance(value, View) and value.is_whole else self.copied(value)

    def reusable(self, value: Value, reads: int) -> Value:
        """The value, made cheap if it is to be read more often than it has elements."""
        limit = tuning.BROADCAST_COST if value.size > 1 else tuning.SCALAR_COST
        if reads > value.size and value.cost > limit:
            return self.in_memory(value, "{} reads each element many times")
        return value

    def is_tiny(self, size: int) -> bool:
        return size <= (tuning.TINY_ARRAY if self.in_loop else 1)

    def updatable(self, value: Value, *operands: Value) -> tuple[View, list[Value]]:
        """A copy of `value` to write into, and the other operands of that update.

        The copy is dropped later if nothing reads the original after it. So whatever small
        value still waits to read the original is computed now.
        """

        def waits(other: Value) -> bool:
            return (
                isinstance(value, View) and value.buffer in other.reads and other.size < value.size
            )

        ready = [self.copied(x) if waits(x) else x for x in operands]
        for var in self.readers.pop(value.buffer, ()) if isinstance(value, View) else ():
            if self.pending.get(var) and waits(self.values[var]):
                self.values[var] = self.copied(self.values[var])
        target = self.copied(value, "{} updates it in place")
        target.buffer.updated = True
        return target, ready

    def place(self, targets: Sequence[Buffer], values: Sequence[Value]) -> None:
        """Put the results of the block where they belong, which may be where its inputs were."""

        def is_settled(x: Value) -> bool:
            return isinstance(x, View) and x.is_whole and self.block.may_move(x.buffer)

        settled = [x if is_settled(x) else self.copied(x, "it is a result") for x in values]
        for target, value in zip(targets, settled):
            self.write(View(self.graph, target, value.shape), value)

    # Loops

    def write(self, target: Value, value: Value, combine: Primitive | None = None) -> None:
        """Store a value in a view, or with `combine` fold it into what is there."""
        assert isinstance(target, View)
        buffer, accumulates = target.buffer, combine is not None
        is_copy = target.is_whole and isinstance(value, View) and value.is_whole and not accumulates
        nest = self.loop(
            target.shape,
            lambda p: Store(buffer, target.offset(p), value.at(p), combine, 0, accumulates),
            looped=range(len(target.shape)) if is_copy and target.size > tuning.TINY_ARRAY else (),
        )
        if nest and nest.extents and is_copy and isinstance(value, View):
            nest.copies, buffer.unrolled = (value.buffer, buffer), value.buffer.unrolled

    def reduce(self, value: Value, axes: Sequence[int], combine: Primitive, target: View) -> None:
        """`target` has the axes of `value` that are not among `axes`."""

        def statement(point: Point) -> Store:
            at = target.offset(tuple([i for axis, i in enumerate(point) if axis not in axes]))
            reduced = sum(term.axes for axis in axes for term, _ in point[axis].terms)
            if value.factors is None or combine.name != "add":
                return Store(target.buffer, at, value.at(point), combine, reduced)
            left, right = (factor.at(point) for factor in value.factors)
            return Store(target.buffer, at, left, combine, reduced, factor=right)

        self.loop(value.shape, statement, looped=axes)

    def loop(self, shape: Shape, statement: Statement, looped: Sequence[int] = ()) -> Nest | None:
        """Add a nest that runs `statement` at each point. `looped` axes are never unrolled."""
        if 0 in shape:
            return None
        axes = [axis for axis, n in enumerate(shape) if n != 1]
        if self.is_tiny(math.prod(shape)) and not looped:
            nest = _unrolled(shape, axes, statement)
        else:
            nest = _unrolled(shape, [], statement)
            if axes and axes[-1] not in looped and _is_better_unrolled(nest):
                nest = _unrolled(shape, axes[-1:], statement)
        store = nest.stores[0]
        strides = [abs(step) for term, step in store.at.terms if term.kind == "axis"]
        if store.buffer.size > 1 and min(strides, default=0) != 1:
            store.buffer.unrolled = True
        self.block.steps.append(nest)
        return nest


def _unrolled(shape: Shape, unrolled: Sequence[int], statement: Statement) -> Nest:
    loops = [axis for axis, n in enumerate(shape) if n != 1 and axis not in unrolled]
    point = [of(AXES[loops.index(axis)]) if axis in loops else ZERO for axis in range(len(shape))]
    stores = []
    for positions in itertools.product(*[range(shape[axis]) for axis in unrolled]):
        for axis, position in zip(unrolled, positions):
            point[axis] = Index(position)
        stores.append(statement(tuple(point)))
    return Nest(tuple([shape[axis] for axis in loops]), stores)


def _is_better_unrolled(nest: Nest) -> bool:
    """Whether the last axis is tiny, and cannot simply be joined to the one before it."""
    last = len(nest.extents) - 1
    if nest.extents[last] > tuning.TINY_AXIS or nest.stores[0].buffer.updated:
        return False
    return any(
        (buffer.unrolled and not writes)
        or (last > 0 and index.stride(last - 1) != index.stride(last) * nest.extents[last])
        for buffer, writes, index in nest.accesses()
        if index is not None
    )


def fold(combine: Callable[[Expr, Expr], Expr], terms: Sequence[Expr]) -> Expr:
    """Combine in pairs, which is both quicker and more accurate than in a row."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return combine(fold(combine, terms[:half]), fold(combine, terms[half:]))
