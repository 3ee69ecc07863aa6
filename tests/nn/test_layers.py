"""Dense, normalising, recurrent, embedding, attention and dropout layers against NumPy."""

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import nn, random
from tests.helpers import noise, refused, same
from tests.nn.checks import agrees, arrays, near

KEY, X, IMAGES = random.key(0), noise(2, 5, 4), noise(3, 4, 5, 6)


def test_dense_layers():
    linear, bilinear = nn.Linear(4, 3, key=KEY), nn.Bilinear(4, 6, 3, key=KEY)
    w, b = arrays(linear)
    agrees(linear, [X], X @ w + b)
    (w, b), y = arrays(bilinear), noise(2, 5, 6)
    agrees(bilinear, [X, y], (X[..., None, None] * y[..., None, :, None] * w).sum((2, 3)) + b)
    agrees(nn.PReLU(4).replace(weight=noise(4)), [X], np.where(X > 0, X, noise(4) * X))
    near(nn.PReLU()(X), np.maximum(X, X / 4))
    same(nn.Flatten(2)(IMAGES), IMAGES.reshape(3, 4, 30))


def test_first_weights_are_uniform_within_the_bound():
    for weight in arrays(nn.Conv(4, 2000, (5, 5), key=KEY, dtype=np.float32)):
        assert weight.dtype == np.float32 and 0.099 < -weight.min() <= np.float32(0.1)
        assert weight.std() == pytest.approx(0.1 / np.sqrt(3), rel=0.03)


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_normalisation():
    x, w, b = IMAGES, noise(6), noise(1, 6)[0]
    agrees(nn.LayerNorm(6).replace(weight=w, bias=b), [x], standard(x, -1) * w + b)
    near(nn.LayerNorm((5, 6))(x), standard(x, (2, 3)))
    root = np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6)
    agrees(nn.RMSNorm(6).replace(weight=w), [x], x / root * w)
    groups = np.concatenate([standard(part, (1, 2, 3)) for part in np.split(x, 2, -1)], -1)
    agrees(nn.GroupNorm(2, 6, rank=2).replace(weight=w, bias=b), [x], groups * w + b)
    near(nn.InstanceNorm(6, rank=2)(x), standard(x, (1, 2)))
    sums = np.stack([(x[..., max(c - 2, 0) : c + 2] ** 2).sum(-1) for c in range(6)], -1)
    agrees(nn.LocalResponseNorm(4, 0.5, k=2), [x], x / (2 + 0.5 * sums / 4) ** 0.75)


def test_halves_are_normalised_in_float32():
    x = (300 * X).astype(np.float16)  # its squares overflow
    for layer in (nn.LayerNorm, nn.RMSNorm):
        found = layer(4, dtype=np.float16)(x)
        assert found.dtype == np.float16
        np.testing.assert_allclose(found, layer(4)(x.astype(float)), atol=2e-3)


def test_batch_norm_over_a_batch_axis_or_a_named_vmap(run):
    x, axes, plain = IMAGES, (0, 1, 2), nn.BatchNorm(6)
    state = plain.initial_state()
    wanted = standard(x, axes), (0.1 * x.mean(axes), 0.9 + 0.1 * x.var(axes, ddof=1))
    y, new = run(lambda x: plain(x, training=True, state=state))(x)
    near((y, tuple(new)), wanted)
    named = nn.BatchNorm(6, axis_name="batch")
    mapped = ft.vmap(lambda x: named(x, training=True, state=state), axis_name="batch")
    y, each = run(mapped)(x)
    near((y, (each.mean[0], each.variance[2])), wanted)
    near(plain(x, training=False, state=new)[0], (x - new.mean) / np.sqrt(new.variance + 1e-5))


def test_distances():
    y, length = noise(5, 4), lambda v, p=2: np.linalg.norm(v, p, -1)
    near(nn.normalize(X, 1), X / length(X, 1)[..., None])
    near(nn.cosine_similarity(X, y), (X * y).sum(-1) / length(X) / length(y))
    near(nn.pairwise_distance(X, y, 3), length(X - y + 1e-6, 3))
    same(nn.normalize(np.zeros(3)), np.zeros(3))
    assert np.isfinite(ft.grad(nn.cosine_similarity)(np.zeros(4), y[0])).all()


