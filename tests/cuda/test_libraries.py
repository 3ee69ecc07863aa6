"""The GPU's library routines, run on NumPy and SciPy and held against the CPU's implementations.

Each also runs on opaque arrays. That is a lint, and no proof of what CuPy does. With
`--device gpu`, it is CuPy's results that are held against the CPU's.
"""

import contextlib
import itertools

import ml_dtypes
import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.special

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.backends.cuda.libraries import _SHARED, Libraries, is_shared, routine
from funtensor.backends.cuda.widths import carrier, narrowed, widened
from funtensor.core.types import ArrayType
from funtensor.primitives import (
    arithmetic,
    contraction,
    cumulative,
    elementary,
    elementwise,
    fourier,
    incomplete_gamma,
    indexing,
    logic,
    reductions,
    shapes,
    slicing,
    special,
)
from funtensor.primitives.linalg import cofactors, decompositions, matrices, refusal, solving
from tests.cuda.opaque import Namespace, Opaque, bare, wrapped
from tests.ops.table import ANY, COMPLEX, HALVES, LAPACK, WIDE_FLOATS

MODULES = np, scipy.fft, scipy.linalg, scipy.special
HOST = Libraries(*MODULES, contextlib.nullcontext)
OPAQUE = Libraries(*map(Namespace, MODULES), contextlib.nullcontext)
FAMILIES = arithmetic, contraction, cumulative, elementary, elementwise, fourier, indexing, logic
FAMILIES += reductions, shapes, slicing, special, cofactors, decompositions, matrices, refusal
BUILTINS = {
    op.name: op
    for module in (*FAMILIES, incomplete_gamma, solving)
    for op in vars(module).values()
    if isinstance(op, ft.Primitive)
}
EDGES = [0.0, -0.0, 1, -1, 2, -3, 0.3, -2.5, 17.5, 1e-40, -1e-42, np.inf, -np.inf, np.nan]


def each_dtype(dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=str)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def drawn(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    values = real + 1j * imaginary if np.dtype(dtype).kind == "c" else real
    return np.array(values * (1 if np.dtype(dtype).kind in "fcV" else 9)).astype(dtype)


def grid(values, count, dtype):
    return [x.ravel().astype(dtype) for x in np.meshgrid(*[values] * count)]


def complex_edges(parts=EDGES):
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)])


def types_of(operands):
    return [ArrayType(x.shape, x.dtype) for x in operands]


def listed(results):
    return list(results) if isinstance(results, list) else [results]


def by_cupy(function, operands):
    """The results of `function(libraries, *operands)` on a real GPU, if that is the default."""
    device = fnp.__array_namespace_info__().default_device()
    if device.platform != "gpu":
        return None
    with device.current() as runtime:
        found = function(runtime.libraries, *[runtime.dense(runtime.upload(x)) for x in operands])
        return list(map(runtime.read, listed(found)))


def both(name, *operands, **params):
    """The routine's results, and the CPU's."""
    op, types = BUILTINS[name], types_of(operands)
    result_types, on_cpu = op.prepare(types, params)
    carried = [np.array(x, order="C").view(carrier(x.dtype)) for x in operands]
    for x in carried:
        x.flags.writeable = False
    found = listed(routine(HOST, op, types, params)(*carried))
    again = bare(listed(routine(OPAQUE, op, types, params)(*wrapped(carried))))
    for x, y, t in zip(found, again, listed(result_types), strict=True):
        assert (type(x), x.shape, x.dtype) == (np.ndarray, t.shape, carrier(t.dtype))
        assert x.flags.c_contiguous
        np.testing.assert_array_equal(x, y, strict=True)
    found = by_cupy(lambda on, *xs: routine(on, op, types, params)(*xs), carried) or found
    found = [x.view(t.dtype) for x, t in zip(found, listed(result_types))]
    return found, [np.asarray(x) for x in listed(on_cpu(*operands))]


def assert_close(x, y, ulps, of_largest=False):
    if y.dtype.kind in "biu":
        return np.testing.assert_array_equal(x, y)
    info = ml_dtypes.finfo(y.dtype)
    x, y = (v.astype(complex if y.dtype.kind == "c" else float) for v in (x, y))
    bound = ulps * float(info.eps)
    floor = bound * abs(y[np.isfinite(y)]).max(initial=0) * of_largest
    np.testing.assert_allclose(x, y, bound, floor + bool(ulps) * float(info.smallest_subnormal))


def check(name, *operands, ulps=4, of_largest=False, **params):
    for x, y in zip(*both(name, *operands, **params), strict=True):
        assert_close(x, y, ulps, of_largest)


# Shared implementations


