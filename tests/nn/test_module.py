"""Modules as trees: transforms, helpers for parts, and keys and state in a Sequential."""

import functools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import nn, random
from tests.helpers import close, noise, refused, same

KEY, X = random.key(0), noise(5, 3)


class Scaled(nn.Module):
    weight: ft.Array
    power: int = nn.static(default=2)

    def __call__(self, x):
        return self.weight * x**self.power


def mlp(key=KEY):
    first, second = random.split(key)
    leaky = functools.partial(nn.leaky_relu, negative_slope=0.5)
    return nn.Sequential(nn.Linear(3, 4, key=first), leaky, nn.Linear(4, 2, key=second), fnp.tanh)


def loss(model, x):
    return model(x).sum()


def test_per_example_gradients_of_a_sequential_with_functions(run):
    model = mlp()
    w, b, v, c = map(np.asarray, ft.tree.leaves(model))
    slope = np.where(X @ w + b > 0, 1, 0.5)
    back = (1 - np.tanh((slope * (X @ w + b)) @ v + c) ** 2) @ v.T * slope
    found = run(ft.vmap(ft.grad(loss), (None, 0)))(model, X)
    close(found[0].weight, X[:, :, None] * back[:, None])
    assert ft.tree.structure(found) == ft.tree.structure(mlp(random.key(1)))


def test_an_ensemble_is_a_vmap_over_keys():
    keys = random.split(KEY, 3)
    close(ft.vmap(loss, (0, None))(ft.vmap(mlp)(keys), X), [loss(mlp(k), X) for k in keys])


def test_a_module_is_a_function_to_transforms_and_survives_pickle():
    model = nn.Sequential(mlp(), nn.Dropout(0.0), nn.Identity())
    close(ft.jit(ft.vmap(model))(X), mlp()(X))
    close(pickle.loads(pickle.dumps(model))(X), mlp()(X))


def test_a_setting_is_part_of_jits_key():
    apply, model = ft.jit(loss), Scaled(fnp.ones(()))
    same([apply(model, 3.0), apply(model.replace(power=3), 3.0)], [9, 27])


def test_subclasses_inherit_an_init_and_add_defaults():
    class Shifted(nn.Linear):
        shift: float = nn.static(default=1.0)

        def __call__(self, x):
            return super().__call__(x) + self.shift

    model = Shifted(3, 2, key=KEY)
    close(model(X), nn.Linear(3, 2, key=KEY)(X) + 1)
    for name in ("shift", "weight"):
        with refused(AttributeError, "immutable"):
            setattr(model, name, 2.0)


def test_frozen_parts_get_no_gradient(run):
    model = nn.freeze(mlp(), "layers.0")
    found, wanted = nn.unfreeze(run(ft.grad(loss))(model, X)), ft.grad(loss)(mlp(), X)
    close(found, nn.replace(wanted, {"layers.0": ft.tree.map(fnp.zeros_like, wanted[0])}))
    assert not ft.grad(lambda m: m[0].weight.sum())(model)[0].weight.any()


def test_frozen_containers_and_cells_still_run():
    gru = nn.GRU(3, 2, 2, key=KEY)
    for model, path in [(mlp(), "layers"), (gru, "cells"), (gru, "")]:
        close(nn.freeze(model, path)(X), model(X))
    close(nn.freeze(mlp())[0](X), mlp()[0](X))


def test_replace_and_summary():
    model = nn.replace(nn.freeze(mlp(), "layers.0"), {"layers.0.bias": None})
    assert nn.summary(model).splitlines() == [
        "layers.0.weight  float64[3, 4]  12  frozen",
        "layers.2.weight  float64[4, 2]   8",
        "layers.2.bias    float64[2]      2",
        "22 parameters, of which 12 are frozen",
    ]
    assert "Frozen(Linear(weight=float64[3, 4], bias=None))" in repr(model)
    assert nn.replace({"a.b": 1, "a": {"c": 2}}, {"a.b": 3, "a.c": 4}) == {"a.b": 3, "a": {"c": 4}}


