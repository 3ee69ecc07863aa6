"""Which variables are sums of products, and what each primitive makes of one."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from funtensor.compiler import tuning
from funtensor.compiler.factoring.factors import Factor
from funtensor.compiler.factoring.sums import Sum, groups, refinement, split
from funtensor.compiler.simplify import Simplifier
from funtensor.core.array import Array
from funtensor.core.dtypes import float32, float64
from funtensor.core.ir import Equation, Var
from funtensor.core.primitive import Params, Primitive
from funtensor.core.staging import Staged
from funtensor.core.types import Shape
from funtensor.primitives.arithmetic import (
    divide,
    integer_power,
    multiply,
    negative,
    subtract,
)
from funtensor.primitives.contraction import contract, terms
from funtensor.primitives.elementwise import add, convert, like, scale, select
from funtensor.primitives.indexing import scatter
from funtensor.primitives.shapes import broadcast, reshape, transpose
from funtensor.primitives.slicing import Window, concatenate, side_by_side, take_slice


class Square(NamedTuple):
    """The elementwise product of two sums over one fine shape; usually of a sum with itself."""

    left: Sum
    right: Sum

    @property
    def sources(self) -> frozenset[int]:
        return self.left.sources | self.right.sources


Form = Sum | Square


def is_candidate(equation: Equation) -> bool:
    """Whether it makes a large batch of floats, each from factors of its own."""
    if equation.primitive is contract:
        left, right, result = terms(equation.params["spec"])
        batched = any(k in left and k in right for k in result) and not (
            set(result) <= set(left) or set(result) <= set(right)
        )
    else:
        batched = equation.primitive is scatter and equation.params["batch"] > 0
        batched = batched and equation.params["combine"] == "add" and len(equation.inputs) == 3
    return batched and is_large(equation.outputs[0])


def is_large(x: Var) -> bool:
    return x.size >= tuning.FACTORED_SIZE and x.dtype in (float32, float64)


class Tracking(Simplifier):
    def __init__(self, refused: dict[int, str]) -> None:
        super().__init__()
        self.refused = refused
        self.sources: dict[int, Equation] = {}
        # By source: the results that its form did not survive to, and why not.
        self.reasons: dict[int, list[tuple[Var, str]]] = defaultdict(list)
        self.flags: dict[int, list[Array]] = defaultdict(list)  # by source: are its norms accurate?
        self.forms: dict[Var, Form] = {}
        self.order: dict[Var, int] = {}
        self.is_rewriting = False
        self._replacements: dict[int, Array] = {}  # by the id of the result that sharing returns

    def shared(self, primitive: Primitive, operands: Sequence[Array], params: Params) -> Any:
        count = len(self.equations)
        result = super().shared(primitive, operands, params)
        if len(self.equations) == count or primitive.multiple_results:
            return self._replacements.get(id(result), result)
        equation = self.equations[-1]
        self.order[equation.outputs[0]] = count
        if self.is_rewriting:  # work on the factors is not itself followed
            return result
        self.is_rewriting = True
        replacement = self.recorded(equation, operands)
        self.is_rewriting = False
        if replacement is None:
            return result
        self._replacements[id(result)] = replacement
        return replacement

    def recorded(self, equation: Equation, operands: Sequence[Array]) -> Array | None:
        """Called for each new equation. It may give another value to use for the result."""
        raise NotImplementedError

    def form(self, x: Array) -> Form | None:
        return self.forms.get(x.variable) if isinstance(x, Staged) else None

    def explain(self, result: Var, forms: Sequence[Form | None], reason: str) -> None:
        for number in {n for form in forms if form is not None for n in form.sources}:
            self.reasons[number].append((result, reason))

    def as_factor(self, x: Array, fine: Shape) -> Factor:
        """An ordinary array over a fine shape, without the axes that it is only repeated along."""
        made = self.made_by(x, broadcast)
        source, axes = (made[0][0], made[1]["axes"]) if made else (x, range(x.ndim))
        parts = groups(x.shape, fine) if x.ndim else []
        return split(source, [parts[axis] for axis in axes], dict(enumerate(fine)))

    def as_sum(self, x: Array, fine: Shape) -> Sum | None:
        form = self.form(x)
        if form is not None:
            return form.refined(fine) if isinstance(form, Sum) else None
        return Sum(fine, ((self.as_factor(x, fine),),))

    def track(self, equation: Equation, operands: Sequence[Array]) -> Form | None:
        """The form of the result. It is remembered only if it is light."""
        (result,), forms = equation.outputs, [self.form(x) for x in operands]
        form: Form | None = None
        if start := self._starter(equation, operands):
            number = len(self.sources)
            self.sources[number] = equation
            if number not in self.refused and (
                value := start(result.shape, *operands, **equation.params)
            ):
                form = replace(value, sources=value.sources | {number})
        elif any(forms):
            form = self._followed(equation, operands)
        if isinstance(form, Sum) and form.weight * tuning.FACTORED_GAIN > result.size:
            reason = "it is not much larger than its factors"
            is_whole = any(x.array.size >= result.size for term in form.terms for x in term)
            if is_whole and not start and None in forms:
                reason = f"{equation.primitive} joins it to a whole array that has no factors"
            self.explain(result, [form], reason)
        elif form is not None:
            self.forms[result] = form
        self.explain(result, forms * (form is None), f"{equation.primitive} needs its elements")
        return form

    def _starter(
        self, equation: Equation, operands: Sequence[Array]
    ) -> Callable[..., Sum | None] | None:
        if is_candidate(equation):
            return self._scattered if equation.primitive is scatter else self._contracted
        if equation.primitive is contract and is_large(equation.outputs[0]):
            # A use of a weight whose cotangent is the same for all examples, as under a mean.
            left, right, result = terms(equation.params["spec"])
            is_plain_outer = left and right and len(result) == len(left + right) > 2
            return self._contracted if is_plain_outer else None
        is_product = equation.primitive in (multiply, divide, scale)
        is_outer = is_product and all(self.made_by(x, broadcast) for x in operands)
        if is_outer and is_large(equation.outputs[0]):
            return functools.partial(self._outer, equation.primitive)
        return None

    def _outer(self, op: Primitive, shape: Shape, x: Array, y: Array) -> Sum | None:
        """Two broadcasts multiplied, as when each example has its own rate of weight decay."""
        fine = refinement(shape) or ()
        first = Sum(fine, ((self.as_factor(x, fine),),), absorbs=op is scale)
        return first.scaled(divide if op is divide else multiply, self.as_factor(y, fine))

    def _contracted(self, shape: Shape, x: Array, y: Array, spec: str) -> Sum:
        left, right, result = terms(spec)
        fine = refinement(shape) or ()
        parts: dict[str, Any] = dict(zip(result, groups(shape, fine)))
        sizes: dict[Hashable, int] = dict(enumerate(fine))
        for letter, n in zip(left, x.shape):
            parts.setdefault(letter, [letter] * (n != 1))
            sizes[letter] = n
        return Sum(
            fine,
            (tuple([split(a, [parts[k] for k in t], sizes) for a, t in ((x, left), (y, right))]),),
        )

    def _scattered(
        self, shape: Shape, x: Array, rows: Array, index: Array, batch: int, **_: Any
    ) -> Sum | None:
        fine = refinement(shape) or ()
        base, parts = self.as_sum(x, fine), groups(shape, fine)
        if base is None or base.fine != fine or shape[batch] == 1 or rows.size == 0:
            return None
        places: list[Any] = [
            *parts[:batch],
            *[[f"t{k}"] * (index.shape[k] != 1) for k in range(batch, index.ndim)],
        ]
        sizes = dict(enumerate(fine)) | {f"t{k}": n for k, n in enumerate(index.shape)}
        hot = split(index, places, sizes)._replace(hot=(parts[batch][0], shape[batch]))
        return base.nonzero().plus(
            Sum(fine, ((hot, split(rows, places + parts[batch + 1 :], sizes)),))
        )

    def _followed(self, equation: Equation, operands: Sequence[Array]) -> Form | None:
        op, params, x = equation.primitive, equation.params, operands[0]
        if len(operands) == 1:
            form = self.form(x)
            assert form is not None
            if isinstance(form, Sum):
                is_square = op is integer_power and params["exponent"] == 2
                return Square(form, form) if is_square else _mapped(form, op, x, params)
            left = _mapped(form.left, op, x, params)
            right = left if form.right is form.left else _mapped(form.right, op, x, params)
            right = form.right if op is negative else right
            return left and right and Square(left, right)
        if op is concatenate:
            return self._concatenated(operands, params["axis"], equation.outputs[0].shape)
        if op in (multiply, divide, scale):
            return self._product(op, operands)
        if op not in (add, subtract, select) or not (sides := self._sums(operands[-2:])):
            return None
        sides = [value.nonzero() for value in sides]
        if op is select:
            # Once a norm is taken, a factor that is not finite means the slow way in any case.
            finite = all(self.flags[number] for value in sides for number in value.sources)
            return sides[0].selected(self.as_factor(x, sides[0].fine), sides[1], finite)
        second = _mapped(sides[1], negative, x, {}) if op is subtract else sides[1]
        return second and sides[0].plus(second)

    def _sums(self, operands: Sequence[Array]) -> list[Sum]:
        """Each operand as a Sum over one fine shape, or none of them."""
        fine = refinement(*[v.fine for v in map(self.form, operands) if isinstance(v, Sum)])
        found = [value for x in operands if fine and (value := self.as_sum(x, fine))]
        return found if len(found) == len(operands) else []

    def _product(self, op: Primitive, operands: Sequence[Array]) -> Form | None:
        forms = [self.form(x) for x in operands]
        which = 0 if forms[0] else 1
        form, other = forms[which], operands[1 - which]
        if op is divide and forms[1]:
            return None
        by: Any = divide if op is divide else multiply
        if form is not None and not forms[1 - which]:
            own = form.left if isinstance(form, Square) else form
            scaled = own.scaled(by, self.as_factor(other, own.fine))
            if scaled and scaled.weight <= 2 * own.weight + math.prod(own.fine[:1]):
                scaled = replace(scaled, absorbs=scaled.absorbs or op is scale)
                return Square(scaled, form.right) if isinstance(form, Square) else scaled
        if op is divide or not (sides := self._sums(operands)):
            return None
        own = replace(sides[which], absorbs=True) if op is scale else sides[which]
        return Square(own, sides[1 - which])

    def _concatenated(self, pieces: Sequence[Array], axis: int, shape: Shape) -> Sum | None:
        """Each piece padded. That multiplies the work, so `pieces` is tried first at each use."""
        total = []
        for piece, window in zip(pieces, side_by_side([x.shape for x in pieces], axis)):
            value = self.as_sum(piece, refinement(piece.shape) or ()) if piece.size else None
            if value is None or len(labels := groups(piece.shape, value.fine)[axis]) != 1:
                return None
            total.append(value.nonzero().padded(labels[0], window[axis], shape[axis]))
        found = [value for value in total if value and total[0] and value.fine == total[0].fine]
        return functools.reduce(Sum.plus, found) if len(found) == len(pieces) else None


def _mapped(value: Sum, op: Primitive, x: Array, params: Params) -> Sum | None:
    """`op(x)`, where x is the value."""
    if op is reshape:
        return value.refined(params["shape"])
    if op is transpose:
        return value.transposed(x.shape, params["axes"])
    if op is take_slice:
        return _sliced(value, x.shape, params["window"])
    if op is negative:
        return value.scaled(multiply, Factor(like(x, -1), ()))
    if op is convert and params["dtype"] == float64:
        return value.each(
            lambda term: tuple(
                [f if f.hot else f._replace(array=convert(f.array, **params)) for f in term]
            )
        )
    return None


def _sliced(value: Sum, shape: Shape, window: Window) -> Sum | None:
    found: Sum | None = value
    for n, part, labels in reversed([*zip(shape, window, groups(shape, value.fine))]):
        if found and part != range(n):
            is_run = len(labels) == 1 and part.step == 1 and len(part) > 0
            found = found.sliced(labels[0], part) if is_run else None
    return found
