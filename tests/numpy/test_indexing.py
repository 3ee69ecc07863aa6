"""Subscripts of every form, read and updated, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, noise, refused, same

SIZES = st.sampled_from([3, 2, 4, 1, 0])


@st.composite
def subscripts(draw):
    """A shape and a subscript, which now and then is not valid."""
    shape = tuple(draw(st.lists(SIZES, max_size=4)))
    picked = tuple(draw(st.lists(SIZES, max_size=2)))
    entries, axis = [], 0
    while draw(st.integers(0, 5)) and len(entries) < 6:
        kinds = ["array", "slice", "int", "mask", "list", "...", "new", "flag"]
        kind = draw(st.sampled_from(kinds if axis < len(shape) else kinds[-3:]))
        n = shape[axis] if axis < len(shape) else 0
        position = st.integers(-n, max(n - 1, 0))
        if kind == "array":
            own = picked[draw(st.integers(0, len(picked))) :]
            entry = draw(hnp.arrays(np.int16, own, elements=position, fill=st.nothing()))
        elif kind == "mask":
            entry = draw(hnp.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))]))
            axis += entry.ndim - 1
        elif kind == "...":
            if any(e is ... for e in entries):
                continue
            entries.append(...)
            axis = draw(st.integers(min(axis, len(shape)), len(shape)))
            continue
        else:
            options = {
                "slice": st.slices(n + 2),
                "int": position,
                "list": st.lists(position, max_size=2),
            }
            entry = draw((options | {"new": st.none(), "flag": st.booleans()})[kind])
        entries.append(entry)
        axis += kind not in ("new", "flag")
    return shape, tuple(entries)


def traced(function, index):
    """`function(x, index, ...)` under jit, with the integer arrays of the index traced."""
    arrays = {k: e for k, e in enumerate(index) if getattr(e, "dtype", None) == np.int16}

    def inner(x, arrays, *rest):
        return function(x, tuple(arrays.get(k, e) for k, e in enumerate(index)), *rest)

    return lambda x, _, *rest: ft.jit(inner, backend="numpy")(x, arrays, *rest)


def read(x, index):
    return x[index]


def updates(x, index, values):
    return x.at[index].set(values), x.at[index].add(values), x.at[index].set(7)


@settings(max_examples=16 * settings().max_examples)
@given(subscripts())
def test_subscripts_read_and_write_what_numpy_does(case):
    shape, index = case
    x = noise(*shape)
    try:
        part = x[index]
    except IndexError:
        for function in (read, traced(read, index)):
            with pytest.raises(IndexError):
                function(fnp.asarray(x), index)
        return
    values = noise(*part.shape) + 1
    replaced, added, sevens, counts = x.copy(), x.copy(), x.copy(), np.zeros(shape)
    replaced[index], sevens[index] = values, 7
    flat = np.arange(x.size).reshape(shape)[index]
    np.add.at(added.reshape(-1), flat, values)
    np.add.at(counts.reshape(-1), flat, 1)
    for way in (lambda f, _: f, traced):
        same(way(read, index)(fnp.asarray(x), index), part)
        close(way(updates, index)(fnp.asarray(x), index, values), (replaced, added, sevens))
    same(ft.grad(lambda x: x[index].sum())(x), counts)


@pytest.mark.parametrize(
    "bad", [np.int8(-4), np.uint8(255), np.uint64(2**64 - 1), np.int64(3)], ids=repr
)
def test_an_index_out_of_range_is_named(run, bad):
    x, index = fnp.zeros((2, 3)), np.array([0, bad], bad.dtype)
    for use in (lambda x, i: x[:, i], lambda x, i: x.at[0, i].add(1), lambda x, i: x.take(i, 1)):
        with refused(IndexError, f"index {bad} is out of bounds for axis 1 with size 3"):
            run(use)(x, index)


def test_modes(run):
    def uses(x, i):
        return [
            x.at[i].get(mode="clip"),
            x.at[i].get(mode="fill"),
            x.astype("int8").at[i].get(mode="fill"),
            x.at[i].get(mode="fill", fill_value=9, wrap_negative_indices=False),
            x.at[i].add(10, mode="drop"),
            x.at[i].add(10, mode="clip"),
            x.at[7].set(0, mode="drop"),
            x.at[-(2**70)].get(mode="clip"),
        ]

    expected = [[1, 3, 3], [np.nan, 3, np.nan], [-128, 3, -128], [9, 9, 9]]
    expected += [[1, 2, 13], [11, 2, 23], [1, 2, 3], 1]
    same(run(uses)(fnp.arange(1.0, 4), np.array([-4, -1, 3])), expected)


def test_the_upper_half_of_uint64_is_not_negative(run):
    index = np.array([2**64 - 1, 1], np.uint64)
    same(run(lambda x, i: x.at[i].get(mode="fill", fill_value=0))(fnp.arange(1, 4), index), [0, 2])


def test_a_traced_mask_updates_without_a_count(run):
    x, row = noise(3, 4, 2), noise(3, 1, 2)
    mask, expected = noise(4) > 0, x.copy()
    expected[:, mask] *= row
    expected[expected < 0] = 0

    def function(x, mask):
        x = x.at[:, mask].multiply(row)
        return x.at[x < 0].set(0)

    close(run(function)(fnp.asarray(x), mask), expected)


def test_each_kind_of_update_applies_every_repeat(run):
    def function(x, i):
        at = x.at[i]
        return at.subtract(1), at.divide(2), at.power(2), (x > 5).at[i].add(True)

    expected = [0, 3, 3], [0.5, 3, 2], [16, 3, 16], [True, False, True]
    same(run(function)(fnp.asarray([2, 3, 4]), np.array([0, 0, 2])), expected)


def test_static_subscripts_are_few_primitives():
    def names(function):
        return [e.primitive.name for e in ft.make_ir(function)(noise(3, 4)).equations]

    assert names(lambda x: x[...][:, :]) == []
    assert names(lambda x: x[1:, ::-2]) == ["slice"]
    assert names(lambda x: x[:, None]) == ["reshape"]
    assert names(lambda x: x.at[1:].set(x[:2])) == ["slice", "update_slice"]


@pytest.mark.parametrize(
    ("use", "kind", "message"),
    [
        (lambda x: x[0, 0, 0], IndexError, "3 indices are too many"),
        (lambda x: x[..., ...], IndexError, "only one"),
        (lambda x: x[1.0], IndexError, "not float"),
        (lambda x: x["a"], IndexError, "not str"),
        (lambda x: x[x], IndexError, "not float64"),
        (lambda x: x[[2**70]], IndexError, "64 bits"),
        (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "do not broadcast"),
        (lambda x: x[np.ones(3, bool)], IndexError, "mask of shape"),
        (lambda x: x[::0], ValueError, "zero"),
        (lambda x: x[0.5:], TypeError, "slice indices"),
        (lambda x: x[:0].at[0].get(mode="clip"), IndexError, "size 0"),
        (lambda x: x.at[0].get(mode="nearest"), ValueError, "mode must be"),
        (lambda x: x.at[[0]].get(fill_value=1), ValueError, "only used with"),
        (lambda x: x.at[0].set(np.ones(2)), ValueError, "cannot broadcast"),
        (lambda x: x.astype(int).at[0].set(0.5), TypeError, "do not fit"),
        (lambda x: x.astype("uint8").at[0].set(256), OverflowError, "256"),
        (
            lambda x: ft.jit(lambda x: x[x > 0])(x),
            ft.ConcretizationError,
            "depends on the contents",
        ),
        (
            lambda x: ft.jit(lambda x: x.at[x > 0].set(x[0]))(x),
            ft.ConcretizationError,
            "traced mask",
        ),
        (lambda x: ft.jit(lambda i: x[i:])(1), ft.ConcretizationError, "dynamic_slice"),
        (lambda x: fnp.put(x, 0, 1), ValueError, "inplace=False"),
    ],
)
def test_bad_subscripts(use, kind, message):
    with refused(kind, message):
        use(fnp.zeros((2, 3)))
