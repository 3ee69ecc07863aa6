"""Running totals where the table of operations does not go: zeros, ties, length, options."""

import math

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from tests.helpers import close, noise, refused, same


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("running", "reduction"),
    [(lax.cumprod, fnp.prod), (lax.cummax, fnp.max), (lax.cummin, fnp.min)],
)
def test_derivatives_at_zeros_and_ties_are_those_of_the_reduction(running, reduction, reverse):
    def looped(x):
        return fnp.stack([reduction(x[i:] if reverse else x[: i + 1]) for i in range(len(x))])

    for n in (1, 2, 3, 4, 7):
        x = np.array([1.0, 2, 0, 2, 0, 3, 2])[:n]
        for derivative in (ft.jacfwd, ft.jacrev, ft.hessian):
            close(derivative(lambda x: running(x, reverse=reverse))(x), derivative(looped)(x))


def test_long_narrow_sums_do_not_drift(run):
    tenths, ones = np.full(10**6, 0.1, np.float32), fnp.ones(1000, fnp.bfloat16)
    found = run(lambda *xs: [lax.cumsum(x)[-1] for x in xs])(tenths, ones)
    close([float(x) for x in found], [1e5, 1000], rtol=1e-7)


def test_exclusive_totals_start_from_the_identity():
    x = fnp.asarray([2.0, 5.0, 3.0])
    same(lax.cumsum(x, exclusive=True), [0, 2, 7])
    same(lax.cumprod(x, reverse=True, exclusive=True), [15, 3, 1])
    same(lax.cummax(x, exclusive=True), [-math.inf, 2, 5])
    same(lax.cummin(x.astype("int8"), exclusive=True), [127, 2, 2])
    close(lax.cumlogsumexp(x, exclusive=True), [-math.inf, 2, np.logaddexp(2, 5)])
    same(lax.cumsum(x[:0], exclusive=True), [])


def test_cumlogsumexp_spans_any_range():
    x = fnp.asarray([-math.inf, -math.inf, -1e4, -1e4, 1e4])
    close(lax.cumlogsumexp(x), [-math.inf, -math.inf, -1e4, math.log(2) - 1e4, 1e4])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("n", [0, 1, 2, 5, 8, 11])
def test_associative_scan_keeps_the_order_of_operands(n, reverse):
    a, b = noise(2, 3, n)
    wanted, state = np.zeros((3, n)), 0
    for i in range(n)[:: -1 if reverse else 1]:
        wanted[:, i] = state = a[:, i] * state + b[:, i]

    def then(p, q):
        return {"a": p["a"] * q["a"], "b": q["a"] * p["b"] + q["b"]}

    close(lax.associative_scan(then, {"a": a, "b": b}, reverse, axis=-1)["b"], wanted)


def test_bad_arguments():
    x = fnp.ones(4)
    with refused(ValueError, "cumsum: axis 1"):
        lax.cumsum(x, 1)
    with refused(ft.ShapeError, r"one length, not \[4, 3\]"):
        lax.associative_scan(lambda p, q: p, (x, x[1:]))
    with refused(ft.ShapeError, r"result\[1\] of associative_scan"):
        lax.associative_scan(lambda p, q: (p[0], q[1].sum()), (x, x))
