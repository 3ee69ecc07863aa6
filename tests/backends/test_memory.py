"""Whose memory results are in: the pool, donation, and nothing left behind."""

import gc
import sys
import weakref

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.backends.cpu import pool
from funtensor.backends.cpu.native import Native
from funtensor.compiler.passes import simplified
from tests.helpers import noise, refused, same

LARGE = 123_457


def address(x):
    return np.asarray(x).ctypes.data


def test_a_large_result_comes_back_to_the_pool_only_with_its_last_view():
    f, x = ft.jit(lambda x, k: x + k), noise(LARGE)
    first = f(x, 1.0)
    place, view = address(first), np.asarray(first)[5:]
    del first
    second = f(x, 2.0)
    assert address(second) != place
    same(view, x[5:] + 1)
    del view
    assert address(f(x, 3.0)) == place


def test_the_pool_is_bounded(monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_BYTES", 2**20)
    arrays = [pool.allocate(ft.ArrayType((LARGE + 9000 * i,), np.uint8)) for i in range(40)]
    del arrays
    assert 0 < sum(len(block) for blocks in pool._idle.values() for block in blocks) <= 2**20


DONATED = {
    "reduced first": lambda x: fnp.cumsum(x / x.sum()),
    "elementwise": lambda x: x * 2 + 1,
    "update": lambda x: x.at[3].add(1),
}


@pytest.mark.parametrize("size", [100, LARGE])
@pytest.mark.parametrize("f", DONATED.values(), ids=DONATED)
def test_donation_reuses_the_memory(f, size):
    x = fnp.asarray(noise(size) + 5)
    expected, place = ft.jit(f)(x), address(x)
    result = ft.jit(f, donate_argnums=0)(x)
    same(result, expected)
    assert address(result) == place


def test_an_optimizer_update_takes_no_new_memory():
    def adam(p, m, v, g):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p - 0.01 * m / (fnp.sqrt(abs(v)) + 1e-8), m, v

    *state, g = map(fnp.asarray, noise(4, 301, 67))
    expected, places = ft.jit(adam)(*state, g), set(map(address, state))
    found = ft.jit(adam, donate_argnums=(0, 1, 2))(*state, g)
    same(found, expected)
    assert set(map(address, found)) == places


def test_donated_operands_that_swap_and_turn_are_read_before_they_are_written():
    def f(a, b):
        return b.T + 1, a[::-1] * a.sum(), a

    a, b = noise(2, 37, 37)
    same(ft.jit(f, donate_argnums=(0, 1))(fnp.asarray(a), fnp.asarray(b)), ft.jit(f)(a, b))


def test_a_call_that_raises_leaves_donated_operands_whole():
    f = ft.jit(lambda x, i: (y := fnp.cumsum(x / x.sum()), y[i]), donate_argnums=0)
    x = fnp.asarray(noise(LARGE))
    with refused(IndexError, "index"):
        f(x, LARGE)
    same(x, noise(LARGE))


def test_calls_leave_nothing_behind():
    @ft.jit
    def f(x, i):
        return x[i], lax.fori_loop(0, i, lambda _, y: y + 1, x)

    def calls(count):
        for _ in range(count):
            f(x, good)
        for _ in range(count // 200):
            f(x[::-1], good)
            with pytest.raises(IndexError):
                f(x, bad)
        gc.collect()
        return [sys.getrefcount(v) for v in (x, x._value, x.type, x.dtype, good._value)]

    x, good, bad = fnp.ones(7), fnp.asarray(2), fnp.asarray(9)
    before = calls(1000)
    blocks = sys.getallocatedblocks()
    assert calls(100_000) == before
    assert sys.getallocatedblocks() - blocks < 200


def test_machine_code_and_its_program_are_freed():
    program = ft.make_ir(lambda x: lax.map(fnp.sin, x)[x.argmax()])(noise(3))
    executable = Native(simplified(program, True), program.output_types)
    references = weakref.ref(executable.attempt.__self__[-1]), weakref.ref(program)
    del executable, program
    gc.collect()
    assert [reference() for reference in references] == [None, None]
