"""Datasets keep their arrays in step, and a loader visits every example once an epoch."""

import itertools

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax, random
from funtensor.data import Dataset, Loader, split
from tests.helpers import refused, same

IDS = np.arange(10)
KEY = random.key(0)


def listed(batches):
    return [batch.tolist() for batch in batches]


def test_a_dataset_is_a_copy_and_a_tree():
    x = np.arange(8.0).reshape(4, 2)
    dataset = Dataset({"x": x, "keys": random.split(KEY, 4), "none": None})
    x[:] = 0
    same(ft.jit(lambda d, i: d[i]["x"])(dataset, 2), [4, 5])
    assert len(dataset) == 4 and dataset[3]["keys"] == random.split(KEY, 4)[3]
    assert listed(itertools.chain(*Dataset(IDS[:2], -IDS[:2]))) == [0, 0, 1, -1]


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize(
    ("sizes", "counts"),
    [([7, 0, 3], [7, 0, 3]), ([0.7, 0.2, 0.1], [7, 2, 1]), ([1 / 3] * 3, [3, 4, 3])],
)
def test_a_split_holds_each_example_once(sizes, counts, key):
    parts = split(Dataset(IDS, -IDS), sizes, key=key)
    ids, labels = np.concatenate([part.arrays for part in parts], axis=1)
    assert [len(part) for part in parts] == counts
    assert sorted(ids) == list(IDS) and (ids == -labels).all()
    assert (ids == IDS).all() == (key is None)


def test_the_last_batch_is_kept_dropped_or_padded():
    kept, dropped, padded = (Loader(IDS, 4, last=last) for last in ("keep", "drop", "pad"))
    assert (len(kept), len(dropped), len(padded)) == (3, 2, 3)
    assert listed(kept) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]] == [*listed(dropped), [8, 9]]
    assert listed(batch[mask] for batch, mask in padded) == listed(kept)
    assert [listed(item) for item in Loader(IDS[:2], 5, last="pad")] == [
        [[0, 1, 0, 1, 0], [True, True, False, False, False]]
    ]
    assert [bool(mask.all()) for _, mask in Loader(IDS, 5, last="pad")] == [True, True]


def test_each_epoch_has_an_order_of_its_own_which_the_key_decides():
    def order(key, epoch):
        ids, labels = np.hstack([*map(np.array, Loader((IDS, -IDS), 4, key=key).epoch(epoch))])
        assert sorted(ids) == list(IDS) and (ids == -labels).all()
        return tuple(ids)

    assert order(KEY, 1) == order(KEY, 1)
    assert len({order(KEY, 0), order(KEY, 1), order(random.key(1), 0), tuple(IDS)}) == 4


@pytest.mark.parametrize("last", ["keep", "drop"])
def test_steps_run_through_the_epochs_from_any_point(last):
    loader = Loader(IDS, 4, key=KEY, last=last)
    everything = listed(batch for epoch in range(4) for batch in loader.epoch(epoch))
    for start in range(5):
        assert listed(loader.steps(start, 7)) == everything[start:7]
        assert listed(itertools.islice(loader.steps(start), 3)) == everything[start : start + 3]


@pytest.mark.parametrize("last", ["drop", "pad"])
def test_a_stacked_epoch_feeds_a_scan(last):
    def scanned(ids, key, epoch):
        return lax.map(lambda item: item, Loader(ids, 4, key=key, last=last).stacked(epoch))

    items = Loader(IDS, 4, key=KEY, last=last).epoch(2)
    same(ft.jit(scanned)(IDS, KEY, 2), ft.tree.map(lambda *rows: fnp.stack(rows), *items))


@pytest.mark.parametrize(
    ("kind", "message", "call"),
    [
        (ft.ShapeError, r"\[1\] has 9 examples, but \[0\] has 10", lambda: Dataset(IDS, IDS[1:])),
        (TypeError, "no axis of examples", lambda: Dataset(IDS, [1, 2])),
        (ValueError, "at least one array", Dataset),
        (ValueError, "sum to 10", lambda: split(IDS, [5, 4])),
        (ValueError, "sum to 10", lambda: split(IDS, [0.5, 0.4])),
        (ValueError, "sum to 10", lambda: split(IDS, [11, -1])),
        (ValueError, "sum to 10", lambda: split(IDS, 0.8)),
        (ValueError, "batch_size must be at least 1", lambda: Loader(IDS, 0)),
        (ValueError, "make no batch of 11", lambda: Loader(IDS, 11, last="drop")),
        (ValueError, "last must be one of", lambda: Loader(IDS, 2, last="wrap")),
        (TypeError, "takes a key", lambda: Loader(IDS, 2, key=0)),
        (TypeError, "must be told the epoch", lambda: iter(Loader(IDS, 2, key=KEY))),
        (ValueError, "start must be at least 0", lambda: Loader(IDS, 2).steps(-1)),
        (ValueError, "short last batch", lambda: Loader(IDS, 4).stacked()),
    ],
)
def test_bad_input_is_refused(kind, message, call):
    with refused(kind, message):
        call()
