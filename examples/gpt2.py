"""Generate text with DistilGPT2, from the weights that Hugging Face publishes (Apache 2.0).

The prompt fills a cache of keys and values, and one compiled loop then samples every new token.
The first run downloads 350 MB. `--model` also takes another GPT-2, or a folder that holds one.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax, nn, random

MODEL = "distilbert/distilgpt2"


class GPT2(nn.Module):
    """The published arrays by name: the embeddings and last norm, and then those of each block."""

    weights: dict[str, ft.Array]
    blocks: list[dict[str, ft.Array]]
    heads: int = nn.static()

    def __call__(self, tokens):
        """Logits [length, vocabulary] of what follows each of the tokens [length]."""
        return self.logits(self.read(tokens)[0])

    def logits(self, x):
        return norm(self.weights, "ln_f", x) @ self.weights["wte.weight"].T

    def read(self, tokens, cache=None, start=0):
        """The features of tokens that stand from `start` on, and the cache with theirs added."""
        places = start + fnp.arange(len(tokens))
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][places]
        new_cache = []
        for i, block in enumerate(self.blocks):
            projected = dense(block, "attn.c_attn", norm(block, "ln_1", x))
            q, k, v = fnp.unstack(projected.reshape(len(x), 3, self.heads, -1), axis=1)
            if cache is not None:
                k = lax.dynamic_update_slice_in_dim(cache[i][0], k, start, 0)
                v = lax.dynamic_update_slice_in_dim(cache[i][1], v, start, 0)
            new_cache.append((k, v))
            mixed = nn.dot_product_attention(q, k, v, mask=fnp.arange(len(k)) <= places[:, None])
            x = x + dense(block, "attn.c_proj", mixed.reshape(x.shape))
            wide = nn.gelu(dense(block, "mlp.c_fc", norm(block, "ln_2", x)))
            x = x + dense(block, "mlp.c_proj", wide)
        return x, new_cache


def dense(weights, name, x):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def norm(weights, name, x):
    return nn.standardize(x) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def generate(model, prompt, count, key, temperature):
    """`count` tokens that follow the prompt. At temperature 0, each is the most likely one."""

    def sample(features, key):
        logits = model.logits(features[-1])
        return random.categorical(key, logits / temperature) if temperature else logits.argmax()

    def step(carry, turn):
        (token, cache), (place, key) = carry, turn
        features, cache = model.read(token[None], cache, place)
        token = sample(features, key)
        return (token, cache), token

    features, cache = model.read(prompt)
    cache = ft.tree.map(lambda x: fnp.pad(x, [(0, count - 1), (0, 0), (0, 0)]), cache)
    keys = random.split(key, count)
    first = sample(features, keys[0])
    _, rest = lax.scan(step, (first, cache), (len(prompt) + fnp.arange(count - 1), keys[1:]))
    return fnp.concatenate([first[None], rest])


generate = ft.jit(generate, static_argnames=["count", "temperature"])


def load(name=MODEL):
    """The model and its tokenizer, from a folder or from Hugging Face."""

    def path(file):
        return Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))

    config = json.loads(path("config.json").read_bytes())
    weights, blocks = {}, [{} for _ in range(config["n_layer"])]
    for key, array in load_file(path("model.safetensors")).items():
        key, array = key.removeprefix("transformer."), fnp.asarray(array, np.float32, copy=None)
        if not key.startswith("h."):
            weights[key] = array
        elif not key.endswith((".attn.bias", ".attn.masked_bias")):  # stored masks, not weights
            _, block, key = key.split(".", 2)
            blocks[int(block)][key] = array
    return GPT2(weights, blocks, config["n_head"]), Tokenizer.from_file(str(path("tokenizer.json")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn mathematics is")
    parser.add_argument("--tokens", type=int, default=60)
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default=MODEL)
    options = parser.parse_args()

    model, tokenizer = load(options.model)
    prompt = np.array(tokenizer.encode(options.prompt).ids)
    context = len(model.weights["wpe.weight"])
    if not 0 < len(prompt) < len(prompt) + options.tokens <= context:
        parser.error(f"the prompt and --tokens need a token each, and {context} at most together")
    if not options.temperature >= 0:
        parser.error("--temperature must not be negative")

    start, key = time.perf_counter(), random.key(options.seed)
    tokens = generate(model, prompt, options.tokens, key, options.temperature).tolist()
    seconds = time.perf_counter() - start
    text = tokenizer.decode(tokens, skip_special_tokens=False)
    print(options.prompt + text.partition("<|endoftext|>")[0])
    print(f"\n{len(tokens)} tokens in {seconds:.1f} s, compilation included")


if __name__ == "__main__":
    main()
