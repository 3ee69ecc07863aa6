"""Goodness of fit, with bins that get finer towards both tails."""

import numpy as np
from scipy import stats

from funtensor import random

KEY = random.key(2027)
N = 100_000
_TAIL = np.array([1e-4, 1e-3, 3e-3, 0.01, 0.03])
LEVELS = np.concatenate([_TAIL, np.arange(0.1, 0.95, 0.05), 1 - _TAIL[::-1]])


def assert_counts(counts, probabilities):
    """A chi-square test. What has no probability must never occur."""
    counts, probabilities = np.ravel(counts), np.ravel(probabilities)
    possible = probabilities > 0
    assert not counts[~possible].any()
    expected = probabilities[possible] / probabilities.sum() * counts.sum()
    assert stats.chisquare(counts[possible], expected).pvalue > 1e-4, (counts, expected.round())


def assert_fits(samples, distribution):
    samples = np.asarray(samples, np.float64).ravel()
    low, high = distribution.support()
    assert np.all((samples >= low) & (samples <= high) & np.isfinite(samples))
    edges = np.unique(distribution.ppf(LEVELS))
    counts = np.bincount(np.searchsorted(edges, samples), minlength=len(edges) + 1)
    assert_counts(counts, np.diff([0, *distribution.cdf(edges), 1]))
