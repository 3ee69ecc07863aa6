"""Softmax, its logarithm and logsumexp along some axes, in float32 or float64.

Differentiated as formulas, all take 1 - p for a probability p that may have rounded to 1. Their
rules here treat a row's dominant logit apart: the one, if any, whose probability is above a half.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.types import ArrayType
from funtensor.primitives.elementary import exp, log, log1p
from funtensor.primitives.elementwise import like, masked, scale, select
from funtensor.primitives.reductions import reduce_max
from funtensor.primitives.rules import Dims, require, shifted
from funtensor.primitives.shapes import reduce_sum, reduced_type, unreduced


def _row_sums(x: Array, axes: Dims) -> Array:
    return unreduced(reduce_sum(x, axes=axes), x.shape, axes)


def _below_peak(x: Array, axes: Dims) -> Array:
    return x - unreduced(reduce_max(x, axes=axes), x.shape, axes)


def _softmax(x: Array, axes: Dims) -> Array:
    weights = exp(_below_peak(x, axes))
    return weights / _row_sums(weights, axes)


def _parts(x: Array, axes: Dims) -> list[Array]:
    def each(row: Array) -> Array:
        return unreduced(row, x.shape, axes)

    x = _below_peak(x, axes)
    weights = exp(x)
    total, rest = (reduce_sum(w, axes=axes) for w in (weights, masked(weights < 1, weights)))
    is_minor = weights < each(select(total < 2, like(x, 1), like(x, 2)))
    result = x - each(select(total < 2, log1p(rest), log(total)))
    return [result, select(is_minor, weights, each(-rest)), 1 / total, is_minor, weights != 0]


def _plan(x: ArrayType, axes: Dims, wanted: str) -> Rule:
    """Those formulas in NumPy."""
    add_up = reduce_sum.prepare([x], {"axes": axes})[1]
    rows = tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)])

    def run(value: NDArray) -> Any:
        value = value - np.maximum.reduce(value, axes, keepdims=True)
        weights = np.exp(value)
        total = add_up(weights).reshape(rows)
        if wanted == "softmax":
            return weights / total
        is_less, is_dominated = weights < 1, total < 2
        rest = add_up(np.where(is_less, weights, 0)).reshape(rows)
        result = value - np.where(is_dominated, np.log1p(rest), np.log(total))
        if wanted == "log_softmax":
            return result
        is_minor = is_less | (~is_dominated & (weights == 1))
        excess = np.where(is_minor, weights, -rest)
        return [result, excess, (1 / total).squeeze(axes), is_minor, weights != 0]

    return run


def _centered(dx: Array, p: Array, axes: Dims) -> Array:
    """A tangent less its mean under the probabilities."""
    dx = dx - _row_sums(masked(p > 0.5, dx), axes)  # a shift of the whole row changes nothing
    return dx - _row_sums(scale(dx, p), axes)


def _softmax_jvp(primals: Sequence[Array], tangents: Sequence[Array], axes: Dims) -> Any:
    p = softmax(*primals, axes=axes)
    return p, scale(_centered(tangents[0], p, axes), p)


def _logarithm_tangent(parts: Sequence[Array], dx: Array, axes: Dims) -> Array:
    _, excess, share, is_minor, is_possible = parts
    # This comes first so that, transposed, it is added after the large terms have cancelled.
    small = scale(reduce_sum(masked(is_possible, dx) * excess, axes=axes), share)
    dominant = _row_sums(select(is_minor, like(dx, 0), dx), axes)
    return dx - dominant - unreduced(small, dx.shape, axes)


def _log_softmax_jvp(primals: Sequence[Array], tangents: Sequence[Array], axes: Dims) -> Any:
    parts = log_softmax_parts.bind(primals, {"axes": axes})
    return parts[0], _logarithm_tangent(parts, tangents[0], axes)


def _parts_jvp(primals: Sequence[Array], tangents: Sequence[Array], axes: Dims) -> Any:
    """Only the product of the excess and the share is used, so the share counts as constant."""
    parts, (dx,) = log_softmax_parts.bind(primals, {"axes": axes}), tangents
    d_excess = scale(
        _softmax_jvp(primals, tangents, axes)[1], unreduced(1 / parts[2], dx.shape, axes)
    )
    return parts, [_logarithm_tangent(parts, dx, axes), d_excess, None, None, None]


def _parts_type(x: ArrayType, rows: ArrayType) -> list[ArrayType]:
    return [x, x, rows, *[ArrayType(x.shape, dtypes.bool_)] * 2]


def _logsumexp_parts(x: Array, axes: Dims) -> list[Array]:
    peak = reduce_max(x, axes=axes)
    peak = masked(abs(peak) < math.inf, peak)
    weights = exp(x - unreduced(peak, x.shape, axes))
    total, rest = (reduce_sum(w, axes=axes) for w in (weights, masked(weights < 1, weights)))
    # What log(total) lacks because small weights were added to the peak's, which is 1.
    lost = masked((total >= 1) & (total < 2), (rest - (total - 1)) / total)
    return [log(total) + lost + peak, weights, total]


def _logsumexp_plan(x: ArrayType, axes: Dims, wanted: str) -> Rule:
    add_up = reduce_sum.prepare([x], {"axes": axes})[1]

    def run(value: NDArray) -> Any:
        peak = np.maximum.reduce(value, axes, keepdims=True)
        peak = np.where(np.isfinite(peak), peak, 0)
        weights = np.exp(value - peak)
        total, rest = add_up(weights), add_up(np.where(weights < 1, weights, 0))
        logarithm = np.where((total >= 1) & (total < 2), np.log1p(rest), np.log(total))
        result = logarithm + peak.squeeze(axes)
        return result if wanted == "logsumexp" else [result, weights, total]

    return run


def _mean(parts: Sequence[Array], dx: Array, axes: Dims) -> Array:
    return scale(reduce_sum(scale(dx, parts[1]), axes=axes), 1 / parts[2])


def _logsumexp_jvp(primals: Sequence[Array], tangents: Sequence[Array], axes: Dims) -> Any:
    parts = logsumexp_parts.bind(primals, {"axes": axes})
    return parts[0], _mean(parts, tangents[0], axes)


def _logsumexp_parts_jvp(primals: Sequence[Array], tangents: Sequence[Array], axes: Dims) -> Any:
    """Only the quotient of the weights and the total is used, so the total counts as constant."""
    parts, (dx,) = logsumexp_parts.bind(primals, {"axes": axes}), tangents
    p = scale(parts[1], unreduced(1 / parts[2], dx.shape, axes))
    return parts, [_mean(parts, dx, axes), scale(_centered(dx, p, axes), parts[1]), None]


def _primitive(
    name: str,
    expand: Rule,
    jvp: Rule,
    results: Rule = lambda x, rows: x,
    plan: Rule = _plan,
) -> Builtin:
    def result_type(x: ArrayType, axes: Dims) -> Any:
        rows = reduced_type(name, dtypes.FLOATS, x, axes)
        fits = x.dtype not in dtypes.HALVES and all(x.shape[axis] for axis in axes)
        require(fits, name, "it takes rows of float32 or float64 that are not empty", x)
        return results(x, rows)

    primitive: Builtin = Builtin(
        name,
        result_type,
        plan=lambda x, axes: plan(x, axes, name),
        jvp=jvp,
        batch=lambda xs, _, axes: primitive(xs[0], axes=shifted(axes)),
        expand=expand,
        multiple_results=name.endswith("_parts"),
    )
    return primitive


softmax = _primitive("softmax", _softmax, _softmax_jvp)
log_softmax = _primitive("log_softmax", lambda x, axes: _parts(x, axes)[0], _log_softmax_jvp)
# log_softmax_parts(x, axes) -> (result, excess, share, is_minor, is_possible). An excess times its
# row's share is the probability, less 1 for a dominant logit. Only the share is ever NaN.
log_softmax_parts = _primitive("log_softmax_parts", _parts, _parts_jvp, _parts_type)
logsumexp = _primitive(
    "logsumexp",
    lambda x, axes: _logsumexp_parts(x, axes)[0],
    _logsumexp_jvp,
    lambda x, rows: rows,
    _logsumexp_plan,
)
# logsumexp_parts(x, axes) -> (result, weights, total). A weight over its row's total is the
# probability.
logsumexp_parts = _primitive(
    "logsumexp_parts",
    _logsumexp_parts,
    _logsumexp_parts_jvp,
    lambda x, rows: [rows, x, rows],
    _logsumexp_plan,
)
