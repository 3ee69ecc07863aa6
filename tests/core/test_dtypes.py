"""Promotion, weak types and the default float."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import refused, same
from tests.ops.table import ANY


def operand(x):
    return fnp.ones(2, x) if isinstance(x, str) else x


@pytest.mark.parametrize(
    "a, b, result",
    [
        ("int64", "float32", "float32[2]"),
        ("int32", "float16", "float16[2]"),
        ("int8", "uint8", "int16[2]"),
        ("uint32", "int8", "int64[2]"),
        ("uint64", "int8", "~float64[2]"),
        ("bool", "uint8", "uint8[2]"),
        ("float16", "bfloat16", "float32[2]"),
        ("float64", "complex64", "complex128[2]"),
        ("bfloat16", "complex64", "complex64[2]"),
        ("int8", 1, "int8[2]"),
        ("bfloat16", 1.5, "bfloat16[2]"),
        ("float32", 1j, "complex64[2]"),
        ("int8", 1.5, "~float64[2]"),
        ("bool", 1, "~int64[2]"),
        ("float32", np.float64(1), "float64[2]"),
        (1, 2.0, "~float64[]"),
        (True, True, "bool[]"),
    ],
)
def test_promotion(a, b, result, run):
    both_ways = run(lambda a, b: (fnp.add(a, b), fnp.add(b, a)))
    assert [str(x.type) for x in both_ways(operand(a), operand(b))] == [result, result]


def test_promotion_does_not_depend_on_grouping():
    values = [fnp.ones((), dtype) for dtype in ANY] + [fnp.abs(x) for x in (1, 1.0, 1j)]
    for a, b, c in itertools.combinations(values, 3):
        assert ((a + b) + c).type is (a + (b + c)).type is ((a + c) + b).type, (a, b, c)


def test_results_of_weak_operands_stay_weak_and_asarray_is_strong(run):
    half = fnp.ones(2, np.float16)
    weak, strong = run(lambda x: (fnp.exp(x) * 2 * half, fnp.asarray(x) * half))(1.0)
    assert (weak.dtype, strong.dtype) == (np.float16, np.float64)


def test_weakness_is_part_of_the_key_of_jit():
    scaled = ft.jit(lambda x, k: x * k)
    x = fnp.ones(2, np.float32)
    factors = [(2.0, "f4"), (np.float64(2), "f8"), (fnp.sqrt(4.0), "f4"), (fnp.asarray(2.0), "f8")]
    for k, dtype in factors * 3:
        assert scaled(x, k).dtype == dtype


def test_a_gradient_has_the_type_of_its_argument(run):
    def f(a, b, c):
        return fnp.sum(a * b * c)

    given = 2.0, fnp.ones(2, np.float16), fnp.ones(2, np.float32)
    found = run(ft.grad(f, (0, 1, 2)))(*given)
    assert [str(x.type) for x in found] == ["~float64[]", "float16[2]", "float32[2]"]


def test_a_python_integer_that_does_not_fit_is_refused():
    with refused(OverflowError, "300 does not fit in int8"):
        fnp.ones(2, np.int8) + 300
    same(fnp.ones(1) * 10**30, [1e30])


def test_signed_zeros_among_literals_stay_apart(run):
    found = run(lambda x: [1 / (x * 0.0), 1 / (x * -0.0)])(fnp.ones(()))
    same(found, [np.inf, -np.inf])


def test_the_default_float_governs_only_what_names_no_dtype():
    with ft.default_float(np.float32):
        made = [fnp.zeros(1), fnp.sin(1.0), fnp.asarray([1.0]), fnp.arange(2) / 2]
        assert {x.dtype for x in [*made, ft.grad(fnp.sin)(1.0)]} == {np.dtype(np.float32)}
        assert fnp.asarray(1j).dtype == np.complex64
        assert fnp.sin(np.ones(1)).dtype == np.float64
    assert fnp.zeros(1).dtype == np.float64


def test_the_default_float_is_part_of_the_key_of_jit():
    ones = ft.jit(lambda n: fnp.ones(2) * n)
    for dtype in [np.float32, np.float64] * 3:
        with ft.default_float(dtype):
            assert ones(fnp.asarray(2)).dtype == dtype


def test_the_block_is_for_one_thread_and_the_setting_for_all():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(ft.get_default_float).result() == np.float64
        with ft.default_float(np.float32):
            assert pool.submit(ft.get_default_float).result() == np.float64
        ft.set_default_float("float32")
        try:
            assert pool.submit(ft.get_default_float).result() == np.float32
        finally:
            ft.set_default_float("float64")


def test_an_error_restores_the_default_float():
    with pytest.raises(KeyError), ft.default_float(np.float32):
        raise KeyError
    with refused(ValueError, "float32 or float64, not float16"):
        ft.set_default_float(np.float16)
    assert ft.get_default_float() == np.float64
