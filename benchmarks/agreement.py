"""Show that layers and losses give PyTorch's values and gradients.

Each case runs in float64 under jit. Gradients are taken in every input and parameter, along one
random cotangent. An error is relative to the largest element of the array that it is in.
`optimizer_agreement.py` does the like for optimizers.
"""

import argparse
import functools

import numpy as np
import torch
import torch.nn.functional as F

import funtensor as ft
from funtensor import nn
from funtensor.nn import losses

TOLERANCE = 1e-9
KEY, RNG = ft.random.key(0), np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def error_of(ours, theirs, *inputs):
    """The largest errors in the values and in the gradients.

    `ours` is a function, or a module whose parameters are drawn again and differentiated. `theirs`
    then takes the same module first, with tensors as its leaves.
    """
    if isinstance(ours, nn.Module):
        inputs = ft.tree.map(lambda x: normal(*x.shape) / 2, ours), *inputs
        ours = call
    leaves, structure = ft.tree.flatten(inputs)
    moving = [i for i, x in enumerate(leaves) if x.dtype.kind == "f"]
    tensors = [torch.tensor(x, requires_grad=i in moving) for i, x in enumerate(leaves)]
    wanted = ft.tree.leaves(theirs(*structure.unflatten(tensors)))
    cotangents = [normal(*y.shape) for y in wanted]
    total = sum((y * torch.tensor(c)).sum() for y, c in zip(wanted, cotangents))
    slopes = torch.autograd.grad(total, [tensors[i] for i in moving], materialize_grads=True)

    def weighted(floats):
        replaced = dict(zip(moving, floats))
        arguments = structure.unflatten(replaced.get(i, x) for i, x in enumerate(leaves))
        results = ft.tree.leaves(ours(*arguments))
        return sum((y * c).sum() for y, c in zip(results, cotangents, strict=True)), results

    gradients, results = ft.jit(ft.grad(weighted, has_aux=True))([leaves[i] for i in moving])
    return largest_error(results, wanted), largest_error(gradients, slopes)


def largest_error(found, wanted):
    pairs = [(np.asarray(x), y.detach().numpy()) for x, y in zip(found, wanted, strict=True)]
    if any(x.shape != y.shape for x, y in pairs):
        return np.inf
    return np.max([abs(x - y).max() / max(abs(y).max(), 1e-3) for x, y in pairs])


def call(module, *inputs):
    return module(*inputs)


class With(nn.Module):
    """A layer, and a way of calling it."""

    layer: nn.Module
    function: object = nn.static()

    def __call__(self, *inputs):
        return self.function(self.layer, *inputs)


def channels_last(function):
    """A function of PyTorch's on `(layer, x)`, for inputs and results with channels last."""
    return lambda m, x: ft.tree.map(lambda y: y.movedim(1, -1), function(m, x.movedim(-1, 1)))


def plain(function, *args, **options):
    """The same for one that has no parameters."""
    return channels_last(lambda _, x: function(x, *args, **options))


def convolutions(rank):
    x, size, stride = normal(2, *(7, 6, 5)[:rank], 4), (3, 2, 3)[:rank], (2, 1, 3)[:rank]
    conv, back = (getattr(F, f"{name}{rank}d") for name in ("conv", "conv_transpose"))

    def forward(m, x):
        return conv(x, m.weight.movedim((-1, -2), (0, 1)), m.bias, stride, 1, 2, 2)

    def transposed(m, x):
        kernel = torch.cat(m.weight.movedim((-2, -1), (0, 1)).chunk(2, 1))
        return back(x, kernel, m.bias, stride, 1, 1, 2, 2)

    yield "Conv", nn.Conv(4, 6, size, stride, 1, 2, 2, key=KEY), channels_last(forward), x
    layer = nn.ConvTranspose(4, 6, size, stride, 1, 1, 2, dilation=2, key=KEY)
    yield "ConvTranspose", layer, channels_last(transposed), x
    for mode in ("constant", "reflect", "replicate", "circular"):
        yield f"Pad {mode}", nn.Pad([(2, 1)] * rank, mode), plain(F.pad, (2, 1) * rank, mode), x


