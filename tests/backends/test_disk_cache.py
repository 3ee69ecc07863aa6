import os
import subprocess
import sys

import pytest

from funtensor.backends import disk_cache

PROGRAM = """
import numpy as np, funtensor as ft, funtensor.numpy as fnp
from funtensor.backends.cpu import machine
compilations, original = [], machine._compile
machine._compile = lambda *args: compilations.append(1) or original(*args)
x = np.linspace(0, 1, 300 * 200).reshape(300, 200)
own = ft.Primitive("own", lambda t: t, np.cos)  # so that only the generated text can be a key
f = ft.jit(lambda w: own(ft.grad(lambda w: fnp.tanh(x @ w).sum())(w)))
print(np.asarray(f(x[:200, :40])).tobytes().hex()[-64:], len(compilations))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUNTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def fetch(source=b"source", settings=b"settings", fresh=b"fresh"):
    key = disk_cache.digest(settings, source)
    if (found := disk_cache.read(key)) is None:
        disk_cache.write(key, found := fresh)
    return found


def test_a_second_process_compiles_no_text_again_and_gets_the_same_bits(folder):
    first, second = (
        subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() for _ in "12"
    )
    assert first[0] == second[0]
    assert int(first[1]) > 0
    assert int(second[1]) == 0


def test_the_key_covers_source_and_settings(folder):
    fetch(fresh=b"first")
    assert fetch() == b"first"
    assert fetch(source=b"other") == b"fresh"
    assert fetch(settings=b"other") == b"fresh"


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_compiled_again_and_replaced(folder, damage):
    fetch(fresh=b"first")
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert fetch(fresh=b"second") == b"second"
    assert fetch() == b"second"


def test_a_write_that_fails_leaves_nothing_behind(folder):
    fetch()
    (entry,) = entries(folder)
    entry.unlink()
    entry.mkdir()
    assert fetch(fresh=b"second") == b"second"
    assert entries(folder) == []


def test_everything_is_private(folder):
    fetch()
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")]} == {0}


@pytest.mark.parametrize("opened", [lambda entry: entry, lambda entry: entry.parent])
def test_code_that_others_could_have_written_is_not_run(folder, opened):
    fetch(fresh=b"first")
    os.chmod(opened(entries(folder)[0]), 0o777)
    assert fetch() == b"fresh"


def test_a_folder_that_cannot_be_made_only_costs_a_compilation(folder):
    folder.write_text("a file is in the way")
    assert fetch() == b"fresh"


def test_an_empty_setting_turns_it_off(folder, monkeypatch):
    monkeypatch.setenv("FUNTENSOR_CACHE_DIR", "")
    fetch(fresh=b"first")
    assert fetch() == b"fresh"


def test_its_size_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "LIMIT_BYTES", 2**20)
    for number in range(100):
        fetch(source=b"%d" % number, fresh=bytes(30_000))
    assert 0 < sum(path.stat().st_size for path in entries(folder)) <= 2**20
    assert fetch(source=b"99") == bytes(30_000)