def step_by_hand(cell, x, h, c):
    w, u, b, d = arrays(cell)
    a, f = np.split(x @ w + b, cell.GATES), np.split(h @ u + d, cell.GATES)
    if cell.GATES == 1:
        return np.tanh(a[0] + f[0]), c
    if cell.GATES == 3:
        z = expit(a[1] + f[1])
        return (1 - z) * np.tanh(a[2] + expit(a[0] + f[0]) * f[2]) + z * h, c
    c = expit(a[1] + f[1]) * c + expit(a[0] + f[0]) * np.tanh(a[2] + f[2])
    return expit(a[3] + f[3]) * np.tanh(c), c


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU])
def test_stacked_bidirectional_recurrence_with_padding(kind):
    model, lengths = kind(4, 3, 2, bidirectional=True, key=KEY), np.array([5, 3])
    start, x = noise(2, 4, 2, 3), X.copy()
    x[1, 3:] = np.nan
    outputs, end = np.zeros((2, 5, 6)), start.copy()
    for example, length in enumerate(lengths):
        rows = x[example, :length]
        for first in (0, 2):
            below, rows = rows, np.zeros((length, 6))
            for way, t in np.ndindex(2, length):
                t, state = length - 1 - t if way else t, end[:, first + way, example]
                state[:] = step_by_hand(model.cells[first + way], below[t], *state)
                rows[t, 3 * way : 3 * way + 3] = state[0]
        outputs[example, :length] = rows
    pack = tuple if kind is nn.LSTM else lambda state: state[0]

    def total(model):
        result = model(x, pack(start), lengths=lengths)
        return result[0].sum(), result

    gradient, found = ft.jit(ft.grad(total, has_aux=True))(model)
    near(found, (outputs, pack(end)))
    assert all(np.isfinite(g).all() and g.any() for g in arrays(gradient))
    near(model(x[0], pack(start[:, :, 0]))[0], outputs[0])
    cell, zeros = model.cells[0], np.zeros(3)
    near(cell(x[0, 0]), pack(step_by_hand(cell, x[0, 0], zeros, zeros)))


def test_a_hidden_state_of_two_dtypes_is_promoted():
    lstm, (h, c) = nn.LSTM(4, 3, key=KEY, dtype=np.float32), np.ones((2, 1, 2, 3))
    x = X.astype(np.float32)
    same(lstm(x, (h.astype(np.float32), c)), lstm(x, (h, c)))


def test_dropout_between_recurrent_layers():
    model = nn.RNN(4, 3, 2, dropout=1.0, activation=nn.relu, key=KEY)
    top = nn.RNN(3, 3, key=KEY).replace(cells=model.cells[1:])
    near(model(X, key=KEY, training=True)[0], top(np.zeros((2, 5, 3)))[0])


def test_embeddings():
    ids = np.array([[1, 4, 1], [5, 0, 3], [5, 5, 5]])
    layer = nn.Embedding(6, 4, padding_idx=-1, max_norm=1.7, key=KEY)
    (table,) = arrays(layer)
    norms = np.linalg.norm(table, axis=1, keepdims=True)
    assert norms[:5].min() < 1.7 < norms[:5].max()
    agrees(
        layer, [ids], np.where(ids[..., None] == 5, 0, (table / np.maximum(norms / 1.7, 1))[ids])
    )
    for mode in ("sum", "mean", "max"):
        bag, reduce = nn.EmbeddingBag(6, 4, mode, 5, key=KEY), getattr(np, mode)
        wanted = np.stack([reduce(table[[1, 4, 1]], 0), reduce(table[[0, 3]], 0), np.zeros(4)])
        agrees(bag, [ids], wanted)
        near(bag([1, 4, 1, 0, 3], offsets=[0, 3, 5]), wanted)
    near(nn.EmbeddingBag(6, 4, "sum", key=KEY)(ids[0], weights=noise(3)), noise(3) @ table[ids[0]])


@pytest.mark.parametrize("bad", [6, -1])
def test_an_id_outside_the_table_raises(run, bad):
    with refused(IndexError, f"Embedding: an id is {bad}, which is not from 0 to 5"):
        run(nn.Embedding(6, 4, key=KEY))(np.array([0, bad]))


def test_multihead_attention():
    layer = nn.MultiheadAttention(4, 2, key_features=6, value_features=6, key=KEY)
    wq, bq, wk, bk, wv, bv, wo, bo = arrays(layer)
    memory, heads = noise(2, 7, 6), []
    mask = (np.arange(7) != 2) & np.tri(5, 7, dtype=bool)
    for q, k, v in zip(
        *[np.split(y, 2, -1) for y in (X @ wq + bq, memory @ wk + bk, memory @ wv + bv)]
    ):
        heads.append(softmax(np.where(mask, q @ k.mT / np.sqrt(2), -np.inf), -1) @ v)
    wanted = np.concatenate(heads, -1) @ wo + bo
    agrees(layer, [X, memory], wanted, mask=np.arange(7) != 2, is_causal=True)
    dropped = layer.replace(dropout=1.0)(X, memory, key=KEY, training=True)
    near(dropped, np.broadcast_to(bo, X.shape))


