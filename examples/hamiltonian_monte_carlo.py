"""Sample a banana-shaped distribution by Hamiltonian Monte Carlo, in many chains at once.

The code describes one chain. `grad` supplies the force, `scan` the loop, `vmap` the other chains,
and `jit` compiles it all into one native function.
"""

import argparse
import time

import numpy as np
from matplotlib.figure import Figure

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax, random

STEP_SIZE, LEAPFROG_STEPS, WARMUP = 0.15, 20, 100


def energy(q):
    """Minus the log density: x is standard normal, and y is normal around x**2 / 2."""
    x, y = q
    return x**2 / 2 + 2 * (y - x**2 / 2) ** 2


def transition(q, key):
    momentum_key, size_key, accept_key = random.split(key, 3)
    p = random.normal(momentum_key, q.shape)
    dt = STEP_SIZE * random.uniform(size_key, minval=0.5, maxval=1.5)  # a fixed one can resonate

    def leapfrog(_, state):
        q, p = state
        middle = q + dt / 2 * p
        p = p - dt * ft.grad(energy)(middle)
        return middle + dt / 2 * p, p

    new_q, new_p = lax.fori_loop(0, LEAPFROG_STEPS, leapfrog, (q, p))
    gain = energy(new_q) - energy(q) + fnp.sum(new_p**2 - p**2) / 2
    accepted = gain < random.exponential(accept_key)
    q = fnp.where(accepted, new_q, q)
    return q, (q, accepted)


def chain(key, draws):
    start_key, key = random.split(key)
    start = random.normal(start_key, (2,))
    _, (samples, accepted) = lax.scan(transition, start, random.split(key, WARMUP + draws))
    return samples[WARMUP:], accepted[WARMUP:]


def save_picture(path, samples):
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    plane, trace = figure.subplots(1, 2)
    grid = np.stack(np.meshgrid(np.linspace(-4, 4, 200), np.linspace(-2, 7, 200)))
    plane.hexbin(*samples.reshape(-1, 2).T, gridsize=70, extent=(-4, 4, -2, 7), bins="log")
    plane.contour(*grid, energy(grid), levels=[0.5, 2, 4.5], colors="white", linewidths=0.8)
    plane.set(xlabel="x", ylabel="y", title="Samples, and contours of the true density")
    trace.plot(samples[:3, :100, 1].T, linewidth=1)
    trace.set(xlabel="draw", ylabel="y", title="The first three chains")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=256)
    parser.add_argument("--draws", type=int, default=1000, help="in each chain")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", default="hamiltonian_monte_carlo.png")
    options = parser.parse_args()
    if min(options.chains, options.draws) < 1:
        parser.error("--chains and --draws must be positive")

    sample = ft.jit(ft.vmap(lambda key: chain(key, options.draws)))
    start = time.perf_counter()
    samples, accepted = sample(random.split(random.key(options.seed), options.chains))
    print(f"{accepted.size} draws in {time.perf_counter() - start:.2f} s, compiling included")
    print(f"Accepted: {accepted.mean():.1%}")
    for name, values, mean, variance in zip("xy", samples.T, (0, 0.5), (1, 0.75)):
        print(f"{name}: mean {values.mean():.3f} (exact {mean}), ", end="")
        print(f"variance {values.var():.3f} (exact {variance})")
    save_picture(options.picture, np.asarray(samples))
    print(f"Saved the samples to {options.picture}")


if __name__ == "__main__":
    main()
