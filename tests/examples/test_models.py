"""The examples that train or run a model, as a user runs them. Nothing is downloaded."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import softmax
from sklearn.datasets import load_digits
from tokenizers import Tokenizer, models, pre_tokenizers

import funtensor as ft
from tests.helpers import close, same

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def output_of(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    default = ft.get_default_float()
    yield run
    ft.set_default_float(default)


def test_the_convnet_reads_digits_and_is_saved(output_of, tmp_path):
    output = output_of("digits_convnet.py", "--epochs", 3, "--save", tmp_path / "digits")
    assert float(re.search(r"digits: ([\d.]+)%", output)[1]) > 95
    blank = runpy.run_path(str(EXAMPLES / "digits_convnet.py"))["network"](ft.random.key(1))
    model, state = ft.load(tmp_path / "digits", like=(blank, blank.initial_state()))
    digits = load_digits()
    logits, _ = model(digits.images[:200, ..., None] / 16, state=state, training=False)
    assert (logits.argmax(-1) == digits.target[:200]).mean() > 0.95


def test_the_rnn_beats_the_frequencies(output_of):
    output = output_of("character_rnn.py", "--steps", 100, "--width", 32)
    frequencies, learned = map(float, re.findall(r"Bits a character.*: ([\d.]+)", output))
    assert learned < frequencies - 0.5


def test_word_vectors_find_related_words(output_of):
    output = output_of("word_vectors.py", "--epochs", 3, "--words", "uppercase")
    assert {"lowercase", "titlecase", "cased"} & set(output.split())


@pytest.fixture
def tiny_gpt2(tmp_path):
    """A folder in the published format, with random weights; and those weights."""
    rng, shapes = np.random.default_rng(0), {"ln_f": (8,)}
    for i in range(2):
        shapes |= {f"h.{i}.ln_1": (8,), f"h.{i}.attn.c_attn": (8, 24), f"h.{i}.attn.c_proj": (8, 8)}
        shapes |= {f"h.{i}.ln_2": (8,), f"h.{i}.mlp.c_fc": (8, 32), f"h.{i}.mlp.c_proj": (32, 8)}
    named = {f"{k}.weight": s for k, s in shapes.items()} | {"h.0.attn.bias": (1, 1, 16, 16)}
    named |= {f"{k}.bias": s[-1:] for k, s in shapes.items()}
    named |= {"wte.weight": (26, 8), "wpe.weight": (16, 8)}
    weights = {k: rng.standard_normal(s, np.float32) for k, s in named.items()}
    save_file({f"transformer.{k}": w for k, w in weights.items()}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"n_layer": 2, "n_head": 2}))
    tokenizer = Tokenizer(models.WordLevel({chr(97 + i): i for i in range(26)}, "z"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path, weights


def logits_by_hand(w, tokens):
    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens].astype(float) + w["wpe.weight"][: len(tokens)]
    for h in ("h.0", "h.1"):
        parts = np.split(dense(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x)), 6, 1)
        heads = [
            softmax(np.where(np.tri(len(x)), q @ k.T / 2, -np.inf), 1) @ v
            for q, k, v in (parts[::2], parts[1::2])
        ]
        x = x + dense(f"{h}.attn.c_proj", np.hstack(heads))
        u = dense(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))
        u = u / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3)))
        x = x + dense(f"{h}.mlp.c_proj", u)
    return norm("ln_f", x) @ w["wte.weight"].T


def test_gpt2_with_a_cache_decodes_as_it_does_without(output_of, tiny_gpt2):
    (folder, weights), tokens = tiny_gpt2, [2, 0, 1]
    for _ in range(13):
        tokens.append(logits_by_hand(weights, tokens)[-1].argmax())
    output = output_of("gpt2.py", "c a b", "--model", folder, "--tokens", 13, "--temperature", 0)
    same([ord(c) - 97 for c in output.splitlines()[0].replace(" ", "")], tokens)

    model, _ = runpy.run_path(str(EXAMPLES / "gpt2.py"))["load"](folder)
    tokens = np.arange(16)
    close(model(tokens), logits_by_hand(weights, tokens), atol=1e-3)
    cache = ft.tree.map(lambda x: x.at[9:].set(0), model.read(tokens)[1])
    close(model.logits(model.read(tokens[9:], cache, 9)[0]), model(tokens)[9:], atol=1e-3)
