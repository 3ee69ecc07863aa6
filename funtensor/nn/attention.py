"""Scaled dot-product attention, and the layer with several heads."""

import functools
import operator
from typing import Any

import funtensor.numpy as fnp
from funtensor import random
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.nn.arguments import at_least, below, fraction, shaped, widths
from funtensor.nn.linear import Linear
from funtensor.nn.module import Module, static
from funtensor.nn.noise import dropout
from funtensor.nn.probabilities import logsumexp, softmax
from funtensor.numpy.arguments import fitted, narrowed, one_of, operand, widened
from funtensor.numpy.promotion import promote
from funtensor.random.keys import KeyLike

__all__ = ["MultiheadAttention", "dot_product_attention"]


def _scores(name: str, q: Array, k: Array, scale: float | None) -> Array:
    """[..., T, N, H] and [..., S, K, H] give [..., N, T, S]."""
    (heads, width), shared = q.shape[-2:], k.shape[-2]
    if not shared or heads % shared:
        raise located(ShapeError, f"{name}: {shared} key heads must divide {heads} query heads")
    q = widened(q) * (max(width, 1) ** -0.5 if scale is None else scale)
    grouped = q.reshape(*q.shape[:-2], shared, heads // shared, width)
    scores = fnp.einsum("...tkgh,...skh->...kgts", grouped, widened(k))
    return scores.reshape(*scores.shape[:-4], heads, *scores.shape[-2:])


def _mixed(weights: Array, v: Array) -> Array:
    """[..., N, T, S] and [..., S, K, H] give [..., T, N, H]."""
    heads, shared = weights.shape[-3], v.shape[-2]
    grouped = weights.reshape(*weights.shape[:-3], shared, heads // shared, *weights.shape[-2:])
    mixed = fnp.einsum("...kgts,...skh->...tkgh", grouped, widened(v))
    return narrowed(mixed.reshape(*mixed.shape[:-3], heads, v.shape[-1]), v)


def _visible(name: str, scores: Array, mask: Any, is_causal: bool, *others: Array) -> Array | None:
    masks = list(others)
    if mask is not None:
        mask = operand(name, mask)
        if mask.type.kind != "b":
            raise located(TypeError, f"{name}: the mask must be boolean, not {mask.type}")
        masks.append(fitted(name, mask, scores.shape))
    if is_causal:
        masks.append(fnp.arange(scores.shape[-2])[:, None] >= fnp.arange(scores.shape[-1]))
    return functools.reduce(operator.and_, masks) if masks else None


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """`softmax(scale * query . key + bias) @ value` for each head, as [..., T, N, H].

    A query that may see no key gives zeros.

    Args:
        query: [..., T, N, H], for N heads of width H.
        key, value: [..., S, K, H]. K divides N; neighbouring query heads then share one.
        bias, mask: Broadcast to [..., N, T, S]. The mask is True where a query sees a key.
        scale: 1 / sqrt(H) by default.
        is_causal: Query t sees only the keys up to t.
        query_seq_lengths, key_value_seq_lengths: [...]. Later positions are padding.
        local_window_size: How far a query sees: one distance, or (back, ahead).
        return_residual: Also give the logsumexp of each query's scores, [..., T, N].
    """
    name = "dot_product_attention"
    one_of(name, "implementation", implementation, (None, "xla"))
    q, k, v = promote(name, query, key, value, inexact=True)
    q = shaped(name, q, "length", "heads", "width", what="query")
    k = shaped(name, k, "length", "heads", q.shape[-1], what="key")
    v = shaped(name, v, *k.shape[-3:-1], "width", what="value")
    scores = _scores(name, q, k, scale)
    if bias is not None:
        bias = operand(name, bias)
        if bias.type.kind == "b":
            raise located(TypeError, f"{name}: the bias is added to the scores; booleans are mask=")
        scores = scores + fitted(name, bias, scores.shape).astype(scores.dtype)
    rows, columns = fnp.arange(q.shape[-3])[:, None], fnp.arange(k.shape[-3])
    masks = []
    for places, lengths in ((rows, query_seq_lengths), (columns, key_value_seq_lengths)):
        if lengths is not None:
            lengths = below(name, "a length", lengths, len(places) + 1, ValueError)
            masks.append(places < fitted(name, lengths, scores.shape[:-3])[..., None, None, None])
    if local_window_size is not None:
        ((back, ahead),) = widths(name, [local_window_size], 1, "local_window_size")
        masks.append((columns >= rows - back) & (columns <= rows + ahead))
    visible = _visible(name, scores, mask, is_causal, *masks)
    result = _mixed(softmax(scores, where=visible), v)
    if not return_residual:
        return result
    return result, narrowed(logsumexp(scores, -1, where=visible).mT, v)


class MultiheadAttention(Module):
    """Attention between learned projections: [..., T, features] to [..., T, features].

    `key_features` and `value_features` are the widths of other inputs, if they differ.
    `dropout` applies to the attention weights.
    """

    query: Linear
    key: Linear
    value: Linear
    output: Linear
    heads: int = static()
    dropout: float = static()

    def __init__(
        self,
        features: int,
        heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        key_features: int | None = None,
        value_features: int | None = None,
        *,
        key: KeyLike,
        dtype: Any = None,
    ) -> None:
        name = "MultiheadAttention"
        at_least(name, 1, features=features, heads=heads)
        if features % heads:
            raise located(ValueError, f"{name}: {heads} heads must divide {features} features")
        self.heads, self.dropout = heads, fraction(name, "dropout", dropout)
        inputs = features, key_features, value_features, features
        self.query, self.key, self.value, self.output = (
            Linear(features if n is None else n, features, bias, key=k, dtype=dtype)
            for n, k in zip(inputs, random.split(key, 4))
        )

    def __call__(
        self,
        queries: ArrayLike,
        keys: ArrayLike | None = None,
        values: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        is_causal: bool = False,
        key: KeyLike | None = None,
        training: bool | None = None,
    ) -> Array:
        """`keys` [..., S, key_features] default to the queries, and `values` to the keys.

        `mask` is True where a query sees a key. It is [T, S], or has every axis of
        [..., heads, T, S]; any may have size 1. `key` and `training` are for dropout.
        """
        name = "MultiheadAttention"

        def heads(layer: Linear, x: ArrayLike, length: int | str, what: str) -> Array:
            y = layer(shaped(name, x, length, len(layer.weight), what=what))
            return y.reshape(*y.shape[:-1], self.heads, y.shape[-1] // self.heads)

        keys = queries if keys is None else keys
        q, k = (
            heads(self.query, queries, "length", "queries"),
            heads(self.key, keys, "length", "keys"),
        )
        v = heads(self.value, keys if values is None else values, k.shape[-3], "values")
        scores = _scores(name, q, k, None)
        given = () if mask is None else operand(name, mask).shape
        if 2 < len(given) < scores.ndim and given[-3] > 1:
            raise located(
                ShapeError,
                f"{name}: axis -3 of the mask {given} could be the batch or the heads. Give it "
                f"every axis of {scores.shape}: mask[..., None, :, :] is one mask for all heads.",
            )
        weights = softmax(scores, where=_visible(name, scores, mask, is_causal))
        y = _mixed(dropout(weights, self.dropout, key=key, training=training), v)
        return self.output(y.reshape(*y.shape[:-2], y.shape[-2] * y.shape[-1]))
