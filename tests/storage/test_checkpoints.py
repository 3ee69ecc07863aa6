"""Checkpoints give back what went in, open in every later version, and refuse what does not fit."""

import dataclasses
import enum
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import data, nn, optim, random
from funtensor.core import dtypes
from funtensor.core.concrete import wrap
from tests.helpers import noise, refused, same

BFLOAT16 = dtypes.load_bfloat16()


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    bias: object = None
    stride: int = dataclasses.field(default=1, metadata={"static": True})


class Pair(NamedTuple):
    first: object
    second: object


class Side(enum.StrEnum):
    LEFT = "left"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def identical(found, expected):
    def exactly(x):
        return (x.type, x.tobytes()) if isinstance(x, ft.Array) else (type(x), repr(x))

    assert ft.tree.structure(found) == ft.tree.structure(expected)
    assert [*map(exactly, ft.tree.leaves(found))] == [*map(exactly, ft.tree.leaves(expected))]


def survives(path, tree):
    ft.save(path, tree)
    identical(ft.load(path), tree)
    identical(ft.load(path, like=tree), tree)


def rewritten(path, **changes):
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    save_file(load_file(path), path, metadata | {f"funtensor.{k}": v for k, v in changes.items()})


def test_any_bits_of_every_dtype_survive(path):
    def any_bits(dtype, shape):
        raw = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 96, np.uint8)
        return raw.view(dtype)[: np.prod(shape, dtype=int)].reshape(shape)

    shapes = (), (2, 3), (0,), (3, 0)
    kinds = [(d, shape, weak) for d in dtypes.KIND for shape in shapes for weak in (False, True)]
    survives(path, [wrap(any_bits(d, shape), weak) for d, shape, weak in kinds])


@pytest.mark.parametrize(
    "tree",
    [
        [True, 0, -(2**80), 0.1, -0.0, float("inf"), float("nan"), complex(-0.0, 1), "é", b"\xff"],
        {"one": random.key(2**64 - 1), "many": random.split(random.key(1), (2, 3))},
        {"empty": [(), [], {}, None], "ordered": OrderedDict([("z", 1), (0, 2), (None, 3)])},
        None,
        3,
        fnp.arange(3),
    ],
)
def test_leaves_and_containers_survive(path, tree):
    survives(path, tree)


def test_odd_keys_survive_and_never_collide(path):
    names = [
        "",
        "a.b",
        "a.b#2",
        "a.b#3",
        "__metadata__",
        '"]\n\0',
        "\udcff",
        "\\udcff",
        "1",
        "日本",
    ]
    tree = {name: fnp.asarray(i) for i, name in enumerate(names)} | {"a": {"b": fnp.asarray(-1)}}
    others = [1, "1", 2.5, b"1", (1, ("a", None)), False]
    survives(path, tree)
    survives(path, OrderedDict((key, fnp.asarray(i)) for i, key in enumerate(others)))
    for key, plain in (np.int64(3), 3), (Side.LEFT, "left"):
        ft.save(path, {key: 1})
        assert ft.load(path) == {plain: 1} == ft.load(path, like={key: 0})


def test_memory_layout_does_not_matter(path):
    x = noise(4, 6)
    views = [x.T, x[::-1, ::2], np.broadcast_to(x[0], (3, 6)), x.astype(">f4"), (x * 1j).T, x[0, 0]]
    views += [fnp.asarray(x).T, fnp.asarray(x)[:, 1], fnp.broadcast_to(1.5, (2, 2))]
    ft.save(path, views)
    same(ft.load(path), views)


def test_classes_come_from_like_and_are_dicts_without_it(path):
    model = Pair(Layer(fnp.ones(2), stride=2), random.key(0))
    ft.save(path, model)
    identical(ft.load(path, like=ft.eval_shape(lambda: model)), model)
    plain = {"first": {"weight": fnp.ones(2), "bias": None}, "second": random.key(0)}
    identical(ft.load(path), plain)
    assert set(load_file(path)) == {"first.weight", "second"}


