"""Which buffers a kernel keeps in each block's shared memory, which is ten times nearer."""

from collections import Counter
from collections.abc import Container

from funtensor.compiler import tuning
from funtensor.compiler.expressions import Buffer
from funtensor.compiler.grid.steps import Kernel, flattened, leaves, whole
from funtensor.compiler.steps import Loop, Nest, Part


def slot_bytes(nest: Nest) -> list[int]:
    """For each reduction, the room in which one thread leaves its total."""
    return [max(store.buffer.dtype.itemsize, 4) for store in nest.stores if store.reduced]


def scratch_bytes(kernel: Kernel) -> int:
    """The shared memory in which lanes combine their totals."""
    totals = [
        sum(slot_bytes(step))
        for step, share in kernel.shares.items()
        if isinstance(step, Nest) and share.lanes > 1
    ]
    return max(totals, default=0) * kernel.threads


def keep_near(kernel: Kernel, private: Container[Buffer]) -> None:
    """Those that no other kernel uses, which are `private`; and those that a loop writes."""
    steps = list(flattened(kernel.steps))
    loops = [step for step in steps if isinstance(step, Loop)]
    repeated = {whole(x.buffer) for step in leaves(loops) for x in step.accesses() if x.writes}
    uses = Counter(whole(x.buffer) for step in leaves(kernel.steps) for x in step.accesses())
    inside = {buffer for step in steps for block in step.blocks() for buffer in block.owned}
    counters = {whole(loop.control) for loop in loops if loop.turns is not None}
    all_rows = leaves(kernel.steps)[0].rows if kernel.grid > 1 else 1
    room = tuning.SHARED_BYTES - scratch_bytes(kernel)
    for buffer in sorted(uses, key=lambda buffer: (buffer.nbytes / uses[buffer], buffer.serial)):
        is_private = buffer in private or buffer in inside
        if isinstance(buffer, Part) or buffer in counters or not (is_private or buffer in repeated):
            continue
        size = buffer.size // all_rows * kernel.rows
        nbytes = -(-size * buffer.dtype.itemsize // 16) * 16
        if nbytes <= room and (kernel.threads > 1 or size <= tuning.TINY_ARRAY):
            kernel.near[buffer], room = size, room - nbytes
            if is_private:
                kernel.private.add(buffer)
