"""Bringing operands to one dtype and one shape, which the primitives do not do themselves."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import Literal, as_array, literal
from funtensor.core.dtypes import DType
from funtensor.core.errors import ShapeError, located
from funtensor.core.trace import Tracer
from funtensor.core.types import Shape
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import stretched

# For each type of Python number, the kinds of array that it joins without changing their dtype.
_ABSORBED_BY = {bool: "biufc", int: "iufc", float: "fc", complex: "c"}


def _dtype_and_weakness(x: Any, name: str) -> tuple[DType, bool]:
    if type(x) in _ABSORBED_BY:  # not through an array: a large int may be meant for a float
        return dtypes.canonical(type(x)), type(x) is not bool
    type_ = as_array(x, f"an operand of {name}", borrow=True).type
    return type_.dtype, type_.weak


def common_dtype(name: str, operands: Sequence[Any]) -> tuple[DType, bool]:
    """The dtype in which the operands meet, and whether it is weak."""
    default = dtypes.get_default_float()
    common = _dtype_and_weakness(operands[0], name)
    for x in operands[1:]:
        common = dtypes.join(common, _dtype_and_weakness(x, name), default)
    return common


def _require_fit(x: Array, dtype: DType) -> None:
    """A weak integer is what a transform makes of a Python int, so it must not wrap either.

    A check keeps a loop out of vector lanes, so a counter is taken to fit in 32 bits or more.
    """
    inside = isinstance(x, Tracer) and x.owner.is_control_flow and dtype.itemsize >= 4
    if not inside and not np.can_cast(x.dtype, dtype):
        same = converted(converted(x, dtype), x.dtype) == x
        fits = same & (x >= 0) if dtypes.KIND[dtype] == "u" else same
        ensure(fits, OverflowError, f"the integer {{}} does not fit in {dtype}", x)


def cast(x: Any, dtype: DType, weak: bool = False) -> Array:
    """An operand in a dtype that it promotes to. A Python int that does not fit raises."""
    if type(x) in _ABSORBED_BY:
        return literal(x, dtype, weak)
    x = as_array(x)
    if isinstance(x, Literal) and x.type.weak:
        return literal(x.item(), dtype, weak)
    if x.type.weak and not x.ndim and x.type.kind == "i" and dtypes.KIND[dtype] in dtypes.INTEGERS:
        _require_fit(x, dtype)
    return converted(x, dtype, weak)


def promote(name: str, *operands: Any, inexact: bool = False) -> list[Array]:
    """The operands as arrays of one dtype, which is a float or complex one if `inexact`."""
    dtype, weak = common_dtype(name, operands)
    if inexact:
        dtype = dtypes.inexact_of(dtype)
    return [
        x
        if isinstance(x, Array) and x.dtype == dtype and x.type.weak >= weak
        else cast(x, dtype, weak)
        for x in operands
    ]


def common_shape(name: str, shapes: Sequence[Shape]) -> Shape:
    """The shape to which all of them broadcast."""
    return _common_shape(name, *shapes)


@functools.lru_cache(maxsize=1024)
def _common_shape(name: str, *shapes: Shape) -> Shape:
    common = max(shapes, key=len, default=())
    if all(shape == common[len(common) - len(shape) :] for shape in shapes):
        return common
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise located(ShapeError, f"{name}: shapes {listed} do not broadcast together") from None


def align(name: str, operands: Sequence[Array]) -> Sequence[Array]:
    """Broadcast operands for an elementwise primitive, which takes 0-d ones as they are."""
    shape = _common_shape(name, *[x.type.shape for x in operands])
    return [stretched(x, shape) if x.type.ndim else x for x in operands]


def pair(name: str, x: Any, y: Any, inexact: bool = False) -> Sequence[Array]:
    """`promote` and `align` for two operands, with short ways for the usual cases."""
    if isinstance(x, Array):
        type_ = x.type
        if not inexact or type_.kind in "fc":
            if isinstance(y, Array):
                if y.type is type_:
                    return x, y
                if y.type.dtype is type_.dtype:
                    return align(name, (x, y))
            elif type_.kind in _ABSORBED_BY.get(type(y), ""):
                return x, literal(y, type_.dtype)
    elif isinstance(y, Array):
        kind = y.type.kind
        if kind in _ABSORBED_BY.get(type(x), "") and (not inexact or kind in "fc"):
            return literal(x, y.type.dtype), y
    return align(name, promote(name, x, y, inexact=inexact))
