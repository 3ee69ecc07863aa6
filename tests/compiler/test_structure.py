"""What the compiler makes of a program: how many kernels, and how much memory."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.compiler import tuning
from funtensor.compiler.passes import simplified
from funtensor.compiler.schedule import schedule
from funtensor.compiler.steps import ArrayCall, Group, Loop, Matmul, Nest
from tests.helpers import close, noise, same

X = ft.ArrayType((4096, 512), np.float32)


@pytest.fixture(autouse=True)
def one_machine(monkeypatch):
    monkeypatch.setattr(tuning, "CORES", 4)


def planned(f, *types):
    return schedule(simplified(ft.make_ir(f)(*types), True))


def count(plan, kind):
    return sum(isinstance(step, kind) for step in plan.steps())


def test_a_chain_of_views_and_arithmetic_is_one_kernel():
    plan = planned(lambda x: fnp.tanh(x.T[::-1, 1:] * 2 + x[0][:, None]).reshape(2, 256, -1), X)
    assert (count(plan, Nest), plan.memory.shared_bytes) == (1, 0)


def test_diamonds_do_not_multiply_the_work():
    def f(x):
        for _ in range(40):
            x = x * x + fnp.sqrt(x)
        return x

    nodes = sum(len(step.nodes) for step in planned(f, X).steps() if isinstance(step, Nest))
    assert nodes < 40 * 5


def test_softmax_goes_through_memory_once():
    plan = planned(ft.nn.softmax, X)
    assert count(plan, Group) == 1 and count(plan, Nest) <= 4
    assert plan.memory.shared_bytes == 0 and plan.memory.tile_bytes <= 2 * tuning.TILE_BYTES


def test_a_dense_layer_does_not_put_the_convolution_before_it_out_of_cache():
    def f(x, kernel, w):
        layout = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)
        return fnp.tanh(x).mean(axis=(1, 2)) @ w

    shapes = (512, 16, 16, 16), (3, 3, 16, 32), (32, 1024)
    plan = planned(f, *(ft.ArrayType(shape, np.float32) for shape in shapes))
    assert plan.memory.tile_bytes <= 2 * tuning.TILE_BYTES


def test_an_optimizer_update_is_one_kernel():
    def adam(p, m, v, g):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p - 0.01 * m / (fnp.sqrt(v) + 1e-8), m, v

    plan = planned(adam, X, X, X, X)
    assert (count(plan, Nest), plan.memory.shared_bytes) == (1, 0)


def test_a_sum_of_a_broadcast_difference_does_not_store_it():
    plan = planned(lambda x: fnp.sum(abs(x[:, None] - x[None]), -1), X)
    assert plan.memory.shared_bytes < 2 * X.nbytes


def test_layers_pass_on_tiles_and_not_whole_arrays():
    plan = planned(lambda x, w: fnp.tanh(fnp.tanh(x @ w) @ w) @ w, X, X.with_shape((512, 512)))
    assert count(plan, Matmul) == 3 and plan.memory.shared_bytes < X.nbytes / 2


def test_buffers_that_are_not_alive_together_share_memory():
    def f(x):
        for _ in range(10):
            x = fnp.cumsum(fnp.cumsum(x, 0), 1)
        return x

    assert planned(f, X).memory.shared_bytes < 2.1 * X.nbytes


def test_a_mapped_scalar_loop_runs_in_lanes():
    def root(a):
        return lax.while_loop(lambda x: abs(x * x - a) > 1e-3, lambda x: (x + a / x) / 2, a)

    plan = planned(ft.vmap(root), X.with_shape((1000,)))
    nodes = [node for step in plan.steps() if isinstance(step, Nest) for node in step.nodes]
    assert sum(node.kind == "loop" for node in nodes) == 1


def test_control_flow_does_not_return_to_python():
    def f(x):
        def step(i, x):
            return lax.cond(x[0] > 0, fnp.sort, fnp.cumsum, x)

        return lax.fori_loop(0, x.argmax(), step, x).sum()

    plan = planned(ft.grad(f), X.with_shape((100,)))
    assert count(plan, Loop) > 1 and count(plan, ArrayCall) == 0


def test_a_column_is_updated_in_place():
    def f(x):
        def step(i, x):
            return x.at[:, i].set(fnp.sin(x[:, i - 1]))

        return lax.fori_loop(0, 512, step, x).sum()

    for way in (f, ft.grad(f)):
        loops = [step for step in planned(way, X).steps() if isinstance(step, Loop)]
        groups = [step for loop in loops for step in loop.body.steps if isinstance(step, Group)]
        assert max(np.prod(nest.extents) for group in groups for nest in group.steps) == 4096


def test_only_the_part_of_a_product_that_is_read_is_computed():
    def f(a, b):
        return (a @ b)[3:40:2, ::-1][:, :24], a @ b.T[:48].T

    a, b = noise(64, 32), noise(32, 80)
    plan = planned(lambda a, b: (a @ b)[3:40:2, 70:46:-1], a, b)
    assert [step.extents for step in plan.steps() if isinstance(step, Matmul)] == [(19, 24, 32)]
    close(ft.jit(f)(a, b), f(a, b), atol=1e-13)


def test_a_slope_is_computed_beside_its_function():
    loss = ft.grad(lambda w, x: (fnp.tanh(x @ w).sum(0) ** 2).sum())
    nests = [
        s
        for s in planned(loss, ft.ArrayType((512, 64), np.float32), X).steps()
        if isinstance(s, Nest)
    ]
    names = [{x.detail[0].name for x in nest.nodes if x.kind == "apply"} for nest in nests]
    assert [{"tanh", "sech_squared"} <= found for found in names if "sech_squared" in found] == [
        True
    ]


@pytest.mark.parametrize("tail", [(), (5,)])
@pytest.mark.parametrize("how", ["add", "min", "max"])
def test_cores_share_many_updates_to_a_small_array(how, tail):
    def f(x, i, updates):
        return getattr(x.at[i], how)(updates, mode="drop")

    x, updates = -0.0 * np.ones((40, *tail)), np.round(9 * noise(50_003, *tail))
    i = np.random.default_rng(0).integers(-30, 5, len(updates)) * 2  # odd places keep their -0.0
    updates[-1], i[-1] = np.nan, 4
    assert any(
        g.parallel and g.rows == 4
        for g in planned(f, x, i, updates).steps()
        if isinstance(g, Group)
    )
    found = ft.jit(f)(x, i, updates)
    same(found, f(fnp.asarray(x), i, updates))
    assert np.signbit(found[1::2]).all()
