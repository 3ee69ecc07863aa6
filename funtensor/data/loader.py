"""Batches of a dataset. Each is a function of the step's number, so a loader has no state."""

import itertools
from collections.abc import Hashable, Iterator
from typing import Any, Literal

from funtensor import lax, random
from funtensor import numpy as fnp
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.data.dataset import Dataset
from funtensor.numpy.arguments import integer, one_of
from funtensor.random.keys import Key, KeyLike, state_of


class Loader:
    """Batches of a Dataset or a tree of arrays; with a `key`, in a new order each epoch.

    `last` says what becomes of a last batch that is short: "keep" it, "drop" it, or "pad" it.
    With "pad" every item is `(batch, mask)`. The mask is False for the padding, which repeats real
    examples, so a loss is finite on it. `len(loader)` is the number of batches in an epoch.

    With an `axis_name`, each rank (or example of a vmap) gets its own part of every batch. The
    batches themselves do not depend on the number of ranks. Uneven parts need "pad".

    >>> loader = Loader(fnp.arange(5), 2, last="pad")
    >>> [(batch.tolist(), mask.tolist()) for batch, mask in loader][1:]
    [([2, 3], [True, True]), ([4, 0], [True, False])]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        key: KeyLike | None = None,
        last: Literal["keep", "drop", "pad"] = "keep",
        axis_name: Hashable = None,
    ) -> None:
        one_of("Loader", "last", last, ("keep", "drop", "pad"))
        self.dataset, self.last, self.axis_name = Dataset(dataset), last, axis_name
        self.batch_size = _at_least(1, "batch_size", batch_size)
        self.key = None if key is None else Key(state_of("Loader", key))
        if not len(self):
            raise located(
                ValueError,
                f"Loader: {len(self.dataset)} examples make no batch of {batch_size} "
                f"with last={last!r}",
            )

    def __len__(self) -> int:
        full, rest = divmod(len(self.dataset), self.batch_size)
        return full + (rest > 0 and self.last != "drop")

    def __iter__(self) -> Iterator[Any]:
        if self.key is not None:
            raise located(
                TypeError,
                "a Loader with a key must be told the epoch, or each would have the same order: "
                "iterate over loader.epoch(number) or loader.steps(start, stop)",
            )
        return self.epoch(0)

    def epoch(self, number: int) -> Iterator[Any]:
        """The batches of epoch 0, 1, 2, ..."""
        start = _at_least(0, "the epoch", number) * len(self)
        return self.steps(start, start + len(self))

    def steps(self, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        """Batches `start` to `stop`, counted through the epochs, and without end by default.

        To resume training, start from the number of steps that were done.
        """
        first = _at_least(0, "start", start)
        numbers = itertools.count(first) if stop is None else range(first, stop)
        return self._batches(iter(numbers))

    def stacked(self, epoch: ArrayLike = 0) -> Any:
        """A whole epoch as arrays `[len(loader), batch_size, ...]`, for `lax.scan`.

        `epoch` may be traced.
        """
        if self.last == "keep" and len(self.dataset) % self.batch_size:
            raise located(ValueError, "Loader: to stack a short last batch, 'drop' or 'pad' it")
        places = fnp.arange(len(self) * self.batch_size).reshape(len(self), self.batch_size)
        return self._item(self._order(epoch)[places], places)

    def _batches(self, numbers: Iterator[int]) -> Iterator[Any]:
        count, size = len(self), self.batch_size
        for epoch, steps in itertools.groupby(numbers, lambda step: step // count):
            order = self._order(epoch)
            places = fnp.arange(len(order))
            for step in steps:
                span = slice(step % count * size, (step % count + 1) * size)
                yield self._item(order[span], places[span])

    def _order(self, epoch: ArrayLike) -> Array:
        """The examples of an epoch, and after them any padding."""
        total = len(self.dataset)
        if self.key is None:
            order = fnp.arange(total)
        else:
            order = random.permutation(random.fold_in(self.key, epoch), total)
        return fnp.resize(order, len(self) * self.batch_size) if self.last == "pad" else order

    def _item(self, examples: Array, places: Array) -> Any:
        real = places < len(self.dataset)
        if self.axis_name is not None:
            size = examples.shape[-1]
            mine = self._part(size)
            examples, real = examples[..., mine % size], real[..., mine % size] & (mine < size)
        batch = self.dataset[examples]
        return (batch, real) if self.last == "pad" else batch

    def _part(self, size: int) -> Array:
        """This rank's places in a batch. Those from `size` on are padding."""
        ranks = lax.axis_size(self.axis_name)
        short = len(self.dataset) % self.batch_size if self.last == "keep" else 0
        for count in (self.batch_size, short):
            if count % ranks and self.last != "pad":
                raise located(
                    ValueError,
                    f"Loader: a batch of {count} does not divide among {ranks} ranks, and a mean "
                    "of their means would be wrong. Use last='pad', and weight by the mask.",
                )
        each = -(-size // ranks)
        return lax.axis_index(self.axis_name) * each + fnp.arange(each)


def _at_least(least: int, what: str, value: Any) -> int:
    number = integer("Loader", what, value)
    if number < least:
        raise located(ValueError, f"Loader: {what} must be at least {least}, not {number}")
    return number
