"""The generated matrix product, in each way that it reads its operands."""

import itertools

import numpy as np
import pytest

import funtensor as ft

SHAPES = [
    (5, 7, 600),
    (70, 130, 300),
    (131, 203, 512),
    (300, 67, 259),
    (20, 20, 9000),
    (9, 2100, 70),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("m, n, k", SHAPES)
def test_small_integers_multiply_exactly_in_every_layout(m, n, k, dtype):
    rng = np.random.default_rng([m, n, k])
    a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((m, k), (k, n)))

    @ft.jit
    def products(a, a_transposed, b, b_transposed):
        return [x @ y for x, y in itertools.product((a, a_transposed.T), (b, b_transposed.T))]

    for found in products(a, a.T.copy(), b, b.T.copy()):
        np.testing.assert_array_equal(found, a @ b, strict=True)
