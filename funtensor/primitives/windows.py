"""Sliding windows, and their transpose, which adds windows back where they overlap.

With a contraction they make convolution, and with a reduction pooling, in any rank.

`unfold(x, axis, sliding)` slides along consecutive axes from `axis`, one for each `Sliding`:
[A, N1..Nk, T] becomes [A, O1..Ok, W1..Wk, T], where O counts the windows that fit and W is
their size. `fold(y, axis, sliding, shape)` goes back to `shape`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from funtensor.core import dtypes
from funtensor.core.concrete import NDArray
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.types import ArrayType, Shape
from funtensor.primitives.rules import common_dtype, linear, require


class Sliding(NamedTuple):
    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def reach(self) -> int:
        """From a window's first element to just past its last."""
        return (self.size - 1) * self.dilation + 1

    def windows(self, length: int) -> int:
        return max((length - self.reach) // self.stride + 1, 0)


Slidings = tuple[Sliding, ...]


def _unfolded(name: str, x: ArrayType, axis: int, sliding: Slidings) -> ArrayType:
    end = axis + len(sliding)
    valid = axis >= 0 and end <= x.ndim and all(min(s) >= 1 for s in sliding)
    require(valid, name, f"cannot slide {sliding} from axis {axis}", x)
    counts = [s.windows(n) for s, n in zip(sliding, x.shape[axis:])]
    return x.with_shape((*x.shape[:axis], *counts, *[s.size for s in sliding], *x.shape[end:]))


def _unfold_plan(x: ArrayType, axis: int, sliding: Slidings) -> Rule:
    shape, end = _unfolded("unfold", x, axis, sliding).shape, axis + len(sliding)

    def run(value: NDArray) -> NDArray:
        pairs = list(zip(sliding, value.strides[axis:]))
        steps = [s.stride * step for s, step in pairs] + [s.dilation * step for s, step in pairs]
        strides = (*value.strides[:axis], *steps, *value.strides[end:])
        bits = value.view(f"V{x.dtype.itemsize}")  # as_strided cannot describe bfloat16
        return np.lib.stride_tricks.as_strided(bits, shape, strides, writeable=False).view(x.dtype)

    return run


unfold: Builtin = linear(
    "unfold",
    lambda x, axis, sliding: _unfolded("unfold", x, axis, sliding),
    plan=_unfold_plan,
    transpose=lambda ct, x, axis, sliding: [fold(ct, axis=axis, sliding=sliding, shape=x.shape)],
    batch=lambda xs, _, axis, sliding: unfold(xs[0], axis=axis + 1, sliding=sliding),
)


def _fold_type(y: ArrayType, axis: int, sliding: Slidings, shape: Shape) -> ArrayType:
    common_dtype("fold", dtypes.NUMBERS, [y])
    x = y.with_shape(shape)
    require(_unfolded("fold", x, axis, sliding) is y, "fold", f"not the windows of {shape}", y)
    return x


def _fold(y: NDArray, axis: int, sliding: Slidings, shape: Shape) -> NDArray:
    result = np.zeros(shape, dtypes.accumulator_of(y.dtype))
    before, counts = (slice(None),) * axis, y.shape[axis : axis + len(sliding)]

    def places(offsets: tuple[int, ...]) -> Iterator[slice]:
        for s, offset, count in zip(sliding, offsets, counts):
            yield slice(offset * s.dilation, offset * s.dilation + count * s.stride, s.stride)

    for offsets in np.ndindex(*[s.size for s in sliding]) if y.size else ():
        result[(*before, *places(offsets))] += y[(*before, *[slice(None)] * len(counts), *offsets)]
    return result.astype(y.dtype, copy=False)


fold: Builtin = linear(
    "fold",
    _fold_type,
    _fold,
    transpose=lambda ct, y, axis, sliding, shape: [unfold(ct, axis=axis, sliding=sliding)],
    batch=lambda ys, _, axis, sliding, shape: fold(
        ys[0], axis=axis + 1, sliding=sliding, shape=(len(ys[0]), *shape)
    ),
)
