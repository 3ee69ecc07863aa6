"""Cutting a group's rows into tiles and its tiles into chunks; and the reductions across them."""

import itertools
import math
from collections.abc import Sequence

from funtensor.compiler import tuning
from funtensor.compiler.expressions import AXES, Buffer, Graph, Index, affine, of
from funtensor.compiler.memory import ALIGNMENT
from funtensor.compiler.steps import Access, Block, Group, Matmul, Nest, Step, Store, Tileable
from funtensor.compiler.values import flat, substituted
from funtensor.compiler.vectors import terms_in_memory
from funtensor.core.primitive import Primitive
from funtensor.primitives.elementwise import add


def tiled(
    graph: Graph, block: Block, steps: list[Tileable], local: set[Buffer], turns: int = 1
) -> list[Step]:
    """The group of these steps, and after it those that finish its reductions over rows.

    Each time that it runs, a tile goes through the steps `turns` times.
    """
    group = Group(steps, steps[0].rows, local=local)
    if group.rows > 1:
        _cut(group, turns)
    if group.tiles == 1:
        group.local = set()
    finishing = [nest for step in steps for nest in _split_reductions(graph, block, group, step)]
    return [group, *[later for nest in finishing for later in tiled(graph, block, [nest], set())]]


def _row_reductions(step: Tileable) -> list[Buffer]:
    if isinstance(step, Matmul):
        return [step.out.buffer] if step.row == len(step.extents) - 1 else []
    if not isinstance(step, Nest):
        return []
    return [s.buffer for s in step.stores if step.row is not None and s.reduced >> step.row & 1]