def signatures(name, dtype):
    x, one = drawn((3, 4), dtype), drawn((), dtype, 1)
    window = range(2, -1, -2), range(1, 3)
    particular = {
        "reshape": [([x.T], {"shape": (12,)}), ([one], {"shape": (1,)})],
        "transpose": [([x], {"axes": (1, 0)})],
        "broadcast": [
            ([x], {"shape": (3, 2, 4), "axes": (0, 2)}),
            ([one], {"shape": (2,), "axes": ()}),
        ],
        "slice": [([x], {"window": window})],
        "update_slice": [([x, x[:2, :2]], {"window": window})],
        "concatenate": [([x, x], {"axis": 1})],
        "attach": [([x, x], {"rule": None})],
        "select": [([drawn((3, 4), int) > 0, x, one], {})],
        "bitcast": [([x], {"dtype": other}) for other in ANY],
        "convert": [([x], {"dtype": other, "weak": False}) for other in ANY],
        "integer_power": [([x], {"exponent": 5})],
        "sum": [([x], {"axes": axes}) for axes in ((0,), (0, 1))],
        "prod": [([x], {"axes": axes}) for axes in ((1,), (0, 1))],
        "contract": [
            *[([x, x], {"spec": spec}) for spec in ("ab,cb->ca", "ab,ab->a", "ab,cd->abcd")],
            ([x, x.T], {"spec": "ab,bc->ac"}),
        ],
    }
    if name in particular:
        return particular[name]
    count = getattr(BUILTINS[name].implementation, "nin", 1)
    return [([x, one][:count], {}), ([one] * count, {})]


@pytest.mark.parametrize("name", _SHARED)
def test_shared_implementations_stay_on_the_device(name):
    op, count, waits = BUILTINS[name], 0, Opaque.waits
    for dtype in ANY:
        for operands, params in signatures(name, dtype):
            try:
                result, run = op.prepare(types_of(operands), params)
            except TypeError:  # not one of its dtypes
                continue
            if is_shared(op, types_of(operands), params):
                found = bare(run(*wrapped([x.view(carrier(x.dtype)) for x in operands])))
                assert (found.shape, found.dtype) == (result.shape, carrier(result.dtype))
                assert found.tobytes() == np.asarray(run(*operands)).tobytes()
                count += 1
    assert count
    assert Opaque.waits == waits


@pytest.mark.parametrize(
    ("name", "dtype", "operand_shapes", "params"),
    [
        ("add", "f4", [(3,), (3,)], {}),
        ("less", "f4", [(3,), (3,)], {}),
        ("add", "f8", [(0,), (0,)], {}),
        ("add", "f8", [(2**31,), ()], {}),
        ("maximum", "f8", [(3,), (3,)], {}),
        ("convert", "f4", [(3,)], {"dtype": np.dtype("f8"), "weak": False}),
        ("convert", "f8", [(3,)], {"dtype": np.dtype("f4"), "weak": False}),
        ("convert", "f8", [(3,)], {"dtype": np.dtype("i4"), "weak": False}),
        ("contract", "f4", [(3,), (3,)], {"spec": "a,a->"}),
        ("contract", "f4", [(3,), (3,)], {"spec": "a,b->ab"}),
        ("gather", "i8", [(3,), (3,)], {"batch": 0}),
    ],
)
def test_where_cupy_differs_nothing_is_shared(name, dtype, operand_shapes, params):
    types = [ArrayType(shape, np.dtype(dtype)) for shape in operand_shapes]
    assert not is_shared(BUILTINS[name], types, params)


def test_a_user_primitive_is_not_taken_for_the_builtin_of_its_name():
    types = types_of([np.ones(3)])
    assert not is_shared(ft.Primitive("sqrt", lambda x: x, np.cbrt), types, {})
    assert routine(HOST, ft.Primitive("gamma", lambda x: x, np.cbrt), types, {}) is None
    assert routine(HOST, BUILTINS["sqrt"], types, {}) is None


def test_a_refused_derivative_raises():
    x = np.ones(3)
    with pytest.raises(NotImplementedError, match="no such thing"):
        routine(HOST, BUILTINS["refuse"], types_of([x]), {"message": "no such thing"})(x)


# Elementwise functions


@each_dtype([*HALVES, WIDE_FLOATS[0]])
def test_casts_to_and_from_double_precision_are_exact(dtype):
    rng, word = np.random.default_rng(0), f"u{dtype.itemsize}"
    bits = np.concatenate([np.arange(2**16), rng.integers(2**32, size=2**14)]).astype(word)
    x = bits.view(dtype)[~np.isnan(bits.view(dtype))]
    wide = widened(np, x.view(carrier(dtype)), dtype)
    assert wide.tobytes() == x.astype(float).tobytes()
    ties = (wide[:-1] / 2 + wide[1:] / 2)[np.isfinite(wide[1:])]
    wide = np.concatenate([wide, ties, np.nextafter(ties, 0), ties * (1 + 1e-9), [1e300, -1e-300]])
    assert narrowed(np, wide, dtype).tobytes() == wide.astype(dtype).tobytes()