def test_dot_product_attention_with_shared_heads_and_padding():
    q, (k, v), bias = noise(2, 5, 4, 3), noise(2, 2, 6, 2, 3), noise(4, 5, 6)
    options = {"query_seq_lengths": [5, 3], "key_value_seq_lengths": [4, 6], "scale": 0.7}
    options |= {"local_window_size": (2, 1), "return_residual": True}
    found, totals = nn.dot_product_attention(q, k, v, bias, **options)
    for b, t, n in np.ndindex(2, 5, 4):
        if t >= [5, 3][b]:
            same(found[b, t, n], np.zeros(3))
            continue
        seen = slice(max(t - 2, 0), min(t + 2, [4, 6][b]))
        scores = 0.7 * k[b, seen, n // 2] @ q[b, t, n] + bias[n, t, seen]
        near(found[b, t, n], softmax(scores) @ v[b, seen, n // 2])
        near(totals[b, t, n], logsumexp(scores))
    slope = ft.grad(lambda k: nn.dot_product_attention(q, k, v, **options)[0].sum())(k)
    assert np.isfinite(slope).all()


def test_dropout():
    x, on = noise(200, 5, 100), {"key": KEY, "training": True}
    for layer in (nn.Dropout(0.3), nn.ChannelDropout(0.3, rank=1), nn.AlphaDropout(0.3)):
        same(layer(x, training=False), x)
    for y, alike in [
        (nn.dropout(x, 0.3, **on), False),
        (nn.ChannelDropout(0.3, rank=1)(x, **on), True),
    ]:
        near(y, np.where(y == 0, 0, x / 0.7))
        assert float((y == 0).mean()) == pytest.approx(0.3, abs=0.015)
        assert bool(((y == 0) == (y[:, :1] == 0)).all()) == alike
    y = np.asarray(nn.alpha_dropout(x, 0.3, **on))
    assert (y.mean(), y.var()) == pytest.approx((0, 1), abs=0.02)
    assert np.unique(y, return_counts=True)[1].max() / y.size == pytest.approx(0.3, abs=0.01)
    for function in (nn.dropout, nn.alpha_dropout):
        same(function(x[0], 1.0, **on), 0 * x[0])
        assert function(x[0].astype(np.float32), np.float64(0.1), **on).dtype == np.float32


@pytest.mark.parametrize(
    "layer",
    [
        nn.Linear(3, 2, key=KEY),
        nn.PReLU(3),
        nn.Conv(3, 2, (1,), key=KEY),
        nn.ConvTranspose(3, 2, (1, 1), key=KEY),
        nn.LayerNorm(3),
        nn.RMSNorm(3, affine=False),
        nn.BatchNorm(3),
        nn.GroupNorm(1, 3, rank=1),
        nn.InstanceNorm(3, rank=1),
        nn.GRUCell(3, 2, key=KEY),
        nn.LSTM(3, 2, key=KEY),
        nn.MultiheadAttention(3, 1, key=KEY),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_wrong_width_names_the_layer_and_both_shapes(layer):
    with refused(ft.ShapeError, rf"^{type(layer).__name__}: .*, 3\), not \(2, 5, 4\)"):
        layer(X)


LSTM, BAG = nn.LSTM(4, 3, key=KEY), nn.EmbeddingBag(6, 4, key=KEY)


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (ValueError, "in_features must be at least 1", lambda: nn.Linear(0, 3, key=KEY)),
        (ValueError, "4 groups must divide 6", lambda: nn.GroupNorm(4, 6, rank=2)),
        (ValueError, "3 heads must divide 4", lambda: nn.MultiheadAttention(4, 3, key=KEY)),
        (ft.ShapeError, "no batch", lambda: nn.BatchNorm(4)(X[0, 0], training=True)),
        (ValueError, "from 0 to 1, not 1.5", lambda: nn.dropout(X, 1.5, training=False)),
        (ft.ShapeError, r"pair of arrays of \(1, 2, 3\)", lambda: LSTM(X, fnp.zeros((1, 2, 3)))),
        (ValueError, "a length is 6", lambda: LSTM(X, lengths=[6, 1])),
        (TypeError, "an id must be an integer", lambda: BAG([1.0])),
        (ValueError, "start at 0 and never fall", lambda: BAG([1, 2, 3], [0, 2, 1])),
        (TypeError, "boolean", lambda: nn.dot_product_attention(X, X, X, mask=np.zeros(2))),
    ],
)
def test_bad_input(kind, match, call):
    with refused(kind, match):
        call()


def test_attention_refuses_a_mask_that_could_be_for_the_batch_or_the_heads():
    layer, mask = nn.MultiheadAttention(4, 2, key=KEY), noise(2, 5, 5) > 0
    with pytest.raises(ft.ShapeError, match="the batch or the heads"):
        layer(X, mask=mask)
    near(layer(X, mask=mask[:, None]), np.stack([layer(x, mask=m) for x, m in zip(X, mask)]))


def test_attention_checks_its_bias_and_window():
    q = X[..., None, :]
    with pytest.raises(TypeError, match="booleans are mask="):
        nn.dot_product_attention(q, q, q, np.eye(5, dtype=bool))
    with pytest.raises(ValueError, match="local_window_size"):
        nn.dot_product_attention(q, q, q, local_window_size=-1)
    near(nn.dot_product_attention(q, q, q, local_window_size=np.int64(0)), q)


def test_output_padding_has_no_low_side():
    with pytest.raises(ValueError, match="output_padding"):
        nn.ConvTranspose(1, 1, (2,), 2, output_padding=[(1, 0)], key=KEY)
