"""check_accuracy tells an unstable formula from an ill-conditioned problem."""

import mpmath
import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.primitives.elementwise import Elementwise
from funtensor.testing import arrays, check_accuracy, positive
from funtensor.testing.precise import Precise
from tests.helpers import noise, refused
from tests.ops.test_coverage import defined

FORMULAS = {
    "log1p": (lambda x: fnp.log(1 + x), fnp.log1p, 1e-10),
    "underflow": (lambda x: fnp.log(1 + fnp.exp(x)), ft.nn.softplus, -700.0),
    "overflow": (lambda x: fnp.log(fnp.exp(x).sum()), ft.nn.logsumexp, np.array([800.0, 1])),
    "cosine": (lambda x: 1 - fnp.cos(x), lambda x: 2 * fnp.sin(x / 2) ** 2, np.float32(1e-3)),
    "variance": (lambda x: (x * x).mean() - x.mean() ** 2, fnp.var, 1e6 + noise(5)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_an_unstable_formula_fails_and_its_stable_form_passes(name):
    unstable, stable, x = FORMULAS[name]
    assert check_accuracy(stable, x).excess < 2
    with pytest.raises(AssertionError, match="where the true value is"):
        check_accuracy(unstable, x)


def test_a_strategy_finds_the_bad_range_and_the_primitive():
    with pytest.raises(AssertionError, match="in `log`, at"):
        check_accuracy(lambda x: 3 * fnp.log(1 + x), arrays("n", domain=positive(1e-12, 1)))


def test_an_error_that_the_problem_causes_is_reported_and_passes():
    found = check_accuracy(lambda x: x * x - 2, 2**0.5 + 1e-9)
    assert found.ulps > 1e6
    assert found.condition == pytest.approx(4 / (2 * 2**0.5 * 1e-9), rel=1e-3)
    assert mpmath.mp.prec == 53


def test_structure_loops_and_derivatives_run_in_high_precision():
    def f(x):
        rows, scan = (
            np.array([2, 0, 2]),
            ft.lax.scan(lambda c, r: (c * r, c), x[0], x, reverse=True),
        )
        return [
            [x.T[::-1], x[rows], fnp.pad(x, 1), fnp.sort(x), x.max(0), ft.lax.cummin(x, 1), scan],
            [x.at[rows].add(x), x.at[rows].set(x), x.at[rows].multiply(x), x.at[rows].max(x / 2)],
            [fnp.cumsum(x, 1), fnp.cumprod(x, 0), x.prod(), x @ x, fnp.linalg.solve(x, x[0])],
            [fnp.where(x > 1, x, 0), x[x[0].argmax()], (x * 3).astype(int) * x, abs(x * (x + 1j))],
            ft.grad(lambda x: fnp.sin(x[1:, ::2]).sum())(x),
            ft.lax.while_loop(lambda y: y < 50, lambda y: y * 1.7, x[0, 0]),
        ]

    assert check_accuracy(f, (abs(noise(3, 3)) + 3 * np.eye(3)).astype(np.float32)).excess < 4


def test_each_scalar_rule_is_its_primitive():
    rules, params = (
        Precise(64).rules,
        {"integer_power": {"exponent": 3}, "inverse_quadratic": {"sign": -1}},
    )
    found = {p.name: p for p in defined() if isinstance(p, Elementwise) and p.name in rules}
    assert set(found) == set(rules)
    for name, primitive in found.items():
        first = {"arccosh": 1.3, "polygamma": 2.0, "imag": 1 + 2j, "conj": 1 + 2j}.get(name, 0.7)
        count = len(primitive.partials) or getattr(
            primitive.implementation, "nin", 1 + (name == "complex")
        )
        values = [fnp.asarray(x) for x in (first, 0.3, 0.6)[:count]]
        check_accuracy(lambda *xs, p=primitive: 1.0 * p(*xs, **params.get(p.name, {})), *values)


def test_a_primitive_of_unknown_meaning_is_refused_by_name():
    opaque = ft.Primitive("opaque", lambda x: x, np.sin)
    with refused(NotImplementedError, "opaque has no high-precision rule"):
        check_accuracy(opaque, 1.0)
    check_accuracy(ft.Primitive("expanded", lambda x: x, np.sin, expand=fnp.sin), 1.0)
    with refused(ValueError, "ulps must be positive"):
        check_accuracy(fnp.sin, 1.0, ulps=0)
