"""Static and dynamic windows, and padding."""

import itertools

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from tests.helpers import refused, same

X = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("start", [3, -1, -5, np.uint64(2**64 - 2), np.int64(-(2**63))])
def test_a_window_that_does_not_fit_raises(run, start):
    for function in (
        lambda i: lax.dynamic_slice_in_dim(X, i, 2, axis=1),
        lambda i: lax.dynamic_update_slice(X, X[:, :2], (0, i)),
    ):
        with refused(IndexError, f"window of 2 at index {start} does not fit axis 1 of size 4"):
            run(function)(start)


def test_negative_starts_and_clipping():
    same(lax.dynamic_slice(X, (-2, -3), (1, 2)), X[1:2, 1:3])
    same(lax.dynamic_slice(X, np.array([-2, 9]), (1, 2), mode="clip"), X[1:2, 2:])
    same(lax.dynamic_index_in_dim(X, -1, allow_negative_indices=False, mode="clip"), X[:1])
    same(lax.dynamic_slice(X, (-9, np.int8(-9)), (1, 2), mode="clip"), X[:1, :2])
    with refused(IndexError, "index -1"):
        lax.dynamic_index_in_dim(X, -1, allow_negative_indices=False)


def test_updates_at_an_index():
    wanted = X.copy()
    wanted[:, 2] = -1
    same(lax.dynamic_update_index_in_dim(X, -np.ones(3), fnp.asarray(2), -1), wanted)
    same(lax.dynamic_update_index_in_dim(X[0], -1, 2, 0), wanted[0])
    with refused(TypeError, "would turn int64"):
        lax.dynamic_update_index_in_dim(np.arange(3), 0.5, 1, 0)


def test_many_reads_build_one_cotangent():
    def total(x, i):
        return sum(lax.dynamic_slice(x, [i + k], [2]).sum() for k in range(20))

    text = str(ft.make_ir(ft.grad(total))(fnp.zeros(1000), 3))
    assert text.count("scatter") == 1
    same(ft.grad(total)(fnp.zeros(25), fnp.asarray(3)), [0, 0, 0, 1, *[2] * 19, 1, 0])


def test_static_windows():
    same(lax.slice(X, (1, 0), (3, 4), (1, 3)), X[1:, ::3])
    same(lax.slice_in_dim(X, -3, None, 2, axis=1), X[:, -3::2])
    same(lax.index_in_dim(X, -1, 1, keepdims=False), X[:, -1])
    same(lax.split(X, [1, 0, 3], 1), [X[:, :1], X[:, :0], X[:, 1:]])


def test_pad_in_every_direction():
    for n, low, high, interior in itertools.product([0, 1, 3], range(-4, 3), range(-4, 3), [0, 2]):
        spread = np.full(max(n + (n - 1) * interior, 0), -1)
        spread[:: interior + 1] = np.arange(n)
        if low + len(spread) + high >= 0:
            wanted = np.pad(spread, 9, constant_values=-1)[9 - low : 9 + len(spread) + high]
            same(lax.pad(np.arange(n), -1, [(low, high, interior)]), wanted)


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (ft.ShapeError, "does not fit", lambda: lax.dynamic_slice(X, (0, 0), (4, 1), mode="clip")),
        (ft.ShapeError, "1 start indices for 2", lambda: lax.dynamic_slice(X, (0,), (1, 1))),
        (TypeError, "one integer", lambda: lax.dynamic_slice(X, (0, 1.0), (1, 1))),
        (ValueError, "mode", lambda: lax.dynamic_slice(X, (0, 0), (1, 1), mode="fill")),
        (ft.ShapeError, "0:5:1", lambda: lax.slice(X, (0, 0), (1, 5))),
        (ft.ShapeError, "cannot pad", lambda: lax.pad(X, 0, [(0, 0, 0), (-3, -2, 0)])),
        (ft.ShapeError, "make up", lambda: lax.split(X, [4, -1])),
    ],
)
def test_bad_arguments(kind, match, call):
    with refused(kind, match):
        call()
