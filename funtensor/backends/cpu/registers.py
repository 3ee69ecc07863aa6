"""Which buffers of a loop can live in registers while it runs."""

from collections.abc import Iterator

from funtensor.compiler import tuning
from funtensor.compiler.expressions import Buffer
from funtensor.compiler.steps import ArrayCall, Block, Group, Loop, Nest, Part, Step

_MOST_STEPS = 24
_MOST_NODES = 300  # in a longer body, a trip through memory is not noticed


def _steps(blocks: list[Block]) -> Iterator[Step]:
    for step in (step for block in blocks for step in block.steps):
        yield from step.steps if isinstance(step, Group) else [step]
        yield from _steps(list(step.blocks()))


def register_state(loop: Loop) -> list[Buffer]:
    """The small buffers that a loop of scalar code writes; none if it has other work too."""
    steps = list(_steps(list(loop.blocks())))
    nests = [step for step in steps if isinstance(step, Nest)]
    is_scalar = all(
        not step.extents if isinstance(step, Nest) else isinstance(step, ArrayCall) or step.blocks()
        for step in steps
    )
    if not is_scalar or len(steps) > _MOST_STEPS or sum(len(n.nodes) for n in nests) > _MOST_NODES:
        return []
    written = {loop.control.root: None}
    for buffer in (store.buffer.root for nest in nests for store in nest.stores):
        while isinstance(buffer, Part):
            buffer = buffer.whole.root
        if buffer.size <= tuning.TINY_ARRAY:
            written[buffer] = None
    return list(written)
