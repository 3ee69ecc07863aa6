"""Under mpiexec, ranks compute what the examples of a vmap do. One launch checks many things."""

import os
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import lax
from funtensor.distributed.cores import fair_share
from tests.distributed import programs
from tests.distributed.launching import launch
from tests.distributed.programs import AXIS, ROWS
from tests.helpers import close, refused, same

ERRORS = {
    "missing": "FileNotFoundError: .*nothing",
    "thread": "RuntimeError: psum: only the thread that called distributed.init",
    "traced": "TypeError: distributed.once cannot be called under jit",
    "renamed": "ValueError: .*already the axis 'ranks'",
}
DISAGREEMENTS = {
    "alone": "RuntimeError: psum: every rank must take part",
    "shape": r"ShapeError: psum: .*rank 0 has float64\[3, 2\] at \[1\].*; rank 1 .*float64\[2, 3\]",
    "dtype": r"ShapeError: psum: .*rank 0 has float32\[2\]; rank 1 .*has int32\[2\]",
    "leaves": "ShapeError: all_gather: .*rank 0 has 1 leaves; rank 1 .*has 2 leaves",
    "operation": "RuntimeError: .*rank 0 runs psum at one_rank.py.*; rank 1 .*runs all_gather",
    "keys": r"ShapeError: psum: .*rank 0 has float64\[\] at \['a'\] in .*'c'.*; rank 1 .*'b'",
    "compiled keys": r"ShapeError: psum: .*rank 0 has .* in dict.*'c'.*; rank 1 .*'b'",
    "container": r"ShapeError: psum: .*rank 0 has .* in tuple.*; rank 1 .* in list",
    "static": r"ShapeError: psum: .*rank 0 has .* in Scaled\[\(0, .*; rank 1 .* in Scaled\[\(1, ",
    "no leaf": r"ShapeError: psum: .*rank 0 has .* before NoneType.*; rank 1 .* before tuple",
    "extreme": "RuntimeError: .*rank 0 runs pmin at .*; rank 1 .*runs pmax",
    "mean": "RuntimeError: .*rank 0 runs psum at .*; rank 1 .*runs pmean",
    "line": r"RuntimeError: .*runs psum at one_rank.py:(\d+) .*runs psum at one_rank.py:(?!\1)",
    "branch": "RuntimeError: cond: the ranks go different ways",
    "turns": "RuntimeError: while_loop: the ranks go different ways",
    "noise": ".*rank 0 has noise_multiplier=1.5.*; rank 1 has noise_multiplier=2.5",
    "data": ".*DPSGD.gradient: the ranks disagree: rank 0 has data with checksum",
}


def alike(found, expected):
    assert [x.dtype for x in ft.tree.leaves(found)] == [x.dtype for x in ft.tree.leaves(expected)]
    close(*ft.tree.map(lambda x: np.asarray(x).astype(complex), (found, expected)), atol=1e-13)


def check_collectives(ranks):
    rows = ROWS[: len(ranks)]
    every = ft.vmap(programs.everything, axis_name=AXIS)(rows)
    slopes = ft.vmap(ft.grad(programs.coupled), axis_name=AXIS)(rows)
    for rank, found in enumerate(ranks):
        expected = ft.tree.map(lambda x, rank=rank: x[rank], every)
        alike(found["eager"], expected)
        alike(found["jit"], expected)
        alike(found["gpu"], expected)
        alike(found["eager gpu"], expected[0])
        alike(found["grad of jit"], slopes[rank])
        same(found["shadowed"], [rows[rank].sum()] * 3)
        by_numpy = [rows.sum(0), rows.mean(0), rows.max(0), rows.min(0), rows]
        close([tree["x"] for tree in found["jit"][0][0]], by_numpy)
        assert found["messages"] == [2**24, 44 * 2**16, 2**24 + 8]  # for 301 leaves


