"""Arrays with labelled axes, and the cheapest way to sum a product of a few of them."""

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from funtensor.compiler import tuning
from funtensor.core.array import Array
from funtensor.core.dtypes import DType
from funtensor.primitives.contraction import contract, spec_of
from funtensor.primitives.elementwise import converted, like, select
from funtensor.primitives.indexing import gather, scatter
from funtensor.primitives.shapes import broadcast, filled, reduce_sum, transposed

Labels = tuple[Hashable, ...]


class Factor(NamedTuple):
    """With `hot`, the array holds indices, and stands for their one-hot rows along that label."""

    array: Array
    labels: Labels
    hot: tuple[Hashable, int] | None = None  # (label, size)

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict([*zip(self.labels, self.array.shape), *filter(None, [self.hot])])

    def renamed(self, rename: Callable[[Hashable], Hashable]) -> "Factor":
        hot = self.hot and (rename(self.hot[0]), self.hot[1])
        return Factor(self.array, tuple(map(rename, self.labels)), hot)

    def is_same(self, other: "Factor") -> bool:
        return self.array is other.array and self[1:] == other[1:]

    def shifted(self, offset: int, size: int) -> "Factor":
        """One-hot rows moved along an axis of another size. Those that fall off it are zero."""
        assert self.hot is not None
        label, old = self.hot
        index = _from_the_start(self.array, old)
        inside = (index >= max(-offset, 0)) & (index < old)
        return Factor(select(inside, index + offset, like(index, size)), self.labels, (label, size))

    def arranged(self, sizes: dict[Hashable, int]) -> Array:
        """The array with just these axes, in this order, repeated along those that it lacks."""
        own = [label for label in sizes if label in self.labels]
        ordered = transposed(self.array, [self.labels.index(label) for label in own])
        axes = tuple([list(sizes).index(label) for label in own])
        return (
            broadcast(ordered, shape=tuple(sizes.values()), axes=axes)
            if ordered.ndim or sizes
            else ordered
        )

    def summed_to(self, kept: Collection[Hashable]) -> "Factor":
        axes = tuple([axis for axis, label in enumerate(self.labels) if label not in kept])
        array = reduce_sum(self.array, axes=axes) if axes else self.array
        return Factor(array, tuple([label for label in self.labels if label in kept]))


def _from_the_start(index: Array, size: int) -> Array:
    return select(index < 0, index + size, index)


def sizes_of(factors: Sequence[Factor]) -> dict[Hashable, int]:
    return {label: n for factor in factors for label, n in factor.sizes.items()}


def combined(op: Callable[..., Array], *factors: Factor) -> Factor:
    """An elementwise function of factors, over the union of their axes."""
    sizes = sizes_of(sorted(factors, key=lambda factor: -factor.array.size))
    return Factor(op(*[factor.arranged(sizes) for factor in factors]), tuple(sizes))


def product(x: Factor, y: Factor, kept: Sequence[Hashable]) -> Factor:
    """`x * y`, summed over every label that is not kept."""
    x, y = x.summed_to({*y.labels, *kept}), y.summed_to({*x.labels, *kept})
    labels = tuple([label for label in kept if label in x.labels + y.labels])
    return Factor(contract(x.array, y.array, spec=spec_of(x.labels, y.labels, labels)), labels)


def best_order(
    operands: Sequence[Labels], result: Labels, sizes: dict[Hashable, int]
) -> tuple[float, list[tuple[int, int, Labels]]]:
    """The cost of the cheapest order, and for each product its two operands and its labels.

    The operands of a product leave the list, and it joins the end.
    """
    best: tuple[float, list[tuple[int, int, Labels]]] = (math.inf if len(operands) > 1 else 0, [])
    for i, j in itertools.combinations(range(len(operands)), 2):
        rest = [labels for k, labels in enumerate(operands) if k not in (i, j)]
        both = tuple(dict.fromkeys(operands[i] + operands[j]))
        later = {*result, *itertools.chain(*rest)}
        kept = tuple([label for label in both if label in later]) if rest else result
        work, written = (math.prod(sizes[label] for label in labels) for labels in (both, kept))
        cost, steps = best_order([*rest, kept], result, sizes)
        best = min(
            best,
            (cost + work + tuning.MEMORY_COST * written, [(i, j, kept), *steps]),
            key=lambda b: b[0],
        )
    return best


