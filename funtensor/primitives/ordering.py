"""The order of elements along the last axis. Sorting is that order, followed by a gather."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType
from funtensor.primitives.arithmetic import imag, real
from funtensor.primitives.indexing import gather
from funtensor.primitives.rules import common_dtype, discrete, require
from funtensor.primitives.shapes import all_mapped
from funtensor.primitives.slicing import sliced

_LONG_ROW = 32  # elements, from which NumPy's vectorised sorts repay a test for ties
_MANY = 4096  # elements, from which they repay a call from compiled code


def _argsort_type(*keys: ArrayType) -> ArrayType:
    fits = len({key.shape for key in keys}) == 1 and keys[0].ndim > 0
    require(fits, "argsort", "the keys must have one shape, with at least one axis", *keys)
    for key in keys:
        common_dtype("argsort", dtypes.ORDERED, [key])
    return ArrayType(keys[0].shape, dtypes.int64)


def _ordered_words(key: NDArray) -> NDArray:
    """int32s in the order of 32-bit keys."""
    bits = key.view(np.int32)
    if key.dtype.kind != "f":
        return bits if key.dtype.kind == "i" else bits ^ -(2**31)
    return np.where(np.isnan(key), 2**31 - 1, np.where(bits < 0, -(2**31) - bits, bits))


def _argsort(*keys: NDArray) -> Any:
    # NumPy's sort does not put a bfloat16 NaN last.
    wide = [key.astype(dtypes.accumulator_of(key.dtype), copy=False) for key in keys]
    if len(keys) > 1:
        return np.lexsort(wide[::-1])
    (key,) = wide
    if _LONG_ROW <= key.shape[-1] < 2**32 and key.itemsize == 4:
        # With its position below it no key is tied, so the quickest sort is stable.
        packed = _ordered_words(key).astype(np.int64) << 32 | np.arange(key.shape[-1])
        packed.sort()
        return packed & 0xFFFFFFFF
    if key.shape[-1] >= _LONG_ROW and key.itemsize == 8:
        values = np.sort(key)
        if (values[..., :-1] < values[..., 1:]).all():  # with no ties, any sort is stable
            return np.argsort(key)
    return np.argsort(key, kind="stable")


# argsort(*keys): the stable ascending permutation of the last axis. The first key decides, and
# each later one breaks ties. NaN comes last, and the two zeros are equal.
argsort: Builtin = discrete(
    "argsort",
    _argsort_type,
    _argsort,
    batch=lambda keys, mapped: argsort(*all_mapped(keys, mapped)),
)


def _sort(x: NDArray) -> NDArray:
    wide = x.astype(dtypes.accumulator_of(x.dtype), copy=False)
    result: NDArray = np.sort(wide)
    is_zero = result == 0
    if wide.dtype.kind == "f" and is_zero.any():  # NumPy's quick sort loses the order of ±0
        result[is_zero] = wide[wide == 0]
    return result.astype(x.dtype, copy=False)


def _sort_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    order = argsort(*primals)
    return permuted(primals[0], order), permuted(tangents[0], order)


# sort(x): `permuted(x, argsort(x))`, but NumPy sorts values alone several times as fast.
sort: Builtin = Builtin(
    "sort",
    lambda x: x.with_shape(_argsort_type(x).shape),
    _sort,
    jvp=_sort_jvp,
    batch=lambda xs, _: sort(*xs),
    expand=lambda x: (
        None if x.shape[-1] >= _LONG_ROW and x.size >= _MANY else permuted(x, argsort(x))
    ),
)


def order_of(*keys: Array, descending: bool = False, count: int | None = None) -> Array:
    """`argsort` for complex keys too, and in either direction. Equal elements keep their order.

    With `count`, only so many places are given, and compiled code sorts no more than it must.
    """
    parts = [p for key in keys for p in ((real(key), imag(key)) if key.type.kind == "c" else [key])]
    axis, last = keys[0].ndim - 1, keys[0].shape[-1] - 1
    if not descending:
        return sliced(argsort(*parts), axis, range(last + 1)[:count])
    backwards = range(last, -1, -1)
    return last - sliced(
        argsort(*[sliced(p, axis, backwards) for p in parts]), axis, backwards[:count]
    )


def permuted(x: Array, order: Array) -> Array:
    """The elements of each row of `x`, at the positions in the same row of `order`."""
    return gather(x, order, batch=x.ndim - 1)
