"""Keys, the cipher, and the numbers that are shared with JAX."""

import pickle

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax, random
from funtensor.primitives.threefry import threefry
from tests.helpers import close, refused, same

KEY = random.key(2027)

# The known-answer tests of Random123: key, counter, result.
VECTORS = [
    (0, 0, 0x6B200159_99BA4EFE),
    (2**64 - 1, 2**64 - 1, 0x1CB996FC_BB002BE7),
    (0x13198A2E_03707344, 0x243F6A88_85A308D3, 0xC4923A9C_483DF7A0),
]


def test_published_vectors(run):
    tables = [fnp.asarray(VECTORS * repeats, np.uint64).T for repeats in (1, 12_000)]
    found = run(lambda tables: [threefry(keys, counters) for keys, counters, _ in tables])(tables)
    assert all(np.array_equal(x, table[2]) for x, table in zip(found, tables))


# What JAX 0.10.2 gives for KEY and shape (3,), with 64 bits on.
BITS = {
    "uint8": [201, 36, 33],
    "uint16": [8905, 38692, 62753],
    "uint32": [3747619529, 2427557668, 1319236897],
    "uint64": [490853188638867094, 15147312806053250970, 16168727000897498795],
}
UNIFORM = {
    "bfloat16": [0.78125, 0.140625, 0.125],
    "float16": [0.1357421875, 0.58984375, 0.95703125],
    "float32": [0.8725606203079224, 0.5652097463607788, 0.3071587085723877],
    "float64": [0.02660920467468464, 0.8211374725820217, 0.8765084470349049],
}
NORMAL = {
    "bfloat16": [0.78515625, -1.0625, -1.140625],
    "float16": [-1.0986328125, 0.2276611328125, 1.7197265625],
    "float32": [1.138579249382019, 0.16419142484664917, -0.5039202570915222],
    "float64": [-1.9331444198826968, 0.9197086047076123, 1.15770827489316],
}


def test_the_numbers_are_jaxs(run):
    def draw(key):
        tables = (random.bits, BITS), (random.uniform, UNIFORM), (random.normal, NORMAL)
        samples = [{dtype: f(key, (3,), dtype) for dtype in table} for f, table in tables]
        flips = [random.bernoulli(key, p, (12,)) for p in (0.4, np.float32(0.4))]
        return *samples, flips, random.split(key), random.fold_in(key, 7)

    bits, uniform, normal, flips, halves, folded = run(draw)(KEY)
    assert {dtype: x.tolist() for dtype, x in bits.items()} == BITS
    assert {dtype: x.tolist() for dtype, x in uniform.items()} == UNIFORM
    for dtype, x in normal.items():  # JAX's second float64 is 24 ulps from the exact quantile
        close(x.astype(float), NORMAL[dtype], rtol={"float64": 4e-15}.get(dtype, 5e-7))
    assert [np.flatnonzero(x).tolist() for x in flips] == [[0, 5, 6], [2, 8, 9, 10, 11]]
    same(random.key_data(halves), [[114285663, 3652189846], [3526758590, 1116178330]])
    same(random.key_data(folded), [2017616711, 2859389928])


def test_seeds():
    found = [random.key_data(random.key(seed)) for seed in (-1, np.int32(-1), 2**40 + 5)]
    same(found, [[2**32 - 1, 2**32 - 1], [0, 2**32 - 1], [256, 5]])
    assert random.PRNGKey(3) == ft.jit(random.key)(3) != random.key(4)
    assert random.fold_in(KEY, 2**32) != random.fold_in(KEY, 0)


def test_arrays_of_keys():
    keys = random.split(KEY, (2, 3))
    assert (keys.shape, keys.ndim, keys.size, len(keys)) == ((2, 3), 2, 6, 2)
    assert keys[1, 2] == keys.reshape(-1)[5] == [*keys][1][..., -1] == random.fold_in(KEY, 5)
    assert fnp.all(random.wrap_key_data(random.key_data(keys)) == keys)
    assert fnp.all(pickle.loads(pickle.dumps(keys)) == keys)
    same(random.normal(np.asarray(random.key_data(KEY))), random.normal(KEY))
    assert repr(random.key(255)) == "Key(00000000000000ff)"


def test_transforms_map_over_keys(run):
    keys = random.split(KEY, (2, 3))

    def draw(keys):
        columns = ft.vmap(ft.vmap(random.uniform), in_axes=-1)(keys)
        return columns, lax.scan(lambda _, key: (None, random.uniform(key)), None, keys[0])[1]

    wanted = np.array([[random.uniform(key) for key in row] for row in keys])
    same(run(draw)(keys), (wanted.T, wanted[0]))


def test_keys_are_opaque():
    with pytest.raises(TypeError):
        KEY + 1
    with pytest.raises(TypeError):
        np.ones(2) * KEY
    with refused(TypeError, "key_data"):
        np.asarray(KEY)


@pytest.mark.parametrize(
    ("kind", "match", "call"),
    [
        (TypeError, "Make one with random.key", lambda: random.normal(0)),
        (TypeError, "Make one with random.key", lambda: random.split(fnp.zeros(2))),
        (ft.ShapeError, "vmap", lambda: random.normal(random.split(KEY))),
        (TypeError, "one integer", lambda: random.key(1.5)),
        (TypeError, "one integer", lambda: random.fold_in(KEY, fnp.arange(2))),
        (OverflowError, "64 bits", lambda: random.key(2**64)),
        (TypeError, "single key", lambda: len(KEY)),
        (ft.ShapeError, "negative", lambda: random.split(KEY, -1)),
    ],
)
def test_bad_arguments(kind, match, call):
    with refused(kind, match):
        call()


def test_keys_can_be_joined_and_selected(run):
    def moved(a, b):
        both = fnp.stack([a, b])
        chosen = fnp.where(np.array([True, False]), a, b), ft.lax.select(False, a, both)
        return both, fnp.array([a, b]), fnp.concatenate([both[:1], both[1:]]), *chosen

    keys = random.split(random.key(0))
    for found in run(moved)(*keys):
        same(random.key_data(found), random.key_data(keys))
    with refused(TypeError, "cannot mix random keys"):
        fnp.stack([keys[0], 1])