def test_freezing_does_not_change_the_file(path):
    model = Pair(Layer(fnp.ones(2)), fnp.zeros(1))
    frozen = nn.freeze(model, "first")
    for saved, like in (model, frozen), (frozen, model):
        ft.save(path, saved)
        identical(ft.load(path, like=like), like)


def test_a_python_number_in_like_stands_for_an_array_of_its_kind(path):
    saved = {"step": fnp.asarray(7, "int32"), "best": fnp.asarray(0.5, "float32")}
    ft.save(path, saved)
    identical(ft.load(path, like={"step": 0, "best": 0.0}), saved)


def test_a_file_of_version_1_opens():
    # The file stands for those that users hold: never write it again.
    expected = {
        "arrays": [
            fnp.asarray([[1.5, -2.0]], "bfloat16"),
            fnp.asarray([1 + 2j], "complex128"),
            fnp.asarray([3j], "complex64"),
            fnp.asarray(True),
            fnp.zeros((0, 2), "int8"),
            fnp.add(1.0, 2.0),
        ],
        "constants": (7, 0.1, 1j, False, "text", b"\0", None),
        "key": random.key(42),
        "layer": Layer(fnp.arange(3, dtype="float32")),
        "odd": OrderedDict([(1, fnp.asarray(1)), ("1", fnp.asarray(2)), ((2.5, b"k"), {})]),
    }
    path = Path(__file__).with_name("version_1.safetensors")
    identical(ft.load(path, like=expected), expected)
    fields = {"weight": expected["layer"].weight, "bias": None}
    identical(ft.load(path), expected | {"layer": fields})


def test_files_from_elsewhere_load_by_name(path):
    tensors = {"layers.0.weight": noise(2, 3).astype(BFLOAT16), "layers.0.bias": noise(2)}
    save_file(tensors, path, {"format": "pt"})
    flat = ft.tree.map(fnp.asarray, tensors)
    model = {"layers": [Layer(flat["layers.0.weight"], flat["layers.0.bias"])]}
    identical(ft.load(path), flat)
    identical(ft.load(path, like=flat), flat)
    identical(ft.load(path, like=model), model)
    with refused(ValueError, "`like` lacks 'layers.0.bias'"):
        ft.load(path, like={"layers": [Layer(flat["layers.0.weight"])]})


def test_a_foreign_boolean_is_0_or_1_and_an_unknown_dtype_is_named(path):
    save_file({"b": np.array([0, 7], np.uint8).view(bool)}, path)
    assert ft.load(path)["b"].tobytes() == b"\0\1"
    save_file({"w": np.ones(2, "float8_e4m3fn")}, path)
    with refused(ValueError, "model.safetensors: the tensor 'w' has the dtype F8_E4M3"):
        ft.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"w": Layer(fnp.ones(3))},
            r"\['w'\].weight is float64\[2\] in the file, but float64\[3\]",
        ),
        ({"w": Layer(np.ones(2, "f4"))}, r"\['w'\].weight is float64.* but float32\[2\] in `like`"),
        ({"w": Layer(fnp.ones(2), 0.0)}, r"the file lacks \['w'\].bias"),
        ({"w": None}, r"`like` lacks \['w'\]\['weight'\]"),
        ({"key": fnp.zeros((), "uint64")}, r"\['key'\] is a key of shape \(\) in the file"),
        ({"step": 0.0}, r"\['step'\] is ~int64\[\] in the file"),
    ],
)
def test_a_mismatch_names_the_file_and_the_leaf(path, change, message):
    saved = {"w": Layer(fnp.ones(2)), "key": random.key(0), "step": 3}
    ft.save(path, saved)
    with refused(ValueError, f"model.safetensors: {message}"):
        ft.load(path, like=saved | change)


def test_a_file_cut_anywhere_is_refused(path):
    ft.save(path, {"a": fnp.ones(2), "b": fnp.ones(2)})
    whole = path.read_bytes()
    for lost, place in (1, "the leaf 'b'"), (16, "the leaf 'b'"), (17, "the leaf 'a'"):
        path.write_bytes(whole[:-lost])
        with refused(ValueError, f"model.safetensors: the file is truncated: it ends in {place}"):
            ft.load(path)
    for kept in 0, 3, 8, 9, len(whole) - 33:
        path.write_bytes(whole[:kept])
        with refused(ValueError, "model.safetensors: the file is truncated: it ends in its header"):
            ft.load(path)


