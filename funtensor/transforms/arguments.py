"""The arguments of a call to a function that is to be traced: which are static, and their key."""

import copy
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from funtensor import tree
from funtensor.core.array import Array
from funtensor.core.concrete import Concrete, as_array
from funtensor.core.dtypes import get_default_float
from funtensor.core.errors import located
from funtensor.core.ir import Program, exact_key
from funtensor.core.masks import chosen, merged, rejected
from funtensor.core.staging import stage
from funtensor.core.types import ArrayType
from funtensor.transforms.boundary import FlatFunction, name_of
from funtensor.transforms.collectives import bound_axes
from funtensor.transforms.shortcut import Shortcut, Static
from funtensor.tree import Structure
from funtensor.tree.keys import keystr

Numbers = int | Iterable[int] | None
Names = str | Iterable[str] | None


class Selection:
    """Some of a function's arguments, recognised whether they come by position or by name."""

    def __init__(self, fun: Callable[..., Any], numbers: Numbers, names: Names, what: str) -> None:
        self.numbers = set([numbers] if isinstance(numbers, int) else numbers or ())
        self.names = set([names] if isinstance(names, str) else names or ())
        if not (self.numbers or self.names):
            return
        try:
            parameters = list(inspect.signature(fun).parameters.values())
        except ValueError:  # a builtin that has no signature
            return
        kinds = {p.kind for p in parameters}
        positional = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        unknown: set[Any] = set()
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            unknown |= self.names - {p.name for p in parameters}
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown |= self.numbers - set(range(-len(positional), len(positional)))
        if unknown:
            raise located(ValueError, f"{name_of(fun)} has no {what} argument {unknown.pop()!r}")
        pairs = [(i, n) for i, n in enumerate(positional) if i in self.numbers or n in self.names]
        self.numbers.update(i for i, _ in pairs)
        self.names.update(name for _, name in pairs)

    def __bool__(self) -> bool:
        return bool(self.numbers or self.names)

    def marked(self, args: Sequence[Any], kwargs: dict[str, Any], mark: Any) -> tuple[Any, Any]:
        """(args, kwargs) with `mark` applied to the selected ones."""
        selected = {i + len(args) if i < 0 else i for i in self.numbers}
        return (
            tuple([mark(x) if i in selected else x for i, x in enumerate(args)]),
            {name: mark(x) if name in self.names else x for name, x in kwargs.items()},
        )


class Call:
    """The arguments of one call, taken apart."""

    def __init__(self, fun: Any, static: Selection, args: Any, kwargs: Any) -> None:
        self.fun = fun
        self.leaves, self.structure = tree.flatten(static.marked(args, kwargs, Static))
        self.is_static = [isinstance(leaf, Static) for leaf in self.leaves]
        self.statics = [leaf.value for leaf in chosen(self.leaves, self.is_static)]

    def name(self, leaf: int) -> str:
        path = self.structure.paths()[leaf]
        return f"{name_of(self.fun)}'s {'args' if path.startswith('[0]') else 'kwargs'}{path[3:]}"

    def array_names(self) -> list[str]:
        return rejected(leaf_names(self.fun, self.structure), self.is_static)

    def arrays(self, borrow: bool, allow_types: bool = False) -> list[Any]:
        found = []
        for i, leaf in enumerate(self.leaves):
            if isinstance(leaf, Array) or (allow_types and isinstance(leaf, ArrayType)):
                found.append(leaf)
            elif isinstance(leaf, np.ndarray | np.generic | int | float | complex):
                found.append(as_array(leaf, "an argument", borrow))
            elif not self.is_static[i]:
                raise located(
                    TypeError,
                    f"{self.name(i)} is a {type(leaf).__name__}, not an array or a number. "
                    "If it is a setting, name it in static_argnums or static_argnames.",
                )
        return found

    def positions(self, selection: Selection) -> list[int]:
        """Where the leaves of some arguments are among the arrays."""
        if not selection:
            return []
        args, kwargs = self.structure.unflatten([False] * len(self.leaves))
        marked = selection.marked(args, kwargs, lambda part: tree.map(lambda _: True, part))
        return [i for i, mine in enumerate(rejected(tree.leaves(marked), self.is_static)) if mine]

    def key(self, arrays: Sequence[Array]) -> Hashable:
        for i, leaf in enumerate(self.leaves):
            if self.is_static[i] and not _is_hashable(leaf.value):
                raise located(
                    TypeError,
                    f"{self.name(i)} is static, so it must be hashable, but it is a "
                    f"{type(leaf.value).__name__}. Use a tuple, or do not make it static.",
                )
        if not _is_hashable(self.structure):
            raise located(
                TypeError, f"the static fields of a tree must be hashable: {self.structure}"
            )
        settings = exact_key((self.structure.root, *self.statics)), get_default_float()
        axes = tuple([(axis.name, axis.size) for axis in bound_axes.get()])
        return settings, axes, tuple(self.is_static), *[x.type for x in arrays]

    def trace(self, input_types: Sequence[ArrayType], name: str) -> "Traced":
        def positional(*arrays: Array) -> Any:
            args, kwargs = self.structure.unflatten(merged(self.is_static, self.statics, arrays))
            return self.fun(*args, **kwargs)

        positional.__name__ = name_of(self.fun)
        flat = FlatFunction(positional, tree.structure(tuple(input_types)))
        program, captured = stage(flat, input_types, f"{name} of {name_of(self.fun)}")
        # Arrays of our own, so that donating the user's does not take them away.
        held = [
            Concrete(x._value, x.type)
            if isinstance(x, Concrete) and not x.committed
            else copy.copy(x)
            for x in captured
        ]
        return Traced(program, held, flat.result)

    def trace_abstractly(self, name: str) -> "Traced":
        values = self.arrays(borrow=True, allow_types=True)
        return self.trace([x if isinstance(x, ArrayType) else x.type for x in values], name)


def leaf_names(fun: Any, arguments: Structure) -> list[str]:
    """What the function calls each leaf of its (args, kwargs), as in `params['w'][0]`."""
    try:
        parameters = inspect.signature(fun).parameters.values()
        named = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    except ValueError:
        named = []

    def name(key: Any) -> str:
        if hasattr(key, "key"):
            return str(key.key)
        return named[key.idx] if key.idx < len(named) else f"arg{key.idx}"

    return [name(path[1]) + keystr(path[2:]) for path in arguments.key_paths()]


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


@dataclass
class Traced:
    program: Program
    captured: list[Array]
    result: Structure
    shortcuts: dict[Hashable, Shortcut] = field(default_factory=dict)
