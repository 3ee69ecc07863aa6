"""Every loss against its formula in NumPy."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, log_softmax, logsumexp, rel_entr, softmax

import funtensor as ft
from funtensor import nn
from funtensor.nn import losses
from tests.helpers import close, noise, refused, same
from tests.nn.checks import agrees, near

X, Y, Z = noise(3, 6, 4)
LABELS, ROWS, WEIGHT = np.array([0, 3, 1, 1, 2, 0]), np.arange(6), np.array([0.5, 2, 1, 3])
P, Q, SOFT, LOGS = expit(X), expit(Y), softmax(Y, -1), log_softmax(X, -1)
SIGNS, COUNTS, HOT = np.sign(Z), np.round(3 * Q), np.eye(4)[LABELS]
COSINE = (X * Y).sum(1) / np.sqrt((X**2).sum(1) * (Y**2).sum(1))
BINARY = -Q * np.log(P) - (1 - Q) * np.log(1 - P)
SAFE = np.maximum(COUNTS, 1)
STIRLING = (COUNTS > 1) * (SAFE * np.log(SAFE) - SAFE + np.log(2 * np.pi * SAFE) / 2)


def hinge(x):
    return np.maximum(x, 0)


def distance(a, b):
    return (abs(a - b + 1e-6) ** 3).sum(1) ** (1 / 3)


def pairs_margin(x, has):
    return sum(hinge(1 - a + b) for a in x[has] for b in x[~has]) / len(x)


# A loss, its inputs, its other options, and its value.
CASES = [
    ("squared_error", [X, Y], {}, (X - Y) ** 2),
    ("absolute_error", [X, Y], {}, abs(X - Y)),
    ("smooth_l1", [X, Y], {"beta": 2}, np.where(abs(X - Y) < 2, (X - Y) ** 2 / 4, abs(X - Y) - 1)),
    ("poisson_nll", [X, COUNTS], {"full": True}, np.exp(X) - COUNTS * X + STIRLING),
    ("poisson_nll", [P, COUNTS], {"log_input": False}, P - COUNTS * np.log(P + 1e-8)),
    ("binary_cross_entropy", [P, Q], {}, BINARY),
    (
        "binary_cross_entropy_with_logits",
        [X, Q],
        {"pos_weight": WEIGHT},
        -WEIGHT * Q * np.log(P) - (1 - Q) * np.log(1 - P),
    ),
    ("multi_label_soft_margin", [X, Q], {"weight": WEIGHT}, (WEIGHT * BINARY).mean(1)),
    ("cross_entropy", [X, LABELS], {}, logsumexp(X, 1) - X[ROWS, LABELS]),
    (
        "cross_entropy",
        [X, np.where(LABELS == 1, -100, LABELS)],
        {"weight": WEIGHT, "label_smoothing": 0.2, "ignore_index": -100},
        -(WEIGHT * (0.8 * HOT + 0.05) * LOGS).sum(1) * (LABELS != 1),
    ),
    ("cross_entropy", [X, SOFT], {"label_smoothing": 0.2}, -((0.8 * SOFT + 0.05) * LOGS).sum(1)),
    ("nll", [X, LABELS], {"weight": WEIGHT}, -WEIGHT[LABELS] * X[ROWS, LABELS]),
    (
        "kl_divergence",
        [LOGS, (HOT + HOT[::-1]) / 2],
        {},
        rel_entr((HOT + HOT[::-1]) / 2, np.exp(LOGS)).sum(1),
    ),
    (
        "kl_divergence",
        [LOGS, np.log(SOFT)],
        {"log_target": True},
        rel_entr(SOFT, np.exp(LOGS)).sum(1),
    ),
    ("hinge_embedding", [X, SIGNS], {"margin": 0.5}, np.where(Z > 0, X, hinge(0.5 - X))),
    (
        "cosine_embedding",
        [X, Y, SIGNS[:, 0]],
        {"margin": -0.2},
        np.where(Z[:, 0] > 0, 1 - COSINE, hinge(COSINE + 0.2)),
    ),
    ("margin_ranking", [X, Y, SIGNS], {"margin": 0.3}, hinge(0.3 - SIGNS * (X - Y))),
    (
        "triplet",
        [X, Y, Z],
        {"p": 3, "swap": True},
        hinge(distance(X, Y) - np.minimum(distance(X, Z), distance(Y, Z)) + 1),
    ),
    ("soft_margin", [X, SIGNS], {}, np.log1p(np.exp(-SIGNS * X))),
    (
        "multi_margin",
        [X, LABELS],
        {"p": 2, "weight": WEIGHT},
        WEIGHT[LABELS] * ((hinge(1 - X[ROWS, LABELS, None] + X) ** 2).sum(1) - 1) / 4,
    ),
    ("multi_label_margin", [X, Z > 0], {}, np.array(list(map(pairs_margin, X, Z > 0)))),
]


@pytest.mark.parametrize(("name", "inputs", "options", "wanted"), CASES, ids=[c[0] for c in CASES])
def test_loss(name, inputs, options, wanted):
    loss = getattr(losses, name)
    agrees(Loss(loss), inputs, wanted, **options)
    single = [x.astype(np.float32) if x.dtype == float else x for x in inputs]
    assert loss(*single, **options).dtype == np.float32


class Loss(nn.Module):
    function: object = nn.static()

    def __call__(self, *args, **options):
        return self.function(*args, **options)


def ctc_by_enumeration(logits, labels, blank):
    logs, found = log_softmax(logits, -1), [-np.inf]
    for path in itertools.product(range(logs.shape[1]), repeat=len(logs)):
        if [k for k, _ in itertools.groupby(path) if k != blank] == list(labels):
            found.append(sum(logs[t, k] for t, k in enumerate(path)))
    return -logsumexp(found)


def test_ctc_sums_over_every_alignment():
    x, labels = noise(5, 5, 3), np.array([[0, 2, 0], [2, 2, -1], [9, 9, 9], [0, 0, 2], [1, 1, 1]])
    frames, lengths = np.array([5, 4, 3, 4, 0]), np.array([3, 2, 0, 3, 0])
    wanted = [ctc_by_enumeration(x[i, : frames[i]], labels[i, : lengths[i]], 1) for i in range(5)]
    agrees(Loss(losses.ctc), [x, labels, frames, lengths], np.array(wanted), blank=1)


def test_ctc_with_too_few_frames(run):
    def loss(x, **options):
        return losses.ctc(x, np.array([1, 1]), **options)

    assert loss(X[:2]) == np.inf
    same(run(ft.value_and_grad(lambda x: loss(x, zero_infinity=True)))(X[:2]), (0, 0 * X[:2]))


def test_extreme_predictions(run):
    def each(x):
        return [
            ft.value_and_grad(losses.cross_entropy)(x, 1),
            ft.value_and_grad(losses.cross_entropy)(x, np.array([0, 1.0, 0])),
        ]

    near(run(each)(np.array([-np.inf, 0, 1e4])), [(1e4, [0, -1, 1])] * 2)
    from_logits = losses.binary_cross_entropy_with_logits
    close(from_logits(np.array([50, -800, np.inf]), 1), [np.exp(-50), 800, 0])
    same(losses.binary_cross_entropy(np.array([0.0, 0, 1]), np.array([0, 1, 1])), [0, 100, 0])
    same(ft.grad(losses.absolute_error)(1.0, 1.0), 0)
    same(losses.smooth_l1(X, Y, 0), abs(X - Y))


@pytest.mark.parametrize("label", [4, -1])
@pytest.mark.parametrize("loss", [losses.cross_entropy, losses.multi_margin])
def test_a_label_outside_the_classes_raises(run, loss, label):
    with refused(IndexError, f"a label is {label}, which is not from 0 to 3"):
        run(ft.vmap(ft.grad(loss)))(X, np.array([0, 1, label, 0, 0, 0]))


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (ft.ShapeError, r"\(6, 1\), not \(6,\)", lambda: losses.squared_error(X[:, :1], Y[:, 0])),
        (ft.ShapeError, r"\(6,\), not \(6, 1\)", lambda: losses.nll(X, LABELS[:, None])),
        (TypeError, "Classes are integers", lambda: losses.cross_entropy(X, LABELS * 1.0)),
        (ft.ShapeError, "weight must have", lambda: losses.cross_entropy(X, LABELS, WEIGHT[:3])),
        (ValueError, "predictions must be from 0 to 1", lambda: losses.binary_cross_entropy(X, Q)),
        (ValueError, "not -1", lambda: losses.binary_cross_entropy_with_logits(X, SIGNS)),
        (ValueError, "1 or -1, not 0", lambda: losses.soft_margin(X, HOT)),
        (ValueError, "0 or 1, not 2", lambda: losses.multi_label_margin(X, 2 * HOT)),
        (ValueError, "is the blank", lambda: losses.ctc(X, [1, 0])),
        (IndexError, "a label is 4", lambda: losses.ctc(X, [1, 4])),
        (ValueError, "a length is 7", lambda: losses.ctc(X, [1], 7)),
    ],
)
def test_bad_input(kind, match, call):
    with refused(kind, match):
        call()


def test_a_label_outside_the_classes_is_refused_after_one_hot_too():
    def loss(labels):
        return losses.cross_entropy(X, nn.one_hot(labels, 4))

    close(loss(LABELS), -LOGS[ROWS, LABELS])
    for run in (loss, ft.jit(loss)):
        with pytest.raises(ValueError, match=r"sum to 0\.0, not 1"):
            run(LABELS + 1)
