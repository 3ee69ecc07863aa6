"""Epsilon against the Gaussian mechanism's closed form, and calibration against epsilon."""

import sys

import numpy as np
import pytest
from scipy.stats import norm

from funtensor.privacy import calibrate_noise, epsilon
from tests.helpers import refused

RUN = {"sampling_rate": 0.05, "steps": 100, "delta": 1e-5}


@pytest.mark.parametrize(("noise", "steps"), [(3, 1), (10, 50)])
def test_without_sampling_it_is_the_gaussian_mechanism(noise, steps):
    found = epsilon(noise_multiplier=noise, sampling_rate=1, steps=steps, delta=1e-5)
    mu = steps**0.5 / noise
    delta = norm.cdf(mu / 2 - found / mu) - np.exp(found) * norm.cdf(-mu / 2 - found / mu)
    assert 0.98e-5 < delta <= 1e-5


def test_calibration_meets_its_target_closely():
    noise = calibrate_noise(epsilon=0.5, **RUN)
    assert 0.497 < epsilon(noise_multiplier=noise, **RUN) <= 0.5


def test_extremes():
    assert epsilon(noise_multiplier=1, **RUN | {"steps": 0}) == 0
    assert epsilon(noise_multiplier=1e-3, **RUN) > 1e5
    assert 0 < epsilon(noise_multiplier=5, **RUN | {"delta": 1e-30}) < 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epsilon": 0}, "epsilon must be positive"),
        ({"delta": 0}, "delta must be positive"),
        ({"delta": 1}, "delta must be below 1"),
        ({"sampling_rate": 256}, "is a probability"),
        ({"steps": 0}, "steps must be at least 1"),
    ],
)
def test_bad_input(change, message):
    with refused(ValueError, message):
        calibrate_noise(**{"epsilon": 1} | RUN | change)


def test_a_missing_accountant_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    with refused(ModuleNotFoundError, r"funtensor\[privacy\]"):
        epsilon(noise_multiplier=1, **RUN)
