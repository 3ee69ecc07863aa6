"""Functions given by a vector: interpolation, polynomials and convolution."""

import functools
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.trace import current
from funtensor.numpy import elementwise as ew
from funtensor.numpy.arguments import (
    as_shape,
    fitted,
    one_of,
    operand,
    unrounded,
    widened,
    with_rank,
)
from funtensor.numpy.elementwise import where
from funtensor.numpy.joining import concatenate
from funtensor.numpy.padding import pad
from funtensor.numpy.products import factors, finished
from funtensor.numpy.promotion import cast, common_dtype, common_shape, promote
from funtensor.numpy.running import cumulative_prod
from funtensor.numpy.shapes import with_leading_axes
from funtensor.numpy.sorting import argsort, searchsorted
from funtensor.primitives.checks import ensure
from funtensor.primitives.contraction import contract
from funtensor.primitives.elementwise import converted, scale
from funtensor.primitives.indexing import gather
from funtensor.primitives.shapes import filled, iota, spread, stretched
from funtensor.primitives.windows import Sliding, unfold
from funtensor.transforms.programs import traced
from funtensor.transforms.scan_rules import apply_scan

__all__ = ["convolve", "correlate", "interp", "polyadd", "polyder", "polymul", "polysub", "polyval"]
__all__ += ["polyint", "vander"]


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: ArrayLike | None = None,
) -> Array:
    """The polyline through the points (xp, fp) at x. Unless there is a period, xp must rise.

    Beyond the ends it is `left` and `right`: a value, "extrapolate", or by default the end's own.
    """
    dtype, weak = common_dtype("interp", [x, xp, fp])
    xp = operand("interp", xp)
    x, xp = promote("interp", x, xp if xp.type.kind == "f" else unrounded("interp", xp))
    x, xp = widened(x), widened(xp)
    fp = widened(converted(operand("interp", fp), dtypes.inexact_of(dtype), weak))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size or x.type.kind == "c":
        raise located(ShapeError, f"interp: {xp.type} and {fp.type} are not the points of a curve")
    if period is not None:
        period = abs(cast(period, x.dtype, weak=True))
        ensure(period != 0, ValueError, "interp: the period cannot be zero")
        order = argsort(xp % period)
        x, xp, fp = x % period, gather(xp % period, order, batch=0), gather(fp, order, batch=0)
        xp, fp = concatenate([xp[-1:] - period, xp, xp[:1] + period]), pad(fp, 1, "wrap")
    ensure(
        ~(xp[1:] < xp[:-1]), ValueError, "interp: xp must rise, but {} follows {}", xp[1:], xp[:-1]
    )
    low = searchsorted(xp[1:-1], x, "right")
    high = low + min(1, len(xp) - 1)
    (x0, x1), (y0, y1) = ([gather(v, i, batch=0) for i in (low, high)] for v in (xp, fp))
    slope = where(x0 == x1, 0, (y1 - y0) / (x1 - x0))
    # From the nearer end, so that the curve passes exactly through its points.
    near, base = where(x < x1, x0, x1), where(x < x1, y0, y1)
    share = converted((x - x0) / (x1 - x0), fp.dtype, weak=True)
    blend = scale(y0, 1 - share) + scale(y1, share)  # for an infinite point, which has no slope
    result = where(ew.isfinite(slope), base + slope * (x - near), blend)
    for outside, value, end in ((x < xp[0], left, fp[0]), (x > xp[-1], right, fp[-1])):
        if isinstance(value, str):
            one_of("interp", "a word for an end", value, ["extrapolate"])
        else:
            result = where(outside, end if value is None else value, result)
    return converted(result, dtypes.inexact_of(dtype), weak)


_HORNER_STEPS = 16  # in one turn of the loop over a long polynomial


def _horner(x: Array, result: Array, coefficients: Array) -> Array:
    for coefficient in coefficients:
        result = result * x + coefficient
    return result


def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    """The polynomial with coefficients p, highest power first, at x."""
    p, model = promote("polyval", with_rank("polyval", p, 1), x)
    shape, x = common_shape("polyval", [p.shape[1:], model.shape]), widened(model)
    result = widened(p[0]) if len(p) else filled(0, (), x.dtype)
    looped = len(p) - 1 - (len(p) - 1) % _HORNER_STEPS if len(p) > 4 * _HORNER_STEPS else 0
    if looped:
        blocks = widened(p[1 : 1 + looped]).reshape(
            looped // _HORNER_STEPS, _HORNER_STEPS, *p.shape[1:]
        )
        x, start = converted(x, x.dtype), stretched(converted(result, x.dtype), shape)
        types = [x.type, start.type, blocks.type.with_shape(blocks.shape[1:])]
        body = traced(lambda *xs: [_horner(*xs)], types)
        (result,) = apply_scan(body, [x], [start], [blocks], len(blocks))
    result = _horner(x, result, widened(p[1 + looped :]))
    return stretched(converted(result, model.dtype, p.type.weak and model.type.weak), shape)


