"""Arrays as sets. Results are sorted, and take `size` under jit, as in `selecting`."""

import math
from typing import Any, NamedTuple

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.trace import current
from funtensor.numpy import reductions
from funtensor.numpy.arguments import as_shape, one_of, operand, operand_and_axis
from funtensor.numpy.elementwise import isnan, minimum, where
from funtensor.numpy.indexing import take
from funtensor.numpy.joining import concatenate
from funtensor.numpy.promotion import cast, promote
from funtensor.numpy.running import cumsum, diff
from funtensor.numpy.selecting import true_positions
from funtensor.numpy.sorting import argsort, lexsort, searchsorted, sort
from funtensor.primitives.indexing import gather
from funtensor.primitives.shapes import filled, iota, moved, reshaped, spread
from funtensor.transforms.cond_rules import apply_cond
from funtensor.transforms.programs import traced

__all__ = ["intersect1d", "isin", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all"]
__all__ += ["unique_counts", "unique_inverse", "unique_values"]


def _order(x: Array) -> Array:
    """The order that sorts the slices of x."""
    if not x.size:
        return iota(size=len(x))
    return (
        argsort(x)
        if x.ndim == 1
        else lexsort(reshaped(x, (len(x), math.prod(x.shape[1:]))).T[::-1])
    )


def _starts(x: Array, equal_nan: bool) -> Array:
    """Which of some sorted slices start a run of equal ones."""
    if not x.size:
        return iota(size=len(x)) == 0
    differs = x[1:] != x[:-1]
    if equal_nan and x.type.kind in dtypes.INEXACT:
        differs &= ~(isnan(x[1:]) & isnan(x[:-1]))
    differs = reductions.any(differs, tuple(range(1, x.ndim)))
    return concatenate([filled(True, (1,), dtypes.bool_), differs])


def _padded(x: Array, positions: Array, size: int | None, fill_value: Any) -> Array:
    """The slices at some positions. Past the end comes `fill_value`, or the first one again."""
    values = gather(x, positions, batch=0)
    if size is None:
        return values
    fill = values[:1] if fill_value is None else cast(fill_value, x.dtype, weak=True)
    return where(spread(positions < len(x), values.shape), values, fill)


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or distinct slices along an axis, in order.

    On request a tuple, with the first index of each, the indices that rebuild `ar` from them, and
    their counts. Padding repeats the smallest unless `fill_value` is given, and has count 0.
    """
    original = operand("unique", ar)
    x, along = operand_and_axis("unique", original, axis)
    x = moved(x, along, 0)
    order: Any = _order(x) if return_index or return_inverse or x.ndim > 1 else None
    ordered = sort(x) if order is None else gather(x, order, batch=0)
    starts_run = _starts(ordered, equal_nan)
    # One start more than is returned marks the end of the last run.
    if size is None:
        bounds = concatenate([true_positions("unique", starts_run, None), len(x)], axis=None)
    else:
        bounds = true_positions("unique", starts_run, as_shape("unique", size)[0] + 1)
    starts = bounds[:-1]
    results = [moved(_padded(ordered, starts, size, fill_value), 0, along)]
    if return_index:
        results.append(_padded(order, starts, size, None))
    if return_inverse:
        inverse = order.at[order].set(cumsum(starts_run) - 1, mode="promise_in_bounds")
        results.append(reshaped(inverse, original.shape) if axis is None else inverse)
    if return_counts:
        results.append(diff(bounds))
    return tuple(results) if len(results) > 1 else results[0]


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None) -> UniqueAll:
    """Everything that `unique` can return. Here each NaN is distinct."""
    return UniqueAll(
        *unique(x, True, True, True, equal_nan=False, size=size, fill_value=fill_value)
    )


def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None
) -> UniqueCounts:
    """The distinct elements and how often each occurs. Each NaN is distinct."""
    return UniqueCounts(
        *unique(x, False, False, True, equal_nan=False, size=size, fill_value=fill_value)
    )


def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None
) -> UniqueInverse:
    """The distinct elements, and the indices that rebuild x. Each NaN is distinct."""
    return UniqueInverse(*unique(x, False, True, equal_nan=False, size=size, fill_value=fill_value))


def unique_values(x: ArrayLike, /, *, size: int | None = None, fill_value: Any = None) -> Array:
    """The distinct elements. Each NaN is distinct."""
    values: Array = unique(x, equal_nan=False, size=size, fill_value=fill_value)
    return values


_MANY = 4096  # elements, from which a flag for each integer in the table's range repays its making
_FLAGS = 4  # for each element, beyond which that range is too wide


def _by_search(x: Array, table: Array) -> Array:
    return take(table, searchsorted(table, x), mode="clip") == x


def _among_integers(x: Array, table: Array) -> Array:
    size = _FLAGS * x.size

    def offsets(values: Array, low: Array) -> Array:
        """Unsigned, so that what is below `low` is far above."""
        return (values.astype(dtypes.int64) - low).view(dtypes.uint64)

    def by_flags(x: Array, table: Array) -> Array:
        flags = filled(False, (size + 1,), dtypes.bool_)
        places = [minimum(offsets(v, table[0]), size).view(dtypes.int64) for v in (table, x)]
        return gather(flags.at[places[0]].set(True, mode="drop"), places[1], batch=0)

    ways, is_narrow = (_by_search, by_flags), offsets(table[-1], table[0]) < size
    if current.get().evaluates:  # where a `cond` would be compiled for each call
        return ways[bool(is_narrow)](x, table)
    branches = [traced(lambda *xs, f=f: [f(*xs)], [x.type, table.type]) for f in ways]
    return apply_cond(is_narrow.astype(dtypes.int64), [x, table], branches)[0]


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    """Whether each element is among the test elements. All of JAX's methods give this result."""
    one_of("isin", "method", method, ("auto", "compare_all", "binary_search", "sort"))
    if float in (type(element), type(test_elements)):  # rounded once, to the other's dtype
        element, test_elements = promote("isin", element, test_elements)
    x, table = operand("isin", element), sort(operand("isin", test_elements), axis=None)
    if not table.size:
        return filled(invert, x.shape, dtypes.bool_)
    are_integers = x.type.kind in dtypes.INTEGERS and table.type.kind in dtypes.INTEGERS
    if are_integers and x.size >= _MANY and dtypes.uint64 not in (x.dtype, table.dtype):
        found = _among_integers(x, table)
    else:
        found = _by_search(x, table)
    return ~found if invert else found


def _distinct(x: Array, equal_nan: bool = True) -> tuple[Array, Array, Array]:
    """The elements in order, their positions in x, and which are the first of their value."""
    order = _order(x.ravel())
    ordered = gather(x.ravel(), order, batch=0)
    return ordered, order, _starts(ordered, equal_nan)


def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: Any = None
) -> Array:
    """The distinct elements that are in either."""
    values, _, first = _distinct(concatenate([ar1, ar2], axis=None))
    return _padded(values, true_positions("union1d", first, size), size, fill_value)


