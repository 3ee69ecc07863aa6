"""Products of two arrays, each of which is one contraction.

Every product is computed at the full precision of its dtype, which meets any `precision`.
`preferred_element_type` is the dtype of the result, and of the operands too if it is wider.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.dtypes import DType
from funtensor.core.errors import ShapeError, located
from funtensor.core.trace import current
from funtensor.core.types import Shape
from funtensor.numpy.arguments import (
    as_shape,
    integers,
    many_axes,
    no_out,
    one_axis,
    one_of,
    operand,
)
from funtensor.numpy.elementwise import conjugate
from funtensor.numpy.joining import stack
from funtensor.numpy.promotion import cast, common_dtype, promote
from funtensor.numpy.shapes import with_leading_axes
from funtensor.primitives.contraction import contract, spec_of
from funtensor.primitives.elementwise import converted, like
from funtensor.primitives.shapes import moved, reshaped

__all__ = ["cross", "dot", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "vdot"]
__all__ += ["vecdot", "vecmat"]

Labels: TypeAlias = tuple[Hashable, ...]
Plan: TypeAlias = tuple[Shape, Shape, str]  # the operands' shapes without stretched axes; a spec

_PRECISIONS = (None, "default", "high", "highest", "bfloat16", "tensorfloat32", "float32")


def factors(
    name: str, operands: Sequence[Any], precision: Any, preferred: Any
) -> tuple[list[Array], DType]:
    """The operands in the dtype in which to multiply them, and the dtype of the result."""
    if precision is not None:
        one_of(name, "precision", str(getattr(precision, "name", precision)).lower(), _PRECISIONS)
    if preferred is None:
        arrays = promote(name, *operands)
        result = arrays[0].dtype
    else:
        result = dtypes.canonical(preferred)
        wide = dtypes.join(common_dtype(name, operands), (result, False), dtypes.float64)[0]
        arrays = [cast(x, wide) for x in operands]
    return [converted(x, dtypes.int64) if x.type.kind == "b" else x for x in arrays], result


def finished(result: Array, dtype: DType) -> Array:
    return result if result.type.dtype == dtype else converted(result, dtype)


def _plan(name: str, x: Shape, left: Labels, y: Shape, right: Labels, result: Labels) -> Plan:
    """An axis that both operands keep broadcasts from size 1; one that is summed must agree."""
    ours, theirs = dict(zip(left, x)), dict(zip(right, y))
    for label in ours.keys() & theirs.keys():
        if ours[label] != theirs[label]:
            if label not in result or 1 not in (ours[label], theirs[label]):
                raise located(ShapeError, f"{name}: shapes {x} and {y} do not fit together")
            del (ours if ours[label] == 1 else theirs)[label]
    return (*ours.values(),), (*theirs.values(),), spec_of((*ours,), (*theirs,), result)


def _product(
    name: str, a: Any, b: Any, plan: Any, precision: Any, preferred: Any, *options: Any
) -> Array:
    (x, y), dtype = factors(name, (a, b), precision, preferred)
    x_shape, y_shape, spec = plan(name, x.shape, y.shape, *options)
    return finished(contract(reshaped(x, x_shape), reshaped(y, y_shape), spec=spec), dtype)


@functools.lru_cache(maxsize=1024)
def _stacked_plan(name: str, x: Shape, y: Shape, left: str, right: str) -> Plan:
    """The last axes are labelled `left` and `right`, "k" is summed, and the rest broadcast."""
    if len(x) < len(left) or len(y) < len(right):
        raise located(ShapeError, f"{name}: shapes {x} and {y} have too few axes")
    stacks = [tuple(range(len(core) - len(shape), 0)) for shape, core in ((x, left), (y, right))]
    result = (*max(stacks, key=len), *(left + right).replace("k", ""))
    return _plan(name, x, (*stacks[0], *left), y, (*stacks[1], *right), result)


@functools.lru_cache(maxsize=1024)
def _matmul_plan(name: str, x: Shape, y: Shape) -> Plan:
    return _stacked_plan(name, x, y, "ik" if len(x) > 1 else "k", "kj" if len(y) > 1 else "k")


def matmul(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """a @ b: [..., m, k] by [..., k, n] is [..., m, n]. A vector has no m, or no n."""
    if (
        isinstance(a, Array)
        and isinstance(b, Array)
        and precision is preferred_element_type is None
    ):
        x, y = a.type, b.type
        if x.dtype is y.dtype and x.kind != "b":
            x_shape, y_shape, spec = _matmul_plan("matmul", x.shape, y.shape)
            if x_shape == x.shape and y_shape == y.shape:
                return current.get().apply(contract, (a, b), {"spec": spec})  # type: ignore[no-any-return]
    return _product("matmul", a, b, _matmul_plan, precision, preferred_element_type)


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Matrices [..., m, k] times vectors [..., k]."""
    return _product("matvec", x1, x2, _stacked_plan, None, None, "ik", "k")


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The conjugates of vectors [..., k] times matrices [..., k, n]."""
    return _product("vecmat", conjugate(x1), x2, _stacked_plan, None, None, "k", "kj")


def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The sum of conj(x1) * x2 along an axis. The other axes broadcast."""
    x, y = (
        moved(v, one_axis("vecdot", axis, v.ndim), v.ndim - 1)
        for v in (conjugate(x1), operand("vecdot", x2))
    )
    return _product("vecdot", x, y, _stacked_plan, precision, preferred_element_type, "k", "k")


