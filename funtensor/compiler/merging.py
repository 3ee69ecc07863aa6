"""Merging nests that have the same loops, so that values pass between them in registers."""

import math
from collections.abc import Iterator

from funtensor.compiler import tuning
from funtensor.compiler.expressions import Buffer, Expr, Graph, Index, in_order, reachable
from funtensor.compiler.steps import Block, Nest, Step, Store, rewritten


class Hazards:
    """For each step in turn, the earlier ones that it must follow."""

    def __init__(self) -> None:
        self._writers: dict[Buffer, set[int]] = {}
        self._readers: dict[Buffer, set[int]] = {}

    def before(self, step: Step) -> set[int]:
        found: set[int] = set()
        for buffer, writes, _ in step.accesses():
            found.update(self._writers.get(buffer.root, ()))
            if writes:
                found.update(self._readers.get(buffer.root, ()))
        return found

    def record(self, step: Step, time: int) -> None:
        accesses = list(step.accesses())
        for buffer, writes, _ in accesses:
            if writes:  # following this step now implies following those that it follows
                self._writers[buffer.root], self._readers[buffer.root] = {time}, set()
        for buffer, writes, _ in accesses:
            if not writes:
                self._readers.setdefault(buffer.root, set()).add(time)


class _Host:
    """A nest that later ones may still join."""

    def __init__(self, graph: Graph, nest: Nest, time: int, on_cpu: bool) -> None:
        self.graph, self.nest, self.time, self.on_cpu = graph, nest, time, on_cpu
        self.stored: dict[tuple[Buffer, Index], Expr] = {}
        self.written: set[Buffer] = set()
        self.read: set[Buffer] = set()
        self.chains: dict[Expr, int] = {}
        self.cost = self.chain = 0
        self._note(nest.stores, nest.nodes)

    def _note(self, stores: list[Store], nodes: set[Expr]) -> None:
        self.cost += sum(node.cost for node in nodes)
        self.chain = max(self.chain, self._chain(nodes)) if self.nest.extents else 0
        self.read.update(node.detail[0].root for node in nodes if node.kind == "load")
        for store in stores:
            self.written.add(store.buffer.root)
            if store.combine is None and not store.buffer.updated:
                self.stored[store.buffer, store.at] = store.value

    def absorb(self, guest: Nest) -> bool:
        nest = self.nest
        if nest.extents != guest.extents or not self._has_room(guest):
            return False
        loads = [n for n in guest.nodes if n.kind == "load" and n.detail[0].root in self.written]
        if not all(load.detail in self.stored for load in loads):
            return False
        if nest.extents:  # scalar code runs in order, so it may overwrite; and is always worth it
            everywhere = (1 << len(nest.extents)) - 1
            shares = loads or any(
                n.axes == everywhere and n.kind != "axis" for n in guest.nodes & nest.nodes
            )
            only_moves = (
                all(node.kind in ("axis", "load") for node in guest.nodes)
                and not guest.stores[0].combine
            )
            if only_moves and not loads:  # nothing to save, and it may belong with later steps
                return False
            if not (shares and self._is_safe(guest) and self._reduces_with(guest)):
                return False
        stores = rewritten(self.graph, guest, {x: self.stored[x.detail] for x in loads})
        fresh = reachable((root for s in stores for root in s.roots()), nest.nodes)
        # A processor overlaps the turns of two short loops better than those of one long chain.
        is_long = self.on_cpu and loads and math.prod(nest.extents) >= tuning.CHAINED_SIZE
        shortens = 2 * self.chain > tuning.CHAIN_COST  # a cut just after the start would not
        if is_long and shortens and self._chain(fresh) > max(tuning.CHAIN_COST, self.chain + 4):
            return False
        nest.stores += stores
        nest.nodes |= fresh
        self._note(stores, fresh)
        return True

    def _chain(self, nodes: set[Expr]) -> int:
        """The cost of the longest run of dependent operations that ends in one of these."""
        for node in in_order(nodes):
            self.chains[node] = node.cost + max((self.chains[x] for x in node.args), default=0)
        return max((self.chains[node] for node in nodes), default=0)

    def _has_room(self, guest: Nest) -> bool:
        if not guest.extents:
            return len(self.nest.nodes) + len(self.nest.stores) < tuning.BLOCK_NODES
        added = sum(node.cost for node in guest.nodes - self.nest.nodes)
        lasting = [s for s in self.nest.stores + guest.stores if s.combine or s.buffer.updated]
        return self.cost + added <= tuning.NEST_COST and len(lasting) <= tuning.NEST_STORES

    def _is_safe(self, guest: Nest) -> bool:
        """Whether the guest writes nothing that the host could see, or write again."""
        return not any(
            s.buffer.root in self.read or (s.buffer.updated and s.buffer.root in self.written)
            for s in guest.stores
        )

    def _reduces_with(self, guest: Nest) -> bool:
        """On a CPU, those over the first axis alone can accumulate in memory beside the others."""
        masks = {store.reduced for store in self.nest.stores + guest.stores} - {0}
        inner = {mask & ~1 for mask in masks} - {0}
        has_rows = self.nest.extents[0] >= 4 * tuning.CORES
        return len(masks) <= 1 or (self.on_cpu and len(inner) == 1 and has_rows)


def _is_mergeable(step: Step) -> bool:
    if not isinstance(step, Nest):
        return False
    scatters = any(s.guard is not None or s.at.computed_axes or s.overlapping for s in step.stores)
    return not step.extents or not (scatters or step.copies)


def merge_nests(graph: Graph, block: Block, on_cpu: bool = True) -> None:
    # Scalar code that waits for nothing goes first, where it keeps no two nests apart.
    prologue = _Host(graph, Nest((), []), 0, on_cpu)
    steps: list[Step] = [prologue.nest]
    hazards = Hazards()
    hosts: dict[int, _Host] = {0: prologue}
    latest: dict[tuple[int, ...], _Host] = {(): prologue}

    readers: dict[Expr, _Host] = {}  # the last nest to make each load

    def candidates(nest: Nest) -> Iterator[_Host]:
        earliest = max(hazards.before(nest), default=-1)
        if earliest in hosts:
            yield hosts[earliest]
        sharing = {readers[node].time for node in nest.nodes if node in readers}
        yield from (hosts[time] for time in sorted(sharing, reverse=True)[:2] if time > earliest)
        if nest.extents in latest and latest[nest.extents].time > earliest:
            yield latest[nest.extents]

    for step in block.steps:
        time = len(steps)
        if isinstance(step, Nest) and _is_mergeable(step):
            host = next((host for host in candidates(step) if host.absorb(step)), None)
            if host is not None:
                hazards.record(step, host.time)
                continue
            hosts[time] = latest[step.extents] = _Host(graph, step, time, on_cpu)
            readers.update({x: hosts[time] for x in step.nodes if x.kind == "load" and x.axes})
        steps.append(step)
        hazards.record(step, time)
    block.steps = steps


def drop_dead_stores(block: Block) -> None:
    needed: set[Buffer] = set()

    def is_needed(buffer: Buffer) -> bool:
        return buffer.root in needed or not block.may_move(buffer.root)

    kept = []
    for step in reversed(block.steps):
        if isinstance(step, Nest):
            step.replace([store for store in step.stores if is_needed(store.buffer)])
        accesses = list(step.accesses())
        if any(writes and is_needed(buffer) for buffer, writes, _ in accesses):
            kept.append(step)
            needed.update(buffer.root for buffer, writes, _ in accesses if not writes)
    block.steps = kept[::-1]
