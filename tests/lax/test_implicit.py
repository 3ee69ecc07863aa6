"""Implicit derivatives against those of the closed forms."""

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from tests.helpers import close, noise, refused


def derivatives(f):
    return lambda x: (f(x), ft.jacfwd(f)(x), ft.hessian(f)(x), ft.jacrev(ft.grad(f))(x))


def test_a_root_has_the_derivatives_of_its_closed_form(run):
    def square_root(a):
        def halve(f, x):  # its own derivative is zero
            return lax.fori_loop(0, 60, lambda i, x: x - fnp.sign(f(x)) * 0.5**i, x)

        return lax.custom_root(lambda x: x * x - a, 2.0, halve, lambda g, y: y / g(1.0))

    a = np.array([2.0, 7.0])
    close(run(ft.vmap(derivatives(square_root)))(a), ft.vmap(derivatives(fnp.sqrt))(a))


def test_a_linear_solve_is_differentiated_in_the_matrix_and_the_vector(run):
    def total(solve, v):
        return (solve(noise(2, 2) + fnp.outer(v, v**2), fnp.sin(v)) ** 2).sum()

    def by_inverse(a, b):
        inverse = fnp.linalg.inv(a)
        solvers = (lambda _, y: (inverse @ y, 7)), (lambda _, y: (y @ inverse, 8))
        return lax.custom_linear_solve(lambda x: a @ x, b, *solvers, has_aux=True)[0]

    expected = derivatives(lambda v: total(fnp.linalg.solve, v))(noise(2))
    close(run(derivatives(lambda v: total(by_inverse, v)))(noise(2)), expected, rtol=1e-10)


def test_reverse_mode_needs_the_transposed_solver():
    def halved(b, **options):
        return lax.custom_linear_solve(lambda x: 2 * x, b, lambda f, y: y / f(1.0), **options)

    assert ft.grad(halved)(1.0, symmetric=True) == ft.jacfwd(halved)(1.0) == 0.5
    with refused(TypeError, "needs transpose_solve"):
        ft.grad(halved)(1.0)
