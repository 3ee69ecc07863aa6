"""Taking flat lists apart by a mask or by counts, and putting them together again."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Mask = tuple[bool, ...]


def chosen(items: Iterable[T], mask: Iterable[bool]) -> list[T]:
    return [item for item, wanted in zip(items, mask, strict=True) if wanted]


def rejected(items: Iterable[T], mask: Iterable[bool]) -> list[T]:
    return [item for item, wanted in zip(items, mask, strict=True) if not wanted]


def merged(mask: Iterable[bool], if_true: Iterable[Any], if_false: Iterable[Any] = ()) -> list[Any]:
    """Undo `chosen` and `rejected`. Places that nothing is left for hold None."""
    sources = iter(if_false), iter(if_true)
    return [next(sources[wanted], None) for wanted in mask]


def present(items: Iterable[object]) -> Mask:
    return tuple([item is not None for item in items])


def either(*masks: Sequence[bool]) -> Mask:
    return tuple(map(any, zip(*masks, strict=True)))


def cut(items: Sequence[T], *counts: int) -> list[Sequence[T]]:
    """Consecutive parts of the given lengths, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(items[start : start + count])
        start += count
    return [*parts, items[start:]]


def fixed_point(mask: Sequence[bool], spread: Callable[[Mask], Sequence[bool]]) -> Mask:
    """Add what `spread` gives to the mask, until it gives nothing new."""
    settled = tuple(mask)
    while (wider := either(settled, spread(settled))) != settled:
        settled = wider
    return settled
