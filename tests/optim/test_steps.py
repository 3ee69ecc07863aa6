"""Clipping, settings by part of the tree, and schedules."""

import dataclasses
import math

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import optim
from tests.helpers import close, refused, same


@dataclasses.dataclass(frozen=True)
class Model:
    weight: object
    bias: object

    def __call__(self, x):
        return x @ self.weight


def first_updates(optimizer, grads):
    return optimizer.update(grads, optimizer.init(grads), grads)[0]


def test_clipping(run):
    grads = {"a": np.array([3.0, -12.0]), "b": 4.0, "c": None}
    steps = optim.clip(3.5), optim.clip_by_global_norm(2.0), optim.clip_by_global_norm(14.0)
    by_value, by_norm, within = run(lambda g: [first_updates(s, g) for s in steps])(grads)
    same(by_value, {"a": [3.0, -3.5], "b": 3.5, "c": None})
    close(by_norm, ft.tree.map(lambda g: g * 2 / 13.000001, grads))
    same(within, grads)


def test_a_gradient_whose_square_overflows_keeps_its_direction():
    grads = fnp.asarray([3e30, -4e30], "float32")
    clipped = first_updates(optim.clip_by_global_norm(1.0), grads)
    close([clipped, optim.global_norm(grads)], [[0.6, -0.8], 5e30], rtol=1e-6)
    assert clipped.dtype == optim.global_norm(grads).dtype == "float32"
    assert optim.global_norm({}) == 0


def test_each_part_is_trained_as_if_alone(run):
    params = {"body": Model(np.array([3.0, 4.0]), None), "head": Model(2.0, 5.0), "none": None}
    clipped = optim.chain(optim.clip_by_global_norm(1.0), optim.sgd(1.0, 0.5))
    groups = {"clipped": clipped, "adam": optim.adam(0.1), "held": optim.set_to_zero()}
    labels = {"body": "clipped", "head": Model("adam", "held"), "none": None}

    def second_updates(optimizer, p):
        return optimizer.update(p, optimizer.update(p, optimizer.init(p), p)[1], p)[0]

    found = run(lambda p: second_updates(optim.partition(groups, labels), p))(params)
    head = Model(second_updates(groups["adam"], 2.0), 0.0)
    close(found, {"body": second_updates(clipped, params["body"]), "head": head, "none": None})
    state = optim.partition(groups, labels).init(params)
    assert sum(x.size for x in ft.tree.leaves(state["adam"])) == 3  # a count and two moments


@pytest.mark.parametrize(
    "mask",
    [
        Model(True, False),
        Model(np.True_, np.False_),
        lambda p: ft.tree.map(lambda x: x.ndim > 0, p),
    ],
)
def test_weight_decay_can_skip_parts(mask):
    params = Model(fnp.ones(2), fnp.ones(()))
    optimizer = optim.adamw(0.1, weight_decay=0.5, mask=mask)
    zeros = ft.tree.map(fnp.zeros_like, params)
    close(optimizer.update(zeros, optimizer.init(params), params)[0], Model([-0.05, -0.05], 0.0))


def test_labels_that_do_not_fit_are_refused():
    groups = {"a": optim.identity()}
    with refused(ValueError, r"the label at \[1\] is 'b', not one of \['a'\]"):
        optim.partition(groups, ["a", "b"]).init([1.0, 1.0])
    with refused(ValueError, r"the label at \[1\] is None"):
        optim.partition(groups, ["a", None]).init([1.0, 1.0])
    with refused(ValueError, "the labels do not fit"):
        optim.partition(groups, ["a"]).init([1.0, 1.0])


def cosine(t, steps):
    return (1 + math.cos(math.pi * min(t, steps) / steps)) / 2


