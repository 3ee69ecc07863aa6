"""Exported models pass onnx's checker, and give our results in onnxruntime."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given

import funtensor as ft
import funtensor.numpy as fnp
from benchmarks import harness, models
from funtensor import export, lax
from funtensor.export.onnx_builder import RULES
from funtensor.export.schema import SIGNATURES
from funtensor.primitives.elementwise import Elementwise
from tests.export.programs import programs
from tests.helpers import noise, refused

EXAMPLES = Path(__file__).parents[2] / "examples"


def in_onnxruntime(f, *args, **options):
    model = export.to_onnx(f, *args, **options)
    onnx.checker.check_model(model, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    values = map(np.asarray, ft.tree.leaves(args))
    return session.run(None, {x.name: value for x, value in zip(model.graph.input, values)})


def agrees(f, *args, each=False):
    """Within rounding of a result's largest element, or with `each` of every element."""
    wanted = map(np.asarray, ft.tree.leaves(ft.jit(f, backend="numpy")(*args)))
    for theirs, ours in zip(in_onnxruntime(f, *args), wanted, strict=True):
        if ours.dtype.kind == "f":
            eps = np.finfo(ours.dtype).eps
            size = 0.01 if each else abs(ours[np.isfinite(ours)]).max(initial=0)
            np.testing.assert_allclose(theirs, ours, 200 * eps, 200 * eps * size, strict=True)
        else:
            np.testing.assert_array_equal(theirs, ours, strict=True)


class Small(harness.Data):
    def size(self, n):
        return min(n, 8)


@pytest.mark.parametrize("name", ["cnn", "transformer", "lstm"])
def test_models_and_their_gradients(name):
    loss, *args = getattr(models, name)(harness.load("funtensor"), Small(0, 1), batch=3)
    agrees(ft.value_and_grad(loss), *args)


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_the_examples_made_of_layers():
    key, rows = ft.random.key(0), np.array([[1, 0, 4, 2], [3, 3, 1, 0]])
    rnn, digits = example("character_rnn"), example("digits_convnet")
    agrees(ft.value_and_grad(rnn["loss"]), rnn["Writer"](5, 4, key), rows)
    model, images = digits["network"](key), noise(4, 8, 8, 1, dtype="float32")
    state = model.initial_state()
    agrees(ft.grad(digits["loss"], has_aux=True), model, state, key, images, rows[0])


