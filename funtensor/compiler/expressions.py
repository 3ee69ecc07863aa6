"""Scalar expressions over loop axes: what a kernel computes at each point.

Equal expressions are one object, so shared work is found by identity.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from funtensor.core import dtypes
from funtensor.core.dtypes import DType
from funtensor.core.ir import Equation, Var, exact_key
from funtensor.core.primitive import Params, Primitive


class Origin(NamedTuple):
    """Why a buffer exists. Only `funtensor.debug` reads this."""

    equation: Equation | None  # the one that was being lowered
    var: Var | None = None  # what it holds, if not a result of that equation
    reason: str = ""


class Buffer:
    """A run of elements in memory.

    Buffers that were found able to share memory form a class, whose `root` stands for them all.
    """

    def __init__(self, size: int, dtype: DType, origin: Origin | None = None) -> None:
        self.size, self.dtype, self.origin = size, dtype, origin
        self.serial = next(_serials)  # by which to order them alike in every process
        self.alias: Buffer | None = None
        self.updated = False  # some elements are written more than once
        self.by_tiles = False  # a loop stacks it as [tile, turn, row]; see `stacking`
        self.unrolled = False  # its last axis is written by separate statements

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}[{self.size}])"

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def root(self) -> Buffer:
        root = self
        while root.alias is not None:
            root = root.alias
        if self.alias is not None:
            self.alias = root
        return root


class Expr:
    """One of these, by `kind`, with what `detail` then holds:

    - "axis": the position along a loop; the axis's number.
    - "constant": the bytes of its value.
    - "position": an integer; its Index.
    - "load": an element of a buffer; (buffer, Index).
    - "clamp": its argument if that is from 0 to a limit, and otherwise the limit; the limit.
    - "fma": `args[0] * args[1] + args[2]`.
    - "apply": a scalar rule; (primitive, its parameters as pairs).
    - "loop": a loop in each lane, started from its arguments; (LaneLoop, the most turns).
    - "pick": a result of such a loop; 0 for whether it is unfinished, and from 1 its state.
    """

    __slots__ = ("args", "axes", "detail", "dtype", "kind", "serial")

    def __init__(self, kind: str, dtype: DType, args: tuple[Expr, ...], detail: Any) -> None:
        self.kind, self.dtype, self.args, self.detail = kind, dtype, args, detail
        self.serial = next(_serials)  # above that of each argument, so it orders evaluation
        self.axes: int = 1 << detail if kind == "axis" else 0  # one bit for each that it varies on
        for arg in args:
            self.axes |= arg.axes

    @property
    def index(self) -> Index | None:
        found: Index | None = self.detail if self.kind == "position" else None
        return self.detail[1] if self.kind == "load" else found

    @property
    def cost(self) -> int:
        if self.kind == "apply":
            return int(self.detail[0].cost)
        if self.kind == "loop":
            return int(self.detail[0].cost)
        return int(self.kind not in ("axis", "constant"))


_serials = itertools.count()
AXES = tuple(Expr("axis", dtypes.int64, (), axis) for axis in range(64))


class Index(NamedTuple):
    """An integer: `offset` plus a multiple of each term. A term is an axis or a clamp."""

    offset: int
    terms: tuple[tuple[Expr, int], ...] = ()

    def stride(self, axis: int) -> int:
        total = 0
        for term, step in self.terms:
            if term.kind == "axis" and term.detail == axis:
                total += step
        return total

    @property
    def computed_axes(self) -> int:
        """The axes that it depends on through data."""
        mask = 0
        for term, _ in self.terms:
            mask |= term.axes if term.kind != "axis" else 0
        return mask

    def span(self, extents: Sequence[int]) -> tuple[int, int]:
        """The least and the greatest value that it takes."""
        low = high = self.offset
        for term, step in self.terms:
            reach = step * (extents[term.detail] - 1 if term.kind == "axis" else term.detail)
            low, high = low + min(reach, 0), high + max(reach, 0)
        return low, high


Point = tuple[Index, ...]  # an Index for each axis of an array
ZERO = Index(0)


def of(term: Expr) -> Index:
    return Index(0, ((term, 1),))


def affine(offset: int, parts: Iterable[tuple[Index, int]]) -> Index:
    """`offset` plus the sum of each index times its factor."""
    steps: dict[Expr, int] = {}
    for index, factor in parts:
        offset += index.offset * factor
        for term, step in index.terms:
            steps[term] = steps.get(term, 0) + step * factor
    terms = [item for item in steps.items() if item[1]]
    return Index(offset, tuple(sorted(terms, key=lambda item: item[0].serial)))


def reachable(roots: Iterable[Expr], known: Container[Expr] = ()) -> set[Expr]:
    """The roots and all that they are made of, short of what is `known`."""
    found = {root for root in roots if root not in known}
    pending = list(found)
    while pending:
        for arg in pending.pop().args:
            if arg not in found and arg not in known:
                found.add(arg)
                pending.append(arg)
    return found


def in_order(nodes: Iterable[Expr]) -> list[Expr]:
    """Each expression after its arguments."""
    return sorted(nodes, key=lambda node: node.serial)


@dataclass(frozen=True, eq=False)
class LaneLoop:
    """`state = updates` while `test`. Both are expressions over `fixed` and `state`."""

    fixed: tuple[Expr, ...]
    state: tuple[Expr, ...]
    test: Expr
    updates: tuple[Expr, ...]
    places: tuple[tuple[int, int], ...]  # the operand and the element that each of those starts as

    @functools.cached_property
    def cost(self) -> int:
        return 1 + sum(node.cost for node in reachable([self.test, *self.updates]))


class Graph:
    """Makes the expressions of one program, each once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Expr] = {}

    def node(self, kind: str, dtype: DType, args: tuple[Expr, ...], detail: Any = None) -> Expr:
        key = kind, dtype, args, exact_key(detail) if kind == "apply" and detail[1] else detail
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = Expr(kind, dtype, args, detail)
        return found

    def constant(self, value: Any, dtype: DType) -> Expr:
        return self.node("constant", dtype, (), np.asarray(value, dtype).tobytes())

    def position(self, index: Index, dtype: DType = dtypes.int64) -> Expr:
        if not index.terms:
            return self.constant(index.offset, dtype)
        return self.node("position", dtype, tuple([t for t, _ in index.terms]), index)

    def load(self, buffer: Buffer, index: Index) -> Expr:
        return self.node("load", buffer.dtype, tuple([t for t, _ in index.terms]), (buffer, index))

    def clamped(self, position: Expr, limit: int) -> Index:
        """A computed position as an index that cannot leave `0..limit`."""
        if position.kind == "constant" or limit == 0:
            value = int(np.frombuffer(position.detail, np.int64)[0]) if limit else 0
            return Index(min(max(value, 0), limit))
        return of(self.node("clamp", dtypes.int64, (position,), limit))

    def apply(
        self, primitive: Primitive, dtype: DType, *args: Expr, params: Params | None = None
    ) -> Expr:
        return self.node("apply", dtype, args, (primitive, tuple(params.items()) if params else ()))

    def rewriter(
        self, nodes: Iterable[Expr], replacements: dict[Expr, Expr]
    ) -> tuple[Callable[[Expr], Expr], Callable[[Index], Index]]:
        """Functions that give any of `nodes`, or an index over them, with some replaced."""
        new = dict(replacements)

        def index(old: Index) -> Index:
            return affine(old.offset, [(of(new[term]), step) for term, step in old.terms])

        for node in in_order(nodes):
            if node in new:
                continue
            args = tuple([new[arg] for arg in node.args])
            if args == node.args:
                new[node] = node
            elif node.kind == "load":
                new[node] = self.load(node.detail[0], index(node.detail[1]))
            elif node.kind == "position":
                new[node] = self.position(index(node.detail), node.dtype)
            else:
                new[node] = self.node(node.kind, node.dtype, args, node.detail)
        return new.__getitem__, index
