"""The named optimizers, as chains of steps. Formulas and defaults are PyTorch's.

`learning_rate` is a number or a schedule. Except in `adamw`, `weight_decay` adds that multiple of
the parameters to the gradient before anything else.
"""

from collections.abc import Callable
from typing import Any

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.optim import moments, settings
from funtensor.optim.base import GradientTransformation, ScalarOrSchedule, chain
from funtensor.optim.scaling import (
    add_decayed_weights,
    scale,
    scale_by_learning_rate,
    scale_by_schedule,
)


def _decay(weight_decay: ArrayLike, mask: Any = None) -> list[GradientTransformation]:
    return [] if settings.is_off(weight_decay) else [add_decayed_weights(weight_decay, mask)]


def _descent(
    learning_rate: ScalarOrSchedule, weight_decay: ArrayLike, *steps: GradientTransformation
) -> GradientTransformation:
    return chain(*_decay(weight_decay), *steps, scale_by_learning_rate(learning_rate))


def _momentum(
    name: str, momentum: Any, nesterov: bool, dampening: ArrayLike = 0.0
) -> list[GradientTransformation]:
    if not settings.is_off(momentum):
        return [moments.trace(momentum, nesterov, dampening=dampening)]
    if nesterov or not settings.is_off(dampening):
        raise located(ValueError, f"{name}: nesterov and dampening need a momentum")
    return []


def _slowed(
    name: str, learning_rate: Any, slow: Callable[[Any, Array], Any]
) -> GradientTransformation:
    """A step downhill by `slow(rate, count)`, for a rate that may be a schedule itself."""
    if not callable(learning_rate):
        learning_rate = settings.size(name, "learning_rate", learning_rate)

    def schedule(count: Array) -> Any:
        rate = learning_rate
        if callable(rate):
            rate = settings.rate_at(name, rate, count)
        return -slow(rate, settings.scalar(name, "the count", count))

    return scale_by_schedule(schedule)


def sgd(
    learning_rate: ScalarOrSchedule,
    momentum: ArrayLike | None = None,
    nesterov: bool = False,
    *,
    dampening: ArrayLike = 0.0,
    weight_decay: ArrayLike = 0.0,
) -> GradientTransformation:
    """Stochastic gradient descent, with optional momentum (see `trace`).

    >>> optimizer = sgd(0.25)
    >>> updates, state = optimizer.update({"w": 2.0}, optimizer.init({"w": 1.0}))
    >>> float(updates["w"])
    -0.5
    """
    return _descent(learning_rate, weight_decay, *_momentum("sgd", momentum, nesterov, dampening))


def adam(
    learning_rate: ScalarOrSchedule,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    *,
    weight_decay: ArrayLike = 0.0,
    amsgrad: bool = False,
) -> GradientTransformation:
    """Adam (see `scale_by_adam`)."""
    step = moments.scale_by_adam(b1, b2, eps, eps_root, amsgrad=amsgrad)
    return _descent(learning_rate, weight_decay, step)


def adamw(
    learning_rate: ScalarOrSchedule,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    eps_root: ArrayLike = 0.0,
    *,
    weight_decay: ArrayLike = 1e-2,
    mask: Any = None,
    amsgrad: bool = False,
) -> GradientTransformation:
    """Adam, and apart from it a decay of `learning_rate * weight_decay` where `mask` is True."""
    step = moments.scale_by_adam(b1, b2, eps, eps_root, amsgrad=amsgrad)
    return chain(step, *_decay(weight_decay, mask), scale_by_learning_rate(learning_rate))


def adamax(
    learning_rate: ScalarOrSchedule,
    b1: ArrayLike = 0.9,
    b2: ArrayLike = 0.999,
    eps: ArrayLike = 1e-8,
    *,
    weight_decay: ArrayLike = 0.0,
) -> GradientTransformation:
    """Adam with a decaying maximum for its second moment (see `scale_by_adamax`)."""
    return _descent(learning_rate, weight_decay, moments.scale_by_adamax(b1, b2, eps))


def adadelta(
    learning_rate: ScalarOrSchedule = 1.0,
    rho: ArrayLike = 0.9,
    eps: ArrayLike = 1e-6,
    weight_decay: ArrayLike = 0.0,
) -> GradientTransformation:
    """Adadelta (see `scale_by_adadelta`)."""
    return _descent(learning_rate, weight_decay, moments.scale_by_adadelta(rho, eps))


def adagrad(
    learning_rate: ScalarOrSchedule,
    initial_accumulator_value: ArrayLike = 0.0,
    eps: ArrayLike = 1e-10,
    *,
    lr_decay: ArrayLike = 0.0,
    weight_decay: ArrayLike = 0.0,
) -> GradientTransformation:
    """Adagrad (see `scale_by_rss`), at the rate `learning_rate / (1 + count * lr_decay)`."""
    decay = settings.size("adagrad", "lr_decay", lr_decay)
    rate = _slowed("adagrad", learning_rate, lambda rate, count: rate / (1 + count * decay))
    return chain(*_decay(weight_decay), moments.scale_by_rss(initial_accumulator_value, eps), rate)


def rmsprop(
    learning_rate: ScalarOrSchedule,
    decay: ArrayLike = 0.99,
    eps: ArrayLike = 1e-8,
    *,
    centered: bool = False,
    momentum: ArrayLike | None = None,
    nesterov: bool = False,
    weight_decay: ArrayLike = 0.0,
) -> GradientTransformation:
    """RMSprop (see `scale_by_rms`). Momentum acts before the learning rate does."""
    step = moments.scale_by_rms(decay, eps, centered=centered)
    return _descent(learning_rate, weight_decay, step, *_momentum("rmsprop", momentum, nesterov))


def asgd(
    learning_rate: ScalarOrSchedule,
    lambd: ArrayLike = 1e-4,
    alpha: ArrayLike = 0.75,
    t0: ArrayLike = 1e6,
    *,
    weight_decay: ArrayLike = 0.0,
) -> GradientTransformation:
    """Averaged SGD, with weight decay `lambd` and the rate `lr / (1 + lambd * lr * count)**alpha`.

    `averaged_params(state)` is the mean of the parameters after the first `t0 + 1` updates.
    """
    decay, power = settings.size("asgd", "lambd", lambd), settings.size("asgd", "alpha", alpha)
    rate = _slowed("asgd", learning_rate, lambda lr, count: lr / (1 + decay * lr * count) ** power)
    shrink = decay + settings.size("asgd", "weight_decay", weight_decay)
    average = moments.average_params(settings.bound("asgd", "t0", t0) + 1)
    return chain(*_decay(shrink), rate, average)


def rprop(
    learning_rate: ArrayLike,
    eta_minus: ArrayLike = 0.5,
    eta_plus: ArrayLike = 1.2,
    min_step_size: ArrayLike = 1e-6,
    max_step_size: ArrayLike = 50.0,
) -> GradientTransformation:
    """Resilient backpropagation (see `scale_by_rprop`). It sets its own rates: no schedule."""
    step = moments.scale_by_rprop(learning_rate, eta_minus, eta_plus, min_step_size, max_step_size)
    return chain(step, scale(-1.0))
