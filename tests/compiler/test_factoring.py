"""However a reduction of per-example gradients is spelled, it is right, and it is factored."""

import functools

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax, per_example
from tests.compiler.factoring_models import (
    BATCH,
    DECAYS,
    LAYERS,
    SPELLINGS,
    WIDTH,
    Model,
    each,
    expected,
    flat,
    largest_value,
    mended,
    models,
    planned_bytes,
)
from tests.helpers import close, noise


@pytest.fixture(autouse=True)
def small_values_are_factored(monkeypatch):
    monkeypatch.setattr("funtensor.compiler.tuning.FACTORED_SIZE", 2048)


def assert_near(found, wanted, dtype="float64"):
    close(found, wanted, rtol=0, atol=100 * np.finfo(dtype).eps * abs(wanted).max())


def check(model, spelling, backend="numpy"):
    f, args = functools.partial(SPELLINGS[spelling][0], ft.grad(model.loss)), model.arguments()
    f = ft.jit(f, backend=backend)
    assert_near(f(*args), expected(model, spelling), model.dtype)
    assert largest_value(f, *args) < BATCH * WIDTH * WIDTH


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer(layer):
    check(Model((layer,)), "concatenated")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling(spelling):
    check(Model(ends="tied", decay="added"), spelling)


@settings(phases=[Phase.generate])  # shrinking takes minutes
@given(models, st.sampled_from(sorted(SPELLINGS)), st.sampled_from(["numpy", "numpy", "native"]))
def test_generated_models(model, spelling, backend):
    check(model, spelling, backend)


@pytest.mark.parametrize("decay", DECAYS)
@pytest.mark.parametrize("length", [1, 2])
def test_mean_of_squares_is_factored_only_where_nothing_can_cancel(length, decay):
    model = Model(length=length, decay=decay)

    def fisher(*args):
        return flat(ft.tree.map(lambda g: (g**2).mean(0), each(ft.grad(model.loss))(*args)))

    assert_near(ft.jit(fisher, backend="numpy")(*model.arguments()), (model.looped() ** 2).mean(0))
    choices = per_example.explain(fisher, *model.arguments())
    assert [choice.factored for choice in choices] == [(length, decay) == (1, "none")] * 2


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda g: g, "it is a result"),
        (lambda g: (g.sum(0), g), "it is a result"),
        (lambda g: g.clip(-0.01, 0.01).sum(0), "needs its elements"),
        (lambda g: (g / abs(g).sum((1, 2), keepdims=True)).sum(0), "abs needs its elements"),
    ],
)
def test_what_is_needed_in_full_is_computed(use, reason, run):
    def f(*args):
        return use(each(ft.grad(Model().loss))(*args)["head"])

    args = Model().arguments()
    (choice,) = per_example.explain(f, *args)
    assert not choice.factored and reason in choice.reason
    assert "factoring_models.py" in str(choice) and "computed" in str(choice)
    close(run(f)(*args), f(*args), atol=1e-13)


@pytest.mark.parametrize("layer", ["recurrent", "scan stack.T", "scan of scan", "checkpoint"])
def test_a_contraction_that_left_its_loop_is_reported_once(layer):
    model = Model((layer,))
    choices = per_example.explain(per_example.norms(model.loss), *model.arguments())
    assert [choice.factored for choice in choices] == [True, True]


@pytest.mark.parametrize("shape", [(BATCH, 0), (0, 2), (1, 1)])
def test_no_positions_no_examples_or_one(shape, run):
    w, xs = noise(64, 64) / 8, noise(*shape, 64)
    f = per_example.clipped_sum(lambda w, x: fnp.tanh(x @ w).sum() + (w * w).sum(), 1.0)
    close(run(f)(w, xs), f(w, xs), atol=1e-14)


def test_a_long_sequence_is_cheaper_to_compute():
    model = Model(length=40)
    labels, *weights = per_example.explain(per_example.norms(model.loss), *model.arguments())
    assert "joins it to a whole array" in labels.reason  # the softmax
    assert weights and all("not much larger" in choice.reason for choice in weights)


def test_a_trained_model_takes_the_quick_way():
    model = Model(("twice", "dense"), ends="dense", dtype="float32")
    params, *batch = model.arguments()
    step = ft.jit(ft.grad(lambda params: each(model.loss)(params, *batch).sum()))
    for _ in range(200):
        params = ft.tree.map(lambda p, g: p - 0.1 * g, params, step(params))
    assert each(model.loss)(params, *batch).max() < 0.01
    for sharper in (1, 4, 10):
        sharp = params | {"head": params["head"] * sharper}
        assert mended(per_example.clipped_sum(model.loss, 1.0), sharp, *batch) == 0


@pytest.mark.parametrize("positions", [1, 16])
@pytest.mark.parametrize(
    "use",
    [
        lambda g: g.clip(-1, 1).sum(0),
        lambda g: (g / abs(g).sum((1, 2), keepdims=True)).sum(0),
        lambda g: (g**4).mean(0),
        lambda g: abs(g).max((1, 2)),
    ],
)
def test_what_cannot_be_factored_is_streamed(use, positions):
    def f(*args):
        return use(per_example.grads(lambda w, x: fnp.tanh(x @ w).sum())(*args))

    def planned(batch):
        shapes = (256, 256), (batch, positions, 256)
        return planned_bytes(f, *[ft.ArrayType(shape, "float32") for shape in shapes])

    assert planned(1024) - planned(512) < 512 * 256 * 256 * 4 / 8


@pytest.mark.parametrize("reverse", [False, True])
def test_sums_that_leave_a_scan_keep_their_value(reverse, run):
    """The linear steps after a contraction leave with it, whether it is added up or stacked."""

    def step(totals, row):
        a, b = row
        product = (a.T @ b).T.reshape(8, 32) / 3
        padded = fnp.concatenate([-(b.T @ a).reshape(8, 32) * 2, fnp.ones((1, 32))])
        return (totals[0] + product + a[0, 0] + 1, totals[1] / 2 + a.T @ a), padded - 2

    rows, start = (noise(5, 2, 16), noise(5, 2, 16)[::-1]), (noise(8, 32), noise(16, 16))
    totals, stack = start, []
    for row in list(zip(*rows))[:: -1 if reverse else 1]:
        totals, y = step(totals, row)
        stack.append(y)
    found = run(lambda: lax.scan(step, start, rows, reverse=reverse))()
    close(found, (totals, np.array(stack)[:: -1 if reverse else 1]), atol=1e-13)


def test_a_use_whose_cotangent_all_examples_share(run):
    w, xs = noise(64, 64) / 8, noise(BATCH, 64)

    def loss(w, x):
        return fnp.tanh(x @ w).sum() + (x @ w).mean()

    for f in (per_example.norms(loss), per_example.clipped_sum(loss, 1.0)):
        assert [choice.factored for choice in per_example.explain(f, w, xs)] == [True]
        assert largest_value(ft.jit(f), w, xs) < BATCH * 64 * 64
        close(run(f)(w, xs), f(w, xs), atol=1e-12)


def test_a_whole_array_that_is_added_is_given_as_the_reason():
    def f(w, xs, whole):
        gradients = per_example.grads(lambda w, x: fnp.tanh(x @ w).sum())(w, xs)
        return ((gradients + whole) ** 2).sum((1, 2))

    (choice,) = per_example.explain(f, noise(64, 64), noise(BATCH, 64), noise(BATCH, 64, 64))
    assert choice.reason == "add joins it to a whole array that has no factors"
