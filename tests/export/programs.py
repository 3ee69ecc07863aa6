"""Functions to export: random ones, and the one in the version 1 fixture."""

import numpy as np
from hypothesis import strategies as st

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax

MATRIX = np.arange(9.0).reshape(3, 3) / 9 - 0.4

# Each maps a float[3,3] to another.
PIECES = [
    fnp.tanh,
    ft.nn.softmax,
    lambda x: x @ MATRIX,
    lambda x: x.T * 0.5 - x[::-1],
    lambda x: x[fnp.argmax(x, 0)],
    lambda x: x.at[np.array([0, 0, -1])].add(x),
    lambda x: fnp.where(x > 0, x**2, -0.0),
    lambda x: fnp.cumsum(x, 1) / 3,
    lambda x: lax.stop_gradient(x) * fnp.cos(x),
    lambda x: fnp.concatenate([x[1:], fnp.sort(x[:1])]),
    lambda x: lax.dynamic_update_slice(x, x[:1, :2], (fnp.argmin(x[0]), 1)),
    lambda x: lax.conv(x[None, None], MATRIX[None, None, 1:, 1:], (1, 1), "SAME")[0, 0],
]


def _while(f):
    return lambda x: lax.while_loop(
        lambda s: s[0] < 1.5, lambda s: (s[0] + 1, f(s[1])), (fnp.sin(x[0, 0]), x)
    )[1]


def _compound(inner):
    forms = [
        lambda f, g: lambda x: f(g(x)),
        lambda f, g: lambda x: ft.jit(f)(x) + ft.checkpoint(g)(x),
        lambda f, g: lambda x: lax.cond(x.sum() > 0.1, f, g, x),
        lambda f, g: lambda x: lax.scan(lambda c, r: (f(c), g(c)[0] + r), x, x, reverse=True)[1],
        lambda f, g: lambda x: _while(f)(g(x)),
        lambda f, g: ft.grad(lambda x: (f(x) * x).sum()),
        lambda f, g: lambda x: ft.vmap(f)(fnp.stack([x, g(x)])).mean(0),
    ]
    return st.builds(lambda form, f, g: form(f, g), st.sampled_from(forms), inner, inner)


programs = _compound(st.recursive(st.sampled_from(PIECES), _compound, max_leaves=2))


def version_1(inputs, key):
    """What `version-1.ftp` holds, saved for a float64[3,3] `x`, an int64 `row` and a key."""
    x = inputs["x"]
    ft.debug.check(x[0, 0] < 100, "{:.1f} is too large", x[0, 0])
    for piece in PIECES:
        x = x + 0.25 * piece(x)
    x = lax.scan(lambda c, r: (lax.cond(r[0] > 0, fnp.sin, fnp.cos, c), c[0]), x, x)[1]
    x = ft.checkpoint(_while(fnp.tanh))(x)
    size = fnp.linalg.slogdet(x + 2 * fnp.eye(3))[1] + abs(fnp.fft.rfft(x)).sum()
    return [size, {"row": x[inputs["row"]], "none": None}], ft.random.uniform(key)
