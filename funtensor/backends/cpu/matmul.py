"""Generated matrix multiplication, for one thread. Sizes are arguments, so shapes share the code.

A tile of the result is held in registers while a strip of the left operand meets a panel of the
right. A panel is copied to be contiguous, so that it stays in the first-level cache while every
strip of a block passes it, from the second.
"""

from collections.abc import Sequence
from typing import NamedTuple

from funtensor.backends.cpu.machine import VECTOR_BYTES, VECTOR_REGISTERS, routine
from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value, type_name
from funtensor.backends.llvm.transposes import transposed
from funtensor.core.dtypes import DType, int32, int64

_HEIGHT, _SHORT = 6, 4  # rows of a tile; and the fewest that keep the multipliers busy
_DEPTH = 256  # terms in a block. Fixed, so that how rows are shared out never changes a sum.
_BLOCK_BYTES = 1024  # of one term's rows in a block of the left operand
_BAND_BYTES = 256  # of one term's columns in the panels that are copied together
_PANELS_BYTES = _BAND_BYTES * _DEPTH + 16 * 64
_STRIPS_BYTES = (_BLOCK_BYTES + 64) * (_DEPTH + 16)
SCRATCH_BYTES = _PANELS_BYTES + _STRIPS_BYTES
_AHEAD = 4  # terms by which fetching runs ahead of copying
_IN_PLACE_BYTES = 16 * 1024  # an operand that spans no more is read where it is
_COLLIDING_BYTES = 1024  # strides that are multiples of this use only a few of a cache's sets
_CACHED_BYTES = 256 * 1024  # and this, if only a few strips will pass it


class Matrix(NamedTuple):
    address: Value
    row_stride: int
    column_stride: int


def _lanes(dtype: DType) -> int:
    return VECTOR_BYTES // dtype.itemsize


def _mask(code: Code, count: Value, lanes: int) -> Value:
    return code.steps(lanes, dtype=int32) < code.convert(count, int32)


def _masked_load(code: Code, address: Value, mask: Value, dtype: DType) -> Value:
    vector = type_name(dtype, mask.lanes)
    text = f"call {vector} @llvm.masked.load({address}, {mask}, {vector} zeroinitializer)"
    return code.instruction(text, dtype, mask.lanes)


@routine
def tile(module: Module, name: str, dtype: DType, vectors: int) -> None:
    """Up to _HEIGHT rows by `vectors` vectors of the result.

    Unless `copy` is null, the panel is written there as it is read, in the shadow of the products.
    """
    code = Code(module, *[int64] * 3, POINTER, int64, int64, *[POINTER, int64] * 2, int64, POINTER)
    rows, columns, depth, a, a_row, a_term, b, b_term, c, c_row, adds, copy = code.parameters
    lanes = _lanes(dtype)
    # Rows past the last repeat it: the same values then go to the same place.
    numbers = [code.least(r, rows - 1) if r else 0 for r in range(_HEIGHT)]
    strips = [code.offset(a, a_row * r, dtype) for r in numbers]
    zeros = [code.splat(code.constant(0, dtype), lanes)] * vectors

    def products(height: int, copies: bool = False) -> list[Value]:
        def term(k: Value, *sums: Value) -> list[Value]:
            panel = code.offset(b, k * b_term, dtype)
            right = [
                code.load(code.offset(panel, v * lanes, dtype), dtype, lanes)
                for v in range(vectors)
            ]
            for v, x in enumerate(right if copies else ()):
                code.store(code.offset(copy, (k * vectors + v) * lanes, dtype), x)
            updated = []
            for r, strip in enumerate(strips[:height]):
                left = code.load(code.offset(strip, k * a_term, dtype), dtype)
                updated += [code.fma(left, x, sums[r * vectors + v]) for v, x in enumerate(right)]
            return updated

        sums = list(code.each(depth, term, *zeros * height))
        return sums + sums[-vectors:] * (_HEIGHT - height)

    targets = [code.offset(c, c_row * r, dtype) for r in numbers]
    for target in targets:
        code.prefetch(target, level=1)
    for strip in strips:  # the start of the next strip
        code.prefetch(code.offset(strip, a_row * _HEIGHT, dtype), level=1)
    is_plain = copy == 0
    sums = code.either(~is_plain, lambda: products(_HEIGHT, copies=True), zeros * _HEIGHT)
    sums = code.either(is_plain & (rows <= _SHORT), lambda: products(_SHORT), sums)
    sums = code.either(is_plain & (rows > _SHORT), lambda: products(_HEIGHT), sums)

    def write(v: int, mask: Value | None) -> None:
        addresses = [code.offset(target, v * lanes, dtype) for target in targets]
        for adding in (False, True):
            with code.when((adds != 0) if adding else (adds == 0)):
                values = sums[v::vectors]
                if adding:
                    values = [
                        x
                        + (
                            code.load(p, dtype, lanes)
                            if mask is None
                            else _masked_load(code, p, mask, dtype)
                        )
                        for x, p in zip(values, addresses)
                    ]
                for x, p in zip(values, addresses):
                    if mask is None:
                        code.store(p, x)
                    else:
                        code.emit(f"call void @llvm.masked.store({x}, {p}, {mask})")

    for v in range(vectors):
        left_over = columns - v * lanes
        with code.when(left_over >= lanes):
            write(v, None)
        with code.when((left_over < lanes) & (left_over > 0)):
            write(v, _mask(code, left_over, lanes))
    module.define(code, name=name)


