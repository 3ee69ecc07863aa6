"""Machine code found from the traced program, without the compiler."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import backends, lax
from funtensor.backends.cpu import kept, threads
from funtensor.backends.descriptions import Indescribable, Reader, Writer
from funtensor.compiler import tuning
from funtensor.core.cache import Cache
from funtensor.primitives.constants import with_constants

SCRIPT = """
import sys, zlib, numpy as np, funtensor as ft, funtensor.numpy as fnp
from funtensor.backends.cpu import kept
kept._SETTLING_NS = 0
x = np.linspace(0, 1, 300 * 200).reshape(300, 200)
def loss(w, i):
    h = ft.nn.relu(x @ w)[i]
    return ft.lax.scan(lambda c, r: (c + fnp.tanh(r).sum(), None), 0.0, h)[0]
def step(w, i):
    return ft.grad(loss)(w, i), fnp.fft.fft(w), fnp.linalg.eigvalsh(w[:40])
f = ft.jit(step)
print([zlib.crc32(np.asarray(y).tobytes()) for y in f(x[:200, :40], np.arange(9))])
try:
    f(x[:200, :40], np.arange(9) * 40)
except IndexError as error:
    print(repr(str(error)))
print("funtensor.compiler.simplify" in sys.modules)
"""


class Compilations(list):
    def forget(self):
        """As if in a new process."""
        self.clear()
        kept._recent, backends._by_fingerprint = Cache(128), Cache(128)


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    found, original = Compilations(), backends._compile
    monkeypatch.setenv("FUNTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kept, "_library_stamp", lambda: "stamp")
    monkeypatch.setattr(kept, "_recent", Cache(128))
    monkeypatch.setattr(backends, "_by_fingerprint", Cache(128))
    monkeypatch.setattr(backends, "_compile", lambda *args: found.append(1) or original(*args))
    return found


def bits(tree):
    return [(x.type, np.asarray(x).tobytes()) for x in ft.tree.leaves(tree)]


def test_a_second_process_gives_the_same_bits_and_errors_at_its_own_lines(compilations):
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
        for script in (SCRIPT, "\n" * 100 + SCRIPT)
    )
    assert first[0] == second[0]
    assert "320" in first[1]
    assert first[1].endswith(":7 in loss'")
    assert second[1] == first[1].replace(":7 in", ":107 in")
    assert (first[2], second[2]) == ("True", "False")


def test_each_check_keeps_its_own_line(compilations):
    def together(x, i, j):
        return x[i] + x[j]

    def apart(x, i, j):
        first = x[i]
        return first + x[j]

    def through_one_line(x, i, j):
        first, second = (x[k] for k in (i, j))
        return first + second

    for f, lines in [(through_one_line, (1, 1)), (together, (1, 1)), (apart, (1, 2))] * 2:
        compilations.forget()
        for indices, line in zip([(7, 0), (0, 7)], lines):
            with pytest.raises(IndexError, match=f":{f.__code__.co_firstlineno + line} in"):
                ft.jit(f)(fnp.ones(3), *indices)
    assert not compilations


def holding(value):
    program = with_constants(ft.make_ir(fnp.add)(value, value), [fnp.asarray(value)])
    return lambda x: program(x[0])


def test_programs_that_nearly_agree_are_kept_apart(compilations):
    functions = [
        *[lambda x, c=c: x * c for c in (0.0, -0.0, 3.0, np.nextafter(3.0, 4).item())],
        *[lambda x, axis=axis: x.sum(axis) for axis in (0, 1)],
        *[lambda x, step=step: x[::step] for step in (1, -1)],
        *[lambda x, t=t: x.astype(t) for t in ("int32", "uint32")],
        *[lambda x, c=c: lax.scan(lambda s, r: (s * c + r, s), x[0], x) for c in (2.0, 5.0)],
        *[holding(np.array([1.0, c])) for c in (2.0, 3.0)],
        lambda x: x - x.T,
        lambda x: x.T - x,
    ]
    x = fnp.asarray([[1.0, 2.0], [3.0, 5.0]])
    eager = [bits(f(x)) for f in functions]
    for expected in (len(functions), 0):
        compilations.forget()
        assert [bits(ft.jit(f)(x)) for f in functions] == eager
        assert len(compilations) == expected


def test_the_key_covers_what_the_compiler_reads(compilations, monkeypatch):
    keys = {kept._key([], "native"), kept._key([], "as written")}
    with ft.default_float("float32"):
        keys.add(kept._key([], "native"))
    for change in [
        (tuning, "CORES", 99),
        (threads, "THREADS", 99),
        (kept.machine, "SETTINGS", b"another processor"),
        (kept, "_library_stamp", lambda: "edited"),
    ]:
        monkeypatch.setattr(*change)
        keys.add(kept._key([], "native"))
    assert len(keys) == 7


def test_the_stamp_follows_the_files_and_is_withheld_after_a_late_edit(tmp_path, monkeypatch):
    stamp, file = kept._library_stamp.__wrapped__, tmp_path / "inner" / "file.py"
    file.parent.mkdir()
    file.write_text("a")
    monkeypatch.setattr(kept, "_PACKAGE", str(tmp_path))
    assert stamp() is None
    monkeypatch.setattr(kept, "IMPORTED_NS", time.time_ns() + 10**12)
    before = stamp()
    assert before == stamp() is not None
    os.utime(file, (1, 1))
    assert stamp() not in (None, before)


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"?" * 99), os.unlink])
def test_damage_to_either_file_only_costs_a_compilation(compilations, tmp_path, damage):
    def compiles():
        compilations.forget()
        assert ft.jit(lambda x: x * 3)(fnp.ones(2)).tolist() == [3, 3]
        return len(compilations)

    compiles()
    files = sorted((tmp_path / "cache").glob("*/*"), key=lambda path: path.stat().st_size)
    for file in files[:2]:  # any others are routines, which are larger
        damage(file)
        assert [compiles(), compiles()] == [1, 0]


def test_code_that_was_found_takes_donations(compilations):
    for expected in (1, 0):
        compilations.forget()
        x = fnp.arange(50.0) + 0
        address = x._value.ctypes.data
        y = ft.jit(lambda x: x + 1, donate_argnums=0)(x)
        assert (y._value.ctypes.data, y.tolist()) == (address, list(range(1, 51)))
        assert len(compilations) == expected


def test_the_users_own_code_is_never_taken_for_other_code(compilations):
    x = fnp.asarray([0.5, 2.0])
    for function in (np.sin, np.cos):
        compilations.forget()
        own = ft.Primitive("sin", lambda t: t, function)
        assert ft.jit(lambda x, own=own: own(x))(x).tolist() == function([0.5, 2.0]).tolist()
        assert compilations


@pytest.mark.parametrize("value", [lambda: 0, np.sin, object(), [1], type("Own", (Exception,), {})])
def test_what_has_no_exact_name_has_no_description(value):
    with pytest.raises(Indescribable):
        Writer().write((1, value))


def test_a_description_reads_back_as_the_same_program():
    def f(x, i):
        y = lax.cond(x[0, 0] > 0, lambda: fnp.linalg.det(x) * -0.0, lambda: x[i, 1])
        pooled = lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 1), "VALID")
        return lax.while_loop(lambda c: c < 3, lambda c: c + 1, y), pooled, x[::-1].astype("int8")

    arguments = fnp.asarray([[1.0, 2.0], [3.0, 5.0]]), fnp.asarray(1)
    program, writer = ft.make_ir(f)(*arguments), Writer()
    values = program, program, 1, True, 1.0, -0.0, np.int8(3), np.dtype("float16"), "1", None
    text = json.dumps(writer.write(values))
    copy, again, *rest = Reader(writer.sources).read(json.loads(text))
    assert copy is again
    assert repr([copy, *rest]) == repr(list(values[1:]))
    assert bits(copy(*arguments)) == bits(program(*arguments))
