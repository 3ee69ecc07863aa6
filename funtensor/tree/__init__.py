"""Nested containers of arrays.

A tree is a leaf, or a dict, list, tuple, namedtuple, None, dataclass or registered type whose
children are trees. None is a container with no children.
"""

import builtins
import functools
from collections.abc import Callable, Iterable
from typing import Any

from funtensor.tree.keys import KeyPath, keystr
from funtensor.tree.nodes import (
    register_dataclass,
    register_pytree_node,
    register_pytree_node_class,
    static,
)
from funtensor.tree.walk import IsLeaf, Structure, flatten

__all__ = [
    "Structure",
    "all",
    "broadcast",
    "flatten",
    "flatten_with_path",
    "keystr",
    "leaves",
    "leaves_with_path",
    "map",
    "map_with_path",
    "reduce",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "static",
    "structure",
    "transpose",
    "unflatten",
]

_NOTHING: Any = object()


def unflatten(treedef: Structure, leaves: Iterable[Any]) -> Any:
    """The tree of structure `treedef` that holds `leaves`."""
    return treedef.unflatten(leaves)


def leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of a tree, dictionaries in the order of their keys."""
    return flatten(tree, is_leaf)[0]


def structure(tree: Any, is_leaf: IsLeaf = None) -> Structure:
    """A tree with its leaves taken out."""
    return flatten(tree, is_leaf)[1]


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply `f` to the corresponding leaves of trees of one structure.

    >>> map(lambda a, b: a + b, {"w": [1, 2]}, {"w": [10, 20]})
    {'w': [11, 22]}
    """
    first, shape = flatten(tree, is_leaf)
    return shape.unflatten(builtins.map(f, first, *[shape.flatten_up_to(t) for t in rest]))


def flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None
) -> tuple[list[tuple[KeyPath, Any]], Structure]:
    """Pairs of a path and a leaf, and the structure. `keystr` turns a path into text."""
    found, shape = flatten(tree, is_leaf)
    return list(zip(shape.key_paths(), found)), shape


def leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    """Pairs of a path and a leaf."""
    return flatten_with_path(tree, is_leaf)[0]


def map_with_path(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Like `map`, with the path of the leaves as the first argument of `f`.

    >>> map_with_path(lambda path, x: keystr(path), {"w": [1, 2]})
    {'w': ["['w'][0]", "['w'][1]"]}
    """
    first, shape = flatten(tree, is_leaf)
    others = [shape.flatten_up_to(t) for t in rest]
    return shape.unflatten(builtins.map(f, shape.key_paths(), first, *others))


def reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _NOTHING,
    is_leaf: IsLeaf = None,
) -> Any:
    """Fold `function` over the leaves, left to right."""
    start = () if initializer is _NOTHING else (initializer,)
    return functools.reduce(function, leaves(tree, is_leaf), *start)


def all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return builtins.all(leaves(tree, is_leaf))


def broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Repeat each leaf of `prefix_tree` over the part of `full_tree` that it stands for."""
    return map(
        lambda leaf, part: map(lambda _: leaf, part), prefix_tree, full_tree, is_leaf=is_leaf
    )


def transpose(
    outer_treedef: Structure, inner_treedef: Structure | None, pytree_to_transpose: Any
) -> Any:
    """Turn an outer tree of inner trees inside out.

    >>> transpose(structure([0, 0]), None, [{"a": 1}, {"a": 2}])
    {'a': [1, 2]}
    """
    parts = outer_treedef.flatten_up_to(pytree_to_transpose)
    inner = structure(parts[0]) if inner_treedef is None else inner_treedef
    rows = [inner.flatten_up_to(part) for part in parts]
    return inner.unflatten(
        outer_treedef.unflatten(row[i] for row in rows) for i in range(inner.num_leaves)
    )
