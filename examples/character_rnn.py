"""Learn a text one character at a time with an LSTM, and write more of it.

The text is the language reference that ships with Python, or a UTF-8 file that you name.
"""

import argparse
import math
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import trange

import funtensor as ft
from funtensor import data, lax, nn, optim, random

LENGTH, BATCH = 64, 32


class Writer(nn.Module):
    embedding: nn.Embedding
    lstm: nn.LSTM
    output: nn.Linear

    def __init__(self, alphabet, width, key):
        keys = random.split(key, 3)
        self.embedding = nn.Embedding(alphabet, 32, key=keys[0])
        self.lstm = nn.LSTM(32, width, key=keys[1])
        self.output = nn.Linear(width, alphabet, key=keys[2])

    def __call__(self, characters, hidden=None):
        features, hidden = self.lstm(self.embedding(characters), hidden)
        return self.output(features), hidden


def loss(model, rows):
    """In bits for each character."""
    return nn.losses.cross_entropy(model(rows[:, :-1])[0], rows[:, 1:]).mean() / math.log(2)


def train(model, loader, steps):
    optimizer = optim.chain(
        optim.clip_by_global_norm(1.0), optim.adam(optim.cosine_decay_schedule(1e-2, steps))
    )

    @ft.jit
    def step(model, moments, rows):
        updates, moments = optimizer.update(ft.grad(loss)(model, rows), moments)
        return optim.apply_updates(model, updates), moments

    moments = optimizer.init(model)
    for _, rows in zip(trange(steps, desc="training", leave=False, disable=None), loader.steps()):
        model, moments = step(model, moments, rows)
    return model


@ft.jit
def write(model, prompt, keys, temperature=0.6):
    """A character for each key, in one compiled loop."""

    def step(carry, key):
        logits, hidden = carry
        character = random.categorical(key, logits / temperature)
        logits, hidden = model(character[None], hidden)
        return (logits[0], hidden), character

    logits, hidden = model(prompt)
    return lax.scan(step, (logits[-1], hidden), keys)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    text = options.file.read_text("utf-8-sig") if options.file else "\n".join(topics.values())
    if len(text) < (least := 2 * BATCH * LENGTH):
        parser.error(f"the text has {len(text)} characters, and needs {least}")
    alphabet, codes = np.unique(list(text), return_inverse=True)
    rows = codes[: len(codes) // LENGTH * LENGTH].reshape(-1, LENGTH)
    seen, held_out = data.split(rows, [0.95, 0.05])

    ft.set_default_float(np.float32)
    model_key, order_key, sample_key = random.split(random.key(options.seed), 3)
    model = Writer(len(alphabet), options.width, model_key)
    model = train(model, data.Loader(seen, BATCH, key=order_key, last="drop"), options.steps)

    shares = np.bincount(codes) / len(codes)
    print(f"Bits a character, from frequencies alone: {-shares @ np.log2(shares):.2f}")
    print(f"Bits a character, on held-out text: {ft.jit(loss)(model, held_out[:1000]):.2f}\n")
    print("".join(alphabet[write(model, rows[0], random.split(sample_key, 500))]))


if __name__ == "__main__":
    main()
