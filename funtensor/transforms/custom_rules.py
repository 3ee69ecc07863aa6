"""The rules of `custom`, which keep a user's derivative with its function under transforms."""

from collections.abc import Callable, Sequence
from typing import Any

from funtensor.core.array import Array
from funtensor.core.ir import Program
from funtensor.core.masks import Mask, chosen, cut, merged, present
from funtensor.primitives.control import custom
from funtensor.primitives.elementwise import masked
from funtensor.primitives.rules import Tangent, batch_size
from funtensor.transforms.adjoint import Pullback, adjoint
from funtensor.transforms.batching import map_examples
from funtensor.transforms.guards import Guard, guarded
from funtensor.transforms.programs import batch_program, mapped_as

Derivative = Callable[[Sequence[Array], Sequence[Tangent]], tuple[list[Array], list[Tangent]]]


def _batch(operands: Sequence[Array], mapped: Mask, body: Program, rule: Derivative) -> list[Array]:
    size, count = batch_size(operands, mapped), len(body.outputs)

    def batched_rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> Any:
        given, nonzero = present(tangents), list[bool]()

        def one(*values: Array) -> list[Any]:
            results, found = rule(values[: len(given)], merged(given, values[len(given) :]))
            nonzero.extend(present(found))
            return [*results, *chosen(found, nonzero)]

        values: list[Any] = [*primals, *chosen(tangents, given)]
        outputs, has_batch = map_examples(one, values, (*mapped, *chosen(mapped, given)), size)
        results, found = cut(mapped_as(outputs, has_batch, [True] * len(outputs), size), count)
        return results, merged(nonzero, found)

    batched = batch_program(body, size, mapped, (True,) * count)[0]
    return custom.bind(operands, {"body": batched, "rule": batched_rule})


def _guard(*operands: Array, body: Program, rule: Derivative) -> list[Array]:
    def guarded_rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> Any:
        # Transposed, this drops whatever the rule makes of an inactive example.
        tangents = [None if t is None else masked(primals[0], t) for t in tangents[1:]]
        with Guard(primals[0]):
            return rule(primals[1:], tangents)

    return custom.bind(operands, {"body": guarded(body), "rule": guarded_rule})


def _guard_adjoint(*operands: Array, residuals: int, **params: Any) -> list[Array]:
    def for_active(rule: Pullback) -> Pullback:
        def run(kept: Sequence[Array], derivatives: Sequence[Array]) -> Sequence[Tangent]:
            with Guard(kept[0]):
                return rule(kept[1:], derivatives)

        return run

    rules = {name: for_active(params[name]) for name in ("pullback", "pushforward") if params[name]}
    return adjoint.bind(operands, params | rules | {"residuals": residuals + 1})


custom.jvp = lambda primals, tangents, body, rule: rule(primals, tangents)
custom.batch, custom.guard = _batch, _guard
adjoint.guard = _guard_adjoint
custom.split = lambda tape, operands, body, rule: body(*operands)
