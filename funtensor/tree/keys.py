"""The steps of a path from the root of a tree to a leaf."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

KeyPath: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True)
class SequenceKey:
    """A position in a list or a tuple."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclass(frozen=True)
class DictKey:
    """A key of a dictionary."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclass(frozen=True)
class GetAttrKey:
    """A field of a namedtuple or a dataclass."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclass(frozen=True)
class FlattenedIndexKey:
    """A position among the children of a type that was registered without keys."""

    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"


def keystr(keys: Iterable[Any], *, simple: bool = False, separator: str = "") -> str:
    """A path as text. With `simple`, the keys have no brackets, dots or quotes.

    >>> path = DictKey("layers"), SequenceKey(0), GetAttrKey("bias")
    >>> keystr(path), keystr(path, simple=True, separator="/")
    ("['layers'][0].bias", 'layers/0/bias')
    """
    return separator.join(str(bare(key) if simple else key) for key in keys)


def bare(key: Any) -> Any:
    """The index, name or dictionary key that a step holds."""
    if isinstance(key, SequenceKey | DictKey | GetAttrKey | FlattenedIndexKey):
        return getattr(key, fields(key)[0].name)
    return key
