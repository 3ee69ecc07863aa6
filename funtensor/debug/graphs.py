"""A program as nodes and edges: a node for each operation, or for each line of the source."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from funtensor.core.errors import located
from funtensor.core.ir import Atom, Equation, Program, Var, prune
from funtensor.debug.text import code_at, places, printable
from funtensor.primitives import control
from funtensor.transforms.jit import call_of

_FEW = 30  # equations, up to which each gets a node
_INLINED = (control.call, control.custom)

Box = tuple[str, Hashable]  # its title, and what tells it from others of that title


@dataclass(eq=False)
class Node:
    kind: str  # "input", "output", "forward" or "backward"
    title: str
    boxes: tuple[Box, ...]  # the scopes and bodies that it is in, outermost first
    type: str = ""  # of the last value that it makes
    place: str = ""
    operations: list[str] = field(default_factory=list)


def named_program(
    name: str, fun: Callable[..., Any], args: Any, kwargs: Any
) -> tuple[Program, list[str], list[str]]:
    """A function's program, with a name for each input and each output."""
    call = call_of(fun, args, kwargs)
    traced = call.trace_abstractly(name)
    captured = [f"constant{i}" for i in range(len(traced.captured))]
    outputs = [f"result{path}" for path in traced.result.paths()]
    return prune(traced.program), captured + call.array_names(), outputs


def _size(program: Program) -> int:
    return sum(1 + sum(map(_size, e.programs())) for e in program.equations)


class Graph:
    def __init__(
        self, program: Program, inputs: Sequence[str], outputs: Sequence[str], by: str | None
    ) -> None:
        if by not in (None, "operation", "line"):
            raise located(ValueError, f'a picture is by "operation" or by "line", not {by!r}')
        self.by_line = by == "line" or (by is None and _size(program) > _FEW)
        self.nodes: list[Node] = []
        self.edges: dict[tuple[Node, Node], bool] = {}  # whether it goes to the next turn of a loop
        self._run: tuple[Hashable, Node] | None = None
        given = [self._node("input", n, (), var) for n, var in zip(inputs, program.inputs)]
        for name, atom, origin in zip(outputs, program.outputs, self._add(program, given, (), 0)):
            self._connect([origin], self._node("output", name, (), atom))

    def _node(self, kind: str, title: str, boxes: tuple[Box, ...], atom: Atom | None) -> Node:
        self.nodes.append(
            Node(kind, printable(title), boxes, "" if atom is None else str(atom.type))
        )
        return self.nodes[-1]

    def _connect(self, origins: Sequence[Node | None], node: Node, again: bool = False) -> None:
        for origin in origins:
            if origin is not None and origin is not node:
                self.edges.setdefault((origin, node), again)

    def _add(
        self, program: Program, given: Sequence[Node | None], outer: tuple[Box, ...], known: int
    ) -> list[Node | None]:
        """The nodes that make the results. The first `known` named scopes are among `outer`."""
        makers = dict(zip(program.inputs, given))

        def origins(atoms: Sequence[Atom]) -> list[Node | None]:
            return [makers[x] if isinstance(x, Var) else None for x in atoms]

        for equation in program.equations:
            source, operands = equation.source, origins(equation.inputs)
            scopes, backward = (source.scopes, source.backward) if source else ((), False)
            boxes = (*outer, *[(printable(name), backward) for name in scopes[known:]])
            depth = max(known, len(scopes))
            if equation.primitive in _INLINED:
                results = self._add(equation.params["body"], operands, boxes, depth)
            elif any(equation.programs()):
                results = self._control(equation, operands, boxes, depth)
            else:
                node = self._operation(equation, boxes)
                self._connect(operands, node)
                results = [node] * len(equation.outputs)
            makers.update(zip(equation.outputs, results))
        return origins(program.outputs)

    def _operation(self, equation: Equation, boxes: tuple[Box, ...]) -> Node:
        source, name = equation.source, equation.primitive.name
        key = boxes, source and (source.code.co_filename, source.line, source.backward)
        if not (self.by_line and self._run and self._run[0] == key):
            literals = [str(x) for x in equation.inputs if not isinstance(x, Var)]
            title = (self.by_line and source and code_at(source)) or " ".join([name, *literals])
            kind = "backward" if source and source.backward else "forward"
            self._run = key, self._node(kind, title, boxes, None)
        node = self._run[1]
        node.type = ", ".join(str(var.type) for var in equation.outputs) or node.type
        node.place = places([source and source._replace(scopes=())])
        node.operations.append(printable(name))
        return node

    def _control(
        self, equation: Equation, operands: list[Node | None], outer: tuple[Box, ...], known: int
    ) -> list[Node | None]:
        """A box of its bodies, between a node for what goes in and one for what comes out."""
        primitive, params, source = equation.primitive, equation.params, equation.source
        title = f"scan, {params['length']} turns" if primitive is control.scan else primitive.name
        boxes = (*outer, (title, object()))
        kind = "backward" if source and source.backward else "forward"
        start = self._node(kind, f"enter {primitive}", boxes, None)
        start.place = places([source and source._replace(scopes=())])
        loops = primitive in (control.scan, control.while_loop)
        direct = loops or primitive in (control.cond, control.checkpoint)
        changing = range(params["consts"], len(operands)) if loops else range(1)
        through = (
            changing if direct and primitive is not control.checkpoint else range(len(operands))
        )
        self._connect([operands[i] for i in through], start)
        given = [start if i in through else x for i, x in enumerate(operands)]
        ends, bodies = [], list(equation.programs())
        for number, body in enumerate(bodies):
            branch = [(f"branch {number}", None)] * (primitive is control.cond)
            inputs = (
                given[len(given) - len(body.inputs) :] if direct else [start] * len(body.inputs)
            )
            ends += self._add(body, inputs, (*boxes, *branch), known)
        end = self._node(kind, f"leave {primitive}", boxes, None)
        self._connect([start] * (primitive is control.cond) + ends, end)
        self._connect([end] * loops, start, again=True)
        self._run = None
        return [end] * len(equation.outputs)
