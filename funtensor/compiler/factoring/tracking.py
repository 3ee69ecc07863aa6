"""Which variables are sums of products, and what each primitive makes of one."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from funtensor.compiler import tuning
from funtensor.compiler.factoring.factors import Factor
from funtensor.compiler.factoring.sums import Sum, groups, refinement, split
from funtensor.compiler.simplify import Simplifier
from funtensor.core.array import Array
from funtensor.core.concrete import Literal
from funtensor.core.dtypes import float32, float64
from funtensor.core.ir import Equation, Var
from funtensor.core.primitive import Params, Primitive
from funtensor.core.staging import Staged
from funtensor.core.types import Shape
from funtensor.primitives.arithmetic import (
    absolute,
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


class Square(NamedTuple):
    """The elementwise product of two sums over one fine shape; usually of a sum with itself."""

    left: Sum
    right: Sum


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
    large = batched and equation.outputs[0].size >= tuning.FACTORED_SIZE
    return large and equation.outputs[0].dtype in (float32, float64)


class Tracking(Simplifier):
    def __init__(self, refused: dict[int, str]) -> None:
        super().__init__()
        self.refused = refused
        self.sources: dict[int, Equation] = {}
        self.reasons: dict[int, str] = {}  # by source: the first use that its form did not survive
        self.forms: dict[Var, Form] = {}
        self.order: dict[Var, int] = {}
        self._is_rewriting = False
        self._replacements: dict[int, Array] = {}  # by the id of the result that sharing returns

    def shared(self, primitive: Primitive, operands: Sequence[Array], params: Params) -> Any:
        count = len(self.equations)
        result = super().shared(primitive, operands, params)
        if len(self.equations) == count or primitive.multiple_results:
            return self._replacements.get(id(result), result)
        equation = self.equations[-1]
        self.order[equation.outputs[0]] = count
        if self._is_rewriting:  # work on the factors is not itself followed
            return result
        self._is_rewriting = True
        replacement = self.recorded(equation, operands)
        self._is_rewriting = False
        if replacement is None:
            return result
        self._replacements[id(result)] = replacement
        return replacement

    def rewritten(self, primitive: Primitive, operands: Sequence[Array], params: Params) -> Any:
        """A square does not need the absolute value, which has no factored form."""
        is_square = primitive is integer_power and params["exponent"] == 2
        if is_square or (
            primitive is multiply and self.atom(operands[0]) is self.atom(operands[1])
        ):
            made = self.made_by(operands[0], absolute)
            if made and made[0][0].type.kind == "f":
                return integer_power(made[0][0], exponent=2)
        return super().rewritten(primitive, operands, params)

    def recorded(self, equation: Equation, operands: Sequence[Array]) -> Array | None:
        """Called for each new equation. It may give another value to use for the result."""
        raise NotImplementedError

    def form(self, x: Array) -> Form | None:
        return self.forms.get(x.variable) if isinstance(x, Staged) else None

    def explain(self, operands: Sequence[Array], reason: str) -> None:
        for form in filter(None, map(self.form, operands)):
            for value in form if isinstance(form, Square) else [form]:
                for number in value.sources:
                    self.reasons.setdefault(number, reason)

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
        factor = self.as_factor(x, fine)
        is_zero = isinstance(factor.array, Literal) and not factor.array
        return Sum(fine, () if is_zero else ((factor,),))

    def track(self, equation: Equation, operands: Sequence[Array]) -> None:
        (result,), reason = equation.outputs, f"{equation.primitive} needs its elements"
        form: Form | None = None
        if is_candidate(equation) and (
            equation.primitive is scatter or not any(map(self.form, operands))
        ):
            number = len(self.sources)
            self.sources[number] = equation
            start: Any = self._scattered if equation.primitive is scatter else self._contracted
            if number not in self.refused and (
                value := start(result.shape, *operands, **equation.params)
            ):
                form = replace(value, sources=value.sources | {number})
        elif any(map(self.form, operands)):
            form = self._followed(equation, operands)
        if isinstance(form, Sum) and form.weight * tuning.FACTORED_GAIN > result.size:
            for number in form.sources:
                self.reasons.setdefault(number, "it is not much larger than its factors")
        elif form is not None:
            self.forms[result] = form
        else:
            self.explain(operands, reason)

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
        return base.plus(Sum(fine, ((hot, split(rows, places + parts[batch + 1 :], sizes)),)))

    def _followed(self, equation: Equation, operands: Sequence[Array]) -> Form | None:
        op, params, shape = equation.primitive, equation.params, equation.outputs[0].shape
        forms = [self.form(x) for x in operands]
        which = next(i for i, form in enumerate(forms) if form is not None)
        form, x = forms[which], operands[which]
        if isinstance(form, Square):
            return self._followed_square(equation, operands, form, which)
        assert form is not None
        if op is reshape:
            return form.refined(shape)
        if op is transpose:
            return form.transposed(x.shape, params["axes"])
        if op is negative:
            return form.scaled(multiply, Factor(like(x, -1), ()))
        if op is convert and params["dtype"] == float64:
            return form.each(
                lambda term: tuple(
                    [f if f.hot else f._replace(array=convert(f.array, **params)) for f in term]
                )
            )
        if op is integer_power and params["exponent"] == 2:
            return Square(form, form)
        if op is select and not self.form(operands[3 - which]):
            other, keep = (
                self.as_sum(operands[3 - which], form.fine),
                self.as_factor(operands[0], form.fine),
            )
            if other is None or other.terms:
                return None
            return form.masked(keep if which == 1 else keep._replace(array=~keep.array))
        if op is divide and which == 0 and not forms[1]:
            return form.scaled(divide, self.as_factor(operands[1], form.fine))
        if op not in (add, subtract, multiply, scale):
            return None
        fine = refinement(*[v.fine for v in forms if isinstance(v, Sum)])
        left, right = (self.as_sum(y, fine) if fine else None for y in operands)
        if left is None or right is None:
            return None
        if op is subtract:
            right = right.scaled(multiply, Factor(like(x, -1), ()))
        if op in (add, subtract):
            return right and left.plus(right)
        assert right is not None
        own = right if which else left
        own = replace(own, absorbs=True) if op is scale else own
        if not forms[1 - which]:
            scaled = own.scaled(multiply, self.as_factor(operands[1 - which], own.fine))
            if scaled and scaled.weight <= 2 * own.weight + math.prod(shape[:1]):
                return scaled
        return Square(own, left if which else right)

    def _followed_square(
        self, equation: Equation, operands: Sequence[Array], form: Square, which: int
    ) -> Form | None:
        op, shape = equation.primitive, equation.outputs[0].shape
        left: Sum | None
        if op is reshape:
            left = form.left.refined(shape)
            right = left if form.right is form.left else form.right.refined(shape)
            return left and right and Square(left, right)
        scales = op is multiply or (op is divide and which == 0)
        if not scales or self.form(operands[1 - which]):
            return None
        left = form.left.scaled(op, self.as_factor(operands[1 - which], form.left.fine))
        return Square(left, form.right) if left and left.weight <= 2 * form.left.weight else None
