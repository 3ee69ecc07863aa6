"""Recover the rates of a predator-prey model from noisy counts, by differentiating its solver.

The counts are simulated from the Lotka-Volterra equations, so the true rates are known. Each
step of the fit takes the Jacobian of a whole Runge-Kutta solution.
"""

import argparse

from matplotlib.figure import Figure

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax, random

NAMES = ["birth", "predation", "death", "conversion", "first prey", "first predators"]
TRUTH = fnp.asarray([1.1, 0.4, 0.8, 0.1, 12.0, 1.5])
GUESS = fnp.asarray([0.8, 0.3, 1.0, 0.15, 8.0, 2.0])
DT, STEPS, STEPS_PER_COUNT, NOISE = 0.01, 2000, 50, 0.1


def solve(params):
    """The populations after each step, as an array (STEPS, 2)."""
    birth, predation, death, conversion = params[:4]

    def slope(y):
        return y * fnp.stack([birth - predation * y[1], conversion * y[0] - death])

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + DT / 2 * k1)
        k3 = slope(y + DT / 2 * k2)
        k4 = slope(y + DT * k3)
        y = y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return lax.scan(step, params[4:], None, length=STEPS)[1]


@ft.jit
def fit(counts):
    """Levenberg-Marquardt in the logarithms of the parameters. Also gives their covariance."""

    def residuals(logs):
        return fnp.log(solve(fnp.exp(logs))[::STEPS_PER_COUNT] / counts).ravel() / NOISE

    def improve(_, state):
        logs, damping = state
        r, jacobian = residuals(logs), ft.jacfwd(residuals)(logs)
        curvature = jacobian.T @ jacobian + damping * fnp.eye(len(logs))
        trial = logs - fnp.linalg.solve(curvature, jacobian.T @ r)
        better = fnp.sum(residuals(trial) ** 2) < fnp.sum(r**2)
        return fnp.where(better, trial, logs), damping * fnp.where(better, 0.2, 5)

    logs, _ = lax.fori_loop(0, 25, improve, (fnp.log(GUESS), 1e3))
    jacobian = ft.jacfwd(residuals)(logs)
    return fnp.exp(logs), fnp.linalg.inv(jacobian.T @ jacobian)


def save_picture(path, counts, params):
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes, times = figure.subplots(), DT * fnp.arange(1, STEPS + 1)
    fitted, guessed = solve(params), solve(GUESS)
    for i, name in enumerate(["prey", "predators"]):
        axes.plot(times[::STEPS_PER_COUNT], counts[:, i], f"C{i}o", label=f"{name}, counted")
        axes.plot(times, fitted[:, i], f"C{i}-", label="fitted")
        axes.plot(times, guessed[:, i], f"C{i}:", label="first guess")
    axes.set(xlabel="time", ylabel="population", title="A Lotka-Volterra model fitted to counts")
    figure.legend(loc="outside right center")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", default="fit_ode.png")
    options = parser.parse_args()

    exact = solve(TRUTH)[::STEPS_PER_COUNT]
    counts = exact * random.lognormal(random.key(options.seed), NOISE, exact.shape)
    params, covariance = fit(counts)
    errors = params * fnp.sqrt(fnp.diagonal(covariance))
    for name, value, error, true in zip(NAMES, params, errors, TRUTH):
        print(f"{name:>15}: {value:6.3f} +- {error:.3f} (true {true:.3f})")
    save_picture(options.picture, counts, params)
    print(f"Saved the fit to {options.picture}")


if __name__ == "__main__":
    main()
