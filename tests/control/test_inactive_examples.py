"""Under vmap, a branch that an example did not take, or a loop that it left, does nothing."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from tests.helpers import close, noise, refused, same

TABLE = np.array([1.0, 2.0, 4.0])


def _custom(f):
    custom = ft.custom_vjp(f)
    custom.defvjp(lambda x: (f(x), x), lambda x, g: ft.vjp(f, x)[1](g))
    return custom


def _custom_forward(f):
    custom = ft.custom_jvp(f)
    custom.defjvp(lambda xs, tangents: ft.jvp(f, xs, tangents))
    return custom


AROUND = {
    "nothing": lambda f: f,
    "jit": ft.jit,
    "checkpoint": ft.checkpoint,
    "custom_vjp": _custom,
    "custom_jvp": _custom_forward,
    "scan": lambda f: lambda x: lax.map(f, x[None])[0],
    "while": lambda f: (
        lambda x: lax.while_loop(lambda c: c[0], lambda c: (False, f(c[1])), (True, x))[1]
    ),
    "cond": lambda f: lambda x: lax.cond(x > -9, f, lambda x: x, x),
}


@pytest.mark.parametrize("around", AROUND.values(), ids=AROUND)
def test_a_branch_not_taken_raises_nothing(around, run):
    def f(x):
        return lax.cond(x < 3, around(lambda x: x * fnp.asarray(TABLE)[x.astype(int)]), abs, x)

    def every(xs):
        return ft.vmap(ft.value_and_grad(f))(xs), ft.grad(lambda xs: ft.vmap(f)(xs).sum())(xs)

    same(run(every)(np.array([1.5, 7, 2])), (([3, 7, 8], [2, 1, 4]), [2, 1, 4]))


def test_a_loop_already_left_raises_nothing(run):
    def f(x, start):
        def goes_on(c):
            return (c[0] < 3) & (x[c[0] - 1] > 0)

        return lax.while_loop(goes_on, lambda c: (c[0] + 1, c[1] * x[c[0]]), (start, 1.0))[1]

    found = run(ft.vmap(ft.value_and_grad(f), (None, 0)))(TABLE, np.array([0, 2, 3]))
    same(found, ([8, 4, 1], [[8, 4, 2], [0, 0, 1], [0, 0, 0]]))


def test_an_active_example_reports_the_first_failure(run):
    def f(x, i):
        def body(k, total):
            return total + lax.cond(i < 50, lambda: x[i + k] + x[i + 10 * k], lambda: 0.0)

        return lax.fori_loop(0, i + 2, body, 0.0)

    with refused(IndexError, r"index 10 .* 3"):
        run(ft.vmap(f, (None, 0)))(fnp.asarray(TABLE), np.array([70, -1, 0]))


def test_a_loop_in_a_branch_not_taken_need_not_end(run):
    def f(n):
        def countdown():
            return lax.while_loop(lambda c: c[0] != 0, lambda c: (c[0] - 1, c[1] + 2), (n, 0))[1]

        return lax.cond(n >= 0, countdown, lambda: -1)

    same(run(ft.vmap(ft.vmap(f)))(np.array([[3.0, -1], [-2, -2]])), [[6, -1], [-1, -1]])


@pytest.fixture
def noted():
    """An effect that returns its operand, and the list of what it was given."""
    seen = []
    note = ft.Primitive(
        "note",
        lambda x: x,
        lambda x: seen.append(x.item()) or x,
        jvp=lambda xs, tangents: (note(*xs), tangents[0]),
        effectful=True,
    )
    return note, seen


def test_an_effect_happens_only_for_active_examples(noted, run):
    note, seen = noted

    def f(n):
        n = lax.cond(n > 1, note, lambda n: n, n)
        return lax.fori_loop(0, n, lambda i, c: c + note(10 * n + i), 0)

    same(run(ft.vmap(ft.vmap(f)))(np.array([[2, 0], [1, 3]])), [[41, 0], [10, 93]])
    assert seen == [2, 3, 20, 10, 30, 21, 31, 32]


def test_recomputation_repeats_no_effect(noted, run):
    note, seen = noted

    def step(x):
        note(x)
        return 2 * x

    def f(x):
        return lax.while_loop(lambda x: x < 7, step, ft.checkpoint(step)(x)) ** 2

    assert run(ft.grad(f))(1.0) == 128
    assert seen == [1, 2, 4]


RISKY = {  # each is NaN, or has a derivative that is, for a negative x
    "elementwise": lambda w, x: fnp.sum(w * fnp.sqrt(x)),
    "contraction": lambda w, x: fnp.sum(fnp.sqrt(x) @ w),
    "chain": lambda w, x: (w @ fnp.sqrt(x)) @ (fnp.log(x) @ w),
    "product": lambda w, x: fnp.prod(fnp.sqrt(x) * w[0]) + fnp.max(fnp.log(x) * w[1]),
    "solve": lambda w, x: fnp.sum(fnp.linalg.solve(w, fnp.sqrt(x))),
    "cholesky": lambda w, x: fnp.sum(fnp.linalg.cholesky(w @ w.T * x[0])),
    "custom_vjp": lambda w, x: _sqrt_by_vjp(w[0, 0] ** 2 * x[0]),
    "custom_jvp": lambda w, x: _sqrt_by_jvp(w[0, 0] ** 2 * x[0]),
}
_sqrt_by_vjp, _sqrt_by_jvp = (
    ft.custom_vjp(lambda x: fnp.sqrt(x)),
    ft.custom_jvp(lambda x: fnp.sqrt(x)),
)
_sqrt_by_vjp.defvjp(lambda x: (fnp.sqrt(x),) * 2, lambda y, g: (g / (2 * y),))
_sqrt_by_jvp.defjvps(lambda t, y, x: t / (2 * y))


@pytest.mark.parametrize("risky", RISKY.values(), ids=RISKY)
@pytest.mark.parametrize("construct", ["cond", "loop"])
def test_inactive_examples_do_not_poison_a_shared_gradient(construct, risky):
    def one(w, x):
        if construct == "cond":
            return lax.cond(x[0] > 0, risky, lambda w, x: 0.0, w, x)
        return lax.fori_loop(0, (x[0] > 0).astype(int), lambda i, c: c + risky(w, x), 0.0)

    w, xs = noise(2, 2), np.array([[2.0, 3], [-1, -1], [0.5, 4], [0, 0]])
    found = ft.jit(ft.grad(lambda w: ft.vmap(one, (None, 0))(w, xs).sum()))(w)
    close(found, ft.grad(lambda w: risky(w, xs[0]) + risky(w, xs[2]))(w))
