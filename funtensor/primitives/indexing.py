"""Gather and scatter: NumPy's integer indexing of leading axes, after shared batch axes.

With k int64 indices of shape [B, I], an array [B, N1..Nk, T] is read or updated as [B, I, T].
B, I and T each stand for any number of axes; `batch` counts those of B. A negative index counts
from the end. One that is still out of range reads zero and writes nothing, which keeps the two
exact transposes; raising IndexError is the job of a separate `check`.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.errors import located
from funtensor.core.ir import Atom, Var
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.types import ArrayType, Shape
from funtensor.primitives.elementwise import add, converted, masked, nonlinear, scale
from funtensor.primitives.rules import Patch, Tangent, common_dtype, linear, require
from funtensor.primitives.shapes import (
    all_mapped,
    filled,
    iota,
    moved,
    or_zeros,
    reshaped,
    stretched,
    zeros,
)
from funtensor.primitives.slicing import concatenate

_FEW_POSITIONS = 1024


def _gathered_shape(name: str, x: ArrayType, indices: Sequence[ArrayType], batch: int) -> Shape:
    fits = 0 < len(indices) <= x.ndim - batch
    fits = fits and all(i.dtype == dtypes.int64 and i.shape == indices[0].shape for i in indices)
    fits = fits and indices[0].shape[:batch] == x.shape[:batch]
    require(fits, name, "indices must be int64, of one shape, with the batch axes", x, *indices)
    return indices[0].shape + x.shape[batch + len(indices) :]


def _batch_positions(index: ArrayType, batch: int) -> Callable[[], list[NDArray]]:
    """A function that gives them. Short ones are made once; long ones would be kept too long."""

    def make() -> list[NDArray]:
        return [
            np.arange(index.shape[axis]).reshape(-1, *[1] * (index.ndim - axis - 1))
            for axis in range(batch)
        ]

    return functools.cache(make) if sum(index.shape[:batch]) <= _FEW_POSITIONS else make


def _in_range(indices: Sequence[NDArray], sizes: Shape) -> Any:
    return np.logical_and.reduce([(i >= -n) & (i < n) for i, n in zip(indices, sizes)])


def _in_range_only(indices: Sequence[NDArray], inside: NDArray) -> tuple[NDArray, ...]:
    return tuple(np.broadcast_to(index, inside.shape)[inside] for index in indices)


def _gather_plan(x: ArrayType, *types: ArrayType, batch: int) -> Rule:
    shape, rows = _gathered_shape("gather", x, types, batch), _batch_positions(types[0], batch)

    def run(value: NDArray, *indices: NDArray) -> Any:
        subscript = (*rows(), *indices)
        try:
            return value[subscript]
        except IndexError:
            inside, result = _in_range(indices, x.shape[batch:]), np.zeros(shape, x.dtype)
            result[inside] = value[_in_range_only(subscript, inside)]
            return result

    return run


def _gather_batch(operands: Sequence[Array], mapped: Sequence[bool], batch: int) -> Array:
    if not any(mapped[1:]):  # the examples of x ride along as a trailing axis
        x, indices = operands[0], operands[1:]
        result = gather(moved(x, 0, batch + len(indices)), *indices, batch=batch)
        return moved(result, indices[0].ndim, 0)
    if not mapped[0]:  # the examples are just more indices
        indices = [moved(i, 0, batch) for i in all_mapped(operands[1:], mapped[1:])]
        return moved(gather(operands[0], *indices, batch=batch), batch, 0)
    return gather(*all_mapped(operands, mapped), batch=batch + 1)


@dataclass(eq=False)
class _Scattered(Patch):
    values: Array
    indices: Sequence[Array]
    batch: int

    @classmethod
    def total(cls, patches: Sequence[Self], type: ArrayType, onto: Tangent) -> Array:
        alike: dict[tuple[int, int], list[_Scattered]] = defaultdict(list)
        for patch in patches:
            alike[patch.batch, len(patch.indices)].append(patch)
        result = or_zeros(onto, type)
        for (batch, _), group in alike.items():
            operands = [group[0].values, *group[0].indices]
            if len(group) > 1:
                columns = zip(*[patch._flattened() for patch in group])
                operands = [concatenate(*column, axis=batch) for column in columns]
            result = scatter(result, *operands, batch=batch, combine="add", unique=False)
        return result

    def _flattened(self) -> list[Array]:
        shape = self.indices[0].shape
        flat = (*shape[: self.batch], math.prod(shape[self.batch :]))
        return [reshaped(x, flat + x.shape[len(shape) :]) for x in (self.values, *self.indices)]


gather: Builtin = linear(
    "gather",
    lambda x, *indices, batch: x.with_shape(_gathered_shape("gather", x, indices, batch)),
    plan=_gather_plan,
    transpose=lambda ct, x, *indices, batch: (
        [_Scattered(ct, indices, batch)] + [None] * len(indices)
    ),
    batch=_gather_batch,
)


# scatter(x, updates, *indices, batch, combine, unique): a copy of x with the updates applied in
# order. `combine` is "set" or a key of _UFUNCS; `unique` promises that no index repeats.

_UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def _scatter_type(
    x: ArrayType, updates: ArrayType, *indices: ArrayType, batch: int, combine: str, unique: bool
) -> ArrayType:
    shape = _gathered_shape("scatter", x, indices, batch)
    require(updates.shape == shape, "scatter", f"the updates must have shape {shape}", x, updates)
    kinds = {"set": dtypes.ANY, "min": dtypes.ORDERED, "max": dtypes.ORDERED}
    dtype = common_dtype(f"scatter {combine}", kinds.get(combine, dtypes.NUMBERS), [x, updates])
    return ArrayType(x.shape, *dtype)


def _scatter_plan(
    x: ArrayType, _: ArrayType, *types: ArrayType, batch: int, combine: str, unique: bool
) -> Rule:
    dtype, rows = dtypes.accumulator_of(x.dtype), _batch_positions(types[0], batch)

    def apply(value: NDArray, subscript: tuple[NDArray, ...], updates: NDArray) -> NDArray:
        result = value.astype(dtype, order="C")
        if combine == "set":
            result[subscript] = updates
        else:
            _UFUNCS[combine].at(result, subscript, updates)
        return result.astype(x.dtype, copy=False)

    def run(value: NDArray, updates: NDArray, *indices: NDArray) -> NDArray:
        # NumPy visits the indices in memory order, and the last in row-major order must win.
        subscript = (*rows(), *[np.asarray(i, order="C") for i in indices])
        updates = np.asarray(updates, dtype, order="C")
        try:
            return apply(value, subscript, updates)
        except IndexError:
            inside = _in_range(indices, x.shape[batch:])
            return apply(value, _in_range_only(subscript, inside), updates[inside])

    return run


def _never_repeat(indices: Sequence[Array], batch: int, unique: bool) -> bool:
    return unique or math.prod(indices[0].shape[batch:]) <= 1


def _scatter_jvp(primals: Sequence[Array], tangents: Sequence[Tangent], **params: Any) -> Any:
    (x, updates, *indices), (dx, d_updates) = primals, tangents[:2]
    result, combine, batch = scatter(*primals, **params), params["combine"], params["batch"]

    def put(into: Array, values: Array, how: str) -> Array:
        return scatter(into, values, *indices, **params | {"combine": how})

    if combine == "add" and d_updates is None:
        return result, dx
    if combine in ("set", "add"):
        return result, put(or_zeros(dx, x.type), or_zeros(d_updates, updates.type), combine)
    if combine == "multiply":
        total = (
            None if dx is None else scale(dx, put(filled(1, x.shape, x.dtype), updates, combine))
        )
        if d_updates is None:
            return result, total
        if not _never_repeat(indices, batch, params["unique"]):
            raise located(
                NotImplementedError,
                "the derivative of `x.at[i].multiply(v)` with respect to v needs indices that "
                "do not repeat. If they do not, pass unique_indices=True.",
            )
        from_updates = scale(put(zeros(x.type), d_updates, "add"), x)
        return result, from_updates if total is None else add(total, from_updates)
    # An extreme: the tangent is the mean over the values that attain it.
    stays, wins = x == result, updates == gather(result, *indices, batch=batch)
    ties = put(converted(stays, x.dtype), converted(wins, x.dtype), "add")
    winners = masked(stays, or_zeros(dx, x.type)), masked(wins, or_zeros(d_updates, updates.type))
    return result, scale(put(*winners, "add"), 1 / ties)


def _scatter_transpose(
    cotangent: Array, x: Atom, updates: Atom, *indices: Array, **params: Any
) -> list[Tangent]:
    batch, replaces = params["batch"], params["combine"] == "set"
    if params["combine"] == "multiply" and not isinstance(updates, Var):
        return [scatter(cotangent, updates, *indices, **params), *[None] * (1 + len(indices))]
    if params["combine"] not in ("set", "add"):
        raise nonlinear(f"scatter {params['combine']}")
    for_x = for_updates = None
    if isinstance(updates, Var):
        for_updates = gather(cotangent, *indices, batch=batch)
        if replaces and not _never_repeat(indices, batch, params["unique"]):
            shape = indices[0].shape
            order = reshaped(iota(size=math.prod(shape[batch:])), shape[batch:])
            order = stretched(order, shape)
            blank = filled(0, x.shape[: batch + len(indices)], dtypes.int64)
            last = gather(scatter(blank, order, *indices, **params), *indices, batch=batch)
            for_updates = masked(last == order, for_updates)
    if isinstance(x, Var):
        for_x = cotangent
        if replaces:
            for_x = scatter(cotangent, zeros(updates.type), *indices, **params)
    return [for_x, for_updates, *[None] * len(indices)]


scatter: Builtin = Builtin(
    "scatter",
    _scatter_type,
    plan=_scatter_plan,
    jvp=_scatter_jvp,
    transpose=_scatter_transpose,
    batch=lambda operands, mapped, batch, **params: scatter(
        *all_mapped(operands, mapped), batch=batch + 1, **params
    ),
)
