"""Simplifying for kernels, which know fewer primitives and no 16-bit or complex arithmetic."""

from collections.abc import Sequence
from typing import Any

from funtensor.compiler.complex_parts import by_parts
from funtensor.compiler.lowering.lanes import as_scalars, in_lanes
from funtensor.compiler.lowering.ordered import by_unsigned_keys
from funtensor.compiler.simplify import Simplifier
from funtensor.core.array import Array
from funtensor.core.dtypes import HALVES, float32
from funtensor.core.ir import Program
from funtensor.core.primitive import Params, Primitive
from funtensor.core.staging import stage
from funtensor.primitives import reductions
from funtensor.primitives.arithmetic import imag, integer_power, make_complex, nextafter
from funtensor.primitives.contraction import contract
from funtensor.primitives.control import advance
from funtensor.primitives.cumulative import cumulative
from funtensor.primitives.elementwise import Elementwise, convert, converted, select
from funtensor.primitives.logic import bitcast
from funtensor.primitives.ordering import argsort
from funtensor.primitives.shapes import reduce_sum, stretched
from funtensor.primitives.windows import fold

_ACCUMULATING = (
    cumulative,
    fold,
    contract,
    reduce_sum,
    reductions.reduce_prod,
    reductions.reduce_max,
    reductions.reduce_min,
)
_ON_THE_BITS = (select, bitcast, convert, nextafter, integer_power)


class Widening(Simplifier):
    """Also expands primitives, and computes on halves in float32, rounding each result back."""

    def rewritten(self, primitive: Primitive, operands: Sequence[Array], params: Params) -> Any:
        if primitive is advance and (lanes := self._in_lanes(operands, **params)) is not None:
            return lanes
        found = super().rewritten(primitive, operands, params)
        if found is not None:
            return found
        if (found := self._part(primitive, operands, params)) is not None:
            return found
        if (found := by_parts(primitive, operands, params)) is not None:
            return found
        if primitive is argsort:
            return by_unsigned_keys(*operands)
        if primitive.expand is not None:
            return primitive.expand(*operands, **params)
        if not any(x.dtype in HALVES for x in operands):
            return None
        if primitive is convert and params["dtype"] != float32:
            return convert(converted(operands[0], float32), **params)
        computes = isinstance(primitive, Elementwise) and primitive not in _ON_THE_BITS
        if not (computes or primitive in _ACCUMULATING):
            return None
        result_type = primitive.prepare([x.type for x in operands], params)[0]
        wide = [converted(x, float32) if x.dtype in HALVES else x for x in operands]
        return converted(primitive(*wide, **params), result_type.dtype)

    def _part(self, primitive: Primitive, operands: Sequence[Array], params: Params) -> Any:
        """A part of a complex number that was just put together."""
        if primitive in (convert, imag) and (made := self.made_by(operands[0], make_complex)):
            part = made[0][primitive is imag]
            if params.get("dtype", part.dtype) == part.dtype:
                return stretched(part, operands[0].shape)
        return None

    def _in_lanes(
        self,
        operands: Sequence[Array],
        every: Program,
        test: Program,
        body: Program,
        mapped: Sequence[bool],
    ) -> list[Array] | None:
        consts = len(mapped)
        turn = stage(lambda *xs: [*test(*xs), *body(*xs)], body.input_types)[0]
        loop = as_scalars(self.inner(turn, operands[:consts]), consts)
        if loop is None:
            return None
        params = {"loop": loop, "mapped": mapped, "size": len(operands[consts])}
        return in_lanes.bind([*operands[:consts], *operands[consts + 1 :]], params)
