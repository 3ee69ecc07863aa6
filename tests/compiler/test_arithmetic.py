"""Sums are blocked, and matrix products are right at every edge of their tiles."""

import itertools

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.compiler.passes import simplified
from tests.compiler.fenced import fenced_runs
from tests.helpers import same

N = 2**21 + 5

SUMS = {
    "all": ((N,), fnp.sum),
    "rows": ((2, N), lambda x: x.sum(1)),
    "few columns": ((N, 3), lambda x: x.sum(0)),
    "columns": ((N // 8, 20), lambda x: x.sum(0)),
    "wide columns": ((20_000, 600), lambda x: x.sum(0)),
    "middle": ((2, N // 8, 17), lambda x: x.sum(1)),
    "outer": ((N // 16, 5, 9), lambda x: x.sum((0, 2))),
    "strided": ((N // 8, 9), lambda x: x[:, :7].sum()),
    "beside a map": ((N // 8, 20), lambda x: ((y := x * x + x).sum(0), y)[0]),
    "dot": ((N,), lambda x: x @ x),
    "matrix and vector": ((N // 8, 20), lambda x: x[:, 0] @ x),
    "gram": ((N // 4, 8), lambda x: x.T @ x),
    "gram of rows": ((8, N // 2), lambda x: x @ x.T),
    "running": ((N,), lambda x: x.cumsum()[-1]),
}


@pytest.mark.parametrize(("shape", "f"), SUMS.values(), ids=SUMS)
def test_long_float32_sums_do_not_drift(shape, f):
    """Equal terms all round the same way: added one at a time, they end up a percent off."""
    x = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(ft.jit(f)(x), f(fnp.asarray(x, float)), rtol=2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "n", "k"), [(5, 67, 257), (263, 13, 9), (301, 131, 530)])
def test_matrix_products_in_every_layout(m, n, k, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((m, k), (k, n)))
    arguments = [a, a.T.copy(), b, b.T.copy()]

    def f(a, turned_a, b, turned_b):
        return [x @ y for x, y in itertools.product((a, turned_a.T), (b, turned_b.T))]

    for found in fenced_runs(simplified(ft.make_ir(f)(*arguments), True), arguments):
        same(list(found), [a @ b] * 4)
