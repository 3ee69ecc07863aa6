"""Printing, callbacks, checks and breakpoints: in order, under every transform."""

import sys

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import debug, lax
from tests.helpers import close, refused


@pytest.fixture
def log():
    """`log(tag, x)` adds to `log.seen` when the program runs."""

    def note(tag, x):
        debug.callback(lambda tag, x: note.seen.append((tag, x.tolist())), tag, x)

    note.seen = []
    return note


def test_effects_keep_their_order_through_loops_and_branches(run, log):
    def f(x):
        def step(total, x):
            log("turn", x)
            lax.cond(x > 1, lambda: log("large", x), lambda: None)
            return total + x, None

        log("first", x)
        total = lax.scan(step, 0, x)[0]
        lax.while_loop(lambda n: n < 5, lambda n: log("while", n) or n + 1, total)
        log("first", x)

    run(f)(np.array([1, 2]))
    turns = [("turn", 1), ("turn", 2), ("large", 2), ("while", 3), ("while", 4)]
    assert log.seen == [("first", [1, 2]), *turns, ("first", [1, 2])]


def test_vmap_calls_for_the_active_examples_only(run, log):
    def f(x):
        lax.cond(x > 0, lambda: log("positive", x), lambda: None)
        return lax.while_loop(lambda n: n < 2, lambda n: log("turn", n) or n + 1, x)

    run(ft.vmap(f))(np.array([0, 1, 5]))
    assert log.seen == [("positive", 1), ("positive", 5), ("turn", 0), ("turn", 1), ("turn", 1)]


@pytest.mark.parametrize("wrap", [lambda f: f, ft.checkpoint, ft.jit])
def test_derivatives_do_not_repeat_effects(run, log, wrap):
    def f(x):
        square = wrap(lambda x: log("square", x) or x * x)
        x = lax.scan(lambda x, _: (square(x), None), x, length=1)[0]
        return lax.while_loop(lambda x: x < 10, square, x)

    close(run(ft.grad(f))(2.0), 32.0)
    assert log.seen == [("square", 2.0), ("square", 4.0)]


def test_a_custom_rule_can_report_a_cotangent(run, log):
    spy = ft.custom_vjp(lambda x: x)
    spy.defvjp(lambda x: (x, None), lambda _, g: (log("cotangent", g) or g,))
    run(ft.grad(lambda x: 3 * spy(x)))(1.0)
    assert log.seen == [("cotangent", 3.0)]


def test_print_formats_when_it_runs(run, capsys):
    f = run(lambda x: debug.print("{} {x:.1f} {tree[a]}", "at", x=x, tree={"a": x + 1}))
    f(1.0), f(2.0)
    assert capsys.readouterr().out == "at 1.0 2.0\nat 2.0 3.0\n"
    with refused(ValueError, "no field for argument 0"):
        debug.print("already formatted", 1)
    with refused(ValueError, "no argument for field 'y'"):
        debug.print("{y}")
    with refused(ValueError, "has a field inside a format"):
        debug.print("{:{}}", fnp.asarray(1.0), 8)


def test_a_failed_check_names_the_first_bad_example_and_its_line(run):
    def root(x):
        debug.check(x >= 0, "{name} got {} ({:.2f})", x, x[0], name="{root}")
        return fnp.sqrt(x).sum()

    slopes = run(ft.vmap(ft.grad(root)))
    close(slopes(np.array([[4.0]])), [[0.25]])
    with refused(AssertionError, r"\{root\} got \[-2.\] \(-2.00\)\n.* in root"):
        slopes(np.array([[4.0], [-2.0], [-3.0]]))


def test_a_message_with_no_arguments_is_only_text():
    with refused(AssertionError, r"^\{0.real\} \{"):
        debug.check(False, "{0.real} {")
    with refused(TypeError, "boolean condition"):
        debug.check(fnp.ones(2), "numbers")


def test_a_breakpoint_sees_the_variables_of_each_turn(run, monkeypatch):
    seen = []

    def debugger():
        frame = sys._getframe(1)
        seen.append((frame.f_code.co_name, eval("label, int(state['sum'] + x)", frame.f_locals)))

    def step(state, x):
        label = "here"
        debug.breakpoint()
        return {"sum": state["sum"] + len(label)}, None

    monkeypatch.setattr(sys, "breakpointhook", debugger)
    run(lambda xs: lax.scan(step, {"sum": 0}, xs))(np.array([1, 2]))
    assert seen == [("step", ("here", 1)), ("step", ("here", 6))]


def test_a_check_shows_the_values_in_a_tree(run):
    def f(x):
        debug.check(x < 0, "{} {1[b]} {2.shape} {2[1]:.1f}", [x, "{s}"], {"b": x[0]}, x)

    with refused(AssertionError, r"^\[.*1\.,? 2\..*, '\{s\}'\] 1\.0 \(2,\) 2\.0\n"):
        run(f)(fnp.asarray([1.0, 2.0]))


def test_a_format_that_fits_no_array_fails_when_it_is_traced():
    with refused(ValueError, r"\{:.2f\} cannot format a float64\[2\]"):
        ft.make_ir(lambda x: debug.print("{:.2f}", x))(np.ones(2))
