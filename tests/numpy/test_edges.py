"""Ties, infinities and empty inputs that the operation table's smooth operands never meet."""

import numpy as np
import pytest

import funtensor as ft
import funtensor.numpy as fnp
from tests.helpers import close, noise, refused, same

inf, nan = np.inf, np.nan

CASES = [
    lambda np: np.interp(np.arange(5) / 2, np.arange(3), np.array([inf, inf, 1])),
    lambda np: np.interp(np.array([nan, inf, 1, 0.5]), np.array([0, 1, 1, 2]), np.arange(4)),
    lambda np: np.interp(np.arange(3), np.ones(1), np.full(1, 7)),
    lambda np: np.median(np.array([[1, inf, inf], [1, nan, 2], [-inf, 0, inf]]), 1),
    lambda np: np.histogram(np.ones(3), 3),
    lambda np: np.histogram(np.array([nan, -1, 0, 1, 2]), 2, (-1, 1)),
    lambda np: np.insert(np.arange(4), [4, -1, 0, 0], [5, 6, 7, 8]),
    lambda np: np.insert(np.zeros((2, 3)), 1, np.arange(2), axis=1),
    lambda np: np.pad(np.arange(3) ** 2, (9, 8), "symmetric", reflect_type="odd"),
    lambda np: np.pad(np.arange(4), 3, "linear_ramp", end_values=(5, -4)),
    lambda np: np.linspace(0, 1, 1),
    lambda np: np.ldexp(np.array([1, 5e-324, 1.5]), np.array([-1074, 2000, -1075])),
    lambda np: np.clip(np.array([3, 250], "uint8"), -5, 300),
    lambda np: np.all(np.zeros((0, 2)), 0),
    lambda np: np.max(np.zeros((0, 2)), 0, initial=3),
]


@pytest.mark.parametrize("case", CASES)
def test_as_numpy(run, case):
    close(run(lambda: case(fnp))(), case(np))


def test_slices_of_nothing_but_nan_give_nan(run):
    reductions = fnp.nanmax, fnp.nanmean, fnp.nanvar, fnp.nanmedian
    found = run(lambda x: [f(x, 1) for f in reductions])(np.array([[nan, nan], [nan, 3]]))
    same(found, [[nan, 3], [nan, 3], [nan, 0], [nan, 3]])


def test_a_size_pads_and_cuts(run):
    def sized(x):
        return [fnp.unique(x, return_counts=True, size=n) for n in (1, 4)], fnp.nonzero(x, size=4)

    expected = [([0], [1]), ([0, 5, 0, 0], [1, 2, 0, 0])], ([0, 2, 0, 0],)
    same(run(sized)(np.array([5, 0, 5])), expected)


def test_segment_extremes_pass_the_gradient_to_the_winners():
    def total(x):
        return ft.ops.segment_max(x, np.array([0, 0, 1, 1, -1])).sum()

    same(ft.grad(total)(np.array([1.0, 2, 3, 3, 9])), [0, 1, 0.5, 0.5, 0])


def test_stitching_undoes_partitioning_under_grad():
    ids = np.array([1, 0, 1, 1])

    def total(x):
        low, high = ft.ops.dynamic_partition(x, ids, 2)
        return ft.ops.dynamic_stitch(
            ft.ops.dynamic_partition(np.arange(4), ids, 2), [low, 3 * high]
        )

    same(ft.jacrev(total)(np.ones(4)), np.diag([3, 1, 3, 3]))


@pytest.mark.parametrize("dtype", [fnp.float16, fnp.bfloat16], ids=repr)
def test_a_formula_in_halves_rounds_once(dtype):
    x = fnp.linspace(-4, 4, 67, dtype=dtype)
    for function in (ft.nn.softmax, ft.nn.gelu, fnp.sinc):
        assert function(x).tobytes() == function(x.astype("float32")).astype(dtype).tobytes()


SECONDS = np.array([0, 3, 4, 9], "int32") + 1_700_000_000  # all the same number in float32
HEIGHTS = np.array([1, 5, 2, 3], "float32")


def test_large_integers_are_subtracted_before_they_are_rounded(run):
    def statistics(np, t, y):
        spreads = np.var(t), np.std(t), np.nanvar(t), np.cov(t), np.corrcoef(t, t[::-1])
        return *spreads, np.gradient(t), np.trapezoid(y, t), np.interp(t + 1, t, y)

    found = run(lambda *xs: statistics(fnp, *xs))(SECONDS, HEIGHTS)
    close(found, statistics(np, SECONDS, HEIGHTS), rtol=1e-6)
    assert {x.dtype for x in found} == {np.dtype("float32")}


def test_a_python_float_meets_float64_unrounded_whatever_the_default():
    def uses(np, x):
        searches = np.isin(x, 0.1), np.isin(0.1, x), np.searchsorted(x, 0.1)
        return *searches, np.gradient(x, 0.1), np.interp(x + 1.05, x / 2, x, period=0.3)

    x = np.array([0.1, 0.4])
    with ft.default_float("float32"):
        close(uses(fnp, x), uses(np, x))


@pytest.mark.parametrize(("dtype", "number"), [("int8", 300), ("uint8", -1), ("uint64", -1)])
def test_a_python_int_that_does_not_fit_raises_as_an_argument_too(run, dtype, number):
    x = np.ones(2, dtype)
    for function in map(run, (fnp.minimum, lambda x, n: fnp.asarray(x).at[0].set(2 * n))):
        with pytest.raises(OverflowError, match=f"does not fit in {dtype}"):
            function(x, number)
        same(function(x, 0)[0], 0)


