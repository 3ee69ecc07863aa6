"""The shape of a tree without its leaves, and the walks that separate and join the two."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from funtensor.tree.keys import KeyPath, keystr
from funtensor.tree.nodes import KIND_OF

IsLeaf = Callable[[Any], bool] | None

# None for a leaf, otherwise (type, static data, children). Plain tuples compare and hash in C.
Node = tuple[type, Any, tuple[Any, ...]] | None


class Structure:
    """A tree with its leaves taken out. Hashable, and equal for trees of the same shape."""

    __slots__ = ("num_leaves", "root")

    def __init__(self, root: Node, num_leaves: int) -> None:
        self.root = root
        self.num_leaves = num_leaves

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self.root == other.root

    def __hash__(self) -> int:
        return hash(self.root)

    def __repr__(self) -> str:
        return f"Structure({_show(self.root)})"

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The tree of this shape that holds `leaves`."""
        items = list(leaves)
        if len(items) != self.num_leaves:
            raise ValueError(f"{self} takes {self.num_leaves} leaves, not {len(items)}")
        return items[0] if self.root is None else _build(self.root, iter(items))

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The parts of `tree` that stand where this structure has its leaves."""
        parts: list[Any] = []
        _match(self.root, tree, parts, [])
        return parts

    def paths(self) -> list[str]:
        """Where each leaf is, as in `['layers'][0].bias`."""
        return [keystr(path) for path in self.key_paths()]

    def key_paths(self) -> list[KeyPath]:
        """The keys that lead to each leaf."""
        return list(_paths(self.root, ()))


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """The leaves of a tree, dictionaries in the order of their keys, and its structure."""
    leaves: list[Any] = []
    root = _open(tree, leaves, is_leaf)
    return leaves, Structure(root, len(leaves))


def _open(tree: Any, leaves: list[Any], is_leaf: IsLeaf) -> Node:
    kind = KIND_OF[type(tree)]
    if kind is None or (is_leaf is not None and is_leaf(tree)):
        leaves.append(tree)
        return None
    children, static = kind.open(tree)
    nodes: list[Node] = []
    for child in children:
        if KIND_OF[type(child)] is None:  # as below, without a call for each leaf
            leaves.append(child)
            nodes.append(None)
        else:
            nodes.append(_open(child, leaves, is_leaf))
    return type(tree), static, tuple(nodes)


def _build(node: Any, leaves: Iterator[Any]) -> Any:
    cls, static, children = node
    kind: Any = KIND_OF[cls]
    return kind.build(static, [next(leaves) if c is None else _build(c, leaves) for c in children])


def _keys(node: Any) -> Any:
    kind: Any = KIND_OF[node[0]]
    return kind.keys(node[1], len(node[2]))


def _match(node: Node, tree: Any, parts: list[Any], trail: list[tuple[Node, int]]) -> None:
    """`trail` holds the nodes above and the child taken at each: keys are made only to fail."""
    if node is None:
        parts.append(tree)
        return
    kind = KIND_OF[type(tree)]
    if kind is not None and type(tree) is node[0]:
        items, static = kind.open(tree)
        items = list(items)
        if static == node[1] and len(items) == len(node[2]):
            for i, child in enumerate(node[2]):
                if child is None:
                    parts.append(items[i])
                else:
                    _match(child, items[i], parts, [*trail, (node, i)])
            return
    path = keystr(_keys(above)[i] for above, i in trail)
    raise ValueError(
        f"trees differ at {path or 'the root'}: expected {_show(node)}, "
        f"found {_show(_open(tree, [], None))}"
    )


def _paths(node: Node, path: KeyPath) -> Iterator[KeyPath]:
    if node is None:
        yield path
    else:
        for child, key in zip(node[2], _keys(node)):
            yield from _paths(child, (*path, key))


def _show(node: Node) -> str:
    if node is None:
        return "*"
    cls, static, children = node
    items = [_show(child) for child in children]
    if cls is type(None):
        return "None"
    if cls is list:
        return f"[{', '.join(items)}]"
    if cls is tuple:
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    if cls is dict:
        return "{" + ", ".join(f"{key!r}: {item}" for key, item in zip(static, items)) + "}"
    return f"{cls.__name__}{'' if static in (None, ()) else [static]}({', '.join(items)})"
