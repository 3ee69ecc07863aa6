"""Arrays are values: nothing changes one, and nothing that it came from can."""

import copy
import operator
import pickle

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, noise, refused, same

BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le gt ge eq ne matmul"
REDUCTIONS = "sum prod mean var std max min any all argmax argmin"
OTHER_METHODS = "ravel flatten squeeze copy conj round trace diagonal transpose"


@pytest.mark.parametrize("name", BINARY.split())
def test_operators_take_numpy_and_python_on_either_side(name):
    apply, a, b = getattr(operator, name), np.array([7, 2, 3]), np.array([1, 2, 5])
    for other in (b, fnp.asarray(b), *[3, np.int64(3)] * (name != "matmul")):
        for found, expected in [
            (apply(fnp.asarray(a), other), apply(a, np.asarray(other))),
            (apply(other, fnp.asarray(a)), apply(np.asarray(other), a)),
        ]:
            assert isinstance(found, ft.Array)
            same(found, expected)


@pytest.mark.parametrize(
    "name",
    [
        "sum",
        "prod",
        "mean",
        "var",
        "std",
        "max",
        "min",
        "any",
        "all",
        "argmax",
        "argmin",
        "ravel",
        "flatten",
        "squeeze",
        "copy",
        "conj",
        "round",
        "trace",
        "diagonal",
        "transpose",
    ],
)
def test_methods_are_numpys(name):
    x = 3 * noise(3, 4)
    close(getattr(fnp.asarray(x), name)(), getattr(x, name)())


def test_attributes_and_conversions():
    x = fnp.asarray([[1.5, 2.5, 3.5]], np.float32)
    assert (x.shape, x.ndim, x.size, x.itemsize, x.nbytes, len(x)) == ((1, 3), 2, 3, 4, 12, 1)
    assert [row.tolist() for row in x] == [[1.5, 2.5, 3.5]]
    assert (float(x[0, 0]), int(x[0, 1]), complex(x[0, 2]), x.item(1)) == (1.5, 2, 3.5, 2.5)
    assert ("abc"[fnp.asarray(1)], f"{x[0, 0]:.2f}", 2.5 in x, 9 in x) == ("b", "1.50", True, False)
    assert repr(x) == "Array([[1.5, 2.5, 3.5]], dtype=float32)"
    assert (x == None, x != "text") == (False, True)  # noqa: E711
    assert ft.block_until_ready({"x": x})["x"] is x.block_until_ready()


def test_copies_and_pickles_keep_value_and_type():
    for x in (fnp.asarray(noise(2, 3)).T, fnp.sin(1.0), fnp.ones(2, "bfloat16")):
        for duplicate in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
            assert duplicate.type is x.type
            assert duplicate.tolist() == x.tolist()


def test_assignment_is_refused_and_augmented_assignment_rebinds():
    x = alias = fnp.zeros(2)
    with refused(TypeError, r"x\.at\[i\]\.set\(v\)"):
        x[0] = 1
    x += 1
    same([x, alias, alias.at[0].set(5), alias], [[1, 1], [0, 0], [5, 0], [0, 0]])


def test_numpy_sees_a_read_only_view_or_its_own_copy():
    x = fnp.arange(3.0) + 1
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0] = 9
    np.array(x)[0] = 9
    same(x, [1, 2, 3])


def test_asarray_shares_memory_only_when_asked():
    source = np.ones(3)
    assert not np.shares_memory(source, np.asarray(fnp.asarray(source)))
    assert np.shares_memory(source, np.asarray(fnp.asarray(source, copy=False)))


VIEWS = {
    "identity": lambda x: fnp.asarray(x),
    "reshape": lambda x: fnp.reshape(x, (3, 2)),
    "transpose": fnp.transpose,
    "broadcast": lambda x: fnp.broadcast_to(x, (2, 2, 3)),
    "same_dtype": lambda x: fnp.astype(x, np.float64),
    "real": fnp.real,
    "stop_gradient": ft.stop_gradient,
    "vmap": ft.vmap(lambda x: x),
    "vmap_shared": lambda x: ft.vmap(lambda x: x, None, None, axis_size=2)(x),
    "jvp": lambda x: ft.jvp(lambda x: x, (x,), (x,)),
    "vjp": lambda x: ft.vjp(lambda x: x, x)[1](x),
}


@pytest.mark.parametrize("name", VIEWS)
def test_no_result_follows_a_later_write_to_a_numpy_argument(name, run):
    function = run(VIEWS[name])
    for _ in range(3):
        source = np.ones((2, 3))
        results = ft.tree.leaves(function(source))
        source[...] = 7
        assert all(np.all(np.asarray(x) == 1) for x in results)


def test_residuals_and_captures_are_copies(run):
    source, captured = np.array([1.0, 2.0]), np.array([3.0, 4.0])
    function = run(lambda x: x * x * captured)
    pull, push = ft.vjp(function, source)[1], ft.linearize(function, source)[1]
    source[:] = captured[:] = 0
    same([pull(np.ones(2))[0], push(np.ones(2))], [[6, 16], [6, 16]])


def test_a_numpy_array_that_changes_during_a_trace_is_read_at_each_use(run):
    def f(x):
        scratch = np.zeros(2)
        for i in range(3):
            scratch[0] = i
            x = x + scratch
        return x

    same(run(f)(np.zeros(2)), [3, 0])


def test_numpy_arguments_are_left_as_they_were(run):
    source = np.arange(4.0)
    same(run(lambda x: fnp.asarray(x).at[1].set(9) * 2)(source), [0, 18, 4, 6])
    assert source.flags.writeable
    same(source, [0, 1, 2, 3])


def test_awkward_memory_is_read_correctly(run):
    values = np.arange(67.0)
    unaligned = np.frombuffer(b"." + values.tobytes(), offset=1)
    double = run(lambda x: fnp.multiply(x, 2))
    for x in (values, unaligned, values.astype(">f8"), np.repeat(values, 2)[::2]):
        same(double(x), 2 * values)
    same(double(np.broadcast_to(1.0, 67)), np.full(67, 2))


@pytest.mark.parametrize(
    "value, message",
    [
        ([1.0], "not list"),
        ("text", "not str"),
        (None, "not NoneType"),
        (np.array(["a"]), "booleans and numbers"),
        (np.ma.array([1.0]), "masked array"),
    ],
)
def test_what_is_not_an_array_is_refused(value, message):
    with refused(TypeError, message):
        fnp.sin(value)


def test_misuse_is_refused():
    with refused(TypeError, "0-d array has no length"):
        list(fnp.zeros(()))
    with pytest.raises(TypeError, match="unhashable"):
        hash(fnp.zeros(()))
    with pytest.raises(ValueError, match="ambiguous"):
        bool(fnp.zeros(2))
    with refused(ft.ShapeError, "negative"):
        fnp.zeros((2, -1))
    with refused(ft.ShapeError, "too big"):
        fnp.broadcast_to(1.0, (2**40, 2**40))
