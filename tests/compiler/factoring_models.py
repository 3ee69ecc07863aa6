"""Small models of one example, built from parts, and the ways to reduce their gradients."""

from typing import NamedTuple
from unittest import mock

import numpy as np
from hypothesis import strategies as st

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.backends.python_loops import CONTROL_FLOW
from funtensor.backends.straight import NUMPY
from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import schedule
from funtensor.core.concrete import quiet
from funtensor.primitives import control

BATCH, WIDTH, VOCABULARY = 10, 32, 40
SQUARE = WIDTH, WIDTH


def scanned(step, x, xs=None, length=None):
    return lax.scan(lambda x, row: (fnp.tanh(step(x, row)), None), x, xs, length)[0]


def recurrent(w, x):
    return lax.scan(lambda h, row: (fnp.tanh(h @ w + row),) * 2, x[0], x)[1]


@ft.checkpoint
def checkpointed(w, x):
    return fnp.sin(x @ w)


def convolution(w, x, **options):
    layouts = "NWC", "WIO", "NWC"
    return lax.conv_general_dilated(x[None], w, (1,), "SAME", None, None, layouts, **options)[0]


# The shape of a weight, and what a layer does with it to x [T, WIDTH].
LAYERS = {
    "dense": (SQUARE, lambda w, x: x @ w),
    "transposed": (SQUARE, lambda w, x: x @ w.T),
    "scaled": (SQUARE, lambda w, x: x @ (w / 3 * fnp.linspace(1, 2, WIDTH, dtype=w.dtype))),
    "reshaped": ((WIDTH, 4, 8), lambda w, x: x @ w.reshape(SQUARE)),
    "flat": ((WIDTH * WIDTH,), lambda w, x: x @ w.reshape(SQUARE)),
    "unit axes": ((1, WIDTH, 1, WIDTH), lambda w, x: x @ w[0, :, 0]),
    "heads": ((4, WIDTH, 8), lambda w, x: fnp.einsum("td,hdk->thk", x, w).reshape(x.shape)),
    "twice": (SQUARE, lambda w, x: fnp.tanh(x @ w) @ w.T),
    "many times": (SQUARE, lambda w, x: sum(fnp.sin(k * x[0]) @ w for k in range(1, 6)) + x),
    "top rows": ((48, WIDTH), lambda w, x: x @ w[:WIDTH]),
    "inner rows": ((80, WIDTH), lambda w, x: x @ w[20:52]),
    "halves": ((64, WIDTH), lambda w, x: fnp.tanh(x @ w[:WIDTH]) @ w[WIDTH:]),
    "overlapping": ((64, WIDTH), lambda w, x: fnp.tanh(x @ w[:WIDTH]) @ w[16:48]),
    "whole and part": ((64, WIDTH), lambda w, x: fnp.tile(fnp.tanh(x @ w[:WIDTH]), 2) @ w),
    "columns": ((WIDTH, 64), lambda w, x: fnp.tanh(x @ w[:, :WIDTH]) * (x @ w[:, WIDTH:])),
    "indexed stack": ((2, *SQUARE), lambda w, x: fnp.tanh(x @ w[0]) @ w[1]),
    "positions": ((64, WIDTH), lambda w, x: x + w[: len(x)]),
    "gathered positions": ((64, WIDTH), lambda w, x: x + w[3 + fnp.arange(len(x))]),
    "gain": ((WIDTH,), lambda w, x: w * x / fnp.sqrt((x * x).mean(-1, keepdims=True) + 0.1)),
    "convolution": ((3, *SQUARE), convolution),
    "grouped": ((3, 16, WIDTH), lambda w, x: convolution(w, x, feature_group_count=2)),
    "recurrent": (SQUARE, recurrent),
    "scan const": (SQUARE, lambda w, x: scanned(lambda x, _: x @ w, x, length=2)),
    "scan const.T": (SQUARE, lambda w, x: scanned(lambda x, _: x @ w.T, x, length=2)),
    "scan stack": ((2, *SQUARE), lambda w, x: scanned(lambda x, w: x @ w, x, w)),
    "scan stack.T": ((2, *SQUARE), lambda w, x: scanned(lambda x, w: x @ w.T, x, w)),
    "scan of scan": ((2, *SQUARE), lambda w, x: scanned(lambda x, w: recurrent(w, x), x, w)),
    "checkpoint": (SQUARE, checkpointed),
    "two checkpoints": (SQUARE, lambda w, x: checkpointed(w, checkpointed(w, x))),
}
DECAYS = {
    "none": lambda loss, squares: loss,
    "added": lambda loss, squares: loss + 0.01 * squares(),
    "by example": lambda loss, squares: fnp.sqrt(1 + loss + 0.01 * squares()),
}


