"""Sliding windows, their transpose, convolution and window reductions."""

import numpy as np

import funtensor.numpy as fnp
from funtensor import lax
from funtensor.primitives.windows import Sliding, fold, unfold
from tests.lax.windows_by_hand import convolved, each_window, spread_and_padded
from tests.ops.table import ANY, NUMBERS, WIDE_FLOATS, Arg, Row

SLIDING = Sliding(2, 2), Sliding(3, 1, 2)


def unfolded(x):
    windows = each_window(lambda v: v, np.moveaxis(x, 3, 1), (2, 3), (2, 1), (1, 2))
    return windows.transpose(0, 4, 5, 2, 3, 1)


def folded(y):
    total = np.zeros((len(y), 5, 7, y.shape[-1]), y.dtype)
    for i, j, a, b in np.ndindex(y.shape[1:5]):
        total[:, 2 * i + a, j + 2 * b] += y[:, i, j, a, b]
    return total


ROWS = [
    Row(
        "unfold",
        Arg("b 5 7 c"),
        ours=lambda x: unfold(fnp.asarray(x), axis=1, sliding=SLIDING),
        ref=unfolded,
        dtypes=ANY,
        match="bits",
    ),
    Row(
        "fold",
        Arg("b 2 3 2 3 c"),
        ours=lambda y: fold(
            fnp.asarray(y), axis=1, sliding=SLIDING, shape=(len(y), 5, 7, y.shape[-1])
        ),
        ref=folded,
        dtypes=NUMBERS,
    ),
    Row(
        "lax.conv_general_dilated/channels last",
        Arg("b 4 5 c"),
        Arg("3 2 c o"),
        ours=lambda x, w: lax.conv_general_dilated(
            x, w, (1, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ),
        ref=lambda x, w: convolved(
            x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), (1, 2), [(1, 1), (0, 1)]
        ).transpose(0, 2, 3, 1),
        dtypes=WIDE_FLOATS,
    ),
    Row(
        "lax.conv_general_dilated/transposed in groups",
        Arg("b 4 N"),
        Arg("6 2 3"),
        ours=lambda x, w: lax.conv_general_dilated(x, w, [1], [(1, 3)], [2], None, None, 2),
        ref=lambda x, w: convolved(x, w, [1], [(1, 3)], [2], groups=2),
        special=False,  # the reference multiplies the gaps in the input by an infinite weight
        dtypes=WIDE_FLOATS,
    ),
    Row(
        "lax.reduce_window/max",
        Arg("m 5 6"),
        ours=lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2), (1, 2, 2), "SAME"),
        ref=lambda x: each_window(
            lambda v: v.max((1, 2)),
            spread_and_padded(x, [(1, 1), (0, 0)], (1, 1), -np.inf),
            *[(3, 2), (2, 2), (1, 1)],
        ),
        dtypes=WIDE_FLOATS,
        match="equal",
    ),
]
