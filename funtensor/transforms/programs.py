"""The transforms applied to whole programs, for the rules of primitives that hold one.

A mask says which inputs or outputs have a tangent, a batch axis, or a place on the tape. Each
function takes the inputs' mask and reports the outputs'; `force` adds to it, which is how the
branches of a `cond`, or the two ends of a loop body, are made to agree.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from funtensor.core.array import Array
from funtensor.core.ir import Atom, Equation, Program, Var, cached_by_program, prune
from funtensor.core.masks import Mask, chosen, cut, either, merged, present, rejected
from funtensor.core.staging import Staged, Staging, stage
from funtensor.core.types import ArrayType
from funtensor.primitives.constants import with_constants
from funtensor.primitives.shapes import broadcast, or_zeros, reshape, transpose
from funtensor.transforms.batching import Shared, map_examples, repeated
from funtensor.transforms.boundary import Flat
from funtensor.transforms.forward import push_forward
from funtensor.transforms.gates import gate
from funtensor.transforms.tape import Tape, transposed_function

_VIEWS = (broadcast, reshape, transpose)


def _is_view(equation: Equation) -> bool:
    return equation.primitive in _VIEWS or (
        equation.primitive is gate and len(equation.inputs) == 2
    )


def traced(function: Flat, types: Sequence[ArrayType]) -> Program:
    """The program of a function that is derived from other programs.

    A user's rule may bring in arrays of its own. There is no operand for them to arrive by, so
    the program gets equations that produce them.
    """
    program, captured = stage(function, types, "a transform of traced code")
    return prune(with_constants(program, captured))


@cached_by_program
def jvp_program(program: Program, nonzero: Mask, force: Mask | None = None) -> tuple[Program, Mask]:
    """`(*inputs, *tangents) -> (*outputs, *tangents)`, without the tangents that are zero."""
    found: list[Mask] = []

    def joint(*values: Array) -> list[Array]:
        primals, given = cut(values, len(nonzero))
        results, tangents = push_forward(program, primals, merged(nonzero, given))
        found.append(present(tangents) if force is None else either(present(tangents), force))
        wanted = chosen(zip(tangents, results), found[0])
        return [*results, *[or_zeros(tangent, x.type) for tangent, x in wanted]]

    types = program.input_types
    return traced(joint, types + chosen(types, nonzero)), found[0]


class Split(NamedTuple):
    """A program as the part that can run now and the part that waits for unknown inputs."""

    known: Program  # (*known inputs) -> (*known outputs, *computed residuals)
    linear: Program  # (*residuals, *unknown inputs) -> (*unknown outputs)
    unknown: Mask  # over the outputs
    forwarded: Sequence[int | None]  # for each residual, the known input that it is, if any

    def residuals(self, inputs: Sequence[Any], computed: Sequence[Any]) -> list[Any]:
        rest = iter(computed)
        return [next(rest) if i is None else inputs[i] for i in self.forwarded]


@cached_by_program
def split_program(program: Program, unknown: Mask, force: Mask | None = None) -> Split:
    parts: list[Any] = []

    def known(*values: Array) -> list[Array]:
        with Tape("linearization") as tape:
            tracers = [tape.fresh(t) for t in chosen(program.input_types, unknown)]
            results = program(*merged(unknown, tracers, values))
        on_tape = tuple(map(tape.owns, results))
        mask = on_tape if force is None else either(on_tape, force)
        outputs = [tape.atom(x) for x in chosen(results, mask)]
        needed = prune(Program([], tape.equations, outputs)).equations
        staging = tape.parent
        assert isinstance(staging, Staging)
        views = {e.outputs[0]: e for e in staging.equations if _is_view(e)}
        residuals: dict[Var, Var] = {}  # from the known program's variable to the linear one's
        remade: dict[Var, Equation] = {}

        def kept(atom: Atom) -> Atom:
            """A view is made again from its source, which is smaller or is kept anyway."""
            if not isinstance(atom, Var):
                return atom
            if atom not in views:
                return residuals.setdefault(atom, Var(atom.type))
            if atom not in remade:
                sources = [kept(x) for x in views[atom].inputs]
                remade[atom] = views[atom]._replace(inputs=sources, outputs=[Var(atom.type)])
            return remade[atom].outputs[0]

        def closed(atom: Atom) -> Atom:
            return atom if isinstance(atom, Var) else kept(staging.atom(atom))

        equations = [e._replace(inputs=[closed(x) for x in e.inputs]) for e in needed]
        outputs = [closed(x) for x in outputs]
        inputs = [*residuals.values(), *[x.variable for x in tracers]]
        places = {staging.atom(x): i for i, x in enumerate(values)}
        linear = Program(inputs, [*remade.values(), *equations], outputs)
        parts.extend([linear, mask, [places.get(var) for var in residuals]])
        computed = [Staged(staging, var) for var in residuals if var not in places]
        return rejected(results, mask) + computed

    return Split(traced(known, rejected(program.input_types, unknown)), *parts)


@cached_by_program
def transpose_program(
    program: Program, linear: Mask, nonzero: Mask, force: Mask | None = None
) -> tuple[Program, Mask]:
    """`(*other inputs, *cotangents) -> (*cotangents of the linear inputs)`, without zeros."""
    found: list[Mask] = []
    types = chosen(program.input_types, linear)

    def backward(*values: Array) -> list[Array]:
        others, given = cut(values, linear.count(False))
        pull = transposed_function(lambda *xs: program(*merged(linear, xs, others)), types)[1]
        cotangents = pull(merged(nonzero, given))
        found.append(present(cotangents) if force is None else either(present(cotangents), force))
        return [or_zeros(ct, t) for ct, t in chosen(zip(cotangents, types), found[0])]

    inputs = rejected(program.input_types, linear) + chosen(program.output_types, nonzero)
    return traced(backward, inputs), found[0]


@cached_by_program
def passing_on(program: Program, inputs: Mask) -> Program:
    """With some inputs as its first outputs. Their cotangents then start the transpose's sums."""
    return program.rewired(outputs=[*chosen(program.inputs, inputs), *program.outputs])


