"""The arguments of jvp, vjp, linearize, grad and the Jacobians, and what they refuse."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, noise, refused, same

JACOBIANS = [ft.jacfwd, ft.jacrev]


def product(a, b, c=1.0, *, scale=1.0):
    """A product."""
    return scale * a * b * c


@pytest.mark.parametrize("derivative", [ft.grad, *JACOBIANS])
@pytest.mark.parametrize(
    "argnums, expected", [(0, 150), (1, 100), (-1, 60), ((2, 0), (60, 150)), ([1], (100,))]
)
def test_argnums(derivative, argnums, expected):
    same(derivative(product, argnums)(2.0, 3.0, 5.0, scale=10), expected)


def test_other_arguments_may_be_anything():
    assert ft.grad(lambda x, text, f: f(x) * len(text))(3.0, "ab", fnp.square) == 12
    assert (ft.grad(product).__name__, ft.grad(product).__doc__) == ("product", "A product.")


def test_a_gradient_is_a_tree_like_its_argument(run):
    params = {"w": [np.array([1.0, 2.0]), None], "unused": (np.ones((2, 1)),)}
    found = run(ft.value_and_grad(lambda p: fnp.sum(p["w"][0] ** 2)))(params)
    same(found, (5, {"w": [[2, 4], None], "unused": ([[0], [0]],)}))


def test_aux_is_passed_through_every_transform():
    def f(x):
        return x**3, {"twice": 2 * x, "label": "text"}

    aux = {"twice": 4, "label": "text"}
    assert ft.value_and_grad(f, has_aux=True)(2.0) == ((8, aux), 12)
    for derivative in (ft.grad, *JACOBIANS, ft.hessian):
        assert derivative(f, has_aux=True)(2.0) == (12, aux)
    assert ft.jvp(f, (2.0,), (1.0,), has_aux=True) == (8, 12, aux)
    assert ft.vjp(f, 2.0, has_aux=True)[::2] == ft.linearize(f, 2.0, has_aux=True)[::2] == (8, aux)


def test_aux_is_differentiable_from_outside():
    assert ft.grad(lambda x: ft.grad(lambda y: (y, y**3), has_aux=True)(x)[1])(2.0) == 12


def test_linearize_and_vjp_run_the_function_once_and_can_be_reused():
    calls = []

    def f(x, y):
        calls.append(1)
        return {"p": x * y, "s": fnp.sin(x), "constant": 1.0}

    push, pull = ft.linearize(f, 0.0, 3.0)[1], ft.vjp(f, 0.0, 3.0)[1]
    for t in (1.0, 2.0):
        same(push(t, 5.0), {"p": 3 * t, "s": t, "constant": 0})
        same(pull({"p": t, "s": 1.0, "constant": 7.0}), (3 * t + 1, 0))
    same(ft.jit(ft.vmap(push))(np.ones(2), np.ones(2))["p"], [3, 3])
    assert len(calls) == 2


def test_linear_transpose():
    a = noise(2, 3)
    transposed = ft.linear_transpose(lambda x: a @ x[::-1] / 2, ft.ShapeDtypeStruct((3,), float))
    close(transposed(np.ones(2)), (a.sum(axis=0)[::-1] / 2,))
    scaled = ft.linear_transpose(lambda x: x.at[np.array([0, 0])].multiply(3.0), np.ones(2))
    same(scaled(np.ones(2)), ([9, 1],))


@pytest.mark.parametrize(
    "f",
    [
        fnp.sin,
        lambda x: x * x,
        lambda x: 1 / x,
        lambda x: x @ x,
        lambda x: x.at[np.array([0, 0])].max(x),
        lambda x: x.at[np.array([0, 0])].multiply(x),
    ],
)
def test_linear_transpose_refuses_what_is_not_linear(f):
    x = fnp.ones(2)
    with refused(TypeError, "not linear"):
        ft.linear_transpose(f, x)(f(x))


@pytest.mark.parametrize("jacobian", JACOBIANS)
def test_a_jacobian_is_a_tree_of_trees(jacobian, run):
    a, x = noise(2, 3), noise(3)
    found = run(jacobian(lambda p: [p["a"] @ p["x"], fnp.sum(p["x"])]))({"a": a, "x": x})
    by_a = np.einsum("ij,k->ijk", np.eye(2), x)
    close(found, [{"a": by_a, "x": a}, {"a": np.zeros((2, 3)), "x": np.ones(3)}])


@pytest.mark.parametrize("jacobian", JACOBIANS)
def test_jacobians_of_empty_and_mixed_arguments(jacobian):
    assert jacobian(fnp.sin)(np.ones((0, 2))).shape == (0, 2, 0, 2)
    same(jacobian(product, (0, 1))(np.float32(2), np.array([3.0])), ([3], [[2]]))


def test_hessian_blocks(run):
    found = run(ft.hessian(lambda x, y: fnp.sum(x**2) * y**3, (0, 1)))(np.array([1.0, 2.0]), 2.0)
    same(found, ((16 * np.eye(2), [24, 48]), ([24, 48], 60)))


def test_complex_derivatives():
    z = 1 + 2j
    for derivative in (ft.grad, *JACOBIANS):
        close(derivative(lambda z: z**3, holomorphic=True)(z), 3 * z**2)
    close(ft.hessian(lambda z: z**3, holomorphic=True)(z), 6 * z)
    close(ft.grad(lambda z: abs(z) ** 2)(z), 2 * z.conjugate())


def test_integers_have_no_derivative():
    for derivative in (ft.grad, ft.jacrev):
        same(derivative(product, (0, 1), allow_int=True)(2.0, 3), (3, None))
    same(ft.vjp(product, 2.0, 3)[1](1.0), (3, None))
    same(ft.jvp(product, (2.0, 3), (1.0, None)), (6, 3))
    same(ft.grad(lambda x: x * x.astype(int))(2.5), 2)


def test_stop_gradient_holds_at_every_order(run):
    def f(x):
        return x**2 * ft.stop_gradient({"x": x})["x"]

    same(run(lambda x: [ft.grad(f)(x), ft.jacfwd(f)(x), ft.hessian(f)(x)])(3.0), [18, 18, 6])


def test_python_control_flow_works_under_derivatives():
    def f(x):
        while x < 10:
            x = x * x
        return [x, -x][int(x > 100)] if x else 0.0

    for derivative in (ft.grad, *JACOBIANS):
        assert [derivative(f)(x) for x in (2.0, 11.0, 200.0)] == [32, 1, -1]
    assert ft.hessian(f)(2.0) == 48


@pytest.mark.parametrize(
    "escape", [float, complex, np.asarray, lambda x: x.item(), lambda x: x.tolist()]
)
def test_leaving_the_library_cannot_lose_a_derivative(escape):
    with refused(ft.ConcretizationError, "lose its derivative"):
        ft.grad(lambda x: x * escape(x))(1.0)
    assert ft.grad(lambda x: fnp.real(x * escape(ft.stop_gradient(x))))(2.0) == 2


ONES = np.ones(2)
BAD_CALLS = [
    (TypeError, r"needs a scalar.*float64\[2\]", lambda: ft.grad(fnp.sin)(ONES)),
    (TypeError, r"needs a scalar.*float64\[1\]", lambda: ft.grad(fnp.sin)(ONES[:1])),
    (TypeError, "needs a scalar.*has_aux", lambda: ft.grad(lambda x: (x, x))(1.0)),
    (TypeError, "needs a scalar.*None", lambda: ft.grad(lambda x: None)(1.0)),
    (TypeError, "must be an array or a number, not str", lambda: ft.grad(lambda x: "a")(1.0)),
    (TypeError, "must return a pair", lambda: ft.grad(fnp.sin, has_aux=True)(1.0)),
    (TypeError, "with respect to ~int64", lambda: ft.grad(fnp.sin)(1)),
    (TypeError, r"with respect to bool.*\['on'\]", lambda: ft.grad(len)({"w": 1.0, "on": True})),
    (TypeError, "with respect to ~int64", lambda: ft.jacfwd(fnp.sin)(1)),
    (TypeError, "with respect to ~int64", lambda: ft.jacrev(fnp.sin)(1)),
    (TypeError, "with respect to ~int64", lambda: ft.jvp(fnp.sin, (1,), (1,))),
    (TypeError, r"\['name'\] must be an array", lambda: ft.grad(len)({"name": "a"})),
    (TypeError, "real float result, not int64", lambda: ft.grad(fnp.argmax)(ONES)),
    (TypeError, "holomorphic=True", lambda: ft.grad(fnp.sin)(1j)),
    (TypeError, "holomorphic=True", lambda: ft.jacfwd(fnp.sin)(1j)),
    (TypeError, "needs complex input", lambda: ft.grad(fnp.sin, holomorphic=True)(1.0)),
    (TypeError, "needs a complex result", lambda: ft.grad(abs, holomorphic=True)(1j)),
    (TypeError, "needs a complex result", lambda: ft.jacfwd(abs, holomorphic=True)(1j)),
    (TypeError, "argnums is 2.*got 2 positional", lambda: ft.grad(product, 2)(1.0, 1.0, c=1.0)),
    (TypeError, "argnums", lambda: ft.grad(product, "a")(1.0, 1.0)),
    (ValueError, "twice", lambda: ft.grad(product, (0, -2))(1.0, 1.0)),
    (TypeError, "takes a function", lambda: ft.grad(1.0)),
    (TypeError, "as tuples", lambda: ft.jvp(fnp.sin, ONES, ONES)),
    (ft.ShapeError, "wrong structure", lambda: ft.jvp(product, (1.0, 1.0), (1.0,))),
    (ft.ShapeError, r"must be float64\[2\]", lambda: ft.jvp(fnp.sin, (ONES,), (np.ones(3),))),
    (ft.ShapeError, r"is float32\[2\]", lambda: ft.jvp(fnp.sin, (ONES,), (np.ones(2, "f4"),))),
    (ft.ShapeError, "complex128", lambda: ft.jvp(fnp.sin, (1.0,), (1j,))),
    (ft.ShapeError, r"cotangent must be float64\[2\]", lambda: ft.vjp(fnp.sin, ONES)[1](1.0)),
    (ft.ShapeError, "wrong structure", lambda: ft.vjp(lambda x: [x], 1.0)[1]((1.0,))),
]


@pytest.mark.parametrize("kind, message, call", BAD_CALLS)
def test_bad_calls(kind, message, call):
    with refused(kind, message):
        call()
