"""Running totals: of the built-in operations, and of any associative function."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import funtensor.numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import one_axis
from funtensor.numpy.arguments import operand as array_of
from funtensor.numpy.promotion import promote
from funtensor.primitives.cumulative import cumulative, delayed
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import reshaped
from funtensor.primitives.slicing import concatenate, sliced
from funtensor.transforms.boundary import conformed, flatten_arrays, leaves_like

__all__ = ["associative_scan", "cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum"]

T = TypeVar("T")


def _running(
    name: str, combine: str, operand: ArrayLike, axis: int, reverse: bool, exclusive: bool
) -> Array:
    x = array_of(name, operand)
    axis = one_axis(name, axis, x.ndim)
    totals = cumulative(x, axis=axis, combine=combine, reverse=bool(reverse))
    if not exclusive:
        return totals
    lowest, highest = dtypes.extremes(x.dtype)
    identity = {"add": 0, "multiply": 1, "max": lowest, "min": highest}[combine]
    return delayed(totals, axis, identity, reverse)


def cumsum(
    operand: ArrayLike, axis: int = 0, reverse: bool = False, exclusive: bool = False
) -> Array:
    """Running sums, from the far end if `reverse`. An `exclusive` one omits its own element.

    >>> cumsum(fnp.asarray([1, 2, 3]), reverse=True, exclusive=True).tolist()
    [5, 3, 0]
    """
    return _running("cumsum", "add", operand, axis, reverse, exclusive)


def cumprod(
    operand: ArrayLike, axis: int = 0, reverse: bool = False, exclusive: bool = False
) -> Array:
    """Running products, with the options of `cumsum`."""
    return _running("cumprod", "multiply", operand, axis, reverse, exclusive)


def cummax(
    operand: ArrayLike, axis: int = 0, reverse: bool = False, exclusive: bool = False
) -> Array:
    """Running maxima, with the options of `cumsum`. Ties share the derivative evenly."""
    return _running("cummax", "max", operand, axis, reverse, exclusive)


def cummin(
    operand: ArrayLike, axis: int = 0, reverse: bool = False, exclusive: bool = False
) -> Array:
    """Running minima, with the options of `cumsum`. Ties share the derivative evenly."""
    return _running("cummin", "min", operand, axis, reverse, exclusive)


def cumlogsumexp(
    operand: ArrayLike, axis: int = 0, reverse: bool = False, exclusive: bool = False
) -> Array:
    """`log(cumsum(exp(operand)))` without overflow, with the options of `cumsum`."""
    (x,) = promote("cumlogsumexp", operand, inexact=True)
    axis = one_axis("cumlogsumexp", axis, x.ndim)
    wide = converted(x, dtypes.accumulator_of(x.dtype))
    totals = converted(associative_scan(fnp.logaddexp, wide, reverse, axis), x.dtype, x.type.weak)
    return delayed(totals, axis, -math.inf, reverse) if exclusive else totals


def _interleaved(even: Array, odd: Array, axis: int) -> Array:
    count, before, after = odd.shape[axis], odd.shape[:axis], odd.shape[axis + 1 :]
    pairs = fnp.stack([sliced(even, axis, range(count)), odd], axis + 1)
    woven = reshaped(pairs, (*before, 2 * count, *after))
    if even.shape[axis] == count:
        return woven
    return concatenate(woven, sliced(even, axis, range(count, count + 1)), axis=axis)


def associative_scan(fn: Callable[[T, T], T], elems: T, reverse: bool = False, axis: int = 0) -> T:
    """The running totals of an associative `fn` over a tree of arrays, in logarithmic depth.

    `fn(earlier, later)` combines many pairs at once: its arguments keep the scanned axis. With
    `reverse`, the scan starts from the far end, which then counts as earlier.

    >>> associative_scan(fnp.add, fnp.arange(5)).tolist()
    [0, 1, 3, 6, 10]
    """
    leaves, structure = flatten_arrays(elems, "associative_scan's elems")
    axes = [one_axis("associative_scan", axis, x.ndim) for x in leaves]
    lengths = [x.shape[a] for x, a in zip(leaves, axes)]
    if len(set(lengths)) != 1:
        raise located(ShapeError, f"associative_scan: the arrays need one length, not {lengths}")
    names = [f"the result{path} of associative_scan's fn" for path in structure.paths()]

    def take(xs: Sequence[Array], part: range) -> list[Array]:
        return [sliced(x, a, part) for x, a in zip(xs, axes)]

    def combine(earlier: Sequence[Array], later: Sequence[Array]) -> list[Array]:
        value = fn(structure.unflatten(earlier), structure.unflatten(later))
        found = leaves_like(value, structure, "the result of associative_scan's fn")
        return [conformed(y, x.type, name) for y, x, name in zip(found, later, names)]

    def scan(xs: Sequence[Array], n: int) -> Sequence[Array]:
        if n < 2:
            return xs
        odd = scan(combine(take(xs, range(0, n - 1, 2)), take(xs, range(1, n, 2))), n // 2)
        even = take(xs, range(1))
        if n > 2:
            rest = combine(take(odd, range((n - 1) // 2)), take(xs, range(2, n, 2)))
            even = [concatenate(*parts, axis=a) for *parts, a in zip(even, rest, axes)]
        return list(map(_interleaved, even, odd, axes))

    order = range(lengths[0])[:: -1 if reverse else 1]
    result: Any = structure.unflatten(take(scan(take(leaves, order), lengths[0]), order))
    return result  # type: ignore[no-any-return]
