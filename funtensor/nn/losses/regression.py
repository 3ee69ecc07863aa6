"""Losses between numbers, element by element."""

import math

import funtensor.numpy as fnp
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.nn.losses.arguments import like, scores

__all__ = ["absolute_error", "poisson_nll", "smooth_l1", "squared_error"]


def _error(name: str, predictions: ArrayLike, targets: ArrayLike) -> Array:
    x = scores(name, predictions)
    return x - like(name, "targets", targets, x)


def squared_error(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """`(prediction - target) ** 2`."""
    return _error("squared_error", predictions, targets) ** 2


def absolute_error(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """`abs(prediction - target)`, with slope 0 where they are equal."""
    error = _error("absolute_error", predictions, targets)
    return fnp.where(error == 0, 0, abs(error))


def smooth_l1(predictions: ArrayLike, targets: ArrayLike, beta: float = 1.0) -> Array:
    """`error**2 / (2 * beta)` for an error below `beta`, and else `abs(error) - beta / 2`."""
    if not beta >= 0:
        raise located(ValueError, f"smooth_l1: beta must not be negative, but it is {beta}")
    error = _error("smooth_l1", predictions, targets)
    if not beta:
        return absolute_error(error, 0)
    return fnp.where(abs(error) < beta, error**2 / (2 * beta), abs(error) - beta / 2)


def poisson_nll(
    rates: ArrayLike,
    targets: ArrayLike,
    log_input: bool = True,
    full: bool = False,
    eps: float = 1e-8,
) -> Array:
    """`rate - target * log(rate)`, given the logarithms of the rates unless `log_input` is false.

    `full` adds Stirling's approximation of log(target!), for targets above 1.
    """
    x = scores("poisson_nll", rates)
    y = like("poisson_nll", "targets", targets, x)
    loss = fnp.exp(x) - y * x if log_input else x - y * fnp.log(x + eps)
    if not full:
        return loss
    return loss + fnp.where(y > 1, y * fnp.log(y) - y + fnp.log(2 * math.pi * y) / 2, 0)