def pools(rank):
    x, size, lengths = normal(2, *(7, 6, 5)[:rank], 4), (3, 2, 3)[:rank], (3, 4, 2)[:rank]

    def theirs(name, *args, **options):
        return plain(getattr(F, f"{name}{rank}d"), *args, **options)

    for ceil in (False, True):
        options, label = {"ceil_mode": ceil}, " ceil" * ceil
        ours = nn.MaxPool(size, 2, 1, 2, return_indices=True, **options)
        yield "MaxPool" + label, ours, theirs("max_pool", size, 2, 1, 2, ceil, True), x
        for count in (False, True):
            ours = nn.AvgPool(size, 2, 1, ceil, count)
            name = "AvgPool" + label + " counting padding" * count
            yield name, ours, theirs("avg_pool", size, 2, 1, ceil, count), x
    window = size if rank > 1 else size[0]
    yield "LpPool", nn.LpPool(3, size, 2), theirs("lp_pool", 3, window, 2), abs(x)
    yield "AdaptiveAvgPool", nn.AdaptiveAvgPool(lengths), theirs("adaptive_avg_pool", lengths), x
    yield "AdaptiveMaxPool", nn.AdaptiveMaxPool(lengths), theirs("adaptive_max_pool", lengths), x
    pool, unpool = (getattr(F, f"max_{name}{rank}d") for name in ("pool", "unpool"))
    yield (
        "max_unpool",
        nn.Lambda(
            lambda x: nn.max_unpool(*nn.max_pool(x, size, return_indices=True), x.shape[1:-1])
        ),
        plain(lambda x: unpool(*pool(x, size, return_indices=True), size, output_size=x.shape[2:])),
        x,
    )


def spatial_layers():
    for rank in (1, 2, 3):
        for name, *case in (*convolutions(rank), *pools(rank)):
            yield f"{name}, rank {rank}", *case

    def unfold(_, x):
        columns = F.unfold(x.movedim(-1, 1), (3, 2), 1, 1, 2)
        return columns.reshape(2, 4, 3, 2, 3, 4).permute(0, 4, 5, 2, 3, 1)

    def fold(_, y):
        columns = y.permute(0, 5, 3, 4, 1, 2).reshape(2, 24, 12)
        return F.fold(columns, (5, 6), (3, 2), 1, 1, 2).movedim(1, -1)

    yield "Unfold", nn.Unfold((3, 2), 2, 1), unfold, normal(2, 5, 6, 4)
    yield "Fold", nn.Fold((5, 6), 2, 1), fold, normal(2, 3, 4, 3, 2, 4)


def normalisations():
    x, state = normal(3, 4, 5, 6), nn.BatchStatistics(normal(6), abs(normal(6)))
    for training in (True, False):

        def batch_norm(m, x, training=training):
            running = [torch.tensor(s) for s in state]
            y = F.batch_norm(x.movedim(-1, 1), *running, m.layer.weight, m.layer.bias, training)
            return y.movedim(1, -1), running

        ours = With(
            nn.BatchNorm(6),
            functools.partial(nn.BatchNorm.__call__, training=training, state=state),
        )
        yield f"BatchNorm, training={training}", ours, batch_norm, x
    yield (
        "LayerNorm",
        nn.LayerNorm((5, 6)),
        lambda m, x: F.layer_norm(x, (5, 6), m.weight, m.bias),
        x,
    )
    yield "RMSNorm", nn.RMSNorm(6), lambda m, x: F.rms_norm(x, (6,), m.weight, m.eps), x
    theirs = channels_last(lambda m, x: F.group_norm(x, 2, m.weight, m.bias))
    yield "GroupNorm", nn.GroupNorm(2, 6, rank=2), theirs, x
    theirs = channels_last(lambda m, x: F.instance_norm(x, weight=m.weight, bias=m.bias))
    yield "InstanceNorm", nn.InstanceNorm(6, affine=True, rank=2), theirs, x
    yield "LocalResponseNorm", nn.LocalResponseNorm(4, 0.5), plain(F.local_response_norm, 4, 0.5), x
    yield "normalize", nn.Lambda(nn.normalize), plain(F.normalize), x


