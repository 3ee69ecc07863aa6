"""The table of operations. One row gets an operation tested under every transform.

Each file in `rows/` has a list `ROWS`, and is found by itself. A row is a name and its operands:

    Row("sin", X)                                      # fnp.sin against np.sin
    Row("log", POSITIVE, match="ulps")
    Row("sum/rows", Arg("m n"), axis=0)                # other keywords go to both functions
    Row("linalg.inv", Arg("N N", make=lambda a: a + 9 * np.eye(len(a))), dtypes=LAPACK)
    Row("scipy.special.erf", X, dtypes=FLOATS)         # against SciPy's
    Row("nn.relu", X, ref=lambda x: np.maximum(x, 0), dtypes=FLOATS)
    Row("take", Arg("N"), Index("k", "N"))
    Row("stack/two", X, X, both=lambda np, x, y: np.stack([x, y]))

The name is a path under `funtensor.numpy` or `funtensor`, and after a "/" any label. `ours=` and
`ref=` replace our function and the reference; `both=` is given `funtensor.numpy`, then `numpy`.
Functions may return trees. `Row` and `Arg` list the other options.

`test_ops.py` shows for each row that values and dtypes are the reference's; that first and second
derivatives, in both modes, are its finite differences; that JVP and VJP are adjoint; that vmap is
a loop; and that both backends of jit, and an emulated GPU, equal eager. Run one
file's rows with `-k "name_of_file:"`.

`test_coverage.py` fails for a primitive that no row reaches. One that no traced program of a row
can show may instead be named in a row file's `TESTED_IN = {"call": "tests/.../test_x.py"}`.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from hypothesis import settings

import funtensor.numpy as fnp

LONG = settings().max_examples > settings.get_profile("quick").max_examples  # `make test-long`


def _dtypes(*names):
    return tuple(map(np.dtype, names))


# Sets of dtypes are tuples, so `+` joins them.
BOOL = _dtypes(bool)
SIGNED = _dtypes("i1", "i2", "i4", "i8")
UNSIGNED = _dtypes("u1", "u2", "u4", "u8")
HALVES = _dtypes("f2", ml_dtypes.bfloat16)
WIDE_FLOATS = _dtypes("f4", "f8")
COMPLEX = _dtypes("c8", "c16")
INTEGERS = SIGNED + UNSIGNED
FLOATS = HALVES + WIDE_FLOATS
INEXACT = FLOATS + COMPLEX
LAPACK = WIDE_FLOATS + COMPLEX
BITS = BOOL + INTEGERS
REALS = INTEGERS + FLOATS
ORDERED = BOOL + REALS
NUMBERS = REALS + COMPLEX
ANY = BOOL + NUMBERS


@dataclass(frozen=True)
class Arg:
    """An array operand.

    Args:
        shape: Words apart by spaces. A number is that size. A small letter is a size that the
            row's operands share and that may be 0; a capital is never 0. "..." is any number
            of axes, the same for all operands, and "" is 0-d.
        low, high: The range of ordinary values (of both parts, if complex). They keep clear of
            each other and of round numbers, so kinks and ties do not disturb derivatives.
        dtype: A dtype of its own, in place of the row's.
        make: Turns the drawn array into a valid operand. Derivatives move every element by
            itself, so a structure such as symmetry belongs in the function, not here.
        special: It also gets NaN, infinities, signed zeros, subnormals and extremes, in or out
            of its range. The default is yes, unless it has `make` or `dtype`.
        constant: It is not differentiated.
    """

    shape: str = "..."
    low: float = -3
    high: float = 3
    dtype: Any = None
    make: Callable | None = None
    special: bool | None = None
    constant: bool = False


@dataclass(frozen=True)
class Index:
    """Positions in an axis whose size is the word `into`. They repeat, and may be negative."""

    shape: str
    into: str
    negative: bool = True
    unique: bool = False  # then there must be no more of them than positions
    dtype: Any = np.int64


X = Arg()
POSITIVE = Arg(low=0.25, high=4)
UNIT = Arg(low=-0.9, high=0.9)
MASK = Arg(dtype=bool)


class Row:
    """One operation.

    Args:
        dtypes: What the operands without a dtype of their own are tried in.
        match: How floats must agree; integers and booleans are always equal. "bits": exactly,
            signs of zeros too. "equal": exactly, but for those signs. "ulps": each element to a
            few ulps of itself. "terms": to rounding errors of the largest operand or result.
        slack: Multiplies the bound of "ulps" or "terms". Give the reason in a comment.
        result: Our result's dtype, or `(row's dtype) -> dtype`, where it is meant to differ from
            the reference's. Halves stay halves, and integers give floats as JAX's do, unasked.
        special: False keeps special values from every operand.
        order: The highest derivative that exists: 2, 1 or 0.
        traceable: False if the result's shape depends on the values, which rules out vmap and jit.
        exhaustive: Compile it for every dtype even in a quick run; for rows of primitives.
    """

    def __init__(
        self,
        name,
        *args,
        ours=None,
        ref=None,
        both=None,
        dtypes=INEXACT,
        match="terms",
        slack=1,
        result=None,
        special=True,
        order=2,
        traceable=True,
        exhaustive=False,
        **keywords,
    ):
        assert match in ("bits", "equal", "ulps", "terms")
        self.name, self.args, self.dtypes = name, args, tuple(map(np.dtype, dtypes))
        self.match, self.slack, self.result, self.special = match, slack, result, special
        self.order, self.traceable, self.exhaustive = order, traceable, exhaustive
        self._ours = ours or (both and functools.partial(both, fnp))
        self._ref = ref or (both and functools.partial(both, np))
        self._path, self._keywords = name.partition("/")[0], keywords

    def __repr__(self):
        return f"Row({self.name!r})"

    def ours(self, *operands):
        self._ours = self._ours or _find(self._path, "funtensor.numpy.", "funtensor.")
        return self._ours(*operands, **self._keywords)

    def ref(self, *operands):
        self._ref = self._ref or _find(self._path, "numpy.", "")
        with np.errstate(all="ignore"):
            return self._ref(*operands, **self._keywords)


def together(names, *args, **options):
    """One row, and so one compilation, for functions of `funtensor.numpy` that take the same
    arguments: `together("fliplr flipud", Arg("m n"))`. A row's name joins them with "+"."""
    paths, slash, label = names.partition("/")

    def both(np, *operands, **keywords):
        return [getattr(np, name)(*operands, **keywords) for name in paths.split()]

    return Row("+".join(paths.split()) + slash + label, *args, both=both, **options)


def _find(path, usual, other):
    try:
        return pkgutil.resolve_name(usual + path)
    except AttributeError:
        return pkgutil.resolve_name(other + path)


@functools.cache
def row_files():
    """The modules in `rows/`, by name."""
    package = importlib.import_module("tests.ops.rows")
    names = sorted(module.name for module in pkgutil.iter_modules(package.__path__))
    return {name: importlib.import_module(f"{package.__name__}.{name}") for name in names}


def all_rows():
    """Pairs of a test id and a row."""
    files = row_files().items()
    return [(f"{name}:{row.name}", row) for name, module in files for row in module.ROWS]
