"""Convolution, pooling, windows and padding in every rank, against loops over the windows."""

import numpy as np
import pytest

import funtensor as ft
from funtensor import nn, random
from tests.helpers import noise, refused, same
from tests.lax.windows_by_hand import convolved, each_window, spread_and_padded
from tests.nn.checks import agrees, arrays, near

KEY, IMAGES = random.key(0), noise(2, 5, 6, 4)


def first(x):
    return np.moveaxis(x, -1, 1)


def last(x):
    return np.moveaxis(x, 1, -1)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_conv(rank):
    x, size = noise(2, *(5, 6, 4)[:rank], 4), (3, 2, 2)[:rank]
    stride, pads, gaps = (2, 1, 1)[:rank], [(1, 2), (0, 0), (1, 1)][:rank], (1, 2, 1)[:rank]
    layer = nn.Conv(4, 6, size, stride, pads, gaps, groups=2, key=KEY)
    w, b = arrays(layer)
    wanted = last(
        convolved(first(x), np.moveaxis(w, (-1, -2), (0, 1)), stride, pads, None, gaps, 2)
    )
    agrees(layer, [x], wanted + b)
    near(layer(x[None]), wanted[None] + b)


@pytest.mark.parametrize(
    ("mode", "numpys"),
    [("constant", "constant"), ("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")],
)
def test_padding(mode, numpys):
    padded = np.pad(IMAGES, [(0, 0), (1, 1), (0, 1), (0, 0)], numpys)
    same(nn.Pad([1, (0, 1)], mode)(IMAGES), padded)
    layer = nn.Conv(4, 3, (3, 2), padding="same", padding_mode=mode, key=KEY)
    near(layer(IMAGES), nn.Conv(4, 3, (3, 2), key=KEY)(padded))


def test_padding_with_a_value():
    same(nn.pad(np.ones((1, 1)), [(1, 2)], value=7), [[7], [1], [7], [7]])


def test_conv_transpose():
    layer = nn.ConvTranspose(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2, dilation=(1, 2), key=KEY)
    (w, b), full = arrays(layer), np.zeros((2, 11, 20, 6))
    for i, j, u, v, g in np.ndindex(5, 6, 3, 2, 2):
        ins, outs = slice(2 * g, 2 * g + 2), slice(3 * g, 3 * g + 3)
        full[:, 2 * i + u, 3 * j + 2 * v, outs] += IMAGES[:, i, j, ins] @ w[u, v, :, outs]
    agrees(layer, [IMAGES], full[:, 1:] + b)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (4, 2), (2, 3)])
def test_same_padding_transposed(size, stride):
    layer = nn.ConvTranspose(4, 3, (size,), stride, "same", bias=False, key=KEY)
    conv = nn.Conv(3, 4, (size,), stride, "same", bias=False, key=KEY)
    _, pull = ft.vjp(conv.replace(weight=layer.weight.mT), np.ones((2, 5, 6 * stride, 3)))
    near(layer(IMAGES), pull(IMAGES)[0])


def pooled(function, x, size, stride, pads, fill=np.nan, gaps=(1, 1)):
    padded = spread_and_padded(first(x), pads, (1, 1), fill)
    return last(each_window(lambda v: function(v, axis=(2, 3)), padded, size, stride, gaps))


def test_pooling():
    x, size, stride = IMAGES, (3, 3), (2, 2)
    wanted = pooled(np.max, x, size, stride, [(1, 1)] * 2, -np.inf, (1, 2))
    agrees(nn.MaxPool(size, 2, 1, (1, 2)), [x], wanted)
    agrees(nn.AvgPool(size, 2, 1), [x], pooled(np.mean, x, size, stride, [(1, 1)] * 2, 0))
    cubes = pooled(np.sum, abs(x) ** 3, (2, 3), (2, 3), [(0, 0)] * 2)
    agrees(nn.LpPool(3, (2, 3)), [x], np.cbrt(cubes))
    same(nn.max_pool(np.array([[-3], [-1], [-2]]), [2], padding=1), [[-3], [-1]])


