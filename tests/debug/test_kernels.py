"""Explaining and profiling compiled code, and explaining traces. No test asserts a time."""

import json

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import debug, lax
from tests.helpers import noise, refused


def layer(w, x):
    with ft.named_scope("dense"):
        y = x @ w
    return fnp.tanh(y)


def test_work_is_counted_and_traced_to_lines():
    found = debug.explain(ft.jit(layer), noise(32, 48), ft.ShapeDtypeStruct((64, 32), "float64"))
    product, squash = found.kernels
    written = 8 * 64 * 48 * (1 if found.stored[0].in_cache else 2)  # with what it reads, if not
    assert (product.name, product.flops) == ("matmul", 2 * 64 * 32 * 48)
    assert (squash.name, squash.flops, squash.bytes) == ("tanh", 64 * 48, written)
    assert found.flops == product.flops + squash.flops
    assert 0 < found.memory < 2 * 8 * 64 * 48
    first = layer.__code__.co_firstlineno
    assert [(s.line - first, s.scopes) for k in found.kernels for s in k.sources] == [
        (2, ("dense",)),
        (3, ()),
    ]
    assert "tanh" in str(found.ir) and "define" in found.code
    assert f"dense test_kernels.py:{first + 2}" in str(found)


def test_each_stored_value_has_its_reason():
    def f(x, y):
        grown = fnp.exp(x)
        return grown / grown.sum(), fnp.sin(y)[:, None] * x, fnp.fft.rfft(x + 1)

    reasons = {s.made_by: s.reason for s in debug.explain(f, noise(100), noise(50)).stored}
    assert "several uses" in reasons["exp"]
    assert reasons["sin"] == "broadcast reads each element many times"
    assert reasons["add"] == "fourier needs it laid out in memory"
    assert "no native rule" in reasons["fourier"]


def test_scopes_follow_the_caller_and_the_backward_pass():
    jitted = ft.jit(layer)

    def f(w):
        with ft.named_scope("first"):
            x = jitted(w, w)
        return ft.named_scope("second")(jitted)(w, x).sum()

    equations = ft.make_ir(ft.grad(f))(noise(2, 2)).equations
    found = {
        (e.source.scopes, e.source.backward) for e in equations if e.primitive.name == "contract"
    }
    assert found == {((name, "dense"), b) for name in ("first", "second") for b in (False, True)}


def test_a_profile_counts_the_runs_that_happened(tmp_path):
    name = 'quote" \\ \n'

    def f(w, x, n):
        with ft.named_scope(name):
            x = lax.scan(lambda x, _: (layer(w, x), None), x, length=3)[0]
        x = lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, fnp.cos(s[1])), (0, x))[1]
        x = lax.cond(n > 0, fnp.exp, fnp.sin, x)
        return fnp.fft.rfft(x), lax.fori_loop(0, 1000, lambda i, y: fnp.sqrt(y + 1), x[0, 0])

    found = ft.profile(f, noise(64, 64), noise(256, 64), 5)
    runs = {t.kernel.name: t.runs for t in found.timings}
    wanted = {"matmul": 3, "tanh": 3, "cos": 5, "exp": 1, "call fourier": 1, "loop of scalars": 1}
    assert runs.items() >= wanted.items() and "sin" not in runs
    assert all(t.seconds > 0 for t in found.timings)
    assert "GFLOP/s" in str(found) and "more" in found.table(2)

    found.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {e["name"] for e in events} == {str(t.kernel) for t in found.timings}
    assert all(e["ph"] == "X" and e["ts"] >= 0 and e["dur"] >= 0 for e in events)
    assert any(e["args"]["source"].startswith('quote" \\ \\n/dense') for e in events)


def test_a_profile_respects_static_arguments_and_keeps_donated_ones():
    x = fnp.ones(8)
    f = ft.jit(lambda x, how: getattr(fnp, how)(x), static_argnums=1, donate_argnums=0)
    assert [t.kernel.name for t in ft.profile(f, x, "exp").timings] == ["exp"]
    assert x.tolist() == [1] * 8
    assert ft.profile(lambda: None).timings == []


@pytest.mark.parametrize(
    ("params", "mode", "reason"),
    [
        ({"w": np.ones(3)}, 1, "params['w'] was float64[2] and is float64[3]"),
        ({"w": np.ones(2), "b": 1.0}, 1, "params['b'] is new"),
        ({"w": np.ones(2)}, True, "mode was 1 and is True"),
        ({"w": np.ones(2), "b": None}, 1, "the tree of arguments was"),
    ],
)
def test_a_new_trace_is_explained(params, mode, reason):
    f = ft.jit(lambda params, mode: params["w"], static_argnames="mode", backend="numpy")
    f({"w": np.ones(2)}, 1), f({"w": np.zeros(2)}, 1)
    assert debug.retraces(f) == []
    f(params, mode)
    (found,) = debug.retraces(f)
    assert found.startswith(reason) and __file__ in found


def test_traces_with_the_same_arguments_are_explained():
    f = ft.jit(lambda x: x, backend="numpy")
    f(1)
    with ft.default_float("float32"):
        f(1)
    f.clear_cache()
    f(1)
    changed, cleared = debug.retraces(f)
    assert "default float" in changed and "cleared" in cleared
    with refused(TypeError, "takes a jitted function"):
        debug.retraces(layer)
