"""When jit traces again, its static and donated arguments, and what it refuses."""

import copy
import dataclasses
import functools
import gc
import weakref
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import refused, same

Point = namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Tagged:
    value: object
    tag: object = dataclasses.field(default=None, metadata={"static": True})


@pytest.fixture(params=["numpy", "native"])
def jit(request):
    return functools.partial(ft.jit, backend=request.param)


def test_one_trace_for_each_signature(jit):
    traced = []

    @jit
    def f(x):
        traced.append(str(x.type))
        return x + 1

    for _ in range(3):
        for x in (np.ones(2), fnp.ones(2), np.ones(4)[::2], np.ones(3), np.ones(2, "f4"), 1.0, 2.0):
            same(f(x), np.add(x, 1))
    assert traced == ["float64[2]", "float64[3]", "float32[2]", "~float64[]"]


def test_captured_values_are_fixed_until_the_cache_is_cleared(jit):
    offset = np.array([1.0, 2.0])
    f = jit(lambda x: x + offset)
    same(f(0.0), [1, 2])
    offset[0] = 5
    same(f(0.0), [1, 2])
    f.clear_cache()
    same(f(0.0), [5, 2])


def describe(*args, **kwargs):
    """A result that shows the structure that the function saw, and the types of its leaves."""
    leaves, structure = ft.tree.flatten((args, kwargs))
    return Tagged(leaves, f"{structure} {[str(fnp.negative(x * 1).type) for x in leaves]}")


A, B = fnp.asarray([1.0, 2.0]), fnp.asarray([3.0, 4.0])
NEIGHBOURS = [
    A, B, A[:1], A[None], A[::-1], A.astype(np.float32), A.astype(np.int64),
    np.ones(2), np.ones(2, int),
    1.0, 1, True, np.float64(1), fnp.asarray(1.0), fnp.sqrt(1.0), None,
    (), [], {}, (A,), [A], [A, B], (A, B), (A, None), (None, A), ((A,), B), Point(A, B),
    {"a": A}, {"b": A}, {"a": None}, {"b": None}, {"a": A, "b": B}, {"b": A, "a": B},
    {1: A}, {True: A}, {1.0: A},
    OrderedDict(a=A, b=B), OrderedDict(b=A, a=B),
    Tagged(A), Tagged(A, 1), Tagged(A, 1.0), Tagged(A, "a"),
]  # fmt: skip


def test_a_repeated_call_is_not_mistaken_for_any_other(jit):
    """From its second call on, a signature takes a short way in that skips the usual key."""
    f = jit(describe)
    calls = [((x,), {}) for x in NEIGHBOURS]
    calls += [((), {}), ((A, B), {}), ((A,), {"k": B}), ((A,), {"j": B}), ((), {"k": A, "j": B})]
    expected = [describe(*args, **kwargs) for args, kwargs in calls]
    for usual_args, usual_kwargs in calls:
        for (args, kwargs), wanted in zip(calls, expected):
            f(*usual_args, **usual_kwargs)
            found = f(*args, **kwargs)
            assert found.tag == wanted.tag
            assert [x.tolist() for x in found.value] == [
                np.asarray(x).tolist() for x in wanted.value
            ]


def test_each_call_gets_fresh_containers_and_keeps_earlier_results(jit):
    f = jit(lambda x: {"list": [x + 1, None], 'q"\n': Point(x, 2), "t": Tagged(x, "tag")})
    results = [f(np.float64(k)) for k in range(4)]
    results.pop()["list"].clear()
    same(
        results,
        [{"list": [k + 1, None], 'q"\n': Point(k, 2), "t": Tagged(k, "tag")} for k in range(3)],
    )


@pytest.mark.parametrize(
    "static", [{"static_argnums": 1}, {"static_argnums": [1]}, {"static_argnames": "mode"}]
)
def test_a_static_argument_may_come_by_position_or_by_name(static, jit):
    f = jit(**static)(lambda x, mode="double": 2 * x if mode == "double" else -x)
    for _ in range(3):
        same(
            [f(3), f(3, "double"), f(3, "negate"), f(3, mode="negate"), f(mode="double", x=3)],
            [6, 6, -3, -3, 6],
        )


@pytest.mark.parametrize(
    "wrap", [lambda v: v, lambda v: (v,), lambda v: frozenset([v]), lambda v: Point(v, 0), Tagged]
)
def test_equal_static_values_of_different_types_are_told_apart(wrap):
    f = ft.jit(lambda setting: Tagged(None, repr(setting)), static_argnums=0)
    values = [1, 1.0, True, 1 + 0j, np.float32(1), 0.0, -0.0, np.float32(0.0), np.float32(-0.0)]
    for value in values * 2:
        for _ in range(3):
            assert f(wrap(value)).tag == repr(wrap(value))


def test_a_negative_static_position_counts_from_the_end_of_the_call():
    f = ft.jit(lambda *args: args[0] * len(args[-1]), static_argnums=-1)
    same([f(2, "abc"), f(2, 0, "ab")], [6, 4])


def test_a_static_nan_is_traced_once():
    traced = []
    f = ft.jit(lambda k: traced.append(k), static_argnums=0)
    for _ in range(3):
        f(float("nan"))
    assert len(traced) == 1


