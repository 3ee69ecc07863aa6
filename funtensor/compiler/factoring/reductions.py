"""Reducing a sum of products, or the product of two, from their factors."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from funtensor.compiler.factoring.factors import Total, total
from funtensor.compiler.factoring.sums import Sum, Term
from funtensor.core.array import Array
from funtensor.core.dtypes import DType
from funtensor.primitives.shapes import filled

Sizes = dict[Hashable, int]


class Operand(NamedTuple):
    """A Sum, and the label that each of its fine axes takes in a product."""

    value: Sum
    labels: Sequence[Hashable]

    def terms(self, tag: int) -> list[Term]:
        def rename(label: Hashable) -> Hashable:
            return self.labels[label] if isinstance(label, int) else (tag, label)

        return [tuple([x.renamed(rename) for x in term]) for term in self.value.gathered_terms()]


def _added(values: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, values)


def is_square(operands: Sequence[Operand]) -> bool:
    first, last = operands[0], operands[-1]
    return len(operands) == 2 and first.value is last.value and first.labels == last.labels


def reduced(operands: Sequence[Operand], result: Sizes, dtype: DType) -> Total | None:
    """The product of one operand or two, summed down to `result`."""
    every = {k: n for x in operands for k, n in zip(x.labels, x.value.fine)}
    columns = [list(enumerate(x.terms(tag))) for tag, x in enumerate(operands)]
    symmetric = is_square(operands)
    parts: list[tuple[int, Total]] = []
    for choice in itertools.product(*columns):
        numbers, factors = [n for n, _ in choice], [x for _, term in choice for x in term]
        if symmetric and numbers[0] > numbers[1]:
            continue
        found = total(factors, result, dtype)
        if found is None:
            return None
        # A term that is constant along a summed axis counts once for each place along it.
        present = {k for x in factors for k in x.sizes}
        copies = math.prod(n for k, n in every.items() if k not in present and k not in result)
        parts.append((copies * (2 if symmetric and numbers[0] < numbers[1] else 1), found))
    if not parts:
        zeros = filled(0, tuple(result.values()), dtype)
        return Total(zeros, lambda: zeros, 0)

    def weighted(pick: Callable[[Total], Array]) -> Array:
        return _added(pick(part) * count for count, part in parts)

    cost = sum(part.cost for _, part in parts)
    return Total(
        weighted(lambda part: part.value), lambda: weighted(lambda part: part.magnitude()), cost
    )
