"""Finding the operation that made a NaN or an infinity.

Many are harmless: the side of a `where` that is not taken, or an infinite slope times a zero
cotangent. So each is followed from where it is made, and is reported unless it vanishes like that.
"""

import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray, quiet
from funtensor.core.errors import Source, located, user_source
from funtensor.core.ir import Program
from funtensor.core.masks import cut
from funtensor.core.primitive import Builtin, Params, Primitive, Rule
from funtensor.core.trace import EVALUATION, Trace, current
from funtensor.primitives import control
from funtensor.primitives.checks import check
from funtensor.primitives.constants import constant
from funtensor.primitives.elementwise import Elementwise, select
from funtensor.primitives.shapes import reshaped
from funtensor.primitives.slicing import concatenate, sliced
from funtensor.primitives.softmax import log_softmax_parts, logsumexp_parts

# Each result of these comes from only some of an operand's elements, and any numbers will do.
_COMBINING = {"sum", "prod", "length", "contract", "cumulative", "scatter", "embed", "fold"}
_COMBINING |= {"fourier", "softmax", "log_softmax"}


class _Cause(NamedTuple):
    time: int
    text: str
    source: Source


@dataclass
class _Carrier:
    """An array with a NaN or an infinity that was made inside the block."""

    cause: _Cause
    in_gradient: bool
    alive: object = None  # a weak reference, which is here only so that its callback runs
    used: bool = False


