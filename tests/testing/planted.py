"""Functions with a fault planted in them, each beside its right twin.

The derivative faults are given as plain formulas over an array library, so that the same ones can
be put to other libraries' checkers.
"""

from typing import NamedTuple

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp

X = np.array([[0.3, -1.2, 0.8], [1.7, 0.5, -0.6], [-0.4, 1.1, 2.2]])
Z = X + 1j * X.T[::-1]
SCALES = (1e-8, 1e-4, 1.0, 1e4, 1e8)


class Formula(NamedTuple):
    """`value(np, x)`, with `right` and `wrong` slopes. `held` hides a value from derivatives."""

    value: object
    right: object
    wrong: object
    x: np.ndarray = X


def _scaled(scale, factor, dtype):
    return Formula(
        lambda np, x: scale * np.sin(x),
        lambda np, x, held: scale * np.cos(x),
        lambda np, x, held: factor * scale * np.cos(x),
        X.astype(dtype),
    )


def _bent(scale):
    return _scaled(scale, 1, float)._replace(wrong=lambda np, x, held: scale * np.cos(held(x)))


def _narrow(width):
    return Formula(
        lambda np, x: np.tanh(x / width),
        lambda np, x, held: (1 - np.tanh(x / width) ** 2) / width,
        lambda np, x, held: 1.1 * (1 - np.tanh(x / width) ** 2) / width,
        X * width,
    )


def _offset(offset, dtype):
    return Formula(
        lambda np, x: x + offset,
        lambda np, x, held: 0 * x + 1,
        lambda np, x, held: 0 * x + 1.01,
        X.astype(dtype),
    )


def _relu(wrong):
    def right(np, x, held):
        return 1.0 * (x > 0) + 0 * x

    return Formula(
        lambda np, x: x * (x > 0),
        right,
        lambda np, x, held: right(np, x, held) + wrong * (x == 0),
        X * (X != 0.5),
    )


FORMULAS = {
    **{f"sign/{s:g}/{t}": _scaled(s, -1, t) for s in SCALES for t in ("float64", "float32")},
    **{f"factor 2/{s:g}/{t}": _scaled(s, 2, t) for s in SCALES for t in ("float64", "float32")},
    **{
        f"factor 1.001/{s:g}/{t}": _scaled(s, 1.001, t)
        for s in SCALES
        for t in ("float64", "float32")
    },
    **{f"second derivative/{s:g}": _bent(s) for s in SCALES},
    **{f"input scale/{s:g}": _narrow(s) for s in SCALES},
    **{f"offset/{s:g}/{t}": _offset(s, t) for s in (100.0, 1e6) for t in ("float64", "float32")},
    **{f"kink/{wrong}": _relu(wrong) for wrong in (-0.5, 2.0)},
    **{
        f"conjugate/{s:g}": Formula(
            lambda np, z, s=s: s * z * z,
            lambda np, z, held, s=s: 2 * s * z,
            lambda np, z, held, s=s: 2 * s * np.conj(z),
            Z,
        )
        for s in SCALES
    },
}


def with_slope(formula, slope):
    f = ft.custom_jvp(lambda x: formula.value(fnp, x))
    f.defjvp(
        lambda xs, ts: (f(*xs), (ts[0] * slope(fnp, xs[0], ft.stop_gradient)).astype(xs[0].dtype))
    )
    return f


def _running(scale, batch_axis=1, reverse=True, compiled=1.0):
    """A running sum down the columns, as a primitive."""
    op = ft.Primitive(
        "running",
        lambda x: x,
        lambda x: scale * np.cumsum(x, 0),
        jvp=lambda xs, ts: (op(*xs), op(*ts)),
        transpose=lambda ct, x: [scale * ft.lax.cumsum(ct, 0, reverse=reverse)],
        batch=lambda xs, mapped: scale * fnp.cumsum(xs[0], batch_axis),
        expand=lambda x: compiled * scale * fnp.cumsum(x, 0),
    )
    return op


def _power(scale, conjugated):
    f = ft.custom_vjp(lambda z: scale * (z * fnp.conj(z)).real)
    f.defvjp(
        lambda z: (f(z), z), lambda z, ct: (2 * scale * ct * (fnp.conj(z) if conjugated else z),)
    )
    return f


def twins():
    """By name: the right function, the wrong one, an argument, and the law that parts them."""
    found = {
        name: (with_slope(f, f.right), with_slope(f, f.wrong), f.x, "derivatives")
        for name, f in FORMULAS.items()
    }
    for s in (1e-8, 1.0, 1e8):
        found[f"batch axis/{s:g}"] = _running(s), _running(s, batch_axis=2), X, "vmap"
        found[f"transpose/{s:g}"] = _running(s), _running(s, reverse=False), X, "adjoint"
        found[f"expansion/{s:g}"] = _running(s), _running(s, compiled=1 + 1e-9), X, "jit"
        found[f"conjugate in a vjp/{s:g}"] = _power(s, True), _power(s, False), Z, "derivatives"
    return found