def cell_parameters(cell, suffix=""):
    names = [name + suffix for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    return dict(zip(names, [x.t() for x in ft.tree.leaves(cell)]))


def recurrences():
    x, lengths, rnn = normal(3, 5, 4), [5, 2, 4], torch.nn.utils.rnn
    for kind in ("RNN", "LSTM", "GRU"):

        def state(*shape, kind=kind):
            return (normal(*shape), normal(*shape)) if kind == "LSTM" else normal(*shape)

        def cell(m, *inputs, kind=kind):
            peer = getattr(torch.nn, f"{kind}Cell")(4, 6)
            return torch.func.functional_call(peer, cell_parameters(m), inputs)

        def stack(m, x, hidden, kind=kind):
            peer, parameters = getattr(torch.nn, kind)(4, 6, 2, bidirectional=True), {}
            for i, cell in enumerate(m.layer.cells):
                parameters |= cell_parameters(cell, f"_l{i // 2}" + "_reverse" * (i % 2))
            packed = rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
            y, last = torch.func.functional_call(peer, parameters, (packed, hidden))
            return rnn.pad_packed_sequence(y, True)[0], last

        yield f"{kind}Cell", getattr(nn, f"{kind}Cell")(4, 6, key=KEY), cell, x[:, 0], state(3, 6)
        layer = getattr(nn, kind)(4, 6, 2, bidirectional=True, key=KEY)
        ours = With(layer, lambda layer, *inputs: layer(*inputs, lengths=lengths))
        yield f"{kind}, stacked, both ways, padded", ours, stack, x, state(4, 3, 6)


def attention(m, *inputs):
    m, peer = m.layer, torch.nn.MultiheadAttention(4, 2, kdim=6, vdim=3, batch_first=True)
    parts = dict(zip("qkv", (m.query, m.key, m.value)))
    parameters = {f"{name}_proj_weight": part.weight.T for name, part in parts.items()}
    parameters["in_proj_bias"] = torch.cat([part.bias for part in parts.values()])
    parameters |= {"out_proj.weight": m.output.weight.T, "out_proj.bias": m.output.bias}
    hidden = ~torch.ones(5, 5).tril().bool()
    return torch.func.functional_call(peer, parameters, inputs, {"attn_mask": hidden})[0]


def other_layers():
    x, y, ids = normal(3, 5, 4), normal(3, 5, 6), RNG.integers(6, size=(4, 5))
    yield "Linear", nn.Linear(4, 3, key=KEY), lambda m, x: F.linear(x, m.weight.T, m.bias), x
    yield (
        "Bilinear",
        nn.Bilinear(4, 6, 3, key=KEY),
        lambda m, x, y: F.bilinear(x, y, m.weight.movedim(-1, 0), m.bias),
        *(x, y),
    )
    yield "PReLU", nn.PReLU(4), channels_last(lambda m, x: F.prelu(x, m.weight)), x
    yield "Embedding", nn.Embedding(6, 4, key=KEY), lambda m, ids: F.embedding(ids, m.weight), ids
    for mode in ("sum", "mean", "max"):
        bag = functools.partial(F.embedding_bag, mode=mode, padding_idx=2)
        ours = nn.EmbeddingBag(6, 4, mode, 2, key=KEY)
        inputs = ids.ravel(), np.array([0, 4, 4, 11])
        yield f"EmbeddingBag {mode}", ours, lambda m, i, o, bag=bag: bag(i, m.weight, o), *inputs
    layer = nn.MultiheadAttention(4, 2, key_features=6, value_features=3, key=KEY)
    ours = With(layer, lambda layer, *inputs: layer(*inputs, is_causal=True))
    yield "MultiheadAttention", ours, attention, x, y, normal(3, 5, 3)

    def shared_heads(*inputs):
        inputs = [x.transpose(1, 2) for x in inputs]
        return F.scaled_dot_product_attention(*inputs, enable_gqa=True).transpose(1, 2)

    inputs = normal(2, 5, 4, 3), *normal(2, 2, 6, 2, 3)
    yield "dot_product_attention", nn.dot_product_attention, shared_heads, *inputs
    cosine = functools.partial(F.cosine_similarity, dim=-1)
    yield "cosine_similarity", nn.cosine_similarity, cosine, x, normal(5, 4)
    yield "pairwise_distance", nn.pairwise_distance, F.pairwise_distance, x, normal(5, 4)


def all_losses():
    (x, y, z), labels = normal(3, 8, 5), RNG.integers(5, size=8)
    p, q, weight = *RNG.uniform(0.05, 0.95, (2, 8, 5)), RNG.uniform(0.5, 2, 5)
    signs, counts, has = np.sign(z).astype(int), RNG.poisson(2, (8, 5)), z > 0

    def case(name, peer, *inputs, **options):
        tensors = {k: torch.tensor(v) if np.ndim(v) else v for k, v in options.items()}
        theirs = functools.partial(peer, reduction="none", **tensors)
        ours = functools.partial(getattr(losses, name), **options)
        return " ".join([name, *options]), ours, theirs, *inputs

    def floats(peer):
        return lambda x, targets, **options: peer(x, targets.double(), **options)

    def divergence(*inputs, **options):
        return F.kl_div(*inputs, **options).sum(-1)

    def listed(x, has, **options):
        order = has.int().argsort(descending=True)
        return F.multilabel_margin_loss(x, order.where(has.gather(1, order), -1), **options)

    def ctc(x, *others, **options):
        return F.ctc_loss(x.log_softmax(-1).transpose(0, 1), *others, **options)

    yield case("squared_error", F.mse_loss, x, y)
    yield case("absolute_error", F.l1_loss, x, y)
    yield case("smooth_l1", F.smooth_l1_loss, x, y, beta=0.7)
    yield case("poisson_nll", floats(F.poisson_nll_loss), x, counts, full=True)
    yield case("poisson_nll", F.poisson_nll_loss, p, q, log_input=False)
    yield case("binary_cross_entropy", F.binary_cross_entropy, p, q)
    name = "binary_cross_entropy_with_logits"
    yield case(name, getattr(F, name), x, q, pos_weight=weight)
    options = {"weight": weight, "label_smoothing": 0.1}
    yield case("cross_entropy", F.cross_entropy, x, labels, ignore_index=int(labels[0]), **options)
    yield case("cross_entropy", F.cross_entropy, x, q / q.sum(1, keepdims=True), **options)
    yield case("nll", F.nll_loss, x, labels, weight=weight)
    yield case("kl_divergence", divergence, x, q)
    yield case("kl_divergence", divergence, x, y, log_target=True)
    spelled, lengths = RNG.integers(1, 4, (4, 5)), np.array([[12, 9, 12, 3], [5, 3, 0, 5]])
    yield case("ctc", ctc, normal(4, 12, 4), spelled, *lengths, zero_infinity=True)
    yield case("hinge_embedding", F.hinge_embedding_loss, x, signs, margin=0.5)
    yield case("cosine_embedding", F.cosine_embedding_loss, x, y, signs[:, 0], margin=-0.2)
    yield case("margin_ranking", F.margin_ranking_loss, x, y, signs, margin=0.3)
    yield case("triplet", F.triplet_margin_loss, x, y, z, p=3, swap=True)
    yield case("soft_margin", floats(F.soft_margin_loss), x, signs)
    yield case("multi_margin", F.multi_margin_loss, x, labels, p=2, weight=weight)
    yield case("multi_label_margin", listed, x, has)
    yield case("multi_label_soft_margin", F.multilabel_soft_margin_loss, x, q, weight=weight)


def activations():
    names = "relu relu6 leaky_relu elu selu celu silu mish glu sigmoid softplus softsign"
    peers = {name: getattr(F, name) for name in f"{names} hardshrink softshrink tanhshrink".split()}
    peers |= {"log_sigmoid": F.logsigmoid, "hard_tanh": F.hardtanh}
    peers["gelu"] = functools.partial(F.gelu, approximate="tanh")
    for name in ("softmax", "softmin", "log_softmax"):
        peers[name] = functools.partial(getattr(F, name), dim=-1)
    for name, peer in peers.items():
        yield name, getattr(nn, name), peer, 4 * normal(5, 6)


def compared(*families):
    for family in families:
        for name, *case in family():
            yield name, error_of(*case)


# Each group yields a name and its errors.
GROUPS = {
    "activations": lambda: compared(activations),
    "layers": lambda: compared(other_layers, spatial_layers, normalisations, recurrences),
    "losses": lambda: compared(all_losses),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"some of {', '.join(GROUPS)}")
    chosen = parser.parse_args().groups or list(GROUPS)
    if unknown := set(chosen) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    torch.set_default_dtype(torch.float64)
    print(f"{'':52} {'values':>9} {'gradients':>9}")
    worst = []
    for group in chosen:
        for name, errors in GROUPS[group]():
            worst.append(np.max(errors))
            note = "" if worst[-1] <= TOLERANCE else "  DIFFERS"
            print(f"{name:52} {' '.join(f'{error:9.1e}' for error in errors)}{note}")
    print(f"{len(worst)} cases, against PyTorch {torch.__version__}; worst {np.max(worst):.1e}")
    raise SystemExit(int(not np.max(worst) <= TOLERANCE))


if __name__ == "__main__":
    main()
