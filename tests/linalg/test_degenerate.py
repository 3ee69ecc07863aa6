"""Derivatives at singular matrices, repeated values and deficient rank."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import funtensor as ft
from funtensor.numpy import linalg
from funtensor.scipy import linalg as sl
from tests.helpers import close, noise, refused, same

SECOND = [
    lambda f, outer=outer, inner=inner: outer(inner(f))
    for outer, inner in itertools.product([ft.jacfwd, ft.jacrev], repeat=2)
]


def rotation(n):
    return np.linalg.qr(noise(n, n))[0]


def with_values(values, rows=None):
    n = len(values)
    return rotation(rows or n)[:, :n] * values @ rotation(n).T


def slope(f, a, direction, h=1e-5):
    return (f(a + h * direction) - f(a - h * direction)) / (2 * h)


def bend(f, a, direction, h=1e-4):
    return (f(a + h * direction) - 2 * f(a) + f(a - h * direction)) / h**2


def cofactors(a):
    minors = [np.delete(np.delete(a, i, 0), j, 1) for i, j in np.ndindex(a.shape)]
    return np.linalg.det(minors).reshape(a.shape) * (-1) ** np.indices(a.shape).sum(0)


@pytest.mark.parametrize("n", [3, 4, 6])
@pytest.mark.parametrize("lost", [0, 1, 2, 3])
@pytest.mark.parametrize("unit", [1, 0.6 + 0.8j])
def test_det_at_any_rank(n, lost, unit):
    values = np.arange(n) >= lost
    gradient = ft.grad(linalg.det, holomorphic=unit != 1)
    for a in (unit * with_values(values), unit * np.roll(np.diag(values), 1, 0) * 1.0):
        direction = noise(n, n) + 0 * unit
        wanted = slope(cofactors, a, direction)
        close(ft.jvp(gradient, [a], [direction]), (cofactors(a), wanted), 0, 1e-8)
        close(ft.vjp(gradient, a)[1](direction)[0], wanted, 0, 1e-8)


def test_symmetric_functions_of_repeated_values_have_gradients():
    a, tall = with_values([2, 2, 2, 1]), with_values([2, 2, 1, 1], rows=6)
    close(ft.grad(lambda a: (linalg.eigh(a)[0] ** 2).sum())(a), 2 * a)
    close(ft.grad(lambda a: (linalg.eigvals(a) ** 2).sum().real)(a), 2 * a)
    close(ft.grad(lambda a: (linalg.svd(a)[1] ** 2).sum())(tall), 2 * tall)


@pytest.mark.parametrize("second", SECOND)
@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda np, a: np.eigvalsh((a + a.T) / 2)[-1], with_values([3, 1, 1])),
        (lambda np, a: np.svdvals(a)[0], with_values([3, 1, 1], rows=4)),
        (lambda np, a: np.svdvals(a)[0], with_values([3, 0, 0], rows=4).T),
        (lambda np, a: np.pinv(a).sum(), with_values([1, 1, 1], rows=4)),
    ],
)
def test_second_derivatives_beside_repeated_values(second, f, a):
    direction = noise(*a.shape)
    found = np.einsum("ijkl,ij,kl", second(lambda a: f(linalg, a))(a), direction, direction)
    close(found, bend(lambda a: f(np.linalg, a), a, direction), 1e-5)


@pytest.mark.parametrize("second", SECOND)
def test_a_second_derivative_through_a_tie_is_nan_and_not_wrong(second):
    assert np.isnan(second(lambda a: (linalg.eigvalsh(a) ** 2).sum())(np.eye(2))).any()


@pytest.mark.parametrize("jacobian", [ft.jacfwd, ft.jacrev])
@pytest.mark.parametrize(
    ("vector", "a", "simple", "tied"),
    [
        (lambda np, a, k: np.eigh((a + a.T) / 2)[1][:, k], with_values([3, 1, 1]), 2, 0),
        (lambda np, a, k: np.svd(a)[0][:, k], with_values([3, 0, 0], rows=5), 0, 4),
        (lambda np, a, k: np.svd(a)[2][k], with_values([1, 1, 0]), 2, 0),
    ],
)
def test_only_tied_vectors_lack_a_derivative(jacobian, vector, a, simple, tied):
    direction = noise(*a.shape)
    found = np.tensordot(jacobian(lambda a: vector(linalg, a, simple) ** 2)(a), direction)
    close(found, slope(lambda a: vector(np.linalg, a, simple) ** 2, a, direction), 1e-6)
    assert np.isnan(jacobian(lambda a: vector(linalg, a, tied))(a)).any()


@pytest.mark.parametrize("jacobian", [ft.jacfwd, ft.jacrev])
def test_the_null_vector_of_a_wide_matrix(jacobian):
    a, direction = noise(2, 3), noise(3, 2).T
    found = np.tensordot(jacobian(lambda a: linalg.svd(a).Vh[2] ** 2)(a), direction)
    close(found, slope(lambda a: np.linalg.svd(a).Vh[2] ** 2, a, direction), 1e-6)


@pytest.mark.parametrize("run", [lambda f: f, ft.jit], ids=["eager", "jit"])
def test_eig_refuses_only_the_derivative_of_its_vectors(run):
    a = noise(3, 3)
    w, v = run(linalg.eig)(a)
    close(a @ v, v * w)
    close(run(ft.grad(lambda a: linalg.eig(a)[0].sum().real))(a), np.eye(3), 0, 1e-12)
    close(ft.grad(lambda a: run(linalg.eig)(a)[0].sum().real)(a), np.eye(3), 0, 1e-12)
    close(ft.jvp(lambda a: linalg.eig(a)[0].sum(), [a], [a])[1], np.trace(a))
    with refused(NotImplementedError, "only the eigenvalues"):
        run(ft.grad(lambda a: abs(linalg.eig(a)[1]).sum()))(a)
    with refused(NotImplementedError, "only the eigenvalues"):
        run(lambda a: ft.jvp(linalg.eig, [a], [a]))(a)


@pytest.mark.parametrize(("smallest", "rcond"), [(0, None), (0.5, 0.3)])
@pytest.mark.parametrize("wide", [False, True])
def test_least_squares_at_deficient_rank(smallest, rcond, wide):
    a = with_values([2, 2, smallest], rows=5)
    a, direction = (x.T if wide else x for x in (a, noise(5, 3)))
    b = noise(len(a))

    def wanted(a):
        return np.linalg.lstsq(a, b, rcond or 1e-3)[0]

    found, tangent = ft.jvp(lambda a: linalg.lstsq(a, b, rcond), [a], [direction])
    close((found[0], tangent[0]), (wanted(a), slope(wanted, a, direction)), 1e-6)
    close(found[1:], ([np.sum((b - a @ wanted(a)) ** 2)], 2, [2, 2, smallest]), 1e-12, 1e-14)
    assert linalg.lstsq(a, b, rcond, numpy_resid=True)[1].shape == (0,)


def test_hermitian_options():
    a = with_values([-3, 2, 0.5])
    u, s, vh = linalg.svd(a, hermitian=True)
    close((s, u * s @ vh, linalg.pinv(a, hermitian=True)), ([3, 2, 0.5], a, np.linalg.inv(a)))
    same(linalg.matrix_rank(np.stack([a, a]), tol=np.array([1, 2.5]), hermitian=True), [2, 1])
    close(linalg.svd(a, False, subset_by_index=(1, 3)).S, [2, 0.5])


def test_norms_at_zero_and_at_the_ends_of_the_range():
    for order in (None, 3):
        same(ft.grad(linalg.norm)(np.zeros(3), order), np.zeros(3))
        same(ft.jacfwd(linalg.norm)(np.zeros(3), order), np.zeros(3))
    for unit in (1e-200, 1e200):
        close(linalg.norm(unit * np.array([3, 4, 5]), 3), 6 * unit)
    same([linalg.cond(np.zeros((2, 2)), p) for p in (2, 1)], [np.inf, np.inf])


@pytest.mark.parametrize("run", [lambda f: f, ft.jit], ids=["eager", "jit"])
def test_expm_scales_each_matrix_by_itself(run):
    rates = np.array([[-1.0, 1], [2, -2]])
    a = np.stack([0 * rates, 1e-9 * rates, 100 * np.eye(2) + rates, 1e6 * rates])
    direction = noise(4, 2, 2)
    wanted = np.array([scipy.linalg.expm_frechet(*pair) for pair in zip(a, direction)])
    close(run(sl.expm_frechet)(a, direction), (wanted[:, 0], wanted[:, 1]), 1e-8)
    assert np.isnan(sl.expm(a, max_squarings=8)).any((1, 2)).tolist() == [0, 0, 0, 1]
