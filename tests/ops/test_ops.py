"""Every row of the table, under every transform. `table.py` says how to write a row."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given, settings

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.testing import check_laws
from funtensor.testing.compare import Tolerance
from funtensor.testing.derivatives import Derivatives, require_estimated
from funtensor.testing.differences import central
from funtensor.testing.functions import flat, like, restricted
from funtensor.testing.laws import check_vmap
from funtensor.testing.rounding import arrays_of, magnitude, widened
from tests.cuda.watched import watched
from tests.ops.functions import gradient, main_dtype, moving
from tests.ops.inputs import Draw, drawn, draws, generator, operands
from tests.ops.reference import expected
from tests.ops.table import COMPLEX, INEXACT, LONG, WIDE_FLOATS, all_rows

FLOAT32, FLOAT64 = WIDE_FLOATS
PRECISE = FLOAT64, COMPLEX[1]
USABLE = 1e-4  # a larger relative error in the differences means a kink or a pole within reach

# 67 elements fill any vector loop and leave a tail; 3 x 67 hold every pair of special values.
ALL_SIZES, SMALL_SIZES = (1, 3, 17, 67, 2, 0), (1, 3, 2, 5, 0)
SIMPLEST = Draw((1,), ())
EMPTY = Draw((0, 3), (2, 0))
INNER_EMPTY = Draw((3, 0), ())
SMALL = Draw((3, 4, 2, 5), (2, 3), "transposed")
ODD = Draw((17, 67, 3), (67,), "strided")
SPECIAL = Draw((3, 67, 17), (3, 67), "reversed", special=True)


def each_row(wanted=lambda row: True):
    rows = [pytest.param(row, id=name) for name, row in all_rows() if wanted(row)]
    return pytest.mark.parametrize("row", rows)


def each_draw(*fixed, sizes, special=False):
    """Call `test(row, draw)` on the fixed draws and on others. Hypothesis picks those in a long
    run; in a quick one, where starting it would cost more than the tests, the row's seed does."""

    def decorate(test):
        def quick(row):
            for draw in (*fixed, SIMPLEST, drawn(generator(row, 0), sizes, special)):
                try:
                    test(row, draw)
                except BaseException as error:
                    error.add_note(f"with {draw}")
                    raise

        if not LONG:
            return quick
        long = given(draw=draws(sizes, special))(test)
        for draw in fixed:
            long = example(draw=draw)(long)
        return settings(max_examples=20, report_multiple_bugs=False)(long)

    return decorate


def some(row, dtypes, count, seed):
    """A few of the dtypes, others for each row and seed; in a long run, all."""
    order = generator(row, seed).permutation(len(dtypes))
    return [dtypes[i] for i in order[: None if LONG else count]]


@each_row()
@each_draw(EMPTY, INNER_EMPTY, ODD, SPECIAL, sizes=ALL_SIZES, special=True)
def test_values(row, draw):
    every = draw is SPECIAL or draw is ODD
    for dtype in row.dtypes if every else some(row, row.dtypes, 2, draw.seed + draw.sizes[0]):
        values = operands(row, draw, dtype)
        found = row.ours(*[fnp.asarray(x, copy=False) for x in values])
        assert all(isinstance(x, ft.Array) for x in ft.tree.leaves(found))
        wanted = expected(row, values, dtype)
        Tolerance(row.match, row.slack).check(found, wanted, f"in {dtype}, it", values)


def smooth_point(row, draw, dtype):
    """Operands, a direction, and the reference's two derivatives along it."""
    positions = moving(row, dtype)
    for attempt in range(8):
        values = operands(row, draw._replace(seed=draw.seed + attempt), dtype)
        point = [values[i] for i in positions]
        direction = like(point, generator(row, draw.seed + attempt))
        reference = restricted(row.ref, values, positions)

        def curve(t, point=point, direction=direction, reference=reference):
            return flat(reference(*[np.asarray(x + t * v) for x, v in zip(point, direction)]))

        size = magnitude([*point, curve(0.0)])
        estimates = central(curve, size)
        errors = [(error, USABLE * (size + np.abs(value))) for value, error in estimates]
        if all(np.all(np.isfinite(error) & (error <= most)) for error, most in errors):
            return values, direction, estimates
    pytest.fail("the reference is not smooth near these operands: narrow their range")


