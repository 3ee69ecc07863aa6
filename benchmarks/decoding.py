"""Check the GPT-2 example against the transformers library, and time greedy decoding in both.

PyTorch decodes in a bare loop over its key-value cache, without the overhead of `generate`. Each
library is timed in a process of its own, so that neither one's idle threads slow the other.
"""

import argparse
import multiprocessing
import runpy
import statistics
import time
from pathlib import Path

import numpy as np

import funtensor as ft

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt2.py"))
PROMPT = "A functional array library is small enough to read, and the first thing that it does is"
TOLERANCE = 1e-5  # of the largest logit


def ours(name):
    model, tokenizer = EXAMPLE["load"](name)
    prompt = np.array(tokenizer.encode(PROMPT).ids)

    def decode(count):
        return EXAMPLE["generate"](model, prompt, count, ft.random.key(0), 0).tolist()

    return lambda: np.asarray(ft.jit(lambda model: model(prompt))(model)), decode


def pytorch(name):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    prompt = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids

    def decode(count):
        tokens, cache, found = prompt, None, []
        for _ in range(count):
            result = model(tokens, cache=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = result.logits.argmax(-1), result.cache
            found.append(tokens.item())
        return found

    return lambda: model(prompt).logits[0].numpy(), decode


def measure(library, options):
    logits, decode = library(options.model)
    seconds = []
    for _ in range(1 + options.repeats):
        start = time.perf_counter()
        tokens = decode(options.tokens)
        seconds.append(time.perf_counter() - start)
    return logits(), tokens, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=EXAMPLE["MODEL"])
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=5, help="0 only checks")
    options = parser.parse_args()

    results = []
    for library in (ours, pytorch):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            results.append(pool.apply(measure, (library, options)))
    (logits, tokens, _), (wanted, wanted_tokens, _) = results
    error, largest = abs(logits - wanted).max(), abs(wanted).max()
    print(f"Logits {logits.shape} differ by {error:.1e} at most; the largest is {largest:.0f}")
    equal = sum(a == b for a, b in zip(tokens, wanted_tokens))
    print(f"{equal} of {options.tokens} greedy tokens are the same")
    for name, (_, _, (first, *later)) in zip(("funtensor", "PyTorch"), results):
        if later:
            rate = options.tokens / statistics.median(later)
            print(f"{name:10} {rate:6.1f} tokens/s (the first call took {first:.1f} s)")
    if not error <= TOLERANCE * largest or tokens != wanted_tokens:
        raise SystemExit("The two do not agree.")


if __name__ == "__main__":
    main()
