"""The elementwise family, and the members that every derivative rule is made of."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray, literal
from funtensor.core.dtypes import ANY, NUMBERS, DType
from funtensor.core.errors import located
from funtensor.core.ir import Atom, Var
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.scalar import Builder, Scalar
from funtensor.core.types import ArrayType, Shape
from funtensor.primitives.rules import Tangent, common_dtype, require
from funtensor.primitives.shapes import broadcast, reduce_sum, spread, stretched


class Elementwise(Builtin):
    """A function of one element of each operand. Operands share a shape, or are 0-d.

    Args:
        kinds: The kinds of dtype that it takes, or a rule `(*types) -> (dtype, weak)`.
        partials: For each operand, `(result, *operands) -> the partial derivative`, or None if
            that is zero. With no partials and no `jvp`, the function is piecewise constant.
        cost: Rough cycles for one vector, by which the compiler chooses to recompute or store.
    """

    def __init__(
        self,
        name: str,
        implementation: Rule,
        kinds: str | Rule,
        *partials: Callable[..., Array] | None,
        cost: int = 1,
        **rules: Any,
    ) -> None:
        rules.setdefault("jvp", self._chain_rule)
        super().__init__(name, self._type, implementation, batch=self._batch, **rules)
        self.kinds, self.partials, self.cost = kinds, partials, cost

    def _type(self, *types: ArrayType, **params: Any) -> ArrayType:
        shapes = {t.shape for t in types if t.shape}
        require(len(shapes) <= 1, self.name, "the shapes differ", *types)
        if isinstance(self.kinds, str):
            dtype, weak = common_dtype(self.name, self.kinds, types)
        else:
            dtype, weak = self.kinds(*types, **params)
        return ArrayType(shapes.pop() if shapes else (), dtype, weak)

    def specialise(self, types: Sequence[ArrayType], result_type: Any, params: Any) -> Rule:
        run = super().specialise(types, result_type, params)
        if not dtypes.is_bfloat16(result_type.dtype):
            return run
        # NumPy functions that lack a bfloat16 loop answer in a wider float.
        return lambda *values: np.asarray(run(*values), result_type.dtype)

    def _chain_rule(
        self, primals: Sequence[Array], tangents: Sequence[Tangent], **params: Any
    ) -> tuple[Array, Tangent]:
        result, total = self(*primals, **params), None
        for tangent, partial in zip(tangents, self.partials):
            if tangent is not None and partial is not None:
                term = scale(tangent, partial(result, *primals, **params))
                total = term if total is None else add(total, term)
        return result, None if total is None else stretched(total, result.type.shape)

    def _batch(self, operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Array:
        if False not in mapped and operands[0].type is operands[-1].type and len(operands) < 3:
            return self(*operands, **params)
        shape: Shape = ()
        for x, is_mapped in zip(operands, mapped):
            if is_mapped:
                size = x.type.shape[0]
            shape = x.type.shape[is_mapped:] or shape
        shape = (size, *shape)
        aligned = [
            spread(x, shape) if is_mapped else stretched(x, shape) if x.type.ndim else x
            for x, is_mapped in zip(operands, mapped)
        ]
        return self(*aligned, **params)


def predicate(kinds: str, name: str) -> Rule:
    """The dtype rule of a test on operands of one dtype."""

    def rule(*types: ArrayType) -> tuple[DType, bool]:
        common_dtype(name, kinds, types)
        return dtypes.bool_, False

    return rule


def like(x: Array, value: complex) -> Array:
    """A number in the dtype of `x`."""
    return literal(value, x.type.dtype)


def cotangent_for(x: Atom, cotangent: Array) -> Tangent:
    """What an operand receives of an elementwise cotangent: its sum, if the operand is 0-d."""
    if not isinstance(x, Var):
        return None
    if x.type.ndim == cotangent.type.ndim:
        return cotangent
    return reduce_sum(cotangent, axes=tuple(range(cotangent.ndim)))


def nonlinear(name: str) -> TypeError:
    return located(TypeError, f"cannot transpose {name}: the function is not linear in its input")


def bilinear_transpose(product: Callable[[Array, Array], Array], name: str) -> Rule:
    def transpose(cotangent: Array, x: Atom, y: Atom) -> list[Tangent]:
        if not isinstance(y, Var):
            return [cotangent_for(x, product(cotangent, y)), None]
        if not isinstance(x, Var):
            return [None, cotangent_for(y, product(cotangent, x))]
        raise nonlinear(name)

    return transpose


def _add_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
    result, (dx, dy) = add(*primals), tangents
    total = dy if dx is None else dx if dy is None else add(dx, dy)
    return result, stretched(total, result.type.shape)


add: Elementwise = Elementwise(
    "add",
    np.add,
    NUMBERS,
    jvp=_add_jvp,
    transpose=lambda ct, x, y: [cotangent_for(x, ct), cotangent_for(y, ct)],
    scalar=lambda b, x, y: x + y,
)


def _scale(x: NDArray, y: NDArray) -> Any:
    product = np.multiply(x, y)
    flat = product.ravel("K")
    squares = flat.dot(flat)  # the quickest test for a NaN anywhere
    if squares == squares:
        return product
    lost = np.isnan(product) & ((x == 0) | (y == 0))
    return np.where(lost, np.zeros((), product.dtype), product)


def _scale_scalar(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    product = x * y
    return b.select((x == 0) | (y == 0), b.intrinsic("copysign", 0.0, product), product)


# scale(tangent, partial): their product, but zero when either is zero, even against inf or NaN.
scale: Elementwise = Elementwise(
    "scale",
    _scale,
    dtypes.INEXACT,
    lambda _, x, y: y,
    lambda _, x, y: x,
    transpose=bilinear_transpose(lambda x, y: scale(x, y), "scale"),
    scalar=_scale_scalar,
    cost=3,
)


def _select_dtype(condition: ArrayType, *sides: ArrayType) -> tuple[DType, bool]:
    common_dtype("the condition of select", "b", [condition])
    return common_dtype("select", ANY, sides)


def _select_jvp(primals: Sequence[Array], tangents: Sequence[Tangent]) -> tuple[Array, Array]:
    result = select(*primals)
    sides = [like(result, 0) if t is None else t for t in tangents[1:]]
    return result, stretched(select(primals[0], *sides), result.shape)


def _select_transpose(ct: Array, condition: Array, x: Atom, y: Atom) -> list[Tangent]:
    zero = like(ct, 0)
    return [
        None,
        cotangent_for(x, select(condition, ct, zero)) if isinstance(x, Var) else None,
        cotangent_for(y, select(condition, zero, ct)) if isinstance(y, Var) else None,
    ]


select: Elementwise = Elementwise(
    "select",
    np.where,
    _select_dtype,
    jvp=_select_jvp,
    transpose=_select_transpose,
    scalar=lambda b, condition, x, y: b.select(condition, x, y),
)


def _saturate(dtype: DType, value: NDArray) -> NDArray:
    """NumPy leaves a float outside an integer's range to the processor; we fix the answer."""
    low, high = dtypes.extremes(dtype)
    value = value.astype(dtypes.accumulator_of(value.dtype), copy=False)
    inside = (value > float(low)) & (value < float(high + 1))
    if inside.all():
        return value.astype(dtype)
    edge = np.where(value > 0, dtype.type(high), np.where(value < 0, dtype.type(low), 0))
    return np.where(inside, value.astype(dtype), edge)


