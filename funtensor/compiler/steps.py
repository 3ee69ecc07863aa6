"""What a program is lowered to: loop nests, matrix products and control flow over buffers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from funtensor.compiler import tuning
from funtensor.compiler.expressions import AXES, Buffer, Expr, Graph, Index, affine, of, reachable
from funtensor.core import dtypes
from funtensor.core.concrete import NDArray
from funtensor.core.dtypes import DType
from funtensor.core.ir import Equation
from funtensor.core.primitive import Primitive
from funtensor.primitives.arithmetic import maximum, minimum, multiply
from funtensor.primitives.elementwise import add

COMBINERS: dict[str, Primitive] = {"add": add, "multiply": multiply, "max": maximum, "min": minimum}


def identity(combine: Primitive, dtype: DType) -> Any:
    if combine in (add, multiply):
        return int(combine is multiply)
    return dtypes.extremes(dtype)[combine is minimum]


class Pinned(Buffer):
    """A buffer whose place is not the planner's to choose."""


class External(Pinned):
    """An operand or a result of the program, or an array that it holds."""

    def __init__(self, size: int, dtype: DType, held: NDArray | None = None) -> None:
        super().__init__(size, dtype)
        self.held = held


class Part(Pinned):
    """Inside a body, a buffer of the block around it; with a counter, one row of that buffer."""

    def __init__(self, size: int, whole: Buffer, counter: Buffer | None = None) -> None:
        super().__init__(size, whole.dtype)
        self.whole, self.counter = whole, counter


EFFECTS = Pinned(0, dtypes.bool_)  # every effect writes it, which keeps them in order


class Access(NamedTuple):
    buffer: Buffer
    writes: bool
    at: Index | None = None  # None: anywhere


class Step:
    def accesses(self) -> Iterator[Access]:
        raise NotImplementedError

    def blocks(self) -> Sequence[Block]:
        return ()


class Tileable(Step):
    """A step that can run on any range of the `rows` along its axis `row`."""

    extents: tuple[int, ...]
    row: int | None = None
    granule: int = 1  # positions along that axis for each row

    @property
    def rows(self) -> int:
        return 1 if self.row is None else self.extents[self.row] // self.granule

    @property
    def work(self) -> int:
        raise NotImplementedError

    def row_stride(self, index: Index) -> int:
        return 0 if self.row is None else index.stride(self.row) * self.granule


class Store(NamedTuple):
    """At each point of a nest, `buffer[index] = value`; or, with `combine`, a reduction."""

    buffer: Buffer
    at: Index
    value: Expr
    combine: Primitive | None = None
    reduced: int = 0  # a bit for each axis that is combined away
    accumulates: bool = False  # what the buffer holds is combined in too
    factor: Expr | None = None  # a sum's terms are `value * factor`, not rounded
    guard: Expr | None = None  # nothing is written where this is false
    overlapping: int = 0  # a bit for each axis along which threads would write to the same places

    def roots(self) -> list[Expr]:
        optional = [x for x in (self.factor, self.guard) if x is not None]
        return [self.value, *optional, *[term for term, _ in self.at.terms]]