def check_derivatives(row, draw, dtype):
    values, direction, (slope, bend) = smooth_point(row, draw, dtype)
    positions, values = moving(row, dtype), [fnp.asarray(x, copy=False) for x in values]
    point, function = [values[i] for i in positions], restricted(row.ours, values, positions)
    tolerance, rng = Tolerance("terms", row.slack), generator(row, draw.seed + 1)
    derivatives = Derivatives(function, point, direction, tolerance, rng)
    require_estimated(flat(derivatives.tangents), slope, f"the JVP in {dtype}")
    derivatives.check_adjoint()
    if row.order > 1:
        require_estimated(flat(derivatives.bends), bend, f"the second JVP in {dtype}")
        derivatives.check_second_modes()


@each_row(lambda row: moving(row, main_dtype(row)))
@each_draw(EMPTY, SMALL, sizes=SMALL_SIZES)
def test_derivatives(row, draw):
    precise = [dtype for dtype in PRECISE if dtype in row.dtypes] or [main_dtype(row)]
    for dtype in precise if draw is SMALL or LONG else precise[:1]:
        check_derivatives(row, draw, dtype)


def narrow_dtypes(row):
    return [dtype for dtype in row.dtypes if dtype in INEXACT and dtype not in PRECISE]


@each_row(lambda row: narrow_dtypes(row) and moving(row, narrow_dtypes(row)[0]))
def test_narrow_gradients(row):
    """In fewer bits a gradient keeps its dtype, and about half of its digits."""
    for dtype in some(row, narrow_dtypes(row), 2, 0):
        values = operands(row, SMALL, dtype)
        wide = [widened(x) if x.dtype == dtype else x for x in values]
        found = arrays_of(gradient(row, dtype)(*map(fnp.asarray, values)))
        wanted = flat(gradient(row, FLOAT64)(*map(fnp.asarray, wide)))
        assert [x.dtype for x in found] == [values[i].dtype for i in moving(row, dtype)]
        bound = float(ml_dtypes.finfo(dtype).eps) ** 0.5 * row.slack * magnitude([wanted, 1])
        assert np.all(np.abs(flat(found) - wanted) <= bound), f"in {dtype}"


@each_row(lambda row: row.traceable and row.args)
@each_draw(EMPTY, SMALL, sizes=SMALL_SIZES)
def test_vmap(row, draw):
    thorough = draw is SMALL or LONG
    dtype = main_dtype(row) if draw is SMALL else some(row, row.dtypes, 1, draw.seed)[0]
    examples = [operands(row, draw._replace(seed=draw.seed + i), dtype) for i in range(3)]
    axes = range(max(x.ndim for x in examples[0]) + 1)
    choices = list(itertools.product([True, False], repeat=len(row.args)))[:-1]
    tolerance = Tolerance(row.match, row.slack)
    for mapped in choices if thorough else [choices[draw.seed % len(choices)]]:
        check_vmap(row.ours, examples, mapped, axes if thorough else axes[-1:], tolerance)
    if thorough and moving(row, dtype):
        tolerance = Tolerance("terms", row.slack)
        check_vmap(gradient(row, dtype), examples, choices[0], [0], tolerance, "the gradient")
    if draw is EMPTY:
        none = ft.vmap(row.ours)(*[fnp.asarray(x[None][:0]) for x in examples[0]])
        one = arrays_of(row.ours(*map(fnp.asarray, examples[0])))
        Tolerance("bits").check(none, [x[None][:0] for x in one], "with no examples, it")