@each_dtype(HALVES)
def test_halves(dtype):
    x, y = grid(EDGES, 2, dtype)
    check("nextafter", x, y, ulps=0)
    check("nextafter", x, y[3, ...], ulps=0)
    for exponent in (2, 3, 6, 11):
        check("integer_power", np.append(x, drawn((99,), dtype)), exponent=exponent, ulps=0)
    whole = np.array([0, 1, -3, 257, 2049, 2**24 + 2**16 + 1, 2**62 + 2**54 + 1])
    for source in (np.array(EDGES), np.array(True), -whole, whole.astype("u8"), whole.astype("i1")):
        check("convert", source, dtype=dtype, weak=False, ulps=0)


@each_dtype([*WIDE_FLOATS, HALVES[1]])
def test_special_functions(dtype):
    values = [*EDGES, 1.6, 40, -38.5, -200.5, -1e9 - 0.5]
    (x,) = grid(values, 1, dtype)
    check("gamma", x)
    check("gamma", x[6, ...])
    check("gamma", x[:0])
    check("polygamma", *grid(values, 2, dtype))
    check("polygamma", x[4, ...], x)
    for order in (1, 2, 3):
        check("erfcx_excess", x, order=order)
        check("erfcx_excess", x[6, ...], order=order)
    check("gammainc", *grid(values, 2, dtype))
    check("gammaincc", *grid(values, 2, dtype))
    check("betainc", *grid(EDGES, 3, dtype))


COMPLEX_FUNCTIONS = """conj sqrt exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan
    sinh cosh tanh arcsinh arccosh arctanh sech_squared inverse_quadratic"""


@each_dtype(COMPLEX)
@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS.split())
def test_complex_functions(name, dtype):
    params = {"sign": 1} if name == "inverse_quadratic" else {}
    z = np.append(complex_edges(), drawn((50,), complex)).astype(dtype)
    (found,), _ = both(name, z, **params)
    _, (wanted,) = both(name, z.astype(complex), **params)
    assert_close(found, wanted.astype(dtype), ulps=4)
    check(name, np.array(0.5 + 2j, dtype), **params)


@each_dtype(COMPLEX)
def test_complex_powers_and_order(dtype):
    x, y = grid(complex_edges([0, 1, -1, 2, -3, 0.3, 6, np.nan]), 2, dtype)
    check("power", x, y, ulps=64)  # the error grows with the size of y log(x)
    check("power", np.array(1 + 1j, dtype), np.arange(-9, 100).astype(dtype), ulps=0)
    for name in ("less", "less_equal"):
        check(name, *grid(complex_edges([0, -0.0, 1e-42, -1, np.inf, np.nan]), 2, dtype))


@each_dtype(COMPLEX)
def test_complex_products(dtype):
    x = drawn((3, 4, 2), dtype)
    for axes in ((), (1,), (0, 2), (0, 1, 2)):
        check("prod", x, axes=axes, ulps=16)
    check("prod", x[:0], axes=(0,))
    check("prod", x[0, 0, 0, ...], axes=())
    for axis, reverse in itertools.product((0, 1), (False, True)):
        check("cumulative", x, axis=axis, combine="multiply", reverse=reverse)


@pytest.mark.parametrize(
    ("dtype", "combine"), [("c8", "multiply"), ("c16", "multiply"), ("c8", "add"), ("f2", "max")]
)
@pytest.mark.parametrize("places", [(2, 0), (2, 1), (2, 3, 11)])
def test_scatter_with_repeated_and_stray_indices(dtype, combine, places):
    indices = np.random.default_rng(0).integers(-4, 4, (2, *places))
    x, params = drawn((2, 3, 2, 5), dtype), {"combine": combine, "unique": False, "ulps": 16}
    check("scatter", x, drawn((*places, 5), dtype), *indices, batch=1, **params)
    check("scatter", x, drawn((*places, 3, 2, 5), dtype), indices[0], batch=0, **params)
    check("scatter", x[0, 0, 0], drawn((), dtype), np.array(-1), batch=0, **params)


def test_overlapping_booleans():
    pieces = np.array([[True, False, False], [True, False, False]])
    check("embed", *pieces, shape=(5,), windows=((range(1, 4),), (range(2, -1, -1),)))


@each_dtype(COMPLEX)
@pytest.mark.parametrize("axes", [(2,), (0,), (2, 0), (0, 1, 2)])
def test_fourier(axes, dtype):
    z, half = drawn((3, 2, 4), dtype), (3, 2, 4)[axes[-1]]
    for norm in fourier.OPPOSITE:
        params = {"axes": axes, "norm": norm, "of_largest": True}
        for inverse in (False, True):
            check("fourier", z, inverse=inverse, real_size=None, **params)
        check("fourier", z.real, inverse=False, real_size=half, **params)
        for size in (2 * half - 2, 2 * half - 1):
            check("fourier", z, inverse=True, real_size=size, **params)


