"""Which Python types are containers, and how each is taken apart and put together."""

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Kind(NamedTuple):
    """One container type. `open` gives (children, static data); `build` reverses it.

    `keys(static, count)` names the children as a path would: `[0]`, `['w']`, `.bias`.
    """

    open: Callable[[Any], tuple[Iterable[Any], Any]]
    build: Callable[[Any, Sequence[Any]], Any]
    keys: Callable[[Any, int], Sequence[str]]


def _positions(static: Any, count: int) -> list[str]:
    return [f"[{i}]" for i in range(count)]


def _subscripts(keys: Iterable[Any], count: int) -> list[str]:
    return [f"[{key!r}]" for key in keys]


def _attributes(names: Iterable[str]) -> Callable[[Any, int], list[str]]:
    return lambda static, count: [f".{name}" for name in names]


def _open_dict(node: dict[Any, Any]) -> tuple[list[Any], tuple[Any, ...]]:
    try:
        keys = tuple(sorted(node))
    except TypeError as error:
        raise TypeError(f"a dict in a tree needs keys that can be sorted: {list(node)}") from error
    return [node[key] for key in keys], keys


def _open_defaultdict(node: defaultdict[Any, Any]) -> tuple[list[Any], Hashable]:
    children, keys = _open_dict(node)
    return children, (node.default_factory, keys)


_KINDS: dict[type, Kind] = {
    type(None): Kind(lambda node: ((), None), lambda static, children: None, _positions),
    tuple: Kind(lambda node: (node, None), lambda static, children: tuple(children), _positions),
    list: Kind(lambda node: (node, None), lambda static, children: list(children), _positions),
    dict: Kind(_open_dict, lambda keys, children: dict(zip(keys, children)), _subscripts),
    OrderedDict: Kind(
        lambda node: (node.values(), tuple(node)),
        lambda keys, children: OrderedDict(zip(keys, children)),
        _subscripts,
    ),
    defaultdict: Kind(
        _open_defaultdict,
        lambda static, children: defaultdict(static[0], zip(static[1], children)),
        lambda static, count: _subscripts(static[1], count),
    ),
}


class _Lookup(dict[type, Kind | None]):
    """The kind of every type met so far, None for a leaf."""

    LIMIT = 4096

    def __missing__(self, cls: Any) -> Kind | None:
        kind = _KINDS.get(cls)
        if kind is None and issubclass(cls, tuple) and hasattr(cls, "_fields"):
            kind = Kind(_KINDS[tuple].open, lambda _, items: cls(*items), _attributes(cls._fields))
        elif kind is None and dataclasses.is_dataclass(cls):
            kind = _dataclass_kind(cls, *_split_fields(cls))
        if len(self) >= self.LIMIT:
            self.clear()
        self[cls] = kind
        return kind


KIND_OF = _Lookup()


def _split_fields(cls: Any) -> tuple[list[str], list[str]]:
    fields = dataclasses.fields(cls)
    static = [field.name for field in fields if field.metadata.get("static")]
    return [field.name for field in fields if field.name not in static], static


def _dataclass_kind(cls: Any, data: Sequence[str], meta: Sequence[str]) -> Kind:
    def open_(node: Any) -> tuple[list[Any], Hashable]:
        return [getattr(node, n) for n in data], tuple([getattr(node, n) for n in meta])

    def build(static: Any, children: Sequence[Any]) -> Any:
        # Not through __init__: a __post_init__ that rescales or validates would run on gradients.
        node = object.__new__(cls)
        for name, value in zip([*data, *meta], [*children, *static]):
            object.__setattr__(node, name, value)
        return node

    return Kind(open_, build, _attributes(data))


def _register(cls: type, kind: Kind) -> None:
    if cls in _KINDS:
        raise ValueError(f"{cls.__name__} is already registered as a tree node")
    _KINDS[cls] = KIND_OF[cls] = kind


def register_pytree_node(
    nodetype: type[T],
    flatten_func: Callable[[T], tuple[Iterable[Any], Hashable]],
    unflatten_func: Callable[[Any, Sequence[Any]], T],
) -> None:
    """Make `nodetype` a container.

    `flatten_func(node)` returns its children and hashable static data;
    `unflatten_func(static, children)` rebuilds it.
    """
    _register(nodetype, Kind(flatten_func, unflatten_func, _positions))


def register_pytree_node_class(cls: type[T]) -> type[T]:
    """Class decorator: register with the methods `tree_flatten` and `tree_unflatten`."""
    methods: Any = cls
    register_pytree_node(cls, methods.tree_flatten, methods.tree_unflatten)
    return cls


def register_dataclass(
    nodetype: type[T],
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
) -> type[T]:
    """Say which fields of a dataclass are children and which are static.

    A dataclass is a tree without this call: every field is a child, except those declared
    with `field(metadata={"static": True})`.
    """
    data, meta = _split_fields(nodetype)
    if data_fields is not None or meta_fields is not None:
        declared = sorted(data + meta)
        data, meta = list(data_fields or ()), list(meta_fields or ())
        if sorted(data + meta) != declared:
            raise ValueError(
                f"register_dataclass: data_fields {data} and meta_fields {meta} must name each "
                f"field of {nodetype.__name__} once: {declared}"
            )
    _register(nodetype, _dataclass_kind(nodetype, data, meta))
    return nodetype
