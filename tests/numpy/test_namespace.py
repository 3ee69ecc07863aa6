"""Every public function has a docstring, and a row in the table of operations."""

import inspect
import pkgutil

import pytest

import funtensor as ft
from funtensor.numpy import datatypes
from tests.ops.table import all_rows

MODULES = [ft.numpy, ft.ops, ft.nn.activations, ft.nn.probabilities]

# No array goes in or none comes out, so there is nothing to transform. Other tests here have them.
NOT_OPERATIONS = {*datatypes.__all__, "shape", "ndim", "size", "broadcast_shapes", "from_dlpack"}


def public_functions(module):
    names = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    found = {name: getattr(module, name) for name in names}
    return {n: f for n, f in found.items() if inspect.isfunction(f) and "funtensor" in f.__module__}


def named_by_rows():
    for _, row in all_rows():
        for path in row.name.partition("/")[0].split("+"):
            for package in ("funtensor.numpy", "funtensor"):
                try:
                    yield pkgutil.resolve_name(f"{package}:{path}")
                except (AttributeError, ValueError):
                    continue


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_function_is_documented_and_has_a_row(module):
    functions, covered = public_functions(module), list(named_by_rows())
    assert [name for name, f in functions.items() if not f.__doc__] == []
    assert {name for name, f in functions.items() if f not in covered} <= NOT_OPERATIONS
