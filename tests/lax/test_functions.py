"""Where `lax` differs from NumPy: ordering, rounding, bits, shapes and reductions."""

import math

import mpmath
import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from tests.helpers import close, noise, refused, same


def test_ties_keep_their_order_and_nan_is_largest(run):
    x = np.array([1, np.nan, -0.0, 1, 0, -np.inf, np.nan])
    found = run(lambda x: (lax.sort_key_val(x, fnp.arange(7))[1], lax.top_k(x, 6)[1]))(x)
    same(found, ([5, 2, 4, 0, 3, 1, 6], [1, 6, 0, 3, 2, 4]))


def test_long_rows_sort_stably():
    distinct = noise(3, 3000)
    for x in (distinct, distinct.round(2), np.where(distinct > 2, np.nan, distinct)):
        order = lax.sort_key_val(x, lax.broadcasted_iota(int, x.shape, 1))[1]
        same(order, np.argsort(x, kind="stable"))


def test_rounding_and_integer_division():
    halves = np.array([-2.5, -0.5, 0.49999999999999994, 1.5, 2.0**52 + 1, np.inf])
    same(lax.round(halves), [-3, -1, 0, 2, 2.0**52 + 1, np.inf])
    same(lax.round(halves, lax.RoundingMethod.TO_NEAREST_EVEN), np.rint(halves))
    x, y = np.array([7, -7, 7, -128], np.int8), np.array([2, 2, -2, 3], np.int8)
    same((lax.div(x, y), lax.rem(x, y)), ([3, -3, -3, -42], [1, -1, 1, -2]))
    same((lax.div(1.0, 4), lax.integer_pow(2.0, -2), lax.clamp(0, 7, 3)), (0.25, 0.25, 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_inv_is_within_four_ulps_out_to_the_ends(run, dtype):
    info = np.finfo(dtype)
    gaps, sizes = np.geomspace(info.epsneg, 1, 150), np.geomspace(1e-30, 1, 30, endpoint=False)
    x = np.concatenate([1 - gaps[:-1], -sizes, np.linspace(-0.999, 0.999, 70)]).astype(dtype)
    with mpmath.workdps(40):
        wanted = np.array([float(mpmath.erfinv(float(v))) for v in x])
    assert (
        np.max(
            abs(np.asarray(run(lax.erf_inv)(x)) - wanted) / np.spacing(abs(wanted).astype(dtype))
        )
        <= 4
    )


def test_special_functions():
    found = [f(2) for f in (lax.erf, lax.erfc, lax.logistic, lax.digamma)]
    close(found, [math.erf(2), math.erfc(2), 1 / (1 + math.exp(-2)), 1 - np.euler_gamma])
    close(lax.lgamma(5), math.log(24))
    same(lax.complex(1, np.arange(2)), [1, 1 + 1j])


def test_bits():
    x = noise(2, 3).astype(np.float32)
    parts = lax.bitcast_convert_type(x, np.int8)
    same(parts, x.view(np.int8).reshape(2, 3, 4))
    same(lax.bitcast_convert_type(parts, np.float32), x)
    same(lax.bitcast_convert_type(x, np.int32), x.view(np.int32))
    same(lax.shift_right_arithmetic(np.array([128, 64], np.uint8), 2), [224, 16])


def test_shapes():
    x = noise(2, 3, 4)
    same(lax.broadcast_in_dim(x[0], (4, 5, 3), (2, 0)), np.repeat(x[0].T[:, None], 5, 1))
    same(lax.broadcast(x, (1,)), x[None])
    same(lax.reshape(x, (4, 6), (2, 0, 1)), x.transpose(2, 0, 1).reshape(4, 6))
    same(lax.collapse(x, 1), x.reshape(2, 12))
    same(lax.rev(x, [0, 2]), x[::-1, :, ::-1])
    same(lax.squeeze(lax.expand_dims(x, [0, 2]), [0]), x[:, None])
    same(lax.concatenate([x, x], 1), np.concatenate([x, x], 1))
    same(lax.iota(np.uint8, 3), [0, 1, 2])
    same(lax.select_n(np.array([2, 0, 1]), *x[0].T[:3]), x[0, [0, 1, 2], [2, 0, 1]])


def test_products_and_reductions_choose_their_dtype():
    x = np.full((2, 3), 100, np.int8)
    same(lax.dot(x, x[0], preferred_element_type=np.int32), [30000, 30000])
    close(lax.dot(noise(2, 3), noise(3, 4)), noise(2, 3) @ noise(3, 4))
    same(lax.reduce_sum(x, (1, 0)), np.int8(600 - 512))
    assert lax.argmax(x, 1, np.int16).dtype == np.int16
    flags = np.array([[True, True], [True, False]])
    found = [f(flags, [1]) for f in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]
    same(found, [[True, False], [True, True], [False, True]])


X = np.ones((2, 200))


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (ValueError, "k is 3", lambda: lax.top_k(X, 3, axis=0)),
        (ValueError, "num_keys", lambda: lax.sort([X], num_keys=2)),
        (ft.ShapeError, "shapes differ", lambda: lax.sort([X, X.T])),
        (IndexError, "index 2 is out of range", lambda: lax.select_n(2, X, X)),
        (TypeError, "booleans", lambda: lax.select(X, X, X)),
        (TypeError, "int8 cannot index", lambda: lax.argmin(X, 1, np.int8)),
        (ft.ShapeError, "does not fit", lambda: lax.dot(X, X)),
        (ft.ShapeError, "does not fit", lambda: lax.dot_general(X, X, (([0], [0]), ([0], [0])))),
        (ft.ShapeError, "last axis of 2", lambda: lax.bitcast_convert_type(X.astype("f4"), "f8")),
    ],
)
def test_bad_arguments(kind, match, call):
    with refused(kind, match):
        call()


@pytest.mark.parametrize("k", [1, 5, 64, 65])
def test_a_few_places_of_a_long_order_with_ties_and_nan(run, k):
    x = np.random.default_rng(k).integers(-9, 9, (3, 500)).astype(np.float32)
    x[1, [7, 300]] = np.nan
    (values, places), least = run(lambda x: (lax.top_k(x, k), fnp.argsort(x)[:, :k]))(x)
    largest = np.argsort(-np.nan_to_num(x, nan=99), kind="stable")[:, :k]
    np.testing.assert_array_equal(places, largest.astype(np.int32), strict=True)
    np.testing.assert_array_equal(values, np.take_along_axis(x, largest, 1))
    np.testing.assert_array_equal(least, np.argsort(x, kind="stable")[:, :k])
