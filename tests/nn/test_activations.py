"""Activations at their corners and in their tails. Ordinary values are in the operation table."""

import mpmath as mp
import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import nn
from tests.helpers import close, same

inf, nan = np.inf, np.nan


def slope(function):
    return ft.grad(lambda x: function(x).sum())


def test_relu_keeps_nan_and_is_flat_at_zero(run):
    x = fnp.asarray([-inf, 0, 2, inf, nan])
    same(run(nn.relu)(x), [0, 0, 2, inf, nan])
    same(run(slope(nn.relu))(x[:4]), [0, 0, 1, 1])


def test_values_and_slopes_do_not_cancel(run):
    def gelu(t):
        return t / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (t + mp.mpf("0.044715") * t**3)))

    references = {
        nn.gelu: gelu,
        nn.log_sigmoid: lambda t: -mp.log1p(mp.exp(-t)),
        nn.tanhshrink: lambda t: t - mp.tanh(t),
        nn.soft_sign: lambda t: t / (1 + abs(t)),
        nn.squareplus: lambda t: (t + mp.sqrt(t * t + 4)) / 2,
    }
    x = [-1e9, -12.0, -0.999, -1e-7, 0.3, 40.0, 1e9]
    found = run(lambda x: [(f(x), slope(f)(x)) for f in references])(fnp.asarray(x))
    with mp.workdps(120):
        expected = [
            tuple([float(mp.diff(f, t, order)) for t in x] for order in (0, 1))
            for f in references.values()
        ]
    close(found, expected)


def test_smooth_activations_have_their_curvature_at_zero():
    bends = [ft.grad(ft.grad(f))(0.0) for f in (nn.softplus, nn.squareplus, nn.silu, nn.tanhshrink)]
    close(bends, [0.25, 0.25, 0.5, 0])


def test_logsumexp_of_infinities_and_of_nothing(run):
    rows = fnp.asarray([[-inf, -inf], [inf, 1], [inf, -inf], [-inf, 1e4], [nan, 1]])
    same(run(lambda x: nn.logsumexp(x, 1))(rows), [-inf, inf, inf, 1e4, nan])
    same(run(nn.logsumexp)(fnp.zeros(0)), -inf)
    same(run(lambda a, b: nn.logsumexp(a, b=b))(np.array([inf, 2, 1e9]), np.array([0, 1, 0])), 2)


def test_what_is_masked_reaches_no_value_and_no_gradient(run):
    x = fnp.asarray([[0, np.log(3), nan], [inf, 1, 2]])
    mask = np.array([[True, True, False], [False, False, False]])

    def results(x):
        first = ft.grad(lambda x: nn.softmax(x, where=mask)[:, 0].sum())(x)
        return nn.softmax(x, where=mask), fnp.exp(nn.log_softmax(x, where=mask)), first

    weights = [[0.25, 0.75, 0], [0, 0, 0]]
    close(run(results)(x), (weights, weights, [[3 / 16, -3 / 16, 0], [0, 0, 0]]))


def test_a_logit_of_minus_infinity_is_a_class_left_out(run):
    loss = ft.value_and_grad(lambda x: -nn.log_softmax(x)[0])
    close(run(loss)(fnp.asarray([1e4, 1e4, -inf])), (np.log(2), [-0.5, 0.5, 0]))
