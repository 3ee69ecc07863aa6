"""Functions made from a row: of some operands alone, and its gradient."""

import numpy as np

import funtensor as ft
from tests.ops.compare import widened
from tests.ops.inputs import generator
from tests.ops.table import COMPLEX, INEXACT, Arg


def main_dtype(row):
    return np.dtype(float) if np.dtype(float) in row.dtypes else row.dtypes[-1]


def moving(row, dtype):
    """The positions of the operands that are differentiated."""
    return [
        i
        for i, arg in enumerate(row.args)
        if isinstance(arg, Arg) and row.order and not arg.constant
        if np.dtype(dtype if arg.dtype is None else arg.dtype) in INEXACT
    ]


def restricted(function, values, positions):
    """A function of the operands at `positions` alone, which gives a list of the float results."""

    def partial(*chosen):
        replaced = dict(zip(positions, chosen))
        results = function(*[replaced.get(i, x) for i, x in enumerate(values)])
        return [x for x in ft.tree.leaves(results) if getattr(x, "dtype", type(x)) in INEXACT]

    return partial


def like(values, rng):
    """Random arrays of the same types, with elements of size 1 at most."""

    def one(x):
        real, imaginary = rng.uniform(-0.7, 0.7, (2, *x.shape))
        return np.array(real + 1j * imaginary if x.dtype in COMPLEX else real).astype(x.dtype)

    return [one(x) for x in values]


def flat(values):
    return np.concatenate([[], *[widened(np.asarray(x)).ravel() for x in values]])


def gradient(row, dtype):
    """The row's VJP as a function of its operands. The cotangents vary by element."""

    def cotangents(*values):
        positions = moving(row, dtype)
        function = restricted(row.ours, values, positions)
        results, pull = ft.vjp(function, *[values[i] for i in positions])
        return pull(like(results, generator(row, 0)))

    return cotangents
