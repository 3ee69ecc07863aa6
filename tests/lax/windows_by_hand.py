"""Convolution and window reductions, one output position at a time. Channels are first."""

import numpy as np


def spread_and_padded(x, pads, spread, fill=0):
    """Over the last axes."""
    for axis, (low, high), step in zip(range(-len(pads), 0), pads, spread):
        x = np.moveaxis(x, axis, 0)
        length = max((len(x) - 1) * step + 1, 0)
        result = np.full((low + length + high, *x.shape[1:]), fill, x.dtype)
        for i, row in enumerate(x):
            if 0 <= low + i * step < len(result):
                result[low + i * step] = row
        x = np.moveaxis(result, 0, axis)
    return x


def each_window(function, x, sizes, strides, gaps):
    """`function` of each window over the last axes, with the windows' positions last."""
    axes = list(zip(x.shape[x.ndim - len(sizes) :], sizes, strides, gaps))
    counts = [len(range(0, n - (k - 1) * d, s)) for n, k, s, d in axes]
    blank = np.asarray(function(np.zeros((*x.shape[: x.ndim - len(sizes)], *sizes), x.dtype)))
    result = np.zeros((*blank.shape, *counts), blank.dtype)
    for at in np.ndindex(*counts):
        window = [slice(i * s, i * s + k * d, d) for i, (_, k, s, d) in zip(at, axes)]
        result[(..., *at)] = function(x[(..., *window)])
    return result


def convolved(x, w, strides, pads, spread=None, gaps=None, groups=1, batch_groups=1):
    if groups * batch_groups > 1:
        xs = np.split(x, groups, 1) if groups > 1 else np.split(x, batch_groups)
        pairs = zip(xs, np.split(w, len(xs)))
        return np.concatenate([convolved(*p, strides, pads, spread, gaps) for p in pairs], 1)
    ones = [1] * len(strides)

    def product(window):
        return (window[:, None] * w).sum(tuple(range(2, w.ndim + 1)), x.dtype)

    x = spread_and_padded(x, pads, spread or ones)
    return each_window(product, x, w.shape[2:], strides, gaps or ones)
