"""Reverse mode: record what is done to tangents, then run the record backwards, transposed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from funtensor.core.array import Array
from funtensor.core.errors import Source, located, replayed_source, user_source
from funtensor.core.ir import Atom, Equation, Var
from funtensor.core.primitive import Builtin, Params, Primitive
from funtensor.core.trace import Trace, Tracer
from funtensor.core.types import ArrayType
from funtensor.primitives.control import HigherOrder
from funtensor.primitives.elementwise import add, nonlinear
from funtensor.primitives.rules import Patch, Tangent
from funtensor.primitives.shapes import inverse, transpose
from funtensor.transforms.boundary import Flat, conformed

_new = tuple.__new__  # a third of the cost of calling the class


class Linear(Tracer):
    """A tangent whose value is not known yet."""

    __slots__ = ("variable",)

    def __init__(self, trace: Trace, var: Var) -> None:
        self.owner, self.variable, self.type = trace, var, var.type

    def _advice(self) -> str:
        return "It is a tangent: a derivative rule may only apply linear operations to it."


class Tape(Trace):
    """Records the primitives that touch its tracers. Any other goes straight to the parent."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.equations: list[Equation] = []

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        for x in operands:
            if type(x) is Linear and x.owner is self:
                break
        else:
            return self.parent.apply(primitive, operands, params)
        if primitive.split is not None:
            return primitive.split(self, operands, **params)
        return self.record(primitive, operands, params)

    def record(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        inputs, given = [], []
        for x in operands:
            inputs.append(x.variable if type(x) is Linear and x.owner is self else x)
            given.append(x.type)
        types = primitive.prepare(given, params)[0]
        outputs = [Var(t) for t in types] if primitive.multiple_results else [Var(types)]
        source = user_source() if self.keeps_lines else None
        self.equations.append(_new(Equation, (primitive, inputs, outputs, params, source)))
        if primitive.multiple_results:
            return [Linear(self, var) for var in outputs]
        return Linear(self, outputs[0])

    def fresh(self, type: ArrayType) -> Linear:
        return Linear(self, Var(type))

    def owns(self, x: object) -> bool:
        return type(x) is Linear and x.owner is self

    def atom(self, x: Any) -> Any:
        return x.variable if self.owns(x) else x


def _total(patches: Sequence[Patch], type: ArrayType, onto: Tangent) -> Array:
    by_class: dict[Any, list[Patch]] = defaultdict(list)
    for patch in patches:
        by_class[patch.__class__].append(patch)
    for cls, alike in by_class.items():
        onto = cls.total(alike, type, onto)
    assert onto is not None
    return onto


@dataclass(eq=False)
class _Transposed(Patch):
    """A patch of a transposed array, as one of the array itself."""

    values: Array
    patch: Patch
    axes: tuple[int, ...]

    @classmethod
    def total(cls, patches: Sequence[Self], type: ArrayType, onto: Tangent) -> Array:
        for axes in dict.fromkeys(x.axes for x in patches):
            turned = type.with_shape(tuple([type.shape[axis] for axis in axes]))
            start = None if onto is None else transpose(onto, axes=axes)
            total = _total([x.patch for x in patches if x.axes == axes], turned, start)
            onto = transpose(total, axes=inverse(axes))
        assert onto is not None
        return onto


class _Cotangents:
    """The sum of what has reached each variable so far."""

    def __init__(self) -> None:
        self.sums: dict[Var, Array] = {}
        self.patches: dict[Var, list[Patch]] = {}
        self.patched_size: dict[Var, int] = defaultdict(int)

    def add(self, var: Var, cotangent: Array | Patch) -> None:
        if isinstance(cotangent, Patch):
            self.patches.setdefault(var, []).append(cotangent)
            self.patched_size[var] += cotangent.values.size
            if self.patched_size[var] > var.size:  # they now hold more memory than their sum
                self._apply_patches(var)
        elif var in self.sums:
            self.sums[var] = add(self.sums[var], cotangent)
        else:
            self.sums[var] = cotangent

    def take(self, var: Var) -> Tangent:
        if var in self.patches:
            self._apply_patches(var)
        return self.sums.pop(var, None)

    def pass_patches(self, result: Var, operand: Var, axes: tuple[int, ...]) -> None:
        """From a transposed array to its source, if they are all that has reached it."""
        if result in self.patches and result not in self.sums:
            del self.patched_size[result]
            for patch in self.patches.pop(result):
                self.add(operand, _Transposed(patch.values, patch, axes))

    def _apply_patches(self, var: Var) -> None:
        del self.patched_size[var]
        self.sums[var] = _total(self.patches.pop(var), var.type, self.sums.get(var))


def pull_back(
    equations: Sequence[Equation],
    inputs: Sequence[Var],
    outputs: Sequence[Atom | None],
    seeds: Sequence[Tangent],
) -> list[Tangent]:
    """The cotangents of the inputs of linear equations, given those of the outputs."""
    cotangents = _Cotangents()
    for atom, seed in zip(outputs, seeds, strict=True):
        if seed is not None and isinstance(atom, Var):
            cotangents.add(atom, seed)
    token = replayed_source.set(replayed_source.get())
    try:
        for primitive, operands, results, params, source in reversed(equations):
            incoming: Any
            if primitive is transpose and type(operands[0]) is Var:
                cotangents.pass_patches(results[0], operands[0], params["axes"])
            if primitive.multiple_results:
                incoming = [cotangents.take(var) for var in results]
                if all(cotangent is None for cotangent in incoming):
                    continue
            elif (incoming := cotangents.take(results[0])) is None:
                continue
            if source is not None:
                replayed_source.set(Source(*source[:3], backward=True))
            if primitive.transpose is not None:
                outgoing = primitive.transpose(incoming, *operands, **params)
            elif isinstance(primitive, HigherOrder) and primitive.transpose_onto is not None:
                sums = [cotangents.sums.pop(x, None) if type(x) is Var else None for x in operands]
                outgoing = primitive.transpose_onto(sums, incoming, *operands, **params)
            else:
                raise nonlinear(primitive.name)
            if not isinstance(primitive, Builtin):
                outgoing = checked_cotangents(outgoing, operands, f"{primitive}'s transpose")
            for atom, cotangent in zip(operands, outgoing):
                if cotangent is not None and type(atom) is Var:
                    cotangents.add(atom, cotangent)
        return [cotangents.take(var) for var in inputs]
    finally:
        replayed_source.reset(token)


def checked_cotangents(found: Any, operands: Sequence[Atom], rule: str) -> list[Tangent]:
    """What a user's rule returned, once it is known to be a cotangent for each operand."""
    if not isinstance(found, tuple | list) or len(found) != len(operands):
        raise located(TypeError, f"{rule} must return a list of {len(operands)} cotangents")
    return [
        None if ct is None else conformed(ct, x.type, f"cotangent {i} from {rule}")
        for i, (ct, x) in enumerate(zip(found, operands))
    ]


def transposed_function(
    function: Flat, types: Sequence[ArrayType], name: str = "linear_transpose"
) -> tuple[list[ArrayType], Callable[[Sequence[Tangent]], list[Tangent]]]:
    """The result types of a linear flat function, and its transpose."""
    with Tape(name) as tape:
        inputs = [tape.fresh(t) for t in types]
        outputs = [tape.atom(x) for x in function(*inputs)]
    variables = [x.variable for x in inputs]
    return [x.type for x in outputs], lambda cts: pull_back(tape.equations, variables, outputs, cts)
