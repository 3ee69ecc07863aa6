"""Work that is the same at every turn is done once, and is not kept for each turn."""

import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import schedule
from tests.helpers import refused

TURNS, W, X = 1000, ft.ArrayType((64, 64), float), ft.ArrayType((64,), float)

LOOPS = {
    "scan": lambda step, x, n: lax.fori_loop(0, TURNS, lambda i, x: step(x), x),
    "while": lambda step, x, n: lax.fori_loop(0, n, lambda i, x: step(x), x),
}


def names(program, in_loop=False):
    """The primitives that are inside a loop."""
    for equation in program.equations:
        yield from [equation.primitive.name] * in_loop
        for inner in equation.programs():
            yield from names(inner, in_loop or equation.primitive.name in ("scan", "while"))


@pytest.mark.parametrize("transform", [lambda f: f, ft.grad], ids=["plain", "grad"])
@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_invariant_work_is_hoisted(loop, transform):
    def f(w, x, n):
        return loop(lambda x: fnp.sin(fnp.exp(w) @ x), x, n).sum()

    inside = set(names(simplified(ft.make_ir(transform(f))(W, X, 1), False)))
    assert "sin" in inside and "exp" not in inside


def _step(w, x):
    return fnp.sin(fnp.exp(w) @ x)


STEPS = {
    "plain": _step,
    "jit": ft.jit(_step),
    "cond": lambda w, x: lax.cond(x[0] > 0, lambda: fnp.sin(w @ x), lambda: x),
    "inner scan": lambda w, x: lax.fori_loop(0, 2, lambda i, x: _step(w, x), x),
    "inner while": lambda w, x: lax.fori_loop(0, x.argmax(), lambda i, x: _step(w, x), x),
}


@pytest.mark.parametrize("in_axes", [None, (None, 0), (0, 0)], ids=str)
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_invariant_values_are_not_stacked(step, in_axes):
    def f(w, x):
        return LOOPS["scan"](lambda x: step(w, x), x, None).sum()

    def every(w, x):
        return ft.vmap(f, in_axes)(w, x).sum()

    types = [t if a is None else t.with_shape((2, *t.shape)) for t, a in zip((W, X), in_axes or ())]
    program = ft.make_ir(ft.grad(every))(*types) if in_axes else ft.make_ir(ft.grad(f))(W, X)
    assert schedule(simplified(program, True)).memory.shared_bytes < TURNS * W.nbytes / 2


def test_a_check_is_not_hoisted_out_of_a_loop_that_never_turns(run):
    f = run(lambda x, i, n: lax.fori_loop(0, n, lambda _, total: total + x[i], 0.0))
    assert f(fnp.ones(3), fnp.asarray(5), 0) == 0
    with refused(IndexError, "index 5"):
        f(fnp.ones(3), fnp.asarray(5), 1)
