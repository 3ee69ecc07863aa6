"""The pass itself: follow large contractions through a program, and replace their reductions.

Every equation is also written as it stands, and pruning removes those that were not needed
after all. If a contraction is needed in full anyway, the pass starts again and leaves it alone.
"""

import functools
import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from funtensor.compiler import tuning
from funtensor.compiler.factoring.pieces import Pieces, as_concatenation, distributed
from funtensor.compiler.factoring.reductions import (
    Operand,
    batch_labels,
    everywhere,
    is_accurate,
    is_one_product,
    reduced,
)
from funtensor.compiler.factoring.sums import Sum, groups, refinement
from funtensor.compiler.factoring.tracking import Square, Tracking, is_candidate
from funtensor.core.array import Array
from funtensor.core.errors import Source
from funtensor.core.ir import Equation, Program, Var
from funtensor.core.primitive import Params, Primitive
from funtensor.core.staging import Staged
from funtensor.core.types import ArrayType
from funtensor.primitives.contraction import contract, terms
from funtensor.primitives.control import mend
from funtensor.primitives.logic import isfinite
from funtensor.primitives.shapes import broadcast, reduce_sum, reshape, reshaped, transpose
from funtensor.primitives.slicing import concatenate, embed, take_slice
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


def factored(program: Program, choices: list[Choice], *given: Sequence[Array]) -> Program:
    """The program simplified and reordered. What was chosen is added to `choices`."""
    refused: dict[int, str] = {}
    while True:
        found: list[Choice] = []
        attempt = _Factoring(refused, found)
        result = attempt.simplified(program, *given)
        live = {var: e for e in result.equations for var in e.outputs}
        needed = {n for n, e in attempt.sources.items() if e.outputs[0] in live}
        for number in needed - refused.keys():
            refused[number] = attempt.reasons.get(
                number, "it is a result, or a loop or a branch takes it"
            )
        if not needed & attempt.replaced:
            break
    for number, equation in attempt.sources.items():
        if number in refused or number in attempt.replaced:
            reason = refused.get(number, "every use of it reduces it")
            choices.append(
                Choice(equation.outputs[0].type, equation.source, number not in refused, reason)
            )
    choices += found
    return result


class _Factoring(Tracking):
    def __init__(self, refused: dict[int, str], choices: list[Choice]) -> None:
        super().__init__(refused)
        self.choices = choices
        self.replaced: set[int] = set()  # the sources that some reduction no longer needs
        self.flags: dict[int, list[Array]] = {}  # by source: whether its norms were accurate
        self.concatenations: dict[Var, Pieces] = {}

    def inner(self, program: Program, *given: Sequence[Array]) -> Program:
        return factored(program, self.choices, *given)

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        is_padding = primitive is embed and len(operands) == 1 and operands[0].size > 0
        if is_padding and (padded := as_concatenation(operands[0], **params)) is not None:
            return padded
        for which, x in enumerate(operands):
            whole = self.concatenations.get(x.variable) if isinstance(x, Staged) else None
            if (
                whole
                and (found := distributed(primitive, operands, params, which, whole)) is not None
            ):
                return found
        return super().apply(primitive, operands, params)

    def recorded(self, equation: Equation, operands: Sequence[Array]) -> Array | None:
        if equation.primitive is concatenate and any(map(self._is_light, operands)):
            self.concatenations[equation.outputs[0]] = Pieces(operands, equation.params["axis"])
        elif equation.primitive in (reduce_sum, contract) and any(self.form(x) for x in operands):
            prepare: Any = self._summing if equation.primitive is reduce_sum else self._contracting
            problem = prepare(*operands, **equation.params)
            found = problem and self._reduction(equation, *problem)
            if isinstance(found, Array):
                return found
            self.explain(
                operands, found or "it is contracted in a way that its factors do not allow"
            )
        else:
            self.track(equation, operands)
        return None

    def _is_light(self, x: Array) -> bool:
        """Whether a piece of a concatenation takes far less room than its size."""
        whole = isinstance(x, Staged) and x.variable in self.concatenations
        repeated = x.size >= tuning.FACTORED_SIZE and self.made_by(x, broadcast) is not None
        return whole or repeated or self.form(x) is not None

    def _summing(self, x: Array, axes: Sequence[int]) -> tuple[list[Operand], list[Hashable]]:
        form = self.form(x)
        assert form is not None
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
        found = reduced(operands, {k: sizes[k] for k in kept}, result.dtype)
        building = sum(
            v.work + 2 * tuning.MEMORY_COST * math.prod(v.fine) for v in values if v.sources
        )
        if found is None or found.cost >= building + math.prod(sizes.values()):
            return "reducing its factors would take longer than computing it"
        sources = frozenset().union(*[value.sources for value in values])
        if len(values) == 2 and all(value.sources for value in values):
            for value, labels in operands:
                batch = batch_labels(value)
                shared = [
                    k
                    for k, label in enumerate(labels)
                    if label in kept and all(label in x.labels for x in operands)
                ]
                if not (set(shared) <= set(batch) or is_one_product(value)):
                    return "the squares of its elements could cancel, since it is a sum"
                flag = is_accurate(
                    value, [k for k in batch if labels[k] in kept or len(batch) == 1], result.dtype
                )
                if flag is None:
                    return "its accuracy could not be checked"
                for number in value.sources:
                    self.flags.setdefault(number, []).append(flag)
        # If a norm was taken from the array itself, all that follows must come from it too.
        flags = {
            id(self.atom(flag)): flag
            for number in sorted(sources)
            for flag in self.flags.get(number, ())
        }
        answer = reshaped(found.value, result.shape)
        if any(v.absorbs for v in values) or (flags and len(values) == 2):
            flags[0] = everywhere(isfinite(answer))
        self.replaced |= sources
        if not flags:
            return answer
        direct, inputs = self._direct(equation)
        return mend.bind(
            [functools.reduce(operator.and_, flags.values()), answer, *inputs], {"direct": direct}
        )[0]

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
