"""Programs: what make_ir and eval_shape show, and what makes two programs the same."""

import numpy as np

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.core.cache import Cache
from funtensor.core.ir import fingerprint, prune
from tests.helpers import same

VECTOR = ft.ShapeDtypeStruct((3,), np.float32)


def names(program):
    return [equation.primitive.name for equation in program.equations]


def test_a_program_is_readable_and_callable():
    program = ft.make_ir(lambda x, k: fnp.sum(fnp.sin(x) * 2) + k, static_argnums=1)(VECTOR, 1)
    assert repr(program).splitlines() == [
        "program(a: float32[3]):",
        "  b: float32[3] = sin(a)",
        "  c: float32[3] = multiply(b, 2.0)",
        "  d: float32[] = sum(c, axes=[0])",
        "  e: float32[] = add(d, 1.0)",
        "  return e",
    ]
    same(program(fnp.zeros(3, np.float32)), [1])


def test_equations_remember_the_users_line():
    def f(x):
        return fnp.sin(x)

    for transformed in (f, ft.vmap(f), ft.jit(f), ft.grad(lambda x: f(x)[0])):
        first = ft.make_ir(transformed)(VECTOR).equations[0]
        assert str(first.source) == f"{__file__}:{f.__code__.co_firstlineno + 1} in f"


def test_a_captured_array_is_one_input_however_often_it_is_used():
    table = np.ones(3, np.float32)
    program = ft.make_ir(lambda x: (x + table) * table - table)(VECTOR)
    assert program.input_types == [VECTOR, VECTOR]


def test_eval_shape_does_no_work():
    huge = ft.ShapeDtypeStruct((10**6, 10**6), np.float32)
    found = ft.eval_shape(lambda x, *, k: {"y": x @ x, "n": (k, None)}, huge, k=1)
    assert found == {"y": huge, "n": (ft.ArrayType((), np.int64, weak=True), None)}


def test_pruning_keeps_effects():
    program = ft.make_ir(lambda x, i: [fnp.sin(x), x[i], x][-1])(VECTOR, np.array([0, 1]))
    assert {"sin", "gather", "check"} <= set(names(program))
    assert {"sin", "gather", "check"} & set(names(prune(program))) == {"check"}


def test_fingerprints_are_equal_only_for_equal_programs():
    functions = [
        lambda x: x * 0.0,
        lambda x: x * -0.0,
        lambda x: x - 1,
        lambda x: 1 - x,
        lambda x: x[:2],
        lambda x: x[1:],
        lambda x: (x, -x),
        lambda x: (-x, x),
    ]
    first, second = ([fingerprint(ft.make_ir(f)(VECTOR)) for f in functions] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(functions)


def test_the_cache_drops_what_was_used_longest_ago():
    cache = Cache(2)
    cache.put("a", 1)
    cache.put("b", 2)
    cache.get("a")
    cache.put("c", 3)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]
