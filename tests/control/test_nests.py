"""Each construct, nested in the others and under the transforms, against plain Python."""

import functools
import itertools

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.control.nests import examples, nest
from tests.helpers import close

ALONG = np.array([0.3, -0.7, 0.5]), np.array([0.9, 0.2, -0.4])
AXES = [axes for axes in itertools.product([0, None], repeat=3) if 0 in axes]


def looped(f, in_axes):
    def every(*args):
        size = next(len(x) for x, axis in zip(args, in_axes) if axis == 0)
        rows = [
            f(*[x[i] if axis == 0 else x for x, axis in zip(args, in_axes)]) for i in range(size)
        ]
        return ft.tree.map(lambda *xs: fnp.stack(xs), *rows)

    return every


def forward(f):
    return lambda v, w, n: ft.jvp(lambda v, w: f(v, w, n), (v, w), ALONG)[1]


def linearized(f):
    return lambda v, w, n: ft.linearize(lambda v, w: f(v, w, n), v, w)[1](*ALONG)


def reverse(f):
    return lambda *args: sum(g @ d for g, d in zip(ft.grad(f, (0, 1))(*args), ALONG))


def agree(found, expected):
    close(found, expected, rtol=1e-8, atol=1e-9)


def first_order(plain, f, seed, run):
    args = examples(seed)
    expected = ft.value_and_grad(plain, (0, 1))(*args)
    slope = forward(plain)(*args)
    ways = f, ft.value_and_grad(f, (0, 1)), forward(f), linearized(f), ft.grad(f, 1)
    found = run(lambda *args: [way(*args) for way in ways])(*args)
    agree(found, [expected[0], expected, slope, slope, expected[1][1]])


def second_order(plain, f, seed, run):
    args = examples(seed)
    outer, inner = [(reverse, reverse), (forward, reverse), (reverse, forward), (forward, forward)][
        seed % 4
    ]
    agree(run(outer(inner(f)))(*args), forward(forward(plain))(*args))


def batch(seed, *shape):
    in_axes = AXES[seed % len(AXES)]
    pairs = zip(examples(seed, *shape), examples(seed + 1, *shape[1:]), in_axes)
    return in_axes, [many if axis == 0 else one for many, one, axis in pairs]


def per_example(plain, f, seed, run):
    in_axes, args = batch(seed, [4, 1, 5][seed % 3])
    found = run(ft.vmap(ft.value_and_grad(f, (0, 1)), in_axes))(*args)
    agree(found, looped(ft.value_and_grad(plain, (0, 1)), in_axes)(*args))


def through_vmap(plain, f, seed, run):
    in_axes, args = batch(seed, 3)

    def gradient(every):
        return ft.value_and_grad(lambda *xs: fnp.sum(fnp.sin(every(*xs))), (0, 1))

    agree(run(gradient(ft.vmap(f, in_axes)))(*args), gradient(looped(plain, in_axes))(*args))


def vmap_twice(plain, f, seed, run):
    outer, args = batch(seed, 2, 3)
    inner = AXES[seed // 2 % len(AXES)]
    args = [x if b == 0 else x[:, 0] if a == 0 else x[0] for x, a, b in zip(args, outer, inner)]
    found = run(ft.vmap(ft.vmap(f, inner), outer))(*args)
    agree(found, looped(looped(plain, inner), outer)(*args))


def no_examples(plain, f, seed, run):
    in_axes, args = batch(seed, 0)
    found = run(ft.vmap(ft.value_and_grad(f), in_axes))(*args)
    agree(found, (np.zeros(0), np.zeros((0, 3))))


CHECKS = [first_order, second_order, per_example, through_vmap, vmap_twice, no_examples]
RUNS = [ft.jit, functools.partial(ft.jit, backend="numpy"), lambda f: f]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("check", CHECKS)
def test_a_nest_equals_plain_python(check, seed):
    seed += 100 * CHECKS.index(check)
    check(*nest(seed, depth=2), seed, RUNS[seed % 3])
