"""Where trees of the user's values become flat lists of arrays, and back."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import as_array
from funtensor.core.errors import ConcretizationError, ShapeError, located
from funtensor.core.trace import Tracer
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import converted
from funtensor.tree import Structure

Flat = Callable[..., Sequence[Array]]


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def require_callable(function: Any, transform: str) -> None:
    if not callable(function):
        raise located(TypeError, f"{transform} takes a function, not {type(function).__name__}")


def is_known(x: Any) -> bool:
    """Whether Python may branch on it."""
    try:
        as_array(x, "a condition")._contents("a branch", discrete=True)
    except ConcretizationError:
        return False
    return True


def flatten_arrays(value: Any, what: str, borrow: bool = False) -> tuple[list[Array], Structure]:
    """The leaves of a tree as arrays. An error names the leaf as `what` followed by its path."""
    leaves, structure = tree.flatten(value)
    try:
        arrays = [as_array(leaf, borrow=borrow) for leaf in leaves]
    except TypeError:
        arrays = []
    if len(arrays) < len(leaves):
        arrays = [as_array(x, what + path) for x, path in zip(leaves, structure.paths())]
    for x in arrays:
        if isinstance(x, Tracer) and not x.owner.alive:
            raise x.leaked()
    return arrays, structure


class FlatFunction:
    """A function of trees as a function of arrays. A call leaves behind the result's structure."""

    result: Structure
    aux: Any = None

    def __init__(self, function: Callable[..., Any], arguments: Structure, has_aux: bool = False):
        self.function, self.arguments, self.has_aux = function, arguments, has_aux

    def __call__(self, *arrays: Array) -> list[Array]:
        value = self.function(*self.arguments.unflatten(arrays))
        if self.has_aux:
            if not (isinstance(value, tuple | list) and len(value) == 2):
                raise located(
                    TypeError,
                    f"with has_aux=True, {name_of(self.function)} must return a pair "
                    f"(value, aux), but it returned {tree.structure(value)}",
                )
            value, self.aux = value
        results, self.result = flatten_arrays(value, f"the result of {name_of(self.function)}")
        return results


def leaves_like(value: Any, structure: Structure, what: str) -> list[Any]:
    """The parts of `value` that stand where `structure` has leaves."""
    try:
        return structure.flatten_up_to(value)
    except ValueError as error:
        raise located(ShapeError, f"{what} has the wrong structure: {error}") from None


def conformed(value: Any, expected: ArrayType, what: str) -> Array:
    """A tangent or cotangent as an array of the type of its value. A weak one is converted."""
    x = as_array(value, what)
    strong = expected.dtype, False
    default = dtypes.get_default_float()
    yields = x.type.weak and dtypes.join((x.dtype, True), strong, default) == strong
    adopted = expected.weak and (x.type.kind != "c" or expected.kind == "c")
    if x.shape != expected.shape or not (x.dtype == expected.dtype or yields or adopted):
        raise located(ShapeError, f"{what} must be {expected}, like its value, but is {x.type}")
    return converted(x, expected.dtype, expected.weak)
