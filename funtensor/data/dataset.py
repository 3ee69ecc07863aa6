"""A tree of arrays whose first axis runs over examples, and ways to split it."""

import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor import numpy as fnp
from funtensor import random, tree
from funtensor.core.concrete import as_array
from funtensor.core.errors import ShapeError, located
from funtensor.random.keys import KeyLike


class Dataset:
    """Arrays of one length: `Dataset(x, y)`, or any one tree, as in `Dataset({"x": x, "y": y})`.

    Indexing picks the same examples of every array. NumPy arrays are copied; to share a large one
    or a memory map, pass `fnp.asarray(x, copy=False)`. A Dataset is a tree itself.

    >>> pairs = Dataset(fnp.arange(5), fnp.arange(5) * 10)
    >>> len(pairs), [column.tolist() for column in pairs[1:3]]
    (5, [[1, 2], [10, 20]])
    """

    __slots__ = ("arrays",)

    def __init__(self, *arrays: Any) -> None:
        given = arrays[0] if len(arrays) == 1 else arrays
        found = tree.leaves_with_path(given.arrays if isinstance(given, Dataset) else given)
        if not found:
            raise located(ValueError, "Dataset needs at least one array")
        for path, leaf in found:
            where, shape = tree.keystr(path) or "the root", getattr(leaf, "shape", ())
            if not shape:
                raise located(
                    TypeError,
                    f"Dataset: {leaf!r} at {where} has no axis of examples. "
                    "Convert a list with funtensor.numpy.asarray.",
                )
            if shape[0] != len(found[0][1]):
                raise located(
                    ShapeError,
                    f"Dataset: {where} has {shape[0]} examples, "
                    f"but {tree.keystr(found[0][0])} has {len(found[0][1])}",
                )
        self.arrays: Any = tree.map(
            lambda leaf: as_array(leaf, "an array of a Dataset"),
            given.arrays if isinstance(given, Dataset) else given,
        )

    def __repr__(self) -> str:
        return f"Dataset({tree.map(lambda x: getattr(x, 'type', x), self.arrays)})"

    def __len__(self) -> int:
        return len(tree.leaves(self.arrays)[0])

    def __getitem__(self, index: Any) -> Any:
        return tree.map(lambda x: x[index], self.arrays)


def _rebuild(static: None, children: Sequence[Any]) -> Dataset:
    dataset = object.__new__(Dataset)
    (dataset.arrays,) = children
    return dataset


tree.register_pytree_node(Dataset, lambda dataset: ((dataset.arrays,), None), _rebuild)


def split(dataset: Any, sizes: Sequence[float], *, key: KeyLike | None = None) -> list[Dataset]:
    """Parts that hold each example once: consecutive ones, or random ones if there is a `key`.

    `sizes` are counts that add up to the length, or fractions that add up to 1.

    >>> [len(part) for part in split(fnp.arange(10), [0.75, 0.25], key=random.key(0))]
    [8, 2]
    """
    whole = Dataset(dataset)
    ends = list(itertools.accumulate(_counts(sizes, len(whole)), initial=0))
    order = fnp.arange(len(whole)) if key is None else random.permutation(key, len(whole))
    return [Dataset(whole[order[start:stop]]) for start, stop in itertools.pairwise(ends)]


def _counts(sizes: Sequence[float], total: int) -> list[int]:
    if np.ndim(sizes) == 1 and all(size >= 0 for size in sizes):
        if all(isinstance(size, numbers.Integral) for size in sizes):
            if sum(sizes) == total:
                return [int(size) for size in sizes]
        elif math.isclose(sum(sizes), 1, rel_tol=1e-6):
            # Rounding the ends, not the sizes, loses no example.
            ends = [min(round(end * total), total) for end in itertools.accumulate(sizes[:-1])]
            return [stop - start for start, stop in itertools.pairwise([0, *ends, total])]
    raise located(
        ValueError,
        f"split: sizes are counts that sum to {total} or fractions that sum to 1, not {sizes}",
    )
