"""The innermost routines of a matrix product: tiles of the result, and copies of operands."""

from collections.abc import Sequence
from typing import NamedTuple

from funtensor.backends.cpu.machine import VECTOR_BYTES, routine
from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value, type_name
from funtensor.backends.llvm.transposes import transposed
from funtensor.core.dtypes import DType, int32, int64

HEIGHT, SHORT = 6, 4  # rows of a tile; and the fewest that keep the multipliers busy
DEPTH = 256  # terms in a block. Fixed, so that how rows are shared out never changes a sum.
_AHEAD = 4  # terms by which fetching runs ahead of copying


def lanes_of(dtype: DType) -> int:
    return VECTOR_BYTES // dtype.itemsize


def _mask(code: Code, count: Value, lanes: int) -> Value:
    return code.steps(lanes, dtype=int32) < code.convert(count, int32)


def _masked_load(code: Code, address: Value, mask: Value, dtype: DType) -> Value:
    vector = type_name(dtype, mask.lanes)
    text = f"call {vector} @llvm.masked.load({address}, {mask}, {vector} zeroinitializer)"
    return code.instruction(text, dtype, mask.lanes)


class Fetch(NamedTuple):
    """Memory that will soon be read: `pieces` of `nbytes` each, `leap` bytes apart."""

    start: Value
    leap: Value
    nbytes: Value
    pieces: Value
    share: Value  # pieces to fetch after each tile
    done: Value


def fetch(code: Code, wanted: Fetch) -> None:
    """Start one share on its way to the second-level cache."""

    def piece(i: Value) -> None:
        first = code.offset(wanted.start, i * wanted.leap)

        def some_lines(at: Value) -> None:
            for line in range(0, 256, 64):
                code.prefetch(code.offset(first, at + line), level=2)

        code.each(wanted.nbytes, some_lines, step=256)

    with code.when(wanted.done < wanted.pieces):
        code.each(code.least(wanted.done + wanted.share, wanted.pieces), piece, start=wanted.done)


def _products(
    code: Code,
    dtype: DType,
    firsts: Sequence[Number],
    depth: Value,
    strips: Sequence[Value],
    a_term: Value,
    b: Value,
    b_term: Value,
    copy: Value | None = None,
) -> list[Value]:
    """The sums of one tile, row after row.

    `strips` has the start of each row's terms, and `firsts` the first column of each vector.
    """
    lanes, vectors = lanes_of(dtype), len(firsts)

    def term(k: Value, *sums: Value) -> list[Value]:
        panel = code.offset(b, k * b_term, dtype)
        right = [code.load(code.offset(panel, first, dtype), dtype, lanes) for first in firsts]
        if copy is not None:
            for v, x in enumerate(right):
                code.store(code.offset(copy, (k * vectors + v) * lanes, dtype), x)
        updated = []
        for r, strip in enumerate(strips):
            left = code.load(code.offset(strip, k * a_term, dtype), dtype)
            updated += [code.fma(left, x, sums[r * vectors + v]) for v, x in enumerate(right)]
        return updated

    zero = code.splat(code.constant(0, dtype), lanes)
    return list(code.each(depth, term, *[zero] * (len(strips) * vectors)))


@routine
def whole_tiles(module: Module, name: str, dtype: DType, vectors: int) -> None:
    """`count` tiles down one panel. With few terms, minding the edges would take a tenth longer."""
    code = Code(module, *[int64] * 3, POINTER, int64, int64, *[POINTER, int64] * 2, int64)
    count, spacing, depth, a, a_row, a_term, b, b_term, c, c_row, adds = code.parameters
    lanes, wanted = lanes_of(dtype), Fetch(*map(code.parameter, [POINTER, *[int64] * 5]))

    def one(i: Value, strip: Value, corner: Value) -> list[Value]:
        strips = [code.offset(strip, a_row * r, dtype) for r in range(HEIGHT)]
        targets = [code.offset(corner, c_row * r, dtype) for r in range(HEIGHT)]
        for line in targets + [code.offset(row, spacing, dtype) for row in strips]:
            code.prefetch(line, level=1)
        sums = _products(
            code, dtype, range(0, vectors * lanes, lanes), depth, strips, a_term, b, b_term
        )
        places = [code.offset(row, v * lanes, dtype) for row in targets for v in range(vectors)]
        pairs = list(zip(places, sums))
        sums = code.either(
            adds != 0, lambda: [x + code.load(p, dtype, lanes) for p, x in pairs], sums
        )
        for place, x in zip(places, sums):
            code.store(place, x)
        fetch(code, wanted._replace(done=wanted.done + i * wanted.share))
        return [code.offset(strip, spacing, dtype), code.offset(corner, c_row * HEIGHT, dtype)]

    code.each(count, one, a, c)
    module.define(code, name=name)