# Linear algebra


def stacks(m, n, dtype):
    """Good matrices alone and in stacks, and stacks with singular and spoilt ones among them."""
    a = drawn((2, 4, m, n), dtype) + 3 * np.eye(m, n, dtype=dtype)[::-1]
    yield from (a[0, 0], a[0, :2], a, a[:0], a[..., :0, :0])
    a[0, 1, :, 1], a[1, 0], a[1, 1, 1, 1], a[1, 2, 2, 0] = 0, 0, np.nan, np.inf
    yield from (a[0, 1], a[0, :2], a[1, 1], a)


def finite_only(a):
    return np.where(np.isfinite(a), a, 0)


@each_dtype(LAPACK)
@pytest.mark.parametrize("shape", [(7, 7), (4, 7), (7, 4)])
def test_lu(shape, dtype):
    for a in stacks(*shape, dtype):
        check("lu", finite_only(a), ulps=64, of_largest=True)
        (factors, _), _ = both("lu", a)
        assert (np.isfinite(factors).all((-2, -1)) == np.isfinite(a).all((-2, -1))).all()


def test_a_pivot_that_is_only_rounding_error_is_zero():
    (factors, _), (wanted, _) = both("lu", np.arange(1.0, 10).reshape(3, 3))
    assert factors[2, 2] == wanted[2, 2] == 0


@pytest.mark.parametrize("shape", [(0,), (1,), (8,), (9,), (0, 4), (40, 9), (3, 2, 7)])
def test_row_order(shape):
    check("row_order", np.random.default_rng(0).integers(-3, 12, shape), size=9)
    check("row_order", np.broadcast_to(np.arange(1, shape[-1] + 1), shape), size=10)  # one chain


@each_dtype(LAPACK)
def test_solving(dtype):
    close = {"ulps": 256, "of_largest": True}
    for a, columns in zip(stacks(7, 7, dtype), itertools.cycle((3, 1, 2, 2, 0))):
        a, b = np.where(np.isinf(a), 0, a), drawn((*a.shape[:-1], columns), dtype, 1)
        for lower, unit in itertools.product((False, True), repeat=2):
            check("substitute", a, b, lower=lower, unit=unit, **close)
        factored = both("lu", finite_only(a))[1]
        for transposed in (False, True):
            check("solve", a, *factored, b, transposed=transposed, **close)


@each_dtype(LAPACK)
def test_cholesky(dtype):
    for a in stacks(7, 7, dtype):
        positive = np.tril(a @ a.conj().mT) + 5 * np.triu(np.ones_like(a), 1)
        check("cholesky", positive + np.eye(a.shape[-1], dtype=dtype), ulps=64, of_largest=True)
        check("cholesky", a.real.astype(dtype), ulps=64, of_largest=True)
    mixed = np.eye(7, dtype=dtype) * np.array([4, -1, 0, 9, np.nan], dtype)[:, None, None]
    check("cholesky", mixed)


@each_dtype(LAPACK)
@pytest.mark.parametrize("flag", [False, True])
def test_decompositions(flag, dtype):
    """Vectors are compared in size, since their phases are arbitrary."""

    def check_sizes(name, a, **params):
        for x, y in zip(*both(name, a, **params), strict=True):
            assert_close(abs(x), abs(y), ulps=1024, of_largest=True)

    for a in stacks(5, 5, dtype):
        check_sizes("eigh", a, vectors=flag)
        check_sizes("eig", a, vectors=flag)
    check("eigh", drawn((3, 33, 33), dtype), vectors=False, ulps=64, of_largest=True)
    for a in (*stacks(5, 4, dtype), *stacks(4, 5, dtype), drawn((2, 3, 0), dtype)):
        check("qr", a, full=flag, ulps=64, of_largest=True)
        check("svd", a, vectors=False, full=flag, ulps=64, of_largest=True)
        (s, u, vh), wanted = both("svd", a, vectors=True, full=flag)
        k = s.shape[-1]
        rebuilt = (u[..., :k] * s[..., None, :]) @ vh[..., :k, :]
        assert_close(
            rebuilt, np.where(np.isnan(wanted[0]).any(-1)[..., None, None], np.nan, a), 64, True
        )
        assert_close(u.conj().mT @ u, wanted[1].conj().mT @ wanted[1], 64, True)


@each_dtype(LAPACK)
def test_cofactors(dtype):
    for a in stacks(5, 5, dtype):
        check("cofactors", a, ulps=256, of_largest=True)
