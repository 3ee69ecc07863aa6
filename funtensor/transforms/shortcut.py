"""The quick way into a compiled function: generated Python that expects one tree structure.

Walking trees and building a cache key costs ten times what a small compiled call does. So for a
signature that was called recently, we write a function that checks for just that structure.
The user's keys and static values reach it as variables, never as text.
"""

from collections.abc import Callable, Sequence
from typing import Any

from funtensor.core.array import Array
from funtensor.core.concrete import as_array
from funtensor.core.dtypes import get_default_float
from funtensor.core.errors import GENERATED
from funtensor.core.ir import exact_key
from funtensor.core.trace import EVALUATION
from funtensor.tree import Structure
from funtensor.tree.nodes import KIND_OF
from funtensor.tree.walk import Node

MISS: Any = object()
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Static:
    """Marks a static argument among the leaves."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Writer:
    def __init__(self, leaves: Sequence[Any]) -> None:
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {"MISS": MISS, "as_array": as_array, "exact_key": exact_key}
        self.samples = iter(leaves)
        self.arrays: list[str] = []
        self.count = 0

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def constant(self, value: Any) -> str:
        name = self.fresh()
        self.scope[name] = value
        return name

    def miss_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return MISS")

    def miss_unless_same(self, name: str, value: Any) -> None:
        same, key = self.constant(value), self.constant(exact_key(value))
        self.miss_if(f"{name} is not {same} and exact_key({name}) != {key}")

    def open(self, node: Node, name: str) -> None:
        if node is None:
            self.leaf(name, next(self.samples))
            return
        cls, static, children = node
        names = [self.fresh() for _ in children]
        self.miss_if(f"type({name}) is not {self.constant(cls)}")
        if cls is dict and all(type(key) is str for key in static):
            self.miss_if(f"len({name}) != {len(static)}")
            for child, key in zip(names, static):
                self.lines.append(f"{child} = {name}.get({self.constant(key)}, MISS)")
        elif cls is not type(None):
            if cls not in (tuple, list):
                kind, opened = self.constant(KIND_OF[cls]), self.fresh()
                self.lines.append(f"{opened}, static = {kind}.open({name})")
                self.miss_unless_same("static", static)
                self.lines.append(f"{opened} = tuple({opened})")
                name = opened
            self.miss_if(f"len({name}) != {len(names)}")
            self.lines.append(f"[{', '.join(names)}] = {name}")
        for child, child_name in zip(children, names):
            self.open(child, child_name)

    def leaf(self, name: str, sample: Any) -> None:
        if isinstance(sample, Static):
            self.miss_unless_same(name, sample.value)
            return
        if not isinstance(sample, Array):  # the compiled function itself checks an Array
            self.miss_if(f"type({name}) is not {self.constant(type(sample))}")
            self.lines.append(f"{name} = as_array({name}, 'an argument', True)")
        self.arrays.append(name)

    def build(self, node: Node, results: list[str]) -> str:
        if node is None:
            results.append(self.fresh())
            return results[-1]
        cls, static, children = node
        items = [self.build(child, results) for child in children]
        if cls is dict:
            return "{" + ", ".join(f"{self.constant(k)}: {v}" for k, v in zip(static, items)) + "}"
        listed = "".join(f"{item}, " for item in items)
        if cls in (tuple, list):
            return f"({listed})" if cls is tuple else f"[{listed}]"
        return f"{self.constant(KIND_OF[cls])}.build({self.constant(static)}, [{listed}])"


def make_shortcut(
    arguments: Structure,
    leaves: Sequence[Any],
    captured: Sequence[Array],
    attempt: Callable[..., Any],
    result: Structure,
) -> Shortcut:
    """A function of (args, kwargs) that gives the result, or MISS if they are of another kind.

    `arguments` is the structure of (args, kwargs), and `leaves` a sample of its leaves.
    `attempt(*captured, *arrays)` gives the flat results, or None for arrays of other types.
    """
    writer = _Writer(leaves)
    writer.miss_if(
        f"{writer.constant(get_default_float)}() is not {writer.constant(get_default_float())}"
    )
    writer.miss_if(f"{writer.constant(EVALUATION)}.routes is not {EVALUATION.routes}")
    assert arguments.root is not None
    for node, name in zip(arguments.root[2], ("args", "kwargs")):
        writer.open(node, name)
    operands = [*map(writer.constant, captured), *writer.arrays]
    writer.lines.append(f"results = {writer.constant(attempt)}({', '.join(operands)})")
    writer.miss_if("results is None")
    names: list[str] = []
    value = writer.build(result.root, names)
    writer.lines += [f"[{', '.join(names)}] = results", f"return {value}"]
    source = "\n    ".join(["def shortcut(args, kwargs):", *writer.lines])
    exec(compile(source, GENERATED, "exec"), writer.scope)
    shortcut: Shortcut = writer.scope.pop("shortcut")
    return shortcut
