"""Find the training examples that most influenced a prediction, and check by training without them.

A step on one example moves a prediction by about the dot product of their gradients. Adding that
up over the course of training is TracIn (Pruthi, Liu, Kale and Sundararajan, NeurIPS 2020). The
data is scikit-learn's handwritten digits (the UCI set by Alpaydin and Kaynak).
"""

import argparse
import itertools

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax, per_example

WIDTHS = [64, 128, 10]
TRAINING_EXAMPLES = 1500
LEARNING_RATE, CHECKPOINTS, STEPS_BETWEEN = 0.3, 10, 20
SHOWN, REMOVED = 8, 20


def logits(params, x):
    (w1, b1), (w2, b2) = params
    return fnp.tanh(x @ w1 + b1) @ w2 + b2


def loss(params, x, label):
    return -ft.nn.log_softmax(logits(params, x))[label]


@ft.jit
def descend(params, xs, labels, used):
    def mean_loss(params):
        return (ft.vmap(loss, in_axes=(None, 0, 0))(params, xs, labels) * used).mean()

    def step(_, params):
        return ft.tree.map(lambda p, g: p - LEARNING_RATE * g, params, ft.grad(mean_loss)(params))

    return lax.fori_loop(0, STEPS_BETWEEN, step, params)


def train(params, xs, labels, without=()):
    """The parameters at each checkpoint."""
    used, checkpoints = ~np.isin(np.arange(len(xs)), without), []
    for _ in range(CHECKPOINTS):
        params = descend(params, xs, labels, used)
        checkpoints.append(params)
    return checkpoints


@ft.jit
def influence(params, x, label, xs, labels):
    """How much a step on each of the training examples would favour `label` for x."""
    return per_example.dots(loss)(params, ft.grad(loss)(params, x, label), xs, labels)


def save_picture(path, x, title, rows):
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    grid = figure.subplots(2, SHOWN + 1)
    grid[0, 0].imshow(x.reshape(8, 8), cmap="gray_r")
    grid[0, 0].set_title(title, fontsize=9)
    for row, (side, (images, labels)) in zip(grid, rows.items()):
        for axes, image, label in zip(row[1:], images, labels):
            axes.imshow(image.reshape(8, 8), cmap="gray_r")
            axes.set_title(f"{side}: a {label}", fontsize=9)
    for axes in grid.flat:
        axes.set_axis_off()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", default="influence.png")
    options = parser.parse_args()

    rng, digits = np.random.default_rng(options.seed), load_digits()
    images = (digits.data / 16).astype(np.float32)
    seen, held_out = np.split(rng.permutation(len(images)), [TRAINING_EXAMPLES])
    xs, labels = images[seen], digits.target[seen]
    start = [
        (rng.standard_normal((m, n), np.float32) * m**-0.5, np.zeros(n, np.float32))
        for m, n in itertools.pairwise(WIDTHS)
    ]
    checkpoints = train(start, xs, labels)

    chances = np.asarray(ft.nn.softmax(logits(checkpoints[-1], images[held_out])))
    chosen = np.argsort(chances.max(axis=1))[len(held_out) // 10]  # one that it is not sure of
    x, label = images[held_out[chosen]], chances[chosen].argmax()
    print(
        f"The model calls a held-out digit a {label}, with probability {chances[chosen, label]:.2f}"
    )

    scores = sum(influence(params, x, label, xs, labels) for params in checkpoints)
    ranked = np.argsort(-np.asarray(scores))
    removals = {
        "most in favour": ranked[:REMOVED],
        "most against": ranked[-REMOVED:],
        "picked at random": rng.choice(len(xs), REMOVED, replace=False),
    }
    for name, removed in removals.items():
        chance = fnp.exp(-loss(train(start, xs, labels, removed)[-1], x, label))
        print(f"Trained without the {REMOVED} examples {name}: {chance:.2f}")

    sides = {"for": ranked[:SHOWN], "against": ranked[::-1][:SHOWN]}
    rows = {side: (xs[picked], labels[picked]) for side, picked in sides.items()}
    save_picture(options.picture, x, f"called a {label}", rows)
    print(f"Saved the most influential to {options.picture}")


if __name__ == "__main__":
    main()
