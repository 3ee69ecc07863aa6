"""Transforms nest in any order, and each keeps to its own tracers."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, noise, refused, same

# Each turns an elementwise function into another: the first three into its derivative.
DERIVATIVES = {
    "grad": lambda f: ft.grad(lambda x: fnp.sum(f(x))),
    "jvp": lambda f: lambda x: ft.jvp(f, (x,), (fnp.ones_like(x),))[1],
    "linearize": lambda f: lambda x: ft.linearize(f, x)[1](fnp.ones_like(x)),
}
TRANSFORMS = DERIVATIVES | {
    "vmap": lambda f: ft.vmap(f, -1, -1),
    "jit": functools.partial(ft.jit, backend="numpy"),
}
each_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=list(TRANSFORMS))


def check_nesting(names, transforms):
    def f(x):
        return x * fnp.exp(x)

    for name in names:
        f = transforms[name](f)
    x, order = noise(2, 3, 2, 1), sum(name in DERIVATIVES for name in names)
    close(f(x), (x + order) * np.exp(x), atol=1e-14)


@pytest.mark.parametrize("inner", list(itertools.product(TRANSFORMS, repeat=2)), ids="-".join)
def test_every_order_four_deep(inner):
    for outer in itertools.product(TRANSFORMS, repeat=2):
        check_nesting([*inner, *outer], TRANSFORMS)


@pytest.mark.parametrize(
    "names", list(itertools.permutations(["grad", "vmap", "jit"])), ids="-".join
)
def test_every_order_around_native_code(names):
    check_nesting([*names, "jvp"], TRANSFORMS | {"jit": ft.jit})


def test_the_eighth_derivative():
    f = fnp.sin
    for derivative in [ft.grad, ft.jacfwd] * 4:
        f = derivative(f)
    close(f(0.3), np.sin(0.3))


@pytest.mark.parametrize("outer, inner", list(itertools.product(DERIVATIVES, repeat=2)))
@pytest.mark.parametrize("between", [lambda f: f, TRANSFORMS["jit"]], ids=["", "jit"])
def test_perturbations_are_not_confused(outer, inner, between):
    outer, inner, two = DERIVATIVES[outer], DERIVATIVES[inner], fnp.asarray(2.0)
    assert outer(lambda x: x * inner(between(lambda y: x + y))(two))(two) == 1
    assert outer(lambda x: x * inner(between(lambda y: x * y))(x))(two) == 4
    assert outer(lambda x: x * inner(between(lambda y: x))(x))(two) == 0


def test_a_jitted_closure_does_not_keep_a_tracer_for_its_next_call():
    held = []
    scaled = ft.jit(lambda y: held[-1] * y)

    def f(x):
        held.append(x)
        return scaled(x)

    assert [ft.grad(f)(x) for x in (2.0, 3.0)] == [4, 6]


def test_transforms_of_a_jitted_function_reuse_its_trace():
    traced = []

    @ft.jit
    def f(x, n):
        traced.append(1)
        return x**2 * n, n + 1, fnp.ones(2)

    x, n = np.float64(3), np.int64(2)
    for _ in range(2):
        same(ft.grad(lambda x: f(x, n)[0])(x), 12)
        same(ft.jvp(lambda x: f(x, n)[::2], (x,), (x,))[1], (36, [0, 0]))
        same(ft.vmap(f, (0, None), (0, None, None))(x[None], n), ([18], 3, [1, 1]))
    assert len(traced) == 1


def test_per_example_gradients_equal_a_loop(run):
    def loss(w, x, y):
        return (fnp.tanh(x @ w) - y) ** 2

    w, x, y = noise(3), noise(5, 3), noise(5)
    t = np.tanh(x @ w)
    found = run(ft.vmap(ft.grad(loss), (None, 0, 0)))(w, x, y)
    close(found, (2 * (t - y) / np.cosh(x @ w) ** 2)[:, None] * x, rtol=1e-10)


@each_transform
def test_a_leaked_tracer_is_refused_wherever_it_turns_up(transform):
    kept = []
    transform(lambda x: kept.append(x) or x)(fnp.ones((2, 2)))
    (leaked,) = kept
    uses = [fnp.sin, np.asarray, bool, ft.jit(lambda x: x), lambda x: ft.jit(lambda: x)()]
    for other in TRANSFORMS.values():
        uses += [other(fnp.sin), lambda x, t=other: t(lambda y: y * x.sum())(fnp.ones(2))]
    for use in uses:
        with refused(ft.LeakedTracerError, "outside the .* that made it .called at .*test_nesting"):
            use(leaked)


@each_transform
def test_a_tracer_in_another_thread_is_refused(transform):
    with ThreadPoolExecutor(1) as pool, refused(ft.LeakedTracerError, "another thread"):
        transform(lambda x: pool.submit(lambda: x + 1).result())(fnp.ones(2))


@pytest.mark.parametrize("transform", [ft.jit, ft.vmap, lambda f: ft.jit(ft.grad(f))])
def test_a_branch_on_a_traced_value_is_refused(transform):
    def f(x):
        return x if x.sum() > 0 else -x

    with refused(
        ft.ConcretizationError, rf"`if`(?s:.*)`where`(?s:.*):{f.__code__.co_firstlineno + 1} in f"
    ):
        transform(f)(fnp.ones(2))


def test_a_traced_size_is_refused():
    for use in (fnp.zeros, lambda n: len(range(n)), lambda n: fnp.ones(3).reshape(n)):
        with refused(ft.ConcretizationError, "static argument"):
            ft.jit(use)(3)


@each_transform
def test_mismatched_shapes_name_the_line(transform):
    def added(x):
        return x + fnp.ones(4)

    def multiplied(x):
        return x @ fnp.ones(4)

    for f in (added, multiplied):
        line = f.__code__.co_firstlineno + 1
        with refused(ft.ShapeError, rf"3.*4(?s:.*):{line} in {f.__name__}"):
            transform(f)(fnp.ones((3, 3)))


@pytest.mark.parametrize("index", [3, -4, 2**32])
@pytest.mark.parametrize("outer", TRANSFORMS.values(), ids=list(TRANSFORMS))
def test_an_index_out_of_range_names_the_line_through_compiled_code(index, outer, run):
    @run
    def read(x, i):
        return x[i]

    def f(x, i):
        return outer(lambda y: y * read(y * fnp.ones(3), fnp.asarray(i)))(x)

    same(fnp.shape(f(fnp.ones(3), -3)), (3,))
    with refused(IndexError, rf"{index}.* 3(?s:.*) in read"):
        f(fnp.ones(3), index)
