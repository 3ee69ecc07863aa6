"""custom_jvp and custom_vjp. The rules here are wrong on purpose, to show that they are used."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from tests.helpers import close, refused, same


def by_jvp(f, slope):
    custom = ft.custom_jvp(f)
    custom.defjvp(lambda xs, tangents: (custom(*xs), slope(*xs) * tangents[0]))
    return custom


def by_vjp(f, slope):
    custom = ft.custom_vjp(f)
    custom.defvjp(lambda x: (custom(x), x), lambda x, g: (slope(x) * g,))
    return custom


@pytest.fixture(params=[by_jvp, by_vjp])
def ruled(request):
    return request.param


def traced(f):
    return ft.jit(f, backend="numpy")


def forward(f):
    return lambda x: ft.jvp(f, (x,), (1.0,))[1]


AROUND = {
    "nothing": lambda f: f,
    "jit": ft.jit,
    "checkpoint": ft.checkpoint,
    "vmap": lambda f: lambda x: ft.vmap(f)(fnp.stack([x, x]))[1],
    "scan": lambda f: lambda x: lax.map(f, fnp.stack([x, x]))[1],
    "while": lambda f: (
        lambda x: lax.while_loop(lambda c: c[0], lambda c: (False, f(c[1])), (True, x))[1]
    ),
    "cond": lambda f: lambda x: lax.cond(x > 0, f, lambda x: x, x),
}


@pytest.fixture(params=AROUND)
def around(request):
    return AROUND[request.param]


def test_a_rule_survives_to_second_order(ruled, around):
    f = around(ruled(lambda x: x + 1, lambda x: x**3))
    first = [ft.grad(f), forward(f), lambda x: ft.linearize(f, x)[1](1.0)]
    second = [ft.grad(first[0]), forward(first[0]), ft.grad(first[1]), forward(first[1])]
    same(traced(lambda x: [g(x) for g in [f, *first, *second]])(2.0), [3, *[8] * 3, *[12] * 4])
    same(first[0](2.0), 8)


def test_a_rule_survives_the_first_derivative_of_what_is_around_it(ruled, around):
    f = around(ruled(lambda x: x + 1, lambda x: x**3))
    # The derivative of f * f is 2 * f * f', in which f must again be differentiated by its rule.
    same(traced(ft.grad(ft.grad(lambda x: f(x) ** 2)))(2.0), 2 * 8 * 8 + 2 * 3 * 12)


def test_with_both_rules_each_mode_uses_its_own(around):
    stacked = by_vjp(by_jvp(lambda x: x, lambda x: 3.0), lambda x: 5.0)
    single = by_jvp(lambda x: x, lambda x: 3.0)
    single.defvjp(lambda x: (x, None), lambda _, g: (5 * g,))
    for f in map(around, (stacked, single)):
        same([forward(f)(1.0), ft.grad(f)(1.0)], [3, 5])


def test_a_function_and_its_rule_close_over_a_traced_value(ruled, around):
    def f(x, y):
        return around(lambda x: ruled(lambda x: x * y, lambda x: 10 * y)(x))(x)

    ys = np.array([2.0, 3.0])
    same(ft.jit(ft.grad(f))(1.0, 2.0), 20)
    same(ft.grad(ft.jit(f))(1.0, 2.0), 20)
    same(ft.vmap(ft.grad(f), (None, 0))(1.0, ys), [20, 30])
    same(ft.grad(lambda x: ft.vmap(f, (None, 0))(x, ys).sum())(1.0), 50)


def test_only_the_rule_closes_over_a_traced_value(ruled, around):
    def f(x, y):
        return around(lambda x: ruled(lambda x: x, lambda x: 10 * y)(x))(x)

    ys = np.array([2.0, 3.0])
    same(ft.jit(ft.grad(f))(1.0, 2.0), 20)
    same(ft.grad(ft.jit(f))(1.0, 2.0), 20)
    same(ft.vmap(ft.grad(f), (None, 0))(1.0, ys), [20, 30])
    same(ft.grad(lambda x: ft.vmap(f, (None, 0))(x, ys).sum())(1.0), 50)


def test_a_rule_closes_over_a_traced_value_inside_its_own_control_flow(ruled):
    def f(x, y):
        return ruled(lambda x: x * y, lambda x: lax.cond(x > 0, lambda: 10 * y, lambda: y))(x)

    same(ft.grad(ft.jit(f))(1.0, 2.0), 20)


@pytest.mark.parametrize("wrap", [lambda f: f, ft.jit], ids=["eager", "jit"])
def test_closing_over_a_differentiated_value_is_refused(ruled, wrap):
    def f(x, y):
        return ruled(lambda x: x * y, lambda x: y)(x)

    with refused(TypeError, "closes over"):
        wrap(ft.grad(lambda x: f(x, x)))(2.0)
    with refused(TypeError, "closes over"):
        ft.grad(wrap(lambda x: f(x, x)))(2.0)


def test_a_rule_alone_may_close_over_a_differentiated_value(ruled, run):
    def f(x):
        return ruled(lambda u: u, lambda u: x**2)(x)

    same(run(lambda x: [ft.grad(f)(x), ft.grad(ft.grad(f))(x)])(3.0), [9, 6])


def test_a_traced_nondiff_argument_reaches_the_rule():
    clipped = ft.custom_vjp(lambda limit, x: x, nondiff_argnums=(0,))
    clipped.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (fnp.minimum(g, limit),))
    same(ft.grad(ft.jit(lambda x, limit: 5 * clipped(limit, x)))(1.0, 2.0), 2)


def test_a_rule_may_branch_in_python_outside_jit(ruled):
    f = ruled(lambda x: x if x > 0 else -x, lambda x: 2.0 if x > 0 else 3.0)
    same([ft.grad(f)(1.0), ft.grad(f)(-1.0)], [2, 3])


def test_trees_keywords_integers_and_nondiff_arguments(run):
    def f(apply, pair, count=2):
        return {"y": apply(pair[0]) * count, "n": count + 1}

    f = ft.custom_vjp(f, nondiff_argnums=(0,))
    f.defvjp(
        lambda apply, pair, count: (f(apply, pair, count), ("text", pair[1])),
        lambda apply, kept, g: ([apply(g["y"]) * kept[1], None], None),
    )
    found = run(ft.grad(lambda pair: f(lambda x: 2 * x, pair=pair)["y"]))([1.0, 7.0])
    same(found, [14, 0])


def test_a_nonlinear_vjp_is_applied_to_each_example(run):
    clipped = ft.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (fnp.clip(g, -1, 1),))

    def f(w, xs):
        return ft.vmap(lambda x: clipped(w * x) * x)(xs).sum()

    close(run(ft.grad(f))(1.0, np.array([0.5, 3.0])), 0.25 + 3)


def test_a_rule_that_returns_the_wrong_thing_is_refused():
    def with_bwd(bwd):
        f = ft.custom_vjp(lambda p: p["a"].sum())
        f.defvjp(lambda p: (f(p), None), bwd)
        return ft.grad(f)({"a": np.ones(3)})

    with refused(ft.ShapeError, r"bwd rule\[0\]\['a'\] must be float64\[3\].*float64\[\]"):
        with_bwd(lambda _, g: ({"a": g},))
    with refused(ft.ShapeError, r"(?s)bwd rule has the wrong structure.*'b'"):
        with_bwd(lambda _, g: ({"b": g},))
    f = ft.custom_jvp(lambda x: (x, x))
    f.defjvp(lambda xs, ts: (f(*xs), (ts[0], fnp.ones(2))))
    with refused(ft.ShapeError, r"jvp rule\[1\] must be ~?float64\[\].*float64\[2\]"):
        ft.jvp(f, (1.0,), (1.0,))
    f.defjvp(lambda xs, ts: xs[0])
    with refused(TypeError, r"must return \(result, tangent\)"):
        ft.jvp(f, (1.0,), (1.0,))
    f.defjvp(lambda xs, ts: (xs[0], ts[0]))
    with refused(ft.ShapeError, "wrong structure"):
        ft.jvp(ft.jit(f), (1.0,), (1.0,))
    with refused(ValueError, "tuple of positions from 0"):
        ft.custom_jvp(abs, nondiff_argnums=(-1,))
    with refused(TypeError, "no rule yet"):
        ft.grad(ft.custom_jvp(lambda x: x))(1.0)


def test_a_jvp_that_is_not_linear_is_refused_in_reverse_mode():
    f = ft.custom_jvp(lambda x: x)
    f.defjvp(lambda xs, ts: (xs[0], fnp.sin(ts[0])))
    with refused(TypeError, "linear"):
        ft.grad(f)(1.0)
