"""Linear algebra on device arrays, with the answers that `primitives.linalg` gives to bad input.

Every function here takes and gives stacks with one leading axis, which is not empty.
"""

from __future__ import annotations

import functools
import math
import threading
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from funtensor.backends.cuda.widths import widened
from funtensor.core import dtypes
from funtensor.core.primitive import Params, Rule
from funtensor.core.types import ArrayType
from funtensor.primitives.linalg import kernels

if TYPE_CHECKING:
    from funtensor.backends.cuda.libraries import Libraries

_ELIMINATED = 256  # rows, up to which a long stack goes through each step of LU together
_JACOBI = 32  # rows, up to which cuSOLVER's stacked eigenvalue method is meant to be used
_filters = threading.Lock()  # the filters of warnings belong to the whole process


def on_stacks(
    libraries: Libraries, name: str, results: Sequence[ArrayType], params: Params
) -> Rule:
    """One of NAMES, for operands with any number of leading axes."""
    xp, function = libraries.xp, NAMES[name]

    def run(*operands: Any) -> Any:
        batch = operands[0].shape[: -1 if name == "row_order" else -2]
        if name in ("qr", "svd") and not operands[0].size:  # any basis will do
            return [
                xp.broadcast_to(xp.eye(t.shape[-1]), t.shape) if t.size else xp.zeros(0)
                for t in results
            ]
        stacks = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in operands]
        return function(libraries, *stacks, **params)

    return run


def _lu(libraries: Libraries, a: Any) -> list[Any]:
    xp, n = libraries.xp, max(a.shape[1:])
    found = None
    if n > min(2 * len(a), _ELIMINATED):
        factor = functools.partial(libraries.linalg.lu_factor, check_finite=False)
        with _filters, warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Diagonal number \d+ is exactly zero")
            found = kernels.one_by_one(factor, a, xp=xp)
    if found is None or not xp.isfinite(found[0]).all():  # cuSOLVER may divide by a zero pivot
        found = kernels.eliminate(a, xp)
    kernels.flush_pivots(found[0])
    return found


def _row_order(libraries: Libraries, pivots: Any, size: int) -> Any:
    """All the exchanges at once, in logarithmic depth.

    Each place is visited at the start, by each exchange that names it, and at the end. A visit
    is linked to the one that its row came from, and the links are followed by doubling.
    """
    xp, (count, steps) = libraries.xp, pivots.shape
    places = xp.broadcast_to(xp.arange(size), (count, size))
    exchanges = xp.stack([places[:, :steps], pivots % size], axis=-1).reshape(count, 2 * steps)
    order = xp.argsort(xp.concatenate([places, exchanges, places], axis=1), kind="stable")
    previous = xp.take_along_axis(order, xp.argsort(order) - 1, axis=1)
    partners = size + (xp.arange(2 * steps) ^ 1)
    links = xp.concatenate([places, previous[:, partners], previous[:, -size:]], axis=1)
    for _ in range(steps.bit_length()):
        links = xp.take_along_axis(links, links, axis=1)
    return links[:, -size:]


def _substitute(libraries: Libraries, a: Any, b: Any, lower: bool, unit: bool) -> Any:
    xp = libraries.xp
    solve = functools.partial(
        libraries.linalg.solve_triangular, lower=lower, unit_diagonal=unit, check_finite=False
    )
    if not unit:  # SciPy would raise for a singular matrix, and CuPy divide by zero
        sizes = abs(widened(xp, a.diagonal(0, 1, 2), a.dtype)).reshape(len(a), -1)
        is_regular = (sizes > 0).all(1)[:, None, None]
        a = xp.where(is_regular, a, xp.eye(a.shape[1], dtype=a.dtype))
    x = solve(a[0], b[0])[None] if len(a) == 1 else solve(a, b)
    return x if unit else xp.where(is_regular, x, xp.full((), math.nan, x.dtype))


def _solve(
    libraries: Libraries, a: Any, factors: Any, pivots: Any, b: Any, transposed: bool
) -> Any:
    xp, substitute = libraries.xp, functools.partial(_substitute, libraries)
    order = _row_order(libraries, pivots, b.shape[1])
    if not transposed:
        b = xp.take_along_axis(b, order[..., None], axis=1)
        return substitute(factors, substitute(factors, b, True, True), False, False)
    x = substitute(factors.mT, substitute(factors.mT, b, True, False), False, True)
    return xp.take_along_axis(x, xp.argsort(order)[..., None], axis=1)


