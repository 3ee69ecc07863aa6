"""Operations across a named axis: the examples of a vmap, or the ranks of a job.

A name stands for an array: the index of the example. Each collective takes that as an operand,
so the vmap that it belongs to is simply the one for which that operand is mapped, and loops and
jitted functions capture it like any other value. A vmap replaces its own collectives with plain
array operations. Those over ranks are left, and running one exchanges messages.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.errors import located
from funtensor.core.ir import Program
from funtensor.core.masks import Mask, chosen, merged, present, rejected
from funtensor.core.primitive import Builtin, Rule
from funtensor.primitives.checks import ensure
from funtensor.primitives.indexing import gather
from funtensor.primitives.reductions import reduce_max, reduce_min
from funtensor.primitives.rules import Tangent
from funtensor.primitives.shapes import all_mapped, moved, reduce_sum
from funtensor.transforms.batching import Shared
from funtensor.transforms.tape import Tape

Paths = Sequence[str]  # where each value stands in the user's tree


class Ranks(Protocol):
    """Processes that each hold one example of an axis. The results are new arrays."""

    def psum(self, values: Sequence[NDArray], call: str, paths: Paths) -> list[NDArray]: ...

    def all_gather(self, values: Sequence[NDArray], call: str, paths: Paths) -> list[NDArray]: ...


class NamedAxis(NamedTuple):
    name: Hashable
    size: int
    position: Array
    ranks: Ranks | None = None


bound_axes: ContextVar[tuple[NamedAxis, ...]] = ContextVar("bound_axes", default=())
# Outside every vmap. One is added when the process joins a job and never removed, so no trace
# that jit has kept can go stale.
rank_axes: list[NamedAxis] = []


@contextmanager
def binding(axis: NamedAxis) -> Iterator[None]:
    token = bound_axes.set((axis, *bound_axes.get()))
    try:
        yield
    finally:
        bound_axes.reset(token)


def named_axis(name: Hashable) -> NamedAxis:
    """The innermost axis of that name."""
    axes = *bound_axes.get(), *rank_axes
    for axis in axes:
        if axis.name == name:
            return axis
    raise located(
        NameError,
        f"neither distributed.init nor a vmap around this has axis_name={name!r}; "
        f"the names are {[axis.name for axis in axes]}",
    )


class Collective(Builtin):
    """`(position, *values, size, ranks, call, paths) -> results`: one linear map of each value.

    It takes many at once so that ranks can send them together. It is an effect because every
    rank must run it, in the same order, whatever that rank does with the results. `call` names
    what the user asked for; the ranks compare that and the `paths` before they send.
    """

    on_host = True

    def __init__(self, name: str, stacks: bool, transpose: Rule) -> None:
        self.stacks = stacks  # the examples along a new first axis; otherwise it adds them
        super().__init__(
            name,
            lambda _, *types, size, ranks, call, paths: [
                t.with_shape((size, *t.shape)) if stacks else t for t in types
            ],
            self._exchange,
            jvp=self._jvp,
            transpose=transpose,
            batch=self._batch,
            multiple_results=True,
            effectful=True,
        )
        self.split = self._split
        # An inactive example still takes part, or the others would wait for it.
        self.guard = lambda active, *operands, **params: self.bind(operands, params)

    def over(
        self, axis: NamedAxis, values: Sequence[Array], call: str, paths: Paths
    ) -> list[Array]:
        return self.each(axis.position, values, paths, size=axis.size, ranks=axis.ranks, call=call)

    def each(
        self, position: Array, values: Sequence[Tangent], paths: Paths, **params: Any
    ) -> list[Any]:
        """The results for the values that are not None."""
        given = present(values)
        operands: list[Any] = [position, *chosen(values, given)]
        params["paths"] = tuple(chosen(paths, given))
        return merged(given, self.bind(operands, params) if True in given else ())

    def _exchange(
        self, _: NDArray, *values: NDArray, size: int, ranks: Ranks | None, call: str, paths: Paths
    ) -> Any:
        if ranks is None:
            raise located(RuntimeError, "a collective cannot run for one example at a time")
        return (ranks.all_gather if self.stacks else ranks.psum)(values, call, paths)

    def _jvp(self, primals: Sequence[Array], tangents: Sequence[Tangent], **params: Any) -> Any:
        return self.bind(primals, params), self.each(primals[0], tangents[1:], **params)

    def _split(self, tape: Tape, operands: Sequence[Array], **params: Any) -> list[Array]:
        position, *values = operands
        waiting = tuple(map(tape.owns, values))
        paths = params.pop("paths")
        now = self.each(position, rejected(values, waiting), rejected(paths, waiting), **params)
        params["paths"] = tuple(chosen(paths, waiting))
        return merged(waiting, tape.record(self, [position, *chosen(values, waiting)], params), now)

    def _batch(self, operands: Sequence[Array], mapped: Mask, **params: Any) -> list[Any]:
        if mapped[0] and params["ranks"] is None:
            every = all_mapped(operands, mapped)[1:]
            return [Shared(x if self.stacks else reduce_sum(x, axes=(0,))) for x in every]
        return [
            (moved(x, 1, 0) if self.stacks else x) if mine else Shared(x)
            for x, mine in zip(self.bind(operands, params), mapped[1:])
        ]


def _sum_transpose(cotangents: Sequence[Tangent], position: Array, *_: Any, **params: Any) -> Any:
    params["call"] = f"the transpose of {params['call']}"
    return [None, *sum_over.each(position, cotangents, **params)]


def _gather_transpose(
    cotangents: Sequence[Tangent], position: Array, *_: Any, **params: Any
) -> list[Tangent]:
    totals = _sum_transpose(cotangents, position, **params)
    return [None if x is None else gather(x, position, batch=0) for x in totals]


sum_over: Collective = Collective("psum", stacks=False, transpose=_sum_transpose)
gather_over = Collective("all_gather", stacks=True, transpose=_gather_transpose)


def reach_other_ranks(programs: Iterable[Program]) -> bool:
    """Whether there are other ranks, and one of the programs has a collective over them."""
    return any(axis.size > 1 for axis in rank_axes) and any(
        e.params["ranks"]
        if isinstance(e.primitive, Collective)
        else reach_other_ranks(e.programs())
        for program in programs
        for e in program.equations
    )


def in_step(name: str, choice: Array) -> Array:
    """The scalar that steers code with collectives, checked to be the same on every rank.

    A rank that skipped a collective would have its next one paired with the others' last.
    """
    (every,) = gather_over.over(rank_axes[0], [choice], name, [""])
    ensure(
        reduce_min(every, axes=(0,)) == reduce_max(every, axes=(0,)),
        RuntimeError,
        f"{name}: the ranks go different ways around a collective. Decide by a value that they "
        "share, such as a pmax, or take the collective outside.",
    )
    return choice
