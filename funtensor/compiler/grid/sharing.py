"""Which thread does which point of a step, so that neighbours touch neighbouring memory."""

import functools
import math
import operator
from collections import Counter

from funtensor.compiler import tuning
from funtensor.compiler.grid.steps import Digit, Share, count
from funtensor.compiler.steps import Nest, Running, Tileable

_WARP = 32  # threads that issue a load together
_LINE = 32  # bytes that are fetched together


def power_of_two(n: int) -> int:
    """The least that is no less than n."""
    return 1 << (n - 1).bit_length()


def inner_axes(nest: Nest) -> int:
    """A bit for each axis along which points go to one place: reduced, or else taken in order."""
    return functools.reduce(operator.or_, [s.reduced | s.overlapping for s in nest.stores])


def by_grain(nest: Nest) -> list[int]:
    """The axes, from the one along which neighbouring threads would touch the fewest lines."""
    inner, lines = inner_axes(nest), Counter[int]()
    terms = math.prod(n for axis, n in enumerate(nest.extents) if inner >> axis & 1)
    axes = range(len(nest.extents))
    for buffer, writes, index in nest.accesses():
        assert index is not None
        times = terms if any(term.axes & inner for term, _ in index.terms) else 1
        for axis in axes:
            leap = _LINE if index.computed_axes >> axis & 1 else abs(index.stride(axis))
            lines[axis] += times * (1 + writes) * min(leap * buffer.dtype.itemsize, _LINE)
    return sorted(axes, key=lambda axis: (lines[axis], -axis))


def _crossing(nest: Nest, fastest: int) -> set[int | None]:
    """The axes along which lie large arrays that do not lie along the fastest."""
    return {
        nest.contiguous_axis(index)
        for buffer, _, index in nest.accesses()
        if index and abs(index.stride(fastest)) > 1 and 8 * buffer.size >= math.prod(nest.extents)
    }


def _digits(nest: Nest, axes: list[int]) -> list[Digit]:
    """Axes that every index steps through as one are one digit, which saves a division."""
    indices = [x.index for x in nest.nodes if x.index is not None] + [s.at for s in nest.stores]
    digits: list[Digit] = []
    for axis in axes:
        extent = nest.extents[axis]
        if digits and all(i.stride(digits[-1].axis) == i.stride(axis) * extent for i in indices):
            extent *= digits.pop().extent
        digits.append(Digit(axis, extent))
    return digits


def _orders(step: Tileable, by_rows: bool) -> tuple[list[Digit], list[Digit], bool]:
    if not isinstance(step, Nest):
        columns = step.extents[2] if isinstance(step, Running) else step.extents[1]
        return [Digit(0, step.extents[0]), Digit(1, columns)], [], False
    inner, ranked = inner_axes(step), by_grain(step)
    outer = [axis for axis in range(len(step.extents)) if not inner >> axis & 1]
    within = [axis for axis in range(len(step.extents)) if inner >> axis & 1]
    for axes, free in (outer, outer[by_rows:]), (within, within if _reduces(step) else []):
        if free:
            axes.sort(key=min(free, key=ranked.index).__eq__)
    digits = _digits(step, outer)
    if digits and not within and (last := digits[-1]).extent > 2 * _WARP:
        # A transpose: a block takes a patch, of which it reads and writes whole lines.
        across = _crossing(step, last.axis)
        if crossing := [digit for digit in digits[by_rows:-1] if digit.axis in across][:1]:
            others = [digit for digit in digits[:-1] if digit not in crossing]
            lines = Digit(last.axis, -(-last.extent // _WARP), _WARP)
            digits = [*others, lines, *crossing, Digit(last.axis, _WARP, limit=last.extent)]
    return digits, _digits(step, within), _reduces(step) and ranked[0] in within


def _lanes(points: int, terms: int, adjacent: bool, threads: int, wanted: int) -> int:
    lanes = min(power_of_two(terms + 1) // 2, _WARP, threads) if adjacent else 1
    beside = 1 if adjacent else min(power_of_two(points), _WARP // 2)
    while points * lanes < wanted and 4 * lanes <= terms and 2 * lanes * beside <= threads:
        lanes *= 2
    return lanes


def _reduces(step: Tileable) -> bool:
    return isinstance(step, Nest) and any(store.reduced for store in step.stores)


def share_in_block(step: Tileable, threads: int, rows: int | None) -> Share:
    """For a block that has so many of the step's rows, or all of it."""
    outer, inner, adjacent = _orders(step, rows is not None)
    points = count(outer) if rows is None else count(outer) // step.rows * rows
    lanes = _lanes(points, count(inner), adjacent, threads, threads) if _reduces(step) else 1
    return Share(outer, inner, points, lanes, adjacent)


def share_in_grid(step: Tileable) -> Share:
    """For a step that has the whole GPU to itself."""
    (outer, inner, adjacent), threads = _orders(step, False), tuning.THREADS
    points, terms, lanes, splits = count(outer), count(inner), 1, 1
    if isinstance(step, Nest) and _reduces(step):
        # A thread with several sums has several loads under way, and so stands for several.
        wanted = tuning.FULL_THREADS // min(len(step.stores), tuning.REGISTER_TILE)
        lanes = _lanes(points, terms, adjacent, threads, wanted)
        most = min(max(tuning.THREAD_WORK // step.cost, 4), tuning.SERIAL)
        while points * lanes * splits < wanted and terms > most * lanes * splits:
            splits *= 2
    rounds = max(points * lanes // (4 * tuning.FULL_THREADS), 1)
    return Share(outer, inner, threads // lanes * rounds, lanes, adjacent, splits)


def useful_threads(step: Tileable) -> int:
    """How many threads could work on all of it at once."""
    outer, inner, _ = _orders(step, False)
    return count(outer) * (-(-count(inner) // 2) if _reduces(step) else 1)
