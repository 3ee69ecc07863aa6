"""Long programs hit no recursion limit, and n reads of an array cost O(n) under grad."""

import tracemalloc

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, same


def test_ten_thousand_operations():
    def f(x):
        for _ in range(5000):
            x = x * 1.0001 + 1e-3
        return x

    x = fnp.ones(2)
    close(ft.vmap(ft.grad(f))(x), [1.0001**5000] * 2, 1e-10)
    close(ft.jit(ft.value_and_grad(f))(x[0])[1], 1.0001**5000, 1e-10)


def test_shared_values_are_not_expanded_into_a_tree(run):
    def f(x):
        for _ in range(100):
            x = (x + x) / 2 + (x - x)
        return fnp.sum(x)

    same(run(ft.value_and_grad(f))(np.ones(3)), (3, np.ones(3)))


READS = {
    "position": lambda x, i: x[i],
    "slice": lambda x, i: x[i : i + 1],
    "overlapping": lambda x, i: x[i : i + 2],
    "index_array": lambda x, i: x[fnp.asarray([i, 0])],
    "traced_position": lambda x, i: x[fnp.asarray(i) + 0],
}


def gradient_of_reads(read):
    return ft.grad(lambda x: sum(fnp.sum(read(x, i) ** 2) for i in range(len(x))))


@pytest.mark.parametrize("read", READS)
def test_reads_cost_equations_and_bytes_in_proportion(read):
    def cost(n):
        equations = ft.make_ir(gradient_of_reads(READS[read]))(np.ones((n, 50))).equations
        return np.array([len(equations), sum(v.type.nbytes for e in equations for v in e.outputs)])

    assert np.all(cost(160) <= 4.2 * cost(40))


def test_reads_hold_little_memory_without_jit():
    x = fnp.ones((100, 2000)) + 0
    tracemalloc.start()
    try:
        found = gradient_of_reads(READS["position"])(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    same(found, 2 * x)
    assert peak < 6 * x.nbytes
