"""Classify scikit-learn's handwritten digits on any number of processes, and resume on any other.

    mpiexec -n 2 python examples/data_parallel.py --checkpoint digits.safetensors --epochs 10
    mpiexec -n 3 python examples/data_parallel.py --checkpoint digits.safetensors --epochs 20

The result is the same, up to rounding, as that of 20 epochs without mpiexec.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import distributed, lax

SIZES = 64, 128, 10
optimizer = ft.optim.adam(3e-3)


def digits():
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    return (images / 16).astype(np.float32), labels


def initial_state(key):
    """Every rank has the same key, and so the same parameters."""
    shapes = list(itertools.pairwise(SIZES))
    params = [
        (ft.random.normal(k, shape, "float32") * shape[0] ** -0.5, fnp.zeros(shape[1], "float32"))
        for k, shape in zip(ft.random.split(key, len(shapes)), shapes)
    ]
    return params, optimizer.init(params)


def logits(params, images):
    (w1, b1), (w2, b2) = params
    return ft.nn.relu(images @ w1 + b1) @ w2 + b2


def summed_loss(params, images, labels, mask):
    losses = -ft.nn.log_softmax(logits(params, images))[fnp.arange(len(labels)), labels]
    return fnp.where(mask, losses, 0).sum()


def step(state, item):
    (params, moments), (batch, mask) = state, item
    mine = ft.value_and_grad(summed_loss)(params, *batch, mask)
    # Add up first and divide after: the ranks may hold different numbers of real examples.
    totals, count = lax.psum((mine, mask.sum(dtype="float32")), "ranks")
    loss, gradient = ft.tree.map(lambda total: total / count, totals)
    updates, moments = optimizer.update(gradient, moments, params)
    return (ft.optim.apply_updates(params, updates), moments), loss


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--checkpoint", type=Path, help="resumed from, and written each epoch")
    options = parser.parse_args()

    distributed.init("ranks")
    split_key, order_key, params_key = ft.random.split(ft.random.key(0), 3)
    train, test = ft.data.split(distributed.once(digits), [0.8, 0.2], key=split_key)
    loader = ft.data.Loader(train, 100, key=order_key, last="pad", axis_name="ranks")
    run_epoch = ft.jit(lambda state, epoch: lax.scan(step, state, loader.stacked(epoch)))

    state, done = initial_state(params_key), 0
    if options.checkpoint and distributed.once(options.checkpoint.exists):
        state, done = distributed.load(options.checkpoint, like=(state, done))
    for epoch in range(done, options.epochs):
        state, losses = run_epoch(state, epoch)
        if options.checkpoint:
            distributed.save(options.checkpoint, (state, epoch + 1))
        if distributed.rank() == 0:
            print(f"Epoch {epoch + 1}: loss {losses.mean():.4f}", flush=True)

    if distributed.rank() == 0:
        images, labels = test.arrays
        print(f"Test accuracy: {(logits(state[0], images).argmax(axis=1) == labels).mean():.1%}")


if __name__ == "__main__":
    main()