class Model(NamedTuple):
    layers: tuple[str, ...] = ("dense",)
    length: int = 2
    ends: str = "dense"  # or "embedding", or "tied"
    decay: str = "none"
    dtype: str = "float64"

    def arguments(self):
        rng = np.random.default_rng(0)

        def normal(*shape):
            return (rng.standard_normal(shape) * WIDTH**-0.5).astype(self.dtype)

        params = {
            "layers": [normal(*LAYERS[name][0]) for name in self.layers],
            "head": normal(VOCABULARY, WIDTH),
            "bias": normal(VOCABULARY),
        }
        if self.ends == "embedding":
            params["table"] = normal(VOCABULARY, WIDTH)
        xs = rng.choice([0, 3, -1, VOCABULARY - 1, -VOCABULARY], (BATCH, self.length))
        xs = normal(BATCH, self.length, WIDTH) * 5 if self.ends == "dense" else xs
        return params, xs, rng.integers(0, VOCABULARY, BATCH)

    def loss(self, params, x, y):
        x = x if self.ends == "dense" else params.get("table", params["head"])[x] * 5
        for name, w in zip(self.layers, params["layers"]):
            x = x + fnp.tanh(LAYERS[name][1](w, x))
        loss = -ft.nn.log_softmax(x @ params["head"].T + params["bias"])[:, y].mean()
        return DECAYS[self.decay](loss, lambda: sum((w * w).sum() for w in ft.tree.leaves(params)))

    def looped(self):
        """The oracle: a row for each example's gradient, found eagerly and one at a time."""
        params, *batch = self.arguments()
        return np.array([flat(ft.grad(self.loss)(params, *x)) for x in zip(*batch)], np.float64)


models = st.builds(
    Model,
    st.lists(st.sampled_from(sorted(LAYERS)), min_size=1, max_size=2).map(tuple),
    st.integers(1, 2),
    st.sampled_from(["dense", "embedding", "tied"]),
    st.sampled_from(sorted(DECAYS)),
    st.sampled_from(["float32", "float64"]),
)


def flat(tree):
    return fnp.concatenate([x.ravel() for x in ft.tree.leaves(tree)])


def largest_value(f, *args):
    """The most elements in any value that `jit(f)` computes, unless it has to mend a result."""

    def largest(program):
        return max(
            size
            for equation in program.equations
            for size in [x.size for x in equation.outputs]
            + [
                largest(p)
                for p in equation.programs()
                if p.equations and "direct" not in equation.params
            ]
        )

    return largest(simplified(ft.make_ir(f)(*args), for_kernels=False))


def planned_bytes(f, *args):
    memory = schedule(simplified(ft.make_ir(f)(*args), for_kernels=True)).memory
    return memory.shared_bytes + memory.tile_bytes


def mended(f, *args):
    """How many results `jit(f)` has to compute again for these arguments."""
    count, mend = [], CONTROL_FLOW[control.mend]

    def counting(lower, direct):
        run = mend(lower, direct)
        return lambda ok, *operands: count.append(not ok) or run(ok, *operands)

    program = simplified(ft.make_ir(f)(*args), for_kernels=False)
    with mock.patch.dict(CONTROL_FLOW, {control.mend: counting}):
        quiet().run(NUMPY(program), *map(np.asarray, ft.tree.leaves(args)))
    return sum(count)


# Each spelling is a function of (grad, params, xs, ys), and has an oracle over the looped rows.

CLIP = 2.0
MASK = np.arange(BATCH) % 3 != 1


def each(f):
    return ft.vmap(f, in_axes=(None, 0, 0))


def rows(grads):
    return [g.reshape(len(g), -1) for g in ft.tree.leaves(grads)]


def lengths(g):
    return np.linalg.norm(g, axis=1)


def clipped(g):
    return (g / np.maximum(lengths(g) / CLIP, 1)[:, None]).sum(0)


def direction(tree):
    return ft.tree.map(fnp.cos, tree)


def inside(squared, shrunk):
    def spelling(grad, *args):
        def one(*example):
            g = grad(*example)
            norm = fnp.sqrt(sum(map(squared, ft.tree.leaves(g))))
            return ft.tree.map(lambda x: shrunk(x, norm), g)

        return flat(ft.tree.map(lambda g: g.sum(0), each(one)(*args)))

    return spelling, clipped


def outside(squared, weighted):
    def spelling(grad, *args):
        grads = each(grad)(*args)
        norms = fnp.sqrt(sum(map(squared, ft.tree.leaves(grads))))
        return flat(ft.tree.map(lambda g: weighted(fnp.minimum(CLIP / norms, 1), g), grads))

    return spelling, clipped


def all_but_first(g):
    return tuple(range(1, g.ndim))


def axis_by_axis(g):
    return axis_by_axis(g.sum(-1)) if g.ndim > 1 else g


