"""Moving contractions out of a scan, by stacking their operands and doing them once afterwards.

The gradient of a weight is added up a thin contraction at a time, or for stacked weights comes
out one large contraction at a time. A single one after the loop is quicker, and `factoring` can
see it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from funtensor.compiler import tuning
from funtensor.core.array import Array
from funtensor.core.ir import Atom, Equation, Program, Var
from funtensor.primitives.contraction import contract, spec_of, terms
from funtensor.primitives.elementwise import add
from funtensor.primitives.indexing import scatter
from funtensor.primitives.rules import shifted
from funtensor.primitives.shapes import moved, reduce_sum


def stacked_operands(equation: Equation) -> Sequence[Atom]:
    return equation.inputs[1:] if equation.primitive is scatter else equation.inputs


def deferrable(body: Program, consts: int, carries: int) -> dict[int, list[Equation]]:
    """The outputs that are only a sum of contractions and scatters, on top of a carry if any."""
    atoms = [*[x for e in body.equations for x in e.inputs], *body.outputs]
    uses = Counter(x for x in atoms if isinstance(x, Var))
    single = {e.outputs[0]: e for e in body.equations if e.outputs and uses[e.outputs[0]] == 1}
    rows = set(body.inputs[consts + carries :])
    row_size, found = sum(x.size for x in rows), {}
    sums: dict[int, list[Equation]] = {}
    for k, output in enumerate(body.outputs):
        parts: list[Equation] = []
        others: list[Atom] = []
        pending = [output]
        while pending:
            made = single.get(atom) if isinstance(atom := pending.pop(), Var) else None
            if made is None or atom.shape != output.shape:
                others.append(atom)
            elif made.primitive is add:
                pending += made.inputs
            elif made.primitive is contract or (made.primitive is reduce_sum and k < carries):
                parts.append(made)
            elif (
                made.primitive is scatter
                and made.params["combine"] == "add"
                and made.params["batch"]
            ):
                parts.append(made)
                pending.append(made.inputs[0])
            else:
                others.append(atom)
        operands = [x for part in parts for x in stacked_operands(part)]
        kept = sum(x.size for x in operands if isinstance(x, Var) and x not in rows)
        if k < carries:  # the loop's memory must not grow much beyond what it already reads
            old = body.inputs[consts + k]
            pays = len(others) == 1 and others[0] is old and uses[old] == 1
            pays = pays and kept <= min(2 * row_size, output.size)
        else:
            pays = not others and kept * tuning.FACTORED_GAIN <= output.size
        if parts and all(part.primitive is reduce_sum for part in parts):
            if len(others) == 1 and others[0] is old and uses[old] == 1:
                sums[k] = parts
        elif parts and pays and output.size > tuning.TINY_REDUCTION:
            found[k] = parts
    # A bias's gradient sums what is being kept anyway. Left inside, it would tie the rows together.
    kept_anyway = {id(x) for parts in found.values() for e in parts for x in stacked_operands(e)}
    return found | {
        k: parts for k, parts in sums.items() if all(id(e.inputs[0]) in kept_anyway for e in parts)
    }


def completed(start: Array | None, parts: Sequence[Equation], stacks: Iterator[Array]) -> Array:
    """A carry's last value from its first, or with no `start` the stack of a y."""
    total = start
    for part in parts:
        operands = [next(stacks) for _ in stacked_operands(part)]
        if part.primitive is scatter:
            assert total is not None
            turns_inside = [moved(x, 0, part.params["batch"]) for x in operands]
            total = scatter(total, *turns_inside, **part.params | {"unique": False})
        elif part.primitive is reduce_sum:
            assert total is not None
            total = add(total, reduce_sum(*operands, axes=(0, *shifted(part.params["axes"]))))
        else:
            left, right, result = terms(part.params["spec"])
            spec = spec_of("#" + left, "#" + right, "#" * (start is None) + result)
            product = contract(*operands, spec=spec)
            total = product if total is None else add(total, product)
    assert total is not None
    return total
