"""PyTorch's side of the workloads where it can be the fastest peer: same data, same results."""

from types import SimpleNamespace

import torch
import torch.nn.functional as F
import workloads
from harness import WORKLOADS
from torch.utils import _pytree as pytree


def conv(x, w, strides, padding, dimension_numbers):
    y = F.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), padding=w.shape[0] // 2)
    return y.permute(0, 2, 3, 1)


def scan(step, state, xs):
    for x in xs:
        state, _ = step(state, x)
    return state, None


def tree_map(fn, *trees):
    """Dictionaries come back with sorted keys, so that leaves line up with the other peers'."""
    first = trees[0]
    if isinstance(first, dict):
        return {key: tree_map(fn, *(tree[key] for tree in trees)) for key in sorted(first)}
    if isinstance(first, (list, tuple)):
        return type(first)(tree_map(fn, *children) for children in zip(*trees))
    return fn(*trees)


def load(compiled):
    """torch.func behind JAX's names; `jit` is torch.compile, or nothing."""
    return SimpleNamespace(
        ft=SimpleNamespace(
            grad=torch.func.grad,
            value_and_grad=lambda f: lambda *args: torch.func.grad_and_value(f)(*args)[::-1],
            vmap=lambda f, in_axes=0: torch.func.vmap(f, in_dims=in_axes),
            jit=torch.compile if compiled else lambda f: f,
            block_until_ready=lambda tree: tree,
        ),
        np=SimpleNamespace(
            asarray=torch.as_tensor,
            **{name: getattr(torch, name) for name in SAME_NAMES},
            maximum=lambda x, floor: x.clamp(min=floor),
            split=lambda x, n, axis: x.chunk(n, axis),
            take_along_axis=lambda x, i, axis: x.gather(axis, i.long()),
            zeros=lambda shape, dtype: torch.zeros(shape, dtype=dtype),
        ),
        nn=SimpleNamespace(
            gelu=lambda x: F.gelu(x, approximate="tanh"),
            log_softmax=lambda x: x.log_softmax(-1),
            logsumexp=lambda x, axis: x.logsumexp(axis),
            sigmoid=torch.sigmoid,
            softmax=lambda x: x.softmax(-1),
        ),
        lax=SimpleNamespace(conv_general_dilated=conv, scan=scan),
        tree=SimpleNamespace(map=tree_map, leaves=pytree.tree_leaves),
    )


SAME_NAMES = ["concatenate", "einsum", "exp", "mean", "moveaxis", "sqrt", "sum", "tanh", "where"]
GROUPS = {"per-example", "train"}
OTHERS = {"gelu_grad", "softmax_loss_grad", "pair_forces", "mixture_grad"}
EAGER = {"eager_ops", "eager_grad", "eager_per_example"}


def supports(name, compiled):
    # An unrolled loop compiles for minutes.
    if compiled and (name in EAGER or name.endswith("lstm")):
        return False
    return name in OTHERS | EAGER or (name in vars(workloads) and WORKLOADS[name].group in GROUPS)