def check_batches(ranks):
    for step, (whole, real) in enumerate(programs.loader(None).steps(2, 6)):
        parts = [found["batches"][step] for found in ranks]
        assert {len(batch) for batch, _ in parts} == {-(-7 // len(ranks))}
        same(np.concatenate([batch[mask] for batch, mask in parts]), whole[real])


def check_privacy(ranks):
    drawn, alone = programs.private()
    expected = [alone.gradient({"w": ROWS[0]}) for _ in range(3)]
    for rank, found in enumerate(ranks):
        close(found["private"], (expected, alone.steps))
        assert found["drawn"] == ([] if rank else drawn)


def check_threads(ranks):
    cores = len(os.sched_getaffinity(0))
    share = max(1, cores // len(ranks))
    for started, blas in (found["threads"] for found in ranks):
        assert started == share - 1
        assert blas == {share} or len(ranks) == 1


@pytest.mark.parametrize("size", [1, 2, 3])
def test_ranks_match_one_process(size, tmp_path):
    done = launch(size, Path(__file__).with_name("one_rank.py"), tmp_path)
    assert done.returncode == 0, done.stderr
    ranks = [pickle.loads((tmp_path / f"{rank}.pickle").read_bytes()) for rank in range(size)]
    check_collectives(ranks)
    check_batches(ranks)
    check_privacy(ranks)
    if sys.platform == "linux":
        check_threads(ranks)
    expected = ERRORS | (DISAGREEMENTS if size > 1 else {})
    for found in ranks:
        assert found["size"] == size
        assert found["loaded"]["rank"] == 0
        same(found["loaded"]["x"], ROWS[0])
        same(ft.random.key_data(found["loaded"]["key"]), ft.random.key_data(ft.random.key(3)))
        assert found["errors"].keys() == expected.keys()
        for name, pattern in expected.items():
            assert re.match(pattern, found["errors"][name]), found["errors"][name]


def test_a_gradient_is_that_of_the_sum_over_all_ranks():
    """The oracle above is vmap, so hold that against a program with no collective."""

    def whole(rows):
        rest = rows.max(0) * rows[0] + (rows**3).mean(0)
        return (rows * fnp.sin(rows).mean(0) + rest).sum(1) @ fnp.arange(1.0, 4.0)

    close(ft.vmap(ft.grad(programs.coupled), axis_name=AXIS)(ROWS), ft.grad(whole)(ROWS))


def test_the_loader_shards_under_vmap_too():
    def parts(ranks, *arguments, **options):
        loader = ft.data.Loader(*arguments, **options, axis_name=AXIS)
        return ft.vmap(lambda: list(loader), axis_name=AXIS, axis_size=ranks)()

    same(parts(2, fnp.arange(6), 4), [[[0, 1], [2, 3]], [[4], [5]]])
    same(parts(2, fnp.arange(5), 4, last="drop"), [[[0, 1], [2, 3]]])
    ((_, mask),) = parts(3, fnp.arange(2), 2, last="pad")
    same(mask, [[True], [True], [False]])
    for total, size, count in [(6, 3, 3), (5, 4, 1)]:
        with refused(ValueError, f"a batch of {count} does not divide among 2 ranks"):
            parts(2, fnp.arange(total), size)


@pytest.mark.parametrize(
    ("masks", "shares"),
    [
        ([range(9)] * 3, [3, 3, 3]),
        ([range(2)] * 3, [1, 1, 1]),
        ([range(4), range(4, 6)], [4, 2]),
        ([range(8), range(8), range(8, 16)], [4, 4, 8]),
    ],
)
def test_a_processor_is_divided_among_the_ranks_that_may_use_it(masks, shares):
    every = list(map(set, masks))
    assert [fair_share(mine, every) for mine in every] == shares


def test_before_init_there_are_no_ranks():
    with refused(RuntimeError, r"call distributed.init\(\) first"):
        ft.distributed.rank()
    with refused(NameError, "distributed.init"):
        lax.psum(1.0, AXIS)
    with refused(TypeError, "one axis name"):
        ft.distributed.init(("a", "b"))


def test_missing_mpi_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with refused(ImportError, r"pip install 'funtensor\[mpi\]'.*'funtensor\[mpich\]'"):
        ft.distributed.init()
