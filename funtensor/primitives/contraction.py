"""The contraction: an einsum of two operands whose axes are labelled with letters.

`contract(x, y, spec="ab,bc->ac")`. A label appears at most once in each term, and in at least
two of the three; so each operand's cotangent is the same primitive with the terms swapped.
"""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.ir import Atom, Var
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import add, nonlinear
from funtensor.primitives.rules import Tangent, common_dtype, require


def _letter(number: int) -> str:
    return chr(ord("a") + number if number < 26 else 0x100 + number)


@functools.lru_cache(maxsize=4096)
def spec_of(x: Sequence[Hashable], y: Sequence[Hashable], result: Sequence[Hashable]) -> str:
    """The spec for any labels, lettered in order of appearance so that equal ones are equal."""
    letters = {label: _letter(i) for i, label in enumerate(dict.fromkeys([*x, *y]))}
    return "{},{}->{}".format(*("".join(letters[k] for k in term) for term in (x, y, result)))


def terms(spec: str) -> list[str]:
    return spec.replace("->", ",").split(",")


def _contract_type(x: ArrayType, y: ArrayType, spec: str) -> ArrayType:
    left, right, result = every = terms(spec)
    valid = all(len(set(term)) == len(term) for term in every)
    valid = valid and all(spec.count(label) > 1 for label in left + right + result)
    valid = valid and (len(left), len(right)) == (x.ndim, y.ndim)
    require(valid, "contract", f"bad spec {spec!r}", x, y)
    sizes = dict(zip(left + right, x.shape + y.shape))
    agree = tuple(sizes[label] for label in left) == x.shape
    require(agree, "contract", f"the sizes do not agree in {spec!r}", x, y)
    shape = tuple(sizes[label] for label in result)
    return ArrayType(shape, *common_dtype("contract", dtypes.NUMBERS, [x, y]))


def _contract_plan(x: ArrayType, y: ArrayType, spec: str) -> Rule:
    """Arrange both operands as stacks of matrices, and multiply those."""
    left, right, result = terms(spec)
    if x.dtype in dtypes.HALVES:
        wide = _contract_plan(ArrayType(x.shape, np.float32), ArrayType(y.shape, np.float32), spec)
        return lambda a, b: wide(a.astype(np.float32), b.astype(np.float32)).astype(x.dtype)
    if spec in ("ab,bc->ac", "ab,b->a", "a,ab->b", "a,a->"):
        return np.matmul
    if spec in ("ab,cb->ac", "ab,ac->bc"):  # the two gradients of the first
        return (lambda a, b: a @ b.T) if spec == "ab,cb->ac" else (lambda a, b: a.T @ b)
    sizes = dict(zip(left + right, x.shape + y.shape))
    stack = [k for k in result if k in left and k in right]
    rows, columns = [k for k in result if k not in right], [k for k in result if k not in left]
    summed = [k for k in left if k not in result]

    def arrangement(term: str, first: list[str], second: list[str]) -> tuple[list[int], list[int]]:
        matrix = [math.prod(sizes[k] for k in group) for group in (first, second)]
        return [term.index(k) for k in stack + first + second], [sizes[k] for k in stack] + matrix

    x_axes, x_shape = arrangement(left, rows, summed)
    y_axes, y_shape = arrangement(right, summed, columns)
    product: Any = np.multiply if x_shape[-1] == 1 else np.matmul
    produced = stack + rows + columns
    shape, axes = [sizes[k] for k in produced], [produced.index(k) for k in result]

    def run(a: NDArray, b: NDArray) -> Any:
        matrices = a.transpose(x_axes).reshape(x_shape), b.transpose(y_axes).reshape(y_shape)
        return product(*matrices).reshape(shape).transpose(axes)

    return run


def _contract_jvp(primals: Sequence[Array], tangents: Sequence[Any], spec: str) -> Any:
    (x, y), (dx, dy) = primals, tangents
    result = contract(x, y, spec=spec)
    if dy is None:
        return result, contract(dx, y, spec=spec)
    from_y = contract(x, dy, spec=spec)
    return result, from_y if dx is None else add(contract(dx, y, spec=spec), from_y)


def _contract_transpose(cotangent: Array, x: Atom, y: Atom, spec: str) -> list[Tangent]:
    left, right, result = terms(spec)
    if not isinstance(y, Var):
        return [contract(cotangent, y, spec=spec_of(result, right, left)), None]
    if not isinstance(x, Var):
        return [None, contract(x, cotangent, spec=spec_of(left, result, right))]
    raise nonlinear("contract")


def _contract_batch(operands: Sequence[Array], mapped: Sequence[bool], spec: str) -> Array:
    batched = ["#" * has_batch + term for term, has_batch in zip(terms(spec), [*mapped, True])]
    return contract(*operands, spec=spec_of(*batched))


contract: Builtin = Builtin(
    "contract",
    _contract_type,
    plan=_contract_plan,
    jvp=_contract_jvp,
    transpose=_contract_transpose,
    batch=_contract_batch,
)
contract.spreads_nan = True
