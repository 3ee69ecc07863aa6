"""Every row of the table, under every transform. `table.py` says how to write a row."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import funtensor as ft
import funtensor.numpy as fnp
from tests.ops.compare import arrays, assert_matches, expected, magnitude, widened
from tests.ops.differences import differences
from tests.ops.functions import flat, gradient, like, main_dtype, moving, restricted
from tests.ops.inputs import Draw, draws, generator, operands
from tests.ops.table import COMPLEX, INEXACT, LONG, WIDE_FLOATS, all_rows

FEW = settings(max_examples=20 if LONG else 2, report_multiple_bugs=False)
FLOAT32, FLOAT64 = WIDE_FLOATS
PRECISE = FLOAT64, COMPLEX[1]

# 67 elements fill any vector loop and leave a tail; 3 x 67 hold every pair of special values.
ALL_SIZES, SMALL_SIZES = (1, 3, 17, 67, 2, 0), (1, 3, 2, 5, 0)
EMPTY = Draw((0, 3), (2, 0))
INNER_EMPTY = Draw((3, 0), ())
SMALL = Draw((3, 4, 2, 5), (2, 3), "transposed")
ODD = Draw((17, 67, 3), (67,), "strided")
SPECIAL = Draw((3, 67, 17), (3, 67), "reversed", special=True)


def each_row(wanted=lambda row: True):
    rows = [pytest.param(row, id=name) for name, row in all_rows() if wanted(row)]
    return pytest.mark.parametrize("row", rows)


def some(row, dtypes, count, seed):
    """A few of the dtypes, others for each row and seed; in a long run, all."""
    order = generator(row, seed).permutation(len(dtypes))
    return [dtypes[i] for i in order[: None if LONG else count]]


@each_row()
@FEW
@given(draw=draws(ALL_SIZES, special=True))
@example(draw=EMPTY)
@example(draw=INNER_EMPTY)
@example(draw=ODD)
@example(draw=SPECIAL)
def test_values(row, draw):
    every = draw is SPECIAL or draw is ODD
    for dtype in row.dtypes if every else some(row, row.dtypes, 2, draw.seed + draw.sizes[0]):
        values = operands(row, draw, dtype)
        found = row.ours(*[fnp.asarray(x, copy=False) for x in values])
        assert all(isinstance(x, ft.Array) for x in ft.tree.leaves(found))
        wanted = expected(row, values, dtype)
        assert_matches(found, wanted, values, row.match, row.slack, f"in {dtype}")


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

        if estimates := differences(curve, magnitude(point)):
            return values, direction, estimates
    pytest.fail("the reference is not smooth near these operands: narrow their range")


def assert_estimated(found, estimate, what):
    excess = np.abs(flat(found) - estimate.value) - estimate.error
    assert np.all(excess <= 0), f"{what} is {flat(found)}, but differences give {estimate}"


def assert_adjoint(left, right, slack, what):
    """Two pairings of vectors are equal. Cotangents are not conjugated."""
    terms = [flat(a) * flat(b) for a, b in (left, right)]
    size = sum(np.abs(products).sum() for products in terms) + magnitude([*left[0], *left[1]])
    assert abs(terms[0].sum().real - terms[1].sum().real) <= 1e-12 * slack * size, what


def check_derivatives(row, draw, dtype):
    values, direction, (slope, bend) = smooth_point(row, draw, dtype)
    positions, values = moving(row, dtype), [fnp.asarray(x, copy=False) for x in values]
    point, function = [values[i] for i in positions], restricted(row.ours, values, positions)

    def forward(*xs):
        return ft.jvp(function, xs, direction)[1]

    def backward(*xs):
        return list(ft.vjp(function, *xs)[1](weights))

    tangents = forward(*point)
    assert_estimated(tangents, slope, f"the JVP in {dtype}")
    weights = like(tangents, generator(row, draw.seed + 1))
    cotangents = backward(*point)
    assert_adjoint((weights, tangents), (cotangents, direction), row.slack, "the VJP")

    # With one operand moving, the rules meet symbolic zeros.
    for i, x, v, cotangent in zip(positions * (len(point) > 1), point, direction, cotangents):
        alone = restricted(row.ours, values, [i])
        pushed, pulled = ft.jvp(alone, [x], [v])[1], ft.vjp(alone, x)[1](weights)
        assert_adjoint((weights, pushed), ([cotangent], [v]), row.slack, f"the JVP of operand {i}")
        assert_matches(pulled, [cotangent], point, "terms", row.slack, f"the VJP of operand {i}")

    if row.order > 1:
        second = ft.jvp(forward, point, direction)[1]
        assert_estimated(second, bend, f"the second JVP in {dtype}")
        for mode, product in {
            "forward over reverse": ft.jvp(backward, point, direction)[1],
            "reverse over forward": ft.vjp(forward, *point)[1](weights),
            "reverse over reverse": ft.vjp(backward, *point)[1](direction),
        }.items():
            assert_adjoint((weights, second), (product, direction), 100 * row.slack, mode)


@each_row(lambda row: moving(row, main_dtype(row)))
@FEW
@given(draw=draws(SMALL_SIZES, special=False))
@example(draw=EMPTY)
@example(draw=SMALL)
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
        found = arrays(gradient(row, dtype)(*map(fnp.asarray, values)))
        wanted = flat(gradient(row, FLOAT64)(*map(fnp.asarray, wide)))
        assert [x.dtype for x in found] == [values[i].dtype for i in moving(row, dtype)]
        bound = float(ml_dtypes.finfo(dtype).eps) ** 0.5 * row.slack * magnitude([wanted, 1])
        assert np.all(np.abs(flat(found) - wanted) <= bound), f"in {dtype}"


def check_vmap(row, function, examples, mapped, axes, match):
    """`examples` are lists of operands; those that are not `mapped` come from the first."""
    calls = [[x if m else x0 for x, x0, m in zip(one, examples[0], mapped)] for one in examples]
    looped = [arrays(function(*map(fnp.asarray, call))) for call in calls]
    wanted = [np.stack(results) for results in zip(*looped)]
    for axis in axes:
        in_axes = [min(axis, x.ndim) if m else None for x, m in zip(examples[0], mapped)]
        batch = [xs[0] if a is None else np.stack(xs, a) for xs, a in zip(zip(*calls), in_axes)]
        found = ft.vmap(function, in_axes)(*map(fnp.asarray, batch))
        assert_matches(found, wanted, batch, match, row.slack, f"with in_axes={in_axes}")


@each_row(lambda row: row.traceable and row.args)
@FEW
@given(draw=draws(SMALL_SIZES, special=False))
@example(draw=EMPTY)
@example(draw=SMALL)
def test_vmap(row, draw):
    thorough = draw is SMALL or LONG
    dtype = main_dtype(row) if draw is SMALL else some(row, row.dtypes, 1, draw.seed)[0]
    examples = [operands(row, draw._replace(seed=draw.seed + i), dtype) for i in range(3)]
    axes = range(max(x.ndim for x in examples[0]) + 1)
    choices = list(itertools.product([True, False], repeat=len(row.args)))[:-1]
    for mapped in choices if thorough else [choices[draw.seed % len(choices)]]:
        check_vmap(row, row.ours, examples, mapped, axes if thorough else axes[-1:], row.match)
    if thorough and moving(row, dtype):
        check_vmap(row, gradient(row, dtype), examples, choices[0], [0], "terms")
    if draw is EMPTY:
        none = ft.vmap(row.ours)(*[fnp.asarray(x[None][:0]) for x in examples[0]])
        one = arrays(row.ours(*map(fnp.asarray, examples[0])))
        assert_matches(none, [x[None][:0] for x in one], [], "bits", 1, "with no examples")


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


@each_row(lambda row: row.traceable)
@settings(FEW, max_examples=5, phases=[Phase.explicit, *[Phase.generate] * LONG])
@given(extra=st.lists(draws(ALL_SIZES, special=False), min_size=1, max_size=2))
@example(extra=[])
def test_jit(row, extra):
    cases = jit_cases(row, extra)

    def program(calls):
        return [case(values) for case, values in zip(cases, calls)]

    jitted = {backend: ft.jit(program, backend=backend) for backend in ("numpy", "native")}
    for seed in range(2):
        calls = [case.operands(row, seed) for case in cases]
        shared = ft.tree.map(lambda x: fnp.asarray(x, copy=False), calls)
        eager = program(shared)
        for backend, function in jitted.items():
            for case, values, found, wanted in zip(cases, calls, function(shared), eager):
                what = f"on the {backend} backend, {case.function.__name__} in {case.dtype}"
                assert_matches(found, wanted, values, case.match, row.slack, what)
