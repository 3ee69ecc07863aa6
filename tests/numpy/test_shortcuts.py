"""Values that a tempting algebraic shortcut gets wrong. Each array fills a vector and a tail."""

import itertools

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, noise, same


def spread(values, dtype):
    return np.resize(np.array(values, dtype), 37)


def test_identities_that_floats_do_not_have(run):
    def identities(np, x):
        narrowed = [x - x.astype(dtype).astype("float64") for dtype in ("float32", "float16")]
        return x * 0, x - x, x / x, np.signbit(x + 0), x * (1 + 2**-52), x / 3, *narrowed

    x = spread([1 / 7, -0.0, np.inf, np.nan, -1000.1], "float64")
    with np.errstate(invalid="ignore"):
        same(run(lambda x: identities(fnp, x))(fnp.asarray(x)), identities(np, x))


def test_divisions_at_the_extremes(run):
    def divisions(np, pairs):
        return [f(a, b) for a, b in pairs for f in (np.floor_divide, np.remainder, np.fmod)]

    ends = [-(2**63), 1 - 2**63, -7, -1, 2, 2**62 + 1, 2**63 - 1]
    pairs = [
        tuple(np.array(list(itertools.product(ends, ends))).T),
        (spread([3, 1, -0.6], "float64"), spread([0.1, 0.2, 0.2], "float64")),
        (spread([-7e-30, 7e-30], "float32"), spread([3e-30, -3e-30], "float32")),
    ]
    with np.errstate(over="ignore"):
        same(run(lambda pairs: divisions(fnp, pairs))(pairs), divisions(np, pairs))


def test_reductions_of_large_and_extreme_values(run):
    def reductions(x, logits, scale, lowest, gaps):
        positions = [f(v) for v in (lowest, gaps) for f in (fnp.argmax, fnp.argmin)]
        return fnp.var(x), ft.nn.softmax(logits * scale), fnp.max(lowest), positions

    x, logits = np.resize(np.float32([30_001, 29_999]), 38), noise(37, dtype="float32")
    gaps = spread([0, 9, -9, np.nan], "float32")
    found = run(reductions)(x, logits, np.float32(7e14), spread([-128], "int8"), gaps)
    close(found, (1, logits == logits.max(), -128, [0, 0, 3, 3]), rtol=1e-6)


def test_indices_are_neither_signed_nor_cut_and_updates_read_the_old_values(run):
    def uses(x, byte, long):
        y = 2 * x
        return x[byte], x.at[long].get(mode="fill", fill_value=-1), y.at[1:].set(y[:-1])

    x = np.arange(256)
    found = run(uses)(fnp.asarray(x), np.uint8([128, 255]), np.array([2**32 + 3, 3]))
    same(found, ([128, 255], [-1, 3], [0, *(2 * x[:-1])]))