def test_gpt2():
    shapes = {"ln_1": (8,), "attn.c_attn": (8, 24), "attn.c_proj": (8, 8)}
    shapes |= {"ln_2": (8,), "mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}
    shapes |= {"ln_f": (8,), "wte": (26, 8), "wpe": (16, 8)}
    sizes = {f"{k}.weight": s for k, s in shapes.items()}
    sizes |= {f"{k}.bias": s[-1:] for k, s in shapes.items()}
    weights = {k: fnp.asarray(0.3 * noise(*s, dtype="float32")) for k, s in sizes.items()}
    agrees(example("gpt2")["GPT2"](weights, [weights] * 2, 2), np.array([3, 25, 0, 3]))


def test_the_examples_made_of_functions():
    digits = example("per_example_gradients")
    args = [(noise(6, 5), noise(5)), (noise(5, 3), noise(3))], noise(4, 6), np.array([0, 2, 1, 2])
    agrees(digits["train_step"], *args)
    agrees(digits["gradient_norms"], *args)
    ode = example("fit_ode")
    agrees(ft.value_and_grad(lambda p: ode["solve"](p).mean()), ode["TRUTH"])


@given(programs)
def test_random_programs(f):
    agrees(f, noise(3, 3))


def test_each_elementwise_translation():
    x = np.array([-30, -2.5, -0.5, -1e-6, 0, 0.25, 1, 3, 30], "float32")
    whole = np.array([-(2**31), -7, -1, 0, 0, 1, 2, 7, 9], "int32")
    params = {"exponent": 5, "sign": -1, "dtype": np.dtype("uint8"), "weak": False}

    def every(*values):
        for name, (primitive, count, _, names) in SIGNATURES.items():
            if name in RULES and isinstance(primitive, Elementwise) and name != "bitcast":
                operands = [values[0] > 0, *values] if name == "select" else [*values, values[0]]
                try:
                    yield primitive(*operands[:count], **{key: params[key] for key in names})
                except TypeError:  # it takes other dtypes
                    continue

    agrees(lambda *xs: list(every(*xs)), x, np.roll(x, 2), each=True)
    agrees(lambda x, y: [x // y, x % y, fnp.fmod(x, y), x & y, ~x], whole, np.roll(whole, -2))
    agrees(lambda *xs: list(every(*xs)), x > 0, abs(x) > 1)


def test_modf_and_the_sign_of_a_zero():
    x = np.array([-np.inf, -2.5, -0.0, 0.0, 0.25, 3], "float32")
    agrees(lambda x: [*fnp.modf(x), fnp.copysign(2, x)], x, each=True)


def test_random_bits_and_dropout():
    def draw(key, x):
        return ft.random.bits(key, (3,), "uint32"), x * ft.random.bernoulli(key, 0.5, x.shape)

    agrees(draw, ft.random.key(5), noise(30))
    for dtype in ("float32", "float64"):
        tiny = np.finfo(dtype).smallest_subnormal
        x = np.array([0, -1.7, 3 * tiny, np.finfo(dtype).max, -np.inf, np.nan], dtype)
        bits = x.view(f"u{x.itemsize}")
        (found,) = in_onnxruntime(lambda u, t=dtype: lax.bitcast_convert_type(u, t), bits)
        np.testing.assert_array_equal(found, x)


def test_signed_shifts_and_sampling_a_category():
    whole = np.array([-(2**63), -7, -1, 0, 9, 2**63 - 1])
    agrees(lambda x: [(x >> n) == (whole >> n) for n in (0, 2, 63)], whole)
    agrees(lambda x: (x << 3) == (whole << 3), whole)
    agrees(ft.random.categorical, ft.random.key(5), noise(20, 6).astype("float32"))


def test_indices_that_are_out_of_range():
    def f(x, i):
        return (
            x.at[i].get(mode="fill", fill_value=7),
            x.at[i].add(1, mode="drop"),
            x.at[i].set(x, mode="clip"),
        )

    agrees(f, noise(4, 2), np.array([-1, 9, 0, -5]))


def test_a_failed_check_is_an_error_even_inside_a_loop():
    def f(x, i):
        def step(total, i):
            lax.cond(i > 0, lambda: ft.debug.check(i < 5, "too far"), lambda: None)
            return total, None

        return lax.scan(step, x, i)[0]

    agrees(f, noise(2), np.array([1, 2]))
    with pytest.raises(Exception, match="AssertionError: too far"):
        in_onnxruntime(f, noise(2), np.array([1, 5]))
    with pytest.raises(Exception, match="IndexError"):
        in_onnxruntime(lambda x, i: x[i], noise(2), 2)
    assert in_onnxruntime(f, noise(2), np.array([1, 5]), checks=False)[0].shape == (2,)


def test_names_and_refusals():
    weights = noise(20)
    model = export.to_onnx(lambda p, result: weights * p["a"] + result, {"a": 1.0}, 2.0)
    assert [x.name for x in (*model.graph.input, *model.graph.output)] == [
        "p['a']",
        "result",
        "_result",
    ]
    assert [list(x.dims) for x in model.graph.initializer] == [[20]]
    for f, name in [
        (lambda x: fnp.linalg.eigvalsh(x), "eigh"),
        (lambda x: ft.pure_callback(np.sin, x, x), "pure_callback"),
        (lambda x: ft.Primitive("sin", lambda x: x, np.cos)(x), "sin"),
    ]:
        with refused(NotImplementedError, f"no ONNX form of {name}"):
            export.to_onnx(f, noise(3, 3))


def test_permutations_and_sorts_of_every_width():
    agrees(lambda key: ft.random.permutation(key, 50), ft.random.key(5))
    whole = np.array([3, -1, 0, 2**63 - 1, -(2**63), 3, 200])
    kinds = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
    arrays = [whole.astype(kind) for kind in kinds] + [noise(7).astype("float16")]
    agrees(lambda xs: [(fnp.sort(x), fnp.argsort(x)) for x in xs], arrays)
