"""Primitives that users define, with a JVP, with only a VJP, or with an expansion."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, noise, refused, same

WEIGHTS = np.array([1.0, 2.0, 3.0])


def first_type(x, *others, **params):
    return x


def weighted(**rules):
    """`WEIGHTS * x**3 * y`. Its rules use an array that is not an operand."""
    return ft.Primitive("weighted", first_type, lambda x, y: WEIGHTS * x**3 * y, **rules)


def _jvp(primals, tangents):
    (x, y), (dx, dy) = primals, tangents
    terms = [t * p for t, p in [(dx, 3 * x**2 * y), (dy, x**3)] if t is not None]
    return RULES["jvp"](x, y), sum(terms[1:], terms[0]) * WEIGHTS


def _vjp(cotangent, result, x, y):
    return [cotangent * WEIGHTS * 3 * x**2 * y, cotangent * result / y]


def plain(x, y):
    return WEIGHTS * x**3 * y


RULES = {"jvp": weighted(jvp=_jvp), "vjp": weighted(vjp=_vjp), "expand": weighted(expand=plain)}


def total(f):
    return lambda x, y: fnp.sum(fnp.sin(f(x, y)))


def staged(f):
    return ft.jit(f, backend="numpy")


def mapped(f):
    """`f` over two examples of x, with y shared."""
    return lambda x, y: ft.vmap(f, (0, None))(fnp.stack([x, x / 2]), y)


USES = {
    "value": lambda f: f,
    "grad": lambda f: ft.grad(total(f), (0, 1)),
    "grad_of_one": lambda f: ft.grad(total(f), 1),
    "jvp": lambda f: lambda x, y: ft.jvp(f, (x, y), (y, x)),
    "linearize": lambda f: lambda x, y: ft.linearize(f, x, y)[1](y, x),
    "hessian": lambda f: ft.hessian(total(f), (0, 1)),
    "forward_twice": lambda f: ft.jacfwd(ft.jacfwd(f)),
    "reverse_twice": lambda f: ft.jacrev(ft.jacrev(f)),
    "reverse_of_forward": lambda f: ft.jacrev(ft.jacfwd(f), 1),
    "vmap_of_grad": lambda f: mapped(ft.grad(total(f), 1)),
    "grad_of_vmap": lambda f: ft.grad(total(mapped(f)), (0, 1)),
    "grad_of_vmap_of_jvp": lambda f: ft.grad(total(mapped(ft.jacfwd(f))), (0, 1)),
    "grad_of_jit": lambda f: ft.grad(total(staged(f)), (0, 1)),
    "hessian_of_jit": lambda f: ft.hessian(total(staged(f))),
    "jacfwd_of_jit": lambda f: ft.jacfwd(ft.jit(f)),
    "vmap_of_jit": lambda f: mapped(staged(f)),
    "jit_of_hessian": lambda f: staged(ft.hessian(total(f))),
    "native": lambda f: ft.jit(mapped(ft.value_and_grad(total(f)))),
    "native_forward": lambda f: ft.jit(ft.jacfwd(f)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("rule", RULES)
def test_a_primitive_behaves_like_the_function_that_it_stands_for(rule, use):
    x, y = fnp.asarray([0.3, -0.5, 0.7]), fnp.asarray([1.5, 0.4, -0.6])
    close(USES[use](RULES[rule])(x, y), USES[use](plain)(x, y), 1e-10, 1e-13)


def test_a_vjp_need_not_be_linear_in_reverse_mode(run):
    clipped = ft.Primitive(
        "clipped", first_type, np.copy, vjp=lambda ct, result, x: [fnp.clip(ct, -1, 1)]
    )
    found = run(ft.vmap(ft.grad(lambda x: clipped(x) ** 2)))(np.array([-3.0, 0.25, 3.0]))
    same(found, [-1, 0.5, 1])


def test_a_linear_primitive_with_parameters_and_a_batch_rule(run):
    shift = ft.Primitive(
        "shift",
        first_type,
        lambda x, by: np.roll(x, by, -1),
        jvp=lambda xs, ts, by: (shift(*xs, by=by), shift(*ts, by=by)),
        transpose=lambda ct, x, by: [shift(ct, by=-by)],
        batch=lambda xs, mapped, by: shift(*xs, by=by),
    )
    same(run(ft.jacrev(lambda x: shift(x, by=1)))(noise(4)), np.roll(np.eye(4), 1, 0))
    assert len(ft.make_ir(ft.vmap(lambda x: shift(x, by=1)))(noise(5, 4)).equations) == 1


def test_several_results_one_of_them_an_integer(run):
    split = ft.Primitive(
        "split",
        lambda x: [x, ft.ArrayType(x.shape, np.int32)],
        np.frexp,
        vjp=lambda cts, results, x: [cts[0] * results[0] / x],
        multiple_results=True,
    )
    x = np.array([3.0, 20.0])
    for derivative in (ft.grad, ft.jacfwd):
        same(run(ft.vmap(derivative(split, has_aux=True)))(x), ([1 / 4, 1 / 32], [2, 5]))


def test_a_scalar_rule_is_compiled_in_place_of_the_implementation():
    calls = []
    twice = ft.Primitive(
        "twice", first_type, lambda x: calls.append(1) or x + x, scalar=lambda b, x: x + x
    )
    same(ft.jit(lambda x: twice(x) + 1)(np.arange(67.0)), 2 * np.arange(67) + 1)
    assert not calls


def test_effects_are_kept_in_order(run):
    seen = []
    log = ft.Primitive(
        "log", lambda x: [], lambda x: seen.append(int(x)), multiple_results=True, effectful=True
    )
    f = run(lambda x: [log(x), log(x + 1), log(x), None][-1])
    f(1), f(5)
    assert seen == [1, 2, 1, 5, 6, 5]


def test_equal_parameters_of_different_types_are_told_apart(run):
    signed = ft.Primitive("signed", first_type, lambda x, like: np.copysign(x, like))
    same(run(lambda x: [signed(x, like=0.0), signed(x, like=-0.0)])(np.ones(1)), [[1], [-1]])


def test_an_implementation_cannot_change_or_keep_an_array(run):
    def overwrite(x):
        x[0] = 9

    x, buffer = fnp.ones(2) + 0, np.zeros(2)
    with pytest.raises(ValueError, match="read-only"):
        run(ft.Primitive("overwrite", first_type, overwrite))(x)
    reuse = run(ft.Primitive("reuse", first_type, lambda x: np.add(x, 1, out=buffer)))
    same([reuse(x), reuse(x + 1), x], [[2, 2], [3, 3], [1, 1]])


def broken(**rules):
    return ft.Primitive("broken", first_type, np.negative, **rules)


def test_an_implementation_that_breaks_its_type_is_refused(run):
    with pytest.raises(TypeError, match=r"short: the implementation returned float64\[1\]"):
        run(ft.Primitive("short", first_type, lambda x: x[:1]))(np.ones(67))


ONES = np.ones(2)
BAD_CALLS = [
    (NotImplementedError, "give it a jvp or a vjp", lambda: ft.grad(broken())(1.0)),
    (TypeError, "list of 1 cotangents", lambda: ft.grad(broken(vjp=lambda ct, y, x: ct))(1.0)),
    (
        ft.ShapeError,
        "cotangent 0 from broken's vjp",
        lambda: ft.grad(broken(vjp=lambda *_: [ONES]))(1.0),
    ),
    (
        ft.ShapeError,
        "from broken's jvp",
        lambda: ft.grad(broken(jvp=lambda x, t: (x[0], ONES)))(1.0),
    ),
    (
        ft.ShapeError,
        "broken's jvp",
        lambda: ft.jacfwd(broken(jvp=lambda x, t: (x[0][0], t[0][0])))(ONES),
    ),
    (TypeError, "not linear", lambda: ft.grad(broken(jvp=lambda x, t: (x[0], t[0] ** 2)))(1.0)),
    (
        ft.ShapeError,
        "broken's batch rule",
        lambda: ft.vmap(broken(batch=lambda x, m: x[0][:1]))(ONES),
    ),
    (TypeError, "parameters must be hashable", lambda: broken()(1.0, axes=[0])),
]


@pytest.mark.parametrize("kind, message, call", BAD_CALLS)
def test_bad_rules(kind, message, call):
    with refused(kind, message):
        call()
