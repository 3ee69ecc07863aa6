"""Weighted averages, quantiles and covariances."""

import math
from typing import Any, Protocol

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.core.errors import ShapeError, located
from funtensor.numpy import elementwise as ew
from funtensor.numpy import reductions
from funtensor.numpy.arguments import (
    inexact,
    integer,
    many_axes,
    narrowed,
    no_out,
    one_of,
    unrounded,
    widened,
    with_rank,
)
from funtensor.numpy.conversion import asarray
from funtensor.numpy.elementwise import named, where
from funtensor.numpy.joining import concatenate
from funtensor.numpy.matrices import diagonal
from funtensor.numpy.promotion import promote
from funtensor.numpy.shapes import with_leading_axes
from funtensor.numpy.sorting import sort
from funtensor.primitives.arithmetic import make_complex
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted, scale
from funtensor.primitives.indexing import gather
from funtensor.primitives.shapes import broadcast, filled, moved, reshaped, stretched, transposed

__all__ = ["average", "corrcoef", "cov", "median", "nanmedian", "nanpercentile", "nanquantile"]
__all__ += ["percentile", "quantile"]


def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    """The weighted mean, and with `returned` the sum of the weights too.

    The weights have the shape of `a`, or of its axes `axis`.
    """
    model, w = promote("average", a, 1 if weights is None else weights, inexact=True)
    axes = many_axes("average", axis, model.ndim)
    if weights is None or w.shape == model.shape:
        w = stretched(w, model.shape)
    elif axis is not None and w.shape == tuple(model.shape[k] for k in axes):
        w = transposed(w, sorted(range(w.ndim), key=axes.__getitem__))
        w = broadcast(w, shape=model.shape, axes=tuple(sorted(axes)))
    else:
        raise located(
            ShapeError,
            f"average: weights {w.shape} fit neither shape {model.shape} nor axis {axis}",
        )
    total = reductions.sum(widened(w), axes, keepdims=keepdims)
    if weights is None:
        result = reductions.mean(model, axes, keepdims=keepdims)
    else:
        ensure(total != 0, ZeroDivisionError, "average: the weights sum to zero")
        result = reductions.sum(widened(model) * widened(w), axes, keepdims=keepdims) / total
    return (
        (narrowed(result, model), narrowed(total, model)) if returned else narrowed(result, model)
    )


_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def _quantiles(name: str, a: ArrayLike, q: Any, axis: Axes, method: str, keepdims: bool) -> Array:
    """The name says whether NaN is skipped, and whether `q` is in percent."""
    one_of(name, "method", method, _METHODS)
    model, whole = inexact(name, a), 100 if "percentile" in name else 1
    if model.type.kind == "c":
        raise located(TypeError, f"{name} takes real numbers, not {model.type}")
    levels = asarray(q, dtypes.float64)
    inside = (levels >= 0) & (levels <= whole)
    ensure(inside, ValueError, f"{name}: q must be from 0 to {whole}, not {{}}", levels)
    axes = reductions.reduced_axes(name, axis, model.ndim)
    others = [k for k in range(model.ndim) if k not in axes]
    batch, n = tuple(model.shape[k] for k in others), math.prod(model.shape[k] for k in axes)
    rows = sort(reshaped(transposed(widened(model), [*others, *axes]), (*batch, n)))
    count = reductions.sum(rows == rows, -1, keepdims=True)
    place = converted(count - 1, dtypes.float64) * (levels.ravel() / whole)

    def at(rounded: Array) -> Array:
        return gather(rows, converted(rounded, dtypes.int64), batch=len(batch))

    if method in ("lower", "higher", "nearest"):
        result = at({"lower": ew.floor, "higher": ew.ceil, "nearest": ew.rint}[method](place))
    elif method == "midpoint":
        low, high = at(ew.floor(place)), at(ew.ceil(place))
        result = where(abs(high) < 1, (low + high) / 2, low / 2 + high / 2)
    else:
        below = ew.floor(place)
        low, high = at(below), at(ew.minimum(below + 1, count - 1))
        share = converted(place - below, rows.dtype, weak=True)
        result = where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
        result = where(ew.isfinite(high - low), result, scale(low, 1 - share) + scale(high, share))
    result = where(count == 0 if name.startswith("nan") or not n else count < n, math.nan, result)
    shape = tuple(1 if k in axes else n for k, n in enumerate(model.shape)) if keepdims else batch
    return reshaped(moved(narrowed(result, model), len(batch), 0), (*levels.shape, *shape))


