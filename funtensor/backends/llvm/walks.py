"""Running totals and sorting, as functions `(rows, *pointers)` that take each row in turn."""

import math
from collections.abc import Sequence

from funtensor.backends.llvm.code import POINTER, Code, Module, Number, Value
from funtensor.compiler import tuning
from funtensor.compiler.steps import Running, Sort, Walk, identity
from funtensor.core.dtypes import DType, float32, float64, int64
from funtensor.primitives.elementwise import add

_DIGIT_VALUES = 256


class Row:
    def __init__(self, code: Code, address: Value, dtype: DType) -> None:
        self.code, self.address, self.dtype = code, address, dtype

    def get(self, i: Number, lanes: int = 1) -> Value:
        return self.code.load(self.code.offset(self.address, i, self.dtype), self.dtype, lanes)

    def put(self, i: Number, x: Number) -> None:
        self.code.store(self.code.offset(self.address, i, self.dtype), *self.code.matched(x))


def emit_walk(module: Module, step: Walk, vector_bytes: int) -> str:
    buffers = [*step.sources, *step.targets]
    code = Code(module, int64, *[POINTER] * len(buffers))
    count, *pointers = code.parameters

    def one(number: Value) -> None:
        start = number * math.prod(step.extents[1:])
        rows = [
            Row(code, code.offset(p, start, b.dtype), b.dtype) for p, b in zip(pointers, buffers)
        ]
        if isinstance(step, Running):
            _running(code, step, rows[0], rows[1], vector_bytes)
        elif isinstance(step, Sort) and (step.wanted or step.extents[1] <= tuning.SHORT_SORT):
            _insertion_sort(code, step, rows[0], rows[1], rows[3])
        else:
            _radix_sort(code, step.extents[1], *rows)

    code.each(count, one)
    return module.define(code)


def _wide(step: Running) -> DType:
    """Added one at a time, float32 would drift."""
    dtype = step.sources[0].dtype
    return float64 if step.combine is add and dtype == float32 else dtype


def _running(code: Code, step: Running, source: Row, target: Row, vector_bytes: int) -> None:
    width = step.extents[2]
    lanes = min(1 << width.bit_length() - 1, max(4 * vector_bytes // _wide(step).itemsize, 1), 32)

    def some_columns(first: Number) -> None:
        run_down(code, step, source, target, code.least(first, width - lanes), lanes)

    code.each(width, some_columns, step=lanes)


def run_down(
    code: Code, step: Running, source: Row, target: Row, column: Number, lanes: int = 1
) -> None:
    """The running totals of some neighbouring columns."""
    (_, length, width), wide = step.extents, _wide(step)

    def term(i: Number, total: Value) -> list[Value]:
        place = (length - 1 - i if step.reverse else i) * width + column
        total = step.combine.scalar(code, total, code.convert(source.get(place, lanes), wide))  # type: ignore[misc]
        target.put(place, code.convert(total, target.dtype))
        return [total]

    start = -0.0 if step.combine is add else identity(step.combine, wide)
    code.each(length, term, code.splat(code.constant(start, wide), lanes))


def _insertion_sort(code: Code, step: Sort, source: Row, order: Row, keys: Row) -> None:
    """Keeps only the places that are wanted, so most of a long row is dismissed at a glance."""
    length = step.extents[1]
    kept = abs(step.wanted) or length

    def mirrored(i: Number) -> Number:  # the last places are the first of the opposite order
        return length - 1 - i if step.wanted < 0 else i

    def insert(i: Value) -> None:
        key = ~source.get(mirrored(i)) if step.wanted < 0 else source.get(i)

        def shift(hole: Value) -> tuple[Value, Sequence[Value]]:
            before = code.intrinsic("smax", hole - 1, 0)
            moves = (hole > 0) & (keys.get(before) > key)
            keys.put(hole, code.select(moves, keys.get(before), key))
            order.put(mirrored(hole), code.select(moves, order.get(mirrored(before)), mirrored(i)))
            return moves, [before]

        with code.when((i < kept) | (key < keys.get(kept - 1))):
            code.do_while(shift, code.intrinsic("smin", i, kept - 1))

    code.each(length, lambda i: insert(*code.matched(i)))


def _radix_sort(code: Code, length: int, source: Row, order: Row, spare: Row, *keys: Row) -> None:
    """A byte at a time, from the lowest, back and forth between two copies."""
    digits = source.dtype.itemsize
    table = code.variable(int64, _DIGIT_VALUES * digits)
    code.each(_DIGIT_VALUES * digits, lambda i: Row(code, table, int64).put(i, 0))

    def counted(key: Value, digit: Number) -> Value:
        """Add one to the count of the key's digit, and return the count before."""
        counts = Row(code, code.offset(table, digit * _DIGIT_VALUES, int64), int64)
        value = (code.convert(key, int64) >> digit * 8) & (_DIGIT_VALUES - 1)
        before = counts.get(value)
        counts.put(value, before + 1)
        return before

    def count(i: Number) -> None:
        key = source.get(i)
        keys[0].put(i, key)
        order.put(i, i)
        for digit in range(digits):
            counted(key, digit)

    def one_pass(digit: Number, *addresses: Value) -> Sequence[Value]:
        counts = Row(code, code.offset(table, digit * _DIGIT_VALUES, int64), int64)
        old_keys, old_order, new_keys, new_order = map(
            Row, [code] * 4, addresses, [source.dtype, int64] * 2
        )

        def start_of(value: Number, total: Value, most: Value) -> list[Value]:
            here = counts.get(value)
            counts.put(value, total)
            return [total + here, code.intrinsic("smax", most, here)]

        def move(i: Number) -> None:
            key = old_keys.get(i)
            place = counted(key, digit)
            new_keys.put(place, key)
            new_order.put(place, old_order.get(i))

        varies = code.each(_DIGIT_VALUES, start_of, *code.matched(0, 0))[1] < length
        with code.when(varies):
            code.each(length, move)
        return [
            code.select(varies, *pair) for pair in zip(addresses[2:] + addresses[:2], addresses)
        ]

    code.each(length, count)
    final = code.each(digits, one_pass, *[row.address for row in (keys[0], order, keys[1], spare)])[
        1
    ]
    with code.when(final != order.address):
        code.each(length, lambda i: order.put(i, spare.get(i)))