SCHEDULES = [
    (optim.constant_schedule(3), lambda t: 3),
    (optim.linear_schedule(1, 3, 4, 2), lambda t: np.interp(t, [2, 6], [1, 3])),
    (optim.polynomial_schedule(3, 1, 2, 8), lambda t: 1 + 2 * (1 - min(t, 8) / 8) ** 2),
    (optim.exponential_decay(2, 3, 0.5, 1), lambda t: 2 * 0.5 ** (max(t - 1, 0) / 3)),
    (optim.exponential_decay(2, 3, 0.5, staircase=True), lambda t: 2 * 0.5 ** (t // 3)),
    (optim.exponential_decay(2, 1, 0.5, end_value=0.1), lambda t: max(2 * 0.5**t, 0.1)),
    (optim.exponential_decay(2, 1, 2, end_value=9), lambda t: min(2 * 2**t, 9)),
    (
        optim.piecewise_constant_schedule(2, {7: 0.5, 3: 0.1}),
        lambda t: 2 if t < 3 else 0.2 if t < 7 else 0.1,
    ),
    (optim.cosine_decay_schedule(2, 8, 0.25, 2), lambda t: 0.5 + 1.5 * cosine(t, 8) ** 2),
    (optim.warmup_constant_schedule(0, 2, 4), lambda t: min(t / 2, 2)),
    (optim.warmup_cosine_decay_schedule(0, 2, 0, 8), lambda t: 2 * cosine(t, 8)),
    (
        optim.warmup_cosine_decay_schedule(0, 2, 4, 10, 1),
        lambda t: t / 2 if t < 4 else 1 + cosine(t - 4, 6),
    ),
    (
        optim.warmup_exponential_decay_schedule(0, 2, 4, 1, 0.5),
        lambda t: t / 2 if t < 4 else 2 * 0.5 ** (t - 4),
    ),
    (
        optim.join_schedules([lambda t: 1, lambda t: t, lambda t: -t], [2, 5]),
        lambda t: 1 if t < 2 else t - 2 if t < 5 else 5 - t,
    ),
]


def test_schedules_follow_their_formulas_and_are_weak(run):
    found = run(ft.vmap(lambda t: [ours(t) for ours, _ in SCHEDULES]))(fnp.arange(13))
    close(found, [[formula(t) for t in range(13)] for _, formula in SCHEDULES], atol=1e-15)
    assert all((ours(3) * fnp.ones(2, "float32")).dtype == "float32" for ours, _ in SCHEDULES)


@pytest.mark.parametrize("make", [optim.sgd, optim.adam, optim.adagrad, optim.asgd])
def test_the_first_update_takes_the_first_value_of_a_schedule(make):
    optimizer = make(optim.linear_schedule(0.0, 1.0, 4))
    first, state = optimizer.update(1.0, optimizer.init(0.0), 0.0)
    second, _ = optimizer.update(1.0, state, 0.0)
    steady = make(0.25)
    _, state = steady.update(1.0, steady.init(0.0), 0.0)
    close([first, second], [0, steady.update(1.0, state, 0.0)[0]])


def test_bad_schedules_are_refused():
    with refused(ValueError, "transition_steps must be positive"):
        optim.linear_schedule(0, 1, 0)
    with refused(ValueError, "steps of decay must be positive"):
        optim.warmup_cosine_decay_schedule(0, 1, 10, 10)
    with refused(ValueError, "2 schedules need 1 boundaries"):
        optim.join_schedules([abs, abs], [1, 2])


@pytest.mark.parametrize("make", [optim.sgd, optim.adagrad, optim.asgd])
def test_a_schedule_that_turns_negative_is_refused(make):
    optimizer, params = make(lambda count: 0.5 - count), fnp.ones(2)
    update = ft.jit(optimizer.update)
    updates, state = update(params, optimizer.init(params), params)
    assert (updates < 0).all()
    with pytest.raises(ValueError, match=r"scheduled learning_rate .* not -0\.5"):
        update(params, state, params)


def test_a_schedule_refuses_the_state_of_a_constant_rate():
    with pytest.raises(TypeError, match="not from this optimizer's init"):
        optim.sgd(optim.constant_schedule(0.1)).update(1.0, optim.sgd(0.1).init(1.0))
