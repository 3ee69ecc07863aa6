"""A linear map that is known only by its transpose: the derivative of anything with just a VJP.

Reverse mode transposes it and so calls the VJP as it was written, linear or not. Forward mode
has to recover the map by transposing the VJP, unless there is a `pushforward` too.
"""

from collections.abc import Callable, Sequence
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import Concrete
from funtensor.core.errors import located
from funtensor.core.ir import Atom
from funtensor.core.masks import Mask, chosen, cut, merged, present
from funtensor.core.primitive import Params, Primitive
from funtensor.core.types import ArrayType
from funtensor.primitives.control import HigherOrder
from funtensor.primitives.rules import Tangent, batch_size
from funtensor.primitives.shapes import or_zeros
from funtensor.transforms.batching import map_examples, repeated
from funtensor.transforms.tape import checked_cotangents, transposed_function

# (residuals, cotangents of the results) -> cotangents of the tangents that were given
Pullback = Callable[[Sequence[Array], Sequence[Array]], Sequence[Tangent]]
Types = tuple[ArrayType, ...]


def _params(pullback: Pullback, residuals: int, types: Types, pushforward: Any) -> Params:
    return {
        "pullback": pullback,
        "residuals": residuals,
        "types": types,
        "pushforward": pushforward,
    }


def _expand(
    *operands: Array, pullback: Pullback, residuals: int, types: Types, pushforward: Pullback | None
) -> list[Array]:
    kept, tangents = cut(operands, residuals)
    if pushforward is not None:
        return list(map(or_zeros, pushforward(kept, tangents), types))

    def backward(*cotangents: Array) -> list[Array]:
        return [or_zeros(ct, x.type) for ct, x in zip(pullback(kept, cotangents), tangents)]

    forward = transposed_function(backward, types, "forward mode through a VJP")[1]
    return [or_zeros(x, t) for x, t in zip(forward(tangents), types)]


def _transpose(
    cotangents: Sequence[Tangent],
    *operands: Any,
    pullback: Pullback,
    residuals: int,
    types: Types,
    pushforward: Pullback | None,
) -> list[Tangent]:
    full = [or_zeros(ct, t) for ct, t in zip(cotangents, types)]
    return [*[None] * residuals, *pullback(operands[:residuals], full)]


def _batch(
    operands: Sequence[Array],
    mapped: Mask,
    pullback: Pullback,
    residuals: int,
    types: Types,
    pushforward: Pullback | None,
) -> list[Array]:
    size = batch_size(operands, mapped)
    (kept, tangents), (kept_mapped, tangents_mapped) = (
        cut(operands, residuals),
        cut(mapped, residuals),
    )
    tangents = [x if mine else repeated(x, size) for x, mine in zip(tangents, tangents_mapped)]
    tangent_types = [x.type.with_shape(x.shape[1:]) for x in tangents]

    def for_every(rule: Pullback, result_types: Sequence[ArrayType]) -> Pullback:
        def one(*values: Array) -> list[Array]:
            return list(map(or_zeros, rule(*cut(values, residuals)), result_types))

        def every(kept: Sequence[Array], derivatives: Sequence[Array]) -> list[Array]:
            flags = (*kept_mapped, *[True] * len(derivatives))
            results, has_batch = map_examples(one, [*kept, *derivatives], flags, size)
            return [x if mine else repeated(x, size) for x, mine in zip(results, has_batch)]

        return every

    batched = tuple(t.with_shape((size, *t.shape)) for t in types)
    forward = pushforward and for_every(pushforward, types)
    params = _params(for_every(pullback, tangent_types), residuals, batched, forward)
    return adjoint.bind([*kept, *tangents], params)


def _implementation(values: Sequence[Any], types: Sequence[ArrayType], params: Params) -> Any:
    return _expand(*map(Concrete, values, types), **params)


# adjoint(*residuals, *tangents, pullback, residuals, types, pushforward).
adjoint = HigherOrder(
    "adjoint",
    lambda *_, types, **rules: list(types),
    implementation=_implementation,
    expand=_expand,
    transpose=_transpose,
    batch=_batch,
)


def tangents_by_pullback(
    pullback: Pullback,
    residuals: Sequence[Array],
    tangents: Sequence[Tangent],
    results: Sequence[Array],
    pushforward: Callable[..., Sequence[Tangent]] | None = None,
) -> list[Tangent]:
    """The tangents of `results`, from a pullback over all the results and all the operands."""
    given = present(tangents)
    inexact = [x.type.kind in dtypes.INEXACT for x in results]
    every_type = [x.type for x in results]

    def restricted(kept: Sequence[Array], cotangents: Sequence[Array]) -> list[Tangent]:
        full = list(map(or_zeros, merged(inexact, cotangents), every_type))
        return chosen(pullback(kept, full), given)

    def forward(kept: Sequence[Array], tangents: Sequence[Array]) -> list[Tangent]:
        assert pushforward is not None
        return chosen(pushforward(kept, merged(given, tangents)), inexact)

    types = tuple(chosen(every_type, inexact))
    params = _params(restricted, len(residuals), types, pushforward and forward)
    operands: list[Any] = [*residuals, *chosen(tangents, given)]
    return merged(inexact, adjoint.bind(operands, params))


def jvp_from_vjp(
    primitive: Primitive, primals: Sequence[Array], tangents: Sequence[Tangent], params: Params
) -> tuple[Any, Any]:
    """The JVP rule of a primitive that was given a VJP."""
    vjp, several = primitive.vjp, primitive.multiple_results
    if vjp is None:
        raise located(NotImplementedError, f"{primitive} has no derivative: give it a jvp or a vjp")

    def pullback(kept: Sequence[Array], cotangents: Sequence[Array]) -> list[Tangent]:
        operands: Sequence[Atom]
        operands, results = cut(kept, len(primals))
        first = (cotangents, results) if several else (cotangents[0], results[0])
        return checked_cotangents(vjp(*first, *operands, **params), operands, f"{primitive}'s vjp")

    results = primitive.bind(primals, params)
    found = tangents_by_pullback(pullback, [*primals, *results], tangents, results)
    return (results, found) if several else (results[0], found[0])
