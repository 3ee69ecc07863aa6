"""Reducing sums of products from their factors, and telling when that was not accurate.

The square of a sum, taken pair by pair, has the square of its condition number: terms that
cancel to one part in 10**4 leave no digit of a float32 norm. Its factors can also overflow or
underflow where their product would not. So each such result comes with a flag.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from funtensor.compiler import tuning
from funtensor.compiler.factoring.factors import Factor, Total, total
from funtensor.compiler.factoring.sums import Sum, Term
from funtensor.core.array import Array
from funtensor.core.dtypes import DType
from funtensor.primitives.arithmetic import minimum
from funtensor.primitives.logic import isfinite
from funtensor.primitives.reductions import reduce_max, reduce_min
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


def everywhere(flags: Array) -> Array:
    return reduce_min(flags, axes=tuple(range(flags.ndim))) if flags.ndim else flags


def reduced(operands: Sequence[Operand], result: Sizes, dtype: DType) -> Total | None:
    """The product of one operand or two, summed down to `result`."""
    every = {k: n for x in operands for k, n in zip(x.labels, x.value.fine)}
    columns = [list(enumerate(x.terms(tag))) for tag, x in enumerate(operands)]
    symmetric = len(operands) == 2 and operands[0].value is operands[1].value
    symmetric = symmetric and operands[0].labels == operands[1].labels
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


def batch_labels(value: Sum) -> list[int]:
    """The axes that both factors of each contraction have: the examples."""
    pairs = [
        term for term in value.terms if len(term) == 2 and set(term[0].sizes) & set(term[1].sizes)
    ]
    return [k for k in range(len(value.fine)) if all(k in x.sizes for term in pairs for x in term)]


def is_accurate(value: Sum, kept: Sequence[int], dtype: DType) -> Array | None:
    """Whether each squared norm, over the axes that are not kept, can be taken from the factors."""
    operand = Operand(value, range(len(value.fine)))
    sizes: Sizes = {k: value.fine[k] for k in kept}
    squares = reduced([operand, operand], sizes, dtype)
    if squares is None:
        return None
    safe = isfinite(squares.value)
    terms = operand.terms(0)
    if not is_one_product(value):
        safe &= squares.value >= squares.magnitude() * tuning.CANCELLATION
    least = math.sqrt(np.finfo(dtype).tiny) / 8  # below this, a square has lost digits
    for term in terms:
        largest = [_largest(x, sizes) for x in term if x.hot is None]
        if len(largest) == 2:
            safe &= (minimum(*largest) >= least) | (largest[0] * largest[1] < least)
    return everywhere(safe)


def is_one_product(value: Sum) -> bool:
    """Whether it has no sum in it at all, and so nothing that could cancel."""
    return len(value.terms) <= 1 and all(
        isinstance(k, int) for term in value.terms for x in term for k in x.sizes
    )


def _largest(x: Factor, sizes: Sizes) -> Array:
    axes = tuple([axis for axis, label in enumerate(x.labels) if label not in sizes])
    labels = tuple([label for label in x.labels if label in sizes])
    return Factor(reduce_max(abs(x.array), axes=axes), labels).arranged(sizes)
