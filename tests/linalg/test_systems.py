"""LU, substitution and Cholesky by each of their three routes, and matrices with no answer."""

import numpy as np
import pytest
import scipy.linalg

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.compiler.passes import simplified
from funtensor.numpy import linalg
from funtensor.scipy import linalg as sl
from tests.helpers import close, noise, refused, same

runs = pytest.mark.parametrize("run", [lambda f: f, ft.jit], ids=["eager", "jit"])


def everything(a, b):
    def pulled(b):
        return ft.vjp(lambda b: linalg.solve(a, b), b)[1](b)[0]

    triangular = sl.solve_triangular(a + 5 * fnp.eye(a.shape[-1]), b)
    return linalg.solve(a, b), pulled(b), triangular, linalg.det(a), linalg.cholesky(a @ a.mT)


# One matrix goes to LAPACK, a long stack is eliminated together, and jit unrolls the tiny ones.
@runs
@pytest.mark.parametrize(
    ("batch", "n", "k"), [((), 1, 1), ((), 6, 1), ((37,), 3, 2), ((5, 9), 2, 11), ((40,), 7, 3)]
)
def test_random_systems(run, batch, n, k):
    a, b = noise(*batch, n, n), noise(*batch, n, k) + 1
    solved = [np.linalg.solve(m, b) for m in (a, a.mT, np.triu(a + 5 * np.eye(n)))]
    close(run(everything)(a, b), (*solved, np.linalg.det(a), np.linalg.cholesky(a @ a.mT)), 1e-8)


@runs
@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 4)])
@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_pivots_are_lapacks(run, shape, unit):
    a = noise(30, *shape) + unit * noise(31, *shape)[1:]
    (factors, pivots), (p, lower, upper) = run(lambda a: (sl.lu_factor(a), sl.lu(a)))(a)
    wanted = [scipy.linalg.lu_factor(x) for x in a]
    close(factors, np.array([x for x, _ in wanted]), 1e-10)
    same(pivots, np.array([x for _, x in wanted]))
    close(p @ lower @ upper, a, 1e-10)


def test_large_stacks_in_single_precision():
    a = noise(2, 70, 66, dtype=np.complex64) + 1j * noise(2, 70, 66, dtype=np.float32)[::-1]
    gram = a.mT.conj() @ a
    (q, r), factor = linalg.qr(a), linalg.cholesky(gram)
    assert q.dtype == r.dtype == factor.dtype == np.complex64
    close((q @ r, factor), (a, np.linalg.cholesky(gram)), 0, 1e-3)
    assert np.isnan(linalg.cholesky(-gram)).all()


SINGULAR = {
    "zero": np.zeros((3, 3)),
    "zero column": [[0, 1, 2], [0, 3, 1], [0, 1, 1]],
    "rank one": np.outer([1, 2, 3], [1, 2, 3]),
    "zero but for rounding": np.arange(1, 10).reshape(3, 3),
    "decimal": np.arange(1, 10).reshape(3, 3) / 10,
}


@runs
@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_singular_matrix_gives_nan_and_spoils_no_other(run, repeats, dtype):
    a = np.array([*SINGULAR.values(), 2 * np.eye(3)] * repeats, dtype)
    b, good = np.array([0, 0, 4], dtype), np.arange(len(a)) % 6 == 5

    def results(a):
        return linalg.solve(a, b), linalg.inv(a), linalg.det(a), *linalg.slogdet(a)

    x, inverse, det, sign, size = run(ft.vmap(results))(a)
    same(x, np.where(good[:, None], b / 2, np.nan))
    same(inverse, np.where(good[:, None, None], np.eye(3) / 2, np.nan))
    same((det, sign), (8 * good, 1 * good))
    close(size, np.where(good, np.log(8), -np.inf), 1e-6)


@runs
def test_bad_scaling_is_not_singularity(run):
    eps = np.finfo(float).eps
    a = np.array([[[1, 1], [1, 1 + eps]], [[1e-150, 2], [3, 4e150]], [[1, 0], [0, 1e-300]]])
    close(run(linalg.inv)(a), np.linalg.inv(a))


@runs
@pytest.mark.parametrize("repeats", [1, 5])
def test_indefinite_and_singular_triangles_give_nan(run, repeats):
    diagonals = [[4, 0], [0, 4], [np.nan, 4], [4, -4], [4, np.inf], [4, 4]] * repeats
    a = np.array([np.diag(d) for d in diagonals], float)
    factor, x = run(lambda a: (linalg.cholesky(a), sl.solve_triangular(a, np.ones(2))))(a)
    same(factor, [*[np.full((2, 2), np.nan)] * 5, 2 * np.eye(2)] * repeats)
    same(x, [*[[np.nan] * 2] * 3, [0.25, -0.25], [0.25, 0], [0.25, 0.25]] * repeats)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("n", [3, 70])
