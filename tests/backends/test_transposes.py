"""Copies that are transposed in registers."""

import itertools

import numpy as np
import pytest

import funtensor as ft


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(8, 8, 8), (9, 31, 17), (3, 301, 130), (131, 10, 77)])
def test_every_permutation_alone_and_inside_arithmetic(shape, dtype):
    x = np.random.default_rng(shape).integers(0, 2 if dtype is bool else 99, shape).astype(dtype)

    def permutations(x):
        turned = [x.transpose(axes) for axes in itertools.permutations(range(3))]
        return turned, x[:, :8, :8].transpose(0, 2, 1) * x[:, :8, :8], x.T[::-1] + x.T

    for found, wanted in zip(*map(ft.tree.leaves, (ft.jit(permutations)(x), permutations(x)))):
        np.testing.assert_array_equal(found, wanted, strict=True)
