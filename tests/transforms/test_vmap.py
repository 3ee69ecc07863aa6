"""The arguments of vmap, and what it refuses."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, noise, refused, same


@pytest.mark.parametrize("in_axis", range(-3, 3))
@pytest.mark.parametrize("out_axis", [0, 1, -1, -2])
def test_any_axis_in_and_out(in_axis, out_axis):
    x = noise(2, 3, 4)
    expected = np.stack([example[0] for example in np.moveaxis(x, in_axis, 0)], out_axis)
    same(ft.vmap(lambda x: x[0], in_axis, out_axis)(x), expected)


def test_axes_may_be_trees_or_their_prefixes(run):
    def f(params, pair):
        return {"sum": params["w"] + params["b"] + pair[0], "rest": (params["b"], pair[1])}

    w, b, p, q = noise(2, 3), noise(2), noise(3, 2), noise(3)
    mapped = ft.vmap(f, [{"w": 1, "b": None}, 0], {"sum": 1, "rest": (None, 0)})
    close(run(mapped)({"w": w, "b": b}, (p, q)), {"sum": w + b[:, None] + p.T, "rest": (b, q)})


def test_keywords_are_mapped_and_shared_arguments_may_be_anything():
    mapped = ft.vmap(lambda text, nothing, *, x: len(text) * x, in_axes=(None, 0))
    same(mapped("ab", None, x=np.arange(3)), [0, 2, 4])


def test_a_result_that_does_not_vary_is_repeated(run):
    same(
        run(ft.vmap(lambda x: (1.0, np.arange(2)), out_axes=(0, 1)))(np.ones(3)),
        ([1, 1, 1], [[0, 0, 0], [1, 1, 1]]),
    )
    same(run(ft.vmap(lambda: 5, axis_size=2))(), [5, 5])


def test_nested_maps_keep_their_axes_apart(run):
    x, y = noise(3), noise(3) + 1
    closed = ft.vmap(lambda a: ft.vmap(lambda b: a - b)(y))
    passed = ft.vmap(ft.vmap(fnp.subtract, (None, 0)), (0, None))
    close(run(lambda x: [closed(x), passed(x, y)])(x), [x[:, None] - y] * 2)


def test_no_examples(run):
    found = run(ft.vmap(ft.grad(lambda w, x: fnp.tanh(x @ w)), (None, 0)))(
        np.ones(3), np.ones((0, 3))
    )
    assert found.shape == (0, 3)


X = np.ones((2, 3))
BAD_CALLS = [
    (ft.ShapeError, r"args\[0\] has 2, args\[1\] has 3", lambda: ft.vmap(fnp.add)(X, X.T)),
    (ft.ShapeError, r"kwargs\['y'\] has 1", lambda: ft.vmap(lambda x, y: x)(X, y=X[:1])),
    (ft.ShapeError, "axis_size is 5", lambda: ft.vmap(fnp.sin, axis_size=5)(X)),
    (ft.ShapeError, r"axis 2 of args\[0\]", lambda: ft.vmap(fnp.sin, 2)(X)),
    (ft.ShapeError, r"axis 0 of args\[1\].*give None", lambda: ft.vmap(fnp.add)(X, 1.0)),
    (ft.ShapeError, "in_axes.*wrong structure", lambda: ft.vmap(fnp.add, (0,))(X, X)),
    (ft.ShapeError, "out_axes.*wrong structure", lambda: ft.vmap(fnp.sin, 0, (0, 0))(X)),
    (ft.ShapeError, "out_axes 2 is out of range", lambda: ft.vmap(fnp.sin, 0, 2)(X)),
    (ValueError, "varies by example", lambda: ft.vmap(fnp.sin, 0, None)(X)),
    (ValueError, "at least one mapped array", lambda: ft.vmap(fnp.sin, None)(X)),
    (ValueError, "axis_size", lambda: ft.vmap(lambda: None, axis_size=-1)()),
    (TypeError, "only integers and None", lambda: ft.vmap(fnp.sin, 0.0)(X)),
    (TypeError, r"mapped args\[0\] must be an array", lambda: ft.vmap(len)("ab")),
    (TypeError, "takes a function", lambda: ft.vmap(X)),
]


@pytest.mark.parametrize("kind, message, call", BAD_CALLS)
def test_bad_calls(kind, message, call):
    with refused(kind, message):
        call()
