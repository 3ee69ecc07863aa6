"""Find wrong labels by the size of each example's gradient.

We flip some labels of scikit-learn's handwritten digits (the UCI set by Alpaydin and Kaynak),
and train a small classifier briefly. It learns what the digits have in common before it learns
the flipped ones by heart, so those keep pulling on the weights, and their gradients stay large.
"""

import argparse
import itertools
import time

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import funtensor as ft
import funtensor.numpy as fnp

WIDTHS = [64, 128, 10]
TRAINING_EXAMPLES = 1500
BATCH = 50
LEARNING_RATE = 0.2


def logits(params, x):
    for w, b in params[:-1]:
        x = fnp.tanh(x @ w + b)
    w, b = params[-1]
    return x @ w + b


def loss(params, x, label):
    """Of one example. `vmap` supplies the batch."""
    return -ft.nn.log_softmax(logits(params, x))[label]


@ft.jit
def train_step(params, xs, labels):
    def mean_loss(params):
        return ft.vmap(loss, in_axes=(None, 0, 0))(params, xs, labels).mean()

    return ft.tree.map(lambda p, g: p - LEARNING_RATE * g, params, ft.grad(mean_loss)(params))


def gradient_norm(params, x, label):
    gradient = ft.grad(loss)(params, x, label)
    return fnp.sqrt(sum(fnp.sum(g**2) for g in ft.tree.leaves(gradient)))


gradient_norms = ft.jit(ft.vmap(gradient_norm, in_axes=(None, 0, 0)))


def train(xs, labels, epochs, rng):
    params = [
        (rng.standard_normal((m, n), np.float32) * m**-0.5, np.zeros(n, np.float32))
        for m, n in itertools.pairwise(WIDTHS)
    ]
    for _ in trange(epochs, desc="training", unit="epoch", leave=False, disable=None):
        for batch in rng.permutation(len(xs)).reshape(-1, BATCH):
            params = train_step(params, xs[batch], labels[batch])
    return params


def save_picture(path, xs, labels, truth, norms):
    figure = Figure(figsize=(10, 6.2), layout="constrained")
    figure.suptitle("The examples with the largest gradients. Red: we had flipped the label.")
    for axes, x, label, true, norm in zip(figure.subplots(4, 8).flat, xs, labels, truth, norms):
        axes.imshow(x.reshape(8, 8), cmap="gray_r")
        title = f"labelled {label}" + f", is {true}" * int(label != true)
        axes.set_title(
            f"{title}\nnorm {norm:.1f}", fontsize=9, color="black" if label == true else "firebrick"
        )
        axes.set(xticks=[], yticks=[])
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flips", type=int, default=100, help="labels to make wrong")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", default="suspects.png")
    options = parser.parse_args()
    if not 0 < options.flips <= TRAINING_EXAMPLES:
        parser.error(f"--flips must be from 1 to {TRAINING_EXAMPLES}")

    rng, digits = np.random.default_rng(options.seed), load_digits()
    images = (digits.data / 16).astype(np.float32)
    seen, held_out = np.split(rng.permutation(len(images)), [TRAINING_EXAMPLES])
    xs, truth, labels = images[seen], digits.target[seen], digits.target[seen]
    flipped = rng.choice(len(labels), options.flips, replace=False)
    labels[flipped] = (truth[flipped] + rng.integers(1, 10, options.flips)) % 10

    params = train(xs, labels, options.epochs, rng)
    correct = logits(params, images[held_out]).argmax(axis=1) == digits.target[held_out]
    print(f"Accuracy on {len(held_out)} held-out digits: {correct.mean():.1%}")

    gradient_norms(params, xs, labels)  # the first call compiles
    start = time.perf_counter()
    norms = np.asarray(gradient_norms(params, xs, labels))
    print(f"{len(xs)} per-example gradient norms in {1e3 * (time.perf_counter() - start):.1f} ms")

    ranked = np.argsort(-norms)
    found = np.isin(ranked[: options.flips], flipped).sum()
    print(f"Flipped labels among the {options.flips} largest: {found} of {options.flips}")
    save_picture(options.picture, xs[ranked], labels[ranked], truth[ranked], norms[ranked])
    print(f"Saved the top suspects to {options.picture}")


if __name__ == "__main__":
    main()
