"""Loops, branches, custom rules and named axes, each against the Python that it stands for."""

import functools

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from tests.ops import table
from tests.ops.table import LONG, WIDE_FLOATS, Arg, X

Row = functools.partial(table.Row, dtypes=WIDE_FLOATS, special=False)

# The rows below run these, but no traced program shows them: vmap removes the collectives, and
# the compiler makes `in_lanes` of the mapped "while/scalar".
TESTED_IN = dict.fromkeys(["all_gather", "in_lanes", "psum"], "tests/ops/test_ops.py")
TESTED_IN["transfer"] = "tests/cuda/test_devices.py"


def recur(np, state, x):
    state = np.sin(state + x) / 2
    return state, state * x


def python_scan(state, xs):
    ys = np.empty_like(xs)
    for i, x in enumerate(xs):
        state, ys[i] = recur(np, state, x)
    return state, ys


def python_while(test, body, state):
    while test(state):
        state = body(state)
    return state


def iterated(np, loop, x, count):
    def body(state):
        return state[0] + 1, np.sin(state[1] + x) / 2

    return loop(lambda state: state[0] < count, body, (0, x))[1]


def while_row(name, x, **options):
    ours = functools.partial(iterated, fnp, lax.while_loop)
    ref = functools.partial(iterated, np, python_while)
    return Row(name, x, Arg("", 0, 6, dtype=int), ours=ours, ref=ref, **options)


def wave(x, y):
    return fnp.sin(x) * y


def wave_with_vjp(x, y):
    custom = ft.custom_vjp(wave)
    custom.defvjp(
        lambda x, y: (wave(x, y), (x, y)),
        lambda kept, ct: (ct * fnp.cos(kept[0]) * kept[1], ct * fnp.sin(kept[0])),
    )
    return custom(x, y)


def wave_with_jvp(x, y):
    custom = ft.custom_jvp(wave)
    custom.defjvp(lambda xs, ts: (wave(*xs), ts[0] * fnp.cos(xs[0]) * xs[1] + wave(xs[0], ts[1])))
    return custom(x, y)


def over_rows(function):
    return ft.vmap(ft.jit(function), axis_name="rows")


WAVES = {
    "checkpoint": ft.checkpoint(wave),
    "custom_jvp": wave_with_jvp,
    "custom_vjp": wave_with_vjp,
}

ROWS = [
    Row(
        "scan",
        Arg("n"),
        Arg("m n"),
        ours=functools.partial(lax.scan, functools.partial(recur, fnp)),
        ref=python_scan,
    ),
    # Every second derivative of it compiles nested loops, which takes most of a minute in all.
    while_row("while", X, order=2 if LONG else 1),
    while_row("while/scalar", Arg(""), order=0),
    Row(
        "cond",
        Arg("", dtype=bool),
        X,
        X,
        ours=lambda p, x, y: lax.cond(p, wave, lambda x, y: x * x, x, y),
        ref=lambda p, x, y: np.sin(x) * y if p else x * x,
    ),
    *[Row(name, X, X, ours=f, ref=lambda x, y: np.sin(x) * y) for name, f in WAVES.items()],
    Row(
        "psum",
        Arg("M n"),
        ours=over_rows(lambda x: x * lax.psum(x, "rows")),
        ref=lambda x: x * x.sum(axis=0),
    ),
    Row(
        "all_gather",
        Arg("M n"),
        ours=over_rows(lambda x: x * lax.all_gather(x, "rows")),
        ref=lambda x: x[:, None] * x,
    ),
]