@routine
def tile(module: Module, name: str, dtype: DType, vectors: int) -> None:
    """Up to HEIGHT rows by `vectors` vectors of the result.

    Unless `copy` is null, the panel is written there as it is read, in the shadow of the products.
    A vector steps back to end at the last column, since some processors are slow to store under a
    mask. Likewise the tile may start with columns that are `done`.
    """
    code = Code(module, *[int64] * 3, POINTER, int64, int64, *[POINTER, int64] * 2, int64, POINTER)
    rows, columns, depth, a, a_row, a_term, b, b_term, c, c_row, adds, copy = code.parameters
    lanes, done = lanes_of(dtype), code.parameter(int64)
    last = code.intrinsic("smax", columns - lanes, 0)
    firsts = [code.least(v * lanes, last) if v else 0 for v in range(vectors)]
    # Rows past the last repeat it: the same values then go to the same place.
    numbers = [code.least(r, rows - 1) if r else 0 for r in range(HEIGHT)]
    strips = [code.offset(a, a_row * r, dtype) for r in numbers]
    targets = [code.offset(c, c_row * r, dtype) for r in numbers]
    for line in [*targets, *[code.offset(strip, a_row * HEIGHT, dtype) for strip in strips]]:
        code.prefetch(line, level=1)

    def products(height: int, copy: Value | None = None) -> list[Value]:
        sums = _products(code, dtype, firsts, depth, strips[:height], a_term, b, b_term, copy)
        return sums + sums[-vectors:] * (HEIGHT - height)

    is_plain, zero = copy == 0, code.splat(code.constant(0, dtype), lanes)
    sums = code.either(~is_plain, lambda: products(HEIGHT, copy), [zero] * (HEIGHT * vectors))
    sums = code.either(is_plain & (rows <= SHORT), lambda: products(SHORT), sums)
    sums = code.either(is_plain & (rows > SHORT), lambda: products(HEIGHT), sums)

    with code.when(columns >= lanes):
        places = [code.offset(row, first, dtype) for row in targets for first in firsts]

        def added() -> list[Value]:
            is_done, old = _mask(code, done, lanes), [code.load(p, dtype, lanes) for p in places]
            return [code.select(is_done, y, x + y) for x, y in zip(sums, old)]

        for place, x in zip(places, code.either(adds != 0, added, sums)):
            code.store(place, x)
    with code.when(columns < lanes):
        mask, pairs = _mask(code, columns, lanes), list(zip(targets, sums[::vectors]))
        values = code.either(
            adds != 0,
            lambda: [x + _masked_load(code, p, mask, dtype) for p, x in pairs],
            sums[::vectors],
        )
        for place, x in zip(targets, values):
            code.emit(f"call void @llvm.masked.store({x}, {place}, {mask})")
    module.define(code, name=name)


def spacing_of(width: int, dtype: DType) -> int:
    """Elements from one copied panel or strip to the next: not a multiple of a cache's way."""
    return width * DEPTH + min(64 // dtype.itemsize, 4 * width)


@routine
def pack_rows(module: Module, name: str, dtype: DType, width: int) -> None:
    """Copy an operand whose columns are adjacent into panels of `width` columns."""
    code = Code(module, int64, int64, POINTER, int64, POINTER)
    columns, depth, source, stride, panels = code.parameters
    whole, lanes = columns / width, min(lanes_of(dtype), width)

    def copy(k: Value, panel: Value, left_over: Value | None = None) -> None:
        for first in range(0, width, lanes):
            count = min(lanes, width - first)
            address = code.offset(source, k * stride + panel * width + first, dtype)
            if left_over is None:
                values = code.load(address, dtype, count)
            else:
                values = _masked_load(code, address, _mask(code, left_over - first, count), dtype)
            code.store(
                code.offset(panels, panel * spacing_of(width, dtype) + k * width + first, dtype),
                values,
            )

    def copy_whole(k: Value, panel: Value) -> None:
        code.prefetch(code.offset(source, (k + _AHEAD) * stride + panel * width, dtype), level=1)
        copy(k, panel)

    with code.when(whole > 0):
        code.each(depth, lambda k: code.each(whole, lambda panel: copy_whole(k, panel)))
    with code.when(whole * width < columns):
        code.each(depth, lambda k: copy(k, whole, columns - whole * width))
    module.define(code, name=name)


@routine
def pack_columns(module: Module, name: str, dtype: DType, width: int) -> None:
    """The same for an operand whose terms are adjacent."""
    code = Code(module, int64, int64, POINTER, int64, POINTER)
    columns, depth, source, stride, panels = code.parameters
    side = min(lanes_of(dtype), 8)

    def some_columns(first: Value) -> None:
        numbers = [code.least(first + j, columns - 1) for j in range(side)]
        sources = [code.offset(source, stride * j, dtype) for j in numbers]
        panel = code.offset(panels, first / width * spacing_of(width, dtype) + first % width, dtype)

        def square(k: Value) -> None:  # past the last term it writes zeros, within the panel
            mask = _mask(code, depth - k, side)
            rows = [_masked_load(code, code.offset(p, k, dtype), mask, dtype) for p in sources]
            for j, values in enumerate(transposed(code, rows)):
                code.store(code.offset(panel, (k + j) * width, dtype), values)

        code.each(depth, square, step=side)

    code.each((columns + width - 1) / width * width, some_columns, step=side)
    module.define(code, name=name)