@functools.lru_cache(maxsize=1024)
def _paired_plan(name: str, x: Shape, y: Shape, x_axes: Shape, y_axes: Shape) -> Plan:
    """Sum over pairs of axes, and keep the others: first those of x, then those of y."""
    ours, theirs = many_axes(name, x_axes, len(x)), many_axes(name, y_axes, len(y))
    if len(ours) != len(theirs):
        raise located(ShapeError, f"{name}: cannot pair axes {x_axes} with {y_axes}")
    shared = dict(zip(theirs, ours))
    left = tuple(range(len(x)))
    right = tuple(shared.get(axis, len(x) + axis) for axis in range(len(y)))
    return _plan(name, x, left, y, right, tuple(k for k in left + right if k not in ours))


def _dot_plan(name: str, x: Shape, y: Shape) -> Plan:
    axis = -2 if name == "dot" and len(y) > 1 else -1
    return _paired_plan(name, x, y, *(((-1,), (axis,)) if x and y else ((), ())))


def dot(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """The sum over the last axis of a and the last but one of b (or its only one)."""
    return _product("dot", a, b, _dot_plan, precision, preferred_element_type)


def inner(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """The sum over the last axis of each: [..., k] by [..., k]."""
    return _product("inner", a, b, _dot_plan, precision, preferred_element_type)


def vdot(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """The sum of conj(a) * b over all elements."""
    x, y = conjugate(a).ravel(), operand("vdot", b).ravel()
    return _product("vdot", x, y, _dot_plan, precision, preferred_element_type)


def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The sum over the last `axes` axes of a and the first of b, or over two lists of axes."""
    if not isinstance(axes, Sequence):
        (count,) = as_shape("tensordot", axes)
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise located(ValueError, f"tensordot: axes is a count or a pair, not {axes}")
    pairs = [integers("tensordot", "an axis", side) for side in axes]
    return _product("tensordot", a, b, _paired_plan, precision, preferred_element_type, *pairs)


def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """Each element of a times each element of b, as a matrix."""
    no_out("outer", out)
    x, y = promote("outer", a, b)
    return reshaped(x, (x.size, 1)) * reshaped(y, (y.size,))


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a copy of b, scaled, in the place of each element of a."""
    x, y = promote("kron", a, b)
    x, y = with_leading_axes(x, y.ndim), with_leading_axes(y, x.ndim)
    coarse = reshaped(x, tuple(size for n in x.shape for size in (n, 1)))
    fine = reshaped(y, tuple(size for n in y.shape for size in (1, n)))
    return reshaped(coarse * fine, tuple(m * n for m, n in zip(x.shape, y.shape)))


def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """The cross product of vectors of 3 elements. For two vectors of 2, its z component."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = promote("cross", a, b)
    u, v = (list(moved(w, one_axis("cross", k, w.ndim), 0)) for w, k in ((x, axisa), (y, axisb)))
    if not {len(u), len(v)} <= {2, 3}:
        raise located(ShapeError, f"cross: shapes {x.shape} and {y.shape} hold no 2- or 3-vectors")
    z = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return z
    u, v = [*u, like(x, 0)], [*v, like(y, 0)]
    return stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], z], axisc)