def _coefficients(name: str, *polynomials: ArrayLike) -> list[Array]:
    vectors = [with_leading_axes(with_rank(name, p, 0, 1), 1) for p in polynomials]
    return [pad(p, (max(map(len, vectors)) - len(p), 0)) for p in vectors]


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The coefficients of the sum of two polynomials."""
    return ew.add(*_coefficients("polyadd", a1, a2))


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The coefficients of the difference of two polynomials."""
    return ew.subtract(*_coefficients("polysub", a1, a2))


def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The coefficients of the product of two polynomials. Leading zeros stay."""
    return convolve(a1, a2)


def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The coefficients of the m-th derivative of a polynomial."""
    (p,) = promote("polyder", with_rank("polyder", p, 1, 1), inexact=True)
    for _ in range(min(*as_shape("polyder", m), len(p))):
        p = p[:-1] * (iota(size=len(p) - 1) + 1)[::-1]
    return p


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike = 0) -> Array:
    """The coefficients of the m-th antiderivative, with one constant `k` or one for each step."""
    p, constants = promote("polyint", with_rank("polyint", p, 1, 1), k, inexact=True)
    for constant in fitted("polyint", constants, as_shape("polyint", m)):
        p = concatenate([p / (iota(size=len(p)) + 1)[::-1], constant[None]])
    return p


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """The powers of a vector [n] from N - 1 down to 0, as columns: [n, N]."""
    x = with_rank("vander", x, 1, 1)
    (count,) = as_shape("vander", len(x) if N is None else N)
    repeated = spread(x, (len(x), max(count - 1, 0)))
    powers = cumulative_prod(repeated, axis=1, include_initial=True)[:, :count]
    return powers if increasing else powers[:, ::-1]


def _convolved(name: str, a: Any, v: Any, mode: str, precision: Any, preferred: Any) -> Array:
    one_of(name, "mode", mode, ("full", "same", "valid"))
    vectors = [with_leading_axes(with_rank(name, x, 0, 1), 1) for x in (a, v)]
    (x, y), dtype = factors(name, vectors, precision, preferred)
    if not x.size or not y.size:
        raise located(
            ShapeError, f"{name}: the vectors cannot be empty, but are {x.shape} and {y.shape}"
        )
    # NumPy centres "same" before it reverses the result of swapped operands.
    swapped = name == "correlate" and len(x) < len(y)
    y = y[::-1].conj() if name == "correlate" else y
    short, long = sorted((x, y), key=len)
    reach = len(short) - 1
    before = {"full": reach, "same": (reach + 1 - swapped) // 2, "valid": 0}[mode]
    padded = pad(long, (before, reach - before if mode == "same" else before))
    return finished(_sliding_sums(widened(padded), widened(short[::-1])), dtype)


_WINDOW_ELEMENTS = 2**22  # in one product. Windows are a view, but their cotangent is not
_LEAST_TAPS = 64  # in one product, which keeps the program short
_FEW_TAPS = 8  # up to which shifted copies are simply added
_LEAST_ROWS = 32  # windows, from which a matrix of them repays a call of BLAS


def _sliding_sums(x: Array, taps: Array) -> Array:
    count, size = len(x) - len(taps) + 1, len(taps)
    is_long = count >= _LEAST_ROWS * size
    if is_long and size <= _FEW_TAPS:
        return functools.reduce(ew.add, (x[k : k + count] * taps[k] for k in range(size)))
    if is_long and current.get().evaluates:
        # Windows that are a whole window apart do not overlap, so BLAS can read them in place.
        rows = -(-count // size)
        windows = unfold(pad(x, (0, rows * size - count)), axis=0, sliding=(Sliding(size),))
        forwards = taps * 1  # not a reversed view, which BLAS cannot read
        phases = windows.reshape(rows, size, size), stretched(forwards, (size, size))
        return contract(*phases, spec="abc,bc->ab").ravel()[:count]
    step = max(_LEAST_TAPS, _WINDOW_ELEMENTS // count)

    def part(start: int) -> Array:
        some = taps[start : start + step]
        reached = x[start : start + len(some) + count - 1]
        return unfold(reached, axis=0, sliding=(Sliding(len(some)),)) @ some

    return functools.reduce(ew.add, map(part, range(0, len(taps), step)))


def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The convolution of vectors [n] and [m], n >= m or swapped.

    Its length is n + m - 1 in mode "full", n in "same", and n - m + 1 in "valid". The ends
    are padded with zeros, so an infinity in the shorter vector gives NaN there.
    """
    return _convolved("convolve", a, v, mode, precision, preferred_element_type)


def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "valid",
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The sums of a[i + k] * conj(v[i]): `convolve` with v reversed and conjugated."""
    return _convolved("correlate", a, v, mode, precision, preferred_element_type)