def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Array:
    """The distinct elements of `ar1` that are not in `ar2`. `assume_unique` keeps their order."""
    values = operand("setdiff1d", ar1).ravel()
    if assume_unique:
        keep = isin(values, ar2, invert=True)
    else:
        values, _, first = _distinct(values)
        keep = first & isin(values, ar2, invert=True)
    return _padded(values, true_positions("setdiff1d", keep, size), size, fill_value)


def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Array:
    """The distinct elements that are in just one of the two.

    A NaN of one is not in the other, so each gives its first, or with `assume_unique` all.
    """
    values, order, first = _distinct(concatenate([ar1, ar2], axis=None), not assume_unique)
    keep = first & ~(isin(values, ar1) & isin(values, ar2))
    if values.type.kind in dtypes.INEXACT:
        is_left = order < operand("setxor1d", ar1).size
        for nans in (isnan(values) & is_left, isnan(values) & ~is_left):
            keep |= nans & (cumsum(nans) == 1)
    return _padded(values, true_positions("setxor1d", keep, size), size, fill_value)


def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """The distinct elements that are in both, and on request their first flat index in each."""
    x, y = promote("intersect1d", ar1, ar2)
    (values, order, first), (table, table_order, _) = _distinct(x), _distinct(y)
    places = searchsorted(table, values)
    shared = first & (places < len(table)) & (gather(table, places, batch=0) == values)
    positions = true_positions("intersect1d", shared, size)
    common = _padded(values, positions, size, fill_value)
    if not return_indices:
        return common
    sources = order, gather(table_order, places, batch=0)
    return common, *[_padded(source, positions, size, None) for source in sources]
