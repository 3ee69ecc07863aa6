"""Convolution in any rank and layout, as one contraction over sliding windows.

A layout is a list of labels: "N" for the batch, "I" and "O" for the features that go in and come
out, "G" for groups, and a number for each spatial axis.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import funtensor.numpy as fnp
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.lax.windows import Padding, Pads, dilated, padded, pads_for, steps
from funtensor.numpy.arguments import one_of, widened
from funtensor.numpy.promotion import promote
from funtensor.primitives.contraction import contract, spec_of
from funtensor.primitives.elementwise import converted
from funtensor.primitives.shapes import reshaped, transposed
from funtensor.primitives.windows import Sliding, Slidings, fold, unfold

__all__ = ["ConvDimensionNumbers", "conv", "conv_dimension_numbers", "conv_general_dilated"]
__all__ += ["conv_transpose", "conv_with_general_padding"]


class ConvDimensionNumbers(NamedTuple):
    """Where the axes are: (batch, features, spatial...), or for `rhs` (out, in, spatial...)."""

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


Layouts: TypeAlias = ConvDimensionNumbers | Sequence[str] | None
Labels: TypeAlias = list[Any]


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: Layouts
) -> ConvDimensionNumbers:
    """Read layouts such as `("NHWC", "HWIO", "NHWC")`. None is `("NC...", "OI...", "NC...")`.

    Spatial axes count in the order that they have in the kernel.
    """
    axes = list(range(len(lhs_shape)))
    specs: Sequence[Any] = [axes] * 3 if dimension_numbers is None else dimension_numbers
    found = specs
    if len(specs) == 3 and isinstance(specs[1], str):
        spatial = [letter for letter in specs[1] if letter not in "OI"]
        found = [
            [str(spec).find(letter) for letter in [*first, *spatial]]
            for spec, first in zip(specs, ["NC", "OI", "NC"])
            if len(spec) == len(axes)
        ]
    if [sorted(spec) for spec in found] != [axes] * 3 or not 2 <= len(rhs_shape) == len(axes):
        problem = f"an input of shape {tuple(lhs_shape)} and a kernel of shape {tuple(rhs_shape)}"
        raise located(ShapeError, f"conv: {problem} do not fit the layouts {dimension_numbers}")
    return ConvDimensionNumbers(*map(tuple, found))


def _labels(spec: Sequence[int], first: str, second: str) -> Labels:
    return [label for _, label in sorted(zip(spec, [first, second, *range(len(spec) - 2)]))]


def _together(labels: Labels) -> tuple[Labels, Labels, Labels]:
    """The labels before the first spatial axis, the spatial ones, and the others."""
    spatial = [label for label in labels if isinstance(label, int)]
    axis = labels.index(spatial[0]) if spatial else 0
    return labels[:axis], spatial, [label for label in labels[axis:] if label not in spatial]


def _grouped(labels: Labels, split: str) -> Labels:
    axis = labels.index(split)
    return [*labels[:axis], "G", *labels[axis:]]


def _split(x: Array, axis: int, groups: int) -> Array:
    return reshaped(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _offsets(labels: Labels) -> Labels:
    """Spatial labels as positions within a window."""
    return [(label,) if isinstance(label, int) else label for label in labels]


def _gathering(
    x: Array, w: Array, labels: Sequence[Labels], sliding: Slidings, pads: Pads, spread: Shape
) -> Array:
    """Each output gathers from its window of the input."""
    (before, spatial, after), (left, right, result) = _together(labels[0]), labels
    x = transposed(x, [left.index(label) for label in before + spatial + after])
    x = padded(
        "conv", x, len(before), [pads[i] for i in spatial], tuple(spread[i] for i in spatial)
    )
    x = unfold(x, axis=len(before), sliding=tuple(sliding[i] for i in spatial))
    windows = *before, *spatial, *_offsets(spatial), *after
    return contract(x, w, spec=spec_of(windows, tuple(_offsets(right)), tuple(result)))


def _scattering(
    x: Array, w: Array, labels: Sequence[Labels], sliding: Slidings, pads: Pads, spread: Shape
) -> Array:
    """Each input adds to its window of the output, so the gaps of a spread input cost nothing."""
    (before, spatial, after), (left, right, result) = _together(labels[2]), labels
    windows = *before, *spatial, *_offsets(spatial), *after
    w = fnp.flip(w, [right.index(i) for i in spatial])
    y = contract(widened(x), widened(w), spec=spec_of(tuple(left), tuple(_offsets(right)), windows))
    back = tuple(sliding[i]._replace(stride=spread[i]) for i in spatial)
    axis = len(before)
    lengths = [dilated(n, s.stride) + s.reach - 1 for n, s in zip(y.shape[axis:], back)]
    shape = (*y.shape[:axis], *lengths, *y.shape[axis + 2 * len(back) :])
    cuts = [(pads[i][0] + 1 - s.reach, pads[i][1] + 1 - s.reach) for i, s in zip(spatial, back)]
    y = padded("conv", fold(y, axis=axis, sliding=back, shape=shape), axis, cuts)
    y = transposed(y, [(before + spatial + after).index(label) for label in result])
    return converted(y, x.dtype, y.type.weak)


def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Layouts = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Correlate an input `lhs` [N, C, S...] with a kernel `rhs` [O, C, W...], giving [N, O, S'...].

    Args:
        window_strides: The step between windows. This and the next three have an entry for each
            spatial axis.
        padding: "VALID", "SAME", "SAME_LOWER", or `(low, high)` pairs. A negative width cuts.
        lhs_dilation: Spreads the input out before it is padded: a transposed convolution.
        rhs_dilation: Spreads the kernel out.
        dimension_numbers: Other layouts, such as `("NHWC", "HWIO", "NHWC")`, which is the fastest.
        feature_group_count: Splits C and O into groups that do not mix. The kernel has C / groups.
        batch_group_count: Splits N and O in the same way. The result has N / groups.
        precision: Any is met, since every product has the full precision of its dtype.

    >>> x, w = fnp.arange(5).reshape(1, 1, 5), fnp.asarray([[[1, 10]]])
    >>> conv_general_dilated(x, w, (1,), "SAME").tolist()
    [[[10, 21, 32, 43, 4]]]
    """
    name = "conv"
    x, w = promote(name, lhs, rhs)
    if preferred_element_type is not None:
        wide = fnp.promote_types(x.dtype, preferred_element_type)
        x, w = converted(x, wide), converted(w, wide)
    layouts, rank = conv_dimension_numbers(x.shape, w.shape, dimension_numbers), x.ndim - 2
    batch, features, *lengths = [x.shape[axis] for axis in layouts.lhs_spec]
    outputs, inputs, *sizes = [w.shape[axis] for axis in layouts.rhs_spec]
    counts = steps(name, "the group counts", (feature_group_count, batch_group_count), 2)
    groups = max(counts)
    if features != inputs * counts[0] or outputs % groups or batch % counts[1] or min(counts) > 1:
        raise located(
            ShapeError,
            f"{name}: an input {x.type} (batch {batch}, {features} features) does not fit a kernel "
            f"{w.type} ({inputs} features in, {outputs} out) with {counts[0]} feature groups and "
            f"{counts[1]} batch groups",
        )
    sizes = list(steps(name, "the kernel's sizes", sizes, rank))
    strides = steps(name, "window_strides", window_strides, rank)
    spread = steps(name, "lhs_dilation", lhs_dilation, rank)
    sliding = tuple(map(Sliding, sizes, strides, steps(name, "rhs_dilation", rhs_dilation, rank)))
    lengths = list(map(dilated, lengths, spread))
    pads = pads_for(name, padding, lengths, sliding)

    left, right, result = (_labels(spec, *k) for spec, k in zip(layouts, ["NI", "OI", "NO"]))
    if groups > 1:
        split = "I" if counts[0] > 1 else "N"
        x, w = _split(x, left.index(split), groups), _split(w, right.index("O"), groups)
        left, right, result = _grouped(left, split), _grouped(right, "O"), _grouped(result, "O")
    fits = all(n + sum(pair) >= s.reach for n, pair, s in zip(lengths, pads, sliding))
    scatters = fits and set(strides) == {1} and set(spread) != {1}
    y = (_scattering if scatters else _gathering)(
        x, w, (left, right, result), sliding, pads, spread
    )
    if groups > 1:
        axis = result.index("G")
        y = reshaped(y, (*y.shape[:axis], outputs, *y.shape[axis + 2 :]))
    if preferred_element_type is None:
        return y
    return converted(y, dtypes.canonical(preferred_element_type))