def _convert_plan(x: ArrayType, dtype: DType, weak: bool) -> Rule:
    kind = dtypes.KIND[dtype]
    cast: Rule = functools.partial(_saturate, dtype)
    if not (x.kind in dtypes.INEXACT and kind in dtypes.INTEGERS):
        cast = lambda value: value.astype(dtype, copy=False)  # noqa: E731
    return (lambda value: cast(value.real)) if x.kind == "c" and kind not in "cb" else cast


def _convert_jvp(primals: Sequence[Array], tangents: Sequence[Array], **params: Any) -> Any:
    result = convert(*primals, **params)
    return result, convert(*tangents, **params) if result.type.kind in dtypes.INEXACT else None


# convert(x, dtype, weak). A complex number gives its real part, and floats saturate to integers.
convert: Elementwise = Elementwise(
    "convert",
    np.asarray,
    lambda x, dtype, weak: (dtype, weak),
    plan=_convert_plan,
    jvp=_convert_jvp,
    transpose=lambda ct, x, dtype, weak: [converted(ct, x.dtype, x.type.weak)],
    scalar=lambda b, x, dtype, weak: b.convert(x, dtype),
)


def converted(x: Array, dtype: DType, weak: bool = False) -> Array:
    if x.type.dtype == dtype and x.type.weak == weak:
        return x
    return convert(x, dtype=dtype, weak=weak)


stop_gradient = Elementwise("stop_gradient", lambda x: x, ANY, scalar=lambda b, x: x, cost=0)


def masked(condition: Array, x: Array) -> Array:
    """`x` where the condition holds and zero elsewhere. The condition spans the first axes."""
    if condition.ndim not in (0, x.ndim):
        condition = broadcast(condition, shape=x.shape, axes=tuple(range(condition.ndim)))
    return select(condition, x, like(x, 0))
