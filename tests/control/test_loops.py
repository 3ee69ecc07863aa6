"""scan, while_loop, fori_loop and map: carries, bad input, and running outside jit."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import backends, lax
from tests.helpers import close, noise, refused, same

LOOPS = {
    "scan": lambda body, x: lax.scan(lambda c, _: (body(c), None), x, length=3)[0],
    "while_loop": lambda body, x: lax.while_loop(
        lambda c: c[0] < 3, lambda c: (c[0] + 1, body(c[1])), (0, x)
    )[1],
    "fori_loop": lambda body, x: lax.fori_loop(0, 3, lambda _, c: body(c), x),
}


@pytest.fixture(params=LOOPS)
def thrice(request):
    return LOOPS[request.param]


def test_a_weak_carry_takes_the_type_that_the_body_gives_it(thrice, run):
    def f(x):  # the type reaches `b` only after it has reached `a`
        return thrice(lambda c: (c[0] + x, c[0], c[2] + 0.5, 7), (0, 0, 1, np.int8(1)))

    a, b, c, d = run(f)(np.float32(2))
    same([a, b, c, d], [6, 4, 2.5, 7])
    assert [str(x.type) for x in (a, b, c, d)] == ["float32[]"] * 2 + ["~float64[]", "int8[]"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda c: {"a": c["a"][:2]}, r"\['a'\].*float32\[3\].*float32\[2\]"),
        (lambda c: {"a": c["a"].astype(float)}, r"\['a'\].*float32\[3\].*float64\[3\]"),
        (lambda c: {"b": c["a"]}, r"(?s)'a'.*'b'|'b'.*'a'"),
        (lambda c: {"a": (c["a"], 1)}, r"\{'a': \(\*, \*\)\}.*\{'a': \*\}"),
    ],
)
def test_a_carry_that_changes_is_refused(thrice, body, message):
    with refused(ft.ShapeError, message):
        thrice(body, {"a": np.ones(3, np.float32)})


def test_fori_loop_names_the_leaves_of_the_users_own_carry():
    with refused(ft.ShapeError, r"fori_loop must keep the type of its carry\['a'\],"):
        lax.fori_loop(0, 3, lambda i, c: {"a": c["a"][1:]}, {"a": np.ones(3)})


def test_bad_arguments_are_refused():
    with refused(ft.ShapeError, r"xs\[0\] is float64\[2\], xs\[1\] is float64\[3\]"):
        lax.scan(lambda c, x: (c, x), 0, (np.ones(2), np.ones(3)))
    with refused(ft.ShapeError, "length is None"):
        lax.scan(lambda c, x: (c, x), 0)
    with refused(TypeError, r"must return \(carry, y\)"):
        lax.scan(lambda c, x: c, 0, np.ones(2))
    with refused(TypeError, r"one boolean, not bool\[2\]"):
        lax.while_loop(lambda c: c < 1, lambda c: c + 1, np.ones(2))
    with refused(TypeError, "integer bounds"):
        lax.fori_loop(0, 2.0, lambda i, c: c, 0)


def test_loops_that_never_turn(run):
    def f(x, n):
        empty = lax.scan(lambda c, row: (c + row, c * row), x, fnp.zeros((0, 2)))
        return empty, lax.fori_loop(3, n, lambda i, c: c + 1, x), lax.map(fnp.sum, x[:0])

    x = noise(2)
    same(run(f)(x, 1), ((x, np.zeros((0, 2))), x, np.zeros(0)))


def test_scan_over_trees_in_either_direction(run):
    def f(xs, reverse):
        return lax.scan(lambda c, x: (c + x["a"], [c, None, x["b"]]), 0, xs, reverse=reverse)

    xs = {"a": np.array([1, 2, 4]), "b": noise(3, 2)}
    found = run(lambda xs: (f(xs, False), f(xs, True)))(xs)
    same(found, ((7, [[0, 1, 3], None, xs["b"]]), (7, [[6, 4, 0], None, xs["b"]])))


def test_the_counter_of_fori_loop_keeps_its_dtype(run):
    def f(stop):
        return lax.fori_loop(np.int8(-100), stop, lambda i, c: (i, c[1] + 1), (0, 0))

    last, count = run(f)(np.int8(127))
    assert (last.dtype, int(last), int(count)) == (np.int8, 126, 227)


def test_results_outside_jit_do_not_share_memory_with_numpy_arguments(thrice):
    x = np.ones(3)
    result = thrice(lambda c: c, x)
    x[:] = 5
    same(result, np.ones(3))


def test_a_fresh_closure_does_not_compile_again(thrice, monkeypatch):
    def f(w):
        return fnp.sum(thrice(lambda c: lax.cond(c[0] > 0, lambda: c * w, lambda: c), fnp.ones(2)))

    for way in (f, ft.grad(f), ft.vmap(f)):
        way(fnp.asarray([2.0, 3.0]))
    monkeypatch.setattr(backends, "_compile", None)
    w = fnp.asarray([3.0, 4.0])
    same([f(w), ft.grad(f)(w), ft.vmap(f)(w)], [91, [27, 48], [54, 128]])


def test_another_bound_does_not_compile_again(monkeypatch):
    lax.fori_loop(0, 3, lambda i, c: c + i, 0)
    monkeypatch.setattr(backends, "_compile", None)
    assert lax.fori_loop(1, 5, lambda i, c: c + i, 0) == 10


def test_with_jit_disabled_bodies_see_values(thrice):
    seen = []

    def body(c):
        seen.append(float(c))
        return lax.cond(c > 1, lambda: c * 3, lambda: c + 1)

    with ft.disable_jit():
        assert ft.jit(lambda x: thrice(body, x))(1.0) == 18
    assert seen == [1, 2, 6]


def test_with_jit_disabled_transforms_still_work():
    def f(x, n):
        return lax.fori_loop(0, n, lambda i, c: lax.cond(c > 1, lambda: c * x, lambda: c + x), x)

    args = np.array([0.4, 2.0]), np.array([3, 1])
    ways = [
        ft.vmap(ft.grad(f)),
        ft.vmap(ft.vmap(f, (0, None)), (None, 0)),
        ft.vmap(f, chunk_size=1),
    ]
    expected = [way(*args) for way in ways]
    with ft.disable_jit():
        close([way(*args) for way in ways], expected)


@pytest.mark.parametrize("size", [1, 3, 17, 70])
def test_examples_stop_at_their_own_times(size, run):
    def collatz(n):
        def step(c):
            return lax.cond(c[0] % 2 == 0, lambda: c[0] // 2, lambda: 3 * c[0] + 1), c[1] + 1

        return lax.while_loop(lambda c: c[0] != 1, step, (n, fnp.int16(0)))[1]

    def count(n):
        return 0 if n == 1 else 1 + count(3 * n + 1 if n % 2 else n // 2)

    starts = np.arange(1, size + 1)
    same(run(ft.vmap(collatz))(starts), [count(n) for n in starts.tolist()])


def test_a_loop_mapped_over_one_example_and_then_over_many(run):
    def f(x):
        return lax.while_loop(lambda x: x < 9, lambda x: 2 * x, x)

    same(run(ft.vmap(ft.vmap(f)))(np.array([[1], [5], [9]])), [[16], [10], [9]])
