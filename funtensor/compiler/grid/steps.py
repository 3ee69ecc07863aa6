"""The steps that only a GPU has."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from funtensor.compiler.expressions import Buffer
from funtensor.compiler.steps import Access, ArrayCall, Block, Group, Part, Step, Tileable, Walk


@dataclass(eq=False)
class Merge(Walk):
    """One pass of a stable sort, in which every `ways` sorted runs of `width` become one.

    Its sources are the keys and, after the first pass, their order. Its targets are the order
    and, before the last pass, the keys.
    """

    width: int
    ways: int

    @property
    def work(self) -> int:
        return 4 * math.prod(self.extents) * self.ways * self.width.bit_length()


@dataclass(eq=False)
class Report(Step):
    """If it is the first to fail, a check leaves its number and its operands for the host."""

    call: ArrayCall

    @property
    def evidence(self) -> Sequence[Buffer]:
        return () if self.call.results else self.call.operands

    def accesses(self) -> Iterator[Access]:
        return self.call.accesses()


class Gemm(NamedTuple):
    """The arguments of BLAS's strided batched product, whose matrices are stored by columns."""

    m: int
    n: int
    k: int
    transposed: Sequence[bool]  # a, b
    leading: Sequence[int]  # a, b, c
    strides: Sequence[int]
    batch: int


@dataclass(eq=False)
class Product(Step):
    """Calls of cuBLAS: one for each entry of `offsets`, which are those of a, b and c."""

    buffers: tuple[Buffer, Buffer, Buffer]
    gemm: Gemm
    offsets: Sequence[Sequence[int]]

    def accesses(self) -> Iterator[Access]:
        yield from (Access(buffer, k == 2) for k, buffer in enumerate(self.buffers))


class Digit(NamedTuple):
    """A part of a flat count: from 0 to `extent`, it moves `step` at a time along an axis."""

    axis: int
    extent: int
    step: int = 1
    limit: int | None = None  # where the axis ends, if its digits can go past that


class Share(NamedTuple):
    """How threads share a step. Each flat count of `outer` is a point of its own result.

    For a point, `lanes` threads of one block, in each of `splits` blocks, count through `inner`.
    """

    outer: Sequence[Digit]
    inner: Sequence[Digit]
    points: int  # for each block
    lanes: int = 1
    adjacent: bool = False  # whether a point's lanes are neighbours, or else a lane's points
    splits: int = 1


def count(digits: Sequence[Digit]) -> int:
    return math.prod(digit.extent for digit in digits)


@dataclass(eq=False)
class Kernel(Step):
    """One launch. Each block goes through the steps, and its threads wait for each other between.

    With several steps and several blocks, a block has `rows` of each step, and needs no others.
    """

    steps: list[Step]
    grid: int = 1
    threads: int = 1
    rows: int = 1
    shares: dict[Step, Share] = field(default_factory=dict)
    near: dict[Buffer, int] = field(default_factory=dict)  # elements of it that a block keeps
    private: set[Buffer] = field(default_factory=set)  # those of `near` that have no other place

    def accesses(self) -> Iterator[Access]:
        return (
            x for step in self.steps for x in step.accesses() if x.buffer.root not in self.private
        )

    def blocks(self) -> Sequence[Block]:
        return [block for step in self.steps for block in step.blocks()]


def flattened(steps: Sequence[Step]) -> Iterator[Step]:
    """Each step, and then those that it holds."""
    for step in steps:
        yield step
        if isinstance(step, Kernel | Group):
            yield from flattened(step.steps)
        else:
            yield from flattened([inner for block in step.blocks() for inner in block.steps])


def leaves(steps: Sequence[Step]) -> list[Tileable]:
    return [step for step in flattened(steps) if isinstance(step, Tileable)]


def whole(buffer: Buffer) -> Buffer:
    """The buffer that this one is all of, seen from outside any body."""
    buffer = buffer.root
    while isinstance(buffer, Part) and buffer.counter is None:
        buffer = buffer.whole.root
    return buffer
