"""Functions as layers, and layers in a row."""

import contextlib
import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec

from funtensor import random, tree
from funtensor.core.array import Array
from funtensor.core.errors import located
from funtensor.nn.module import Frozen, Module, is_frozen, static
from funtensor.random.keys import KeyLike

__all__ = ["Identity", "Lambda", "Sequential"]

P = ParamSpec("P")


@functools.lru_cache(maxsize=1024)
def _parameters_of(function: Any) -> frozenset[str]:
    try:
        return frozenset(inspect.signature(function).parameters)
    except ValueError:  # a builtin that has no signature
        return frozenset()


def _takes(layer: Any, name: str) -> bool:
    if isinstance(layer, Frozen):
        return _takes(layer._part, name)
    if isinstance(layer, Lambda):
        return name in _parameters_of(layer.function) and name not in dict(layer.options)
    return name in _parameters_of(type(layer).__call__)


def _hashable(setting: Any) -> Any:
    return tuple(map(_hashable, setting)) if type(setting) in (list, tuple) else setting


def _captured(function: Any) -> Iterator[Any]:
    """What a Python function reads from outside: enclosing variables, globals and defaults."""
    if not inspect.isfunction(function):
        return
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that is not assigned yet
            yield cell.cell_contents
    for instruction in dis.get_instructions(function):
        if instruction.opname == "LOAD_GLOBAL":
            yield function.__globals__.get(instruction.argval)
    yield from (function.__defaults__, function.__kwdefaults__)


def _holds_parameters(value: Any, in_module: bool = False) -> bool:
    """An array outside any module is taken for a constant. A module may be half built."""
    if isinstance(value, Module):
        return not is_frozen(value) and _holds_parameters(vars(value), True)
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return any(_holds_parameters(part, in_module) for part in parts)
    return in_module and isinstance(value, Array)


class Lambda(Module):
    """`function(x, *args, **options)` as a layer without parameters."""

    function: Callable[..., Any] = static()
    args: tuple[Any, ...] = static()
    options: tuple[tuple[str, Any], ...] = static()

    def __init__(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> None:
        if not callable(function) or isinstance(function, type):
            raise located(TypeError, f"a layer is a module or a function, not {function!r}")
        if isinstance(function, functools.partial) and not function.args:
            options, function = function.keywords | options, function.func
        inner = inspect.unwrap(function)
        held = [getattr(inner, "__self__", inner), getattr(inner, "args", ()), args, options]
        if any(getattr(leaf, "ndim", 0) for leaf in tree.leaves(held) if not callable(leaf)):
            raise located(
                TypeError,
                f"the layer {function!r} hides arrays, which would never be trained. "
                "Hold them in the fields of a Module.",
            )
        if any(map(_holds_parameters, _captured(inner))):
            raise located(
                TypeError,
                f"the layer {function!r} hides a module, which would be neither trained nor saved. "
                "Hold it in a field of a Module, or nn.freeze it if it is a constant.",
            )
        self.function, self.args = function, _hashable(args)
        self.options = _hashable(sorted(options.items()))

    def __call__(self, x: Any, **context: Any) -> Any:
        return self.function(x, *self.args, **dict(self.options), **context)

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", repr(self.function))
        settings = [*map(repr, self.args), *[f"{key}={value!r}" for key, value in self.options]]
        return f"{type(self).__name__}({', '.join([name] * (type(self) is Lambda) + settings)})"


def as_layer(function: Callable[Concatenate[Any, P], Any]) -> Callable[P, Lambda]:
    """A class of layers that takes the settings of `function`: `MaxPool` from `max_pool`."""

    def init(self: Lambda, /, *args: Any, **options: Any) -> None:
        try:
            inspect.signature(function).bind(None, *args, **options)
        except TypeError as error:
            raise located(TypeError, f"{name}: {error}") from None
        Lambda.__init__(self, function, *args, **options)

    name = function.__name__.title().replace("_", "")
    doc = f"`{function.__name__}` as a layer, with the same settings.\n\n{function.__doc__}"
    members = {"__init__": init, "__doc__": doc, "__module__": function.__module__}
    return type(name, (Lambda,), members)


class Identity(Module):
    """Returns its input."""

    def __call__(self, x: Any) -> Any:
        return x


class Sequential(Module):
    """Layers and plain functions, each applied to the result of the one before.

    A layer that has a parameter named `key`, `training` or `state` is given its own. As every
    layer does, this returns `(y, new state)` if it is given a `state`, and otherwise `y`.
    """

    layers: tuple[Any, ...]

    def __init__(self, *layers: Callable[..., Any]) -> None:
        self.layers = tuple([x if isinstance(x, Module) else Lambda(x) for x in layers])

    def initial_state(self) -> tuple[Any, ...]:
        """The state of each layer before training; None for a layer that has none."""
        return tuple([x.initial_state() if _takes(x, "state") else None for x in self.layers])

    def __call__(
        self,
        x: Any,
        *,
        key: KeyLike | None = None,
        training: bool | None = None,
        state: tuple[Any, ...] | None = None,
    ) -> Any:
        states = [None] * len(self) if state is None else list(state)
        if len(states) != len(self):
            raise located(ValueError, f"Sequential: {len(states)} states for {len(self)} layers")
        for i, layer in enumerate(self.layers):
            context: dict[str, Any] = {}
            if key is not None and _takes(layer, "key"):
                context["key"] = random.fold_in(key, i)
            if training is not None and _takes(layer, "training"):
                context["training"] = training
            if states[i] is None:
                x = layer(x, **context)
            else:
                x, states[i] = layer(x, state=states[i], **context)
        return x if state is None else (x, tuple(states))

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        part = self.layers[index]
        return self.replace(layers=part) if isinstance(index, slice) else part

    def __repr__(self) -> str:
        lines = "".join(f"\n{layer!r}," for layer in self.layers).replace("\n", "\n    ")
        return f"{type(self).__name__}({lines}\n)"
