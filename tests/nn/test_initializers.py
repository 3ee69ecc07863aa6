"""Initializers have the moments and structure that they promise."""

import numpy as np
import pytest
from scipy.stats import truncnorm

import funtensor as ft
from funtensor import random
from funtensor.nn import initializers
from tests.helpers import close, refused, same

KEY, KERNEL = random.key(0), (3, 3, 40, 100)
CUT = truncnorm(-2, 2).std()


@pytest.mark.parametrize(
    ("family", "variance"), [("glorot", 1 / 630), ("he", 2 / 360), ("lecun", 1 / 360)]
)
@pytest.mark.parametrize(("kind", "reach"), [("uniform", np.sqrt(3)), ("normal", 2 / CUT)])
def test_variance_scaling(family, variance, kind, reach):
    w = np.asarray(getattr(initializers, f"{family}_{kind}")()(KEY, KERNEL)) / np.sqrt(variance)
    assert (w.mean(), w.var(), w.max()) == pytest.approx((0, 1, reach), abs=0.025)


@pytest.mark.parametrize(
    ("init", "mean", "deviation"),
    [
        (initializers.uniform(2), 1, 2 / np.sqrt(12)),
        (initializers.normal(2), 0, 2),
        (initializers.truncated_normal(2), 0, 2 * CUT),
        (initializers.variance_scaling(300, "fan_out", "normal", batch_axis=0), 0, 1),
        (initializers.constant(3), 3, 0),
        (initializers.ones, 1, 0),
    ],
)
def test_moments(init, mean, deviation):
    w = np.asarray(init(KEY, KERNEL, np.float32))
    assert w.dtype == np.float32 and w.shape == KERNEL
    assert (w.mean(), w.std()) == pytest.approx((mean, deviation), abs=0.03)


def test_orthogonal():
    tall = np.asarray(initializers.orthogonal(2)(KEY, (2, 3, 4))).reshape(6, 4)
    close(tall.T @ tall, 4 * np.eye(4), atol=1e-14)
    wide = np.asarray(initializers.orthogonal(column_axis=0)(KEY, (5, 3)))
    close(wide.T @ wide, np.eye(3), atol=1e-14)
    with refused(ft.ShapeError, "not that of a matrix"):
        initializers.orthogonal()(KEY, (3,))


def test_empty_shapes():
    same(initializers.he_normal()(KEY, (0, 3)), np.zeros((0, 3)))
