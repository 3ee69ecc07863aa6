"""Program to program: inline calls, share repeated work, fold constants, and prune.

The program is traced again by a trace that rewrites each equation as it arrives. Every rewrite
gives the same bits, but for the order of sums. Weakness has no meaning from here on.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from funtensor.compiler import tuning
from funtensor.compiler.trimming import trimmed
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import Literal
from funtensor.core.ir import Equation, Program, Var, atom_key, params_key
from funtensor.core.primitive import Builtin, Params, Primitive
from funtensor.core.staging import Staged, Staging
from funtensor.core.trace import EVALUATION
from funtensor.primitives import arithmetic, elementwise, shapes, slicing
from funtensor.primitives.checks import check
from funtensor.primitives.constants import with_constants
from funtensor.primitives.control import HigherOrder, call
from funtensor.primitives.elementwise import Elementwise, like
from funtensor.primitives.indexing import scatter
from funtensor.primitives.lengths import length
from funtensor.primitives.slicing import take_slice, whole
from funtensor.primitives.transfer import transfer

# (simplifier, *operands, **params) -> the result or results, or None to leave the equation be
Rewrite = Callable[..., Any]
REWRITES: dict[Primitive, Rewrite] = {}


def rewrites(*primitives: Primitive) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        assert REWRITES.keys().isdisjoint(primitives)
        REWRITES.update(dict.fromkeys(primitives, rewrite))
        return rewrite

    return register


class Simplifier(Staging):
    def __init__(self) -> None:
        super().__init__("the compiler")
        self.definitions: dict[Var, Equation] = {}
        self._results: dict[Hashable, Any] = {}

    def simplified(
        self, program: Program, first: Sequence[Array] = (), last: Sequence[Array] = ()
    ) -> Program:
        """`first` is what the first inputs will be given, so that literals can be used here.

        `last` is where the last inputs will come from, so that one source is read once.
        """
        arguments: list[Array] = [Staged(self, var) for var in program.inputs]
        arguments[: len(first)] = [
            x if isinstance(x, Literal) else v for x, v in zip(first, arguments)
        ]
        sources: dict[int, Array] = {}
        for i, x in enumerate(last, len(arguments) - len(last)):
            arguments[i] = sources.setdefault(id(x), arguments[i])
        with self:
            outputs = [self.atom(x) for x in program(*arguments)]
        closed = Program([*self.captured, *program.inputs], self.equations, outputs)
        return trimmed(with_constants(closed, list(self.captured.values())))[0]

    def inner(self, program: Program, *given: Sequence[Array]) -> Program:
        return type(self)().simplified(program, *given)

    def made_by(self, x: Array, primitive: Primitive) -> tuple[list[Array], Params] | None:
        """The operands and parameters of the equation that defines x, if it is of that kind."""
        equation = self.definitions.get(x.variable) if isinstance(x, Staged) else None
        if equation is None or equation.primitive is not primitive:
            return None
        return [
            Staged(self, a) if isinstance(a, Var) else a for a in equation.inputs
        ], equation.params

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        found = self.rewritten(primitive, operands, params)
        return self.shared(primitive, operands, params) if found is None else found

    def rewritten(self, primitive: Primitive, operands: Sequence[Array], params: Params) -> Any:
        if isinstance(primitive, Elementwise):
            if all(isinstance(x, Literal) for x in operands):
                value = EVALUATION.on_host(primitive, operands, params)
                return Literal(value._value, value.type)
            if (narrowed := self._before_broadcasting(primitive, operands, params)) is not None:
                return narrowed
        if primitive in REWRITES:
            return REWRITES[primitive](self, *operands, **params)
        if isinstance(primitive, HigherOrder) and primitive.expand is not None:
            return primitive.expand(*operands, **params)
        return None

    def shared(self, primitive: Primitive, operands: Sequence[Array], params: Params) -> Any:
        """Record an equation, unless an equal one is there already."""
        atoms = [self.atom(x) for x in operands]
        probe = Equation(primitive, atoms, (), params, None)
        key = primitive, params_key(probe), *map(atom_key, atoms)
        if key in self._results:
            return self._results[key]
        result = super().apply(primitive, operands, params)
        self.definitions.update(dict.fromkeys(self.equations[-1].outputs, self.equations[-1]))
        if primitive is check or not probe.effectful:  # a check that passed once passes again
            self._results[key] = result
        return result

    def _before_broadcasting(self, op: Builtin, operands: Sequence[Array], params: Params) -> Any:
        """Apply an elementwise primitive to the sources of broadcasts, where it can be."""
        shape = max((x.shape for x in operands), key=len)
        made = [self.made_by(x, shapes.broadcast) for x in operands]
        layouts = {(m[0][0].shape, m[1]["axes"]) for m in made if m and m[0][0].ndim}
        if len(layouts) <= 1 and all(m or not x.ndim for m, x in zip(made, operands)) and shape:
            result = op(*[m[0][0] if m else x for m, x in zip(made, operands)], **params)
            axes = layouts.pop()[1] if result.ndim else ()
            return shapes.broadcast(result, shape=shape, axes=axes)
        if any(m and not m[0][0].ndim for m in made):
            return op(
                *[m[0][0] if m and not m[0][0].ndim else x for m, x in zip(made, operands)],
                **params,
            )
        return None


def _number(x: Array) -> Any:
    """The value of a literal that is a real number, or None."""
    return x.item() if isinstance(x, Literal) and x.type.kind != "c" else None


@rewrites(call)
def _inline(simplifier: Simplifier, *operands: Array, body: Program, backend: str) -> Any:
    return body(*operands)


@rewrites(length)
def _as_sums(simplifier: Simplifier, x: Array, axes: Any) -> Any:
    """For every backend, so that factoring sees them."""
    assert length.expand is not None
    return length.expand(x, axes=axes)


@rewrites(elementwise.stop_gradient, transfer)
def _unmarked(simplifier: Simplifier, x: Array, **places: Any) -> Any:
    return x


@rewrites(elementwise.convert)
def _same_dtype(simplifier: Simplifier, x: Array, dtype: dtypes.DType, weak: bool) -> Any:
    return x if x.dtype == dtype else None


@rewrites(elementwise.scale)
def _plain_product(simplifier: Simplifier, x: Array, y: Array) -> Any:
    ordinary = any(_number(v) and math.isfinite(_number(v)) for v in (x, y))
    return arithmetic.multiply(x, y) if ordinary else None


@rewrites(arithmetic.multiply)
def _times_one(simplifier: Simplifier, x: Array, y: Array) -> Any:
    return y if _number(x) == 1 else x if _number(y) == 1 else None


@rewrites(arithmetic.divide)
def _by_power_of_two(simplifier: Simplifier, x: Array, y: Array) -> Any:
    mantissa, exponent = math.frexp(_number(y) or 0)
    exact = abs(mantissa) == 0.5 and abs(exponent) < 14  # the inverse is normal in any float
    return arithmetic.multiply(x, like(x, 1 / _number(y))) if exact else None


@rewrites(arithmetic.negative)
def _twice_negated(simplifier: Simplifier, x: Array) -> Any:
    made = simplifier.made_by(x, arithmetic.negative)
    return made[0][0] if made else None


@rewrites(elementwise.select)
def _known_side(simplifier: Simplifier, condition: Array, x: Array, y: Array) -> Any:
    if not isinstance(condition, Literal):
        return None
    return shapes.stretched(x if condition else y, x.shape or y.shape)


@rewrites(check)
def _known_to_hold(simplifier: Simplifier, ok: Array, *payload: Array, **params: Any) -> Any:
    made = simplifier.made_by(ok, shapes.broadcast)
    return [] if ok.size == 0 or _number(made[0][0] if made else ok) else None


@rewrites(shapes.broadcast)
def _broadcast(simplifier: Simplifier, x: Array, shape: Any, axes: Any) -> Any:
    if x.shape == shape:
        return x
    if made := simplifier.made_by(x, shapes.broadcast):
        inner = tuple([axes[k] for k in made[1]["axes"]])
        return shapes.broadcast(made[0][0], shape=shape, axes=inner)
    if 1 in x.shape:  # one spelling for each broadcast, so that equal ones are seen to be
        long = [k for k, n in enumerate(x.shape) if n != 1]
        squeezed = shapes.reshape(x, shape=tuple([x.shape[k] for k in long]))
        return shapes.broadcast(squeezed, shape=shape, axes=tuple([axes[k] for k in long]))
    return None


@rewrites(shapes.reshape)
def _reshape(simplifier: Simplifier, x: Array, shape: Any) -> Any:
    if x.shape == shape:
        return x
    if made := simplifier.made_by(x, shapes.reshape):
        return shapes.reshape(made[0][0], shape=shape)
    if made := simplifier.made_by(x, shapes.broadcast):
        (source,), axes = made[0], made[1]["axes"]
        old, new = ([k for k, n in enumerate(s) if n != 1] for s in (x.shape, shape))
        if not axes or [x.shape[k] for k in old] == [shape[k] for k in new]:
            return shapes.broadcast(
                source, shape=shape, axes=tuple([new[old.index(k)] for k in axes])
            )
    return None


@rewrites(shapes.transpose)
def _transpose(simplifier: Simplifier, x: Array, axes: Any) -> Any:
    if list(axes) == sorted(axes):
        return x
    if made := simplifier.made_by(x, shapes.transpose):
        return shapes.transpose(made[0][0], axes=tuple([made[1]["axes"][k] for k in axes]))
    return None


@rewrites(shapes.iota)
def _one_position(simplifier: Simplifier, size: int) -> Any:
    return shapes.filled(0, (1,), dtypes.int64) if size == 1 else None


@rewrites(shapes.reduce_sum)
def _sum(simplifier: Simplifier, x: Array, axes: Any) -> Any:
    """Sum what a large array was made from, rather than the array."""
    if x.size == 0 or x.dtype in dtypes.HALVES or x.type.kind != "f":
        return None
    if made := simplifier.made_by(x, arithmetic.negative):
        total = _sum(simplifier, made[0][0], axes)
        return None if total is None else 0 - total
    if made := simplifier.made_by(x, scatter):
        return _sum_of_updates(simplifier, axes, *made[0], **made[1])
    if (made := simplifier.made_by(x, shapes.broadcast)) is None:
        return None
    (source,), places = made[0], made[1]["axes"]
    own = tuple([k for k, axis in enumerate(places) if axis in axes])
    total = shapes.reduce_sum(source, axes=own) if own else source
    copies = math.prod(x.shape[axis] for axis in axes if axis not in places)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return shapes.broadcast(
        arithmetic.multiply(total, like(x, copies)),
        shape=tuple([x.shape[axis] for axis in kept]),
        axes=tuple([kept.index(axis) for axis in places if axis not in axes]),
    )


def _sum_of_updates(
    simplifier: Simplifier,
    axes: Any,
    x: Array,
    updates: Array,
    *indices: Array,
    batch: int,
    combine: str,
    unique: bool,
) -> Any:
    """Adding into an array and then summing over where it went, as a softmax's gradient does."""
    if combine != "add" or axes != tuple(range(batch, batch + len(indices))):
        return None
    if simplifier.made_by(x, shapes.broadcast) is None or updates.size >= x.size:
        return None
    for index, n in zip(indices, x.shape[batch:]):
        updates = elementwise.masked((index >= -n) & (index < n), updates)
    places = tuple(range(batch, indices[0].ndim))
    return shapes.reduce_sum(x, axes=axes) + shapes.reduce_sum(updates, axes=places)


@rewrites(take_slice)
def _slice(simplifier: Simplifier, x: Array, window: Any) -> Any:
    if window == whole(x.shape):
        return x
    if made := simplifier.made_by(x, shapes.broadcast):
        (source,), axes = made[0], made[1]["axes"]
        part = take_slice(source, window=tuple([window[axis] for axis in axes]))
        return shapes.broadcast(part, shape=tuple(map(len, window)), axes=axes)
    made = simplifier.made_by(x, slicing.concatenate)
    if made and len(made[0]) <= tuning.TINY_REDUCTION:  # each slice searches all the pieces
        windows = slicing.side_by_side([piece.shape for piece in made[0]], made[1]["axis"])
        return dict(zip(windows, made[0])).get(window)
    return None
