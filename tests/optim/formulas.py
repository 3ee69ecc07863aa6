"""Each optimizer as a plain loop in NumPy, and the table that pairs it with ours.

A formula is a generator over `(parameter, gradient function)` that yields each new parameter.
"""

from functools import partial
from itertools import count

import numpy as np

from funtensor import optim


def sgd(p, grad, lr, momentum=0, nesterov=False, dampening=0, weight_decay=0):
    velocity = 0
    for t in count():
        g = grad(p, t) + weight_decay * p
        velocity = g if t == 0 else momentum * velocity + (1 - dampening) * g
        p = p - lr * (g + momentum * velocity if nesterov else velocity)
        yield p


def adam(p, grad, lr, b1=0.9, b2=0.999, eps=1e-8, eps_root=0, weight_decay=0, amsgrad=False, w=0):
    m = v = peak = 0
    for t in count(1):
        g = grad(p, t - 1) + weight_decay * p
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g**2
        peak = np.maximum(peak, v) if amsgrad else v
        p = p * (1 - lr * w) - lr * m / (1 - b1**t) / (np.sqrt(peak / (1 - b2**t) + eps_root) + eps)
        yield p


def adamw(p, grad, lr, weight_decay=0.01, **settings):
    return adam(p, grad, lr, w=weight_decay, **settings)


def adamax(p, grad, lr, b1=0.9, b2=0.999, eps=1e-8, weight_decay=0):
    m = u = 0
    for t in count(1):
        g = grad(p, t - 1) + weight_decay * p
        m, u = b1 * m + (1 - b1) * g, np.maximum(b2 * u, abs(g) + eps)
        p = p - lr * m / ((1 - b1**t) * u)
        yield p


def adadelta(p, grad, lr, rho=0.9, eps=1e-6, weight_decay=0):
    v = u = 0
    for t in count():
        g = grad(p, t) + weight_decay * p
        v = rho * v + (1 - rho) * g**2
        delta = np.sqrt((u + eps) / (v + eps)) * g
        u, p = rho * u + (1 - rho) * delta**2, p - lr * delta
        yield p


def adagrad(p, grad, lr, initial_accumulator_value=0, eps=1e-10, lr_decay=0, weight_decay=0):
    total = initial_accumulator_value
    for t in count():
        g = grad(p, t) + weight_decay * p
        total = total + g**2
        p = p - lr / (1 + t * lr_decay) * g / (np.sqrt(total) + eps)
        yield p


def rmsprop(p, grad, lr, decay=0.99, eps=1e-8, centered=False, momentum=0, weight_decay=0):
    v = mean = velocity = 0
    for t in count():
        g = grad(p, t) + weight_decay * p
        v, mean = decay * v + (1 - decay) * g**2, decay * mean + (1 - decay) * g
        velocity = momentum * velocity + g / (np.sqrt(v - centered * mean**2) + eps)
        p = p - lr * velocity
        yield p


def asgd(p, grad, lr, lambd=1e-4, alpha=0.75, weight_decay=0):
    for t in count():
        eta = lr / (1 + lambd * lr * t) ** alpha
        p = p * (1 - lambd * eta) - eta * (grad(p, t) + weight_decay * p)
        yield p


def rprop(p, grad, lr, eta_minus=0.5, eta_plus=1.2, min_step_size=1e-6, max_step_size=50):
    size, previous = lr, 0
    for t in count():
        g = grad(p, t)
        factor = np.select([g * previous > 0, g * previous < 0], [eta_plus, eta_minus], 1)
        size = np.clip(size * factor, min_step_size, max_step_size)
        previous = np.where(g * previous < 0, 0, g)
        p = p - size * np.sign(previous)
        yield p


_SETTINGS = [
    (sgd, {}),
    (sgd, {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
    (sgd, {"momentum": 0.8, "nesterov": True}),
    (adam, {}),
    (adam, {"b1": 0.5, "b2": 0.6, "eps": 0.1, "eps_root": 0.2, "weight_decay": 0.1}),
    (adam, {"b1": 0.0, "b2": 0.5, "amsgrad": True}),
    (adamw, {}),
    (adamw, {"b2": 0.5, "weight_decay": 0.3, "amsgrad": True}),
    (adamax, {}),
    (adamax, {"b1": 0.5, "b2": 0.6, "eps": 0.1, "weight_decay": 0.1}),
    (adadelta, {}),
    (adadelta, {"rho": 0.5, "eps": 0.1, "weight_decay": 0.1}),
    (adagrad, {}),
    (adagrad, {"initial_accumulator_value": 1, "eps": 0.1, "lr_decay": 0.2, "weight_decay": 0.1}),
    (rmsprop, {}),
    (rmsprop, {"decay": 0.7, "eps": 0.1, "centered": True, "momentum": 0.5, "weight_decay": 0.1}),
    (asgd, {}),
    (asgd, {"lambd": 0.5, "alpha": 0.6, "weight_decay": 0.1}),
    (rprop, {}),
    (rprop, {"eta_minus": 0.3, "eta_plus": 1.5, "min_step_size": 0.02, "max_step_size": 0.06}),
]

# By name: our optimizer and its formula, both still waiting for a learning rate.
TABLE = {
    "-".join([formula.__name__, *settings]): (
        partial(getattr(optim, formula.__name__), **settings),
        partial(formula, **settings),
    )
    for formula, settings in _SETTINGS
}