def test_ceil_mode_and_counting_padding():
    x, size, stride = IMAGES, (3, 3), (2, 2)

    def inside(v, axis):
        return np.nansum(v, axis) / (v == v).sum(axis)

    wanted = pooled(inside, x, size, stride, [(1, 1), (1, 2)])
    near(nn.avg_pool(x, size, 2, 1, ceil_mode=True, count_include_pad=False), wanted)
    zeros = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    near(nn.avg_pool(x, size, 2, 1, True), pooled(inside, zeros, size, stride, [(0, 0), (0, 1)]))
    wanted = pooled(np.max, x, (2, 7), (2, 7), [(0, 1), (0, 1)], -np.inf)
    same(nn.max_pool(x, (2, 7), ceil_mode=True), wanted)
    # A last window that would start in the padding is left out.
    assert nn.max_pool(x, (2, 2), 2, 1, ceil_mode=True).shape == (2, 3, 4, 4)


def test_indices_and_unpooling(run):
    def both(x):
        values, indices = nn.max_pool(x, (3, 3), 2, 1, return_indices=True)
        return values, indices, nn.max_unpool(values, indices, (5, 6))

    values, indices, restored = map(np.asarray, run(both)(IMAGES))
    flat, wanted = IMAGES.reshape(2, 30, 4), np.zeros((2, 30, 4))
    values, indices = values.reshape(2, 9, 4), indices.reshape(2, 9, 4)
    same(np.take_along_axis(flat, indices, 1), values)
    np.put_along_axis(wanted, indices, values, 1)
    same(restored, wanted.reshape(IMAGES.shape))


def test_the_index_of_a_tie_or_a_nan_is_the_first_inside():
    x = np.array([-np.inf, 2, 2, 1, np.nan])[:, None]
    same(nn.max_pool(x, (2,), padding=1, return_indices=True)[1], [[0], [1], [4]])


@pytest.mark.parametrize("lengths", [(3, 2), (7, 4)])
def test_adaptive_pooling(lengths):
    for layer, reduce in ((nn.AdaptiveAvgPool, np.mean), (nn.AdaptiveMaxPool, np.max)):
        wanted = np.zeros((2, *lengths, 4))
        for at in np.ndindex(lengths):
            spans = [(i * n / m, (i + 1) * n / m) for i, n, m in zip(at, (5, 6), lengths)]
            rows, columns = (slice(int(a), int(np.ceil(b))) for a, b in spans)
            wanted[:, at[0], at[1]] = reduce(IMAGES[:, rows, columns], (1, 2))
        agrees(layer(lengths), [IMAGES], wanted)


def test_unfold_and_fold():
    padded, total = np.pad(IMAGES, [(0, 0), (1, 1), (1, 1), (0, 0)]), np.zeros((2, 7, 8, 4))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (1, 2))[:, ::2, ::2]
    windows = np.moveaxis(windows, 3, -1)
    agrees(nn.Unfold((3, 2), 2, 1), [IMAGES], windows)
    for i, j in np.ndindex(windows.shape[1:3]):
        total[:, 2 * i : 2 * i + 3, 2 * j : 2 * j + 2] += windows[:, i, j]
    agrees(nn.Fold((5, 6), 2, 1), [windows], total[:, 1:-1, 1:-1])


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (TypeError, r"\(3, 3\) for an image", lambda: nn.Conv(4, 4, 3, key=KEY)),
        (TypeError, r"\(2, 2\) for an image", lambda: nn.max_pool(IMAGES, 2)),
        (ValueError, "3 groups must divide", lambda: nn.Conv(4, 6, (3,), groups=3, key=KEY)),
        (ValueError, "stride must be", lambda: nn.Conv(4, 6, (3,), (1, 1), key=KEY)),
        (ValueError, "none negative", lambda: nn.pad(IMAGES, [1, -1])),
        (ft.ShapeError, "does not fit", lambda: nn.Conv(4, 4, (6, 6), key=KEY)(IMAGES)),
        (ft.ShapeError, "nothing", lambda: nn.ConvTranspose(4, 4, (1,), 1, 3, key=KEY)(IMAGES)),
        (ValueError, "no input", lambda: nn.max_pool(IMAGES, (2, 2), padding=2)),
        (IndexError, "an index is 4", lambda: nn.max_unpool(np.ones((1, 1)), [[4]], (4,))),
        (ft.ShapeError, r"fold: .*\(..., 4, 6, 4\)", lambda: nn.fold(IMAGES, (9,))),
    ],
)
def test_bad_input(kind, match, call):
    with refused(kind, match):
        call()
