"""Gradients built to cancel, overflow and underflow: factored norms are as good as direct ones."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import per_example
from tests.compiler.factoring_models import mended

BATCH, WIDTH, POSITIONS = 6, 64, 8
BACKENDS = pytest.mark.parametrize("backend", ["numpy", "native"])

# Each loss is linear in w, so that an example (a, d) gives the very factors of its gradient.


def one_product(w, a, d):
    return a[0] @ w @ d[0]


def positions(w, a, d):
    return (a @ w * d).sum()


def two_uses(w, a, d):
    return a[0] @ w @ d[0] + d[1] @ w.T @ a[1]


def decay(w, a, d):
    return one_product(w, a, d) + (w * w).sum() / 2


def embedding(w, a, d):
    return (w[a[:, 0].astype(int)] * d).sum()


def tied(w, a, d):
    return w[a[0, 0].astype(int)] @ d[0] + a[1] @ w @ d[1]


def cancelling(loss, rng, left):
    """Arguments where example 0's gradient is `left` of the size of its terms."""
    w = rng.standard_normal((WIDTH, WIDTH))
    a, d = rng.standard_normal((2, BATCH, POSITIONS, WIDTH))
    if loss is embedding or loss is tied:
        a[:, : 1 if loss is tied else None, 0] = rng.integers(-WIDTH, WIDTH, (BATCH, 1))
    if loss is decay:
        w = left * w - np.outer(a[0, 0], d[0, 0])
    elif loss is tied:
        a[0, 1], d[0, 1] = np.eye(WIDTH)[int(a[0, 0, 0])], left * d[0, 1] - d[0, 0]
    elif loss is two_uses:
        a[0, 1], d[0, 1] = a[0, 0] + left * a[0, 1], -d[0, 0]
    else:
        a[0] = a[0, 0] + left * a[0] * (loss is positions)
        d[0] -= (1 - left) * d[0].mean(0)
    return [x.astype(np.float32) for x in (w, a, d)]


@functools.cache
def compiled(loss, backend):
    """The factored norms; each example's clipped gradient; and the gradients as they are."""

    def factored(clip, chosen, *args):
        g = per_example.grads(loss)(*args)
        norms = fnp.sqrt((g * g).sum((1, 2)))
        return norms, fnp.tensordot(chosen * fnp.minimum(clip / norms, 1), g, 1)

    args = np.float32(1), np.ones(BATCH, np.float32), *cancelling(loss, np.random.default_rng(0), 1)
    choices = per_example.explain(factored, *args)
    assert choices and all(choice.factored for choice in choices)
    return ft.jit(factored, backend=backend), ft.jit(per_example.grads(loss), backend=backend)


def check(loss, backend, args):
    factored, direct = compiled(loss, backend)
    rounded = np.asarray(direct(*args))
    exact = np.asarray(per_example.grads(loss)(*[x.astype(np.float64) for x in args]))
    with np.errstate(all="ignore"):
        truth, plain = (np.sqrt((g * g).sum((1, 2))) for g in (exact, rounded))
    clip = np.float32(truth[0] / 100)
    norms, first = map(np.asarray, factored(clip, np.eye(BATCH, dtype=np.float32)[0], *args))
    finite = np.isfinite(plain)
    assert not np.isnan(norms).any()
    assert (abs(norms - truth) <= abs(plain - truth) + 1e-3 * truth)[finite].all()
    assert ((norms == np.inf) | (abs(norms - truth) <= 1e-3 * truth))[~finite].all()
    if plain[0] > 1e-17:  # below that, the direct norm is too small as well
        assert np.linalg.norm(first.astype(np.float64)) <= clip * (1 + 1e-4)


@pytest.fixture(autouse=True)
def small_values_are_factored(monkeypatch):
    monkeypatch.setattr("funtensor.compiler.tuning.FACTORED_SIZE", 2048)


@BACKENDS
@pytest.mark.parametrize("loss", [two_uses, positions, decay, embedding, tied])
@given(st.integers(0, 99), st.floats(0.5, 7))
def test_terms_that_cancel(loss, backend, seed, digits):
    check(loss, backend, cancelling(loss, np.random.default_rng(seed), 10**-digits))


@BACKENDS
@pytest.mark.parametrize("loss", [one_product, two_uses, positions])
@settings(max_examples=settings().max_examples * 2)
@given(st.integers(0, 99), st.integers(-36, 36), st.integers(-24, 24), st.booleans())
def test_factors_of_any_size(loss, backend, seed, exponent, size, mixed):
    """One factor has that exponent, and the gradient that size. If `mixed`, they take turns."""
    w, a, d = cancelling(loss, np.random.default_rng(seed), 1)
    scales = 10.0 ** np.array([exponent, np.clip(size - exponent, -42, 36)])
    scales = np.array([scales[::-1] if mixed and t % 2 else scales for t in range(POSITIONS)])
    a[0] *= scales[:, :1]
    d[0] *= scales[:, 1:]
    if scales[0].prod() < 1e36:
        check(loss, backend, [w, a, d])


@pytest.mark.parametrize("loss", [one_product, positions, tied])
def test_confident_examples_and_zero_gradients_take_the_quick_way(loss):
    w, a, d = cancelling(loss, np.random.default_rng(0), 1)
    a[:, 1 if loss is tied else 0 :] *= 255
    a, d = (np.tile(x, (10, 1, 1)) for x in (a, d))
    d *= np.float32(10.0) ** -np.arange(len(d), dtype=np.float32)[:, None, None]  # down to zero
    a[3] = 0
    assert mended(per_example.clipped_sum(loss, 1.0), w, a, d) == 0
    assert mended(per_example.gram(loss), w, a[::5], d[::5]) == 0
    assert mended(per_example.moments(loss), w, a, d) == 0


def test_cancellation_takes_the_slow_way_for_the_norm_and_for_the_sum():
    args = cancelling(two_uses, np.random.default_rng(0), 1e-4)
    assert mended(per_example.clipped_sum(two_uses, 1.0), *args) == 3  # it takes the norm twice


@BACKENDS
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_zero_absorbs_what_is_not_finite(backend, bad):
    """The mask's zeros must hide an example, though the factors alone would multiply them in."""

    def loss(w, a, d):
        return positions(w * fnp.minimum(a[0, 0] > 0, 1).astype(w.dtype), a, d)

    w, a, d = cancelling(positions, np.random.default_rng(0), 1)
    a[1, 0, 0], d[1, 2, 3] = -1, bad

    def total(*args):
        return per_example.grads(loss)(*args).sum(0)

    found = np.asarray(ft.jit(total, backend=backend)(w, a, d))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, total(w, a, d), atol=1e-4)
