"""Resizing against Pillow's filters and closed forms, and under the transforms."""

import numpy as np
import pytest
from PIL import Image

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.image import ResizeMethod, resize
from tests.helpers import close, noise, refused, same

X = noise(7, 12)


@pytest.mark.parametrize("shape", [(3, 29), (14, 1), (7, 5), (20, 24)])
@pytest.mark.parametrize(
    ("method", "pillows"),
    [
        ("nearest", "NEAREST"),
        ("bilinear", "BILINEAR"),
        ("cubic", "BICUBIC"),
        ("lanczos3", "LANCZOS"),
    ],
)
def test_values_are_pillows(shape, method, pillows):
    expected = Image.fromarray(X.astype("f4")).resize(shape[::-1], Image.Resampling[pillows])
    close(resize(X, shape, method), np.asarray(expected), atol=1e-6)


@pytest.mark.parametrize("size", [1, 5, 12, 29])
def test_the_other_methods_by_hand(size):
    row, centres = X[0], (np.arange(size) + 0.5) * 12 / size - 0.5
    close(resize(row, (size,), "area"), row.repeat(size).reshape(size, 12).mean(1))
    close(resize(row, (size,), "linear", antialias=False), np.interp(centres, np.arange(12), row))
    d = np.arange(12) - centres[:, None]
    weights = np.sinc(d) * np.sinc(d / 5) * (abs(d) < 5)
    close(resize(row, (size,), "lanczos5", antialias=False), weights @ row / weights.sum(1))


def test_pytorchs_cubic_repeats_the_edge():
    halfway = np.convolve(np.pad(X[0], 1, "edge"), np.array([-3, 19, 19, -3]) / 32, "valid")
    close(resize(X[0], (6,), "cubic-pytorch", antialias=False), halfway[::2])


def test_transforms_and_the_gradient_which_is_the_transpose(run):
    basis, cotangent = np.eye(84).reshape(84, 7, 12), noise(4, 15)

    def both(x, method):
        images = ft.vmap(lambda x: resize(x, (4, 15), method))(basis)
        gradient = ft.grad(lambda x: fnp.vdot(resize(x, (4, 15), method), cotangent))(x)
        return gradient.ravel(), fnp.tensordot(images, cotangent)

    for found, expected in run(lambda x: [both(x, m) for m in ("nearest", "cubic")])(X):
        close(found, expected, atol=1e-14)


def test_dtypes_and_empty_shapes():
    for given, result in ("uint8", "float32"), ("bfloat16",) * 2, ("complex64",) * 2:
        x = fnp.ones((2, 3), given)
        assert resize(x, (4, 3), ResizeMethod.NEAREST).dtype == given
        assert resize(x, (4, 3), "linear").type == ft.ArrayType((4, 3), result)
    assert resize(fnp.ones((0, 3)), (0, 5), "cubic").shape == (0, 5)


def test_a_nan_reaches_only_its_neighbours():
    found = resize(fnp.zeros(8).at[3].set(np.nan), (16,), "linear")
    same(np.flatnonzero(np.isnan(found)), [5, 6, 7, 8])


def test_bad_input_is_refused():
    with refused(ft.ShapeError, r"cannot make shape \(3,\) from \(7, 12\)"):
        resize(X, (3,), "linear")
    with refused(ft.ShapeError, "cannot make shape"):
        resize(X[:0], (3, 3), "linear")
    with refused(ValueError, "method must be one of"):
        resize(X, (3, 3), "box")
