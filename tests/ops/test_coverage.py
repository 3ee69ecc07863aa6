"""No primitive goes without a row of the table."""

import gc
import importlib
import pkgutil
from pathlib import Path

import funtensor as ft
from funtensor.core.primitive import Builtin
from tests.ops.functions import gradient, main_dtype, moving
from tests.ops.inputs import Draw, operands
from tests.ops.table import all_rows, row_files

ROOT = Path(__file__).parents[2]


def defined():
    for module in pkgutil.walk_packages(ft.__path__, "funtensor."):
        importlib.import_module(module.name)
    return [x for x in gc.get_objects() if issubclass(type(x), Builtin)]


def used_by(program):
    for equation in program.equations:
        yield equation.primitive
        for inner in equation.programs():
            yield from used_by(inner)


def test_every_primitive_is_reached_by_a_row():
    reached = set()
    for _, row in all_rows():
        for dtype in {row.dtypes[0], row.dtypes[-1], main_dtype(row)} if row.traceable else ():
            values = operands(row, Draw((3, 4, 2, 5), (2, 3)), dtype)
            function = gradient(row, dtype) if moving(row, dtype) else row.ours
            reached.update(used_by(ft.make_ir(function)(*values)))
            if values and dtype == main_dtype(row):
                reached.update(used_by(ft.make_ir(ft.vmap(row.ours))(*[x[None] for x in values])))
    elsewhere = {}
    for module in row_files().values():
        elsewhere |= getattr(module, "TESTED_IN", {})
    assert [path for path in elsewhere.values() if not (ROOT / path).is_file()] == []
    missing = [p.name for p in defined() if p not in reached and p.name not in elsewhere]
    assert not missing, f"no row reaches {', '.join(sorted(missing))}"
