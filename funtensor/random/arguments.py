"""Reading and checking the arguments that samplers share: dtype, shape and parameters."""

import math
from collections.abc import Callable
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import Concrete, as_array, quiet
from funtensor.core.dtypes import DType
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import ArrayType, Shape
from funtensor.numpy.arguments import ShapeLike, as_shape
from funtensor.numpy.promotion import cast, common_dtype, common_shape
from funtensor.primitives.checks import ensure
from funtensor.primitives.rules import common_dtype as require_kind
from funtensor.primitives.shapes import stretched


def dtype_of(name: str, dtype: Any, kinds: str = dtypes.FLOATS, default: Any = float) -> DType:
    """The dtype that a sampler is asked for, which must be of one of its kinds."""
    found = dtypes.canonical(default if dtype is None else dtype)
    return require_kind(f"the dtype of {name}", kinds, [ArrayType((), found)])[0]


def parameter(name: str, value: ArrayLike, dtype: DType) -> Array:
    """A real parameter of a distribution, in the float dtype in which it is used."""
    if dtypes.KIND[common_dtype(name, [value])[0]] == "c":
        raise located(TypeError, f"{name} takes real parameters, not complex ones")
    return cast(value, dtype)


def result_shape(name: str, shape: ShapeLike | None, *parameters: Shape) -> Shape:
    """The `shape` that was asked for, to which the parameters must broadcast; else their own."""
    if shape is None:
        return common_shape(name, parameters)
    asked = as_shape(name, shape)
    if common_shape(name, [asked, *parameters]) != asked:
        listed = " and ".join(map(str, parameters))
        raise located(ShapeError, f"{name}: parameters of shape {listed} exceed the shape {asked}")
    return asked


def require(problem: str, holds: Callable[..., Any], *values: ArrayLike) -> None:
    """Raise ValueError, under any transform, unless `holds(*values)` is true everywhere.

    `holds` uses operators only, so that known values are tested at once, and cost a program
    nothing. `problem` is formatted with the first values that fail.
    """
    arrays = [as_array(x) for x in values]
    known = [x._value for x in arrays if isinstance(x, Concrete)]
    if len(known) == len(arrays) and quiet().run(holds, *known).all():
        return
    ok = holds(*arrays)
    ensure(ok, ValueError, problem, *[stretched(x, ok.shape) for x in arrays])


def is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def is_positive(x: Any) -> Any:
    return (x > 0) & (x < math.inf)


def is_size(x: Any) -> Any:
    return (x >= 0) & (x < math.inf)
