"""Ways of writing that JAX programs use, and that no other test reaches."""

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from tests.helpers import refused, same


def test_a_tree_goes_to_a_vector_and_back():
    params = {"count": np.int32(3), "rate": 0.1, "w": np.eye(2, dtype="float32")}
    vector, unravel = ft.flatten_util.ravel_pytree(params)
    same(vector, [3, 0.1, 1, 0, 0, 1])
    same(unravel(vector), params)
    assert [x.dtype for x in ft.tree.leaves(unravel(vector))] == ["int32", "float64", "float32"]
    same(ft.grad(lambda v: unravel(v)["w"][0].sum())(vector), [0, 0, 1, 1, 0, 0])
    with refused(ValueError, r"shape \(6,\)"):
        unravel(vector[1:])


def test_a_custom_gradient_closes_over_the_forward_pass(run):
    @ft.custom_gradient
    def product(x, y):
        twice = 2 * y
        return x * y, lambda g: (g * twice, g * x)

    gradients = ft.vmap(ft.grad(product, (0, 1)), (0, None))
    same(run(gradients)(np.array([1.0, 2.0]), 5.0), ([10, 10], [1, 2]))


def test_older_keywords():
    same(lax.cond(False, lambda _: 1, lambda _: 2, operand=None), 2)
    same(fnp.dot(np.ones(2), np.ones(2), precision=lax.Precision.HIGHEST), 2)
