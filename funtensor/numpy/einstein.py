"""`einsum`: any number of labelled operands, as a sequence of contractions of two."""

import functools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

from funtensor.core.array import Array
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.numpy.arguments import integer, no_out, widened
from funtensor.numpy.matrices import diagonal
from funtensor.numpy.products import Labels, factors, finished
from funtensor.primitives.contraction import contract, spec_of
from funtensor.primitives.shapes import reduce_sum, reshaped, transposed

__all__ = ["einsum"]

Term: TypeAlias = tuple[Any, ...]  # letters or numbers, and at most one `...`
Path: TypeAlias = tuple[tuple[int, ...], ...]


@functools.lru_cache(maxsize=1024)
def _parse(subscripts: str) -> tuple[tuple[Term, ...], Term | None]:
    def term(text: str) -> Term:
        before, dots, after = text.partition("...")
        if not all(letter.isalpha() or not letter.isascii() for letter in before + after):
            raise located(ValueError, f"einsum: cannot read {text!r} in {subscripts!r}")
        return (*before, ..., *after) if dots else tuple(before)

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    return tuple(map(term, inputs.split(","))), term(output) if arrow else None


def _numbered(labels: Sequence[Any]) -> Term:
    return tuple(k if k is ... else integer("einsum", "a label", k) for k in labels)


def _spelled_out(term: Term, count: int) -> Labels:
    """The term with `...` as `count` labels, which line up from the right."""
    if ... not in term:
        return term
    at = term.index(...)
    return (*term[:at], *[(..., k) for k in range(-count, 0)], *term[at + 1 :])


@functools.lru_cache(maxsize=1024)
def _labelled(
    terms: tuple[Term, ...], output: Term | None, shapes: tuple[Shape, ...]
) -> tuple[list[Labels], Labels, dict[Hashable, int]]:
    """A label for every axis of the operands and of the result, and the size of each label."""
    if len(terms) != len(shapes):
        raise located(ValueError, f"einsum: {len(terms)} terms for {len(shapes)} operands")
    spare = [len(shape) - len(term) + 1 if ... in term else 0 for term, shape in zip(terms, shapes)]
    inputs = [_spelled_out(term, count) for term, count in zip(terms, spare)]
    sizes: dict[Hashable, int] = {}
    for term, labels, shape in zip(terms, inputs, shapes):
        own = dict(zip(labels, shape))
        if len(labels) != len(shape) or tuple(map(own.get, labels)) != shape:
            raise located(ShapeError, f"einsum: the labels {term} do not fit shape {shape}")
        for label, size in own.items():
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                which = "`...`" if isinstance(label, tuple) else f"label {label!r}"
                raise located(ShapeError, f"einsum: shapes {list(shapes)} disagree on {which}")
    if output is None:
        counts = Counter(label for term in terms for label in term if label is not ...)
        output = (..., *sorted(label for label, count in counts.items() if count == 1))
    result = _spelled_out(output, max(spare))
    if len(set(result)) < len(result) or not set(result) <= sizes.keys():
        raise located(ValueError, f"einsum: the result's labels {output} repeat, or are in no term")
    return inputs, result, sizes


def _distinct(x: Array, labels: Labels, sizes: dict[Hashable, int]) -> tuple[Array, Labels]:
    """Take the diagonal of each repeated label, and drop the axes that would be stretched."""
    while len(set(labels)) < len(labels):
        label = next(k for k in labels if labels.count(k) > 1)
        first = labels.index(label)
        second = labels.index(label, first + 1)
        x = diagonal(x, 0, first, second)
        labels = (*labels[:first], *labels[first + 1 : second], *labels[second + 1 :], label)
    full = {label: n for label, n in zip(labels, x.shape) if n == sizes[label]}
    return reshaped(x, tuple(full.values())), tuple(full)


def _summed(x: Array, labels: Labels, needed: set[Hashable]) -> tuple[Array, Labels]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return reduce_sum(x, axes=axes) if axes else x, tuple(k for k in labels if k in needed)


@functools.lru_cache(maxsize=256)
def _best_path(terms: tuple[Labels, ...], result: Labels, shapes: Any, optimize: Any) -> Path:
    import opt_einsum

    letters = {k: opt_einsum.get_symbol(i) for i, k in enumerate(dict.fromkeys(sum(terms, ())))}
    *inputs, output = ("".join(letters[k] for k in term) for term in (*terms, result))
    spec = f"{','.join(inputs)}->{output}"
    return tuple(opt_einsum.contract_path(spec, *shapes, shapes=True, optimize=optimize)[0])


def _path(work: Sequence[tuple[Array, Labels]], result: Labels, optimize: Any) -> Path:
    if isinstance(optimize, list | tuple):
        return tuple(tuple(step) for step in optimize if step != "einsum_path")
    if len(work) <= 2 or optimize is False:
        return (tuple(range(len(work))),)
    terms, shapes = tuple(labels for _, labels in work), tuple(x.shape for x, _ in work)
    return _best_path(terms, result, shapes, "auto" if optimize is True else optimize)


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Multiply operands whose axes have labels, and sum over the labels that the result lacks.

    It takes `einsum("ij,jk->ik", a, b)` or `einsum(a, [0, 1], b, [1, 2], [0, 2])`. A label that
    repeats in one term takes a diagonal, `...` stands for the remaining axes, and an axis of size
    1 broadcasts. `optimize` is a strategy of opt_einsum's, a path, or False for left to right.
    """
    no_out("einsum", out)
    if isinstance(subscripts, str):
        terms, output = _parse(subscripts)
    else:
        given = (subscripts, *operands)
        terms, operands = tuple(map(_numbered, given[1::2])), given[:-1:2]
        output = _numbered(given[-1]) if len(given) % 2 and operands else None
    if not operands:
        raise located(ValueError, "einsum needs at least one operand")
    arrays, dtype = factors("einsum", operands, precision, preferred_element_type)
    inputs, result, sizes = _labelled(terms, output, tuple([x.shape for x in arrays]))
    work = [_distinct(widened(x), labels, sizes) for x, labels in zip(arrays, inputs)]

    def needed(*others: tuple[Array, Labels]) -> set[Hashable]:
        return set(result).union(*[labels for _, labels in others])

    work = [_summed(*one, needed(*work[:k], *work[k + 1 :])) for k, one in enumerate(work)]
    for step in _path(work, result, optimize):
        if not step or len(set(step)) < len(step) or not set(step) <= set(range(len(work))):
            raise located(ValueError, f"einsum: the path's step {step} does not fit the operands")
        (x, left), *group = [work[k] for k in step]
        work = [one for k, one in enumerate(work) if k not in step]
        while group:
            y, right = group.pop(0)
            keep = needed(*work, *group)
            labels = tuple(k for k in dict.fromkeys(left + right) if k in keep)
            labels = labels if work or group else result
            x, left = contract(x, y, spec=spec_of(left, right, labels)), labels
        work.append((x, left))
    if len(work) > 1:
        raise located(ValueError, f"einsum: the path {optimize} leaves {len(work)} operands")
    x, labels = work[0]
    return finished(transposed(x, [labels.index(k) for k in result]), dtype)
