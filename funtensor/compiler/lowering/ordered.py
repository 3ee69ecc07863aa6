"""Lowering of the primitives that walk along an axis in order: running totals, and sorting."""

import math
from typing import Any

from funtensor.compiler import tuning
from funtensor.compiler.fusion import Fusion
from funtensor.compiler.lowering.dispatch import has_arithmetic, lowers
from funtensor.compiler.steps import COMBINERS, Running, Sort
from funtensor.compiler.values import Value, View
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.ir import Equation
from funtensor.primitives.cumulative import cumulative
from funtensor.primitives.elementwise import converted, like, select
from funtensor.primitives.logic import bitcast, signed_like
from funtensor.primitives.ordering import argsort, permuted
from funtensor.primitives.slicing import take_slice


@lowers(cumulative)
def _cumulative(
    fusion: Fusion, equation: Equation, x: Value, axis: int, combine: str, reverse: bool
) -> View | None:
    if not has_arithmetic(x.dtype):
        return None
    extents = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    source, target = fusion.contiguous(x), fusion.fresh(x.shape, x.dtype)
    fusion.block.steps.append(
        Running(extents, [source.buffer], [target.buffer], COMBINERS[combine], reverse)
    )
    return target


@lowers(argsort)
def _argsort(fusion: Fusion, equation: Equation, key: Value) -> View:
    source, order = fusion.contiguous(key), fusion.fresh(key.shape, dtypes.int64)
    scratch = [
        fusion.fresh(key.shape, dtype).buffer for dtype in (dtypes.int64, key.dtype, key.dtype)
    ]
    extents, wanted = (math.prod(key.shape[:-1]), key.shape[-1]), 0
    match fusion.users[equation.outputs[0]]:
        case [Equation() as user] if user.primitive is take_slice and user.outputs[0].size:
            places = user.params["window"][-1]
            first, last = sorted((places[0], places[-1]))
            wanted = min(last + 1, first - key.shape[-1], key=abs)
            wanted *= abs(wanted) <= tuning.SHORT_SORT
    fusion.block.steps.append(Sort(extents, [source.buffer], [order.buffer, *scratch], wanted))
    return order


def by_unsigned_keys(*keys: Array) -> Any:
    """`argsort` in terms of sorting one unsigned key at a time; None if it is that already."""
    if len(keys) == 1:
        return None if keys[0].type.kind == "u" else argsort(_unsigned(keys[0]))
    order = argsort(*keys[1:])
    return permuted(order, argsort(permuted(keys[0], order)))


def _unsigned(key: Array) -> Array:
    """Integers in the same order, with both zeros equal and every NaN last."""
    if key.type.kind == "b":
        return converted(key, dtypes.uint8)
    key = converted(key, dtypes.accumulator_of(key.dtype))
    signed = signed_like(key.dtype)
    lowest, highest = dtypes.extremes(signed)
    if key.type.kind == "f":
        bits = bitcast(key, dtype=signed)
        key = select(key != key, like(bits, highest), select(bits < 0, lowest - bits, bits))
    return bitcast(key ^ lowest, dtype=dtypes.canonical(f"u{signed.itemsize}"))
