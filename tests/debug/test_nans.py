"""debug.nans blames the right operation, and lets harmless values pass."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import debug, lax
from tests.helpers import close, noise, refused


def shrink(x):
    return fnp.log(x)


def root(x):
    return fnp.sqrt(x)


def blamed(function, *args):
    with pytest.raises(FloatingPointError) as caught, debug.nans():
        function(*args)
    return str(caught.value)


def test_it_names_the_operation_its_place_and_its_line(run):
    def f(x):
        with ft.named_scope("inner"):
            return 2 * shrink(x).sum()

    line = shrink.__code__.co_firstlineno + 1
    assert blamed(run(f), np.array([1.0, -1.0])) == (
        "debug.nans: log(-1.0) gave nan at index [1] of [2], in inner\n"
        f"  at {__file__}:{line} in shrink"
    )


@pytest.mark.parametrize("transform", [lambda f: f, ft.jit, ft.value_and_grad])
def test_it_sees_inside_loops(transform):
    def scanned(x):
        return lax.scan(lambda x, _: (shrink(x), x), x, length=5)[1].sum()

    def looped(x):
        return lax.while_loop(lambda x: x > -5, lambda x: lax.cond(x < 9, shrink, root, x), x)

    for f in (scanned, looped):
        message = blamed(transform(f), 2.0)
        assert "gave nan, in turn 2 of a loop" in message and message.endswith("in shrink")


def test_it_finds_what_only_the_backward_pass_suffers(run):
    message = blamed(run(ft.grad(lambda x: root(x) + 1)), 0.0)
    assert "divide(0.5, 0.0) gave inf, which the backward pass" in message
    assert message.endswith("in root")
    message = blamed(run(ft.grad(lambda x: 1e200 * (1e200 * x))), 1e-300)
    assert "gave inf, in the backward pass" in message


def test_a_harmless_nan_does_not_take_the_blame(run):
    def f(x):
        return fnp.where(x > 0, root(x), shrink(-x - 2))

    assert blamed(run(f), np.array([3.0, -1.0])).endswith("in shrink")


def test_what_leaves_no_mark_passes(run):
    def f(x):
        masked = ft.nn.softmax(fnp.where(x > 0, x, -np.inf))
        branched = ft.vmap(lambda x: lax.cond(x > 0, shrink, lambda x: x, x))(x)
        return (masked**2 + branched + fnp.where(x > 0, 2 * root(x), 0)).sum()

    x = np.array([-1.0, 0.0, 2.0, 3.0])
    with debug.nans():
        found = run(ft.value_and_grad(f))(x)
        assert np.isnan(fnp.asarray([np.nan]) + 1)
    close(found, ft.value_and_grad(f)(x))


@pytest.mark.parametrize("reduce", [ft.nn.logsumexp, lambda x, axis: ft.nn.log_softmax(x)[:, 0]])
def test_a_row_of_logits_that_is_left_out_passes(run, reduce):
    def f(x):
        return fnp.where(x[:, 0] > 0, reduce(fnp.log(x), 1), 0).sum()

    x = np.array([[-1.0, -1.0], [1.0, 2.0]])
    with debug.nans():
        found = run(ft.value_and_grad(f))(x)
    close(found, ft.value_and_grad(f)(x))
    with pytest.raises(FloatingPointError, match="log"), debug.nans():
        run(lambda x: reduce(fnp.log(x), 1).sum())(x).item()


def test_a_comparison_excuses_a_sampler_but_not_the_user():
    with debug.nans():
        ft.random.gamma(ft.random.key(0), 2.0, (200,))
    assert blamed(lambda x: shrink(x) < 1, -1.0).endswith("in shrink")


def test_a_long_run_stops_soon_after_the_fault():
    steps = []
    with pytest.raises(FloatingPointError, match=r"exp\(.*\) gave inf"), debug.nans():
        x = fnp.asarray(1.0)
        for step in range(100):
            steps.append(step)
            x, _ = ft.jit(lambda x: (fnp.exp(x), fnp.exp(x) + 1))(x)
    assert len(steps) == 6  # it overflows in the fourth, and the fifth drops a result of that


def test_other_errors_and_effects_are_as_usual(capsys):
    def pick(x, i):
        debug.print("once")
        return x[i]

    with refused(IndexError, "in pick"), debug.nans():
        ft.jit(pick)(noise(3), 7)
    assert capsys.readouterr().out == "once\n"
    with pytest.raises(TypeError, match="outermost call"):
        ft.jit(debug.nans()(root))(1.0)


@pytest.mark.parametrize("given", [np.inf, np.nan])
@pytest.mark.parametrize(
    "reduce",
    [
        lambda x: x.sum(1),
        lambda x: x.prod(1),
        lambda x: x.cumsum(1),
        lambda x: x @ np.ones(2),
        lambda x: fnp.linalg.norm(x, axis=1),
        lambda x: fnp.zeros(2).at[np.array([[0, 0], [1, 1]])].add(x),
    ],
)
def test_a_row_from_outside_does_not_excuse_another(reduce, given):
    assert "gave inf at index [1" in blamed(reduce, fnp.asarray([[given, 1], [1.7e308, 1.7e308]]))
    with debug.nans():
        kept = reduce(fnp.asarray([[given, 1], [1, 1]]))
    assert not np.isfinite(kept).all()


def test_a_nan_from_outside_does_not_excuse_a_new_one():
    x = fnp.asarray([[np.nan, 1], [np.inf, -np.inf]])
    assert "sum gave nan at index [1]" in blamed(lambda x: x.sum(1), x)