class Quantile(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        q: Any,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array: ...


def _quantile_function(name: str, doc: str) -> Quantile:
    def function(
        a: ArrayLike,
        q: Any,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        no_out(name, out)
        return _quantiles(name, a, q, axis, method, keepdims)

    return named(function, name, doc)


quantile = _quantile_function(
    "quantile",
    """The values below which the fractions `q` of the elements lie, with the axes of `q` first.

    Between two elements, `method` is "linear", "lower", "higher", "midpoint" or "nearest".
    """,
)
percentile = _quantile_function("percentile", "`quantile` with `q` from 0 to 100.")
nanquantile = _quantile_function("nanquantile", "`quantile` of the elements that are not NaN.")
nanpercentile = _quantile_function("nanpercentile", "`nanquantile` with `q` from 0 to 100.")


def median(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """The middle element, or the mean of the middle two."""
    no_out("median", out)
    return _quantiles("median", a, 0.5, axis, "midpoint", keepdims)


def nanmedian(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """`median` of the elements that are not NaN."""
    no_out("nanmedian", out)
    return _quantiles("nanmedian", a, 0.5, axis, "midpoint", keepdims)


def _variables(name: str, m: ArrayLike, y: ArrayLike | None, rowvar: bool, dtype: Any) -> Array:
    """A row for each variable."""
    given = [with_rank(name, v, 0, 2) for v in (m, y) if v is not None]
    rows = [v.T if v.ndim == 2 and not rowvar else with_leading_axes(v, 2) for v in given]
    return concatenate(rows, dtype=dtype)


def _weights(weights: ArrayLike, x: Array) -> Array:
    w = asarray(weights, dtypes.real_of(x.dtype))
    if w.shape != x.shape[1:]:
        raise located(ShapeError, f"cov: weights of shape {w.shape} for {x.shape[1]} observations")
    ensure(w >= 0, ValueError, "cov: a weight cannot be {}", w)
    return w


def _covariance(x: Array, ddof: int, fweights: Any = None, aweights: Any = None) -> Array:
    w = filled(1, x.shape[1:], dtypes.real_of(x.dtype))
    for weights in (fweights, aweights):
        w = w if weights is None else w * _weights(weights, x)
    total = reductions.sum(w)
    lost = ddof if aweights is None else ddof * (w @ _weights(aweights, x)) / total
    offsets = x - reductions.sum(x * w, 1, keepdims=True) / total
    return (offsets * w) @ offsets.T.conj() / ew.maximum(total - lost, 0)


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: Any = None,
) -> Array:
    """The covariance matrix of the rows of `m` and `y`, or without `rowvar` of their columns."""
    x = _variables("cov", m, y, rowvar, dtype)
    ddof = int(not bias) if ddof is None else integer("cov", "ddof", ddof)
    result = _covariance(unrounded("cov", x), ddof, fweights, aweights)
    return converted(result, dtypes.inexact_of(x.dtype), x.type.weak).squeeze()


def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: Any = None
) -> Array:
    """The matrix of Pearson's correlation coefficients. The arguments are those of `cov`."""
    rows = _variables("corrcoef", x, y, rowvar, dtype)
    covariance = _covariance(unrounded("corrcoef", rows), 1)
    spreads = ew.sqrt(diagonal(covariance).real)
    result = covariance / spreads[:, None] / spreads
    parts = [ew.clip(part, -1, 1) for part in (result.real, result.imag)]  # rounding can pass 1
    result = make_complex(*parts) if rows.type.kind == "c" else parts[0]
    return converted(result, dtypes.inexact_of(rows.dtype), rows.type.weak).squeeze()
