"""Linear algebra. Vectors are compared through products that do not depend on sign or phase."""

import numpy as np
import scipy.linalg

import funtensor.scipy.linalg
from tests.ops.table import INEXACT, LAPACK, Arg, Row


def dominant(a):
    """Well conditioned, with distinct singular values and eigenvalues."""
    m, n = a.shape[-2:]
    return a / (4 * max(m, n, 1) ** 0.5) + np.eye(m, n) * np.linspace(2, 5, n)


def shuffled(a):
    """The same, but in need of pivoting."""
    return np.roll(dominant(a), 1, -2) / 3


def adjoint(a):
    return a.mT.conj()


def hermitian(a):
    return (a + adjoint(a)) / 2


def weighted(np, left, right):
    """A product of paired vectors in which each pair has a weight of its own."""
    return (left * np.cos(np.arange(left.shape[-1])).astype(left.dtype)) @ right


def eigh(np, a):
    values, vectors = np.linalg.eigh(hermitian(a))
    return values, weighted(np, vectors, adjoint(vectors))


def svd(np, a, **options):
    u, s, vh = np.linalg.svd(a, **options)
    return s, weighted(np, u[..., : s.shape[-1]], vh[..., : s.shape[-1], :])


def power_sums(values):
    return [(values**k).sum(-1) / max(1, values.shape[-1]) for k in (1, 2)]


def norms(np, x, orders, axis):
    return [np.linalg.norm(x, order, axis) for order in orders]


def row(name, *args, dtypes=LAPACK, **options):
    return Row("linalg." + name, *args, dtypes=dtypes, special=False, **options)


def scipy_row(name, *args, using=None, **options):
    """`using` is given our `scipy.linalg`, then SciPy's."""
    if using:
        options["ours"] = lambda *xs: using(funtensor.scipy.linalg, *xs)
        options["ref"] = lambda *xs: using(scipy.linalg, *xs)
    return Row("scipy.linalg." + name, *args, dtypes=LAPACK, special=False, **options)


def by_lu(linalg, a, b):
    return [linalg.lu_solve(linalg.lu_factor(a), b, trans) for trans in (0, 2)]


def by_cholesky(linalg, a, b):
    return linalg.cho_solve(linalg.cho_factor(hermitian(a)), b)


def generalised(linalg, a, b):
    values, vectors = linalg.eigh(hermitian(a), hermitian(b), lower=False)
    return values, (vectors * values**2) @ adjoint(vectors)


SQUARE, POSITIVE = Arg("... n n", make=shuffled), Arg("n n", make=dominant)
MATRIX, FULL = Arg("m n", make=dominant), Arg("M N", make=dominant)
SIGNED = Arg("... n n", make=lambda a: shuffled(a) / 1.13)  # a determinant near 1 at any size
INF = float("inf")
VECTORS = 16  # slack: an error in a vector is that of the values over the gap between them

TESTED_IN = {"refuse": "tests/linalg/test_degenerate.py"}

