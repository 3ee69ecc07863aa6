"""The dtype and the weakness of results, and values where dtypes meet."""

import itertools
import operator

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, same


def of(dtype):
    return fnp.ones(2, dtype)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: of("int64") + of("float32"), "float32"),
        (lambda: of("uint8") * of("int8"), "int16"),
        (lambda: of("float16") - of(fnp.bfloat16), "float32"),
        (lambda: of("float32") * 2.0, "float32"),
        (lambda: of("float32") * np.float64(2), "float64"),
        (lambda: np.ones(2) * of("float32"), "float64"),
        (lambda: of("float32") * 1j, "complex64"),
        (lambda: of("int8") * 2.0, "~float64"),
        (lambda: of("int32") / 2, "float32"),
        (lambda: of("int64") / 2, "float64"),
        (lambda: of(bool) + True, "bool"),
        (lambda: of(bool) + 1, "~int64"),
        (lambda: of(bool) ** of(bool), "int32"),
        (lambda: fnp.sin(1), "~float64"),
        (lambda: fnp.sqrt(2.0) * of("float16"), "float16"),
        (lambda: fnp.where(of(bool), 1, 0.5), "~float64"),
        (lambda: fnp.where(of(bool), of("float16"), -1e9), "float16"),
        (lambda: fnp.full(2, 1.0), "~float64"),
        (lambda: fnp.asarray(1.0), "float64"),
        (lambda: fnp.asarray([1, 2.5]), "float64"),
        (lambda: fnp.asarray([np.float32(1), 2.5]), "float32"),
        (lambda: fnp.asarray([of("int8"), [1, 2]]), "int8"),
        (lambda: fnp.asarray([]), "float64"),
        (lambda: fnp.float32(1), "float32"),
        (lambda: of("uint8").sum(), "uint64"),
        (lambda: of(bool).cumsum(), "int64"),
        (lambda: of("int32").mean(), "float32"),
        (lambda: of("complex64").var(), "float32"),
        (lambda: of("float32").at[0].set(np.float64(2)), "float32"),
        (lambda: fnp.arange(3), "int64"),
        (lambda: fnp.concatenate([of("int8"), of("float16")]), "float16"),
    ],
)
def test_result_types(make, expected):
    assert str(make().type).partition("[")[0] == expected


def test_the_default_float_reaches_everything_made_from_python_numbers():
    with ft.default_float("float32"):
        made = [fnp.asarray([1.0]), fnp.zeros(1), fnp.arange(1.0), fnp.linspace(0, 1), fnp.eye(2)]
        made += [fnp.arange(3) / 2, fnp.arange(3).mean(), ft.nn.one_hot(0, 2), fnp.hanning(3)]
        assert {x.dtype for x in made} == {np.dtype("float32")}
        assert fnp.asarray(np.ones(1)).dtype == np.float64


RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def test_integers_of_different_dtypes_compare_exactly(run):
    def compare(x, y):
        return [[relation(x, y), relation(y, x)] for relation in RELATIONS]

    signed, unsigned = np.array([[-1], [2**62 + 1]]), np.array([2**64 - 1, 2**62, 2**62 + 1], "u8")
    same(run(compare)(fnp.asarray(signed), unsigned), compare(signed, unsigned))
    small = np.array([0, 44, 255], np.uint8)
    for number in (300, -1, 44):  # under jit it is a weak array, and otherwise a Python int
        same(run(compare)(fnp.asarray(small), number), compare(small, number))


def test_powers_with_static_exponents(run):
    x = np.array([-np.inf, -2.5, -0.0, 0.0, 3.0, np.inf, np.nan])
    exponents = [0, 1, 2, 3, 4, 5, -1, -2, 0.5, 2.0, 2.5]
    with np.errstate(all="ignore"):
        close(run(lambda x: [x**n for n in exponents])(fnp.asarray(x)), [x**n for n in exponents])


def test_arange_has_numpys_values(run):
    calls = [
        (5,),
        (-3,),
        (7, -2, -3),
        (0.1, 1, 0.3),
        (1, 1.3, 0.1),
        (0, 1, 1e9),
        (2**62, 2**62 + 3),
    ]
    calls += [(*bounds, dtype) for bounds, dtype in itertools.product([(9, 0, -4)], ["u1", "f4"])]
    calls += [(2**64 - 3, 2**64 - 1, 1, "u8"), (0.5, 6, 1.7, "i4")]
    for ours, call in zip(run(lambda: [fnp.arange(*args) for args in calls])(), calls):
        assert (ours.dtype, ours.tolist()) == (np.arange(*call).dtype, np.arange(*call).tolist())


def test_halves_accumulate_in_float32(run):
    x = fnp.full(70_000, 2, "float16")
    same(run(lambda x: (x.mean(), x.var(), fnp.average(x, weights=x)))(x), (2, 0, 2))


def test_long_sums_by_id_do_not_drift(run):
    def sums(x, ids):
        return ft.ops.segment_sum(x, ids, 1), fnp.bincount(ids, x, length=1)

    found = run(sums)(np.full(300_000, 0.3, np.float32), np.zeros(300_000, np.int8))
    close(found, ([90_000], [90_000]), rtol=1e-6)


def test_narrow_integers_do_not_wrap_in_a_running_sum():
    same(fnp.cumsum(np.array([200, 200], np.uint8)), [200, 400])


def test_questions_about_dtypes():
    assert fnp.result_type(of("int8"), 1.0, fnp.float16) == fnp.float16 == np.dtype("f2")
    assert fnp.promote_types("int64", "float32") == np.float32
    assert fnp.can_cast(of("int8"), "int16") and not fnp.can_cast("int8", "uint64")
    assert fnp.isdtype(fnp.bfloat16, ("bool", "real floating")) and not fnp.isdtype(bool, "numeric")
    assert fnp.issubdtype(fnp.bfloat16, fnp.floating) and not fnp.issubdtype(int, fnp.inexact)
    assert (fnp.finfo(fnp.bfloat16).eps, fnp.finfo(of("c8")).bits) == (2**-7, 32)
    assert fnp.iinfo(of("int8")).min == -128
    assert fnp.iscomplexobj([1j]) and fnp.isrealobj(of(int))
    assert fnp.isscalar(of(int)[0]) and not fnp.isscalar(of(int))
