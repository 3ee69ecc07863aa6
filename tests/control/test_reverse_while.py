"""Reverse mode through `while`, where it has to recompute from checkpoints."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import schedule
from funtensor.transforms import replay
from tests.helpers import close, noise


def turn(w, i, x):
    return x + 0.01 * fnp.sin(w * x[::-1] + i)


def by_while(x, w, n):
    return fnp.sum(lax.fori_loop(0, n, lambda i, x: turn(w, i, x), x) ** 2)


def by_hand(x, w, n):
    """The gradient, from every state kept."""
    states = [x]
    for i in range(n):
        states.append(states[-1] + 0.01 * np.sin(w * states[-1][::-1] + i))
    dx, dw = 2 * states[-1], np.zeros_like(w)
    for i in reversed(range(n)):
        inner = 0.01 * dx * np.cos(w * states[i][::-1] + i)
        dx, dw = dx + (inner * w)[::-1], dw + inner * states[i][::-1]
    return dx, dw


@pytest.fixture(params=[(2, 1), (3, 150), (5, 400)], ids=str)
def cramped(request, monkeypatch):
    """So few checkpoints and so short a segment that a few dozen turns use them up."""
    slots, segment = request.param
    for name in ("_FEWEST_SLOTS", "_MOST_SLOTS"):
        monkeypatch.setattr(replay, name, slots)
    monkeypatch.setattr(replay, "_SEGMENT_BYTES", segment)


def test_every_count_with_a_small_stack(cramped):
    x, w = noise(2, 3)
    gradient = ft.jit(ft.grad(by_while, (0, 1)))
    for n in [*range(30), 77, 200]:
        close(gradient(x, w, n), by_hand(x, w, n), rtol=1e-10)


def test_examples_with_their_own_counts_share_a_small_stack(cramped):
    (x, w), counts = noise(2, 3), np.array([0, 41, 7, 1])
    found = ft.jit(ft.vmap(ft.grad(by_while, (0, 1)), (None, None, 0)))(x, w, counts)
    close(found, tuple(map(np.stack, zip(*[by_hand(x, w, n) for n in counts]))), rtol=1e-10)


@pytest.mark.parametrize("cramped", [(3, 150)], indirect=True, ids=str)
def test_second_order_with_a_small_stack(cramped):
    x, w = noise(2, 2)
    expected = ft.jacfwd(ft.jacfwd(by_while))(x, w, 23)
    close(ft.jit(ft.jacrev(ft.grad(by_while)))(x, w, 23), expected, rtol=1e-10)


@pytest.mark.parametrize(("size", "count"), [(2, 12_000), (20_000, 100)])
def test_many_turns_and_large_states(size, count):
    x, w = noise(2, size)
    close(ft.jit(ft.grad(by_while, (0, 1)))(x, w, count), by_hand(x, w, count), 1e-7, 1e-10)


def test_memory_is_a_fixed_number_of_states():
    x = ft.ArrayType((100_000,), float)
    program = ft.make_ir(ft.grad(by_while))(x, x, 1)
    assert schedule(simplified(program, True)).memory.shared_bytes < 24 * x.nbytes