class _Watch(Trace):
    """Evaluates everything an operation at a time, bodies included, and looks at each result."""

    evaluates = True

    def __init__(self) -> None:
        super().__init__("debug.nans")
        self.keeps_lines = True
        self.carriers: dict[int, _Carrier] = {}  # by the id of the NumPy array
        self.results: list[_Carrier] = []  # those that were dropped with nothing made of them
        self.turns: list[int] = []
        self.clock = itertools.count()

    def apply(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
        self.report(self.results)
        if primitive in (control.call, control.checkpoint):
            return params["body"](*operands)
        if primitive is control.scan:
            return self.scan(operands, **params)
        if primitive is control.while_loop:
            return self.while_loop(operands, **params)
        if primitive is control.cond:
            index, branches = int(operands[0]), params["branches"]
            return branches[index if 0 <= index < len(branches) else -1](*operands[1:])
        if primitive is check:  # in this context, which knows its line
            return check.implementation(*[x._value for x in operands], **params)
        if isinstance(primitive, control.HigherOrder) and primitive.expand is not None:
            return primitive.expand(*operands, **params)
        found = EVALUATION.apply(primitive, operands, params)
        for result in found if primitive.multiple_results else [found]:
            if result.type.kind in dtypes.INEXACT and primitive is not constant:
                self.follow(primitive, operands, params, result._value)
            elif result.type.kind == "b":
                self.compared([x._value for x in operands])
        if primitive in (log_softmax_parts, logsumexp_parts):  # the rest only serve derivatives
            for carrier in filter(None, (self.carriers.get(id(x._value)) for x in found[1:])):
                carrier.used = True
        return found

    def counted(self, turns: Any) -> Iterator[int]:
        self.turns.append(0)
        try:
            for self.turns[-1] in turns:
                yield self.turns[-1]
        finally:
            self.turns.pop()

    def scan(
        self,
        operands: Sequence[Array],
        body: Program,
        length: int,
        reverse: bool,
        consts: int,
        carries: int,
    ) -> list[Array]:
        fixed, carry, xs = cut(operands, consts, carries)
        order, rows = slice(None, None, -1 if reverse else 1), []
        for i in self.counted(range(length)[order]):
            row = [reshaped(sliced(x, 0, range(i, i + 1)), x.shape[1:]) for x in xs]
            carry, ys = cut(body(*fixed, *carry, *row), carries)
            rows.append([reshaped(y, (1, *y.shape)) for y in ys])
        return [*carry, *[concatenate(*column, axis=0) for column in zip(*rows[order])]]

    def while_loop(
        self, operands: Sequence[Array], test: Program, body: Program, consts: int
    ) -> list[Array]:
        fixed, carry = cut(operands, consts)
        for _ in self.counted(itertools.count()):
            if not test(*fixed, *carry)[0]:
                break
            carry = body(*fixed, *carry)
        return list(carry)

    def compared(self, operands: Sequence[NDArray]) -> None:
        """A sampler may test a NaN of its own to reject it. A later test does not excuse one."""
        for carrier in filter(None, map(self.carriers.get, map(id, operands))):
            carrier.used |= carrier.cause.source == user_source()

    def follow(
        self, primitive: Primitive, arrays: Sequence[Any], params: Params, result: NDArray
    ) -> None:
        operands = [x._value for x in arrays]
        for x in operands:
            if id(x) in self.carriers:
                self.carriers[id(x)].used = True
        if np.isfinite(result).all():
            return
        blamed, new = quiet().run(_blame, primitive, operands, result)
        if blamed and isinstance(primitive, Builtin) and primitive.name in _COMBINING:
            run = primitive.prepare([x.type for x in arrays], params)[1]
            new = quiet().run(_made_anyway, run, operands, result)
        carriers = [self.carriers[id(x)] for x in blamed if id(x) in self.carriers]
        source = user_source()
        if carriers:
            cause = min(carrier.cause for carrier in carriers)
        elif new.any():
            cause = _Cause(next(self.clock), self.told(primitive, operands, result, new), source)
        else:
            return
        carrier = self.carriers[id(result)] = _Carrier(cause, source.backward)
        carrier.alive = weakref.ref(result, functools.partial(self.dropped, id(result)))

    def told(
        self, primitive: Primitive, operands: Sequence[NDArray], result: NDArray, new: NDArray
    ) -> str:
        at = tuple(map(int, np.unravel_index(np.argmax(new), new.shape)))
        text = f"{primitive} gave {result[at]}"
        if isinstance(primitive, Elementwise):
            values = ", ".join(str(x[at if x.ndim else ()]) for x in operands)
            text = f"{primitive}({values}) gave {result[at]}"
        text += f" at index {list(at)} of {list(result.shape)}" * bool(at)
        return text + "".join(f", in turn {turn} of a loop" for turn in self.turns[::-1])

    def dropped(self, key: int, _: object) -> None:
        carrier = self.carriers.pop(key, None)
        if carrier is not None and not carrier.used:
            self.results.append(carrier)

    def report(self, carriers: Sequence[_Carrier]) -> None:
        if not carriers:
            return
        first = min(carriers, key=lambda carrier: (carrier.cause.time, carrier.in_gradient))
        _, text, source = first.cause
        text += f", in {'/'.join(source.scopes)}" * bool(source.scopes)
        if source.backward:
            text += ", in the backward pass"
        elif first.in_gradient:
            text += ", which the backward pass brought into a gradient"
        self.carriers, self.results = {}, []
        raise located(FloatingPointError, f"debug.nans: {text}", source)


def _blame(
    primitive: Primitive, operands: Sequence[NDArray], result: NDArray
) -> tuple[list[NDArray], NDArray]:
    """The operands that passed on what is not finite, and where the result has some of its own."""
    bad = ~np.isfinite(result)
    if primitive is select:
        condition, x, y = operands
        return [x] * bool((bad & condition).any()) + [y] * bool(
            (bad & ~condition).any()
        ), bad & False
    new_nan, new_infinity, blamed = np.isnan(result), np.isinf(result), []
    for x in operands:
        if dtypes.KIND[x.dtype] in dtypes.INEXACT:
            axes = () if isinstance(primitive, Elementwise) else None
            nan, either = np.isnan(x).any(axes), ~np.isfinite(x).all(axes)
            new_nan, new_infinity = new_nan & ~nan, new_infinity & ~either
            blamed += [x] * bool((either & bad).any())
    return blamed, np.asarray(new_nan | new_infinity)


def _made_anyway(run: Rule, operands: Sequence[NDArray], result: NDArray) -> NDArray:
    """Where the result is bad even with ones in place of what could have made it so."""

    def without(is_bad: Rule) -> Any:
        return run(*[np.where(is_bad(x), np.ones((), x.dtype), x) for x in operands])

    new_nan = np.isnan(result) & np.isnan(without(np.isnan))
    return np.asarray(new_nan | np.isinf(result) & ~np.isfinite(without(lambda x: ~np.isfinite(x))))


@contextmanager
def nans() -> Iterator[None]:
    """Raise FloatingPointError for the first operation in the block that made a NaN or infinity.

    It sees inside jit, loops and the backward pass, by running them an operation at a time. One
    that leaves no mark on any result is let pass, and so is one that came from outside the block.

    >>> import funtensor as ft, funtensor.numpy as fnp
    >>> with ft.debug.nans():  # doctest: +ELLIPSIS
    ...     ft.jit(lambda x: 2 * fnp.log(x - 3))(1.0)
    Traceback (most recent call last):
    FloatingPointError: debug.nans: log(-2.0) gave nan...
    """
    if isinstance(current.get(), _Watch):
        yield
        return
    if current.get() is not EVALUATION:
        raise located(
            TypeError,
            f"debug.nans is used inside {current.get().name}, where values are not known. "
            "Put it around the outermost call.",
        )
    with _Watch() as watch:
        yield
    watch.report([*watch.results, *watch.carriers.values()])
