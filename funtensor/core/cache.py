"""A bounded cache that several threads may use."""

from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    """Keeps the `limit` most recently used entries.

    It takes no lock, so a fork cannot leave one held. A race costs at worst a repeated miss.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[Hashable, T] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        value = self._entries.pop(key, None)
        if value is not None:
            self._entries[key] = value
        return value

    def put(self, key: Hashable, value: T) -> T:
        self._entries[key] = value
        if len(self._entries) > self._limit:
            with suppress(KeyError):
                self._entries.popitem(last=False)
        return value
