"""Models as immutable trees, and the helpers that replace, freeze and summarise their parts."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from funtensor import tree
from funtensor.core.errors import located
from funtensor.transforms.derivatives import stop_gradient
from funtensor.tree.nodes import KIND_OF, static

__all__ = ["Frozen", "Module", "freeze", "replace", "static", "summary", "unfreeze"]

T = TypeVar("T")


@dataclass_transform(eq_default=False, field_specifiers=(static, dataclasses.field))
class Module:
    """An immutable dataclass that is a tree, so `grad`, `vmap` and `jit` take it as it is.

    Fields hold arrays, modules, and containers of them; settings are declared with `static()`.
    A class may define `__init__`, which assigns each field once.

    >>> import funtensor as ft
    >>> class Power(Module):
    ...     weight: ft.Array
    ...     exponent: int = static(default=2)
    ...     def __call__(self, x):
    ...         return self.weight * x**self.exponent
    >>> float(ft.grad(lambda model: model(3.0))(Power(ft.numpy.ones(()))).weight)
    9.0
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _writes_its_init: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._writes_its_init |= "__init__" in vars(cls)
        dataclasses.dataclass(cls, init=not cls._writes_its_init, repr=False, eq=False)
        original = cls.__init__

        @functools.wraps(original)
        def init(self: Module, /, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            if type(self) is cls:
                _complete(self)

        cls.__init__ = init  # type: ignore[assignment]

    def __setattr__(self, name: str, value: Any) -> None:
        kind = type(self).__name__
        if name not in self.__dataclass_fields__:
            raise located(AttributeError, f"{kind} has no field {name!r}; declare it in the class")
        if name in vars(self):
            raise located(AttributeError, f"{kind} is immutable; use .replace({name}=...)")
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        raise located(AttributeError, f"{type(self).__name__} is immutable")

    def __repr__(self) -> str:
        fields = [f"{f.name}={_brief(getattr(self, f.name))}" for f in dataclasses.fields(self)]
        return f"{type(self).__name__}({', '.join(fields)})"

    def replace(self, **fields: Any) -> Self:
        """A copy with other values in some fields. `nn.replace` reaches deeper."""
        if unknown := fields.keys() - self.__dataclass_fields__.keys():
            raise located(TypeError, f"{type(self).__name__} has no field {unknown.pop()!r}")
        result = copy.copy(self)
        vars(result).update(fields)
        return result


def _complete(module: Module) -> None:
    """Fill in defaults, and refuse a setting that would be taken for a parameter and trained."""
    for field in dataclasses.fields(module):
        name = f"{type(module).__name__}.{field.name}"
        if field.name not in vars(module):
            if field.default is field.default_factory:  # both are missing
                raise located(TypeError, f"__init__ did not assign {name}")
            factory = field.default_factory
            vars(module)[field.name] = factory() if callable(factory) else field.default
        for leaf in () if field.metadata.get("static") else tree.leaves(vars(module)[field.name]):
            if not hasattr(leaf, "shape"):
                raise located(
                    TypeError,
                    f"{name} holds a {type(leaf).__name__}. A parameter must be an array, and a "
                    f"setting is declared as `{field.name}: ... = nn.static()`",
                )


def _brief(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, Module | type):
        return f"{value.dtype}{list(value.shape)}"
    return repr(value)


class Frozen(Module):
    """A part of a model that is not trained. Calls, attributes and indexing pass through."""

    _part: Any

    @property
    def constant(self) -> Any:
        """The part, as a constant. This is how a frozen array is read."""
        return stop_gradient(self._part)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.constant(*args, **kwargs)

    def __getitem__(self, index: Any) -> Any:
        return self.constant[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.constant, name)

    def __repr__(self) -> str:
        return f"Frozen({_brief(self._part)})"


def _children(node: Any) -> dict[str, Any]:
    kind = KIND_OF[type(node)]
    if kind is None:
        return {}
    children, settings = kind.open(node)
    children = list(children)
    keys = kind.keys(settings, len(children))
    return {tree.keystr([key], simple=True): child for key, child in zip(keys, children)}


def _changed(
    name: str, node: Any, path: str, change: Callable[..., Any], done: str = "", holder: Any = None
) -> Any:
    """`node` with `change(part, what holds it)` in place of the part at `path`."""
    if not path:
        return change(node, holder)
    if isinstance(node, Frozen):
        return node.replace(_part=_changed(name, node._part, path, change, done))
    children = _children(node)
    step = max([k for k in children if f"{path}.".startswith(f"{k}.")], key=len, default=None)
    if step is None:
        known = [done + key for key in children]
        raise located(ValueError, f"{name}: there is no part {done + path!r} among {known}")
    rest = path[len(step) + 1 :]
    children[step] = _changed(name, children[step], rest, change, f"{done}{step}.", node)
    kind: Any = KIND_OF[type(node)]
    return kind.build(kind.open(node)[1], list(children.values()))


def replace(model: T, parts: Mapping[str, Any]) -> T:
    """A copy of any tree with new parts at dotted paths, which `summary` lists.

    >>> replace({"layers": [1, 2]}, {"layers.1": 5})
    {'layers': [1, 5]}
    """
    for path, part in parts.items():
        model = _changed("replace", model, path, lambda *_, new=part: new)
    return model


def freeze(model: Any, *paths: str) -> Any:
    """Wrap the parts at dotted paths in `Frozen`; or the whole, if there are no paths."""

    def frozen(part: Any, holder: Any) -> Any:
        if isinstance(holder, Module) and KIND_OF[type(part)] is None:
            raise located(
                TypeError,
                f"freeze: {type(holder).__name__} reads this {_brief(part)} as an array. Freeze "
                "the whole module, or leave the array out with optim.partition.",
            )
        return tree.map(Frozen, unfreeze(part), is_leaf=lambda x: isinstance(x, Module))

    for path in paths or [""]:
        model = _changed("freeze", model, path, frozen)
    return model


def is_frozen(part: Any) -> bool:
    return isinstance(part, Frozen)


def unfreeze(model: Any) -> Any:
    """The model with every `Frozen` taken off."""
    return tree.map(lambda x: unfreeze(x._part) if is_frozen(x) else x, model, is_leaf=is_frozen)


def _parameters(node: Any, path: str, frozen: bool) -> Iterator[tuple[str, Any, bool]]:
    if isinstance(node, Frozen):
        yield from _parameters(node._part, path, True)
    elif KIND_OF[type(node)] is None:
        yield path.removeprefix("."), node, frozen
    else:
        for key, child in _children(node).items():
            yield from _parameters(child, f"{path}.{key}", frozen)


def summary(model: Any) -> str:
    """A table of a model's arrays: path, type and size, and whether each is frozen."""
    rows, counts = [], [0, 0]
    for path, leaf, frozen in _parameters(model, "", False):
        size = math.prod(getattr(leaf, "shape", ()))
        counts[frozen] += size
        rows.append((path, _brief(leaf), f"{size:,}", "  frozen" * frozen))
    a, b, c = (max([len(row[i]) for row in rows], default=0) for i in range(3))
    lines = [f"{path:{a}}  {type_:{b}}  {size:>{c}}{note}" for path, type_, size, note in rows]
    return "\n".join([*lines, f"{sum(counts):,} parameters, of which {counts[1]:,} are frozen"])
