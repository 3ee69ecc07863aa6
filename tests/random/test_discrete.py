"""Flips, integers, categories, shuffles and choices."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import random
from tests.helpers import refused, same
from tests.random.fit import KEY, N, assert_counts, assert_fits

WEIGHTS = np.array([0.5, 0, 0.3, 0.199, 0.001, 0])
with np.errstate(divide="ignore"):
    LOGITS = np.log(WEIGHTS)


def tally(values, size):
    return np.bincount(np.asarray(values, np.int64).ravel(), minlength=size)


def test_flips():
    flips = random.bernoulli(KEY, np.array([0, 0.001, 0.7, 1]), (N, 4))
    assert not flips[:, 0].any() and flips[:, 3].all()
    assert_counts(tally(flips[:, 1], 2), [0.999, 0.001])
    assert_counts(tally(flips[:, 2], 2), [0.3, 0.7])
    finer = random.bernoulli(KEY, fnp.asarray(2**-9, "bfloat16"), (N,), mode="high")
    assert_counts(tally(finer, 2), [511, 1])
    assert_counts(tally(random.rademacher(KEY, (N,)) + 1, 3), [1, 0, 1])


RANGES = [("uint8", 0, 171), ("int8", -128, 128), ("int32", -5, 2), ("uint32", 0, 3 * 2**30)]
RANGES += [("int64", 7, 10), ("int64", -(2**63), 2**63), ("uint64", 1, 3 * 2**62)]


def test_randint_has_no_modulo_bias(run):
    draw = run(lambda key: [random.randint(key, (N,), a, b, dtype) for dtype, a, b in RANGES])
    for x, (dtype, low, high) in zip(draw(KEY), RANGES):
        assert x.dtype == dtype and low <= int(x.min()) and int(x.max()) < high
        if high - low <= 256:
            assert_counts(tally(x.astype(int) - low, high - low), np.ones(high - low))
        else:
            assert_fits(x, stats.uniform(float(low), float(high - low)))
            assert_counts(tally(x % 12, 12), np.ones(12))


def test_randint_with_arrays_as_bounds(run):
    draw = run(lambda key, low, high: random.randint(key, (500, 2), low, high, "int8"))
    x = draw(KEY, np.array([-128, 125]), np.array([-126, 128]))
    same((x.min(0), x.max(0)), ([-128, 125], [-127, 127]))
    with refused(ValueError, "but is 129"):
        draw(KEY, np.array([0, 0]), np.array([5, 129]))


def test_categories(run):
    def draw(key):
        columns = np.stack([LOGITS, LOGITS[::-1]], 1)
        return (
            *random.categorical(key, columns, axis=0, shape=(N // 2, 2)).T,
            random.choice(key, 6, (N,), p=7 * WEIGHTS),
            random.categorical(key, np.full(6, 1e30, np.float32), shape=(2000,)),
            random.choice(key, 6, (2000,)),
        )

    for x, wanted in zip(run(draw)(KEY), [WEIGHTS, WEIGHTS[::-1], WEIGHTS, [1] * 6, [1] * 6]):
        assert_counts(tally(x, 6), wanted)


def test_without_replacement():
    def draw(key):
        return (
            random.categorical(key, LOGITS[None], shape=(2, 1), replace=False)[:, 0],
            random.choice(key, 6, (2,), replace=False, p=WEIGHTS),
            random.choice(key, 6, (2,), replace=False),
        )

    found = ft.vmap(draw)(random.split(KEY, N // 2))
    for pairs, p in zip(found, [WEIGHTS, WEIGHTS, np.full(6, 1 / 6)]):
        assert_counts(
            tally(pairs @ np.array([6, 1]), 36), np.outer(p / (1 - p), p) * (1 - np.eye(6))
        )


def test_every_permutation_is_as_likely(run):
    def draw(key):
        mapped = ft.vmap(lambda key: random.permutation(key, 4))(random.split(key, 5000))
        columns = fnp.broadcast_to(fnp.arange(4)[:, None], (4, 5000))
        return mapped, random.permutation(key, columns, independent=True).T

    digits = 4 ** np.arange(4)
    possible = tally(np.array([*itertools.permutations(range(4))]) @ digits, 256)
    for orders in run(draw)(KEY):
        assert_counts(tally(orders @ digits, 256), possible)


def test_drawing_from_arrays():
    x = np.arange(12.0).reshape(3, 4)
    same(random.permutation(KEY, x, axis=1), x[:, np.asarray(random.permutation(KEY, 4))])
    same(random.choice(KEY, x, (2, 5), axis=1), x[:, np.asarray(random.choice(KEY, 4, (2, 5)))])
    assert random.choice(KEY, x).shape == (4,)
    assert random.choice(KEY, 0, (0,)).shape == random.permutation(KEY, 0).shape == (0,)


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (ValueError, "but is 1.5", lambda: ft.vmap(random.bernoulli, (None, 0))(KEY, 3 * WEIGHTS)),
        (ValueError, "mode", lambda: random.bernoulli(KEY, mode="fast")),
        (ValueError, "empty", lambda: random.randint(KEY, (), 3, 3)),
        (ValueError, "but is 257", lambda: random.randint(KEY, (), 0, 257, "uint8")),
        (TypeError, "integer", lambda: random.randint(KEY, (), 0, 2.5)),
        (ValueError, "-inf", lambda: random.categorical(KEY, np.full(3, -math.inf))),
        (ValueError, "nan", lambda: random.categorical(KEY, np.array([0, math.nan]))),
        (ValueError, "only 4", lambda: random.choice(KEY, 6, (5,), False, WEIGHTS)),
        (ValueError, "7 of 6", lambda: random.choice(KEY, 6, (7,), False)),
        (ValueError, "1 of 0", lambda: random.choice(KEY, 0)),
        (ValueError, "negative", lambda: random.choice(KEY, 6, p=WEIGHTS - 0.01)),
        (ValueError, "sum of p", lambda: random.choice(KEY, 6, p=0 * WEIGHTS)),
        (ft.ShapeError, "p must have", lambda: random.choice(KEY, 5, p=WEIGHTS)),
        (TypeError, "integer count", lambda: random.permutation(KEY, 2.0)),
    ],
)
def test_bad_arguments(kind, match, call):
    with refused(kind, match):
        call()


def test_multinomial_counts_add_up_and_have_binomial_margins():
    p = np.array([0.2, 0.5, 0.3, 0])
    counts = np.asarray(random.multinomial(KEY, 40, p, shape=(N, 4), dtype=int))
    assert (counts.sum(1) == 40).all() and not counts[:, 3].any()
    for column, chance in zip(counts.T[:3], p):
        assert_fits(column, stats.binom(40, chance))
