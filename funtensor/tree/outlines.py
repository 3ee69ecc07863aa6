"""A tree's structure as text that is the same in every process, for ranks to compare."""

import dataclasses
import enum
import functools
import numbers
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from funtensor.tree.walk import Node, Structure


@functools.lru_cache(256)
def outline(structure: Structure) -> tuple[str, ...]:
    """For each leaf, its path and the containers that open between the leaf before and it.

    The last also has those that follow it, which hold no leaf.
    """
    groups: list[list[str]] = [[]]
    for container in _containers(structure.root):
        if container is None:
            groups.append([])
        else:
            groups[-1].append(container)
    texts = [
        f"{path} in {', '.join(group)}" if group else path
        for path, group in zip(structure.paths(), groups)
    ]
    if texts and groups[-1]:
        texts[-1] += f" before {', '.join(groups[-1])}"
    return tuple(texts)


def _containers(node: Node) -> Iterator[str | None]:
    """Each container in order, and None for each leaf."""
    if node is None:
        yield None
        return
    cls, static, children = node
    is_plain = static is None or (type(static) is tuple and not static)
    yield cls.__qualname__ + ("" if is_plain else f"[{_portable(static)}]")
    for child in children:
        yield from _containers(child)


def _portable(value: Any) -> str:
    """Unlike `repr`, with no address and no order of hashing. Other objects show their class."""
    if value is None or isinstance(value, str | bytes | range | enum.Enum | np.dtype):
        return repr(value)
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if isinstance(value, numbers.Real):  # 1, 1.0 and True make equal structures
        return str(int(number)) if (number := float(value)).is_integer() else repr(number)
    if isinstance(value, numbers.Complex):
        return repr(complex(value))
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_portable, value))})"
    if isinstance(value, Set | Mapping):
        items = value.items() if isinstance(value, Mapping) else value
        return "{" + ", ".join(sorted(map(_portable, items))) + "}"
    if isinstance(value, functools.partial):
        return "partial" + _portable((value.func, value.args, value.keywords))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, f.name) for f in dataclasses.fields(value) if f.compare]
        return type(value).__qualname__ + _portable(fields)
    return str(getattr(value, "__qualname__", type(value).__qualname__))