class Case(NamedTuple):
    """One call in the row's compiled program."""

    function: Callable
    draw: Draw
    dtype: np.dtype
    match: str
    examples: int = 0  # if any, the function is mapped over so many

    def operands(self, row, seed):
        """The first call has the special values; the second has other, ordinary ones."""
        draw = self.draw._replace(special=False) if seed else self.draw._replace(layout="dense")
        seeds = range(10 * seed, 10 * seed + max(self.examples, 1))
        calls = [operands(row, draw._replace(seed=draw.seed + i), self.dtype) for i in seeds]
        return [np.stack(xs) for xs in zip(*calls)] if self.examples else calls[0]

    def __call__(self, values):
        return (ft.vmap(self.function) if self.examples else self.function)(*values)


def jit_cases(row, extra):
    main = main_dtype(row)
    others = [dtype for dtype in row.dtypes if dtype not in WIDE_FLOATS]
    dtypes = [FLOAT32] * (FLOAT32 in row.dtypes) + some(row, others, 1, 0)
    calls = [(SPECIAL, dtype) for dtype in (row.dtypes if row.exhaustive or LONG else dtypes)]
    calls += [(EMPTY, main), (INNER_EMPTY, row.dtypes[0]), (ODD, main)]
    calls += [(draw, some(row, row.dtypes, 1, draw.seed)[0]) for draw in extra]
    cases = [Case(row.ours, draw, dtype, row.match) for draw, dtype in calls]
    if moving(row, main):
        cases += [Case(gradient(row, main), draw, main, "terms") for draw in (ODD, *extra)]
        cases.append(Case(gradient(row, main), SMALL, main, "terms", examples=19))
    elif row.args:
        cases.append(Case(row.ours, SMALL, main, row.match, examples=19))
    return cases


def check_jit(row, extra):
    cases = jit_cases(row, extra)

    def program(calls):
        return [case(values) for case, values in zip(cases, calls)]

    jitted = {backend: ft.jit(program, backend=backend) for backend in ("numpy", "native")}
    gpu = watched(assembles=row.exhaustive or LONG)
    for seed in range(2):
        calls = [case.operands(row, seed) for case in cases]
        shared = ft.tree.map(lambda x: fnp.asarray(x, copy=False), calls)
        eager = program(shared)
        results = {f"the {backend} backend": f(shared) for backend, f in jitted.items()}
        results["the emulated GPU"] = jitted["native"](ft.device_put(shared, gpu))
        for where, result in results.items():
            for case, values, found, wanted in zip(cases, calls, result, eager):
                what = f"on {where}, {case.function.__name__} in {case.dtype}"
                Tolerance(case.match, row.slack).check(found, wanted, what, values)


@each_row(lambda row: row.traceable)
def test_jit(row):
    check_jit(row, [])
    rng = generator(row, 0)
    for count in (1, 2, 1, 2, 1) * LONG:
        check_jit(row, [drawn(rng, ALL_SIZES, special=False) for _ in range(count)])


@each_row(
    lambda row: row.traceable and row.args and (LONG or row.name in ("sort", "linalg.svd", "abs"))
)
def test_the_kit_raises_no_false_alarm(row):
    """The user's check knows no reference and no tolerance, and must pass every row as it is."""
    for dtype in {main_dtype(row), *[FLOAT32] * (FLOAT32 in row.dtypes)}:
        values = operands(row, Draw((3, 4, 2, 5), (3,)), dtype)
        positions = moving(row, dtype) or range(len(values))
        fixed = [fnp.asarray(x) for x in values]

        def f(*xs, fixed=fixed, positions=positions):
            return row.ours(*[dict(zip(positions, xs)).get(i, x) for i, x in enumerate(fixed)])

        order = row.order if moving(row, dtype) else 0
        check_laws(f, *[values[i] for i in positions], order=order)