def test_sequential_hands_out_keys_and_state(run):
    inner = nn.Sequential(nn.freeze(nn.BatchNorm(3, momentum=1.0)), nn.Dropout(0.5))
    model, x = nn.Sequential(inner, nn.Dropout(0.5)), noise(2000, 3)
    train = run(lambda model, state: model(x, key=KEY, training=True, state=state))
    y, state = train(model, model.initial_state())
    assert 0.22 < (y != 0).mean() < 0.28  # one key for both would keep half
    close(state[0][0].mean, x.mean(0))
    y, after = model(x, training=False, state=state)
    close(y, (x - x.mean(0)) / np.sqrt(x.var(0, ddof=1) + 1e-5), atol=1e-14)
    same(after, state)


@pytest.mark.parametrize("first", ["funtensor", "funtensor.nn.recurrent", "funtensor.nn.losses"])
def test_layers_load_on_first_use(first):
    script = f"import sys, {first}; print('funtensor.nn.pooling' in sys.modules); "
    script += "from funtensor.nn import *; GRU, MaxPool, losses.ctc, initializers.zeros"
    root = Path(ft.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root).strip() == b"False"


class Unset(nn.Module):
    weight: ft.Array

    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, value)


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (TypeError, r"Scaled.weight holds a float.*nn.static", lambda: Scaled(0.5)),
        (TypeError, "did not assign Unset.weight", lambda: Unset()),
        (AttributeError, "no field 'wieght'", lambda: Unset(wieght=X)),
        (TypeError, "Linear reads this", lambda: nn.freeze(mlp(), "layers.0.bias")),
        (TypeError, "no field 'size'", lambda: mlp().replace(size=1)),
        (ValueError, "no part 'layers.0.w'.*0.weight", lambda: nn.freeze(mlp(), "layers.0.w")),
        (TypeError, "a module or a function", lambda: nn.Sequential([nn.relu])),
        (TypeError, "a module or a function", lambda: nn.Sequential(nn.Identity)),
        (TypeError, "never be trained", lambda: nn.Sequential(mlp().__call__)),
        (TypeError, "never be trained", lambda: nn.Sequential(ft.vmap(mlp()))),
        (TypeError, "never be trained", lambda: nn.Lambda(nn.prelu, fnp.ones(3))),
        (TypeError, "MaxPool.*window", lambda: nn.MaxPool()),
        (TypeError, "training=True or", lambda: nn.Sequential(nn.Dropout())(X, key=KEY)),
        (TypeError, "needs a key", lambda: nn.Sequential(nn.Dropout())(X, training=True)),
        (TypeError, "needs the `state`", lambda: nn.BatchNorm(3)(X, training=False)),
        (ValueError, "1 states for 4 layers", lambda: mlp()(X, state=(None,))),
    ],
)
def test_mistakes(kind, match, call):
    with refused(kind, match):
        call()


OUTSIDE = nn.Linear(3, 3, key=KEY)


def test_a_function_that_captures_a_module_is_no_layer():
    class Owner(nn.Module):
        linear: nn.Linear
        body: nn.Sequential

        def __init__(self):
            self.linear = OUTSIDE
            self.body = nn.Sequential(lambda x: self.linear(x))

    several, frozen, shift = [OUTSIDE], nn.freeze(OUTSIDE), fnp.ones(3)
    for hiding in (lambda x: OUTSIDE(x), lambda x: several[0](x), lambda x, f=OUTSIDE: f(x)):
        with pytest.raises(TypeError, match="hides a module"):
            nn.Sequential(hiding)
    with pytest.raises(TypeError, match="hides a module"):
        Owner()
    close(nn.Sequential(lambda x: frozen(x) + shift)(X), OUTSIDE(X) + 1)
