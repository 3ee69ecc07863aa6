"""Every optimizer of the table goes through the same tests."""

import itertools
import math

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax, nn, optim
from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import schedule
from funtensor.compiler.steps import Group, Nest
from tests.helpers import close, noise, refused, same
from tests.optim.formulas import TABLE

STEPS, RATE = 12, 0.05
START, PUSHES = noise(5), noise(STEPS, 5)

every = pytest.mark.parametrize(("make", "formula"), TABLE.values(), ids=TABLE)


def by_hand(formula, rate=RATE):
    """The path on a quadratic, whose gradient is pushed about so that it changes sign."""
    return np.array([*itertools.islice(formula(START, lambda p, t: p + PUSHES[t], rate), STEPS)])


def stepper(optimizer):
    def step(carry, push):
        params, state = carry
        grads = ft.tree.map(lambda p: p + push.astype(p.dtype), params)
        updates, state = optimizer.update(grads, state, params)
        params = optim.apply_updates(params, updates)
        return (params, state), params

    return step


def scanned(optimizer, params):
    return lax.scan(stepper(optimizer), (params, optimizer.init(params)), PUSHES)


def types(tree):
    return ft.tree.map(lambda x: x.type, tree)


@every
def test_steps_follow_the_formula(make, formula):
    optimizer, params = make(RATE), {"w": START, "absent": None}
    carry = params, optimizer.init(params)
    for push, expected in zip(PUSHES, by_hand(formula)):
        carry, params = stepper(optimizer)(carry, push)
        close(params, {"w": expected, "absent": None})


@every
def test_a_compiled_scan_in_float32_with_a_mapped_rate(make, formula):
    rates = np.array([RATE, 0.03])
    paths = ft.jit(ft.vmap(lambda rate: scanned(make(rate), START.astype("f4"))[1]))(rates)
    assert paths.dtype == "float32"
    close(paths, [by_hand(formula, rate) for rate in rates], rtol=1e-5, atol=1e-6)


@every
@pytest.mark.parametrize("default", ["float32", "float64"])
def test_no_type_changes_from_step_to_step(make, formula, default):
    with ft.default_float(default):
        params = [fnp.ones(2, d) for d in ("float16", "bfloat16", "float32", "float64")]
        params += [fnp.add(1.0, 1.0), fnp.ones((0, 2))]
        for grads in params, [fnp.ones(p.shape, "float64") for p in params]:
            optimizer = make(np.float64(RATE))
            state = optimizer.init(params)
            updates, after = optimizer.update(grads, state, params)
            assert types(after) == types(state)
            assert types(optim.apply_updates(params, updates)) == types(params)


@every
def test_a_leaf_without_a_gradient_is_left_alone(make, formula):
    optimizer = make(RATE)
    params = {"w": START, "still": START, "count": fnp.arange(2), "key": ft.random.key(0)}
    grads = dict.fromkeys(params) | {"w": START + PUSHES[0]}
    updates, _ = optimizer.update(grads, optimizer.init(params), params)
    close(optim.apply_updates(params, updates), params | {"w": by_hand(formula)[0]})


@every
def test_a_frozen_part_does_not_decay_and_has_no_moments(make, formula):
    optimizer, params = make(RATE), nn.freeze({"w": START, "still": PUSHES}, "still")
    grads = ft.grad(lambda p: p["still"].constant[0] @ p["w"] + p["w"] @ p["w"] / 2)(params)
    updates, state = optimizer.update(grads, optimizer.init(params), params)
    params = optim.apply_updates(params, updates)
    same(params["still"].constant, PUSHES)
    close(params["w"], by_hand(formula)[0])
    assert all(s.moments[m]["still"] is None for s in state for m in getattr(s, "moments", ()))


@every
def test_an_update_is_one_pass_over_each_leaf(make, formula):
    optimizer = make(RATE)
    params = [fnp.ones((300, 70), "float32"), fnp.ones(5000, "float32")]

    def step(params, state, grads):
        updates, state = optimizer.update(grads, state, params)
        return optim.apply_updates(params, updates), state

    program = ft.make_ir(step)(params, optimizer.init(params), params)
    steps = [*schedule(simplified(program, for_kernels=True)).steps()]
    assert all(isinstance(s, Nest | Group) for s in steps)
    sizes = [math.prod(s.extents) for s in steps if isinstance(s, Nest)]
    assert sorted(size for size in sizes if size > 1) == [5000, 21000]


