"""Time and peak memory of clipped per-example gradients of DistilGPT2, beside Opacus's.

Every weight is trained, and the output layer is tied to the embedding. Each row is a process of
its own, and its memory is that process's peak, weights included (Linux). Opacus's ghost clipping
refuses tied weights, so its row unties them, and is of a slightly different model.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples"
CLIP_NORM = 1.0
ROWS = {  # each with the row that it is held against
    "funtensor plain": "funtensor plain",
    "funtensor clipped": "funtensor plain",
    "torch plain": "torch plain",
    "opacus hooks": "torch plain",
    "opacus ghost, untied": "torch plain",
}


def batch_of(options):
    """Windows of English text, from the help topics that come with Python."""
    from pydoc_data.topics import topics

    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(options.model, "tokenizer.json"))
    ids = tokenizer.encode(" ".join(" ".join(topics.values()).split())[:200_000]).ids
    windows = np.resize(ids, (options.batch, options.length + 1))
    return windows[:, :-1].copy(), windows[:, 1:].copy()


def funtensor_step(row, options):
    import gpt2

    import funtensor as ft
    import funtensor.numpy as fnp

    def loss(model, tokens, targets):
        picked = fnp.take_along_axis(ft.nn.log_softmax(model(tokens)), targets[:, None], axis=1)
        return -picked.mean()

    args = gpt2.load(options.model)[0], *batch_of(options)
    if row == "funtensor plain":
        step = ft.grad(lambda *args: ft.vmap(loss, in_axes=(None, 0, 0))(*args).sum())
    else:
        step = ft.per_example.clipped_sum(loss, CLIP_NORM)
        shapes = {(options.batch, *w.shape) for w in ft.tree.leaves(args[0]) if w.ndim == 2}
        choices = [c for c in ft.per_example.explain(step, *args) if c.type.shape in shapes]
        computed = [str(choice) for choice in choices if not choice.factored]
        count = f"{len(choices) - len(computed)} of {len(choices)}"
        print(f"{count} uses of weight matrices are factored", *computed, sep="\n", file=sys.stderr)
    step = ft.jit(step)
    return lambda: ft.tree.leaves(step(*args))


def torch_step(row, options):
    import torch
    from opacus.grad_sample import GradSampleModule, GradSampleModuleFastGradientClipping
    from opacus.optimizers import DPOptimizer
    from transformers import AutoModelForCausalLM
    from transformers.pytorch_utils import Conv1D

    warnings.filterwarnings("ignore", "Full backward hook")
    still = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
    model = AutoModelForCausalLM.from_pretrained(options.model, use_cache=False, **still).train()
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):  # Opacus has quick rules for Linear alone
            linear = torch.nn.Linear(*layer.weight.shape, device="meta")
            linear.weight, linear.bias = torch.nn.Parameter(layer.weight.T.contiguous()), layer.bias
            model.set_submodule(name, linear)
    tokens, targets = map(torch.from_numpy, batch_of(options))
    places = torch.arange(options.length).repeat(options.batch, 1)

    def losses():
        logits = model(tokens, position_ids=places).logits.flatten(0, 1)
        each = torch.nn.functional.cross_entropy(logits, targets.flatten(), reduction="none")
        return each.view_as(targets).mean(1)

    def plain():
        model.zero_grad()
        losses().sum().backward()
        return [p.grad for p in model.parameters()]

    def hooks():
        optimizer.zero_grad(set_to_none=True)
        losses().sum().backward()
        optimizer.clip_and_accumulate()
        return [p.summed_grad for p in model.parameters()]

    def ghost():
        model.zero_grad(set_to_none=True)
        each = losses()
        each.sum().backward(retain_graph=True)
        torch.nn.Module.zero_grad(model)
        model.disable_hooks()
        (model.get_clipping_coef() * each).sum().backward()
        model.enable_hooks()
        return [p.grad for p in model.parameters()]

    if row == "torch plain":
        return plain
    if row == "opacus hooks":
        model = GradSampleModule(model, loss_reduction="sum")
        settings = {"noise_multiplier": 0, "max_grad_norm": CLIP_NORM, "loss_reduction": "sum"}
        sgd = torch.optim.SGD(model.parameters(), lr=0)
        optimizer = DPOptimizer(sgd, expected_batch_size=options.batch, **settings)
        return hooks
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    model = GradSampleModuleFastGradientClipping(
        model, loss_reduction="sum", max_grad_norm=CLIP_NORM
    )
    return ghost


def measure(row, options):
    sys.path[0] = str(EXAMPLES)  # for `import gpt2`
    step = (funtensor_step if row.startswith("funtensor") else torch_step)(row, options)
    times = []
    for _ in range(1 + options.repeats):
        result, start = None, time.perf_counter()  # one result is alive at a time
        result = step()
        times.append(time.perf_counter() - start)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    norm = sum(np.square(np.asarray(g), dtype=np.float64).sum() for g in result) ** 0.5
    return {"first": times[0], "seconds": statistics.median(times[1:]), "MB": peak, "norm": norm}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--alone", action="store_true", help="leave out PyTorch and Opacus")
    parser.add_argument("--child", choices=ROWS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(options.child, options)))
        return

    print(f"{'':22}{'first s':>9}{'s':>8}{'x plain':>9}{'MB':>8}{'x plain':>9}{'norm of sum':>13}")
    found = {}
    for row in list(ROWS)[: 2 if options.alone else None]:
        command = [sys.executable, *sys.argv, "--child", row]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        own = found[row] = json.loads(output.splitlines()[-1])
        slower, larger = (own[key] / found[ROWS[row]][key] for key in ("seconds", "MB"))
        times = f"{own['first']:9.2f}{own['seconds']:8.2f}{slower:9.2f}"
        print(f"{row:22}{times}{own['MB']:8.0f}{larger:9.2f}{own['norm']:13.5f}", flush=True)
    if not options.alone:
        norms = (found[row]["norm"] for row in ("funtensor clipped", "opacus hooks"))
        np.testing.assert_allclose(*norms, rtol=1e-3, err_msg="the clipped sums differ")


if __name__ == "__main__":
    main()
