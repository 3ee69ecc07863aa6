"""Forward-mode differentiation: values travel with their tangents. None is a zero tangent."""

from collections.abc import Sequence
from typing import Any

from funtensor import tree
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.devices import Place
from funtensor.core.primitive import Builtin, Params, Primitive
from funtensor.core.trace import Trace, Tracer, current
from funtensor.core.types import ArrayType
from funtensor.primitives.rules import Tangent
from funtensor.transforms.adjoint import jvp_from_vjp
from funtensor.transforms.boundary import Flat, FlatFunction, conformed


class Dual(Tracer):
    """A value and its tangent."""

    __slots__ = ("primal", "tangent")

    def __init__(self, trace: Trace, primal: Array, tangent: Array) -> None:
        self.owner, self.type, self.primal, self.tangent = trace, primal.type, primal, tangent

    def __repr__(self) -> str:
        return f"Tracer({self.primal!r}, by {self.owner.name})"

    @property
    def place(self) -> Place | None:
        return self.primal.place

    def _contents(self, purpose: str, discrete: bool = False) -> NDArray:
        if discrete and self.owner.alive:
            return self.primal._contents(purpose, discrete)
        return super()._contents(purpose)

    def _advice(self) -> str:
        return "That would lose its derivative: use funtensor.numpy, or stop_gradient it first."


class Forward(Trace):
    """Applies each primitive's JVP rule."""

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        primals, tangents = self.separate(operands)
        token = current.set(self.parent)
        try:
            for tangent in tangents:
                if tangent is not None:
                    break
            else:
                return self.parent.apply(primitive, operands, params)
            if primitive.jvp is None:
                result, tangent = _derived_jvp(primitive, primals, tangents, params)
            else:
                result, tangent = primitive.jvp(primals, tangents, **params)
                if not isinstance(primitive, Builtin):
                    types = primitive.prepare([x.type for x in primals], params)[0]
                    result, tangent = _checked(primitive, types, result, tangent)
        finally:
            current.reset(token)
        if primitive.multiple_results:
            return self.join(result, tangent)
        return result if tangent is None else Dual(self, result, tangent)

    def separate(self, values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        primals, tangents = [], []
        for x in values:
            mine = type(x) is Dual and x.owner is self
            primals.append(x.primal if mine else x)
            tangents.append(x.tangent if mine else None)
        return primals, tangents

    def join(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Array]:
        pairs = zip(primals, tangents, strict=True)
        return [x if tangent is None else Dual(self, x, tangent) for x, tangent in pairs]


def _derived_jvp(
    primitive: Primitive, primals: Sequence[Array], tangents: Sequence[Tangent], params: Params
) -> tuple[Any, Any]:
    """The JVP of a primitive without that rule: from its VJP, or else from its expansion."""
    expand = primitive.expand
    if primitive.vjp is not None or expand is None:
        return jvp_from_vjp(primitive, primals, tangents, params)
    if primitive.multiple_results:
        return push_forward(lambda *xs: expand(*xs, **params), primals, tangents)
    (result,), (tangent,) = push_forward(lambda *xs: [expand(*xs, **params)], primals, tangents)
    return result, tangent


def _checked(primitive: Primitive, types: Any, result: Any, tangent: Any) -> tuple[Any, Any]:
    """The result and the tangent from a user's rule, once they are known to fit the type rule."""

    def one(type: ArrayType, x: Any, dx: Any) -> tuple[Array, Tangent]:
        x = conformed(x, type, f"the result from {primitive}'s jvp")
        return x, None if dx is None else conformed(dx, type, f"the tangent from {primitive}'s jvp")

    if not primitive.multiple_results:
        return one(types, result, tangent)
    pairs = [one(*parts) for parts in zip(types, result, tangent, strict=True)]
    return [x for x, _ in pairs], [dx for _, dx in pairs]


def push_forward(
    function: Flat, primals: Sequence[Array], tangents: Sequence[Tangent], name: str = "jvp"
) -> tuple[list[Array], list[Tangent]]:
    """The results of a flat function and their tangents."""
    with Forward(name) as trace:
        results = trace.separate(function(*trace.join(primals, tangents)))
    if isinstance(function, FlatFunction) and function.has_aux:
        leaves, structure = tree.flatten(function.aux)
        function.aux = structure.unflatten(trace.separate(leaves)[0])
    return results
