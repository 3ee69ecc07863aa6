"""The shape of a launch: how many blocks a kernel has, and how many threads in each."""

import math

from funtensor.compiler import tuning
from funtensor.compiler.expressions import AXES, ZERO, Buffer, Graph, affine, of
from funtensor.compiler.grid.sharing import (
    inner_axes,
    power_of_two,
    share_in_block,
    share_in_grid,
    useful_threads,
)
from funtensor.compiler.grid.steps import Kernel, count, leaves
from funtensor.compiler.steps import Block, Nest, Step, Store, Tileable
from funtensor.compiler.values import flat, substituted


def in_blocks(steps: list[Step], by_rows: bool = False) -> Kernel:
    """A kernel of one block; or with `by_rows`, of as many as its largest step can fill."""
    work, kernel, own = leaves(steps), Kernel(steps), None
    most = max(map(useful_threads, work), default=1)
    if by_rows and most > tuning.THREADS:
        rows = work[0].rows
        own = kernel.rows = max(tuning.THREADS * rows // min(most, 2 * tuning.FULL_THREADS), 1)
        kernel.grid, most = -(-rows // own), most // rows * own
    kernel.threads = min(power_of_two(most), tuning.THREADS)
    kernel.shares = {step: share_in_block(step, kernel.threads, own) for step in work}
    return kernel


def in_grid(graph: Graph, block: Block, step: Tileable) -> tuple[Kernel, Nest | None]:
    """A kernel; and if several blocks share each of its sums, the nest that adds up theirs."""
    splits, finishing = share_in_grid(step).splits, None
    if splits > 1 and isinstance(step, Nest):
        finishing = _split(graph, block, step, splits)
    share = share_in_grid(step)._replace(splits=splits)
    grid = -(-count(share.outer) // share.points) * splits
    return Kernel([step], grid, tuning.THREADS, shares={step: share}), finishing


def _split(graph: Graph, block: Block, nest: Nest, splits: int) -> Nest:
    """Send a nest's reductions to buffers that have a copy of the result for each split."""
    kept = [axis for axis in range(len(nest.extents)) if not inner_axes(nest) >> axis & 1]
    shape = tuple([nest.extents[axis] for axis in kept])
    split, *own = (of(axis) for axis in AXES[: len(kept) + 1])
    point = tuple([own[kept.index(a)] if a in kept else ZERO for a in range(len(nest.extents))])
    written = flat(tuple([of(AXES[axis]) for axis in kept]), shape)
    read = affine(0, [(split, math.prod(shape)), (flat(tuple(own), shape), 1)])
    stores, finishing = [], []
    for store in nest.stores:
        if store.reduced:
            partial = Buffer(splits * math.prod(shape), store.buffer.dtype)
            block.owned.add(partial)
            at, value = substituted(store.at, point), graph.load(partial, read)
            finishing.append(Store(store.buffer, at, value, store.combine, 1))
            store = store._replace(buffer=partial, at=written)
        stores.append(store)
    nest.replace(stores)
    return Nest((splits, *shape), finishing)