def test_methods_and_metadata():
    @dataclasses.dataclass
    class Model:
        weight: float

        @ft.jit
        def apply(self, x):
            """Scale."""
            return self.weight * x

    same([Model(2.0).apply(3.0), Model(4.0).apply(3.0)], [6, 12])
    assert (Model.apply.__name__, Model.apply.__doc__) == ("apply", "Scale.")


def test_a_dropped_function_releases_what_it_captured(jit):
    memory = np.ones(100)
    f = jit(functools.partial(fnp.add, fnp.asarray(memory, copy=False)))
    same([f(1.0)[0] for _ in range(3)], [2, 2, 2])
    watcher = weakref.ref(memory)
    del f, memory
    gc.collect()
    assert watcher() is None


@pytest.mark.parametrize("donated", [{"donate_argnums": 0}, {"donate_argnames": "state"}])
def test_a_donated_array_is_gone(donated, jit):
    step = jit(lambda state, k: {"x": state["x"][::-1] + k}, **donated)
    state, k = {"x": fnp.arange(67.0) + 0}, fnp.ones(67) + 0
    for _ in range(4):
        old, state = state, step(state, k)
        with refused(RuntimeError, "was donated"):
            old["x"] + 1
        with refused(RuntimeError, "was donated"):
            step(old, k)
    same([state["x"], k], [np.arange(67) + 4, np.ones(67)])


HOLDERS = {
    "copy": lambda x: functools.partial(fnp.positive, x.copy()),
    "shallow_copy": lambda x: functools.partial(fnp.positive, copy.copy(x)),
    "numpy_view": lambda x: functools.partial(lambda view: view, np.asarray(x)),
    "reshape": lambda x: functools.partial(fnp.ravel, x.reshape(1, -1)),
    "residual": lambda x: functools.partial(ft.linearize(lambda y: y * x, 1.0)[1], 1.0),
    "capture": lambda x: [f := ft.jit(lambda: x * 1), f()][0],
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_donation_spares_memory_that_something_else_holds(holder, jit):
    x = fnp.arange(67.0) + 0
    read = HOLDERS[holder](x)
    same(jit(lambda x: x + 1, donate_argnums=0)(x), np.arange(67) + 1)
    same(read(), np.arange(67))


def test_donation_spares_numpy_arrays_and_arguments_given_twice(jit):
    f = jit(lambda x, y: x + y[::-1], donate_argnums=0)
    source, x = np.arange(67.0), fnp.arange(67.0) + 0
    same([f(source, x), f(fnp.asarray(source, copy=False), x), f(x, x)], [np.full(67, 66)] * 3)
    same([source, x], [np.arange(67)] * 2)


def test_a_call_that_raises_leaves_donated_arguments_whole(jit):
    f = jit(lambda x, i: (x + 1).at[i].set(0), donate_argnums=0)
    x = fnp.arange(67.0) + 0
    with refused(IndexError, "67"):
        f(x, 67)
    same(x, np.arange(67))


def test_donation_is_harmless_under_other_transforms(jit):
    f, x = jit(fnp.square, donate_argnums=0), fnp.arange(2.0) + 1
    same([ft.vmap(ft.grad(f))(x), ft.jit(f)(x), x], [[2, 4], [1, 4], [1, 2]])


def pair(x, y):
    return x


BAD_CALLS = [
    (
        TypeError,
        r"args\[1\] is static.*hashable.*list",
        lambda: ft.jit(pair, static_argnums=1)(1, []),
    ),
    (
        TypeError,
        r"kwargs\['y'\] is static",
        lambda: ft.jit(pair, static_argnums=1)(1, y=np.ones(2)),
    ),
    (TypeError, "is static.*hashable", lambda: ft.jit(ft.jit(pair, static_argnums=1))(1, 2)),
    (TypeError, "static fields of a tree", lambda: ft.jit(pair)(Tagged(1, []), 1)),
    (TypeError, r"args\[1\]\['k'\] is a str.*static_argnums", lambda: ft.jit(pair)(1, {"k": "a"})),
    (TypeError, "result of <lambda> must be an array", lambda: ft.jit(lambda: "a")()),
    (OverflowError, "does not fit", lambda: ft.jit(pair)(2**70, 1)),
    (ValueError, "no static argument 2", lambda: ft.jit(pair, static_argnums=2)),
    (ValueError, "no donated argument 'z'", lambda: ft.jit(pair, donate_argnames="z")),
    (
        ValueError,
        "both static and donated",
        lambda: ft.jit(pair, static_argnums=0, donate_argnames="x"),
    ),
    (ValueError, "backend is one of", lambda: ft.jit(pair, backend="tpu")),
    (TypeError, "takes a function", lambda: ft.jit(None)),
]


@pytest.mark.parametrize("kind, message, call", BAD_CALLS)
def test_bad_calls(kind, message, call):
    with refused(kind, message):
        call()


def test_bad_arguments_are_refused_after_good_calls_too(jit):
    f = jit(pair, static_argnums=1)
    same([f(np.ones(1), (1,)) for _ in range(3)], [[1]] * 3)
    for setting in ([1], np.ones(2), (np.ones(2),), fnp.ones(2)):
        with refused(TypeError, "must be hashable"):
            f(np.ones(1), setting)
    with refused(TypeError, "booleans and numbers"):
        f(np.array(["a"]), (1,))
