"""Norms whose squares leave the floats, and softmax where a probability rounds to 1."""

import mpmath
import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import nn, optim
from tests.helpers import close, same

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@DTYPES
def test_the_two_norm_and_its_gradient_over_the_whole_range(run, dtype):
    info = np.finfo(dtype)
    sizes = np.ldexp(dtype(1), np.arange(info.minexp - info.nmant, info.maxexp - 2))
    x = np.outer(sizes, dtype([3, 0, -4]))

    def f(x):
        return [
            fnp.linalg.norm(x, axis=1),
            fnp.linalg.vector_norm(x[:, :1] + 1j * x[:, 2:], axis=1),
            fnp.linalg.matrix_norm(x[:, None]),
            ft.vmap(lambda row: optim.global_norm([row[:1], row[1:]]))(x),
        ], ft.vmap(ft.grad(fnp.linalg.norm))(x)

    norms, slopes = run(f)(x)
    same(norms, [5 * sizes] * 4)
    close(slopes, np.tile([0.6, 0, -0.8], (len(x), 1)), rtol=2 * info.eps)


@DTYPES
def test_the_two_norm_of_special_values(run, dtype):
    big = np.finfo(dtype).max
    x = np.array([[0, -0.0], [np.inf, 1], [np.nan, 1], [big, big], [big, 1]], dtype)
    same(run(lambda x: fnp.linalg.norm(x, axis=1))(x), [0, np.inf, np.nan, np.inf, big])
    same(run(ft.hessian(fnp.linalg.norm))(x[0]), np.zeros((2, 2)))


def exact_softmax(row):
    """The probabilities' logarithms, and the Jacobians of those and of the probabilities."""
    with mpmath.workdps(400):
        weights = np.array([mpmath.exp(float(v)) for v in row])
        p = weights / weights.sum()
        slopes = np.eye(len(p), dtype=int) - p
        return [np.array(v, float) for v in ([*map(mpmath.log, p)], slopes, p[:, None] * slopes)]


@DTYPES
def test_softmax_with_a_dominant_logit(run, dtype):
    rows = [[0, -gap, -gap - 1] for gap in (0.25, 2, 10, 17, 37, 80)]
    x = np.array([*rows, [-50, 3, -np.inf], [1, -30, 1], [2, 2, 2]], dtype)

    def f(x):
        modes = ft.jacfwd, ft.jacrev
        return (
            nn.log_softmax(x),
            [mode(nn.log_softmax)(x) for mode in modes],
            [mode(nn.softmax)(x) for mode in modes],
            ft.hessian(lambda x: -nn.log_softmax(x)[0])(x),
        )

    logs, log_slopes, slopes = (np.array(v, dtype) for v in zip(*map(exact_softmax, x)))
    wanted = logs, [log_slopes] * 2, [slopes] * 2, slopes
    close(run(ft.vmap(f))(x), wanted, rtol=8 * np.finfo(dtype).eps)
    close(run(lambda x: nn.logsumexp(x, 1))(x[:6]), -logs[:6, 0], rtol=8 * np.finfo(dtype).eps)


@DTYPES
def test_the_second_derivative_of_logsumexp_with_a_dominant_logit(run, dtype):
    rows = [[0, -gap, -gap - 1] for gap in (0.25, 10, 37, 80)]
    x = np.array([*rows, [-50, 3, -np.inf], [1, -30, 1]], dtype)
    pairs = [(outer, inner) for outer in (ft.jacfwd, ft.jacrev) for inner in (ft.jacfwd, ft.jacrev)]
    found = run(ft.vmap(lambda x: [outer(inner(nn.logsumexp))(x) for outer, inner in pairs]))(x)
    wanted = np.array([exact_softmax(row)[2] for row in x], dtype)
    close(found, [wanted] * 4, rtol=8 * np.finfo(dtype).eps)


def test_higher_derivatives_of_logsumexp(run):
    x, p = np.array([0.0, -50.0]), np.exp(-50)
    third = run(ft.jacfwd(ft.hessian(nn.logsumexp)))(x)
    close(third, -p * np.einsum("i,j,k->ijk", *[[1, -1]] * 3), rtol=1e-14)
    same(run(ft.hessian(nn.logsumexp))(np.full(2, -np.inf)), np.zeros((2, 2)))


def test_the_sign_of_an_unweighted_logsumexp(run):
    x = np.array([[-np.inf] * 2, [-1e4, -1e4], [1e4, 0], [np.inf, 0], [np.nan, 0]], np.float32)
    sign = run(lambda x: nn.logsumexp(x, 1, return_sign=True)[1])(x)
    same(sign, [0, 1, 1, 1, np.nan])
    assert sign.dtype == np.float32


def test_the_gradient_of_a_confident_cross_entropy(run):
    logits, labels = np.full((64, 300), -40, np.float32), np.arange(64)
    logits[labels, labels] = 0
    wanted = np.where(logits == 0, -299, 1) * np.exp(-40)

    def picked(z):
        return -fnp.take_along_axis(nn.log_softmax(z), labels[:, None], 1).sum()

    for loss in (picked, lambda z: nn.losses.cross_entropy(z, labels).sum()):
        close(run(ft.value_and_grad(loss))(logits), (64 * 299 * np.exp(-40), wanted), rtol=1e-5)


@pytest.mark.parametrize("f", [nn.softmax, nn.log_softmax])
def test_what_is_excluded_does_not_poison_a_softmax(run, f):
    x = np.array([[0.0, 0.0], [-np.inf, -np.inf]])
    first, both = (run(ft.grad(lambda x, k=k: f(x)[:k, 0].sum()))(x) for k in (1, 2))
    same(first[1], [0, 0])
    assert np.isnan(both[1]).all()
    p, dp = np.array([0.5, 0.5, 0]), np.ones(3)
    same(run(lambda p: ft.jvp(lambda p: f(fnp.log(p))[:2], [p], [dp])[1])(p), [0, 0])
