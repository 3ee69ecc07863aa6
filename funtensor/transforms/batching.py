"""Batching: a tracer stands for one example and holds all of them, along its first axis."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from funtensor.core.array import Array
from funtensor.core.devices import Place
from funtensor.core.errors import ShapeError, located
from funtensor.core.masks import Mask
from funtensor.core.primitive import Builtin, Params, Primitive
from funtensor.core.trace import Trace, Tracer, current, under
from funtensor.core.types import ArrayType
from funtensor.primitives.control import HigherOrder
from funtensor.primitives.shapes import reshaped, stretched, zeros
from funtensor.primitives.slicing import concatenate, sliced
from funtensor.transforms.boundary import Flat


@functools.lru_cache(maxsize=4096)
def _one_of(batch: ArrayType) -> ArrayType:
    return batch.with_shape(batch.shape[1:])


class Example(Tracer):
    __slots__ = ("batch",)

    def __init__(self, trace: Trace, batch: Array) -> None:
        self.owner, self.batch, self.type = trace, batch, _one_of(batch.type)

    @property
    def place(self) -> Place | None:
        return self.batch.place

    def _advice(self) -> str:
        return "It differs between examples. " + super()._advice()


class Shared(NamedTuple):
    """From a batching rule: a result that is the same for every example, and has no batch axis."""

    value: Array


class Batching(Trace):
    """Applies each primitive's batching rule."""

    def __init__(self, size: int) -> None:
        super().__init__("vmap")
        self.size = size

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        values, mapped = self.separate(operands)
        token = current.set(self.parent)
        try:
            if True not in mapped:
                return self.parent.apply(primitive, operands, params)
            if primitive.batch is None and isinstance(primitive, HigherOrder) and primitive.expand:
                with under(self):
                    return primitive.expand(*operands, **params)
            if primitive.batch is None:
                result = self._one_by_one(primitive, values, mapped, params)
            else:
                result = primitive.batch(values, mapped, **params)
        finally:
            current.reset(token)
        if not isinstance(primitive, Builtin):
            self._check(primitive, operands, params, result)
        if primitive.multiple_results:
            return [x.value if type(x) is Shared else Example(self, x) for x in result]
        return result.value if type(result) is Shared else Example(self, result)

    def separate(self, values: Sequence[Any]) -> tuple[list[Array], Mask]:
        arrays, mapped = [], []
        for x in values:
            mine = type(x) is Example and x.owner is self
            arrays.append(x.batch if mine else x)
            mapped.append(mine)
        return arrays, tuple(mapped)

    def _one_by_one(
        self, primitive: Primitive, values: Sequence[Array], mapped: Mask, params: Params
    ) -> Any:
        def example(i: int) -> list[Array]:
            return [
                reshaped(sliced(x, 0, range(i, i + 1)), x.shape[1:]) if mine else x
                for x, mine in zip(values, mapped)
            ]

        operand_types = [x.type.with_shape(x.shape[mine:]) for x, mine in zip(values, mapped)]
        types = primitive.prepare(operand_types, params)[0]
        rows = [primitive.bind(example(i), params) for i in range(self.size)]
        results = [
            concatenate(*[reshaped(row[k], (1, *t.shape)) for row in rows], axis=0)
            if rows
            else zeros(t.with_shape((0, *t.shape)))
            for k, t in enumerate(types if primitive.multiple_results else [types])
        ]
        return results if primitive.multiple_results else results[0]

    def _check(
        self, primitive: Primitive, operands: Sequence[Array], params: Params, result: Any
    ) -> None:
        types = primitive.prepare([x.type for x in operands], params)[0]
        pairs = zip(result, types, strict=True) if primitive.multiple_results else [(result, types)]
        for x, one in pairs:
            expected = one.with_shape((self.size, *one.shape))
            if not x.type.matches(expected):
                raise located(ShapeError, f"{primitive}'s batch rule gave {x.type}, not {expected}")


def map_examples(
    function: Flat, values: Sequence[Array], mapped: Mask, size: int
) -> tuple[list[Array], Mask]:
    """The results of a flat function for every example, and which of them have a batch axis."""
    with Batching(size) as trace:
        arguments = [Example(trace, x) if mine else x for x, mine in zip(values, mapped)]
        return trace.separate(function(*arguments))


def repeated(x: Array, size: int) -> Array:
    """A shared value, once for each example."""
    return stretched(x, (size, *x.shape))