def test_a_matrix_that_is_not_finite(bad, n):
    a = np.stack([noise(n, n) + n * np.eye(n)] * 2)
    a[0, -1, 0] = bad
    functions = [linalg.svd, linalg.svdvals, linalg.eigh, linalg.eig, linalg.qr, linalg.pinv]
    functions += [linalg.cholesky, sl.expm, ft.grad(lambda a: linalg.slogdet(a)[1].sum())]
    for function in functions[: len(functions) - (bad == np.inf)]:
        for x in ft.tree.leaves(function(a)):
            assert np.isnan(x[0]).all() and np.isfinite(x[1]).all(), function.__name__
    same(linalg.matrix_rank(a), [-1, n])


@runs
def test_det_survives_a_partial_product_out_of_range(run):
    a = np.array([np.diag([1e200, 1e200, 1e-200, -1e-200]), np.diag([1e200, 1e200, 1, 0])])
    close(run(linalg.det)(a), [-1, 0])


def test_a_filter_with_tiny_solves_factors_once_and_calls_no_library():
    def step(cov, y):
        s = cov + fnp.eye(2)
        cost = y @ linalg.solve(s, y) + linalg.slogdet(s)[1] + linalg.cholesky(s).sum()
        return cov - cov @ linalg.solve(s, cov), cost

    gradient = ft.grad(lambda cov, ys: ft.lax.scan(step, cov, ys)[1].sum())
    program = simplified(ft.make_ir(gradient)(np.eye(2), noise(5, 2)), for_kernels=True)
    forward, backward = [body for e in program.equations for body in e.programs()]
    names = {e.primitive.name for body in (forward, backward) for e in body.equations}
    assert not names & {"lu", "solve", "substitute", "cholesky", "gather"}
    pivoting = [
        e for e in forward.equations if e.primitive.name == "select" and e.outputs[0].dtype == int
    ]
    assert len(pivoting) == 1
    close(ft.jit(gradient)(np.eye(2), noise(5, 2)), gradient(np.eye(2), noise(5, 2)), 1e-10)


def test_dtypes():
    assert linalg.inv(np.eye(2, dtype=np.int32)).dtype == np.float32
    assert linalg.solve(np.eye(2, dtype=np.float32), np.ones(2, complex)).dtype == np.complex128
    half = np.eye(2, dtype=np.float16)
    results = linalg.svd(half), linalg.slogdet(half), sl.lu(half), sl.expm(half), linalg.pinv(half)
    assert {x.dtype for x in ft.tree.leaves(results)} == {half.dtype}
    same(linalg.matrix_power(np.array([[1, 1], [1, 0]]), 80)[0, 1], 23416728348467685)


@pytest.mark.parametrize(
    ("call", "kind", "match"),
    [
        (lambda: linalg.inv(noise(2, 3)), linalg.LinAlgError, r"inv .* \(2, 3\)"),
        (lambda: linalg.svd(noise(3)), linalg.LinAlgError, r"svd .* \(3,\)"),
        (lambda: linalg.solve(noise(2, 2), noise(3)), ValueError, r"solve: .*\(2, 2\) and \(3,\)"),
        (lambda: linalg.solve(noise(2, 2), 1.0), ValueError, "solve: shapes"),
        (lambda: linalg.solve(noise(3, 2, 2), noise(4, 2, 1)), ValueError, "solve: shapes"),
        (lambda: linalg.qr(noise(2, 2), "raw"), ValueError, "qr: mode"),
        (lambda: linalg.norm(noise(3), "fro"), ValueError, "norm: the order"),
        (lambda: linalg.norm(noise(3, 3), 3), ValueError, "norm: the order"),
        (lambda: linalg.norm(noise(1, 2, 3), 1), ValueError, r"\(1, 2, 3\)"),
        (lambda: linalg.multi_dot([noise(2, 3)] * 2), ValueError, "multi_dot: shapes"),
        (lambda: sl.lu_solve((noise(2, 2), np.array([0, 2])), noise(2)), IndexError, "pivot 2"),
        (lambda: sl.qr(noise(2, 2), pivoting=True), ValueError, "qr: pivoting"),
        (lambda: fnp.fft.rfft(noise(3) * 1j), TypeError, "rfft takes real"),
        (lambda: fnp.fft.fft(noise(3), 0), ValueError, "fft: cannot transform"),
        (lambda: fnp.fft.fft2(noise(3)), IndexError, "fft2: axis -2"),
    ],
)
def test_bad_input(call, kind, match):
    with refused(kind, match):
        call()
