"""Reading or writing one element a turn must not cost as much as the array is long."""

import functools
import math

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import schedule
from funtensor.compiler.steps import ArrayCall, Group, Loop
from tests.helpers import close, noise

LENGTH = 100_003

LOOPS = {
    "scan": lambda body, c, x, n: lax.fori_loop(0, len(x), body, c),
    "while_loop": lambda body, c, x, n: lax.fori_loop(0, n, body, c),
}


def reads(x, i, y, s):
    return y, fnp.sin(s) + x[i]


def writes(x, i, y, s):
    return y.at[i].set(s), fnp.sin(s)


def recurs(x, i, y, s):
    return y.at[i].set(fnp.sin(y[i - 1]) * x[i] + s), s


def swaps(x, i, y, s):
    return y.at[i].set(y[i // 2]).at[i // 2].add(y[i] * s), s


def slides(x, i, y, s):
    pair = lax.dynamic_slice(y, [i // 2], [2])
    return lax.dynamic_update_slice(y, fnp.sin(pair) * s, [i // 3]), s


def branches(x, i, y, s):
    return lax.cond(x[i] > 0, lambda: recurs(x, i, y, s), lambda: (y, s))


def switches(x, i, y, s):
    ways = [lambda f=f: f(x, i, y, s) for f in (writes, reads, recurs)]
    return lax.switch((2 * x[i]).astype(int), ways)


def nests(x, i, y, s):
    return lax.fori_loop(0, 2, lambda k, c: recurs(x, i - k, *c), (y, s))


def recomputes(x, i, y, s):
    return y, ft.checkpoint(lambda x, s: fnp.sin(s * x[i]))(x, s)


BODIES = [reads, writes, recurs, swaps, slides, branches, switches, nests, recomputes]
TRANSFORMS = {
    "plain": lambda f: f,
    "grad": ft.grad,
    "vmap": ft.vmap,
    "vmap of grad": lambda f: ft.vmap(ft.grad(f)),
    "grad of vmap": lambda f: ft.grad(lambda x, n: ft.vmap(f)(x, n).sum()),
}


def function(loop, body):
    def f(x, n):
        y, s = loop(lambda i, c: body(x, i, *c), (2 * x, x[0]), x, n)
        return fnp.sum(y * y) + s

    return f


def sizes(steps, into_loops):
    """How many elements each step goes through."""
    for step in steps:
        for block in step.blocks() if into_loops or not isinstance(step, Loop) else ():
            yield from sizes(block.steps, into_loops)
        if isinstance(step, Group):
            yield from (math.prod(inner.extents) for inner in step.steps)
        if isinstance(step, ArrayCall):
            yield max(buffer.size for buffer in step.operands)


def loops(steps, depth=0):
    """Each loop, and how many are around it."""
    for step in steps:
        yield from [(step, depth)] * isinstance(step, Loop)
        for block in step.blocks():
            yield from loops(block.steps, depth + isinstance(step, Loop))


@pytest.mark.parametrize("body", BODIES)
def test_updates_in_place_give_the_values_of_a_python_loop(body):
    def plain(body, carry, x, n):
        return functools.reduce(lambda carry, i: body(i, carry), range(n), carry)

    xs, counts = noise(2, 17), np.array([17, 5])
    found = ft.jit(ft.vmap(ft.value_and_grad(function(LOOPS["while_loop"], body))))(xs, counts)
    with ft.disable_jit():
        rows = [*map(ft.value_and_grad(function(plain, body)), xs, counts)]
    close(found, tuple(map(np.stack, zip(*rows))), atol=1e-12)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("loop", LOOPS)
def test_no_turn_touches_the_whole_array(loop, body, transform):
    batch = (2,) * ("vmap" in transform)
    types = ft.ArrayType((*batch, LENGTH), float), ft.ArrayType(batch, int)
    program = ft.make_ir(TRANSFORMS[transform](function(LOOPS[loop], body)))(*types)
    found = list(loops(schedule(simplified(program, True)).block.steps))
    assert found
    for step, depth in found:
        steps = [inner for block in step.blocks() for inner in block.steps]
        # Going backwards, `while` saves and restores its state once for each segment of many turns.
        counts_turns = any(inner.test is not None for inner, _ in loops(steps))
        if not (loop == "while_loop" and "grad" in transform and counts_turns):
            assert max(sizes(steps, False)) < LENGTH // 2, depth
