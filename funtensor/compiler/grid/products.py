"""Matrix products on a GPU: large ones go to cuBLAS, and the rest are nests, in the graph."""

import itertools
import math

from funtensor.compiler import tuning
from funtensor.compiler.expressions import AXES, Graph, Index, affine, of
from funtensor.compiler.grid.steps import Gemm, Product
from funtensor.compiler.steps import Matmul, Nest, Step, Store
from funtensor.compiler.values import substituted
from funtensor.primitives.elementwise import add


def lowered_product(graph: Graph, step: Matmul) -> Step:
    return _by_cublas(step) or _as_nest(graph, step)


def _indices(step: Matmul) -> list[Index]:
    return [access.at for access in (step.right, step.left, step.out) if access.at is not None]


def _by_cublas(step: Matmul) -> Product | None:
    """Stored by rows, `left @ right` is `right @ left` stored by columns."""
    sizes, indices = step.extents, _indices(step)
    *stack, m, n, k = range(len(sizes))
    batch = max(stack, key=sizes.__getitem__, default=None)
    others = [axis for axis in stack if axis != batch]
    if math.prod(sizes) < tuning.CUBLAS_TERMS * math.prod(sizes[axis] for axis in others):
        return None
    if sizes[k] > 256 * tuning.CHUNK_TERMS and sizes[m] * sizes[n] <= tuning.SUMMED_RESULT:
        return None  # nothing promises that cuBLAS would not let so long a sum drift
    flags, leading = [], []
    for index, (rows, columns) in zip(indices, [(n, k), (k, m), (n, m)]):
        flags.append(index.stride(rows) != 1)
        along, across = (columns, rows) if flags[-1] else (rows, columns)
        leading.append(index.stride(across))
        if index.stride(along) != 1 or not sizes[along] <= leading[-1] < 2**31:
            return None  # its lines overlap, repeat or run backwards
    strides = [0 if batch is None else index.stride(batch) for index in indices]
    if flags[2] or min(strides) < 0 or max(sizes) >= 2**31:
        return None
    offsets = [
        [x.offset + sum(i * x.stride(axis) for axis, i in zip(others, point)) for x in indices]
        for point in itertools.product(*[range(sizes[axis]) for axis in others])
    ]
    count = 1 if batch is None else sizes[batch]
    gemm = Gemm(sizes[n], sizes[m], sizes[k], flags[:2], leading, strides, count)
    return Product((step.right.buffer, step.left.buffer, step.out.buffer), gemm, offsets)


def _as_nest(graph: Graph, step: Matmul) -> Nest:
    """In a large one each thread has a tile of the result, so that a load serves several sums."""
    *stack, m, n, k = step.extents
    most = tuning.REGISTER_TILE if math.prod(step.extents) >= tuning.TILED_TERMS else 1
    height, width = (max(t for t in range(1, most + 1) if size % t == 0) for size in (m, n))
    extents = *stack, m // height, n // width, k
    *before, row, column, term = (of(axis) for axis in AXES[: len(extents)])
    right, left, out = _indices(step)
    stores = []
    for i, j in itertools.product(range(height), range(width)):
        # A thread's columns are far apart, so that neighbouring threads read neighbours.
        point = (*before, affine(i, [(row, height)]), affine(j * (n // width), [(column, 1)]), term)
        x = graph.load(step.left.buffer, substituted(left, point))
        y = graph.load(step.right.buffer, substituted(right, point))
        reduced = 1 << len(extents) - 1
        stores.append(Store(step.out.buffer, substituted(out, point), x, add, reduced, factor=y))
    return Nest(extents, stores)
