"""Reading and updating parts of an array: `x[i]`, `x.at[i]`, and the take and put families."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ConcretizationError, ShapeError, located
from funtensor.core.trace import Tracer
from funtensor.core.types import Shape
from funtensor.numpy import elementwise
from funtensor.numpy.arguments import (
    broadcasts,
    fitted,
    inexact,
    no_out,
    one_of,
    operand,
    operand_and_axis,
)
from funtensor.numpy.conversion import asarray
from funtensor.numpy.promotion import cast, common_dtype, common_shape
from funtensor.numpy.subscripts import (
    MODES,
    Subscript,
    index_array,
    read_subscript,
    resolved,
    static_view,
)
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted, select
from funtensor.primitives.indexing import gather, scatter
from funtensor.primitives.shapes import (
    filled,
    inverse,
    iota,
    moved,
    reshaped,
    spread,
    stretched,
    transposed,
)

__all__ = ["put", "put_along_axis", "take", "take_along_axis"]


def _gathered(
    x: Array, indices: Sequence[Array], batch: int, mode: str | None, fill_value: Any
) -> Array:
    result = gather(x, *indices, batch=batch)
    if mode not in ("fill", "drop"):
        if fill_value is not None:
            raise located(ValueError, 'fill_value is only used with mode="fill"')
        return result
    if fill_value is None:
        kind = x.type.kind
        fill_value = float("nan") if kind in "fc" else dtypes.extremes(x.dtype)[kind != "i"]
    bounds = [(i >= -n) & (i < n) for i, n in zip(indices, x.shape[batch:])]
    inside = spread(functools.reduce(elementwise.bitwise_and, bounds), result.shape)
    return elementwise.where(inside, result, cast(fill_value, x.dtype, weak=True))


def getitem(
    x: Array,
    index: Any,
    *,
    mode: str | None = None,
    fill_value: Any = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    wrap_negative_indices: bool = True,
) -> Array:
    """`x[index]`. The two promises about the indices do not change what is read."""
    shape = x.type.shape
    if mode is None and fill_value is None and wrap_negative_indices:
        if (view := static_view(x, index)) is not None:
            return view
        if isinstance(index, Array) and index.type.kind == "i" and shape:
            return gather(x, resolved(index, 0, shape[0], None), batch=0)
    one_of("indexing", "mode", mode, MODES)
    subscript = read_subscript(shape, index, mode, wrap_negative_indices)
    view = subscript.view(x)
    if not subscript.picks:
        return view
    indices = subscript.indices(mode, wrap_negative_indices)
    result = _gathered(transposed(view, subscript.order()), indices, 0, mode, fill_value)
    return transposed(result, subscript.placement(indices[0].ndim, result.ndim))


_COMBINED: dict[str, Callable[[Array, Array], Array]] = {
    "set": lambda old, new: new,
    "add": elementwise.add,
    "subtract": elementwise.subtract,
    "multiply": elementwise.multiply,
    "divide": elementwise.divide,
    "power": elementwise.power,
    "min": elementwise.minimum,
    "max": elementwise.maximum,
}
_KIND_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def storable(name: str, values: Any, x: Array) -> Array:
    """The values in the dtype of x, unless that would drop fractions or imaginary parts."""
    values = asarray(values) if isinstance(values, list | tuple) else values
    dtype = common_dtype(name, [values])[0]
    if _KIND_RANK[dtypes.KIND[dtype]] > _KIND_RANK[x.type.kind]:
        whole_number = type(values) in (int, float) and values % 1 == 0
        if not (whole_number and (x.type.kind != "b" or values in (0, 1))):
            raise located(
                TypeError, f"{name}: {dtype} values do not fit in {x.type}; convert one with astype"
            )
    return cast(values, x.dtype, x.type.weak)


def _assigned(name: str, values: Array, shape: Shape) -> Array:
    """Broadcast as an assignment does, which also drops leading axes of size 1."""
    extra = values.ndim - len(shape)
    if extra > 0 and set(values.shape[:extra]) == {1}:
        values = reshaped(values, values.shape[extra:])
    return fitted(name, values, shape)


def _selected_shape(subscript: Subscript, picked: Shape, rest: Shape) -> Shape:
    return (*rest[: subscript.position], *picked, *rest[subscript.position :])


def _masked_update(name: str, subscript: Subscript, view: Array, values: Array, how: str) -> Array:
    """An update that is the same for every selected element needs no count of them."""
    mask = subscript.picks[0].array
    rest = view.shape[mask.ndim :]
    shape = _selected_shape(subscript, (1,), rest)
    if values.size != 1 and not broadcasts(values.shape, shape):
        raise located(
            ConcretizationError,
            f"{name}: under a traced mask the values must broadcast to {shape}, but their shape "
            f"is {values.shape}. Use `where(mask, values, x)`.",
        )
    values = reshaped(subscript.unplaced(_assigned(name, values, shape), 1), rest)
    new = stretched(_COMBINED[how](view, values), view.shape)
    return select(spread(mask, view.shape), new, view)


def scattered(
    x: Array, values: Array, indices: Sequence[Array], how: str, batch: int, unique: bool
) -> Array:
    if how == "subtract":
        values, how = -values, "add"
    elif how in ("divide", "power"):
        ones = filled(1, x.shape, x.dtype, x.type.weak)
        return _COMBINED[how](x, scattered(ones, values, indices, "multiply", batch, unique))
    elif x.type.kind == "b":
        how = {"add": "max", "multiply": "min"}.get(how, how)
    return scatter(x, values, *indices, batch=batch, combine=how, unique=unique)


def update(
    x: Array,
    index: Any,
    values: Any,
    how: str,
    *,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    wrap_negative_indices: bool = True,
) -> Array:
    """`x.at[index].<how>(values)`."""
    name = f"at[].{how}"
    one_of(name, "mode", mode, MODES)
    x = inexact(name, x) if how == "divide" else x
    values = storable(name, values, x)
    subscript = read_subscript(x.shape, index, mode, wrap_negative_indices)
    picks = [pick.array for pick in subscript.picks]
    if not picks:
        new = _assigned(name, values, subscript.view_shape)
        return subscript.with_view(
            x, new if how == "set" else _COMBINED[how](subscript.view(x), new)
        )
    order = subscript.order()
    view = transposed(subscript.view(x), order)
    one_mask = len(picks) == 1 and picks[0].type.kind == "b"
    if one_mask and (values.size == 1 or isinstance(picks[0], Tracer)):
        view = _masked_update(name, subscript, view, values, how)
    else:
        indices = subscript.indices(mode, wrap_negative_indices)
        shape = _selected_shape(subscript, indices[0].shape, view.shape[len(indices) :])
        values = subscript.unplaced(_assigned(name, values, shape), indices[0].ndim)
        view = scattered(view, values, indices, how, 0, bool(unique_indices) or one_mask)
    return subscript.with_view(x, transposed(view, inverse(order)))


def positions_by_mode(name: str, indices: Any, axis: int, size: int, mode: str | None) -> Array:
    """Indices by the rules of `take`: "clip" sends negative ones to 0, and there is "wrap"."""
    one_of(name, "mode", mode, (*MODES, "wrap"))
    index = index_array(indices)
    if index.type.kind == "b":
        index = converted(index, dtypes.int64)
    if mode == "wrap":
        index = index if index.dtype == dtypes.uint64 else converted(index, dtypes.int64)
        return converted(index % size, dtypes.int64) if size else resolved(index, axis, 0, None)
    return resolved(index, axis, size, mode, wrap=mode != "clip")


def within(name: str, numbers: Any, count: int, mode: str) -> Array:
    """Numbers from 0 up to `count`, which do not count from the end. Others raise ValueError."""
    if mode != "raise":
        return positions_by_mode(name, numbers, 0, count, mode)
    index = index_array(numbers)
    inside = (index >= 0) & (index < count)
    ensure(inside, ValueError, f"{name}: {{}} is not from 0 up to {count}", index)
    return converted(index, dtypes.int64)


def take(
    a: ArrayLike,
    indices: Any,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
) -> Array:
    """The slices at `indices` along an axis, or the elements of the flattened array.

    An index out of range raises IndexError, unless `mode` is "clip", "wrap" or "fill".
    """
    no_out("take", out)
    x, axis = operand_and_axis("take", a, axis)
    index = positions_by_mode("take", indices, axis, x.shape[axis], mode)
    result = _gathered(moved(x, axis, 0), [index], 0, mode, fill_value)
    rest = range(index.ndim, result.ndim)
    return transposed(result, [*rest[:axis], *range(index.ndim), *rest[axis:]])


def _along_axis(name: str, x: Array, indices: Any, axis: int, mode: str | None) -> list[Array]:
    """The array and its indices with that axis last, and the other axes broadcast together."""
    one_of(name, "mode", mode, MODES)
    index = index_array(indices)
    if index.ndim != x.ndim or index.type.kind == "b":
        raise located(
            ShapeError, f"{name}: {x.type} needs integer indices of its rank, not {index.type}"
        )
    both = [moved(v, axis, x.ndim - 1) for v in (x, resolved(index, axis, x.shape[axis], mode))]
    batch = common_shape(name, [v.shape[:-1] for v in both])
    return [stretched(v, (*batch, v.shape[-1])) for v in both]


def take_along_axis(
    arr: ArrayLike,
    indices: Any,
    axis: int | None = -1,
    mode: str | None = None,
    fill_value: Any = None,
) -> Array:
    """For each row along an axis, the elements at its own indices: [m, n] by [m, k] is [m, k]."""
    x, axis = operand_and_axis("take_along_axis", arr, axis)
    x, index = _along_axis("take_along_axis", x, indices, axis, mode)
    return moved(_gathered(x, [index], x.ndim - 1, mode, fill_value), x.ndim - 1, axis)


def not_in_place(name: str, inplace: bool) -> None:
    if inplace:
        raise located(
            ValueError, f"{name}: arrays are immutable. Pass inplace=False, and use the result."
        )


def put_along_axis(
    arr: ArrayLike,
    indices: Any,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: str | None = None,
) -> Array:
    """A copy in which what `take_along_axis` reads is replaced. It needs `inplace=False`."""
    name = "put_along_axis"
    not_in_place(name, inplace)
    original = operand(name, arr)
    x, axis = operand_and_axis(name, original, axis)
    rows, index = _along_axis(name, x, indices, axis, mode)
    if rows.size != x.size:
        raise located(ShapeError, f"{name}: the indices have more rows than shape {x.shape}")
    last = x.ndim - 1
    shape = (*index.shape[:axis], index.shape[-1], *index.shape[axis:-1])
    new = moved(_assigned(name, storable(name, values, x), shape), axis, last)
    return reshaped(
        moved(scattered(rows, new, [index], "set", last, False), last, axis), original.shape
    )


def put(a: ArrayLike, ind: Any, v: Any, mode: str | None = None, *, inplace: bool = True) -> Array:
    """A copy with `v`, repeated as needed, at flat indices. It needs `inplace=False`."""
    not_in_place("put", inplace)
    x = operand("put", a)
    index, values = (
        positions_by_mode("put", ind, 0, x.size, mode).ravel(),
        storable("put", v, x).ravel(),
    )
    if not values.size:
        return x
    if values.size != index.size:
        values = gather(values, iota(size=index.size) % values.size, batch=0)
    return reshaped(scattered(x.ravel(), values, [index], "set", 0, False), x.shape)
