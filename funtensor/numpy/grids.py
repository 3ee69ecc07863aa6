"""Arrays written as subscripts. In a slice, a step such as 5j asks for 5 points, ends included."""

from typing import Any

from funtensor.core.array import Array
from funtensor.core.errors import located
from funtensor.numpy.conversion import asarray
from funtensor.numpy.creation import arange, linspace, meshgrid
from funtensor.numpy.joining import concatenate, stack
from funtensor.numpy.promotion import promote

__all__ = ["c_", "mgrid", "ogrid", "r_"]


def _points(part: slice) -> Array:
    start = 0 if part.start is None else part.start
    if isinstance(part.step, complex):
        return linspace(start, part.stop, int(abs(part.step)))
    return arange(start, part.stop, part.step)


class Grid:
    """`mgrid[:2, :3]` is the coordinates as [2, 2, 3]; `ogrid` gives them as [2, 1] and [1, 3]."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, parts: slice | tuple[slice, ...]) -> Any:
        if isinstance(parts, slice):
            return _points(parts)
        vectors = promote("a grid", *map(_points, parts))
        grids = meshgrid(*vectors, copy=False, sparse=self._sparse, indexing="ij")
        return grids if self._sparse else stack(grids)


class Joined:
    """`r_[x, 0, 1:4]` joins along the first axis; `c_` along the last, with vectors as columns."""

    def __init__(self, columns: bool) -> None:
        self._columns = columns

    def __getitem__(self, items: Any) -> Array:
        pieces: list[Any] = []
        for item in items if isinstance(items, tuple) else [items]:
            if isinstance(item, str):
                raise located(TypeError, f"r_ and c_ take no directive such as {item!r}")
            item = asarray(item) if isinstance(item, list | tuple) else item
            pieces.append(_points(item) if isinstance(item, slice) else item)
        rank = 1 + self._columns
        arrays = promote("c_" if self._columns else "r_", *pieces)
        arrays = [x if x.ndim >= rank else x.reshape((x.size, 1)[:rank]) for x in arrays]
        return concatenate(arrays, -1 if self._columns else 0)


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)
r_, c_ = Joined(columns=False), Joined(columns=True)
