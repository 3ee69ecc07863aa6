"""Pieces that the rules of several families share."""

from collections.abc import Sequence
from typing import Any, Self

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.errors import ShapeError, located
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType

Tangent = Array | None
Dims = tuple[int, ...]

_KIND_NAMES = {"b": "booleans", "i": "integers", "f": "floats", "c": "complex numbers"}


def linear(name: str, *definition: Any, **rules: Any) -> Builtin:
    """A primitive that is linear in its first operand and has no derivative in the others."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Array], **params: Any) -> Any:
        return primitive(*primals, **params), primitive(tangents[0], *primals[1:], **params)

    primitive = Builtin(name, *definition, jvp=jvp, **rules)
    return primitive


def discrete(name: str, *definition: Any, **rules: Any) -> Builtin:
    """A primitive whose derivative is zero."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Tangent], **params: Any) -> Any:
        return primitive(*primals, **params), None

    primitive = Builtin(name, *definition, jvp=jvp, **rules)
    return primitive


def require(holds: bool, name: str, problem: str, *types: ArrayType) -> None:
    """Raise ShapeError unless a shape rule's condition holds."""
    if not holds:
        raise located(ShapeError, f"{name}: {problem}; the operands are {list(types)}")


def common_dtype(name: str, kinds: str, types: Sequence[ArrayType]) -> tuple[dtypes.DType, bool]:
    """The one dtype of the operands, which must be of an accepted kind, and its weakness."""
    if any(t.dtype != types[0].dtype for t in types):
        raise located(TypeError, f"{name}: the operands must have one dtype, not {list(types)}")
    if types[0].kind not in kinds:
        accepted = " or ".join(text for kind, text in _KIND_NAMES.items() if kind in kinds)
        raise located(TypeError, f"{name} takes {accepted}, not {types[0]}")
    return types[0].dtype, all(t.weak for t in types)


def shifted(axes: Dims) -> Dims:
    """The same axes after a batch axis is put in front."""
    return tuple([axis + 1 for axis in axes])


def batch_size(operands: Sequence[Array], mapped: Sequence[bool]) -> int:
    return operands[list(mapped).index(True)].shape[0]


class Patch:
    """A cotangent that is zero outside a small part of its array.

    A transpose rule may return one in place of an array. The backward pass collects the patches
    of a variable and builds them into one array, so n reads do not cost n full arrays.
    """

    values: Array

    @classmethod
    def total(cls, patches: Sequence[Self], type: ArrayType, onto: Tangent) -> Array:
        """The sum of `onto` and patches of one class, as an array of the given type."""
        raise NotImplementedError
