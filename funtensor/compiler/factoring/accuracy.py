"""Keeping the square of a sum of products as accurate as that of the array itself.

Taken pair by pair, it has the square of the sum's condition number: terms that cancel to one part
in 10**4 leave no digit of a float32 norm. That is detected, and the result computed again. The
square of a factor can also overflow or underflow where the product's would not. That is avoided,
since the gradient of a confident example really is that small.
"""

import functools
import math
import operator
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from funtensor.compiler import tuning
from funtensor.compiler.factoring.factors import Factor, combined
from funtensor.compiler.factoring.reductions import Operand, reduced
from funtensor.compiler.factoring.sums import Sum, Term
from funtensor.core.array import Array
from funtensor.core.dtypes import DType
from funtensor.primitives.arithmetic import maximum, multiply
from funtensor.primitives.elementwise import like, select
from funtensor.primitives.logic import isfinite
from funtensor.primitives.reductions import reduce_max, reduce_min
from funtensor.primitives.shapes import filled


def all_of(flags: Iterable[Array]) -> Array:
    """Whether every element of every array is true."""
    scalars = [reduce_min(x, axes=tuple(range(x.ndim))) if x.ndim else x for x in flags if x.size]
    return functools.reduce(operator.and_, scalars, filled(True, (), np.dtype(bool)))


def balanced(value: Sum) -> Sum:
    """The same sum with the rows of one factor of each term scaled to 1, and the other to match."""

    def change(term: Term) -> Term:
        if not _is_dense_pair(term):
            return term
        first = term[0].array.size >= term[1].array.size
        large, small = term if first else term[::-1]
        largest, labels = _largest(large, small.labels)[:2]
        unit = maximum(largest, like(largest, float(np.finfo(largest.dtype).tiny)))
        pair = (
            combined(multiply, large, Factor(1 / unit, labels)),
            combined(multiply, small, Factor(select(largest > 0, unit, like(unit, 0)), labels)),
        )
        return pair if first else pair[::-1]

    return replace(value, terms=tuple(map(change, value.terms)))


def is_accurate(value: Sum, kept: Sequence[int], dtype: DType) -> Array | None:
    """Whether each squared norm, over the axes that are not kept, can be taken from the factors.

    If so, a sum of the value over those norms can be too. None if there is no way to tell.
    """
    # A huge factor would magnify what the other loses, when it is divided by a huge norm.
    huge = math.sqrt(np.finfo(dtype).max)
    pairs = [pair for term in value.terms if _is_dense_pair(term) for pair in (term, term[::-1])]
    flags = [_largest(x, other.labels).array < huge for x, other in pairs]
    if not is_one_product(value):
        operand = Operand(balanced(value), range(len(value.fine)))
        squares = reduced([operand, operand], {k: value.fine[k] for k in kept}, dtype)
        if squares is None:
            return None
        terms = squares.magnitude() - float(np.finfo(dtype).tiny)  # below that, none is accurate
        flags += [isfinite(squares.value), squares.value >= terms * tuning.CANCELLATION]
    return all_of(flags)


def batch_labels(value: Sum) -> list[int]:
    """The axes that both factors of each contraction have: the examples."""
    pairs = [
        term for term in value.terms if len(term) == 2 and term[0].sizes.keys() & term[1].sizes
    ]
    return [k for k in range(len(value.fine)) if all(k in x.sizes for term in pairs for x in term)]


def is_one_product(value: Sum) -> bool:
    """Whether it has no sum in it at all, and so nothing that could cancel."""
    return len(value.terms) <= 1 and all(
        isinstance(k, int) for term in value.terms for x in term for k in x.sizes
    )


def _is_dense_pair(term: Term) -> bool:
    return len(term) == 2 and not any(x.hot for x in term)


def _largest(x: Factor, kept: Collection[Hashable]) -> Factor:
    axes = tuple([axis for axis, label in enumerate(x.labels) if label not in kept])
    array = reduce_max(abs(x.array), axes=axes) if axes else abs(x.array)
    return Factor(array, tuple([label for label in x.labels if label in kept]))
