"""Whole Jacobians, as a JVP or a VJP mapped over the standard basis."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.masks import chosen, merged
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import iota, moved, or_zeros, reshaped
from funtensor.primitives.slicing import sliced
from funtensor.primitives.transfer import beside
from funtensor.transforms.boundary import Flat, FlatFunction, name_of, require_callable
from funtensor.transforms.derivatives import (
    Argnums,
    Function,
    Linearization,
    require_differentiable,
    require_kind,
    require_seedable,
    restricted,
)
from funtensor.transforms.forward import push_forward
from funtensor.transforms.vmap import vmap


def _over_basis(
    function: Flat, space: Sequence[Array], chunk_size: int | None
) -> list[list[Array]]:
    """`blocks[i][j]`: result j for every basis vector of leaf i, those along its first axis."""
    starts = [0, *itertools.accumulate(x.size for x in space)]

    def along(position: Array) -> list[Array]:
        vector = [
            converted(reshaped(numbers + start, x.shape) == position, x.dtype, x.type.weak)
            for x, start in zip(space, starts)
            for numbers in [beside(iota(size=x.size), x.place)]
        ]
        return list(function(*vector))

    stacked = vmap(along, chunk_size=chunk_size)(iota(size=starts[-1]))
    return [[sliced(x, 0, range(*span)) for x in stacked] for span in itertools.pairwise(starts)]


def _assembled(flat: FlatFunction, rows: Sequence[Sequence[Array | None]]) -> Any:
    jacobian = flat.result.unflatten(flat.arguments.unflatten(row)[0] for row in rows)
    return (jacobian, flat.aux) if flat.has_aux else jacobian


def jacfwd(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    chunk_size: int | None = None,
) -> Function:
    """The Jacobian by forward mode, a column at a time: best for few inputs.

    It is a tree like the result, of trees like the argument. Each leaf has the axes of the
    result, then those of the argument. `chunk_size` bounds how many columns are worked on at once.
    """
    require_callable(fun, "jacfwd")

    @functools.wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        flat, values = restricted(fun, argnums, args, kwargs, has_aux)
        require_differentiable("jacfwd", flat, values, holomorphic, allow_int=False)
        if not holomorphic:
            problem = f"jacfwd of {name_of(fun)} needs real arguments, not"
            require_kind(values, flat.arguments, "f", problem, "Pass holomorphic=True or use jvp.")
        results: list[Array] = []

        # In chunks, the columns are computed in a loop, which `aux` could not get out of.
        linear = None if chunk_size is None else Linearization(flat, values, "jacfwd")

        def column(*tangents: Array) -> list[Array]:
            if linear is not None:
                results[:] = linear.results
                return linear.forward(tangents)
            results[:], found = push_forward(flat, values, tangents, "jacfwd")
            return [or_zeros(tangent, y.type) for tangent, y in zip(found, results)]

        blocks = _over_basis(column, values, chunk_size)
        if holomorphic:
            require_seedable("jacfwd", flat, results, holomorphic)
        rows = [
            [reshaped(moved(b[j], 0, y.ndim), y.shape + x.shape) for b, x in zip(blocks, values)]
            for j, y in enumerate(results)
        ]
        return _assembled(flat, rows)

    return jacobian


def jacrev(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    *,
    chunk_size: int | None = None,
) -> Function:
    """The Jacobian by reverse mode, a row at a time: best for few outputs. See `jacfwd`."""
    require_callable(fun, "jacrev")

    @functools.wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        flat, values = restricted(fun, argnums, args, kwargs, has_aux)
        require_differentiable("jacrev", flat, values, holomorphic, allow_int)
        linear = Linearization(flat, values, "jacrev")
        require_seedable("jacrev", flat, linear.results, holomorphic)
        inexact = [x.type.kind in dtypes.INEXACT for x in values]

        def row(*cotangents: Array) -> list[Any]:
            return chosen(linear.backward(cotangents), inexact)

        rows = [
            merged(inexact, [reshaped(x, y.shape + x.shape[1:]) for x in block])
            for block, y in zip(_over_basis(row, linear.results, chunk_size), linear.results)
        ]
        return _assembled(flat, rows)

    return jacobian


def hessian(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    chunk_size: int | None = None,
) -> Function:
    """The second derivative: forward mode over reverse mode."""
    return jacfwd(
        jacrev(fun, argnums, has_aux, holomorphic),
        argnums,
        has_aux,
        holomorphic,
        chunk_size=chunk_size,
    )