def concatenated(grad, *args):
    g = fnp.concatenate(rows(each(grad)(*args)), axis=1)
    return (g / fnp.maximum(fnp.linalg.norm(g, axis=1, keepdims=True) / CLIP, 1)).sum(0)


def split_again(grad, params, *batch):
    def one(*example):
        g = flat(grad(*example))
        g *= fnp.minimum(CLIP / fnp.linalg.norm(g), 1)
        leaves = ft.tree.leaves(params)
        parts = fnp.split(g, np.cumsum([w.size for w in leaves])[:-1].tolist())
        return [part.reshape(w.shape) for part, w in zip(parts, leaves)]

    return flat([g.mean(0) * BATCH for g in each(one)(params, *batch)])


def masked(grad, params, xs, ys):
    def spoilt(params, x, y, keep):
        return ft.tree.map(
            lambda g: g * fnp.where(keep, 1, fnp.nan).astype(g.dtype), grad(params, x, y)
        )

    if xs.dtype.kind == "f":
        grads = each(grad)(params, fnp.where(MASK[:, None, None], xs, fnp.nan), ys)
    else:
        grads = ft.vmap(spoilt, in_axes=(None, 0, 0, 0))(params, xs, ys, MASK)
    grads = [fnp.where(MASK[:, None], g, 0) for g in rows(grads)]
    factors = 1 / fnp.maximum(fnp.sqrt(sum((g**2).sum(1) for g in grads)) / CLIP, 1)
    return flat([factors @ g for g in grads])


def nested(grad, params, *batch):
    groups = [x.reshape(2, BATCH // 2, *x.shape[1:]) for x in batch]
    grads = each(each(grad))(params, *groups)
    squares = sum((g * g).sum(tuple(range(2, g.ndim))) for g in ft.tree.leaves(grads))
    factors = fnp.minimum(CLIP * lax.rsqrt(squares), 1)
    return flat(ft.tree.map(lambda g: fnp.tensordot(factors, g, 2), grads))


def in_a_scan(grad, params, *batch):
    step = SPELLINGS["concatenated"][0]
    groups = [fnp.stack([x, x[::-1]]) for x in batch]
    start = fnp.zeros_like(flat(params))
    return lax.scan(lambda s, xs: (s + step(grad, params, *xs) / 2, None), start, groups)[0]


def last_axis(grad, *args):
    grads = ft.tree.leaves(ft.vmap(grad, in_axes=(None, 0, 0), out_axes=-1)(*args))
    norms = fnp.sqrt(sum((g * g).sum(tuple(range(g.ndim - 1))) for g in grads))
    return flat([g @ fnp.minimum(CLIP / norms, 1) for g in grads])


def dots(grad, params, *batch):
    def one(*example):
        return sum(ft.tree.leaves(ft.tree.map(fnp.vdot, grad(*example), direction(params))))

    products = ft.tree.map(fnp.multiply, each(grad)(params, *batch), direction(params))
    return each(one)(params, *batch) + sum(g.sum(1) for g in rows(products))


def gram(grad, *args):
    g = fnp.concatenate(rows(each(grad)(*args)), axis=1)
    return g @ g.T


SPELLINGS = {
    "g * g, divided": inside(lambda g: (g * g).sum(), lambda g, n: g / fnp.maximum(n / CLIP, 1)),
    "vdot, multiplied": inside(lambda g: fnp.vdot(g, g), lambda g, n: fnp.minimum(CLIP / n, 1) * g),
    "norm, in two steps": inside(
        lambda g: fnp.linalg.norm(g) ** 2, lambda g, n: g * CLIP / fnp.maximum(n, CLIP)
    ),
    "where, as Optax": inside(
        lambda g: (abs(g) ** 2.0).sum(), lambda g, n: fnp.where(n < CLIP, g, g / n * CLIP)
    ),
    "g ** 2, tensordot": outside(
        lambda g: (g**2).sum(all_but_first(g)), lambda c, g: fnp.tensordot(c, g, 1)
    ),
    "axis by axis, einsum": outside(
        lambda g: axis_by_axis(fnp.square(g)), lambda c, g: fnp.einsum("b,b...->...", c, g)
    ),
    "concatenated": (concatenated, clipped),
    "split again": (split_again, clipped),
    "masked": (masked, lambda g: clipped(g[MASK])),
    "nested": (nested, clipped),
    "in a scan": (in_a_scan, clipped),
    "last axis": (last_axis, clipped),
    "gram": (gram, lambda g: g @ g.T),
    "dots": (dots, None),
}


def expected(model, spelling):
    g = model.looped()
    oracle = SPELLINGS[spelling][1]
    return oracle(g) if oracle else 2 * g @ np.asarray(flat(direction(model.arguments()[0])))