class Nest(Tileable):
    """Loops around some stores. No store reads what another of the nest writes."""

    def __init__(self, extents: tuple[int, ...], stores: Sequence[Store]) -> None:
        self.extents = extents
        self.copies: tuple[Buffer, Buffer] | None = None  # (from, to), if that is all that it does
        self.overwrites = False  # a result may lie over an operand, so no point can be done twice
        self.replace(stores)

    def replace(self, stores: Sequence[Store]) -> None:
        self.stores = list(stores)
        self.nodes = reachable(root for store in stores for root in store.roots())

    def accesses(self) -> Iterator[Access]:
        for node in self.nodes:
            if node.kind == "load":
                yield Access(node.detail[0], False, node.detail[1])
        for store in self.stores:
            yield Access(store.buffer, True, store.at)

    def contiguous_axis(self, index: Index) -> int | None:
        """The axis along which an index steps by one, if it is long enough for a square."""
        if any(term.kind != "axis" for term, _ in index.terms):
            return None
        long = (axis for axis, n in enumerate(self.extents) if n >= tuning.SQUARE)
        return next((axis for axis in long if index.stride(axis) == 1), None)

    @property
    def transposes(self) -> tuple[int, int] | None:
        """If it only copies, reading along one axis and writing along another: those two."""
        store = self.stores[0]
        if len(self.stores) > 1 or store.value.kind != "load" or store.combine or store.guard:
            return None
        read, written = self.contiguous_axis(store.value.detail[1]), self.contiguous_axis(store.at)
        return None if read is None or written is None or read == written else (read, written)

    @property
    def cost(self) -> int:
        return sum(node.cost for node in self.nodes) + len(self.stores)

    @property
    def work(self) -> int:
        return (
            math.prod(self.extents)
            * self.cost
            * max(s.buffer.dtype.itemsize // 4 or 1 for s in self.stores)
        )


def rewritten(graph: Graph, nest: Nest, replacements: dict[Expr, Expr]) -> list[Store]:
    """The stores of a nest, with some of its expressions replaced."""
    if not replacements:
        return nest.stores
    node, index = graph.rewriter(nest.nodes, replacements)
    return [
        s._replace(
            at=index(s.at),
            value=node(s.value),
            factor=s.factor and node(s.factor),
            guard=s.guard and node(s.guard),
        )
        for s in nest.stores
    ]


@dataclass(eq=False)
class Matmul(Tileable):
    """`out = left @ right` over the last three axes (m, n, k), for each point of the others.

    `out` is contiguous along n, and each operand along one of its two axes. An axis may join
    several of the contraction's; its entry in `granules` is the size of all but the first.
    """

    extents: tuple[int, ...]
    granules: tuple[int, ...]
    out: Access
    left: Access
    right: Access
    left_is_copy: bool = False  # made for this alone, so best made a tile at a time
    accumulates: bool = False

    def accesses(self) -> Iterator[Access]:
        yield from (self.left, self.right, self.out)

    @property
    def work(self) -> int:
        return math.prod(self.extents) * self.out.buffer.dtype.itemsize // 8


@dataclass(eq=False)
class Walk(Tileable):
    """A step that goes along axis 1 in order, for each row. Its buffers all have its extents."""

    extents: tuple[int, ...]
    sources: Sequence[Buffer]
    targets: Sequence[Buffer]
    row = 0

    def accesses(self) -> Iterator[Access]:
        steps = [(of(AXES[k]), math.prod(self.extents[k + 1 :])) for k in range(len(self.extents))]
        for buffer in (*self.sources, *self.targets):
            yield Access(buffer, buffer in self.targets, affine(0, steps))

    @property
    def work(self) -> int:
        return 16 * math.prod(self.extents)


@dataclass(eq=False)
class Running(Walk):
    """The running totals of its source."""

    combine: Primitive
    reverse: bool


@dataclass(eq=False)
class Sort(Walk):
    """The stable order of its unsigned source. After that target come three for scratch."""

    wanted: int = 0  # only so many of the first places are read, or if negative the last; 0: all

    @property
    def work(self) -> int:
        return 16 * super().work


@dataclass(eq=False)
class ArrayCall(Step):
    """An equation that is left to its array implementation.

    With `unless`, it is skipped when that buffer of booleans is all true.
    """

    equation: Equation
    operands: Sequence[Buffer]
    results: Sequence[Buffer]
    unless: Buffer | None = None

    def accesses(self) -> Iterator[Access]:
        # What it may leave as it is counts as read.
        kept = () if self.unless is None else (self.unless, *self.results)
        yield from (Access(buffer, False) for buffer in (*self.operands, *kept))
        yield from (Access(buffer, True) for buffer in self.results)
        if self.equation.effectful:
            yield Access(EFFECTS, True)


@dataclass(eq=False)
class Block:
    """Steps in order, and the buffers that live only while they run."""

    steps: list[Step] = field(default_factory=list)
    owned: set[Buffer] = field(default_factory=set)

    def may_move(self, buffer: Buffer) -> bool:
        """Whether nothing outside the block cares where the buffer is, or what it holds."""
        return buffer in self.owned and not isinstance(buffer, Pinned)

    def outside_accesses(self) -> list[Access]:
        found: dict[Access, None] = {}
        for step in self.steps:
            for buffer, writes, _ in step.accesses():
                buffer = buffer.root
                if buffer in self.owned and isinstance(buffer, Part):
                    found[Access(buffer.whole, writes)] = None
                elif buffer not in self.owned:
                    found[Access(buffer, writes)] = None
        return list(found)


@dataclass(eq=False)
class Group(Step):
    """Steps that run a tile of rows at a time, so that what they pass on stays in cache.

    The tiles are divided among `chunks`, the tasks that threads take. A reduction over rows
    accumulates into one of `partials`, which has a copy for each chunk.
    """

    steps: list[Tileable]
    rows: int
    tiles: int = 1
    chunks: int = 1
    granule: int = 1  # tiles start at multiples of this many rows
    parallel: bool = False
    partials: dict[Buffer, Primitive] = field(default_factory=dict)
    local: set[Buffer] = field(default_factory=set)  # only one tile's rows of these exist

    def accesses(self) -> Iterator[Access]:
        for step in self.steps:
            yield from (
                access for access in step.accesses() if access.buffer.root not in self.local
            )

    @property
    def tile_rows(self) -> tuple[int, int]:
        """The fewest and the most rows of a tile. The last also takes what is left over."""
        units, spare = divmod(self.rows, self.granule)
        most = -(-units // self.tiles) * self.granule + spare
        return self.rows if self.tiles == 1 else units // self.tiles * self.granule, most


@dataclass(eq=False)
class Loop(Step):
    """Runs `body` with `control` set to each of `turns`; or for as long as `test` sets it true."""

    body: Block
    control: Buffer
    turns: range | None = None
    test: Block | None = None
    # Above 1, the body is one group whose rows never meet. So each tile takes this many turns by
    # itself, and `control` holds only the number of the first.
    burst: int = 1

    def blocks(self) -> Sequence[Block]:
        return [self.body] if self.test is None else [self.test, self.body]

    def accesses(self) -> Iterator[Access]:
        yield Access(self.control, True)
        for block in self.blocks():
            yield from block.outside_accesses()


@dataclass(eq=False)
class Branch(Step):
    """Runs the block that `index` names, or else the last."""

    index: Buffer | None
    branches: Sequence[Block]

    def blocks(self) -> Sequence[Block]:
        return self.branches

    def accesses(self) -> Iterator[Access]:
        if self.index is not None:
            yield Access(self.index, False)
        for block in self.branches:
            yield from block.outside_accesses()
