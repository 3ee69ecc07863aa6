"""Show that optimizers, clipping and schedules follow PyTorch's, step after step.

Both sides descend the same noisy quadratic in float64, ours in one compiled scan. An error is the
largest over all steps and parameters, relative to the largest parameter.
"""

import numpy as np
import torch
from torch.optim import lr_scheduler as rates

import funtensor as ft
from funtensor import optim

STEPS, RATE, TOLERANCE = 500, 0.02, 1e-9
RNG = np.random.default_rng(0)
START, PUSHES = RNG.standard_normal(20), RNG.standard_normal((STEPS, 20))

NAMES = "SGD", "Adam", "AdamW", "Adamax", "Adadelta", "Adagrad", "RMSprop", "ASGD", "Rprop"
DECAY = {"weight_decay": 0.1}
BETAS = {"b1": 0.8, "b2": 0.9, "eps": 1e-3}

# PyTorch's name, and our settings.
OPTIMIZERS = [
    *[(name, {}) for name in NAMES],
    ("SGD", {"momentum": 0.9, "dampening": 0.2, **DECAY}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("Adam", {**BETAS, **DECAY, "amsgrad": True}),
    ("AdamW", {**BETAS, **DECAY, "amsgrad": True}),
    ("Adamax", {**BETAS, **DECAY}),
    ("Adadelta", {"rho": 0.8, "eps": 1e-3, **DECAY}),
    ("Adagrad", {"initial_accumulator_value": 0.5, "eps": 1e-3, "lr_decay": 0.01, **DECAY}),
    ("RMSprop", {"decay": 0.9, "eps": 1e-3, "centered": True, "momentum": 0.5, **DECAY}),
    ("ASGD", {"lambd": 0.1, "alpha": 0.6, "t0": 100, **DECAY}),
    ("Rprop", {"eta_minus": 0.6, "eta_plus": 1.4, "min_step_size": 1e-3, "max_step_size": 0.1}),
]

SCHEDULES = {
    "StepLR": (
        optim.exponential_decay(RATE, 70, 0.5, staircase=True),
        lambda o: rates.StepLR(o, 70, 0.5),
    ),
    "MultiStepLR": (
        optim.piecewise_constant_schedule(RATE, {30: 0.3, 200: 0.3}),
        lambda o: rates.MultiStepLR(o, [30, 200], 0.3),
    ),
    "ExponentialLR": (
        optim.exponential_decay(RATE, 1, 0.99),
        lambda o: rates.ExponentialLR(o, 0.99),
    ),
    "CosineAnnealingLR": (
        optim.cosine_decay_schedule(RATE, STEPS, 0.1),
        lambda o: rates.CosineAnnealingLR(o, STEPS, 0.1 * RATE),
    ),
    "LinearLR, then CosineAnnealingLR": (
        optim.warmup_cosine_decay_schedule(0.1 * RATE, RATE, 50, STEPS),
        lambda o: rates.SequentialLR(
            o, [rates.LinearLR(o, 0.1, 1, 50), rates.CosineAnnealingLR(o, STEPS - 50)], [50]
        ),
    ),
}

CLIPS = {
    "clip_grad_norm_": (optim.clip_by_global_norm, 4.5),
    "clip_grad_value_": (optim.clip, 1.0),
}


def translated(settings):
    """Our settings under PyTorch's names."""
    result = {"alpha" if name == "decay" else name: value for name, value in settings.items()}
    for name, pair in [
        ("betas", ("b1", "b2")),
        ("etas", ("eta_minus", "eta_plus")),
        ("step_sizes", ("min_step_size", "max_step_size")),
    ]:
        if pair[0] in result:
            result[name] = tuple(map(result.pop, pair))
    return result


def our_path(optimizer, averaged=False):
    def step(carry, push):
        params, state = carry
        updates, state = optimizer.update(params + push, state, params)
        params = optim.apply_updates(params, updates)
        return (params, state), optim.averaged_params(state) if averaged else params

    return ft.jit(lambda p: ft.lax.scan(step, (p, optimizer.init(p)), PUSHES)[1])(START)


def their_path(name, settings=None, scheduler=None, clip=None, averaged=False):
    params, path = torch.tensor(START, requires_grad=True), []
    optimizer = getattr(torch.optim, name)([params], RATE, **translated(settings or {}))
    scheduler = scheduler and scheduler(optimizer)
    for push in torch.tensor(PUSHES):
        params.grad = params.detach() + push
        if clip:
            getattr(torch.nn.utils, clip)(params, CLIPS[clip][1])
        optimizer.step()
        if scheduler:
            scheduler.step()
        path.append((optimizer.state[params]["ax"] if averaged else params).detach().clone())
    return torch.stack(path).numpy()


def cases():
    for name, settings in OPTIMIZERS:
        ours = getattr(optim, name.lower())(RATE, **settings)
        yield " ".join([name, *settings]), our_path(ours), their_path(name, settings)
        if "t0" in settings:
            theirs = their_path(name, settings, averaged=True)
            yield "ASGD, its average", our_path(ours, averaged=True), theirs
    for name, (schedule, scheduler) in SCHEDULES.items():
        yield f"AdamW {name}", our_path(optim.adamw(schedule)), their_path("AdamW", None, scheduler)
    for name, (clip, limit) in CLIPS.items():
        ours = optim.chain(clip(limit), optim.sgd(RATE))
        yield f"SGD {name}", our_path(ours), their_path("SGD", clip=name)


def main():
    torch.set_default_dtype(torch.float64)
    errors = []
    for name, ours, theirs in cases():
        errors.append(float(abs(ours - theirs).max() / abs(theirs).max()))
        print(f"{name:64} {errors[-1]:9.1e}{'' if errors[-1] <= TOLERANCE else '  DIFFERS'}")
    worst = np.max(errors)
    print(f"{len(errors)} cases of {STEPS} steps, PyTorch {torch.__version__}; worst {worst:.1e}")
    raise SystemExit(int(not worst <= TOLERANCE))


if __name__ == "__main__":
    main()
