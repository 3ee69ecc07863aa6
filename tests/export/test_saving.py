"""Saved functions come back the same, anywhere; what cannot be saved is refused."""

import collections
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import export, lax
from funtensor.core.primitive import Builtin
from funtensor.export.schema import SIGNATURES
from tests.export.programs import MATRIX, programs, version_1
from tests.helpers import close, noise, refused, same

FIXTURE = Path(__file__).with_name("version-1.ftp")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "function.ftp"


@pytest.fixture
def reloaded(path):
    def save_and_load(*args, **options):
        export.save(path, *args, **options)
        return export.load(path)

    return save_and_load


@given(programs)
def test_random_programs_come_back(reloaded, f):
    def value_and_slopes(f):
        return ft.jit(ft.vmap(lambda x: ft.jvp(f, (x,), (MATRIX,))), backend="numpy")(
            noise(2, 3, 3)
        )

    close(value_and_slopes(reloaded(f, noise(3, 3))), value_and_slopes(f), rtol=1e-9, atol=1e-12)


def test_a_version_1_file_opens():
    loaded, key = export.load(FIXTURE), ft.random.key(1)

    def results(f):
        def size(x):
            found = f({"x": x, "row": 2}, key)
            return found[0][0], found

        return ft.jit(ft.grad(size, has_aux=True), backend="numpy")(noise(3, 3))

    close(results(loaded), results(version_1), rtol=1e-9, atol=1e-12)
    with pytest.raises(
        AssertionError, match=r"200.0 is too large\n  at <programs.py>:\d+ in version_1"
    ):
        ft.jit(loaded, backend="numpy")({"x": np.full((3, 3), 200.0), "row": 0}, key)


def test_another_process_needs_none_of_the_source(path):
    def f(x):
        return lax.while_loop(lambda x: x.sum() < 9, lambda x: abs(MATRIX) @ x + 1, x).sum()

    export.save(path, f, noise(3))
    script = (
        "import sys, numpy as np, funtensor as ft; f = ft.export.load(sys.argv[1]);"
        "print(f(np.eye(3)[0]), *ft.vmap(ft.grad(f))(np.eye(3)).ravel())"
    )
    root = Path(ft.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True, cwd=root)
    eye = fnp.eye(3)
    close(np.array(output.split(), float), [f(eye[0]), *ft.vmap(ft.grad(f))(eye).ravel()])
    assert str(Path(__file__).parent).encode() not in path.read_bytes()


def test_every_dtype_and_bit_survives(reloaded):
    names = ["bool", "int8", "uint64", "float16", "bfloat16", "float32", "complex128"]
    held = [fnp.asarray(noise(4, 3)).astype(name).T[::2] for name in names] + [fnp.zeros((0, 2))]

    def f(x):
        return held, x * -0.0, x + np.nan, x + 1j, 2

    for found, wanted in zip(*[ft.tree.leaves(g(1.0)) for g in (reloaded(f, 1.0), ft.jit(f))]):
        assert found.type is wanted.type
        assert np.asarray(found).tobytes() == np.asarray(wanted).tobytes()


def test_arguments_must_be_like_the_examples(reloaded):
    f = reloaded(lambda p, n: p["w"] * n, {"w": ft.ShapeDtypeStruct((), "float32")}, 2)
    assert f({"w": 1.5}, np.int64(3)).type is ft.ShapeDtypeStruct((), "float32")
    with refused(ft.ShapeError, r"args\[1\] was saved as ~int64\[\], but is ~float64"):
        f({"w": 1.5}, 2.5)
    with refused(ft.ShapeError, r"args\[0\]\['w'\] was saved as float32\[\], but is float32\[2\]"):
        f({"w": np.ones(2, "float32")}, 2)
    with refused(TypeError, "takes"):
        f({"b": 1.5}, 2)


@ft.custom_vjp
def clipped(x):
    return 2 * x


clipped.defvjp(lambda x: (2 * x, None), lambda _, g: (fnp.clip(g, -1, 1),))
IMPOSTOR = ft.Primitive("sin", lambda x: x, np.cos)
Pair = collections.namedtuple("Pair", "a b")


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (lambda x: ft.pure_callback(np.sin, x, x), "pure_callback is Python code"),
        (lambda x: lax.cond(x > 0, lambda: ft.debug.print("hi"), lambda: None), "debug.print is"),
        (lambda x: IMPOSTOR(x), "sin is Python code"),
        (lambda x: clipped(x), "clipped has a custom derivative rule"),
        (lambda x: ft.jvp(clipped, (x,), (x,)), "custom derivative rule"),
        (lambda x: Pair(x, x), "a Pair could not be rebuilt"),
    ],
)
def test_python_code_is_refused_and_the_old_file_stays(path, f, named):
    path.write_text("old")
    with refused(TypeError, named):
        export.save(path, f, 1.0)
    assert path.read_text() == "old" and len(list(path.parent.iterdir())) == 1


def test_a_rule_that_was_left_out_is_not_replaced(reloaded):
    f = reloaded(lambda x, y: clipped(x) * y, 1.0, 1.0, differentiable=False)
    f = reloaded(f, 1.0, 1.0)
    same(ft.grad(f, 1)(3.0, 1.0), 6.0)
    with pytest.raises(TypeError, match="saved without its custom derivative rule"):
        ft.grad(f)(3.0, 1.0)


def test_every_primitive_has_its_place_in_the_format():
    found = set()
    for module in pkgutil.walk_packages(ft.primitives.__path__, "funtensor.primitives."):
        values = vars(importlib.import_module(module.name)).values()
        found.update(x.name for x in values if isinstance(x, Builtin))
    assert found - set(SIGNATURES) == {"advance", "call", "mend", "refuse", "transfer"}