class Total(NamedTuple):
    value: Array
    magnitude: Callable[[], Array]  # the same, had the terms of the last sum not cancelled
    cost: float


def total(factors: Sequence[Factor], result: dict[Hashable, int], dtype: DType) -> Total | None:
    """The product of the factors, summed down to `result`. None if one-hot rows forbid it."""
    dense = _without_one_hots(factors, result, dtype)
    if dense is None:
        return None
    factors, scattered = dense
    if scattered is None:
        return _dense_total(factors, result)
    assert scattered.hot is not None
    batch = {label: n for label, n in result.items() if label in scattered.labels}
    rest = {label: n for label, n in result.items() if label not in scattered.sizes}
    places = batch | dict(zip(scattered.labels, scattered.array.shape))
    rows, sizes = _dense_total(factors, places | rest), batch | dict([scattered.hot]) | rest
    operands = filled(0, tuple(sizes.values()), dtype), rows.value, scattered.arranged(places)
    found = Factor(scatter(*operands, batch=len(batch), combine="add", unique=False), tuple(sizes))
    value = found.arranged(result)
    return Total(value, lambda: abs(value), rows.cost + tuning.MEMORY_COST * value.size)


def _dense_total(factors: Sequence[Factor], result: dict[Hashable, int]) -> Total:
    pending, present = list(factors), sizes_of(factors)
    kept = tuple([label for label in result if label in present])
    cost, steps = best_order([factor.labels for factor in pending], kept, present)
    last: Sequence[Factor] = ()
    for i, j, labels in steps:
        last = pending.pop(j), pending.pop(i)
        pending.append(product(last[1], last[0], labels))
    value = pending[0].summed_to(kept).arranged(result)

    def magnitude() -> Array:
        if not last:
            return abs(value)
        x, y = (Factor(abs(factor.array), factor.labels) for factor in last)
        return product(y, x, kept).arranged(result)

    return Total(value, magnitude, cost)


def _without_one_hots(
    factors: Sequence[Factor], result: Collection[Hashable], dtype: DType
) -> tuple[list[Factor], Factor | None] | None:
    """Dense factors with the same product, but for one whose rows are to be scattered."""
    dense = [factor for factor in factors if factor.hot is None]
    hots = [factor for factor in factors if factor.hot is not None]
    if not hots:
        return dense, None
    assert hots[0].hot is not None
    label, size = hots[0].hot
    sharing = [factor for factor in dense if label in factor.labels]
    if any(x.hot != hots[0].hot for x in hots) or (label in result and (sharing or len(hots) > 1)):
        return None
    if label in result:
        return dense, hots[0]
    if len(hots) > 1 or not sharing:

        def same(*indices: Array) -> Array:
            first, *others = (_from_the_start(i, size) for i in indices)
            inside = (first >= 0) & (first < size)
            return converted(inside & (first == others[0]) if others else inside, dtype)

        dense.append(combined(same, *[Factor(x.array, x.labels) for x in hots]))
    return [_picked(x, hots[0], label) if label in x.labels else x for x in dense], None


def _picked(x: Factor, index: Factor, label: Hashable) -> Factor:
    batch = {k: n for k, n in x.sizes.items() if k in index.labels}
    rest = {k: n for k, n in x.sizes.items() if k not in index.sizes}
    places = batch | dict(zip(index.labels, index.array.shape))
    table = x.arranged(batch | {label: x.sizes[label]} | rest)
    return Factor(gather(table, index.arranged(places), batch=len(batch)), tuple(places | rest))
