"""Each way in which a GPU shares out work, at sizes that take that way, against NumPy."""

import functools
from unittest import mock

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.backends.cuda.launching import _Call
from tests.cuda.watched import watched
from tests.helpers import close, noise, refused, same


def integers(limit, *shape):
    return np.random.default_rng(shape).integers(-limit, limit, shape)


def softmax(x):
    e = fnp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def scatters(x, i, v):
    at = x.at[i]
    return [f(v, mode="drop") for f in (at.set, at.add, at.min, at.max, at.multiply)]


def recurrence(w, h, xs):
    return lax.scan(lambda h, x: (fnp.tanh(h @ w + x), h.sum(1)), h, xs)


def mixing(h, xs, reverse=False):
    """Every row needs every other, at each turn."""
    return lax.scan(lambda h, x: (h - h.mean(0) + x, h[0, 0]), h, xs, reverse=reverse)


def halving(x):
    return lax.while_loop(lambda s: abs(s[0]).max() > 0.01, lambda s: (s[0] / 2, s[1] + 1), (x, 0))


def branching(x):
    def turn(i, x):
        return lax.switch(i % 3, [fnp.sin, lambda x: x + x.sum(0), lambda x: x[::-1]], x)

    return lax.fori_loop(0, 7, turn, x)


def convolution(x, w):
    return (lax.conv_general_dilated(x, w, (2, 1), "SAME", rhs_dilation=(1, 2)) ** 2).sum()


def solving(a, b):
    return lax.scan(lambda x, m: (fnp.linalg.solve(m, x), x @ m), b, a + 9 * fnp.eye(12))


