"""Transposing in registers, a square of vectors at a time."""

from collections.abc import Sequence

from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value
from funtensor.compiler.steps import Nest
from funtensor.core.dtypes import int64


def transposed(code: Code, rows: Sequence[Value]) -> Sequence[Value]:
    """A square of vectors, by swapping ever smaller blocks across the diagonal."""
    size, rows = len(rows), list(rows)
    step = size // 2
    while step:
        low = [k if not k & step else size + k - step for k in range(size)]
        high = [k + step if not k & step else size + k for k in range(size)]
        for i in (i for i in range(size) if not i & step):
            pair = rows[i], rows[i + step]
            rows[i], rows[i + step] = (
                code.shuffle(pair[0], picks, pair[1]) for picks in (low, high)
            )
        step //= 2
    return rows


def emit_transpose(module: Module, nest: Nest, read: int, written: int, side: int) -> str:
    """A copy that reads along one axis and writes along another, each at least `side` long.

    It takes `(first row, rows, source, target)`, like any nest.
    """
    code = Code(module, int64, int64, POINTER, POINTER)
    _, rows, *pointers = code.parameters
    (store,), dtype = nest.stores, nest.stores[0].buffer.dtype
    indices = store.value.detail[1], store.at
    extents: list[Number] = [rows if k == nest.row else n for k, n in enumerate(nest.extents)]
    others = [axis for axis in range(len(extents)) if axis not in (read, written)]

    def address(which: int, position: dict[int, Number]) -> Value:
        offset = sum(i * indices[which].stride(axis) for axis, i in position.items())
        return code.offset(pointers[which], offset, dtype)

    def square(position: dict[int, Number], i: Number, j: Number) -> None:
        corner = position | {
            read: code.least(i, extents[read] - side),
            written: code.least(j, extents[written] - side),
        }
        source, target = address(0, corner), address(1, corner)
        lines = [code.offset(source, k * indices[0].stride(written), dtype) for k in range(side)]
        for k, vector in enumerate(transposed(code, [code.load(p, dtype, side) for p in lines])):
            code.store(code.offset(target, k * indices[1].stride(read), dtype), vector)

    def band(position: dict[int, Number], first: Number) -> None:
        """Enough squares at each step along to use all of the cache lines that are read."""
        stop = code.least(first + height, extents[read])

        def step(j: Number) -> None:
            code.each(stop, lambda i: square(position, i, j), start=first, step=side)

        code.each(extents[written], step, step=side)

    def over(position: dict[int, Number]) -> None:
        if len(position) < len(others):
            axis = others[len(position)]
            code.each(extents[axis], lambda i: over(position | {axis: i}))
        else:
            code.each(extents[read], lambda first: band(position, first), step=height)

    height = max(64 // dtype.itemsize, side)
    over({})
    return module.define(code)
