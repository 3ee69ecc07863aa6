"""Random nests of control flow, each of which runs either as plain Python or through `lax`."""

import random
from types import SimpleNamespace

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax

SIZE = 3


def _scan(f, carry, xs, reverse=False):
    ys = {}
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = f(carry, xs[i])
    return carry, fnp.stack([ys[i] for i in sorted(ys)])


def _while_loop(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


def _fori_loop(lower, upper, body, carry):
    for i in range(lower, upper):
        carry = body(i, carry)
    return carry


def _with_jvp(f):
    custom = ft.custom_jvp(f)
    custom.defjvp(lambda xs, tangents: ft.jvp(f, xs, (*tangents[:3], None)))
    return custom


def _with_vjp(f):
    custom = ft.custom_vjp(f)
    custom.defvjp(lambda *xs: (f(*xs), xs), lambda xs, g: ft.vjp(f, *xs)[1](g))
    return custom


PYTHON = SimpleNamespace(
    scan=_scan,
    while_loop=_while_loop,
    fori_loop=_fori_loop,
    cond=lambda pred, yes, no, x: yes(x) if pred else no(x),
    switch=lambda i, branches, x: branches[min(max(int(i), 0), len(branches) - 1)](x),
    case=lambda pairs, default, x: next((f for pred, f in pairs if pred), default)(x),
    maps=[lambda f, xs: fnp.stack([f(x) for x in xs])] * 3,
    wrappers=[lambda f: f] * 4,
)
LAX = SimpleNamespace(
    **{name: getattr(lax, name) for name in vars(PYTHON) if hasattr(lax, name)},
    maps=[lax.map, lambda f, xs: lax.map(f, xs, batch_size=2), lambda f, xs: ft.vmap(f)(xs)],
    wrappers=[ft.jit, ft.checkpoint, _with_jvp, _with_vjp],
)

# A block is (control, state, w, n) -> state. The state is a vector and a scalar, w is a vector
# that bodies close over, and n is a small integer.
LEAVES = [
    lambda c, v, s, w, n: (fnp.sin(v * w) + s, s),
    lambda c, v, s, w, n: (v, fnp.cos(s + v @ w)),
    lambda c, v, s, w, n: (v.at[n % SIZE].set(fnp.sin(s)), s * 0.5 + v[(n + 1) % SIZE]),
    lambda c, v, s, w, n: (v.at[1].add(fnp.tanh(s * w[n % SIZE])), v[1]),
    lambda c, v, s, w, n: (v[::-1], s + fnp.sum(fnp.sin(w))),
    lambda c, v, s, w, n: (w, fnp.tanh(v[0] * s)),
    lambda c, v, s, w, n: (v, fnp.float64(0.25)),
]


def _constructs(a, b, k):
    def scan(c, v, s, w, n):
        def step(state, x):
            new = a(c, state[0], state[1] + x, w, n)
            return new, [new[1], state[1], x, w[0]][k % 4]

        (u, s), ys = c.scan(step, (v, s), [v, w][k % 2], reverse=k % 3 == 0)
        return u + fnp.sin(ys), s

    def counted_while(c, v, s, w, n):
        def body(state):
            return state[0] + 1, *a(c, *state[1:], w, state[0])

        return c.while_loop(lambda state: state[0] < n, body, (0, v, s))[1:]

    def measured_while(c, v, s, w, n):
        def body(state):
            return state[0] + 0.6 + fnp.sin(state[2]) ** 2, *a(c, *state[1:], w, n)

        t, v, s = c.while_loop(lambda state: state[0] < 1.3, body, (fnp.sin(v[0]), v, s))
        return v, s + t

    def fori(c, v, s, w, n):
        return c.fori_loop(k % 2, [2, n, n][k % 3], lambda i, x: a(c, *x, w, i), (v, s))

    def branches(c, w, n):
        return [lambda x: a(c, *x, w, n), lambda x: b(c, *x, w, n), lambda x: x]

    def cond(c, v, s, w, n):
        first, *others = branches(c, w, n)
        return c.cond([v[0] > 0.1, n > 1, w[0] > 0][k % 3], first, others[k % 2], (v, s))

    def switch(c, v, s, w, n):
        return c.switch(n - k % 2, branches(c, w, n), (v, s))

    def case(c, v, s, w, n):
        first, second, last = branches(c, w, n)
        return c.case([(s > 0.3, first), (n < 2, second)], last, (v, s))

    def mapped(c, v, s, w, n):
        def one(x):
            u, t = a(c, v + x, x, w, n + (x > 0.1))
            return u[0] + t

        return c.maps[k % 3](one, fnp.sin(v + w)), s

    def wrapped(c, v, s, w, n):
        return c.wrappers[k % 4](lambda *xs: a(c, *xs))(v, s, w, fnp.asarray(n))

    def sequence(c, v, s, w, n):
        return b(c, *a(c, v, s, w, n), w, n)

    loops = [scan, counted_while, measured_while, fori, mapped]
    return [*loops, cond, switch, case, wrapped, wrapped, sequence]


def _block(rng, depth):
    if depth == 0:
        return rng.choice(LEAVES)
    inner = _block(rng, depth - 1), _block(rng, rng.randrange(depth))
    return rng.choice(_constructs(*inner, rng.randrange(12)))


def nest(seed, depth):
    """One function `(v, w, n) -> scalar`, in plain Python and with the library's constructs."""
    block = _block(random.Random(seed), depth)

    def under(control):
        def f(v, w, n):
            v, w = fnp.asarray(v), fnp.asarray(w)
            u, s = block(control, v, v[1] * w[2], w, fnp.asarray(n))
            return fnp.sum(fnp.sin(u) * v) + s * s

        return f

    return under(PYTHON), under(LAX)


def examples(seed, *shape):
    rng = np.random.default_rng(seed)
    return *rng.standard_normal((2, *shape, SIZE)), rng.integers(0, 4, shape)