@cached_by_program
def batch_program(
    program: Program, size: int, mapped: Mask, force: Mask | None = None
) -> tuple[Program, Mask]:
    """The program for `size` examples at once."""
    found: list[Mask] = []

    def batched(*values: Array) -> list[Array]:
        results, has_batch = map_examples(program, values, mapped, size)
        found.append(has_batch if force is None else either(has_batch, force))
        return mapped_as(results, has_batch, found[0], size)

    types = program.input_types
    batched_types = [t.with_shape((size, *t.shape)) if m else t for t, m in zip(types, mapped)]
    return traced(batched, batched_types), found[0]


@cached_by_program
def without_effects(program: Program) -> Program:
    """For running a program a second time. An effect whose results are used has to stay."""

    def silenced(value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Program):
            return tuple(map(without_effects, value))
        return without_effects(value) if isinstance(value, Program) else value

    needed = {atom for atom in program.outputs if isinstance(atom, Var)}
    kept = []
    for e in reversed(program.equations):
        if not needed.isdisjoint(e.outputs):
            params = {k: silenced(v) for k, v in e.params.items()} if e.effectful else e.params
            kept.append(e._replace(params=params))
            needed.update(atom for atom in e.inputs if isinstance(atom, Var))
    return Program(program.inputs, kept[::-1], program.outputs)


def unused(types: Sequence[ArrayType]) -> list[Var]:
    """Inputs that a program must take to match another, and ignores."""
    return [Var(t) for t in types]


def unmapped(results: Sequence[Array], has_batch: Sequence[bool]) -> list[Any]:
    """Results as a batching rule returns them."""
    return [x if mine else Shared(x) for x, mine in zip(results, has_batch, strict=True)]


def mapped_as(
    values: Sequence[Array], have: Sequence[bool], want: Sequence[bool], size: int
) -> list[Array]:
    """The values, repeated where they should have a batch axis and do not."""
    return [repeated(x, size) if w and not h else x for x, h, w in zip(values, have, want)]
