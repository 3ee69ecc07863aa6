"""Classify handwritten digits with a convolutional network.

The data are scikit-learn's 8 by 8 digits (the UCI set by Alpaydin and Kaynak). The model shows
what is explicit here: dropout takes a key, and batch normalisation takes and returns its state.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import funtensor as ft
from funtensor import data, nn, optim, random


def network(key):
    first, second, third = random.split(key, 3)
    return nn.Sequential(
        nn.Conv(1, 16, (3, 3), padding="same", key=first),
        nn.relu,
        nn.Conv(16, 32, (3, 3), padding="same", bias=False, key=second),
        nn.BatchNorm(32),
        nn.relu,
        nn.MaxPool((2, 2)),
        nn.Flatten(3),
        nn.Dropout(0.25),
        nn.Linear(4 * 4 * 32, 10, key=third),
    )


def loss(model, state, key, images, labels):
    logits, state = model(images, state=state, key=key, training=True)
    return nn.losses.cross_entropy(logits, labels).mean(), state


def train(dataset, epochs, key):
    model_key, order_key, dropout_key = random.split(key, 3)
    model, loader = network(model_key), data.Loader(dataset, 32, key=order_key, last="drop")
    optimizer = optim.adamw(optim.cosine_decay_schedule(5e-3, epochs * len(loader)))

    @ft.jit
    def step(model, state, moments, count, batch):
        key = random.fold_in(dropout_key, count)
        grads, state = ft.grad(loss, has_aux=True)(model, state, key, *batch)
        updates, moments = optimizer.update(grads, moments, model)
        return optim.apply_updates(model, updates), state, moments

    state, moments = model.initial_state(), optimizer.init(model)
    counts = trange(epochs * len(loader), desc="training", leave=False, disable=None)
    for count, batch in zip(counts, loader.steps()):
        model, state, moments = step(model, state, moments, count, batch)
    return model, state


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", metavar="FILE", help="keep the trained model in this file")
    options = parser.parse_args()

    ft.set_default_float(np.float32)
    digits, (split_key, train_key) = load_digits(), random.split(random.key(options.seed))
    images = (digits.images[..., None] / 16).astype(np.float32)
    seen, held_out = data.split((images, digits.target), [0.8, 0.2], key=split_key)

    model, state = train(seen, options.epochs, train_key)
    images, labels = held_out.arrays
    logits, _ = model(images, state=state, training=False)
    print(nn.summary(model))
    print(f"Accuracy on {len(labels)} held-out digits: {(logits.argmax(-1) == labels).mean():.1%}")
    if options.save:
        ft.save(options.save, (model, state))


if __name__ == "__main__":
    main()