def _spacing(width: int, dtype: DType) -> int:
    """Elements from one copied panel or strip to the next: not a multiple of a cache's way."""
    return width * _DEPTH + min(64 // dtype.itemsize, 4 * width)


@routine
def pack_rows(module: Module, name: str, dtype: DType, width: int) -> None:
    """Copy an operand whose columns are adjacent into panels of `width` columns."""
    code = Code(module, int64, int64, POINTER, int64, POINTER)
    columns, depth, source, stride, panels = code.parameters
    whole, lanes = columns / width, min(_lanes(dtype), width)

    def copy(k: Value, panel: Value, left_over: Value | None = None) -> None:
        for first in range(0, width, lanes):
            count = min(lanes, width - first)
            address = code.offset(source, k * stride + panel * width + first, dtype)
            if left_over is None:
                values = code.load(address, dtype, count)
            else:
                values = _masked_load(code, address, _mask(code, left_over - first, count), dtype)
            code.store(
                code.offset(panels, panel * _spacing(width, dtype) + k * width + first, dtype),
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
    side = min(_lanes(dtype), 8)

    def some_columns(first: Value) -> None:
        numbers = [code.least(first + j, columns - 1) for j in range(side)]
        sources = [code.offset(source, stride * j, dtype) for j in numbers]
        panel = code.offset(panels, first / width * _spacing(width, dtype) + first % width, dtype)

        def square(k: Value) -> None:  # past the last term it writes zeros, within the panel
            mask = _mask(code, depth - k, side)
            rows = [_masked_load(code, code.offset(p, k, dtype), mask, dtype) for p in sources]
            for j, values in enumerate(transposed(code, rows)):
                code.store(code.offset(panel, (k + j) * width, dtype), values)

        code.each(depth, square, step=side)

    code.each((columns + width - 1) / width * width, some_columns, step=side)
    module.define(code, name=name)


@routine
def blocks(module: Module, name: str, dtype: DType, vectors: int, left: str, right: str) -> None:
    """The loops around the tiles. `left` and `right` say how each operand is to be read.

    "direct" is where it lies. "rows", "terms" and "columns" are from a copy made beforehand, and
    "once" is from a copy that the first strip leaves for the others.
    """
    code = Code(module, *[int64] * 3, *[POINTER, int64, int64] * 3, POINTER, int64)
    m, n, k, a, a_row, a_term, b, b_term, b_column, c, c_row, adds, scratch, is_far = (
        code.parameters
    )
    width, size, null = vectors * _lanes(dtype), dtype.itemsize, code.constant(0, POINTER)
    count = (m + _BLOCK_BYTES // size - 1) / (_BLOCK_BYTES // size)
    block_rows = ((m + count - 1) / count + _HEIGHT - 1) / _HEIGHT * _HEIGHT  # even blocks
    band, by_bands = max(_BAND_BYTES // size, width), right in ("rows", "columns")
    multiply = tile(module, dtype, vectors)
    pack = (pack_columns if right == "columns" else pack_rows)(module, dtype, width)

    def block(first_term: Value, first_row: Value) -> None:
        depth, rows = code.least(k - first_term, _DEPTH), code.least(m - first_row, block_rows)
        strips = code.offset(a, first_row * a_row + first_term * a_term, dtype)
        pieces = code.matched(_DEPTH if right == "columns" else depth)[0] / (band // width)
        share = pieces * _HEIGHT / rows + 1  # of what a panel fetches, for each strip
        term_stride: Number = a_term
        row_stride: Number = a_row
        if left == "rows":
            source, strips = strips, code.offset(scratch, _PANELS_BYTES)
            row_stride = _DEPTH + 64 // size

            def copy(i: Value) -> None:
                ends = (
                    code.offset(strips, i * row_stride, dtype),
                    code.offset(source, i * a_row, dtype),
                )
                code.call("memcpy", POINTER, *ends, depth * size)

            code.each(rows, copy)
        elif left == "terms":
            source, strips = strips, code.offset(scratch, _PANELS_BYTES)
            code.call(pack_rows(module, dtype, _HEIGHT), None, rows, depth, source, a_term, strips)
            term_stride = _HEIGHT

        def panel(first: Value) -> None:
            source = code.offset(b, first_term * b_term + first * b_column, dtype)
            in_place, place = (n - first >= width) & (not by_bands), first % band
            slot = place / width if by_bands else code.constant(0, int64)
            with code.when(~in_place & (slot == 0)):
                stride = b_column if right == "columns" else b_term
                code.call(pack, None, code.least(n - first, band), depth, source, stride, scratch)
            copied = code.offset(scratch, slot * _spacing(width, dtype), dtype)

            def strip(i: Value, address: Value, fetched: Value) -> tuple[Value, list[Value]]:
                rest = rows - i
                height: Number = code.least(rest, _HEIGHT)
                spacing: Number = _spacing(_HEIGHT, dtype)
                if left != "terms":  # two short strips are quicker than a whole one and a stub
                    height = code.select((rest > _HEIGHT) & (rest <= 2 * _SHORT), _SHORT, height)
                    spacing = height * row_stride
                direct = in_place & (i == 0) if right == "once" else in_place
                terms = code.select(direct, source, copied), code.select(direct, b_term, width)
                target = code.offset(c, (first_row + i) * c_row + first, dtype)
                operands = (
                    address,
                    row_stride,
                    term_stride,
                    *terms,
                    target,
                    c_row,
                    adds | first_term,
                )
                copy = code.select(direct, copied, null) if right == "once" else null
                code.call(multiply, None, height, n - first, depth, *operands, copy)
                if right != "direct":
                    with code.when(is_far != 0):
                        code.each(fetched + share, fetch, start=fetched)
                following = [i + height, code.offset(address, spacing, dtype), fetched + share]
                return rest > height, following

            def fetch(piece: Value) -> None:
                """Part of the next band, so that copying it will not wait for memory."""
                if right == "columns":
                    column, part = piece / (_DEPTH // band), piece % (_DEPTH // band)
                    offset = (column + band) * b_column + part * band
                else:
                    offset = piece * b_term + band
                start = code.offset(source, offset - place * b_column, dtype)
                for line in range(0, _BAND_BYTES, 64):
                    code.prefetch(code.offset(start, line), level=2)

            code.do_while(strip, code.constant(0, int64), strips, place / width * pieces)

        code.each(n, panel, step=width)

    code.each(
        k, lambda term: code.each(m, lambda row: block(term, row), step=block_rows), step=_DEPTH
    )
    module.define(code, name=name)


def emit_matmul(
    code: Code,
    dtype: DType,
    sizes: Sequence[Number],
    typical: Sequence[int],
    operands: Sequence[Matrix],
    accumulates: bool,
    scratch: Value,
) -> None:
    """`out (+)= left @ right`, of sizes (m, n, k), which are about `typical` if not static."""
    (m, n, k), (out, left, right), lanes = typical, operands, _lanes(dtype)
    widths = (1, 2) if VECTOR_REGISTERS == 16 else (1, 2, 4)

    def cycles(vectors: int) -> float:  # two multiply-adds a cycle, at a latency of four
        return -(-n // (vectors * lanes)) * (max(_HEIGHT * vectors / 2, 4) + 0.4)

    vectors = min(widths, key=cycles)
    depth = min(k, _DEPTH) * dtype.itemsize
    by_terms, panels = left.column_stride != 1, n // (vectors * lanes)
    leap = abs(left.column_stride if by_terms else left.row_stride) * dtype.itemsize
    collides = leap % _COLLIDING_BYTES == 0
    if by_terms:
        is_spread = leap * min(k, _DEPTH) > 2 * _IN_PLACE_BYTES
        reading = "terms" if is_spread and panels > (1 if collides else 4) else "direct"
    else:
        reading = "rows" if collides and leap > depth and panels >= 12 and m > 64 else "direct"
    # A copy is repaid by the strips that pass it, and hardly needed for an operand in cache.
    span = abs(right.row_stride) * depth
    if right.column_stride != 1:
        how = "columns"
    elif span <= _IN_PLACE_BYTES or m <= (3 if span <= _CACHED_BYTES else 2) * _HEIGHT:
        how = "direct"
    else:  # with few strips to hide the wait, far-flung rows are best read several lines at a time
        how = "rows" if m <= 8 * _HEIGHT and span > 8 * _CACHED_BYTES else "once"
    name, is_far = (
        blocks(code.module, dtype, vectors, reading, how),
        n * k * dtype.itemsize > _CACHED_BYTES,
    )
    target = out.address, out.row_stride, int(accumulates)
    code.call(name, None, *sizes, *left, *right, *target, scratch, int(is_far))