def _least_rows(step: Tileable) -> int:
    """A matrix product rearranges one whole operand for each tile, which the tile must repay."""
    if isinstance(step, Nest) and step.row in (step.transposes or ()):
        return 4 * tuning.SQUARE
    if not isinstance(step, Matmul) or step.row is None or step.row < len(step.extents) - 3:
        return 1
    whole = math.prod(step.extents[-3:]) // step.extents[step.row] * step.out.buffer.dtype.itemsize
    wanted = tuning.MATMUL_TILE_ROWS
    if whole <= tuning.MATMUL_SMALL_BYTES and not _row_reductions(step):
        wanted //= 4
    return -(-wanted // step.granule)


def _row_bytes(step: Tileable) -> int:
    """Roughly how much more memory a step touches for each row more."""
    touched = {
        buffer: min(abs(step.row_stride(index)), buffer.size // step.rows + 1)
        * buffer.dtype.itemsize
        for buffer, _, index in step.accesses()
        if index is not None
    }
    return sum(touched.values())


def like_sized_runs(steps: list[Tileable]) -> list[int]:
    """Where to part these steps, so that those with large rows need not take many at a time.

    A dense layer after convolutions wants a tile of many examples, whose images fit in no cache.
    """
    sizes, least = [_row_bytes(step) for step in steps], [_least_rows(step) for step in steps]
    used = {(buffer.root, writes) for step in steps for buffer, writes, _ in step.accesses()}
    passed_on = [buffer.nbytes for buffer, writes in used if writes and (buffer, False) in used]
    largest = max(passed_on, default=0) // steps[0].rows
    if largest * min(max(least), steps[0].rows // tuning.CORES) <= tuning.SPILLED_BYTES:
        return []
    is_bulky = [8 * size >= largest for size in sizes]
    enough = max(tuning.TILE_BYTES // largest, *itertools.compress(least, is_bulky))
    kinds = [(t, bulky) for t, bulky in enumerate(is_bulky) if bulky or least[t] > 4 * enough]
    # What lies between goes with the bulky side, whose results it is likely to shrink.
    return [
        later if was_bulky else earlier + 1
        for (earlier, was_bulky), (later, bulky) in itertools.pairwise(kinds)
        if was_bulky != bulky
    ]


def _terms_in_a_row(step: Tileable) -> int:
    """How many terms each row may add, one by one, to a running sum in memory."""
    if not (isinstance(step, Nest) and _row_reductions(step)):
        return 0
    return max(terms_in_memory(step, store) for store in step.stores)


def _cut(group: Group, turns: int) -> None:
    steps, rows, cores = group.steps, group.rows, tuning.CORES
    work = turns * sum(step.work for step in steps)
    written = sum(b.nbytes for b in {b.root for b, writes, _ in group.accesses() if writes})
    sharing = tuning.SHARING_COST * written * (written < tuning.PRIVATE_BYTES)
    group.parallel = cores > 1 and work - sharing >= tuning.PARALLEL_WORK
    # Not everything that a long group makes is alive at once.
    alive = min(sum(b.nbytes // rows for b in group.local), 4 * max(map(_row_bytes, steps)))
    row_bytes = max(alive, *map(_row_bytes, steps), 1)
    wanted = max(
        tuning.TILE_BYTES // (row_bytes if turns == 1 else 8 * row_bytes), *map(_least_rows, steps)
    )
    summed = [buffer for step in steps for buffer in _row_reductions(step)]
    wanted = min(wanted, max(tuning.TILE_LIMIT // row_bytes, 1))
    terms = max(map(_terms_in_a_row, steps))
    if terms:
        wanted = min(wanted, max(tuning.CHUNK_TERMS // terms, 1))
    tiles = max(rows // wanted, 1)
    if group.parallel:
        busy = min(cores, max(2 * work // tuning.PARALLEL_WORK, 2))
        tiles = -(-tiles // busy) * busy
    group.tiles = min(tiles, rows)
    # Whole vectors and whole matrix tiles, as far as that leaves the tiles even.
    sizes = [
        g
        for g in (48, 16, 8, 4, 2)
        if rows % (g * group.tiles) == 0 or rows >= 24 * g * group.tiles
    ]
    group.granule = max(sizes, default=1)

    group.chunks = min(group.tiles, cores * tuning.TASKS_PER_CORE if group.parallel else 1)
    if summed:
        partial_bytes = sum(buffer.nbytes for buffer in summed)
        affordable = work // (16 * partial_bytes) // cores * cores
        accurate = -(-max(rows * terms, group.tiles) // tuning.CHUNK_TERMS)
        accurate = min(accurate, tuning.PARTIAL_BYTES // partial_bytes)
        chunks = max(min(group.chunks, max(affordable, cores)), accurate)
        group.chunks = min(-(-chunks // cores) * cores if group.parallel else chunks, group.tiles)
    if group.chunks > 1 and group.tiles // group.chunks < 8:  # equal chunks, of smaller tiles
        even = -(-group.tiles // group.chunks) * group.chunks
        group.tiles = even if even * group.granule <= rows else group.tiles


def _split_reductions(graph: Graph, block: Block, group: Group, step: Tileable) -> list[Nest]:
    """Send the step's reductions over rows to partial results. Returns what combines those."""
    if not _row_reductions(step):
        return []
    finishing = []

    def partial(
        target: Buffer, at: Index, kept: Sequence[int], combine: Primitive
    ) -> tuple[Buffer, Index]:
        shape = tuple([step.extents[axis] for axis in kept])
        if group.chunks == 1 and math.prod(shape) == target.size:
            group.partials[target.root] = combine
            return target, at
        line = ALIGNMENT // target.dtype.itemsize
        spacing = -(-math.prod(shape) // line) * line
        buffer = Buffer(group.chunks * spacing, target.dtype, target.origin)
        block.owned.add(buffer)
        group.partials[buffer] = combine
        loops = tuple([of(axis) for axis in AXES[: len(kept) + 1]])
        point = [
            loops[1 + kept.index(a)] if a in kept else Index(0) for a in range(len(step.extents))
        ]
        value = graph.load(buffer, affine(0, [(loops[0], spacing), (flat(loops[1:], shape), 1)]))
        nest = Nest(
            (group.chunks, *shape),
            [Store(target, substituted(at, tuple(point)), value, combine, 1)],
        )
        nest.row = 1 if kept else None
        finishing.append(nest)
        return buffer, flat(tuple([of(AXES[axis]) for axis in kept]), shape)

    if isinstance(step, Matmul):
        if group.tiles > 1:
            assert step.out.at is not None
            buffer, at = partial(step.out.buffer, step.out.at, range(len(step.extents) - 1), add)
            step.out, step.accumulates = Access(buffer, True, at), True
        return finishing
    assert isinstance(step, Nest) and step.row is not None
    if group.tiles == 1 and len({s.reduced for s in step.stores} - {0}) == 1:
        return []
    stores = []
    for store in step.stores:
        if store.combine is not None and store.reduced >> step.row & 1:
            kept = [axis for axis in range(len(step.extents)) if not store.reduced >> axis & 1]
            buffer, at = partial(store.buffer, store.at, kept, store.combine)
            store = store._replace(buffer=buffer, at=at, accumulates=True)
        stores.append(store)
    step.replace(stores)
    return finishing
