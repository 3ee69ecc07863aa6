"""Learn word vectors by skip-gram with negative sampling, and list nearest neighbours.

The text is the language reference that ships with Python, or a UTF-8 file that you name.
"""

import argparse
import re
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import trange

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import data, lax, nn, optim, random

FEATURES, WINDOW, NEGATIVES, BATCH, LEAST_COUNT = 48, 4, 5, 1024, 5


class SkipGram(nn.Module):
    words: nn.Embedding
    contexts: nn.Embedding


def loss(model, word, context, strangers):
    """Of one pair: tell the word's real neighbour from words that were drawn at random."""
    scores = model.contexts(fnp.append(context, strangers)) @ model.words(word) / FEATURES**0.5
    return nn.losses.binary_cross_entropy_with_logits(scores, fnp.arange(len(scores)) == 0).sum()


def neighbouring_pairs(ids, rng):
    """Frequent words say little about their neighbours, so most of them are left out first."""
    shares = np.bincount(ids) / len(ids)
    ids = ids[rng.random(len(ids)) < np.sqrt(1e-3 / shares[ids])]
    pairs = np.concatenate([np.c_[ids[:-gap], ids[gap:]] for gap in range(1, WINDOW + 1)])
    return np.concatenate([pairs, pairs[:, ::-1]])


def train(pairs, count, epochs, key):
    *table_keys, order_key, noise_key = random.split(key, 4)
    model = SkipGram(*[nn.Embedding(count, FEATURES, key=key) for key in table_keys])
    model = ft.tree.map(lambda table: table / 10, model)
    loader = data.Loader(pairs, BATCH, key=order_key, last="drop")
    optimizer = optim.adam(optim.linear_schedule(0.03, 0, epochs * len(loader)))
    weights = np.bincount(pairs[:, 0], minlength=count) ** 0.75

    def mean_loss(model, *batch):
        return ft.vmap(loss, in_axes=(None, 0, 0, 0))(model, *batch).mean()

    def step(carry, turn):
        (model, moments), (batch, key) = carry, turn
        strangers = random.choice(key, count, (BATCH, NEGATIVES), p=weights / weights.sum())
        value, grads = ft.value_and_grad(mean_loss)(model, *batch.T, strangers)
        updates, moments = optimizer.update(grads, moments)
        return (optim.apply_updates(model, updates), moments), value

    @ft.jit
    def epoch(carry, number):
        keys = random.split(random.fold_in(noise_key, number), len(loader))
        return lax.scan(step, carry, (loader.stacked(number), keys))

    carry = model, optimizer.init(model)
    for number in (bar := trange(epochs, desc="training", leave=False, disable=None)):
        carry, losses = epoch(carry, number)
        bar.set_postfix(loss=float(losses.mean()))
    return carry[0].words.weight


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--words", nargs="+", help="whose neighbours to list")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    text = options.file.read_text("utf-8-sig") if options.file else "\n".join(topics.values())
    tokens = re.findall(r"[^\W\d_]{2,}", text.lower())
    vocabulary = [word for word, n in Counter(tokens).most_common() if n >= LEAST_COUNT]
    if len(vocabulary) < 100:
        parser.error(f"the text needs 100 words that occur {LEAST_COUNT} times each")
    number = {word: i for i, word in enumerate(vocabulary)}
    usual = ["integer", "exception", "loop", "breakpoint", "addition", "uppercase"]
    asked = options.words or (vocabulary[50:100:10] if options.file else usual)
    if unknown := [word for word in asked if word.lower() not in number]:
        parser.error(f"{unknown[0]!r} does not occur {LEAST_COUNT} times in the text")

    ft.set_default_float(np.float32)
    ids = np.array([number[word] for word in tokens if word in number])
    pairs = neighbouring_pairs(ids, np.random.default_rng(options.seed))
    vectors = train(pairs, len(vocabulary), options.epochs, random.key(options.seed))
    for word in asked:
        _, nearest = lax.top_k(nn.cosine_similarity(vectors, vectors[number[word.lower()]]), 7)
        print(f"{word}: {' '.join(vocabulary[i] for i in nearest[1:].tolist())}")


if __name__ == "__main__":
    main()
