"""Plain functional models of one example, written as a user would write them."""

import itertools

import numpy as np


def cross_entropy(lib, logits, label):
    picked = lib.np.take_along_axis(lib.nn.log_softmax(logits), label[..., None], axis=-1)
    return -lib.np.mean(picked)


def mlp(lib, d, widths, batch):
    widths = [d.size(w) for w in widths[:-1]] + widths[-1:]
    params = [d.dense(a, b) for a, b in itertools.pairwise(widths)]

    def loss(params, x, y):
        for w, b in params[:-1]:
            x = lib.np.tanh(x @ w + b)
        w, b = params[-1]
        return cross_entropy(lib, x @ w + b, y)

    n = d.batch(batch)
    return loss, params, d.normal(n, widths[0]), d.labels(widths[-1], n)


def cnn(lib, d, batch):
    c1, c2, hidden = d.size(16), d.size(32), d.size(128)
    params = {
        "conv": [
            (d.normal(5, 5, 1, c1, std=0.2), d.normal(c1, std=0.01)),
            (d.normal(3, 3, c1, c2, std=0.08), d.normal(c2, std=0.01)),
        ],
        "dense": [d.dense(7 * 7 * c2, hidden), d.dense(hidden, 10)],
    }

    def loss(params, x, y):
        x = x.reshape(-1, 28, 28, 1)
        for w, b in params["conv"]:
            x = lib.lax.conv_general_dilated(
                x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            n, rows, cols, c = x.shape
            x = lib.np.tanh(x + b).reshape(n, rows // 2, 2, cols // 2, 2, c).mean(axis=(2, 4))
        (w1, b1), (w2, b2) = params["dense"]
        x = lib.np.tanh(x.reshape(x.shape[0], -1) @ w1 + b1)
        return cross_entropy(lib, x @ w2 + b2, y.reshape(-1))

    n = d.batch(batch)
    return loss, params, d.normal(n, 28, 28, 1), d.labels(10, n)


def transformer(lib, d, batch):
    """Two pre-norm causal blocks; the output layer is tied to the embedding."""
    heads = 4
    width, length, vocab = heads * d.size(64), d.size(32), d.size(4096)
    params = {
        "embed": d.normal(vocab, width, std=0.05),
        "blocks": [
            {
                "gain1": 1 + d.normal(width, std=0.01),
                "gain2": 1 + d.normal(width, std=0.01),
                "qkv": d.dense(width, 3 * width),
                "out": d.dense(width, width),
                "up": d.dense(width, 4 * width),
                "down": d.dense(4 * width, width),
            }
            for _ in range(2)
        ],
    }
    causal = lib.np.asarray(np.tril(np.ones((length, length), bool)))

    def norm(x, gain):
        x = x - x.mean(axis=-1, keepdims=True)
        return gain * x / lib.np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5)

    def dense(layer, x):
        return x @ layer[0] + layer[1]

    def loss(params, tokens, targets):
        x = params["embed"][tokens]
        for block in params["blocks"]:
            qkv = dense(block["qkv"], norm(x, block["gain1"]))
            q, k, v = (t.reshape(*x.shape[:-1], heads, -1) for t in lib.np.split(qkv, 3, axis=-1))
            scores = lib.np.einsum("...thd,...shd->...hts", q, k) * (width // heads) ** -0.5
            weights = lib.nn.softmax(lib.np.where(causal, scores, -1e9))
            mixed = lib.np.einsum("...hts,...shd->...thd", weights, v).reshape(x.shape)
            x = x + dense(block["out"], mixed)
            x = x + dense(block["down"], lib.nn.gelu(dense(block["up"], norm(x, block["gain2"]))))
        return cross_entropy(lib, x @ params["embed"].T, targets)

    n = d.batch(batch)
    return loss, params, d.labels(vocab, n, length), d.labels(vocab, n, length)


def lstm(lib, d, batch):
    features, hidden, length = d.size(16), d.size(64), d.size(100)
    params = {"cell": d.dense(features + hidden, 4 * hidden), "head": d.dense(hidden, 10)}

    def loss(params, xs, y):
        def step(state, x):
            h, c = state
            w, b = params["cell"]
            i, f, g, o = lib.np.split(lib.np.concatenate([x, h], axis=-1) @ w + b, 4, axis=-1)
            c = lib.nn.sigmoid(f) * c + lib.nn.sigmoid(i) * lib.np.tanh(g)
            return (lib.nn.sigmoid(o) * lib.np.tanh(c), c), None

        zero = lib.np.zeros((*xs.shape[:-2], hidden), xs.dtype)
        (h, _), _ = lib.lax.scan(step, (zero, zero), lib.np.moveaxis(xs, -2, 0))
        return cross_entropy(lib, h @ params["head"][0] + params["head"][1], y)

    n = d.batch(batch)
    return loss, params, d.normal(n, length, features), d.labels(10, n)
