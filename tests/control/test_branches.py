"""cond, switch and case."""

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from tests.helpers import refused, same


def test_weak_results_yield(run):
    def f(pred, x):
        return lax.cond(pred, lambda: (x, 1, 2), lambda: (0, 2.5, 3))

    for pred, expected in [(True, (4, 1, 2)), (False, (0, 2.5, 3))]:
        found = run(f)(pred, np.float32(4))
        same(found, expected)
        assert [str(x.type) for x in found] == ["float32[]", "~float64[]", "~int64[]"]


def test_a_result_is_strong_if_any_branch_is_even_when_the_predicate_is_known(run):
    found = run(lambda x: lax.cond(True, lambda: 1.0, lambda: x) * np.float32(2))(np.float64(3))
    assert found.dtype == np.float64


def test_switch_takes_the_nearest_branch(run):
    def f(i):
        return lax.switch(i, [lambda x: x, lambda x: 2 * x, lambda x: 3 * x], 1)

    indices = np.array([-5, 0, 1, 2, 9]), np.array([0, 2**64 - 1], np.uint64), np.array([True])
    for every in (ft.vmap(f), lambda indices: lax.map(f, indices)):
        same(run(lambda: [every(i) for i in indices])(), [[1, 1, 2, 3, 3], [1, 3], [2]])  # noqa: B023


def test_case_takes_the_first_that_holds(run):
    def f(x):
        return lax.case([(x > 2, lambda y: y + 1), (x > 0, lambda y: y + 2)], lambda y: y, 10)

    same(run(ft.vmap(f))(np.array([3, 1, 0])), [11, 12, 10])


def test_case_checks_its_predicates(run):
    f = run(lambda x: lax.case([(x > 2, lambda: 1), (x > 0, lambda: 2)], exclusive=True))
    assert f(1) == 2
    with refused(ValueError, "exclusive, but 2 predicates hold"):
        f(3)
    with refused(ValueError, "no predicate holds"):
        f(0)


def test_a_known_index_is_checked_only_in_the_branch_that_is_taken(run):
    x, i = fnp.ones(3), fnp.asarray(5)
    f = run(lambda pred: lax.cond(pred, lambda: x[i], lambda: 0.0))
    assert f(False) == 0
    with refused(IndexError, "index 5"):
        f(True)


def test_branches_that_disagree_are_refused():
    x = fnp.ones(3)
    with refused(ft.ShapeError, r"\['a'\]: false_fun gives float64\[2\], true_fun .* float64\[3\]"):
        lax.cond(True, lambda: {"a": x}, lambda: {"a": x[1:]})
    with refused(ft.ShapeError, r"\[1\]: branch 0 gives float64\[3\], branch 1 gives int8\[3\]"):
        lax.switch(0, [lambda: (0, x), lambda: (0, x.astype("int8"))])
    with refused(ft.ShapeError, r"(?s)false_fun.*\[\*\].*true_fun.*\(\*, \*\)"):
        lax.cond(True, lambda: (x, x), lambda: [x])


def test_bad_arguments_are_refused():
    with refused(TypeError, r"pred must be one boolean or number, not bool\[2\]"):
        lax.cond(np.ones(2, bool), int, int)
    with refused(TypeError, "index must be one integer"):
        lax.switch(0.5, [int])
    with refused(ValueError, "at least one branch"):
        lax.switch(0, [])
    with refused(TypeError, "takes a function, not int"):
        lax.cond(True, 1, 2)
