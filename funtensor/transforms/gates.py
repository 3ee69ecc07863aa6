"""Keeping the NaNs of an inactive example out of the gradients that it shares with the others.

Its cotangents are zero, which is enough for elementwise rules. But a matrix product turns zero
times NaN into NaN, so its operands go through a gate. That costs nothing until it is
differentiated; then it is shut, and gives zeros for the inactive examples.
"""

from collections.abc import Sequence
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import Concrete
from funtensor.core.masks import Mask, chosen, cut, merged, rejected
from funtensor.primitives.control import HigherOrder
from funtensor.primitives.elementwise import masked
from funtensor.primitives.rules import Tangent
from funtensor.primitives.shapes import all_mapped
from funtensor.transforms.batching import Shared


def _expand(*operands: Array, count: int, shut: bool) -> list[Array]:
    flags, values, _ = cut(operands, count, count)
    return list(map(masked, flags, values) if shut else values)


def _jvp(primals: Sequence[Array], tangents: Sequence[Tangent], count: int, shut: bool) -> Any:
    (flags, values, _), slopes = cut(primals, count, count), tangents[count:]
    results = [gate.bind(pair, {"count": 1, "shut": True})[0] for pair in zip(flags, values)]
    return results, [None if t is None else masked(flag, t) for flag, t in zip(flags, slopes)]


def _batch(operands: Sequence[Array], mapped: Mask, count: int, shut: bool) -> list[Any]:
    """A value that the examples share, such as a weight, is left as it is and only watched."""
    own, (_, values, watched) = mapped[count : 2 * count], cut(operands, count, count)
    flags, shared = all_mapped(operands, mapped)[:count], rejected(values, own)
    inputs = [*chosen(flags, own), *chosen(values, own), *shared, *watched]
    results = gate.bind(inputs, {"count": sum(own), "shut": shut}) if any(own) else []
    return merged(own, results, map(Shared, shared))


# gate(*flags, *values, *watched, count, shut) -> values. Each flag spans the first axes of its
# value. A derivative with respect to one of the watched operands shuts it too.
gate: HigherOrder = HigherOrder(
    "gate",
    lambda *types, count, shut: list(types[count : 2 * count]),
    implementation=lambda values, types, params: _expand(*map(Concrete, values, types), **params),
    expand=_expand,
    jvp=_jvp,
    batch=_batch,
)
gate.split = lambda tape, operands, count, shut: _expand(*operands, count=count, shut=True)


def gated(active: Array, operands: Sequence[Array]) -> list[Array]:
    inexact = [x.type.kind in dtypes.INEXACT for x in operands]
    values, params = chosen(operands, inexact), {"count": sum(inexact), "shut": False}
    results = gate.bind([*[active] * len(values), *values], params) if values else []
    return merged(inexact, results, rejected(operands, inexact))