CASES = {
    "a sum over many blocks": (lambda x: (x.sum(), x.max(), x.argmin()), noise(300_007)),
    "sums of a few long rows": (lambda x: x.sum(1), noise(3, 100_003)),
    "sums of a few long columns": (lambda x: (x.sum(0), x * x), noise(100_003, 3)),
    "sums over the middle": (lambda x: (x.sum((0, 2)), x.sum(1)), noise(37, 65, 130)),
    "sums both ways": (lambda x: (fnp.exp(x).sum(0), fnp.exp(x).sum(1)), noise(301, 257)),
    "long sums in each thread": (lambda x, y: (x[:, None] * y).max(1), noise(9), noise(2**18 + 1)),
    "rows through several steps": (softmax, noise(1031, 203)),
    "rows too long to keep near": (lambda x: softmax(fnp.sinh(x) ** 3.0), noise(3, 7001) / 9),
    "a transpose": (lambda x: (x.mT + 1, x.transpose(2, 0, 1)), noise(3, 131, 201)),
    "small products": (lambda a, b: (a @ b, a @ a.T, b.T @ b), noise(67, 131), noise(131, 45)),
    "products in tiles": (lambda a, b: (a @ b, a @ a.T), noise(204, 301), noise(301, 159)),
    "products by cuBLAS": (
        lambda a, b: (a @ b, a.T @ a, b @ b.T, b.T @ a.T),
        noise(521, 515),
        noise(515, 519),
    ),
    "stacks by cuBLAS": (
        lambda q, k: fnp.einsum("bshd,bthd->bhst", q, k),
        noise(2, 259, 8, 260),
        noise(2, 257, 8, 260),
    ),
    "products that cuBLAS cannot read": (
        lambda a, b: (a[::-1] @ b, fnp.broadcast_to(a[0], a.shape) @ b),
        noise(521, 515),
        noise(515, 519),
    ),
    "few colliding updates": (scatters, noise(5, 300), integers(7, 30), noise(30, 300)),
    "many colliding updates": (scatters, noise(50, 3), integers(60, 3001), noise(3001, 3)),
    "updates in two axes": (
        ft.vmap(lambda x, i, j, v: x.at[i, j].add(v)),
        noise(3, 6, 7) + 0j,
        integers(6, 3, 20, 9),
        integers(7, 3, 20, 9),
        noise(3, 20, 9) + 1j,
    ),
    "running totals": (
        lambda x: (x.cumsum(0), lax.cummax(x, 1, reverse=True), x.ravel().cumsum()),
        noise(1061, 71),
    ),
    "sorting": (
        lambda x, i: (fnp.sort(x), fnp.argsort(i.ravel()), lax.top_k(x, 3), fnp.argsort(i, 0)),
        noise(7, 2051),
        integers(9, 33, 131),
    ),
    "overlapping windows": (ft.grad(convolution, (0, 1)), noise(3, 4, 19, 17), noise(5, 4, 3, 3)),
    "a loop by rows": (recurrence, noise(33, 33) / 6, noise(45, 33), noise(300, 45, 33)),
    "a loop in one block": (mixing, noise(19, 23), noise(300, 23)),
    "a loop in one graph": (lambda h, xs: mixing(h, xs, True), noise(301, 203), noise(9, 203)),
    "a loop of graphs": (mixing, noise(301, 103), noise(1100, 103)),
    "a small while loop": (halving, noise(301)),
    "a large while loop": (halving, noise(300, 301)),
    "while loops in lanes": (ft.vmap(halving), noise(1001)),
    "small branches": (branching, noise(9, 11)),
    "large branches": (branching, noise(300, 301)),
    "a library in a loop": (solving, noise(5, 12, 12), noise(12)),
    "a checkpoint": (ft.grad(lambda x: ft.checkpoint(softmax)(x * x).var()), noise(300, 301)),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_numpy_in_either_order_of_threads(gpus, name):
    f, *args = CASES[name]
    wanted = ft.jit(f, backend="numpy")(*args)
    first, second = (ft.jit(f)(*ft.device_put(args, gpu)) for gpu in gpus)
    assert {x.device for x in ft.tree.leaves(first)} == {gpus[0]}
    close(first, wanted, rtol=1e-9, atol=1e-9)
    same(first, ft.jit(f)(*ft.device_put(args, gpus[0])) if gpus[0].platform == "gpu" else second)


def work_of(name):
    (f, *args), gpu = CASES[name], watched()
    ft.jit(f)(*ft.device_put(args, gpu))
    return gpu.runtime


@pytest.mark.parametrize(
    ("name", "grids"),
    [
        ("rows through several steps", [1031]),
        ("a loop in one block", [1]),
        ("a small while loop", [1]),
        ("small branches", [1]),
    ],
)
def test_it_is_one_kernel(name, grids):
    assert [[launch.grid for launch in graph] for graph in work_of(name).graphs] == [grids]


def test_rows_take_their_turns_by_themselves():
    (graph,) = work_of("a loop by rows").graphs
    assert len(graph) <= 2 and graph[-1].grid > 1


@pytest.mark.parametrize("name", ["many colliding updates", "sorting", "a loop in one graph"])
def test_many_kernels_are_one_launch_that_nothing_waits_for(name):
    work = work_of(name)
    assert len(work.graphs) == 1 and len(work.graphs[0]) > 4 and work.reads == 0


def test_only_large_products_leave_the_graph():
    names = "products in tiles", "products by cuBLAS", "stacks by cuBLAS"
    assert [work_of(name).products for name in names] == [0, 4, 2]


def test_long_float32_sums_do_not_drift(gpu):
    x = ft.device_put(np.full(3_000_001, 0.1, np.float32), gpu)
    into = lambda x: fnp.zeros(2, x.dtype).at[(x > 0).astype(int)].add(x)[1]  # noqa: E731
    for f, n in (fnp.sum, len(x)), (lambda x: x.cumsum()[-1], len(x)), (into, 300_001):
        close(ft.jit(f)(x[:n]), n * float(np.float32(0.1)), rtol=1e-6)


def test_a_zero_keeps_a_running_product_at_zero(gpu):
    x = np.full(500, 1e30)
    x[0] = 0
    same(ft.jit(fnp.cumprod)(ft.device_put(x, gpu)), np.zeros(500))


def test_the_first_bad_index_is_reported(gpu, run):
    i = np.zeros((300, 301), int)
    i[200, 5], i[100, 7] = 11, -12
    x, i = ft.device_put((noise(10), i), gpu)
    f = run(lambda x, i: x[i] + x[i + 50])
    with refused(IndexError, "index -12 .* size 10"):
        f(x, i)
    with refused(IndexError, "index 50 .* size 10"):
        f(x, 0 * i)
    assert f(fnp.tile(x, 7), 0 * i).shape == i.shape


@pytest.mark.parametrize("size", [1, 300, 100_000])
def test_a_failed_check_ends_an_endless_loop_before_any_effect(gpu, size):
    seen = []

    def f(x, y):
        turn = lambda s: (s[0] + 1, s[1] + x[s[0]])  # noqa: E731
        ft.debug.callback(seen.append, lax.while_loop(lambda s: s[1].min() < 9, turn, (0, y))[0])

    jitted, y = ft.jit(f), ft.device_put(np.zeros(size), gpu)
    with refused(IndexError, "index 5 .* size 5"):
        jitted(np.zeros(5), y)
    jitted(np.full(5, 3.0), y)
    assert seen == [3]


def test_an_interrupted_call_leaves_no_failure_for_the_next():
    gpu = watched()
    runtime, f = gpu.runtime, ft.jit(lambda x, i: x[i][0])
    runtime.empty = functools.cache(runtime.empty)  # a pool, which gives the same addresses again
    x, i = ft.device_put((noise(3), np.array([7])), gpu)
    interrupted = mock.patch.object(_Call, "settle", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(KeyboardInterrupt):
        f(x, i)
    same(f(x, ft.device_put(np.array([1]), gpu)), noise(3)[1])


def test_a_callback_may_call_the_program_that_called_it(gpu):
    def again(x):
        return np.asarray(f(ft.device_put(x - 1, gpu))) if x[0] > 0 else x

    f = ft.jit(lambda x: fnp.sin(x) + ft.pure_callback(again, x, x) * x)
    x = np.array([2.0, 5.0])
    close(
        f(ft.device_put(x, gpu)), np.sin(x) + x * (np.sin(x - 1) + (x - 1) * np.asarray(f(x - 2)))
    )


@pytest.mark.parametrize("has_effect", [False, True])
def test_a_norm_that_cancelled_is_mended(gpu, has_effect):
    a, d, seen = noise(16, 2, 200, dtype=np.float32), noise(16, 2, 210, dtype=np.float32), []
    a[3, 1], d[3, 1] = a[3, 0], -d[3, 0] * (1 + 2**-12)

    def norms(w, a, d):
        if has_effect:
            ft.debug.callback(seen.append, w[0, 0])
        grads = ft.vmap(ft.grad(lambda w, a, d: (a @ w * d).sum()), (None, 0, 0))(w, a, d)
        return (grads**2).sum((1, 2))

    w = np.zeros((200, 210), np.float32)
    assert all(choice.factored for choice in ft.per_example.explain(norms, w, a, d))
    exact = (np.einsum("bti,bto->bio", a.astype(float), d.astype(float)) ** 2).sum((1, 2))
    close(ft.jit(norms)(*ft.device_put((w, a, d), gpu)), exact, rtol=1e-3)
    assert len(seen) == has_effect
