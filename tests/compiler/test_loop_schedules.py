"""How loops are run: which take their turns tile by tile, and which keep state in registers."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.backends.cpu.registers import register_state
from funtensor.compiler import tuning
from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import schedule
from funtensor.compiler.steps import Loop
from tests.helpers import close

RNG = np.random.default_rng(0)


def loops(f, *args):
    plan = schedule(simplified(ft.make_ir(f)(*args), for_kernels=True))
    return [step for step in plan.steps() if isinstance(step, Loop)]


def recurrent_loss(params, xs, mix=lambda h: h, reverse=False):
    def step(h, x):
        h = fnp.tanh(mix(h) @ params[0] + params[1] + x)
        return h, h

    return lax.scan(step, fnp.zeros(xs.shape[1:]), xs, reverse=reverse)[1].sum()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("burst_work", [10**6, 10**9])
def test_rows_that_never_meet_take_their_turns_apart(monkeypatch, reverse, burst_work):
    monkeypatch.setattr(tuning, "BURST_WORK", burst_work)
    width = 72 + (burst_work > 10**6)  # so that the two settings do not share compiled code
    params = RNG.normal(size=(width, width)) / 9, RNG.normal(size=width)
    args = params, RNG.normal(size=(23, 29, width))
    f = ft.grad(lambda *args: recurrent_loss(*args, reverse=reverse), argnums=(0, 1))
    assert [loop.burst > 1 for loop in loops(f, *args)] == [True, True]
    for found, wanted in zip(
        *(ft.tree.leaves(ft.jit(f, backend=b)(*args)) for b in (None, "numpy"))
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("mix", [lambda h: h[::-1], lambda h: h - h.mean(0)])
def test_rows_that_meet_go_in_step(mix):
    args = (np.eye(32), np.ones(32)), np.ones((9, 64, 32))
    assert [loop.burst for loop in loops(lambda *args: recurrent_loss(*args, mix), *args)] == [1]


def test_only_a_loop_of_scalar_code_keeps_its_state_in_registers():
    def f(x, xs):
        return lax.scan(lambda c, v: (c * v + 1, c), x, xs)

    (small,), (large,) = (loops(f, np.ones(n), np.ones(100)) for n in (3, 1000))
    assert 3 in [buffer.size for buffer in register_state(small)]
    assert register_state(large) == []


USES = {  # of two stacks [turn, row, column], and how many may then be laid out by tiles
    "a sum": (lambda a, b, x: (a * b).sum((0, 1)), 2),
    "a product": (lambda a, b, x: fnp.einsum("tbi,tbj->ij", a, b), 2),
    "a sum of one, and the other in order": (lambda a, b, x: (a.sum((0, 1)), b + 1), 1),
    "a sum with weights": (lambda a, b, x: (a * b * x).sum((0, 1)), 0),
    "a product with an operand": (lambda a, b, x: fnp.einsum("tbi,tbj->ij", a * b, x), 0),
    "a sum by position": (lambda a, b, x: (a * b * fnp.arange(23)[:, None, None]).sum((0, 1)), 0),
    "a sum of each row": (lambda a, b, x: (a * b).sum(0), 0),
    "a sum of some turns": (lambda a, b, x: (a * b)[1:].sum((0, 1)), 0),
    "a sum with one reversed": (lambda a, b, x: (a * b[::-1]).sum((0, 1)), 0),
    "a loop that mixes rows": (
        lambda a, b, x: lax.scan(lambda c, ab: (c[::-1] * ab[0] + ab[1], None), x[0], (a, b))[0],
        0,
    ),
}


@pytest.mark.parametrize(("use", "count"), USES.values(), ids=USES)
def test_stacks_are_laid_out_by_tiles_only_if_their_order_is_nothing(monkeypatch, use, count):
    monkeypatch.setattr(tuning, "CORES", 3)

    def f(w, xs):
        def step(h, x):
            h = fnp.tanh(h @ w + x)
            return h, (h * h, fnp.exp(h))

        return use(*lax.scan(step, xs[0], xs)[1], xs)

    args = RNG.normal(size=(72, 72)) / 9, RNG.normal(size=(23, 29, 72))
    plan = schedule(simplified(ft.make_ir(f)(*args), for_kernels=True))
    assert sum(buffer.by_tiles for buffer in plan.block.owned) == count
    close(ft.jit(f)(*args), ft.jit(f, backend="numpy")(*args), rtol=1e-9, atol=1e-9)
