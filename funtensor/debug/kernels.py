"""What the compiler makes of a function: its kernels, their work, and why they are apart."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from funtensor.compiler.expressions import Buffer, Expr, Index
from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import Schedule, schedule
from funtensor.compiler.steps import ArrayCall, Block, Group, Loop, Matmul, Nest, Step, Tileable
from funtensor.core import dtypes
from funtensor.core.errors import Source
from funtensor.core.ir import Equation, Program, Var
from funtensor.core.types import ArrayType
from funtensor.debug.text import amount, places, printable, shortened, table
from funtensor.transforms.jit import call_of

_MOVES = {"broadcast", "reshape", "transpose", "slice", "convert", "select", "bitcast"}


@dataclass(eq=False)
class Kernel:
    """A nest of loops, a matrix product, or a call of NumPy. Its counts are for one run."""

    name: str
    shape: tuple[int, ...]  # of its loops
    sources: tuple[Source, ...]
    flops: int  # float operations; an elementary function counts as one
    bytes: int  # read and written, apart from what its group keeps in cache
    runs: int  # for each call, counting one turn of a `while_loop` and every branch
    group: int  # kernels of one group run together, a tile of rows at a time

    def __str__(self) -> str:
        return f"{self.name} [{','.join(map(str, self.shape))}]"


class Stored(NamedTuple):
    """A value that is written to memory, and not fused into what reads it."""

    type: ArrayType
    made_by: str
    reason: str
    in_cache: bool  # only a tile of it ever exists
    source: Source | None


def _equations(program: Program) -> Iterator[Equation]:
    for equation in program.equations:
        yield equation
        for inner in equation.programs():
            yield from _equations(inner)


def _placed(block: Block, runs: int = 1) -> Iterator[tuple[Step, Group | None, int]]:
    for step in block.steps:
        if isinstance(step, Group):
            yield from ((inner, step, runs) for inner in step.steps)
        elif isinstance(step, ArrayCall):
            yield step, None, runs
        turns = len(step.turns) if isinstance(step, Loop) and step.turns else 1
        for body in step.blocks():
            yield from _placed(body, runs * turns)


def _written(step: Step) -> list[Buffer]:
    return list(dict.fromkeys(buffer for buffer, writes, _ in step.accesses() if writes))


def _held(buffer: Buffer) -> list[Var]:
    if buffer.origin is None:
        return []
    equation, var, reason = buffer.origin
    return [var] if var else [] if reason or not equation else list(equation.outputs)


def _points(step: Tileable, axes: int) -> int:
    return math.prod(n for axis, n in enumerate(step.extents) if axes >> axis & 1)


def _node_flops(node: Expr) -> int:
    if dtypes.KIND[node.dtype] != "f" or node.kind not in ("apply", "fma"):
        return 0
    return 2 if node.kind == "fma" else int(node.detail[0].name not in _MOVES)


def _flops(step: Step) -> int:
    if isinstance(step, Matmul):
        return 2 * math.prod(step.extents)
    if not isinstance(step, Nest):
        return 0
    floats = [s for s in step.stores if dtypes.KIND[s.buffer.dtype] == "f"]
    combined = sum((s.combine is not None) + (s.factor is not None) for s in floats)
    computed = sum(_node_flops(node) * _points(step, node.axes) for node in step.nodes)
    return computed + combined * math.prod(step.extents)


def _bytes(step: Step, group: Group | None) -> int:
    def reach(index: Index | None) -> float:
        if index is None or not isinstance(step, Tileable):
            return math.inf
        return _points(step, functools.reduce(int.__or__, [t.axes for t, _ in index.terms], 0))

    touched: dict[tuple[Buffer, bool], float] = Counter()  # type: ignore[assignment]
    for buffer, writes, index in step.accesses():
        if group is None or buffer.root not in group.local:
            touched[buffer, writes] += reach(index)
    return sum(int(min(n, b.size)) * b.dtype.itemsize for (b, _), n in touched.items())


class Survey:
    """The kernels of a schedule, traced back to the equations that they compute."""

    def __init__(self, program: Program, plan: Schedule) -> None:
        self.plan, self._equations = plan, list(_equations(program))
        self._made_at = {var: i for i, e in enumerate(self._equations) for var in e.outputs}
        placed = list(_placed(plan.block))
        self._in_memory = {var for step, _, _ in placed for b in _written(step) for var in _held(b)}
        self._in_memory.update(v for e in self._equations if any(e.programs()) for v in e.outputs)
        self.kernels: dict[Step, Kernel] = {}
        self.groups = {step: group for step, group, _ in placed}
        self.stored: list[Stored] = []
        numbers: dict[object, int] = {}
        seen: set[Var] = set()
        for step, group, runs in placed:
            equations = [step.equation] if isinstance(step, ArrayCall) else self._fused(step)
            served = [b.origin.equation for b in _written(step) if b.origin and b.origin.equation]
            if isinstance(step, Matmul):
                equations = served
            self.kernels[step] = Kernel(
                _name(step, equations),
                step.extents if isinstance(step, Tileable) else (),
                tuple(dict.fromkeys(e.source for e in equations or served if e.source)),
                _flops(step),
                _bytes(step, group),
                runs,
                numbers.setdefault(group or step, len(numbers)),
            )
            for buffer in _written(step):
                for var in _held(buffer):
                    if var not in seen and var in self._made_at and var.size > 1:
                        seen.add(var)
                        self.stored.append(self._stored(var, buffer, step, group))

    def _fused(self, step: Step) -> list[Equation]:
        """Back from what the step writes, as far as what is in memory."""
        pending, found = [var for buffer in _written(step) for var in _held(buffer)], set()
        while pending:
            place = self._made_at.get(pending.pop())
            if place is not None and place not in found:
                found.add(place)
                inputs = self._equations[place].inputs
                pending += [x for x in inputs if isinstance(x, Var) and x not in self._in_memory]
        return [self._equations[place] for place in sorted(found)]

    def _stored(self, var: Var, buffer: Buffer, step: Step, group: Group | None) -> Stored:
        assert buffer.origin is not None
        maker, (user, _, reason) = self._equations[self._made_at[var]], buffer.origin
        if reason:
            reason = reason.format(user.primitive if user else "the result")
        elif isinstance(step, ArrayCall):
            reason = "it has no native rule, so its NumPy implementation is called"
        else:
            reason = f"{maker.primitive} must finish before it can be read"
        in_cache = group is not None and buffer.root in group.local
        return Stored(var.type, maker.primitive.name, reason, in_cache, maker.source)


def _name(step: Step, equations: Iterable[Equation]) -> str:
    names = list(dict.fromkeys(printable(e.primitive.name) for e in equations))
    if isinstance(step, Matmul):
        return "matmul"
    if isinstance(step, ArrayCall):
        return f"call {names[0]}"
    return "+".join([name for name in names if name not in _MOVES] or names) or "copy"


class Explanation:
    """What `explain` found. Printing it shows the kernels and the values that are stored.

    Attributes:
        ir: The optimised program.
        kernels: In the order in which they run.
        stored: The values that are not fused, each with its reason.
        flops: Float operations in one call, counted as for a `Kernel`.
        memory: Bytes planned for intermediate values on one thread, without arguments or results.
    """

    def __init__(self, program: Program) -> None:
        self.ir = simplified(program, for_kernels=True)
        self._plan = schedule(self.ir)
        survey = Survey(self.ir, self._plan)
        self.kernels, self.stored = list(survey.kernels.values()), survey.stored
        self.flops = sum(kernel.flops * kernel.runs for kernel in self.kernels)
        self.memory = self._plan.memory.shared_bytes + self._plan.memory.tile_bytes

    @functools.cached_property
    def code(self) -> str:
        """The generated LLVM IR."""
        from funtensor.backends.cpu.driver import Driver  # loads LLVM

        return str(Driver(self._plan).module)

    def __repr__(self) -> str:
        kernels = [
            (
                str(k.group),
                str(k.runs),
                str(k.flops),
                str(k.bytes),
                shortened(str(k), 56),
                places(k.sources),
            )
            for k in self.kernels
        ]
        stored = [
            (
                f"{printable(s.made_by)} {s.type}",
                "cache" if s.in_cache else "memory",
                s.reason,
                places([s.source]),
            )
            for s in self.stored
        ]
        parts = [
            f"{len(kernels)} kernels, {amount(self.flops, 'FLOP')}, "
            f"{amount(self.memory, 'B')} of planned memory",
            table(("group", "runs", "FLOP", "bytes", "kernel", "source"), kernels, 4),
            table(("not fused", "kept in", "because", "source"), stored, 0),
        ]
        return "\n\n".join(parts[: 2 + bool(stored)])


def explain(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What jit makes of a function for these arguments, which may be `ShapeDtypeStruct`s.

    >>> import funtensor as ft, funtensor.numpy as fnp
    >>> found = ft.debug.explain(lambda x: fnp.exp(x * x), fnp.ones(1000))
    >>> [str(kernel) for kernel in found.kernels], found.flops
    (['multiply+exp [1000]'], 2000)
    """
    return Explanation(call_of(fun, args, kwargs).trace_abstractly("debug.explain").program)