def test_a_changed_bit_is_noticed(path):
    ft.save(path, {"a": fnp.ones(2), "b": fnp.ones(2)})
    whole = path.read_bytes()
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with refused(ValueError, "model.safetensors: the leaf 'b' is not as it was saved"):
        ft.load(path)


def test_a_newer_format_is_refused(path):
    ft.save(path, fnp.ones(2))
    rewritten(path, format="2", tree="anything")
    with refused(ValueError, "model.safetensors: the file has format version 2.*Upgrade"):
        ft.load(path)


@pytest.mark.parametrize(
    "tree",
    [
        "{",
        "[" * 100_000,
        "null",
        '{"dict": [1]}',
        '{"constant": {}}',
        '{"class": "os"}',
    ],
    ids=range(6),
)
def test_a_damaged_description_is_refused(path, tree):
    ft.save(path, fnp.ones(2))
    rewritten(path, tree=tree)
    with refused(ValueError, "model.safetensors: .*damaged"):
        ft.load(path)


def test_a_pickle_is_not_run(path, tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path.write_bytes(pickle.dumps(Toucher()))
    with refused(ValueError, "model.safetensors: this is not a safetensors file"):
        ft.load(path)
    assert not (tmp_path / "ran").exists()


def test_what_cannot_be_saved_is_named(path):
    for leaf in len, np.array([None]), np.array(["text"]), np.ma.array([1]):
        with refused(TypeError, r"the leaf at \['odd'\]"):
            ft.save(path, {"odd": leaf})
    with refused(TypeError, "has a frozenset"):
        ft.save(path, {frozenset(): 1})
    with pytest.raises(ft.ConcretizationError):
        ft.jit(lambda x: ft.save(path, x))(1.0)
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        ft.load(path)


def test_resumed_training_has_the_bits_of_training_that_never_stopped(path):
    x, y = noise(11, 3, dtype="f4"), noise(11, dtype="f4")
    schedule = optim.warmup_cosine_decay_schedule(0.0, 0.1, 2, 12)
    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(schedule))
    traces = []

    def fresh(seed):
        model = Layer(random.normal(random.key(seed), (3,), "bfloat16"), fnp.add(0.0, 0.0))
        return {"model": model, "state": optimizer.init(model), "key": random.key(seed), "step": 0}

    @ft.jit
    def step(model, state, key, batch, mask):
        traces.append(None)
        key, dropout = random.split(key)
        inputs = batch[0] * random.bernoulli(dropout, 0.8, batch[0].shape)
        grads = ft.grad(lambda m: mask @ (inputs @ m.weight + m.bias - batch[1]) ** 2)(model)
        updates, state = optimizer.update(grads, state, model)
        return optim.apply_updates(model, updates), state, key

    def train(run, stop):
        model, state, key = run["model"], run["state"], run["key"]
        loader = data.Loader((x, y), 4, key=random.key(1), last="pad")
        for batch, mask in loader.steps(run["step"], stop):
            model, state, key = step(model, state, key, batch, mask)
        return {"model": model, "state": state, "key": key, "step": stop}

    unbroken = train(fresh(0), 10)
    ft.save(path, train(fresh(0), 4))  # in the middle of the second epoch
    identical(train(ft.load(path, like=fresh(99)), 10), unbroken)
    assert len(traces) == 1
    assert unbroken["model"].weight.tobytes() != ft.load(path)["model"]["weight"].tobytes()


def test_a_changed_python_number_is_noticed(tmp_path):
    path = tmp_path / "run.safetensors"
    ft.save(path, {"step": 7654321})
    path.write_bytes(path.read_bytes().replace(b"7654321", b"7654320"))
    with pytest.raises(ValueError, match=r"run\.safetensors: .* is not as it was saved"):
        ft.load(path)
