"""What every layer and loss must do, given the value that a formula gives."""

import numpy as np

import funtensor as ft
from tests.helpers import close, noise


def near(found, wanted):
    close(found, wanted, rtol=1e-10, atol=1e-12)


def arrays(model):
    return [np.asarray(leaf) for leaf in ft.tree.leaves(model)]


def agrees(layer, inputs, wanted, **options):
    """The value is `wanted` for a batch and for one example, eagerly and under vmap and jit; and
    the compiled gradient, in the parameters and first input, is that of finite differences."""
    first, *rest = inputs
    near(layer(*inputs, **options), wanted)
    near(layer(*[x[0] for x in inputs], **options), wanted[0])
    moving = layer, first if first.dtype.kind == "f" else None

    def total(moving):
        layer, x = moving
        y = ft.vmap(lambda *xs: layer(*xs, **options))(first if x is None else x, *rest)
        return (y * noise(*y.shape)).sum(), y

    gradient, found = ft.jit(ft.grad(total, has_aux=True))(moving)
    near(found, wanted)
    way = ft.tree.map(lambda x: noise(2, *x.shape)[1], moving)
    ahead, behind = (
        total(ft.tree.map(lambda x, d, h=h: x + h * d, moving, way))[0] for h in (1e-6, -1e-6)
    )
    slope = sum((g * d).sum() for g, d in zip(arrays(gradient), arrays(way)))
    close(slope, (ahead - behind) / 2e-6, rtol=1e-6, atol=1e-7)
