"""Each function of per_example against a loop over single examples."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import per_example
from tests.compiler.factoring_models import BATCH, MASK, WIDTH, Model, flat, largest_value
from tests.helpers import close, noise, refused

MODEL = Model(("columns",), ends="tied")
PARAMS, *DATA = MODEL.arguments()


@pytest.fixture(autouse=True)
def small_values_are_factored(monkeypatch):
    monkeypatch.setattr("funtensor.compiler.tuning.FACTORED_SIZE", 2048)


def shrunk(rows, bound):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True) / bound, 1)


def everything(params, *batch):
    loss, vector = MODEL.loss, ft.tree.map(fnp.sin, params)
    return [
        per_example.norms(loss)(params, *batch),
        flat(per_example.clipped_sum(loss, 7)(params, *batch, mask=MASK)),
        flat(per_example.clipped_sum(loss, 3, by_leaf=True)(params, *batch)),
        per_example.dots(loss)(params, vector, *batch),
        per_example.gram(loss)(params, *batch),
    ]


def test_values(run):
    rows = MODEL.looped()
    norms = np.linalg.norm(rows, axis=1)
    assert norms[MASK].min() < 7 < norms[MASK].max()
    leaves = np.split(rows, np.cumsum([w.size for w in ft.tree.leaves(PARAMS)])[:-1], axis=1)
    wanted = [
        norms,
        shrunk(rows[MASK], 7).sum(0),
        np.concatenate([shrunk(leaf, 3).sum(0) for leaf in leaves]),
        rows @ np.sin(np.asarray(flat(PARAMS))),
        rows @ rows.T,
    ]
    close(run(everything)(PARAMS, *DATA), wanted, atol=1e-12)
    mean, square = run(per_example.moments(MODEL.loss))(PARAMS, *DATA)
    close([flat(mean), flat(square)], [rows.mean(0), (rows**2).mean(0)], atol=1e-13)
    close(ft.vmap(flat)(per_example.grads(MODEL.loss)(PARAMS, *DATA)), rows, atol=1e-13)


def test_each_is_factored():
    assert largest_value(everything, PARAMS, *DATA) < BATCH * WIDTH * WIDTH
    model = Model(length=1)
    moments = per_example.moments(model.loss)
    assert largest_value(moments, *model.arguments()) < BATCH * WIDTH * WIDTH


@pytest.mark.parametrize("by_leaf", [False, True])
def test_a_gradient_that_is_not_finite_contributes_zero(run, by_leaf):
    def loss(params, x, z):
        return fnp.tanh(x @ params["w"]).sum() + params["b"] * z

    params, xs, zs = {"w": noise(32, 32) / 6, "b": 1.0}, noise(8, 2, 32), noise(8)
    f = per_example.clipped_sum(loss, 1.0, by_leaf=by_leaf)
    wanted = f(params, xs[4:], zs[4:])
    xs[0, 0, 0], xs[1, 1, 1], zs[2], zs[3] = np.nan, np.inf, -np.inf, np.nan
    close(run(f)(params, xs, zs), wanted, atol=1e-13)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_norms_do_not_overflow_in_sixteen_bits(dtype):
    w, xs = fnp.zeros(4, dtype), fnp.full((3, 4), 1024, dtype)
    close(per_example.norms(fnp.dot)(w, xs), [2048] * 3)
    total = per_example.clipped_sum(fnp.dot, 2)(w, xs)
    assert total.dtype == dtype and total.tolist() == [3] * 4


def test_a_norm_that_underflows_does_not_escape_clipping():
    xs = np.full((1, 4), 1e-24, np.float32)
    total = per_example.clipped_sum(fnp.dot, 1e-26)(np.zeros(4, np.float32), xs)
    assert np.linalg.norm(np.asarray(total, np.float64)) <= 1e-26


def test_an_empty_batch_sums_to_zero(run):
    close(run(per_example.clipped_sum(fnp.dot, 1))(noise(3), np.zeros((0, 3))), [0, 0, 0])


@pytest.mark.parametrize("bound", [0, -1.0, np.inf, np.nan])
def test_a_bad_clip_norm_is_refused(bound):
    with refused(ValueError, "clip_norm must be positive and finite"):
        per_example.clipped_sum(fnp.dot, bound)


def test_a_traced_clip_norm_is_checked_when_it_runs():
    w, xs, traces = noise(3), noise(4, 3), []

    @ft.jit
    def f(bound):
        traces.append(bound)
        return per_example.clipped_sum(fnp.dot, bound)(w, xs)

    for bound in (0.5, 2.0):
        close(f(bound), per_example.clipped_sum(fnp.dot, bound)(w, xs))
    for bound in (0.0, -1.0, np.inf, np.nan):
        with refused(ValueError, f"clip_norm must be positive and finite, not {bound}"):
            f(bound)
    assert len(traces) == 1
    for wrong in (np.ones(4), True):
        with refused(TypeError, "clip_norm must be a number"):
            f(wrong)


def test_other_bad_input_is_refused():
    w, xs = noise(3), noise(4, 3)
    with refused(TypeError, "clip_norm must be a number"):
        per_example.clipped_sum(fnp.dot, "1")
    with refused(ValueError, "differ in size"):
        per_example.norms(lambda w, x, y: w @ x * y)(w, xs, noise(5))
    with refused(TypeError, "needs a scalar"):
        per_example.norms(fnp.multiply)(w, xs)
    with refused(ValueError, "mask must be 4 booleans"):
        per_example.clipped_sum(fnp.dot, 1)(w, xs, mask=np.ones(4))
    with refused(ValueError, r"shape \(1, 3\), not \(3,\)"):
        per_example.dots(fnp.dot)(w, w[None], xs)
    with refused(TypeError, "must be real"):
        per_example.norms(lambda w, x: abs(w @ x))(w * 1j, xs)


@pytest.mark.parametrize("by_leaf", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_gradient_whose_squares_overflow_is_clipped(run, by_leaf, dtype):
    def loss(params, a, d):
        return (a @ params["w"] * d).sum() + params["b"] @ d[0]

    root = np.sqrt(np.finfo(dtype).max)
    params = {"w": np.zeros((32, 32), dtype), "b": np.zeros(32, dtype)}
    a, d = noise(2, 4, 2, 32, dtype=dtype)
    f = run(per_example.clipped_sum(loss, 0.5, by_leaf=by_leaf))
    for left, right in [(root / 8, 8), (root / 8, root / 8), (1, root * 1e6)]:
        big_a, big_d = a.copy(), d.copy()
        big_a[0] *= left
        big_d[0] *= right
        small = {"w": a[0].T @ d[0], "b": d[0, 0] / (1 if by_leaf else left)}
        sizes = {k: np.linalg.norm(g if by_leaf else flat(small)) for k, g in small.items()}
        rest = per_example.clipped_sum(loss, 0.5, by_leaf=by_leaf)(params, a[1:], d[1:])
        wanted = {k: rest[k] + 0.5 * small[k] / sizes[k] for k in small}
        close(f(params, big_a, big_d), wanted, atol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_norms_whose_squares_are_out_of_range(run, dtype):
    sizes = np.array([np.finfo(dtype).max / 8, 1, np.finfo(dtype).tiny, 0], dtype)
    found = run(per_example.norms(fnp.dot))(np.zeros(2, dtype), np.outer(sizes, dtype([3, 4])))
    assert found.dtype == dtype
    close(found, 5 * sizes, rtol=1e-6)
