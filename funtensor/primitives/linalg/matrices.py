"""What the rules of linear algebra share."""

from collections.abc import Callable, Sequence
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.errors import located
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import converted, like, select, stop_gradient
from funtensor.primitives.rules import Tangent, common_dtype, require
from funtensor.primitives.shapes import all_mapped, positions, reshaped, stretched
from funtensor.primitives.slicing import sliced


def matrix_type(name: str, a: ArrayType, *others: ArrayType, square: bool = True) -> ArrayType:
    """The type of `a`, once the operands are known to be matrices that LAPACK can take."""
    dtype, _ = common_dtype(name, dtypes.INEXACT, [a, *others])
    if dtype in dtypes.HALVES:
        raise located(TypeError, f"{name} takes 32 or 64 bits, not {a}")
    fits = all(x.ndim >= 2 and x.shape[:-1] == a.shape[:-1] for x in (a, *others))
    fits = fits and not (square and a.shape[-2] != a.shape[-1])
    require(fits, name, f"expected {'square ' * square}matrices that fit together", a, *others)
    return ArrayType(a.shape, dtype)


def stacked(name: str, *definition: Any, **rules: Any) -> Builtin:
    """A primitive that takes any leading axes, so that a batch is just one more."""

    def batch(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Any:
        return primitive(*all_mapped(operands, mapped), **params)

    primitive = Builtin(name, *definition, batch=batch, **rules)
    primitive.spreads_nan = True
    return primitive


def _attached_jvp(
    primals: Sequence[Array], tangents: Sequence[Tangent], rule: Callable[..., Array]
) -> tuple[Array, Array]:
    result = attach(*primals, rule=rule)
    return result, rule(result, *primals[1:], *tangents[1:])


attach = stacked(
    "attach",
    lambda value, *operands, rule: value,
    lambda value, *operands, rule: value,
    jvp=_attached_jvp,
    expand=lambda value, *operands, rule: value,
)


def with_tangent(rule: Callable[..., Array], value: Array, *operands: Array) -> Array:
    """`value` as a function of the operands, with tangent `rule(value, *operands, *tangents)`.

    It lets a function be computed from a factorisation that is less smooth than the function.
    The rule must take any leading axes.
    """
    return attach(stop_gradient(value), *operands, rule=rule)


def adjoint(a: Array) -> Array:
    return a.mT.conj()


def hermitian_part(a: Array) -> Array:
    half = a * 0.5
    return half + adjoint(half)


def offsets(a: Array) -> Array:
    """How far each element is above the diagonal."""
    shape = a.shape[-2:]
    return positions(shape, 1) - positions(shape, 0)


def only(where: Array, a: Array) -> Array:
    """Zero outside a mask that broadcasts to `a`."""
    return select(stretched(where, a.shape), a, like(a, 0))


def lower_part(a: Array, diagonal: bool = True) -> Array:
    return only(offsets(a) < int(diagonal), a)


def upper_part(a: Array, diagonal: bool = True) -> Array:
    return only(offsets(a) > -int(diagonal), a)


def from_lower(a: Array) -> Array:
    """The Hermitian matrix that the lower triangle stands for."""
    mirrored = select(stretched(offsets(a) <= 0, a.shape), a, adjoint(a))
    return hermitian_part(mirrored) if a.type.kind == "c" else mirrored


def identity_like(a: Array) -> Array:
    return stretched(converted(offsets(a) == 0, a.dtype), a.shape)


def diagonal_of(a: Array) -> Array:
    return a.diagonal(0, -2, -1)


def as_row(x: Array) -> Array:
    return reshaped(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Array) -> Array:
    return reshaped(x, (*x.shape, 1))


def rows(a: Array, *bounds: int) -> Array:
    return sliced(a, a.ndim - 2, range(*bounds))


def columns(a: Array, *bounds: int) -> Array:
    return sliced(a, a.ndim - 1, range(*bounds))
