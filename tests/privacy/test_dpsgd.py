"""The private gradient: its sample, its sum, its noise, and what it refuses."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.privacy import DPSGD, epsilon
from funtensor.privacy.randomness import noised, poisson_sample
from tests.helpers import close, noise, refused

QUIET = 1e-9  # a noise multiplier that lets the sum be seen


def private(data, loss=fnp.dot, **options):
    defaults = {"batch_size": 4, "clip_norm": 1.0, "noise_multiplier": QUIET}
    return DPSGD(
        loss, data, **defaults | {"random_bytes": np.random.default_rng(0).bytes} | options
    )


@pytest.mark.parametrize("piece_size", [None, 3, 50])
def test_a_full_batch_gives_the_mean_of_the_clipped_gradients(piece_size):
    xs = noise(10, 3)
    wanted = (xs[2:] / np.maximum(np.linalg.norm(xs[2:], axis=1, keepdims=True), 1)).sum(0) / 10
    xs[0, 0], xs[1, 1] = np.nan, np.inf
    found = private((xs,), batch_size=10, piece_size=piece_size).gradient(np.zeros(3))
    close(found, wanted, atol=1e-8)


def test_batches_are_poisson_samples_over_the_expected_size_and_are_traced_once():
    traces = []
    dp = private((np.eye(20),), lambda w, x: traces.append(1) or w @ x, piece_size=3)
    taken = np.array([dp.gradient(np.zeros(20)) * 4 for _ in range(600)])
    close(taken, np.rint(taken), atol=1e-7)
    taken = np.rint(taken)
    assert set(taken.flat) == {0, 1} and dp.steps == 600 and len(traces) <= 2
    assert stats.chisquare(taken.sum(0)).pvalue > 1e-3
    sizes = taken.sum(1)
    assert sizes.min() == 0 and abs(sizes.mean() - 4) < 0.25 and abs(sizes.var() - 3.2) < 0.6


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.95])
def test_every_subset_has_its_probability(rate):
    source = np.random.default_rng(1).bytes
    subsets = [(1 << poisson_sample(source, 3, rate)).sum() for _ in range(4000)]
    sizes = np.array([k.bit_count() for k in range(8)])
    wanted = 4000 * rate**sizes * (1 - rate) ** (3 - sizes)
    assert stats.chisquare(np.bincount(subsets, minlength=8), wanted).pvalue > 1e-3


@pytest.mark.parametrize("batch_size", [1, 16])
def test_noise_is_gaussian_and_added_once_whatever_the_sample(batch_size):
    options = {"clip_norm": 0.5, "noise_multiplier": 3, "piece_size": 2, "batch_size": batch_size}
    dp = private((np.zeros(32),), lambda w, x: (w[0] + w[1]).sum() * x, **options)
    draws = np.array([dp.gradient([np.zeros(2000)] * 2) for _ in range(12)]).reshape(24, -1)
    draws *= batch_size / 1.5
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    assert abs(draws.std(1) - 1).max() < 0.06
    assert abs(np.corrcoef(draws) - np.eye(24)).max() < 0.1


def test_the_low_bits_of_a_result_say_nothing_of_the_sum():
    bits = fnp.asarray(np.random.default_rng(0).integers(2**64, size=50_000, dtype=np.uint64))
    for secret in (0.0, np.pi * 1e-6):
        steps = np.asarray(noised(fnp.full(50_000, secret), bits, 1.5)) * 2**10
        assert (steps == np.rint(steps)).all() and (steps % 2).any()
        assert (steps == 0).any() and not np.signbit(steps[steps == 0]).any()


def test_the_extreme_random_words_give_finite_noise():
    bits = fnp.asarray(np.array([0, 1, 2**64 - 1], np.uint64))
    close(
        noised(fnp.zeros(3), bits, 1.0), stats.norm.isf(2.0**-65) * np.array([1, -1, 0]), atol=1e-3
    )


def test_the_default_randomness_is_the_operating_systems():
    assert DPSGD.__init__.__kwdefaults__["random_bytes"] is os.urandom


def test_sixteen_bit_weights_are_summed_in_float32():
    dp = private((np.ones((3000, 1), np.float16),), batch_size=3000, piece_size=1)
    found = dp.gradient(np.zeros(1, np.float16))
    assert found.dtype == np.float16 and found.tolist() == [1]


def test_each_example_gets_a_key_of_its_own():
    def loss(w, x, key):
        return w @ x["row"] * ft.random.uniform(key)

    dp = private(({"row": np.eye(6)},), loss, batch_size=6, with_key=True, piece_size=4)
    draws = np.array([dp.gradient(np.zeros(6)) * 6 for _ in range(2)])
    assert len(set(draws.round(6).flat)) == 12


def test_it_accounts_for_its_steps():
    dp = private((noise(40, 3),), noise_multiplier=2, steps=9)
    dp.gradient(np.zeros(3))
    assert dp.epsilon(1e-3) == epsilon(noise_multiplier=2, sampling_rate=0.1, steps=10, delta=1e-3)


@pytest.mark.parametrize("transform", [ft.jit, ft.vmap])
def test_noise_cannot_be_traced_into_a_program(transform):
    dp = private((noise(8),))
    with refused(TypeError, "would reuse its sample and its noise"):
        transform(dp.gradient)(noise(2))
    assert dp.steps == 0


@pytest.mark.parametrize("name", ["clip_norm", "noise_multiplier"])
@pytest.mark.parametrize("value", [0, -1, np.inf, np.nan])
def test_a_setting_that_is_not_positive_and_finite_is_refused(name, value):
    with refused(ValueError, f"{name} must be positive and finite"):
        private((noise(8, 3),), **{name: value})


@pytest.mark.parametrize(
    ("data", "options", "kind", "message"),
    [
        ((noise(8, 3), noise(7)), {}, ValueError, r"data\[0\] is \(8, 3\), data\[1\] is \(7,\)"),
        ((1.0,), {}, ValueError, "needs a first axis"),
        ((), {}, ValueError, "there is none"),
        (noise(8, 3), {}, TypeError, "must be a tuple"),
        ((noise(3, 3),), {}, ValueError, "batch_size is 4, but there are 3"),
        ((noise(8, 3),), {"batch_size": 0.5}, TypeError, "batch_size must be an integer"),
        ((noise(8, 3),), {"piece_size": 0}, ValueError, "piece_size must be at least 1"),
        ((noise(8, 3),), {"steps": -1}, ValueError, "steps must be at least 0"),
    ],
)
def test_bad_data_and_sizes_are_refused(data, options, kind, message):
    with refused(kind, message):
        private(data, **options)


def test_a_loss_that_is_not_a_scalar_is_refused_even_with_an_empty_sample():
    dp = private((noise(8, 3),), fnp.multiply, random_bytes=lambda n: bytes(n))
    assert not len(poisson_sample(bytes, 8, 0.5))
    with refused(TypeError, "needs a scalar, but multiply"):
        dp.gradient(noise(3))
    assert dp.steps == 0


def test_importing_loads_no_accountant():
    code = "import sys, funtensor as ft; ft.privacy; assert 'dp_accounting' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_dataset_gives_what_its_arrays_give():
    xs, ys, w = noise(8, 3), noise(8), np.ones(3)
    wanted = private((xs, ys), lambda w, x, y: w @ x * y).gradient(w)
    close(private(ft.data.Dataset(xs, ys), lambda w, x, y: w @ x * y).gradient(w), wanted)
    named = ft.data.Dataset({"x": xs, "y": ys})
    close(private(named, lambda w, row: w @ row["x"] * row["y"]).gradient(w), wanted)