def conv_with_general_padding(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`conv_general_dilated` in its default layout, without groups."""
    arguments = lhs, rhs, window_strides, padding, lhs_dilation, rhs_dilation
    return conv_general_dilated(*arguments, preferred_element_type=preferred_element_type)


def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Correlate [N, C, S...] with [O, C, W...]. See `conv_general_dilated`."""
    arguments = lhs, rhs, window_strides, padding
    return conv_general_dilated(*arguments, preferred_element_type=preferred_element_type)


def _transposed_pads(kind: str, s: Sliding) -> tuple[int, int]:
    """Padding that undoes the change of length of a convolution with this kind of padding."""
    if kind == "VALID":
        return s.reach - 1, max(s.reach, s.stride) - 1
    total = s.reach + s.stride - 2
    low = min(s.reach - 1, (total + 1) // 2)
    return low, total - low


def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Layouts = None,
    transpose_kernel: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
    use_consistent_padding: bool = False,
) -> Array:
    """Convolve an input [N, S..., C] that is spread out by `strides` with a kernel [W..., C, O].

    Unlike the other convolutions, this has channels last by default. "SAME" multiplies each length
    by its stride. Pairs pad the spread input; with `use_consistent_padding` they are instead those
    of the forward convolution. `transpose_kernel` reverses the kernel and swaps its C and O, which
    makes this the exact transpose of a convolution with that kernel.
    """
    name = "conv_transpose"
    x, w = promote(name, lhs, rhs)
    rank = x.ndim - 2
    last = 0, rank + 1, *range(1, rank + 1)
    default = ConvDimensionNumbers(last, (rank + 1, rank, *range(rank)), last)
    layouts = conv_dimension_numbers(x.shape, w.shape, dimension_numbers or default)
    outputs, inputs, *spatial = layouts.rhs_spec
    if transpose_kernel:
        w, layouts = fnp.flip(w, spatial), layouts._replace(rhs_spec=(inputs, outputs, *spatial))
    spread = steps(name, "strides", strides, rank)
    gaps = steps(name, "rhs_dilation", rhs_dilation, rank)
    sliding = tuple(map(Sliding, [w.shape[axis] for axis in spatial], spread, gaps))
    if isinstance(padding, str):
        one_of(name, "padding", padding.upper(), ("VALID", "SAME"))
        padding = [_transposed_pads(padding.upper(), s) for s in sliding]
    elif use_consistent_padding:
        pairs = zip(sliding, pads_for(name, padding, spread, sliding))
        padding = [(s.reach - 1 - low, s.reach - 1 - high) for s, (low, high) in pairs]
    arguments = x, w, (1,) * rank, padding, spread, gaps, layouts
    return conv_general_dilated(*arguments, preferred_element_type=preferred_element_type)