@every
def test_zero_and_tiny_gradients_of_halves_give_finite_steps(make, formula):
    optimizer, params = make(RATE), fnp.zeros(2, "float16")
    updates, _ = optimizer.update(fnp.asarray([0, 1e-6], "float16"), optimizer.init(params), params)
    assert updates[0] == 0 and -1 < updates[1] < 0


@every
def test_gradients_that_do_not_fit_are_refused(make, formula):
    optimizer, params = make(RATE), {"w": START}
    for kind, message, grads in [
        (ft.ShapeError, r"at \['w'\], the gradient has shape \(12, 5\)", {"w": PUSHES}),
        (ValueError, "do not have the structure", {"v": START}),
        (TypeError, r"at \['w'\], optimizers work on real floats", {"w": START * 1j}),
    ]:
        with refused(kind, message):
            optim.apply_updates(params, optimizer.update(grads, optimizer.init(params), params)[0])
    with refused(ValueError, "learning_rate must be finite and not negative, not -0.1"):
        make(-0.1)


@pytest.mark.parametrize("name", ["sgd-momentum-nesterov", "adamw", "rmsprop"])
def test_training_is_differentiable_in_the_rate(name):
    make, formula = TABLE[name]
    slope = ft.grad(lambda rate: scanned(make(rate), START)[1].sum())(RATE)
    difference = by_hand(formula, RATE + 1e-7) - by_hand(formula, RATE - 1e-7)
    close(slope, difference.sum() / 2e-7, rtol=1e-6)


@pytest.mark.parametrize("t0", [0, 4, 100])
def test_asgd_averages_the_late_parameters(t0):
    (_, state), path = scanned(optim.asgd(RATE, t0=t0), START)
    close(optim.averaged_params(state), path[min(t0 + 1, STEPS - 1) :].mean(0))


def test_centered_rmsprop_survives_a_steady_gradient():
    optimizer, grads = optim.rmsprop(RATE, 0.1, centered=True), noise(100)
    state = optimizer.init(grads)
    for _ in range(20):
        updates, state = optimizer.update(grads, state)
        assert fnp.isfinite(updates).all()


def test_a_state_can_be_donated():
    optimizer = optim.chain(optim.adam(RATE, amsgrad=True), optim.average_params())
    step = ft.jit(stepper(optimizer), donate_argnums=0)
    params = fnp.asarray(START)
    carry = params, optimizer.init(params)
    for push in PUSHES:
        carry, _ = step(carry, push)
    close(carry, scanned(optimizer, START)[0])
    same(carry[1][1].count, STEPS)


@pytest.mark.parametrize(
    ("kind", "message", "call"),
    [
        (ValueError, "b2 must be at least 0 and below 1, not 1", lambda: optim.adam(1, b2=1)),
        (ValueError, "b1 must be", lambda: ft.jit(lambda b: optim.adam(1, b).init(1.0))(1.5)),
        (ValueError, "learning_rate must be", lambda: optim.sgd(float("nan"))),
        (TypeError, "one real number", lambda: optim.sgd(START)),
        (ValueError, "need a momentum", lambda: optim.sgd(1, nesterov=True)),
        (ValueError, "no dampening", lambda: optim.sgd(1, 0.9, True, dampening=0.1)),
        (ValueError, "eta_plus must be above 1", lambda: optim.rprop(1, eta_plus=1)),
        (TypeError, "needs the parameters", lambda: optim.add_decayed_weights(1).update(1.0, ())),
        (TypeError, "not from this", lambda: optim.adam(1).update(1.0, optim.adagrad(1).init(1.0))),
        (TypeError, "not from this", lambda: optim.adam(1).update(1.0, {"w": 1.0})),
        (TypeError, "init and update", lambda: optim.chain(optim.adam)),
        (ValueError, "holds 0 averages", lambda: optim.averaged_params(optim.sgd(1).init(1.0))),
    ],
)
def test_bad_settings_are_refused(kind, message, call):
    with refused(kind, message):
        call()
