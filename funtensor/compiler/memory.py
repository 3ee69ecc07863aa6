"""Placing buffers in one arena, where those that are never alive together share memory."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence

from funtensor.compiler.expressions import Buffer
from funtensor.compiler.steps import Block, Group, Step

ALIGNMENT = 64  # bytes: a cache line, so that no two threads write to one
_PAGE = 4096


def _padded(nbytes: int) -> int:
    """Buffers a whole number of pages apart would compete for the same cache sets."""
    size = -(-max(nbytes, 1) // ALIGNMENT) * ALIGNMENT
    return size + 3 * ALIGNMENT if size % _PAGE == 0 else size


class _Heap:
    """First-fit allocation of offsets."""

    def __init__(self) -> None:
        self.gaps: list[tuple[int, int]] = []  # (start, end), in order
        self.top = self.peak = 0

    def take(self, size: int) -> int:
        for i, (start, end) in enumerate(self.gaps):
            if end - start >= size:
                self.gaps[i : i + 1] = [(start + size, end)] if end - start > size else []
                return start
        self.top += size
        self.peak = max(self.peak, self.top)
        return self.top - size

    def give(self, start: int, size: int) -> None:
        i, end = bisect.bisect(self.gaps, (start, start)), start + size
        if i < len(self.gaps) and self.gaps[i][0] == end:
            end = self.gaps.pop(i)[1]
        if i and self.gaps[i - 1][1] == start:
            i -= 1
            start = self.gaps.pop(i)[0]
        if end == self.top:
            self.top = start
        else:
            self.gaps.insert(i, (start, end))


class Memory:
    """The arena: first what all threads share, then the tiles that each works on."""

    def __init__(self, block: Block) -> None:
        self.offsets: dict[Buffer, int] = {}
        self.tile_offsets: dict[Buffer, int] = {}
        self.tile_bytes = 0  # for each thread
        heap = _Heap()
        self._place_block(block, heap)
        self.shared_bytes = heap.peak

    def _place_block(self, block: Block, heap: _Heap) -> None:
        sizes = {buffer: buffer.nbytes for buffer in block.owned if block.may_move(buffer)}
        for step in _allocating(block.steps, sizes, heap, self.offsets):
            for inner in step.blocks():
                self._place_block(inner, heap)
            if isinstance(step, Group):
                tile = _Heap()
                local = {b: b.nbytes // step.rows * step.tile_rows[1] for b in step.local}
                for _ in _allocating(step.steps, local, tile, self.tile_offsets):
                    self.tile_bytes = max(self.tile_bytes, tile.peak)


def _allocating(
    steps: Sequence[Step], sizes: dict[Buffer, int], heap: _Heap, offsets: dict[Buffer, int]
) -> Iterable[Step]:
    """Go through the steps, with each of `sizes` allocated from its first use to its last."""
    first: dict[int, list[Buffer]] = defaultdict(list)
    last: dict[Buffer, int] = {}
    for time, step in enumerate(steps):
        for access in step.accesses():
            if (buffer := access.buffer.root) in sizes:
                if buffer not in last:
                    first[time].append(buffer)
                last[buffer] = time
    ending: dict[int, list[Buffer]] = defaultdict(list)
    for buffer, time in last.items():
        ending[time].append(buffer)
    for time, step in enumerate(steps):
        for buffer in first[time]:
            offsets[buffer] = heap.take(_padded(sizes[buffer]))
        yield step
        for buffer in ending[time]:
            heap.give(offsets[buffer], _padded(sizes[buffer]))
