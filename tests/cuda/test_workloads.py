"""The benchmarks' programs, with smaller batches, give NumPy's results on a GPU."""

import importlib
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import funtensor as ft
from tests.ops.table import LONG

with mock.patch.object(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path]):
    harness, run = map(importlib.import_module, ("harness", "run"))

GROUPS = {"per-example", "train", "fusion", "loops", "calls", *["programs", "eager"] * LONG}


@pytest.mark.parametrize("name", [n for n, w in harness.WORKLOADS.items() if w.group in GROUPS])
def test_it_agrees(gpus, name):
    case = harness.WORKLOADS[name].build(harness.load("funtensor"), harness.Data(1, scale=0.1))
    plain = ft.jit(case.fn, backend="numpy")
    with ft.default_device("cpu"):
        wanted = ft.tree.leaves(plain(*case.args))
    found = ft.tree.leaves(case.fn(*ft.device_put(case.args, gpus[0])))
    assert {x.device for x in found} == {gpus[0]}
    assert run.agree(*[list(map(np.asarray, leaves)) for leaves in (found, wanted)])
