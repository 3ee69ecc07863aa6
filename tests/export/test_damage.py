"""A file that was cut, damaged or edited gives a clear error, or else is a sound program."""

import contextlib
import copy
import hashlib
import json
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import funtensor as ft
from funtensor import export
from tests.helpers import refused

GOOD = Path(__file__).with_name("version-1.ftp").read_bytes()
START = len(b"funtensor program\n")
LENGTH = struct.unpack_from("<Q", GOOD, START + 4)[0]
MANIFEST, ARRAYS = json.loads(GOOD[START + 44 :][:LENGTH]), GOOD[START + 44 + LENGTH :]
MANY = settings(max_examples=6 * settings().max_examples)


@pytest.fixture
def load(tmp_path):
    def from_bytes(contents):
        (tmp_path / "damaged").write_bytes(contents)
        return export.load(tmp_path / "damaged")

    return from_bytes


def sealed(manifest, arrays=b"", version=1):
    """A file with a right checksum, as a careful editor would leave it."""
    text = manifest if isinstance(manifest, bytes) else json.dumps(manifest).encode()
    header = struct.pack("<IQ", version, len(text)) + hashlib.sha256(text + arrays).digest()
    return GOOD[:START] + header + text + arrays


@MANY
@given(st.integers(0, 100) | st.integers(0, len(GOOD) - 1), st.integers(1, 255), st.booleans())
def test_any_cut_or_changed_byte_is_noticed(load, place, change, cut):
    rest = b"" if cut else bytes([GOOD[place] ^ change]) + GOOD[place + 1 :]
    with pytest.raises(ValueError, match="cannot load"):
        load(GOOD[:place] + rest)


def places(value, path=()):
    yield path
    if isinstance(value, list | dict):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def edited(path, value):
    manifest = parent = copy.deepcopy(MANIFEST)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return sealed(manifest, ARRAYS)


PLACES = list(places(MANIFEST))[1:]
VALUES = [-1, 0, 1, 2, 3, 9, 2**40, 2**63, 0.5, True, None, "", "add", "bool", [], [0], [[]], {}]


@MANY
@given(st.sampled_from(PLACES), st.sampled_from(VALUES))
def test_an_edited_file_is_refused_or_is_well_typed(load, path, value):
    try:
        loaded = load(edited(path, value))
    except ValueError as error:
        assert str(error).startswith("cannot load")
    else:
        with contextlib.suppress(TypeError):  # the edit was to the arguments
            ft.make_ir(loaded)({"x": np.eye(3), "row": 0}, ft.random.key(0))


VECTOR, TRUE = ["float64", [3], False], [["bool", [], False], "01"]


def one_equation(name, operands, **params):
    program = {"inputs": [VECTOR], "equations": [[name, operands, params, None]], "outputs": [0]}
    rest = {"arguments": ["tuple", [], [None]], "result": None, "arrays": [], "sources": []}
    return {"name": "f", "captured": 0, "program": program, **rest}


def nested(depth):
    manifest = one_equation("sin", [0])
    for _ in range(depth):
        manifest = one_equation("checkpoint", [0], body=manifest["program"], delayed=False)
    return manifest


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (one_equation("os.system", [0]), "a primitive of this version"),
        (one_equation("add", [0]), "2 operands of add"),
        (one_equation("sin", [1]), "from 0 to 0"),
        (one_equation("slice", [0], window=[[0, 4, 1]]), "does not fit"),
        (one_equation("broadcast", [0], shape=[2**39, 3], axes=[1]), "at most"),
        (one_equation("integer_power", [0], exponent=0), "from 2"),
        (one_equation("convert", [0], dtype="object", weak=False), "a dtype"),
        (one_equation("cond", [0], branches=[], one_by_one=False), "a branch"),
        (one_equation("not", [[TRUE[0], "02"]]), "neither 0 nor 1"),
        (one_equation("check", [TRUE, 0], error="SystemExit", message=""), "one of"),
        *[
            (one_equation("check", [TRUE, 0], error="ValueError", message=message), "fields")
            for message in ("{0.__class__}", "{0[0]}", "{1}", "{}{}", "{0:9999999}", "{0:{0}}")
        ],
        (one_equation("sin", [0]) | {"arrays": [["uint8", [2**39], False]]}, "not as long"),
        (nested(25), "nesting at most 24"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(load, manifest, cause):
    with refused(ValueError, cause):
        load(sealed(manifest))


def test_the_header_is_judged_first(load):
    assert load(sealed(nested(24))).__name__ == "f"
    with refused(ValueError, "format 2, and this funtensor reads up to 1"):
        load(sealed(MANIFEST, ARRAYS, version=2))
    with refused(ValueError, "the limit is"):
        load(GOOD[: START + 4] + struct.pack("<Q", 2**40) + GOOD[START + 12 :])
    with refused(ValueError, "not a program"):
        load(b"\x80\x04K\x01.")
