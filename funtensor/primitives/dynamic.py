"""Reading and writing a window of static size whose position is data.

There is one 0-d int64 start for each axis. It is clamped so that the window fits; raising
IndexError is the job of a separate `check`.
"""

from collections.abc import Sequence
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray, literal
from funtensor.core.ir import Atom, Var
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType, Shape
from funtensor.primitives.arithmetic import maximum, minimum
from funtensor.primitives.elementwise import add, like
from funtensor.primitives.indexing import gather, scatter
from funtensor.primitives.rules import Tangent, common_dtype, linear, require
from funtensor.primitives.shapes import all_mapped, or_zeros, positions, spread, zeros


def _require_window(name: str, x: ArrayType, starts: Sequence[ArrayType], sizes: Shape) -> None:
    valid = len(starts) == x.ndim and all(s.dtype == dtypes.int64 and not s.ndim for s in starts)
    require(valid, name, "each axis needs one 0-d int64 start", x, *starts)
    fits = len(sizes) == x.ndim and all(0 <= size <= n for size, n in zip(sizes, x.shape))
    require(fits, name, f"a window of shape {sizes} does not fit", x)


def _subscript(shape: Shape, starts: Sequence[NDArray], sizes: Shape) -> tuple[Any, ...]:
    firsts = [min(max(int(start), 0), n - size) for start, n, size in zip(starts, shape, sizes)]
    return (*[slice(first, first + size) for first, size in zip(firsts, sizes)], ...)


def window_indices(shape: Shape, starts: Sequence[Array], sizes: Shape) -> list[Array]:
    """The same window as indices of its leading axes. Starts may share a batch axis."""
    count = max((axis + 1 for axis, n in enumerate(shape) if sizes[axis] < n), default=1)
    batch = max(start.shape for start in starts)
    grid = (*batch, *sizes[:count])
    indices = []
    for axis, start in enumerate(starts[:count]):
        first = minimum(maximum(start, like(start, 0)), like(start, shape[axis] - sizes[axis]))
        index = spread(first, grid)
        indices.append(
            index if sizes[axis] == 1 else add(index, positions(grid, len(batch) + axis))
        )
    return indices


def _slice_type(x: ArrayType, *starts: ArrayType, sizes: Shape) -> ArrayType:
    _require_window("dynamic_slice", x, starts, sizes)
    return x.with_shape(sizes)


def _slice_transpose(cotangent: Array, x: Var, *starts: Array, sizes: Shape) -> list[Any]:
    if sizes == x.shape:
        return [cotangent, *[None] * len(starts)]
    indices = window_indices(x.shape, starts, sizes)
    patch = gather.transpose(cotangent, x, *indices, batch=0)[0]  # type: ignore[misc]
    return [patch, *[None] * len(starts)]


def _slice_batch(operands: Sequence[Array], mapped: Sequence[bool], sizes: Shape) -> Array:
    x, *starts = operands
    if not any(mapped[1:]):
        return dynamic_slice(x, literal(0, dtypes.int64), *starts, sizes=(x.shape[0], *sizes))
    batch = int(mapped[0])
    return gather(x, *window_indices(x.shape[batch:], starts, sizes), batch=batch)


# dynamic_slice(x, *starts, sizes)
dynamic_slice: Builtin = linear(
    "dynamic_slice",
    _slice_type,
    lambda x, *starts, sizes: x[_subscript(x.shape, starts, sizes)],
    transpose=_slice_transpose,
    batch=_slice_batch,
)


def _update_type(x: ArrayType, update: ArrayType, *starts: ArrayType) -> ArrayType:
    _require_window("dynamic_update_slice", x, starts, update.shape)
    return ArrayType(x.shape, *common_dtype("dynamic_update_slice", dtypes.ANY, [x, update]))


def _update(x: NDArray, update: NDArray, *starts: NDArray) -> NDArray:
    result = x.copy()
    result[_subscript(x.shape, starts, update.shape)] = update
    return result


def _update_jvp(primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[Array, Array]:
    full = [or_zeros(t, x.type) for x, t in zip(primals[:2], tangents)]
    return dynamic_update_slice(*primals), dynamic_update_slice(*full, *primals[2:])


def _update_transpose(cotangent: Array, x: Atom, update: Atom, *starts: Array) -> list[Tangent]:
    return [
        dynamic_update_slice(cotangent, zeros(update.type), *starts)
        if isinstance(x, Var)
        else None,
        dynamic_slice(cotangent, *starts, sizes=update.shape) if isinstance(update, Var) else None,
        *[None] * len(starts),
    ]


def _update_batch(operands: Sequence[Array], mapped: Sequence[bool]) -> Array:
    (x, update), starts = all_mapped(operands, mapped)[:2], operands[2:]
    if not any(mapped[2:]):
        return dynamic_update_slice(x, update, literal(0, dtypes.int64), *starts)
    indices = window_indices(x.shape[1:], starts, update.shape[1:])
    return scatter(x, update, *indices, batch=1, combine="set", unique=True)


# dynamic_update_slice(x, update, *starts): a copy of x with the window replaced.
dynamic_update_slice: Builtin = Builtin(
    "dynamic_update_slice",
    _update_type,
    _update,
    jvp=_update_jvp,
    transpose=_update_transpose,
    batch=_update_batch,
)