ROWS = [
    row("solve", SQUARE, Arg("... n k"), dtypes=INEXACT),
    row("solve/shared", Arg("2 1 n n", make=shuffled), Arg("3 n k")),
    row("inv", SQUARE),
    row("det", SIGNED, slack=4),
    row("det/large", Arg("2 5 5", make=shuffled)),
    row("slogdet", SQUARE),
    row(
        "cholesky",
        Arg("... n n", make=dominant),
        both=lambda np, a: np.linalg.cholesky(hermitian(a)),
    ),
    row("qr", Arg("... m n", make=dominant)),
    row("qr/complete", Arg("4 3", make=dominant), mode="complete", dtypes=LAPACK[:2]),
    row("eigh", Arg("2 n n", make=dominant), both=eigh, slack=VECTORS),
    row("eigvalsh", POSITIVE, UPLO="U"),
    row("eigvals", POSITIVE, both=lambda np, a: power_sums(np.linalg.eigvals(a) + 0j)),
    row("eig", Arg("2 2", make=dominant), both=lambda np, a: power_sums(np.linalg.eig(a)[0] + 0j)),
    row("svd", Arg("2 m n", make=dominant), both=svd, slack=VECTORS),
    row("svd/tall", Arg("5 3", make=dominant), both=svd, full_matrices=False, slack=VECTORS),
    row("svd/wide", Arg("2 5", make=dominant), both=svd, slack=VECTORS),
    row("svdvals", Arg("... m n", make=dominant)),
    row("pinv", Arg("2 m n", make=dominant)),
    row(
        "lstsq",
        Arg("5 3", make=dominant),
        Arg("5 K"),
        both=lambda np, *ab: np.linalg.lstsq(*ab)[:2],
    ),
    row("matrix_rank", FULL, order=0),
    row(
        "cond",
        Arg("N N", make=dominant),
        both=lambda np, a: [np.linalg.cond(a, p) for p in (2, "fro")],
    ),
    row("norm", Arg(), dtypes=INEXACT),
    row("norm/vectors", Arg("m N"), both=norms, orders=(0, 1, 3, -1.5, INF, -INF), axis=1),
    row("norm/matrices", FULL, both=norms, orders=("nuc", 2, -2, 1, -INF), axis=(1, 0)),
    row("vector_norm", Arg("m n k"), axis=(2, 0), keepdims=True),
    row("matrix_norm", Arg("... m n")),
    row("matrix_power", SQUARE, n=-3),
    row(
        "multi_dot",
        Arg("m"),
        Arg("m n"),
        Arg("n k"),
        both=lambda np, *xs: np.linalg.multi_dot(xs),
        slack=4,
    ),
    row(
        "tensorinv",
        Arg("8 8", make=shuffled),
        both=lambda np, a: np.linalg.tensorinv(a.reshape(2, 4, 8)),
    ),
    row("tensorsolve", Arg("2 2", make=shuffled), Arg("2")),
    row("cross", Arg("n 3"), Arg("3")),
    row("outer", Arg("m"), Arg("n")),
    row("diagonal", Arg("k m n"), offset=1),
    row("trace", Arg("k m n")),
    scipy_row("solve_triangular", POSITIVE, Arg("n k"), trans="C"),
    scipy_row(
        "solve_triangular/unit", Arg("2 3 3", -1, 1), Arg("2 3 k"), lower=True, unit_diagonal=True
    ),
    scipy_row("lu", Arg("M N", make=dominant)),
    scipy_row("lu/tall", Arg("2 4 3", make=shuffled), permute_l=True),
    scipy_row("lu_solve", Arg("N N", make=shuffled), Arg("N"), using=by_lu),
    scipy_row("cho_solve", POSITIVE, Arg("n k"), using=by_cholesky),
    scipy_row("solve", Arg("N N", make=dominant), Arg("N K"), assume_a="sym", lower=True),
    scipy_row(
        "eigh",
        Arg("3 3", make=dominant),
        Arg("3 3", make=lambda a: a / 40 + np.eye(3)),
        using=generalised,
        slack=VECTORS,
    ),
    scipy_row(
        "lu_factor", Arg("3 2", make=shuffled), using=lambda linalg, a: linalg.lu_factor(a)[0]
    ),
    scipy_row(
        "cho_factor",
        Arg("3 3", make=dominant),
        using=lambda linalg, a: linalg.cho_factor(hermitian(a))[0][0],
    ),
    scipy_row(
        "cholesky",
        Arg("3 3", make=dominant),
        using=lambda linalg, a: linalg.cholesky(a.real, lower=True),
    ),
    scipy_row("block_diag", Arg("M N"), Arg("2")),
    scipy_row("toeplitz", Arg("M"), Arg("N")),
    scipy_row("inv", Arg("2 2", make=shuffled)),
    scipy_row("det", Arg("2 2", make=shuffled), ref=np.linalg.det),
    scipy_row("qr", Arg("3 2", make=dominant), mode="r"),
    scipy_row("svd", Arg("2 3", make=dominant), compute_uv=False),
    scipy_row(
        "expm_frechet", Arg("2 2", -1, 1), Arg("2 2"), slack=4, order=1, result=lambda dtype: dtype
    ),
    scipy_row("expm", Arg("2 n n", make=dominant), slack=16),  # the error of SciPy's
]
