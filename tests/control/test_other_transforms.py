"""checkpoint, chunk_size, named axes, pure_callback and linear_transpose."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import schedule
from tests.helpers import close, noise, refused, same


def planned_bytes(f, *types):
    return schedule(simplified(ft.make_ir(f)(*types), True)).memory.shared_bytes


@pytest.mark.parametrize("scanned", [False, True])
def test_checkpoint_keeps_only_the_arguments(scanned):
    def block(x, w):
        for _ in range(8):
            x = fnp.sin(x - x.mean(0)) @ w
        return x

    def loss(wrap):
        def f(w, x):
            if scanned:
                return lax.fori_loop(0, 6, lambda i, x: wrap(block)(x, w), x).sum()
            for _ in range(6):
                x = wrap(block)(x, w)
            return x.sum()

        return ft.grad(f)

    types = ft.ArrayType((32, 32), float), ft.ArrayType((10_000, 32), float)
    assert planned_bytes(loss(ft.checkpoint), *types) < planned_bytes(loss(lambda f: f), *types) / 3


def test_checkpoint_takes_trees_keywords_and_static_arguments(run):
    f = ft.checkpoint(lambda p, power, *, by: {"y": p[0] ** power * by}, static_argnums=1)
    same(run(ft.grad(lambda x: f([x], 3, by=x)["y"]))(2.0), 32)


def test_chunks_bound_the_memory():
    def loop(x):
        return lax.fori_loop(0, 2, lambda i, y: y + y.T, fnp.outer(x, x)).sum()

    xs = ft.ArrayType((1001, 64), float)
    assert planned_bytes(ft.vmap(loop, chunk_size=10), xs) < planned_bytes(ft.vmap(loop), xs) / 25


@pytest.mark.parametrize("chunk_size", [1, 3, 7, 8])
def test_chunks_change_no_value(chunk_size):
    def f(w, x):
        return {"each": fnp.sin(w * x), "shared": 2 * w}

    def ways(w, xs, **chunks):
        every = ft.vmap(f, (None, 1), {"each": -1, "shared": None}, **chunks)
        slope = ft.grad(lambda w: every(w, xs)["each"].sum())(w)
        jacobians = [jacobian(fnp.cumprod, **chunks)(xs[0]) for jacobian in (ft.jacfwd, ft.jacrev)]
        return every(w, xs), slope, jacobians

    args = noise(2), noise(2, 7)
    close(ft.jit(lambda *args: ways(*args, chunk_size=chunk_size))(*args), ways(*args))


def test_collectives(run):
    def f(x):
        reduced = [reduce(x, "i") for reduce in (lax.psum, lax.pmean, lax.pmax, lax.pmin)]
        gathered = lax.all_gather(x, "i", axis=1), lax.all_gather(x, "i", tiled=True)
        return *reduced, *gathered, lax.psum(1, "i"), lax.axis_index("i")

    x = noise(3, 2)
    found = run(ft.vmap(f, out_axes=(*[None] * 7, 0), axis_name="i"))(x)
    close(found, (x.sum(0), x.mean(0), x.max(0), x.min(0), x.T, x.ravel(), 3, [0, 1, 2]))


def test_collectives_reach_through_other_axes_loops_and_jit(run):
    @ft.jit
    def f(x):
        looped = lax.fori_loop(0, 2, lambda _, x: lax.psum(x, "i"), x)
        return looped, lax.pmax(x, "j"), lax.psum(x, ("i", "j")), lax.axis_index(("i", "j"))

    x = noise(2, 3)
    found = run(ft.vmap(ft.vmap(f, axis_name="j"), axis_name="i"))(x)
    expected = 2 * x.sum(0), x.max(1)[:, None], x.sum(), np.arange(6).reshape(2, 3)
    close(found, tuple(np.broadcast_to(y, x.shape) for y in expected))


def test_derivatives_of_collectives(run):
    def one(x):
        return fnp.sin(x * lax.pmean(x * x, "i")) + lax.all_gather(x, "i")[0] * lax.pmax(x, "i")

    def whole(x):
        return fnp.sum(fnp.sin(x * fnp.mean(x * x)) + x[0] * x.max())

    x = noise(4)
    inside = ft.vmap(ft.grad(one), axis_name="i")
    outside = ft.grad(lambda x: ft.vmap(one, axis_name="i")(x).sum())
    close(run(lambda x: [inside(x), outside(x)])(x), [ft.grad(whole)(x)] * 2)


def test_a_collective_can_stop_every_example_together(run):
    def f(x):
        return lax.while_loop(lambda x: lax.psum(x, "i") < 20, lambda x: 2 * x, x)

    same(run(ft.vmap(f, axis_name="i"))(np.array([1, 2])), [8, 16])


def test_bad_names_and_chunks_are_refused():
    with refused(NameError, r"axis_name='j'; the names are \['i'\]"):
        ft.vmap(lambda x: lax.psum(x, "j"), axis_name="i")(np.ones(2))
    with refused(ValueError, "chunk_size must be at least 1"):
        ft.vmap(abs, chunk_size=0)
    with refused(ValueError, "so no chunk_size"):
        ft.vmap(abs, axis_name="i", chunk_size=2)


@pytest.mark.parametrize(
    ("method", "shapes"),
    [(None, [((), ())] * 2), ("expand_dims", [((2,), (1,))]), ("broadcast_all", [((2,), (2,))])],
)
def test_a_callback_under_vmap(method, shapes, run):
    seen = []

    def add(x, *, y):
        seen.append((x.shape, y.shape))
        return {"sum": x + y}

    def f(x, y):
        return ft.pure_callback(add, {"sum": x}, x, y=y, vmap_method=method)

    same(run(ft.vmap(f, (0, None)))(np.array([1.0, 2]), 10.0), {"sum": [11, 12]})
    assert seen == shapes


def test_a_callback_in_a_loop_may_raise_or_call_jit(run):
    double = ft.jit(lambda x: 2 * x)

    def host(x):
        if x > 10:
            raise KeyError("too large")
        return double(x)

    f = run(lambda n: lax.fori_loop(0, n, lambda _, x: ft.pure_callback(host, x, x), np.int64(1)))
    with pytest.raises(KeyError, match="too large"):
        f(9)
    assert f(4) == 16


def test_a_callback_runs_only_where_the_program_reaches_it(run):
    seen = []

    def f(x):
        return lax.cond(x > 1, lambda: ft.pure_callback(lambda x: seen.append(x) or x, x, x), float)

    same(run(ft.vmap(f))(np.array([1.0, 2.0])), [0, 2])
    total = run(lambda x, n: lax.fori_loop(0, n, lambda _, total: total + f(x), 0.0))
    assert total(fnp.asarray(3.0), 0) == 0
    assert seen == [2]


def test_a_callback_is_held_to_its_word(run):
    x = fnp.ones(3)
    with refused(TypeError, r"returned float64\[2\], but the result type is float64\[3\]"):
        run(lambda x: ft.pure_callback(lambda x: x[1:], x, x))(x)
    with refused(TypeError, "no derivative"):
        ft.grad(lambda x: ft.pure_callback(np.sin, x, x))(fnp.float64(1))


def test_linear_transpose_goes_through_scan_and_cond(run):
    def f(x):
        def step(total, item):
            return lax.cond(item[1], lambda: 2 * total + item[0], lambda: total - x[0]), total

        return lax.scan(step, x[1], (x, np.array([True, False, True])))[1]

    y = noise(3)
    close(run(lambda y: ft.linear_transpose(f, y)(y))(y), (y @ np.asarray(ft.jacfwd(f)(y)),))
    with refused(TypeError, "linear"):
        ft.linear_transpose(fnp.sin, y)(y)
