"""Which Python types are containers, and how each is taken apart and put together."""

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from funtensor.tree.keys import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

T = TypeVar("T")


class Kind(NamedTuple):
    """One container type. `open` gives (children, static data); `build` reverses it.

    `keys(static, count)` gives the step of a path that leads to each child.
    """

    open: Callable[[Any], tuple[Iterable[Any], Any]]
    build: Callable[[Any, Sequence[Any]], Any]
    keys: Callable[[Any, int], Sequence[Any]]


def _positions(static: Any, count: int) -> list[SequenceKey]:
    return [SequenceKey(i) for i in range(count)]


def _flat_positions(static: Any, count: int) -> list[FlattenedIndexKey]:
    return [FlattenedIndexKey(i) for i in range(count)]


def _subscripts(keys: Iterable[Any], count: int) -> list[DictKey]:
    return [DictKey(key) for key in keys]


def _attributes(names: Iterable[str]) -> Callable[[Any, int], list[GetAttrKey]]:
    return lambda static, count: [GetAttrKey(name) for name in names]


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
    _register(nodetype, Kind(flatten_func, unflatten_func, _flat_positions))


def register_pytree_node_class(cls: type[T]) -> type[T]:
    """Class decorator: register with the methods `tree_flatten` and `tree_unflatten`."""
    methods: Any = cls
    register_pytree_node(cls, methods.tree_flatten, methods.tree_unflatten)
    return cls


def register_pytree_with_keys(
    nodetype: type[T],
    flatten_with_keys: Callable[[T], tuple[Iterable[tuple[Any, Any]], Hashable]],
    unflatten_func: Callable[[Any, Sequence[Any]], T],
    flatten_func: Callable[[T], tuple[Iterable[Any], Hashable]] | None = None,
) -> None:
    """Like `register_pytree_node`, but the children come as `(key, child)`, which paths show.

    `flatten_func`, if given, is a quicker way to the same children without their keys.
    """

    def open_(node: T) -> tuple[list[Any], Hashable]:
        pairs, static = flatten_with_keys(node)
        return [child for _, child in pairs], static

    def keys(static: Any, count: int) -> list[Any]:
        hollow = unflatten_func(static, [object()] * count)
        return [key for key, _ in flatten_with_keys(hollow)[0]]

    _register(nodetype, Kind(flatten_func or open_, unflatten_func, keys))


def register_pytree_with_keys_class(cls: type[T]) -> type[T]:
    """Class decorator: register with the methods `tree_flatten_with_keys` and `tree_unflatten`."""
    methods: Any = cls
    quicker = getattr(cls, "tree_flatten", None)
    register_pytree_with_keys(cls, methods.tree_flatten_with_keys, methods.tree_unflatten, quicker)
    return cls


def register_static(cls: type[T]) -> type[T]:
    """Class decorator: instances are hashable settings, which have no leaves."""
    register_pytree_node(cls, lambda node: ((), node), lambda node, children: node)
    return cls


def static(**options: Any) -> Any:
    """Declare a dataclass field that is a hashable setting, not a leaf. It may have a `default`."""
    metadata = {**(options.pop("metadata", None) or {}), "static": True}
    return dataclasses.field(metadata=metadata, **options)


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
