"""The pass itself: follow large contractions through a program, and replace their reductions.

Every equation is also written as it stands, and pruning removes those that were not needed
after all. If a contraction is needed in full anyway, the pass starts again and leaves it alone.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from funtensor.compiler import tuning
from funtensor.compiler.factoring.accuracy import (
    all_of,
    balanced,
    batch_labels,
    is_accurate,
    is_one_product,
)
from funtensor.compiler.factoring.pieces import Pieces, distributed, embedded, rebroadcast, updated
from funtensor.compiler.factoring.reductions import Operand, is_square, reduced
from funtensor.compiler.factoring.sums import Sum, groups, refinement
from funtensor.compiler.factoring.tracking import Square, Tracking, is_candidate, is_large
from funtensor.core.array import Array
from funtensor.core.dtypes import DType
from funtensor.core.errors import Source
from funtensor.core.ir import Equation, Program, Var
from funtensor.core.primitive import Params, Primitive
from funtensor.core.staging import Staged
from funtensor.core.types import ArrayType
from funtensor.primitives.arithmetic import absolute, integer_power, multiply
from funtensor.primitives.contraction import contract, terms
from funtensor.primitives.control import mend
from funtensor.primitives.logic import isfinite
from funtensor.primitives.shapes import broadcast, reduce_sum, reshape, reshaped, transpose
from funtensor.primitives.slicing import concatenate, embed, take_slice, update_slice
from funtensor.primitives.windows import unfold

_VIEWS = (broadcast, reshape, transpose, take_slice, unfold)


class Choice(NamedTuple):
    """What became of one large batched contraction or scatter, and why."""

    type: ArrayType
    source: Source | None
    factored: bool
    reason: str

    def __str__(self) -> str:
        verdict = "factored" if self.factored else "computed"
        return f"{self.type} from {self.source}: {verdict}, since {self.reason}"


def has_candidates(program: Program) -> bool:
    return any(is_candidate(e) or any(map(has_candidates, e.programs())) for e in program.equations)


def factored(program: Program, choices: list[Choice]) -> Program:
    """The program simplified and reordered. What was chosen is added to `choices`."""
    made: dict[Var, Choice] = {}
    result = _factored(program, made)
    live = set(_variables(result))  # a contraction that left its loop was judged again outside
    choices += [choice for var, choice in made.items() if choice.factored or var in live]
    return result


def _variables(program: Program) -> Iterator[Var]:
    for equation in program.equations:
        yield from equation.outputs
        for inner in equation.programs() if equation.primitive is not mend else ():
            yield from _variables(inner)


def _factored(program: Program, choices: dict[Var, Choice], *given: Sequence[Array]) -> Program:
    refused: dict[int, str] = {}
    while True:
        found: dict[Var, Choice] = {}
        attempt = _Factoring(refused, found)
        result = attempt.simplified(program, *given)
        live = {var for e in result.equations for var in e.outputs}
        needed = {n for n, e in attempt.sources.items() if e.outputs[0] in live}
        for number in needed - refused.keys():
            reasons = (reason for var, reason in attempt.reasons[number] if var in live)
            refused[number] = next(reasons, "it is a result, or a loop or a branch takes it")
        if not needed & attempt.replaced:
            break
    for number, equation in attempt.sources.items():
        if is_candidate(equation) and (number in refused or number in attempt.replaced):
            (var,), reason = equation.outputs, refused.get(number, "every use of it reduces it")
            choices[var] = Choice(var.type, equation.source, number not in refused, reason)
    choices |= found
    return result


class _Factoring(Tracking):
    def __init__(self, refused: dict[int, str], choices: dict[Var, Choice]) -> None:
        super().__init__(refused)
        self.choices = choices
        self.replaced: set[int] = set()  # the sources that some reduction no longer needs
        self.concatenations: dict[Var, Pieces] = {}
        # Two steps that have no factored form, but that the next one may not need.
        self.absolutes: dict[Var, Array] = {}
        self.partial_sums: dict[Var, tuple[Array, Sequence[int]]] = {}

    def inner(self, program: Program, *given: Sequence[Array]) -> Program:
        return _factored(program, self.choices, *given)

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        if self.is_rewriting:
            return super().apply(primitive, operands, params)
        found = self._skipping(primitive, operands, params)
        found = self._in_pieces(primitive, operands, params) if found is None else found
        found = super().apply(primitive, operands, params) if found is None else found
        if primitive in (absolute, reduce_sum) and self._is_light(x := operands[0]):
            if not isinstance(found, Staged) or found.variable is x.variable:
                return found
            if primitive is reduce_sum:
                self.partial_sums[found.variable] = x, params["axes"]
            elif x.type.kind == "f":
                self.absolutes[found.variable] = x
        return found

    def _skipping(self, op: Primitive, operands: Sequence[Array], params: Params) -> Array | None:
        """The square of an absolute value, or a sum of sums or of a reshape, from the original."""
        if not (operands and isinstance(operands[0], Staged)):
            return None
        var = operands[0].variable
        if op is reduce_sum and var in self.partial_sums:
            x, first = self.partial_sums[var]
            left = [axis for axis in range(x.ndim) if axis not in first]
            return reduce_sum(x, axes=tuple(sorted([*first, *[left[k] for k in params["axes"]]])))
        if op is reduce_sum and (made := self.made_by(operands[0], reshape)):
            (x,), shape, kept = made[0], var.shape, var.ndim - len(params["axes"])
            is_trailing = min(params["axes"], default=0) == kept and x.shape[:kept] == shape[:kept]
            if is_trailing and isinstance(x, Staged) and x.variable in self.concatenations:
                return reduce_sum(x, axes=tuple(range(kept, x.ndim)))
        squares = op is integer_power and params["exponent"] == 2
        squares = squares or (op is multiply and self.atom(operands[1]) is var)
        if squares and var in self.absolutes:
            return integer_power(self.absolutes[var], exponent=2)
        return None

    def _in_pieces(self, op: Primitive, operands: Sequence[Array], params: Params) -> Array | None:
        if op is embed:
            size, filled = math.prod(params["shape"]), sum(x.size for x in operands)
            is_sparse = size >= max(tuning.FACTORED_SIZE, filled * tuning.FACTORED_GAIN)
            is_light = is_sparse or any(map(self._is_light, operands))
            return embedded(*operands, **params) if is_light else None
        if op is update_slice:
            is_light = any(map(self._is_light, operands))
            return updated(operands[0], operands[1], **params) if is_light else None
        if op in (reshape, transpose) and self._is_light(x := operands[0]):
            made = self.made_by(x, broadcast)
            if made:
                return rebroadcast(op, made[0][0], made[1]["axes"], x.shape, params)
        for which, x in enumerate(operands):
            whole = self.concatenations.get(x.variable) if isinstance(x, Staged) else None
            if whole and (found := distributed(op, operands, params, which, whole)) is not None:
                return found
        return None

    def recorded(self, equation: Equation, operands: Sequence[Array]) -> Array | None:
        op, (result,) = equation.primitive, equation.outputs
        if op is concatenate and any(map(self._is_light, operands)):
            self.concatenations[result] = Pieces(operands, equation.params["axis"])
        grows = result.size > sum(x.size for x in operands)
        if op not in (reduce_sum, contract) or grows or not any(map(self._is_light, operands)):
            form = self.track(equation, operands)
            is_small = result not in self.forms or not is_large(result)
            if op is take_slice and isinstance(form, Sum) and is_small:
                # A part too small to keep as factors is computed without the rest.
                sizes: Any = dict(enumerate(form.fine))
                part = reduced([Operand(form, list(sizes))], sizes, result.dtype)
                return part and self._replacing(equation, part.value, [form], form.absorbs)
            return None
        prepare: Any = self._summing if op is reduce_sum else self._contracting
        problem = prepare(*operands, **equation.params)
        found = problem and self._reduction(equation, *problem)
        if isinstance(found, Array):
            return found
        reason = found or "it is contracted in a way that its factors do not allow"
        self.explain(result, [self.form(x) for x in operands], reason)
        return None

    def _is_light(self, x: Array) -> bool:
        """Whether it takes far less room than its size."""
        if not isinstance(x, Staged):
            return False
        repeated = is_large(x.variable) and self.made_by(x, broadcast) is not None
        return repeated or x.variable in self.concatenations or x.variable in self.forms

    def _summing(
        self, x: Array, axes: Sequence[int]
    ) -> tuple[list[Operand], list[Hashable]] | None:
        form = self.form(x)
        if form is None:
            return None
        values = list(form) if isinstance(form, Square) else [form]
        parts = groups(x.shape, values[0].fine)
        kept: list[Hashable] = [
            k for axis, part in enumerate(parts) if axis not in axes for k in part
        ]
        return [Operand(value, range(len(value.fine))) for value in values], kept

    def _contracting(
        self, x: Array, y: Array, spec: str
    ) -> tuple[list[Operand], list[Hashable]] | None:
        left, right, result = terms(spec)
        forms = [self.form(x), self.form(y)]
        if any(isinstance(form, Square) for form in forms):
            return None
        splits: dict[str, Any] = {}  # how each letter's axis is divided
        for array, term, form in zip((x, y), (left, right), forms):
            fine = form.fine if isinstance(form, Sum) else refinement(array.shape) or ()
            for letter, part in zip(term, groups(array.shape, fine)):
                own = tuple([fine[k] for k in part])
                splits[letter] = refinement(splits.get(letter) or own, own)
                if splits[letter] is None:
                    return None

        def labels(term: str) -> list[Hashable]:
            return [(letter, k) for letter in term for k in range(len(splits[letter]))]

        values = [
            self.as_sum(a, tuple([n for k in t for n in splits[k]]))
            for a, t in ((x, left), (y, right))
        ]
        if values[0] is None or values[1] is None:
            return None
        if forms[0] is forms[1] and values[0].fine == values[1].fine:
            values[1] = values[0]
        return [
            Operand(value, labels(term)) for value, term in zip(values, (left, right)) if value
        ], labels(result)

    def _reduction(
        self, equation: Equation, operands: list[Operand], kept: list[Hashable]
    ) -> Array | str:
        """The result of the equation from the factors, or the reason why not."""
        (result,), values = equation.outputs, [x.value for x in operands]
        sizes = {k: n for x in operands for k, n in zip(x.labels, x.value.fine)}
        is_quadratic = len(values) == 2 and all(value.sources for value in values)
        factors = operands
        if is_quadratic:
            scaled = {id(value): balanced(value) for value in values}
            factors = [Operand(scaled[id(value)], labels) for value, labels in operands]
        found = reduced(factors, {k: sizes[k] for k in kept}, result.dtype)
        unbuilt = [v for v in values if v.weight < math.prod(v.fine)]
        building = sum(v.work + 2 * tuning.MEMORY_COST * math.prod(v.fine) for v in unbuilt)
        if found is None or found.cost >= building + math.prod(sizes.values()):
            return "reducing its factors would take longer than computing it"
        if is_quadratic and (problem := self._guard(operands, kept, result.dtype)):
            return problem
        answer = abs(found.value) if is_square(operands) else found.value  # underflow can pass 0
        must_be_finite = is_quadratic or any(value.absorbs for value in values)
        return self._replacing(equation, answer, values, must_be_finite)

    def _replacing(
        self, equation: Equation, answer: Array, values: Sequence[Sum], must_be_finite: bool
    ) -> Array:
        """The answer from the factors, with the equation as written to fall back on."""
        answer = reshaped(answer, equation.outputs[0].shape)
        sources = frozenset().union(*[value.sources for value in values])
        self.replaced |= sources
        # If a norm was taken from the array itself, all that follows must come from it too.
        flags = {id(self.atom(x)): x for number in sorted(sources) for x in self.flags[number]}
        checks = [*flags.values()]
        if must_be_finite:
            checks.append(isfinite(answer))
        if not checks:
            return answer
        direct, inputs = self._direct(equation)
        return mend.bind([all_of(checks), answer, *inputs], {"direct": direct})[0]

    def _guard(self, operands: list[Operand], kept: list[Hashable], dtype: DType) -> str | None:
        """Flag the sources of a product of two sums, or give the reason why that cannot be done."""
        flags = []
        for value, labels in operands:
            batch, own = batch_labels(value), [k for k, label in enumerate(labels) if label in kept]
            paired = [k for k in own if all(labels[k] in x.labels for x in operands)]
            if not (set(paired) <= set(batch) or is_one_product(value)):
                return "the squares of its elements could cancel, since it is a sum"
            flag = is_accurate(value, [k for k in own if k in batch], dtype)
            if flag is None:
                return "its accuracy could not be checked"
            flags += [(number, flag) for number in value.sources]
        for number, flag in flags:
            self.flags[number].append(flag)
        return None

    def _direct(self, equation: Equation) -> tuple[Program, list[Array]]:
        """The equation and those that make its large operands, as they were written."""
        needed, inputs, pending = {id(equation): equation}, dict[Var, None](), [equation]
        while pending:
            for atom in pending.pop().inputs:
                made = self.definitions.get(atom) if isinstance(atom, Var) else None
                if made is not None and (atom in self.forms or made.primitive in _VIEWS):
                    pending += [made] * (id(made) not in needed)
                    needed[id(made)] = made
                elif isinstance(atom, Var):
                    inputs[atom] = None
        equations = sorted(needed.values(), key=lambda e: self.order[e.outputs[0]])
        return Program(list(inputs), equations, equation.outputs), [
            Staged(self, var) for var in inputs
        ]
