"""check_grads and check_laws: what they catch, what they let pass, and what they say."""

import re
import textwrap

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.testing import (
    arrays,
    assert_max_traces,
    assert_trees_equal,
    check_grads,
    check_laws,
    positive,
    trees,
)
from funtensor.testing.laws import laws_for
from tests.helpers import noise, refused
from tests.testing.planted import X, twins

TWINS = twins()
KEY = ft.random.key(0)


@pytest.mark.parametrize("name", TWINS)
def test_a_planted_fault_is_caught_and_its_twin_passes(name):
    right, wrong, x, law = TWINS[name]
    check = laws_for(order=2, at_kinks=True)[law]  # without the cost of shrinking
    check(right, [x])
    with pytest.raises(AssertionError):
        check(wrong, [x])


def single(x):
    return np.asarray(x, np.float32)


RIGHT = {
    "an offset in float32": (lambda x: x + 100, single([0.5, 1])),
    "relu at 0": (ft.nn.relu, np.zeros(2)),
    "kinks of both signs": (lambda x: (ft.nn.relu(x) * noise(4)).sum(), np.zeros(4)),
    "a tie": (lambda x: x.max() ** 2, np.ones(3)),
    "a jump": (lambda x: fnp.floor(x) + x, np.array([1.0, 1 + 1e-9])),
    "cancellation": (lambda x: (fnp.sin(x) + 1e9) - 1e9, X),
    "a constant in disguise": (lambda x: ft.nn.softmax(x).sum(), X),
    "a fast wave": (lambda x: fnp.sin(1e6 * x), X),
    "a narrow bump": (lambda x: fnp.exp(-((1e5 * (x - 1)) ** 2)), np.array(1 + 1e-5)),
    "the edge of a domain": (fnp.sqrt, np.array([0, 1e-12, 1e12])),
    "float32 inside": (lambda x: fnp.tanh(x.astype("float32")), X),
    "a widening cast": (lambda x: x.astype(float), single(X)),
    "halves": (lambda x: fnp.tanh(x @ x), X.astype(np.float16)),
    "Python's if": (lambda x: x**2 if x > 0 else -x, 1.5),
    "a tree with integers": (lambda p: {"y": p["x"][p["i"]] ** 2}, {"x": X, "i": np.array([2, 0])}),
    "a kink at a rounded constant": (lambda x: fnp.clip(x, 0.1, 0.7), single([0.1, 0.7])),
    "the dtype's epsilon": (lambda x: x / (x + fnp.finfo(x.dtype).eps), single(1e-6)),
    "noise of the dtype": (lambda x: x * ft.random.normal(KEY, (), x.dtype), single(0.5)),
    "no elements": (fnp.sin, np.zeros((0, 2))),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_derivative_passes(name):
    f, x = RIGHT[name]
    check_grads(f, [x])


def test_a_faint_operand_is_not_hidden_by_the_others():
    def f(x, y):
        return fnp.sin(x) + 1e-8 * (2 * ft.stop_gradient(y) - y)

    with pytest.raises(AssertionError, match="the derivative"):
        laws_for(order=1, at_kinks=False)["derivatives"](f, [X, X])


def test_a_python_number_stays_weakly_typed():
    def f(x, scale):
        assert (x * scale).dtype == x.dtype
        return ft.stop_gradient(x) * scale

    check_laws(f, single(2), 0.5, laws="vmap")
    with pytest.raises(AssertionError, match=r"'float32'\), 0.5\)"):
        check_grads(f, [single(2), 0.5], order=1)


def test_the_order_is_the_highest_derivative_that_is_checked():
    def f(x):
        a = ft.stop_gradient(x)
        return fnp.exp(a) * (1 + (x - a) + (x - a) ** 2 / 2)

    check_grads(f, [0.5], order=2)
    with pytest.raises(AssertionError, match="second derivative"):
        check_grads(f, [0.5], order=3)


def test_a_failure_is_shrunk_names_its_line_and_can_be_run_again():
    wrong = TWINS["batch axis/1"][1]

    def model(x, p):
        y = fnp.tanh(x @ p["w"])
        z = wrong(y)
        return fnp.sin(z) * 2

    with pytest.raises(AssertionError) as caught:
        check_laws(model, arrays("b n"), trees({"w": "n m"}), laws="vmap")
    report, snippet = str(caught.value).split("To reproduce:\n")
    assert f"in `running`, at {__file__}:{model.__code__.co_firstlineno + 2} in model" in report
    names = {"model": model}
    with pytest.raises(AssertionError, match="model breaks the law 'vmap'"):
        exec(textwrap.dedent(snippet), names)
    assert sum(x.size for x in ft.tree.leaves(names["args"])) <= 3
    assert not re.search(r"\.\d{4}", snippet)


def test_a_finite_value_must_have_a_finite_gradient():
    with pytest.raises(AssertionError, match=r"(?s)value is finite.*in `sqrt`.*asarray\(\[0.0\]"):
        check_laws(lambda x: fnp.sqrt(x) + 1, np.arange(4.0), laws="finite")
    check_laws(fnp.sqrt, arrays("n", domain=positive()), laws="finite")


def test_a_jvp_that_is_not_linear_is_caught():
    op = ft.Primitive("copy", lambda x: x, np.copy, jvp=lambda xs, ts: (op(*xs), abs(ts[0])))
    with pytest.raises(AssertionError, match="not linear"):
        check_laws(op, X, laws="adjoint")


def test_a_transform_that_raises_is_a_failure_and_a_function_that_raises_is_not():
    with pytest.raises(AssertionError, match="'jit': it raises ConcretizationError"):
        check_laws(lambda x: x if x > 0 else -x, 1.0, laws="jit")
    with pytest.raises(ft.ShapeError):
        check_laws(fnp.matmul, arrays("2 3, 2 3"))


def test_rounding_that_jit_may_change_raises_no_alarm():
    x, y = single(noise(200)), single(noise(200, 1)[:, 0])
    f = lambda x, y, z: fnp.floor(1e7 * (x * y - z))  # noqa: E731
    check_laws(f, x, y, x * y, laws="jit", order=0)


def test_text_in_a_tree_is_compared():
    assert_trees_equal({"name": "a", "w": X}, {"name": "a", "w": X})
    with pytest.raises(AssertionError, match="is 'a', not 'b'"):
        assert_trees_equal({"name": "a"}, {"name": "b"})


def test_traces_are_counted_and_eager_calls_are_not():
    f = assert_max_traces(lambda x, scale: x * scale, 2)
    f(X, 1), f(X, 2), f(X, 3)
    jitted = ft.jit(f, static_argnums=1, backend="numpy")
    jitted(X, 1), jitted(X + 1, 1), jitted(X, 2)
    with pytest.raises(AssertionError, match=r"(?s)traced 3 times.*\(float64\[3\], 2\)"):
        jitted(X[0], 2)


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (TypeError, "tuple or list", lambda: check_grads(fnp.sin, X)),
        (ValueError, "order", lambda: check_grads(fnp.sin, [X], order=0)),
        (TypeError, "nothing is checked", lambda: check_grads(fnp.sin, [3])),
        (TypeError, "nothing is checked", lambda: check_grads(fnp.argmax, [X])),
        (TypeError, "nothing is checked", lambda: check_laws(lambda x: None, X)),
        (ValueError, "the laws are some of", lambda: check_laws(fnp.sin, X, laws=["grad"])),
        (ValueError, "the laws are some of", lambda: check_laws(fnp.sin, X, laws=[])),
        (ValueError, "only NaN", lambda: check_grads(fnp.log, [-1.0])),
        (ValueError, "only NaN", lambda: check_laws(lambda x: x * np.nan, arrays(), laws="finite")),
        (ValueError, "examples", lambda: check_laws(fnp.sin, X, examples=0)),
        (TypeError, "an argument", lambda: check_laws(fnp.sin, "n m")),
        (TypeError, "check_laws", lambda: check_laws(X, X)),
        (TypeError, "inside jit", lambda: assert_max_traces(ft.jit(fnp.sin))),
    ],
)
def test_bad_input_is_refused(kind, match, call):
    with refused(kind, match):
        call()
