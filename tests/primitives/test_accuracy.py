"""Compiled functions against mpmath: a short run of benchmarks/accuracy.py, and exact cases."""

import itertools

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from benchmarks import accuracy
from tests.helpers import same

DTYPES = pytest.mark.parametrize("dtype", accuracy.DTYPES)
BEYOND_FOUR = {"gamma", "digamma, x < 0", "polygamma(1, x), x > 0", "betaln"}  # docs/accuracy.md
BEYOND_FOUR |= {"i0", "i1", "i0e", "i1e"}


@DTYPES
def test_compiled_functions_are_within_four_ulps(dtype):
    cases = {name: case for name, case in accuracy.CASES.items() if name not in BEYOND_FOUR}
    operands = {name: accuracy.operands(case, dtype, 160) for name, case in cases.items()}
    found = ft.jit(lambda given: {k: cases[k].ours(*v) for k, v in given.items()})(operands)
    errors = {k: accuracy.worst(cases[k], v, [found[k]])[0] for k, v in operands.items()}
    assert {name: error for name, error in errors.items() if error[0] > 4} == {}


@DTYPES
def test_compiled_bessel_functions_are_within_six_ulps(dtype):
    for case in map(accuracy.CASES.get, ["i0", "i1", "i0e", "i1e"]):
        x = accuracy.operands(case, dtype, 160)
        assert accuracy.worst(case, x, [ft.jit(case.ours)(*x)])[0][0] <= 6


@DTYPES
def test_results_that_are_floats_come_out_exact(dtype):
    digits = np.finfo(dtype).nmant + 1
    pairs = [(x, n) for x in range(-40, 100) for n in range(digits) if abs(x) ** n < 2**digits]
    base, exponent = np.array(pairs, dtype).T
    whole = np.arange(1, 200, dtype=dtype)
    binades = np.arange(np.finfo(dtype).minexp - digits + 1, np.finfo(dtype).maxexp)
    twos, tens = np.ldexp(dtype(1), binades), np.array([10**n for n in range(11)], dtype)
    cases = [
        (fnp.power, (base, exponent), [x**n for x, n in pairs]),
        (fnp.power, (whole**2, np.full_like(whole, 0.5)), whole),
        (fnp.cbrt, (whole**3,), whole),
        (fnp.hypot, (3 * whole, 4 * whole), 5 * whole),
        (fnp.exp2, (binades.astype(dtype),), twos),
        (fnp.log2, (twos,), binades),
        (fnp.log10, (tens,), np.arange(11)),
    ]
    functions, operands, expected = zip(*cases)
    same(ft.jit(lambda given: tuple(f(*v) for f, v in zip(functions, given)))(operands), expected)


@DTYPES
def test_every_pair_of_special_values(dtype):
    sizes = [0, np.finfo(dtype).smallest_subnormal, 0.5, 1, 2, 3, np.finfo(dtype).max, np.inf]
    values = [np.nan, *sizes, *[-float(size) for size in sizes]]
    x, y = np.array(list(itertools.product(values, values)), dtype).T
    names = "power", "arctan2", "hypot", "logaddexp"
    for name, found in zip(
        names, ft.jit(lambda x, y: [getattr(fnp, k)(x, y) for k in names])(x, y)
    ):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x, y)
        np.testing.assert_allclose(found, expected, 8 * np.finfo(dtype).eps, err_msg=name)
        same(np.signbit(found)[expected == 0], np.signbit(expected)[expected == 0])


def test_a_result_does_not_depend_on_its_neighbours():
    x = np.random.default_rng(0).uniform(0.1, 0.9, 256).astype(np.float32)
    mixed = np.where(np.arange(256) % 2, np.float32([1e30, -3e-42]).repeat(128), x)
    rare = fnp.sin, fnp.tan, fnp.log, fnp.log1p, ft.scipy.special.digamma, ft.scipy.special.ndtri
    every = ft.jit(lambda x: [f(x) for f in rare])
    same(np.array(every(mixed))[:, ::2], np.array(every(x))[:, ::2])


def test_compiled_gamma_and_betaln_in_float32():
    for case in map(accuracy.CASES.get, ["gamma", "betaln"]):
        x = accuracy.operands(case, np.float32, 160)
        assert accuracy.worst(case, x, [ft.jit(case.ours)(*x)])[0][0] <= 1


def test_eager_float64_where_the_libraries_slip():
    hard = [563416747700.2246, -6381956970095103 * 2.0**797, 2 * 563416747700.2246]
    points = dict.fromkeys(["sin", "cos", "tan"], hard) | {
        "erfc": [20.1, 26.9],
        "erfcx": [-20.1, -26.6],
        "ndtr": [-30.1, -38.2],
        "log_ndtr": [30.1, 38.2],
        "gammaln, x > 0": [1 + 2e-16, 1 - 1e-9, 2 + 1e-12],
    }
    for name, values in points.items():
        case, x = accuracy.CASES[name], np.array(values)
        errors = accuracy.worst(case, [x], [case.ours(x), fnp.stack([*map(case.ours, values)])])
        assert max(errors)[0] <= 4, name
