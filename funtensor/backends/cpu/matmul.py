"""Generated matrix multiplication, for one thread. Sizes are arguments, so shapes share the code.

A tile of the result is held in registers while a strip of the left operand meets a panel of the
right. A panel is copied to be contiguous, so that it stays in the first-level cache while every
strip of a block passes it, from the second.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from funtensor.backends.cpu.machine import VECTOR_REGISTERS, routine
from funtensor.backends.cpu.panels import (
    DEPTH,
    HEIGHT,
    SHORT,
    Fetch,
    fetch,
    lanes_of,
    pack_columns,
    pack_rows,
    spacing_of,
    tile,
    whole_tiles,
)
from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value
from funtensor.core.dtypes import DType, int64

_BLOCK_BYTES = 1024  # of one term's rows in a block of the left operand
_BAND_BYTES = 256  # of one term's columns in the panels that are copied together
_PANELS_BYTES = _BAND_BYTES * DEPTH + 16 * 64
_STRIPS_BYTES = (_BLOCK_BYTES + 64) * (DEPTH + 16)
SCRATCH_BYTES = _PANELS_BYTES + _STRIPS_BYTES
_IN_PLACE_BYTES = 16 * 1024  # an operand that spans no more is read where it is
_COLLIDING_BYTES = 1024  # strides that are multiples of this use only a few of a cache's sets
_CACHED_BYTES = 256 * 1024  # and this, if only a few strips will pass it

# Ways to read an operand: where it lies; from a copy made beforehand, along its rows, its terms or
# its columns; or where it lies once, by the first strip, which leaves a copy for the others.
DIRECT, ROWS, TERMS, COLUMNS, ONCE = range(5)


class Matrix(NamedTuple):
    address: Value
    row_stride: int
    column_stride: int


@routine
def blocks(module: Module, name: str, dtype: DType, vectors: int) -> None:
    """The loops around the tiles. After the operands come the values of `readings`."""
    code = Code(
        module, *[int64] * 3, *[POINTER, int64, int64] * 3, POINTER, int64, *[int64, POINTER] * 2
    )
    m, n, k, a, a_row, a_term, b, b_term, b_column, c, c_row, adds = code.parameters[:12]
    scratch, is_far, left, pack_left, right, pack_right = code.parameters[12:]
    lanes, size, null = lanes_of(dtype), dtype.itemsize, code.constant(0, POINTER)
    width = vectors * lanes
    count = (m + _BLOCK_BYTES // size - 1) / (_BLOCK_BYTES // size)
    block_rows = ((m + count - 1) / count + HEIGHT - 1) / HEIGHT * HEIGHT  # even blocks
    band, by_bands = max(_BAND_BYTES // size, width), (right == ROWS) | (right == COLUMNS)
    by_terms, by_columns, once = left == TERMS, right == COLUMNS, right == ONCE
    fetches = (is_far != 0) & (right != DIRECT)
    row_stride = code.select(left == ROWS, DEPTH + 64 // size, a_row)
    term_stride = code.select(by_terms, HEIGHT, a_term)

    def block(first_term: Value, first_row: Value) -> None:
        depth, rows = code.least(k - first_term, DEPTH), code.least(m - first_row, block_rows)
        # Each panel fetches part of the next band, so that copying that will not wait for memory.
        pieces = code.select(fetches, code.select(by_columns, width, depth / (band // width)), 0)
        leap = code.select(by_columns, b_column, b_term) * size
        nbytes, share = (
            code.select(by_columns, depth * size, _BAND_BYTES),
            pieces * HEIGHT / rows + 1,
        )
        given = code.offset(a, first_row * a_row + first_term * a_term, dtype)
        strips = code.select(left == DIRECT, given, code.offset(scratch, _PANELS_BYTES))

        def copy_row(i: Value) -> None:
            ends = code.offset(strips, i * row_stride, dtype), code.offset(given, i * a_row, dtype)
            code.call("memcpy", POINTER, *ends, depth * size)

        with code.when(left == ROWS):
            code.each(rows, copy_row)
        with code.when(by_terms):
            code.call(pack_left, None, rows, depth, given, a_term, strips)

        def panel(start: Value) -> None:
            # Less than a vector at the end takes in some columns from before, as a band of its own.
            done = code.select((start > 0) & (n - start < lanes), start + lanes - n, 0)
            first = start - done
            source = code.offset(b, first_term * b_term + first * b_column, dtype)
            in_place, place = (
                (n - start >= width) & ~by_bands,
                code.select(done > 0, 0, first % band),
            )
            slot = code.select(by_bands, place / width, 0)
            with code.when(~in_place & (slot == 0)):
                stride = code.select(by_columns, b_column, b_term)
                code.call(
                    pack_right, None, code.least(n - first, band), depth, source, stride, scratch
                )
            copied = code.offset(scratch, slot * spacing_of(width, dtype), dtype)
            next_band = code.offset(source, (band - place) * b_column, dtype)
            ahead = code.offset(next_band, place / width * pieces * leap)

            def strip(i: Value, address: Value, fetched: Value) -> tuple[Value, list[Value]]:
                rest = rows - i
                # Two short strips are quicker than a whole one and a stub.
                parts = ~by_terms & (rest > HEIGHT) & (rest <= 2 * SHORT)
                height = code.select(parts, SHORT, code.least(rest, HEIGHT))
                spacing = code.select(by_terms, spacing_of(HEIGHT, dtype), height * row_stride)
                direct = in_place & (~once | (i == 0))
                terms = code.select(direct, source, copied), code.select(direct, b_term, width)
                target = code.offset(c, (first_row + i) * c_row + first, dtype), c_row
                operands = (
                    depth,
                    address,
                    row_stride,
                    term_stride,
                    *terms,
                    *target,
                    adds | first_term,
                )
                is_whole = (n - start >= width) & (height == HEIGHT) & ~(direct & once)
                runs = is_whole & (rest > 2 * SHORT)
                run = code.select(runs, (rest - 3) / HEIGHT, 1)  # which leaves 3 to 8 rows
                wanted = Fetch(ahead, leap, nbytes, pieces, share, fetched)
                with code.when(is_whole):
                    code.call(
                        whole_tiles(module, dtype, vectors), None, run, spacing, *operands, *wanted
                    )
                with code.when(~is_whole):
                    copy = code.select(direct & once, copied, null)
                    code.call(
                        tile(module, dtype, vectors), None, height, n - first, *operands, copy, done
                    )
                    fetch(code, wanted)
                i, address = i + height * run, code.offset(address, run * spacing, dtype)
                return i < rows, [i, address, fetched + run * share]

            zero = code.constant(0, int64)
            code.do_while(strip, zero, strips, zero)

        code.each(n, panel, step=width)

    code.each(
        k, lambda term: code.each(m, lambda row: block(term, row), step=block_rows), step=DEPTH
    )
    module.define(code, name=name)


def readings(code: Code, dtype: DType, vectors: int, left: int, right: int) -> list[Number]:
    """How each operand is read, and what copies it. As arguments, they share one `blocks`."""

    def address(pack: Callable[..., str], width: int) -> Value:
        return code.symbol(code.module.addresses[pack(code.module, dtype, width)])

    pack_left = address(pack_rows, HEIGHT) if left == TERMS else code.constant(0, POINTER)
    pack_right = address(pack_columns if right == COLUMNS else pack_rows, vectors * lanes_of(dtype))
    return [left, pack_left, right, pack_right]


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
    (m, n, k), (out, left, right), lanes = typical, operands, lanes_of(dtype)
    widths = (1, 2) if VECTOR_REGISTERS == 16 else (1, 2, 4)

    def cycles(vectors: int) -> float:  # two multiply-adds a cycle, at a latency of four
        return -(-n // (vectors * lanes)) * (max(HEIGHT * vectors / 2, 4) + 0.4)

    vectors = min(widths, key=cycles)
    depth = min(k, DEPTH) * dtype.itemsize
    by_terms, panels = left.column_stride != 1, n // (vectors * lanes)
    leap = abs(left.column_stride if by_terms else left.row_stride) * dtype.itemsize
    collides = leap % _COLLIDING_BYTES == 0
    if by_terms:
        is_spread = leap * min(k, DEPTH) > 2 * _IN_PLACE_BYTES
        reading = TERMS if is_spread and panels > (1 if collides else 4) else DIRECT
    else:
        reading = ROWS if collides and leap > depth and panels >= 12 and m > 64 else DIRECT
    # A copy is repaid by the strips that pass it, and hardly needed for an operand in cache.
    span = abs(right.row_stride) * depth
    if right.column_stride != 1:
        how = COLUMNS
    elif span <= _IN_PLACE_BYTES or m <= (3 if span <= _CACHED_BYTES else 2) * HEIGHT:
        how = DIRECT
    else:  # with few strips to hide the wait, far-flung rows are best read several lines at a time
        how = ROWS if m <= 8 * HEIGHT and span > 8 * _CACHED_BYTES else ONCE
    is_far = int(n * k * dtype.itemsize > _CACHED_BYTES)
    target = out.address, out.row_stride, int(accumulates)
    ways = readings(code, dtype, vectors, reading, how)
    name = blocks(code.module, dtype, vectors)
    code.call(name, None, *sizes, *left, *right, *target, scratch, is_far, *ways)
