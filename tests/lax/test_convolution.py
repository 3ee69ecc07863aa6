"""Convolution and window reductions with every option, against loops over the windows."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from tests.helpers import refused, same
from tests.lax.windows_by_hand import convolved, each_window, spread_and_padded

LAST = ("NHWC", "HWIO", "NHWC")


def test_convolution_with_random_options_and_layouts():
    rng = np.random.default_rng(0)
    for case in range(200):
        rank = case % 4
        sizes, strides, spread, gaps = rng.integers(1, 4, (4, rank)).tolist()
        strides = [1] * rank if case % 3 else strides
        groups, batch_groups = [(1, 1), (2, 1), (1, 2)][rng.integers(3)]
        pads = rng.integers(-1, 4, (rank, 2)).tolist()
        x = rng.integers(-9, 9, (2, 4, *rng.integers(2, 5, rank)))
        w = rng.integers(-9, 9, (6, 4 // groups, *sizes))
        specs = [rng.permutation(rank + 2).tolist() for _ in range(3)]
        found = lax.conv_general_dilated(
            x.transpose(np.argsort(specs[0])),
            w.transpose(np.argsort(specs[1])),
            *(strides, pads, spread, gaps, lax.ConvDimensionNumbers(*specs), groups, batch_groups),
        )
        wanted = convolved(x, w, strides, pads, spread, gaps, groups, batch_groups)
        same(found.transpose(specs[2]), wanted)


def test_a_plain_convolution_is_windows_and_a_contraction():
    def names(*options):
        program = ft.make_ir(lambda x, w: lax.conv_general_dilated(x, w, (1, 1), *options))
        equations = program(np.ones((5, 5, 5, 5)), np.ones((5, 5, 5, 5))).equations
        return [equation.primitive.name for equation in equations]

    assert names("VALID") == names("VALID", None, None, LAST) == ["unfold", "contract"]
    assert names("SAME", None, None, LAST) == ["embed", "unfold", "contract"]
    assert names([(4, 4)] * 2, (2, 2), None, LAST)[-2:] == ["contract", "fold"]


@pytest.mark.parametrize(("padding", "length"), [("SAME", 6), ("VALID", 7), ([(1, 2)], 4)])
def test_conv_transpose_is_the_transpose(padding, length):
    rng = np.random.default_rng(0)
    w, layout = rng.normal(size=(3, 2, 4)), ("NWC", "WIO", "NWC")
    y, pull = ft.vjp(
        lambda x: lax.conv_general_dilated(x, w, [2], padding, dimension_numbers=layout),
        np.ones((2, length, 2)),
    )
    y = rng.normal(size=y.shape)
    found = lax.conv_transpose(y, w, [2], padding, None, None, True, use_consistent_padding=True)
    np.testing.assert_allclose(found, pull(y)[0], atol=1e-14)


def test_named_padding():
    assert lax.padtype_to_pads((5, 6, 7), (4, 1, 3), (1, 2, 3), "SAME") == [(1, 2), (0, 0), (1, 1)]
    assert lax.padtype_to_pads((5,), (4,), (1,), "SAME_LOWER") == [(2, 1)]


def test_a_wider_result():
    x = np.full((1, 1, 3), 100, np.int8)
    same(lax.conv(x, x, [1], "VALID", preferred_element_type=np.int32), np.int32([[[30000]]]))


@pytest.mark.parametrize(
    ("ours", "ufunc", "start"),
    [
        (lax.add, np.add, 0),
        (lax.mul, np.multiply, 1),
        (lax.max, np.maximum, 2),
        (lax.min, np.minimum, 2**63 - 1),
        (lambda a, b: a ^ b, np.bitwise_xor, 0),
    ],
)
def test_reduce_window_with_random_options(ours, ufunc, start):
    rng = np.random.default_rng(0)
    for _ in range(25):
        sizes, strides, spread, gaps = rng.choice([1, 1, 2, 3], (4, 3)).tolist()
        pads, x = rng.integers(-1, 4, (3, 2)).tolist(), rng.integers(-4, 5, (3, 4, 2))
        wanted = each_window(
            lambda v: ufunc.reduce(v, None, initial=start),
            *(spread_and_padded(x, pads, spread, start), sizes, strides, gaps),
        )
        same(lax.reduce_window(x, start, ours, sizes, strides, pads, spread, gaps), wanted)


def test_reduce_window_of_a_tree_keeps_the_order():
    def first_largest(a, b):
        return ft.tree.map(lambda u, v: fnp.where(a[0] >= b[0], u, v), a, b)

    operands = np.array([1, 7, 7, 2, 2, 0]), np.arange(6)
    values, places = lax.reduce_window(operands, (-9, -1), first_largest, [3])
    same(values, [7, 7, 7, 2])
    same(places, [1, 1, 2, 3])


X, W = np.ones((2, 4, 5)), np.ones((3, 4, 2))


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (ft.ShapeError, "3 features.*4 features in", lambda: lax.conv(X[:, :3], W, [1], "SAME")),
        (ft.ShapeError, "do not fit the layouts", lambda: lax.conv(X, W[0], [1], "SAME")),
        (ft.ShapeError, "layouts", lambda: lax.conv_transpose(X, W, [1], "SAME", None, LAST)),
        (ft.ShapeError, "2 entries in window_strides", lambda: lax.conv(X, W, [1, 1], "SAME")),
        (ValueError, "must be positive", lambda: lax.conv(X, W, [0], "SAME")),
        (ValueError, "padding must be one of", lambda: lax.conv(X, W, [1], "FULL")),
        (ft.ShapeError, "low, high", lambda: lax.conv(X, W, [1], [1])),
        (ft.ShapeError, "cuts more", lambda: lax.conv(X, W, [1], [(-3, -3)])),
        (ft.ShapeError, "for 3 axes", lambda: lax.reduce_window(X, 0, lax.add, (2, 2))),
        (TypeError, "one scalar for each", lambda: lax.reduce_window((X, X), 0, lax.add, [1] * 3)),
    ],
)
def test_bad_arguments(kind, match, call):
    with refused(kind, match):
        call()
