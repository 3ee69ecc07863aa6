"""Train a small convolutional network on Fashion-MNIST with differential privacy.

The model and the settings are those of Tramèr and Boneh, "Differentially Private Learning Needs
Better Features (or Much More Data)", ICLR 2021, who report 86.0% at epsilon 3. The images are by
Xiao, Rasul and Vollgraf: install Debian's dataset-fashion-mnist, or name a folder with their files.
"""

import argparse
import gzip
import math
import time
from pathlib import Path

import numpy as np
from tqdm import trange

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax, optim, privacy

FOLDER = Path("/usr/share/datasets/fashion-mnist")
SHAPES = [(8, 8, 1, 16), (4, 4, 16, 32), (512, 32), (32, 10)]
OPTIMIZER = optim.sgd(4.0, momentum=0.9)
CLIP_NORM, NOISE_MULTIPLIER, DELTA = 0.1, 2.15, 1e-5


def load(folder, part):
    """Images [n, 28, 28, 1] with pixels from 0 to 1, and their labels."""

    def read(name, header):
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 28, 28, 1) / np.float32(255)
    return images, read("labels-idx1", 8).astype(np.int64)


def initial_params(rng):
    def layer(shape):
        bound = math.prod(shape[:-1]) ** -0.5
        return tuple(rng.uniform(-bound, bound, s).astype(np.float32) for s in (shape, shape[-1]))

    return [layer(shape) for shape in SHAPES]


def logits(params, image):
    x = image[None]
    for (w, b), pad in zip(params[:2], (2, 0)):
        layouts = "NHWC", "HWIO", "NHWC"
        x = lax.conv_general_dilated(x, w, (2, 2), [(pad, pad)] * 2, dimension_numbers=layouts)
        x = lax.reduce_window(fnp.tanh(x + b), -math.inf, lax.max, (1, 2, 2, 1))
    (w1, b1), (w2, b2) = params[2:]
    return fnp.tanh(x.ravel() @ w1 + b1) @ w2 + b2


def loss(params, image, label):
    return -ft.nn.log_softmax(logits(params, image))[label]


@ft.jit
def update(params, state, gradient):
    updates, state = OPTIMIZER.update(gradient, state, params)
    return optim.apply_updates(params, updates), state


@ft.jit
def accuracy(params, images, labels):
    return (ft.vmap(logits, in_axes=(None, 0))(params, images).argmax(axis=1) == labels).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="has the four .gz files")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--batch-size", type=int, default=2048)
    options = parser.parse_args()
    try:
        train, test = load(options.folder, "train"), load(options.folder, "t10k")
    except OSError as error:
        parser.error(f"{error}. Install dataset-fashion-mnist, or give --folder.")

    start = time.perf_counter()
    private = privacy.DPSGD(
        loss,
        train,
        batch_size=options.batch_size,
        clip_norm=CLIP_NORM,
        noise_multiplier=NOISE_MULTIPLIER,
    )
    params = initial_params(np.random.default_rng(0))
    state = OPTIMIZER.init(params)
    for _ in trange(options.epochs * len(train[0]) // options.batch_size, disable=None):
        params, state = update(params, state, private.gradient(params))
    print(f"{private.steps} steps in {time.perf_counter() - start:.1f} s")
    print(f"Test accuracy: {accuracy(params, *test):.1%}")
    print(f"Privacy: epsilon {private.epsilon(DELTA):.2f} at delta {DELTA}")


if __name__ == "__main__":
    main()
