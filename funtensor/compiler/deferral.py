"""Moving contractions out of a scan or a checkpoint, to do them once afterwards.

The gradient of a weight is added up a thin contraction at a time, or for stacked weights comes
out one large contraction at a time. A single one after the loop is quicker, and `factoring` can
see it. So the body gives out the contraction's operands instead, and the loop stacks those.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from funtensor.compiler import tuning
from funtensor.core.array import Array
from funtensor.core.concrete import literal
from funtensor.core.ir import Atom, Equation, Program, Var
from funtensor.core.primitive import Primitive
from funtensor.primitives.arithmetic import divide, multiply, negative, subtract
from funtensor.primitives.contraction import contract, spec_of, terms
from funtensor.primitives.elementwise import add, like
from funtensor.primitives.indexing import scatter
from funtensor.primitives.rules import shifted
from funtensor.primitives.shapes import broadcast, moved, reduce_sum, reshape, transpose
from funtensor.primitives.slicing import concatenate, embed

_LINEAR = (add, subtract, negative, broadcast, reshape, transpose, concatenate, embed)


class Tail(NamedTuple):
    """The last equations on the way to one output of a body: contractions, and linear steps."""

    equations: Sequence[Equation]
    inputs: Sequence[Var]  # what the body must give out for them
    output: Var
    carry: Var | None  # what the output is added to

    def has(self, *primitives: Primitive) -> bool:
        return any(equation.primitive in primitives for equation in self.equations)

    def completed(self, given: Iterator[Array], start: Array | None = None) -> Array:
        """The output from the next of the `given` values, one for each input.

        If those are stacks, so is the result; or with a carry's `start`, it is the last value.
        """
        values = dict(zip(self.inputs, given))
        if start is not None:
            return self._summed(values, start)
        for equation in self.equations:
            operands = [values[x] if isinstance(x, Var) else x for x in equation.inputs]
            mapped = [value.ndim > x.ndim for value, x in zip(operands, equation.inputs)]
            primitive: Any = equation.primitive
            values[equation.outputs[0]] = (
                primitive.batch(operands, mapped, **equation.params)
                if any(mapped)
                else primitive(*operands, **equation.params)
            )
        return values[self.output]

    def _summed(self, stacks: dict[Var, Array], start: Array) -> Array:
        """Each step is linear, so the sum of its results is its result for the sums."""
        sums = {self.carry: start}

        def summed(x: Atom) -> Array:
            if not isinstance(x, Var):
                return multiply(x, like(x, len(stacks[self.inputs[0]])))
            return sums[x] if x in sums else reduce_sum(stacks[x], axes=(0,))

        for equation in self.equations:
            primitive, params = equation.primitive, equation.params
            operands: list[Any] = [
                summed(x) if linear else stacks[x] if isinstance(x, Var) else x
                for x, linear in zip(equation.inputs, _linear_operands(equation) or ())
            ]
            if primitive is contract:
                left, right, result = terms(params["spec"])
                params = {"spec": spec_of("#" + left, "#" + right, result)}
            elif primitive is reduce_sum:
                params = {"axes": (0, *shifted(params["axes"]))}
            elif primitive is scatter:
                operands[1:] = [moved(x, 0, params["batch"]) for x in operands[1:]]
                params = params | {"unique": False}
            (sums[equation.outputs[0]],) = primitive.bind(operands, params)
        return sums[self.output]


def _linear_operands(equation: Equation) -> list[bool] | None:
    """Which operands a tail may go on through. None if the equation cannot be in a tail."""
    primitive, varies = equation.primitive, [isinstance(x, Var) for x in equation.inputs]
    if primitive in _LINEAR:
        return [True] * len(varies)
    if (primitive is multiply and not all(varies)) or (primitive is divide and not varies[1]):
        return varies
    if primitive in (contract, reduce_sum) and all(varies):
        return [False] * len(varies)
    if primitive is scatter and equation.params["combine"] == "add" and equation.params["batch"]:
        return [True] + [False] * (len(varies) - 1)
    return None


def _tails(body: Program, carried: Sequence[Var]) -> Iterator[tuple[int, Tail]]:
    """The outputs that have a tail, by their place."""
    atoms = [*[x for e in body.equations for x in e.inputs], *body.outputs]
    uses = Counter(x for x in atoms if isinstance(x, Var))
    movable = {
        e.outputs[0]: number
        for number, e in enumerate(body.equations)
        if _linear_operands(e) and (uses[e.outputs[0]] == 1 or e.primitive is broadcast)
    }
    for k, output in enumerate(body.outputs):
        if not isinstance(output, Var) or not output.size:
            continue
        old, carry = carried[k] if k < len(carried) else None, None
        numbers, inputs = set[int](), dict[Var, None]()
        # Each variable, whether the tail may go on through it, and whether it is simply added.
        pending = [(output, True, True)]
        while pending:
            var, linear, added = pending.pop()
            if var is old and added and uses[var] == 1:
                carry = var
            elif linear and var in movable:
                numbers.add(movable[var])
                made = body.equations[movable[var]]
                added = added and made.primitive in (add, scatter)
                operands = zip(made.inputs, _linear_operands(made) or ())
                pending += [(x, on, on and added) for x, on in operands if isinstance(x, Var)]
            else:
                inputs[var] = None
        equations = [body.equations[number] for number in sorted(numbers)]
        if carry is old and not any(e.outputs[0] in inputs for e in equations):
            yield k, Tail(equations, list(inputs), output, carry)


def deferrable(
    body: Program, carried: Sequence[Var] = (), rows: Sequence[Var] = ()
) -> dict[int, Tail]:
    """The tails that are worth moving out of a body with these carries and these rows of xs."""
    free, row_size, found = set(rows), sum(x.size for x in rows), {}
    tails = dict(_tails(body, carried))
    for k, tail in tails.items():
        kept = sum(x.size for x in tail.inputs if x not in free)
        if tail.carry is None:
            pays = kept * tuning.FACTORED_GAIN <= tail.output.size
        else:  # the loop's memory must not grow much beyond what it already reads
            pays = kept <= min(2 * row_size, tail.output.size)
        if pays and tail.has(contract, scatter) and tail.output.size > tuning.TINY_REDUCTION:
            found[k] = tail
    # A bias's gradient sums what is being kept anyway. Left inside, it would tie the rows together.
    kept_anyway = {x for tail in found.values() for x in tail.inputs}
    return found | {
        k: tail
        for k, tail in tails.items()
        if tail.carry and tail.has(reduce_sum) and kept_anyway.issuperset(tail.inputs)
    }


def without_tails(body: Program, tails: dict[int, Tail]) -> Program:
    """The body with the inputs of the tails as further outputs, and stand-ins for theirs."""
    outputs = list(body.outputs)
    for k, tail in tails.items():
        outputs[k] = tail.carry or literal(0, tail.output.dtype)
        outputs += tail.inputs
    return body.rewired(outputs=outputs)


def with_tails(results: Sequence[Array], tails: dict[int, Tail]) -> list[Array]:
    """What the body would have given, from what it gave without its tails."""
    count = len(results) - sum(len(tail.inputs) for tail in tails.values())
    outputs, given = list(results[:count]), iter(results[count:])
    for k, tail in tails.items():
        outputs[k] = tail.completed(given, None if tail.carry is None else outputs[k])
    return outputs