def _or_nan(
    libraries: Libraries, function: Rule, a: Any, *shapes: tuple[int, ...], together: bool = True
) -> list[Any]:
    """The results of a factorisation, which are NaN for each matrix on which it fails.

    A failure does not say which matrix it was, so the stack is halved until that is plain.
    """
    xp = libraries.xp
    if together or len(a) == 1:
        try:
            with libraries.raising():
                found = function(a[0] if len(a) == 1 else a)
            found = found if isinstance(found, tuple) else [found]
            return [x.reshape(len(a), *shape) for x, shape in zip(found, shapes, strict=True)]
        except np.linalg.LinAlgError:
            if len(a) == 1:
                return [xp.full((1, *shape), math.nan, dtypes.real_of(a.dtype)) for shape in shapes]
    halves = a[: len(a) // 2], a[len(a) // 2 :]
    parts = [_or_nan(libraries, function, half, *shapes, together=together) for half in halves]
    return [xp.concatenate(pair) for pair in zip(*parts)]


def _iterated(
    libraries: Libraries, function: Rule, a: Any, *shapes: tuple[int, ...], together: bool = True
) -> list[Any]:
    return kernels.where_finite(
        lambda finite: _or_nan(libraries, function, finite, *shapes, together=together), a
    )


def _cholesky(libraries: Libraries, a: Any) -> Any:
    (factor,) = _or_nan(libraries, libraries.xp.linalg.cholesky, a, a.shape[1:])
    return kernels.nan_unless_finite(factor)


def _qr(libraries: Libraries, a: Any, full: bool) -> list[Any]:
    qr = functools.partial(libraries.xp.linalg.qr, mode="complete" if full else "reduced")
    m, n = a.shape[1:]
    k = m if full else min(m, n)
    return _iterated(libraries, qr, a, (m, k), (k, n))


def _eigh(libraries: Libraries, a: Any, vectors: bool) -> list[Any]:
    linalg, n = libraries.xp.linalg, a.shape[1]
    function = linalg.eigh if vectors else linalg.eigvalsh
    return _iterated(libraries, function, a, (n,), *[(n, n)] * vectors, together=n <= _JACOBI)


def _eig(libraries: Libraries, a: Any, vectors: bool) -> list[Any]:
    linalg, n = libraries.xp.linalg, a.shape[1]
    function = linalg.eig if vectors else linalg.eigvals
    # Of a stack, CuPy would report a failure only in the last matrix.
    return _iterated(libraries, function, a, (n,), *[(n, n)] * vectors, together=False)


def _svd(libraries: Libraries, a: Any, vectors: bool, full: bool) -> list[Any]:
    svd = functools.partial(libraries.xp.linalg.svd, full_matrices=full, compute_uv=vectors)
    (m, n), k = a.shape[1:], min(a.shape[1:])
    if not vectors:
        return _iterated(libraries, svd, a, (k,))
    u, s, vh = _iterated(libraries, svd, a, (m, m if full else k), (k,), (n if full else k, n))
    return [s, u, vh]


def _cofactors(libraries: Libraries, a: Any) -> Any:
    xp, n = libraries.xp, a.shape[1]

    def det(a: Any) -> Any:
        factors, pivots = _lu(libraries, a)
        diagonal = widened(xp, factors.diagonal(0, 1, 2), a.dtype).reshape(len(a), n)
        phases = xp.where(pivots == xp.arange(n), diagonal, -diagonal) / abs(diagonal)
        return (phases.prod(1) * xp.exp(xp.log(abs(diagonal)).sum(1))).astype(a.dtype)

    def inv(a: Any) -> Any:
        identity = xp.broadcast_to(xp.eye(n, dtype=a.dtype), a.shape)
        factors, pivots = _lu(libraries, a)
        return _solve(libraries, a, factors, pivots, identity, transposed=False)

    def svd(a: Any) -> tuple[Any, Any, Any]:
        s, u, vh = _svd(libraries, a, vectors=True, full=False)
        return u, s, vh

    return kernels.cofactors(a, xp, SimpleNamespace(det=det, inv=inv, svd_s=svd))


NAMES: dict[str, Rule] = {
    function.__name__[1:]: function
    for function in (
        _lu,
        _row_order,
        _substitute,
        _solve,
        _cholesky,
        _qr,
        _eigh,
        _eig,
        _svd,
        _cofactors,
    )
}
