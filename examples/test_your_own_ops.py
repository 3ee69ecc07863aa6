"""Test a custom derivative and a primitive of your own, and see what a fault looks like.

Run it with Python, or with pytest. It needs `funtensor[testing]`.
"""

import numpy as np
from scipy import special

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.testing import arrays, check_accuracy, check_laws, interval, positive_definite


def bessel_jvp(primals, tangents, order):
    (x,), (dx,) = primals, tangents
    return bessel(x, order=order), dx * (
        bessel(x, order=order - 1) - bessel(x, order=order + 1)
    ) / 2


# SciPy's Bessel function of the first kind, with the rules that the transforms need.
bessel = ft.Primitive(
    "bessel",
    lambda x, order: x,
    lambda x, order: special.jv(order, x).astype(x.dtype),
    jvp=bessel_jvp,
    batch=lambda operands, mapped, order: bessel(*operands, order=order),
)


def quadratic_form_with(outer):
    """b' inv(A) b for the symmetric part of A, whose gradient reuses the solution."""

    @ft.custom_vjp
    def quadratic_form(a, b):
        return forward(a, b)[0]

    def forward(a, b):
        x = fnp.linalg.solve((a + a.T) / 2, b)
        return b @ x, x

    quadratic_form.defvjp(forward, lambda x, g: (g * outer(x), 2 * g * x))
    return quadratic_form


SYSTEMS = arrays("n n, n", domain=[positive_definite(), interval(-1, 1)], sizes=[1, 2, 3])


def test_bessel():
    check_laws(
        lambda x: bessel(x, order=1), arrays("...", ["float32", "float64"], interval(-20, 20))
    )


def test_quadratic_form():
    check_laws(quadratic_form_with(lambda x: -fnp.outer(x, x)), SYSTEMS)


def softplus(x):
    return fnp.log(1 + fnp.exp(x))


def show(check, *arguments):
    try:
        check(*arguments)
    except AssertionError as failure:
        print(f"\n{failure}")


if __name__ == "__main__":
    test_bessel()
    test_quadratic_form()
    print("The primitive and the custom rule obey every law. Now two faults:")
    show(check_laws, quadratic_form_with(lambda x: -np.eye(len(x)) * x * x), SYSTEMS)
    show(check_accuracy, softplus, arrays("n", domain=interval(-50, 50)))