def test_bounds_beyond_the_dtype_clip_nothing(run):
    same(run(fnp.clip)(np.array([3, 250], "uint8"), -5, 300), [3, 250])


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "bool"])
def test_the_numpy_view_cannot_be_unlocked(dtype):
    x = fnp.eye(3, dtype=dtype)
    for part in (x, x.T[::2], x[0, 0], fnp.asarray(1, dtype)):
        view = np.asarray(part)
        assert (view.dtype, view.tolist()) == (part.dtype, part.tolist())
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.setflags(write=True)


def test_what_numpy_refuses_names_the_line_too():
    x = fnp.ones(2)
    with refused(ValueError, r"bool\(\) cannot take this float64\[2\]"):
        bool(x)
    with refused(TypeError, r"float\(\) cannot take"):
        float(x)
    with refused(TypeError, "floaty"):
        x.astype("floaty")
    with refused(IndexError, "delete: index -3"):
        fnp.delete(x, [0, -3])


@pytest.mark.parametrize("shape", [(50,), (50, 0), (50, 2), (50, 2, 3)], ids=str)
def test_joining_the_rows_of_one_array_takes_no_step_for_each(shape):
    def joins(np, x):
        along = [np.concatenate(x, axis) for axis in (0, -1, None) if x.ndim > 1]
        return *along, np.stack(x, -1), np.vstack(x), np.hstack(x)

    x = noise(*shape)
    same(joins(fnp, x), joins(np, x))
    assert len(ft.make_ir(lambda x: joins(fnp, x))(x).equations) < 12


def test_a_counter_does_not_wrap_into_a_narrow_array():
    def least(start):
        x = fnp.asarray(100, "int8")
        return ft.lax.fori_loop(start, start + 2, lambda i, x: fnp.minimum(x, i), x)

    assert least(50) == 50
    with pytest.raises(OverflowError, match="the integer 300 does not fit in int8"):
        least(300)


@pytest.mark.parametrize("name", ["union1d", "intersect1d", "setdiff1d", "setxor1d", "isin"])
@pytest.mark.parametrize("second", [[3, nan, 2, nan], [3, 2], [nan], []])
def test_sets_treat_nan_as_numpy_does(name, second):
    one, other = np.array([nan, 1, 2, nan]), np.array(second, float)
    for options in [{}] + [{"assume_unique": True}] * (name != "union1d"):
        for pair in ((one, other), (other, one)):
            found, wanted = (getattr(module, name)(*pair, **options) for module in (fnp, np))
            np.testing.assert_array_equal(np.asarray(found), wanted, strict=True)


@pytest.mark.parametrize("dtype", ["float64", "int32", "complex64"])
@pytest.mark.parametrize("size", [3, 10])
def test_a_long_convolution(run, dtype, size):
    x, taps = ((np.arange(1, n) % 7).astype(dtype) for n in (402, size + 1))
    x = x * 1j if dtype == "complex64" else x
    modes = "full", "same", "valid"
    found = run(lambda x, taps: [fnp.convolve(x, taps, mode) for mode in modes])(x, taps)
    same(found, [np.convolve(x, taps, mode) for mode in modes])


def test_a_long_polynomial_is_a_loop(run):
    p, x = noise(203, 2), np.array([[0.5], [-0.99], [1.0]])
    close(run(fnp.polyval)(p, x), np.polyval(p, x), rtol=1e-11)
    slopes = run(ft.grad(lambda p, x: fnp.polyval(p, x), (0, 1)))(p[:, 0], 0.9)
    close(slopes, (0.9 ** np.arange(203)[::-1], np.polyval(np.polyder(p[:, 0]), 0.9)), rtol=1e-11)
    assert len(ft.make_ir(fnp.polyval)(noise(100_001), 0.5).equations) < 20


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_many_integers_among_a_few(run, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.r_[np.arange(-2500, 2500).astype(dtype), np.array([low, low + 1, high - 1, high], dtype)]
    edge = 4 * len(x)  # the widest range that is given flags
    tables = [[3, 100, 3], [low, high, 5], [high - 3, high - 1, high], [low, low, low + 2]]
    tables = [np.array(t, dtype) for t in tables]
    tables += [np.array([2400 - edge + k, 7, 2400]) for k in (-1, 0, 1)]
    among = run(lambda x, table: (fnp.isin(x, table), fnp.isin(x, table, invert=True)))
    for table in tables:
        same(among(x, table), (np.isin(x, table), np.isin(x, table, invert=True)))


def test_a_histogram_of_values_on_and_off_its_edges(run):
    x = np.array([-np.inf, -1, -0.0, 0, 0.5, 1, 1, 2, 2, 3, np.inf, np.nan], np.float32)
    for edges in ([0, 1, 1, 2], [-np.inf, 0, np.inf], [2, 2]):
        same(run(fnp.histogram)(x, np.array(edges))[0], np.histogram(x, edges)[0])


def test_diagonals_of_large_matrices(run):
    x, offsets = noise(130, 2, 140), (-140, -3, 0, 12, 130)
    found = run(lambda x: [fnp.diagonal(x, k, 2, 0) for k in offsets])(x)
    same(found, [np.diagonal(x, k, 2, 0) for k in offsets])
    same(run(ft.grad(lambda x: fnp.trace(x, 2)))(x[:, 0]), np.eye(130, 140, 2))
