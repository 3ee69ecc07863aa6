"""Operations across the examples of a named vmap axis.

A name stands for a tracer: the index of the example. Each collective takes that as an operand,
so the vmap that it belongs to is simply the one for which that operand is mapped, and loops and
jitted functions capture it like any other value.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

from funtensor.core.array import Array
from funtensor.core.errors import located
from funtensor.core.masks import Mask
from funtensor.core.primitive import Builtin
from funtensor.primitives.indexing import gather
from funtensor.primitives.rules import linear
from funtensor.primitives.shapes import all_mapped, moved, reduce_sum
from funtensor.transforms.batching import Shared


class NamedAxis(NamedTuple):
    name: Hashable
    size: int
    position: Array


bound_axes: ContextVar[tuple[NamedAxis, ...]] = ContextVar("bound_axes", default=())


@contextmanager
def binding(axis: NamedAxis) -> Iterator[None]:
    token = bound_axes.set((axis, *bound_axes.get()))
    try:
        yield
    finally:
        bound_axes.reset(token)


def named_axis(name: Hashable) -> NamedAxis:
    """The innermost axis of that name."""
    for axis in bound_axes.get():
        if axis.name == name:
            return axis
    names = [axis.name for axis in bound_axes.get()]
    raise located(NameError, f"no vmap around this has axis_name={name!r}; the names are {names}")


def _outside(*values: Any, **params: Any) -> NoReturn:
    raise located(RuntimeError, "a collective cannot run for one example at a time")


def _sum_batch(operands: Sequence[Array], mapped: Mask) -> Any:
    if not mapped[1]:
        return sum_over(*operands)
    return Shared(reduce_sum(all_mapped(operands, mapped)[0], axes=(0,)))


def _gather_batch(operands: Sequence[Array], mapped: Mask, size: int) -> Any:
    if not mapped[1]:
        return moved(gather_over(*operands, size=size), 1, 0)
    return Shared(all_mapped(operands, mapped)[0])


# sum_over(x, position): the sum over the examples, for each of them. It is its own transpose.
sum_over: Builtin = linear(
    "psum",
    lambda x, position: x,
    _outside,
    transpose=lambda cotangent, x, position: [sum_over(cotangent, position), None],
    batch=_sum_batch,
)

# gather_over(x, position, size): the values of all the examples, along a new first axis.
gather_over: Builtin = linear(
    "all_gather",
    lambda x, position, size: x.with_shape((size, *x.shape)),
    _outside,
    transpose=lambda cotangent, x, position, size: [
        gather(sum_over(cotangent, position), position, batch=0),
        None,
    ],
    batch=_gather_batch,
)
