"""LU, Cholesky and substitution for tiny matrices, as arithmetic on single elements.

The compiler holds such elements in registers inside a loop, and vectorises them across a stack.
An element is an array [..., 1]. Each expansion gives None for what it leaves to `kernels`.
"""

import functools
import math
import operator
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.types import Shape
from funtensor.primitives.elementary import sqrt
from funtensor.primitives.elementwise import like, select
from funtensor.primitives.shapes import filled, reshaped, stretched
from funtensor.primitives.slicing import concatenate, sliced

Grid: TypeAlias = list[list[Array]]

TINY = 6  # rows and columns. The code, and the time to compile it, grow with the cube.


def _is_tiny(a: Array) -> bool:
    return a.size > 0 and max(a.shape[-2:]) <= TINY and a.type.kind == "f"


def _pieces(x: Array, width: int = 1) -> list[Array]:
    return [sliced(x, x.ndim - 1, range(k, k + width)) for k in range(0, x.shape[-1], width)]


def elements(a: Array, width: int = 1) -> Grid:
    """The rows of a matrix, each cut into pieces of some columns."""
    *batch, m, n = a.shape
    flat, count = _pieces(reshaped(a, (*batch, m * n)), width), n // width
    return [flat[i * count : (i + 1) * count] for i in range(m)]


def assembled(grid: Grid, shape: Shape) -> Array:
    flat = [x for row in grid for x in row]
    return reshaped(concatenate(*flat, axis=flat[0].ndim - 1), shape)


def _all(conditions: Iterable[Array]) -> Array:
    return functools.reduce(operator.and_, conditions)


def _less_products(x: Array, left: Iterable[Array], right: Iterable[Array]) -> Array:
    for a, b in zip(left, right):
        x = x - a * b
    return x


def _swap(grid: Grid, k: int, pivot: Array, first: int | None = None) -> None:
    """Exchange row k with the row that `pivot` names. Ours are never above it."""
    for i in range(k + 1 if first is None else first, len(grid)):
        here, pairs = stretched(pivot == i, grid[i][0].shape), list(zip(grid[i], grid[k]))
        grid[k] = [select(here, x, y) for x, y in pairs]
        grid[i] = [select(here, y, x) for x, y in pairs]


def lu(a: Array) -> list[Array] | None:
    if not _is_tiny(a):
        return None
    grid, pivots, eps = elements(a), [], float(np.finfo(a.dtype).eps)
    for k in range(min(a.shape[-2:])):
        best = abs(grid[k][k])
        pivot = filled(k, best.shape, dtypes.int64)
        for i in range(k + 1, len(grid)):
            better = abs(grid[i][k]) > best
            best, pivot = (
                select(better, abs(grid[i][k]), best),
                select(better, like(pivot, i), pivot),
            )
        pivots.append(pivot)
        _swap(grid, k, pivot)
        top = grid[k]
        for row in grid[k + 1 :]:
            row[k] = row[k] / select(top[k] == 0, like(a, 1), top[k])
            row[k + 1 :] = [x - row[k] * y for x, y in zip(row[k + 1 :], top[k + 1 :])]
        if noise := [eps * abs(top[j]) * abs(grid[j][k]) for j in range(k)]:
            top[k] = select(best < sum(noise[1:], noise[0]), like(a, 0), top[k])
    return [assembled(grid, a.shape), concatenate(*pivots, axis=a.ndim - 2)]


def _substituted(a: Grid, b: Grid, lower: bool, unit: bool) -> Grid:
    if not lower:
        return _substituted([row[::-1] for row in a[::-1]], b[::-1], True, unit)[::-1]
    divisors = [row[k] for k, row in enumerate(a)]
    if not unit:  # every unknown depends on the first, so one NaN reaches them all
        regular = _all(abs(x) > 0 for x in divisors)
        divisors[0] = select(regular, divisors[0], like(divisors[0], math.nan))
    solved: Grid = []
    for row, divisor, targets in zip(a, divisors, b):
        rest = [_less_products(x, row, [y[j] for y in solved]) for j, x in enumerate(targets)]
        solved.append(rest if unit else [x / divisor for x in rest])
    return solved


def _right_side(b: Array) -> Grid:
    return elements(b, 1 if b.shape[-1] <= TINY else b.shape[-1])


def substitute(a: Array, b: Array, lower: bool, unit: bool) -> Array | None:
    if not (_is_tiny(a) and b.size):
        return None
    return assembled(_substituted(elements(a), _right_side(b), lower, unit), b.shape)


def solve(a: Array, factors: Array, pivots: Array, b: Array, transposed: bool) -> Array | None:
    if not (_is_tiny(a) and b.size):
        return None
    grid, x, swaps = elements(factors), _right_side(b), list(enumerate(_pieces(pivots)))
    if transposed:
        grid = [list(column) for column in zip(*grid)]
    for k, pivot in [] if transposed else swaps:
        _swap(x, k, pivot)
    x = _substituted(grid, _substituted(grid, x, True, not transposed), False, transposed)
    for k, pivot in swaps[::-1] if transposed else []:
        _swap(x, k, pivot)
    return assembled(x, b.shape)


def row_order(pivots: Array, size: int) -> Array | None:
    if size > TINY or not pivots.size:
        return None
    swaps = _pieces(pivots)
    order = [[filled(i, swaps[0].shape, dtypes.int64)] for i in range(size)]
    for k, pivot in enumerate(swaps):
        _swap(order, k, pivot, first=0)
    return assembled(order, (*pivots.shape[:-1], size))


def cholesky(a: Array) -> Array | None:
    if not _is_tiny(a):
        return None
    factor: Grid = []
    for given in elements(a):
        row: list[Array] = []
        for x, above in zip(given, factor):
            row.append(_less_products(x, row, above) / above[-1])
        factor.append([*row, sqrt(_less_products(given[len(row)], row, row))])
    definite = _all((row[-1] > 0) & (row[-1] < math.inf) for row in factor)
    full = [row + [like(a, 0)] * (len(factor) - len(row)) for row in factor]
    nan = like(a, math.nan)
    return assembled([[select(definite, x, nan) for x in row] for row in full], a.shape)
