"""Applying a function of a few axes across the others, through `vmap`."""

import functools
import re
from collections.abc import Callable, Collection
from typing import Any

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.numpy.arguments import ShapeLike, as_shape, one_axis, operand
from funtensor.numpy.conversion import asarray
from funtensor.numpy.creation import arange
from funtensor.numpy.promotion import common_shape
from funtensor.numpy.shapes import moveaxis
from funtensor.primitives.shapes import moved, reshaped
from funtensor.transforms.vmap import vmap

__all__ = ["apply_along_axis", "fromfunction", "vectorize"]

_GROUP = r"\((?:\w+(?:,\w+)*,?)?\)"
_SIGNATURE = rf"{_GROUP}(?:,{_GROUP})*->{_GROUP}(?:,{_GROUP})*"


def _core_axes(signature: str) -> list[list[list[str]]]:
    """For the arguments and for the results, the names of each one's axes."""
    text = signature.replace(" ", "")
    if not re.fullmatch(_SIGNATURE, text):
        raise located(ValueError, f"vectorize: {signature!r} is not like '(m,n),(n)->(m)'")
    return [[re.findall(r"\w+", g) for g in re.findall(_GROUP, side)] for side in text.split("->")]


def _match(shapes: list[Shape], cores: list[list[str]], sizes: dict[str, int]) -> None:
    fits = [len(shape) for shape in shapes] == [len(names) for names in cores]
    for shape, names in zip(shapes, cores):
        fits = fits and all(sizes.setdefault(name, n) == n for name, n in zip(names, shape))
    if not fits:
        raise located(ShapeError, f"vectorize: shapes {shapes} do not fit the axes {cores}")


def vectorize(
    pyfunc: Callable[..., Any],
    *,
    excluded: Collection[int | str] = frozenset(),
    signature: str | None = None,
) -> Callable[..., Any]:
    """A function that broadcasts its arguments, from one of scalars or of a few last axes.

    `signature` names those axes, as in "(m,n),(n)->(m)". Arguments whose position or name is
    `excluded`, and those that are None, are passed as they are.
    """
    declared = None if signature is None else _core_axes(signature)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        keys = [key for key, x in given.items() if key not in excluded and x is not None]
        arrays = [operand("vectorize", given[key]) for key in keys]
        cores = [[] for _ in keys] if declared is None else declared[0]
        if len(cores) != len(arrays):
            raise located(TypeError, f"vectorize: {len(arrays)} arguments for {signature!r}")
        ranks = [max(x.ndim - len(names), 0) for x, names in zip(arrays, cores)]
        sizes: dict[str, int] = {}
        _match([x.shape[rank:] for x, rank in zip(arrays, ranks)], cores, sizes)

        def one(*values: Array) -> Any:
            call = given | dict(zip(keys, values))
            result = pyfunc(*[call[k] for k in range(len(args))], **{k: call[k] for k in kwargs})
            several = isinstance(result, tuple)
            results = [asarray(x) for x in (result if several else [result])]
            _match(
                [x.shape for x in results], declared[1] if declared else [[]] * len(results), sizes
            )
            return tuple(results) if several else results[0]

        batch = common_shape("vectorize", [x.shape[:rank] for x, rank in zip(arrays, ranks)])
        own = [(1,) * (len(batch) - rank) + x.shape[:rank] for x, rank in zip(arrays, ranks)]
        function = one
        for axis in reversed(range(len(batch))):
            function = vmap(function, tuple(0 if s[axis] == batch[axis] else None for s in own))
        return function(
            *[
                reshaped(x, (*[n for n, m in zip(shape, batch) if n == m], *x.shape[rank:]))
                for x, shape, rank in zip(arrays, own, ranks)
            ]
        )

    return vectorized


def fromfunction(
    function: Callable[..., Any], shape: ShapeLike, *, dtype: Any = float, **kwargs: Any
) -> Any:
    """The results of `function(i, j, ...)`, a function of scalars, at every index of a shape."""
    sizes = as_shape("fromfunction", shape)
    mapped: Callable[..., Any] = functools.partial(function, **kwargs)
    for axis in reversed(range(len(sizes))):
        mapped = vmap(mapped, tuple(0 if k == axis else None for k in range(len(sizes))))
    return mapped(*[arange(n, dtype=dtype) for n in sizes])


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """Apply a function to each vector along an axis. Its result's axes take that axis's place."""
    x = operand("apply_along_axis", arr)
    axis, last = one_axis("apply_along_axis", axis, x.ndim), x.ndim - 1

    def one(vector: Array) -> Array:
        return asarray(func1d(vector, *args, **kwargs))

    function: Callable[..., Array] = one
    for _ in range(last):
        function = vmap(function)
    result = function(moved(x, axis, last))
    return moveaxis(result, range(last, result.ndim), range(axis, axis + result.ndim - last))
