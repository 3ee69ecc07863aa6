"""A large array as a sum of products of small ones.

Its axes are labelled 0, 1, ... over a `fine` shape, of which the array's own is a merging; so a
reshape changes nothing. Any other label of a term is summed over.
"""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from funtensor.compiler.factoring.factors import Factor, combined, sizes_of
from funtensor.core.array import Array
from funtensor.core.concrete import Literal
from funtensor.core.masks import rejected
from funtensor.core.types import Shape
from funtensor.primitives.elementwise import like, select
from funtensor.primitives.shapes import reshaped
from funtensor.primitives.slicing import along, concatenate, embed, sliced

Term = tuple[Factor, ...]  # one factor or two


def refinement(*shapes: Shape) -> Shape | None:
    """The coarsest shape, without axes of size 1, that each of these is a merging of."""
    ends = sorted({1, *[n for shape in shapes for n in itertools.accumulate(shape, operator.mul)]})
    pairs = list(itertools.pairwise(ends))
    return None if any(b % a for a, b in pairs) else tuple([b // a for a, b in pairs])


def groups(shape: Shape, fine: Shape) -> list[tuple[int, ...]]:
    """For each axis of a shape, the fine axes that it merges."""
    ends = [1, *itertools.accumulate(fine, operator.mul)]
    cuts = [0, *[ends.index(n) for n in itertools.accumulate(shape, operator.mul)]]
    return [tuple(range(a, b)) for a, b in itertools.pairwise(cuts)]


def split(array: Array, parts: Sequence[Sequence[Hashable]], sizes: dict[Any, int]) -> Factor:
    """The array with each axis split into some labels, which may be none."""
    labels = tuple(itertools.chain(*parts))
    return Factor(reshaped(array, tuple([sizes[label] for label in labels])), labels)


@dataclass(frozen=True)
class Sum:
    fine: Shape
    terms: tuple[Term, ...]
    sources: frozenset[int] = frozenset()  # the contractions and scatters that it stands in for
    absorbs: bool = False  # some zero should have absorbed an infinity or a NaN, and will not

    @property
    def weight(self) -> int:
        """The number of elements in its factors."""
        return sum(factor.array.size for term in self.terms for factor in term)

    @property
    def work(self) -> int:
        """The multiplications that computing it would take."""
        return sum(
            math.prod(sizes_of([x._replace(hot=None) for x in term]).values())
            for term in self.terms
        )

    def each(self, change: Callable[[Term], Term | None], **fields: Any) -> "Sum | None":
        terms = [change(term) for term in self.terms]
        return None if None in terms else replace(self, terms=tuple(filter(None, terms)), **fields)

    def refined(self, *shapes: Shape) -> "Sum | None":
        """The same, over a fine shape that those are mergings of too."""
        fine = refinement(self.fine, *shapes)
        if fine is None or fine == self.fine:
            return self if fine else None
        parts: dict[Hashable, Any] = dict(enumerate(groups(self.fine, fine)))

        def finer(x: Factor) -> Factor:
            found = split(
                x.array, [parts.get(k, [k]) for k in x.labels], x.sizes | dict(enumerate(fine))
            )
            return found._replace(hot=x.hot and (parts[x.hot[0]][0], x.hot[1]))

        def change(term: Term) -> Term | None:
            return (
                None
                if any(x.hot and len(parts[x.hot[0]]) > 1 for x in term)
                else tuple(map(finer, term))
            )

        return self.each(change, fine=fine)

    def transposed(self, shape: Shape, axes: Sequence[int]) -> "Sum | None":
        parts = groups(shape, self.fine)
        order: list[Hashable] = [label for axis in axes for label in parts[axis]]
        fine = tuple([self.fine[label] for axis in axes for label in parts[axis]])
        rename: Any = lambda label: order.index(label) if label in order else label  # noqa: E731
        return self.each(lambda term: tuple([x.renamed(rename) for x in term]), fine=fine)

    def nonzero(self) -> "Sum":
        """Without the terms that are a literal zero."""
        zero = [
            len(t) == 1 and isinstance(t[0].array, Literal) and not t[0].array for t in self.terms
        ]
        return replace(self, terms=tuple(rejected(self.terms, zero)))

    def plus(self, other: "Sum") -> "Sum":
        return Sum(
            self.fine,
            self.terms + other.terms,
            self.sources | other.sources,
            self.absorbs or other.absorbs,
        )

    def scaled(self, op: Callable[[Array, Array], Array], by: Factor) -> "Sum | None":
        """`op(self, by)` for a product or a quotient, applied to whichever factor stays smaller."""

        def change(term: Term) -> Term:
            options = [*term, Factor(like(by.array, 1), ())][:2]
            growth = [
                math.inf if x.hot else math.prod((x.sizes | by.sizes).values()) for x in options
            ]
            k = growth.index(min(growth))
            options[k] = combined(op, options[k], by)
            return tuple(options)

        return self.each(change)

    def sliced(self, label: int, part: range) -> "Sum | None":
        """A run of places along one fine axis."""

        def cut(x: Factor) -> Factor:
            if x.hot and x.hot[0] == label:
                return x.shifted(-part.start, len(part))
            if label not in x.labels:
                return x
            return x._replace(array=sliced(x.array, x.labels.index(label), part))

        fine = (*self.fine[:label], len(part), *self.fine[label + 1 :])
        found = self.each(lambda term: tuple(map(cut, term)), fine=fine)
        return found._without(label) if found and len(part) == 1 else found

    def _without(self, label: int) -> "Sum | None":
        """Drop a fine axis that has size 1."""

        def rename(k: Hashable) -> Hashable:
            return k - (k > label) if isinstance(k, int) else k

        def dropped(x: Factor) -> Factor:
            found = split(x.array, [[k] * (k != label) for k in x.labels], x.sizes)
            return found._replace(hot=x.hot).renamed(rename)

        if any(x.hot and x.hot[0] == label for term in self.terms for x in term):
            return None
        fine = self.fine[:label] + self.fine[label + 1 :]
        return self.each(lambda term: tuple(map(dropped, term)), fine=fine)

    def padded(self, label: int, part: range, size: int) -> "Sum | None":
        """With one fine axis put at `part` of a longer one, and zeros elsewhere."""

        def widened(x: Factor) -> Factor:
            if x.hot and x.hot[0] == label:
                return x.shifted(part.start, size)
            if label not in x.labels:
                return x
            shape = tuple([size if k == label else n for k, n in zip(x.labels, x.array.shape)])
            window = along(shape, x.labels.index(label), part)
            return x._replace(array=embed(x.array, shape=shape, windows=(window,)))

        def change(term: Term) -> Term | None:
            return tuple(map(widened, term)) if label in sizes_of(term) else None

        fine = (*self.fine[:label], size, *self.fine[label + 1 :])
        return self.each(change, fine=fine, absorbs=True)

    def selected(self, keep: Factor, other: "Sum", finite: bool) -> "Sum | None":
        """This where `keep` is true, and the other elsewhere. `finite` is a hint for speed."""
        both, mine, theirs = [], [], []
        for x, y in itertools.zip_longest(self.terms, other.terms, fillvalue=()):
            if chosen := _selected(keep, x, y):
                both.append(chosen)
            else:
                mine.append(x)
                theirs.append(y)
        left = replace(self, terms=tuple(filter(None, mine)))._masked(keep, finite)
        right = replace(other, terms=tuple(filter(None, theirs)))._masked(
            keep._replace(array=~keep.array), finite
        )
        return left and right and Sum(self.fine, tuple(both)).plus(left).plus(right)

    def _masked(self, keep: Factor, finite: bool) -> "Sum | None":
        """Zero where `keep` is false.

        Zero times NaN is NaN, so both factors are zeroed, unless they are expected to be finite.
        """

        def zeroed(x: Factor) -> Factor:
            return combined(lambda k, a: select(k, a, like(a, 0)), keep, x)

        terms, missed = [], False
        for term in self.terms:
            if len(term) == 1 and not _spans(term[0], keep):
                term = (*term, zeroed(Factor(like(term[0].array, 1), ())))
            places = [k for k, x in enumerate(term) if _spans(x, keep)]
            if not places:
                return None
            if finite:
                places = [min(places, key=[x.array.size for x in term].__getitem__)]
            terms.append(tuple([zeroed(x) if k in places else x for k, x in enumerate(term)]))
            missed = missed or len(places) < sum(x.hot is None for x in term)
        return replace(self, terms=tuple(terms), absorbs=self.absorbs or missed)

    def gathered_terms(self) -> list[Term]:
        """Its terms, with those of one form joined along their summed axes: n uses are not n**2."""
        alike: dict[Hashable, list[Term]] = defaultdict(list)
        for number, term in enumerate(self.terms):
            own = [frozenset(k for k in x.sizes if isinstance(k, int)) for x in term]
            summed = {frozenset(x.sizes) - labels for x, labels in zip(term, own)}
            joinable = len(term) == 2 and len(summed) == 1
            alike[(*own, *[x.hot for x in term]) if joinable else number].append(term)
        return [terms[0] if len(terms) == 1 else _joined(terms) for terms in alike.values()]


def _spans(x: Factor, mask: Factor) -> bool:
    return x.hot is None and set(mask.labels) <= set(x.labels)


def _selected(keep: Factor, first: Term, second: Term) -> Term | None:
    """One term for a choice between two, if they differ only in factors that can be chosen."""
    if [(x.sizes, x.hot) for x in first] != [(x.sizes, x.hot) for x in second]:
        return None
    if not all(x.is_same(y) or _spans(x, keep) for x, y in zip(first, second)):
        return None
    return tuple(
        [x if x.is_same(y) else combined(select, keep, x, y) for x, y in zip(first, second)]
    )


def _joined(terms: Sequence[Term]) -> Term:
    def column(side: int) -> Factor:
        first = terms[0][side]
        own: dict[Hashable, int] = {
            k: n for k, n in zip(first.labels, first.array.shape) if isinstance(k, int)
        }
        front = {k: n for k, n in own.items() if k in terms[0][1 - side].sizes}
        back = {k: n for k, n in own.items() if k not in front}
        pieces = []
        for term in terms:
            summed = {k: n for k, n in term[0].sizes.items() if not isinstance(k, int)}
            shape = (*front.values(), math.prod(summed.values()), *back.values())
            pieces.append(reshaped(term[side].arranged(front | summed | back), shape))
        return Factor(concatenate(*pieces, axis=len(front)), (*front, "joined", *back), first.hot)

    return column(0), column(1)
