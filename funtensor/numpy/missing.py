"""Reductions that skip NaN. Each takes the options of the reduction that it is named after."""

import math
from collections.abc import Callable
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.numpy import elementwise as ew
from funtensor.numpy import reductions, running
from funtensor.numpy.arguments import operand
from funtensor.primitives.checks import ensure

__all__ = ["nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin"]
__all__ += ["nanprod", "nanstd", "nansum", "nanvar"]


def _replaced(name: str, a: ArrayLike, neutral: float) -> Array:
    x = operand(name, a)
    return ew.where(x != x, neutral, x) if x.type.kind in dtypes.INEXACT else x


def _present(name: str, a: ArrayLike, where: ArrayLike | None) -> Array:
    x = operand(name, a)
    return x == x if where is None else (x == x) & where


def nansum(a: ArrayLike, axis: Axes = None, dtype: Any = None, **options: Any) -> Array:
    """`sum` in which NaN counts as 0."""
    return reductions.sum(_replaced("nansum", a, 0), axis, dtype, **options)


def nanprod(a: ArrayLike, axis: Axes = None, dtype: Any = None, **options: Any) -> Array:
    """`prod` in which NaN counts as 1."""
    return reductions.prod(_replaced("nanprod", a, 1), axis, dtype, **options)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """`cumsum` in which NaN counts as 0."""
    return running.cumsum(_replaced("nancumsum", a, 0), axis, dtype, out)


def nancumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """`cumprod` in which NaN counts as 1."""
    return running.cumprod(_replaced("nancumprod", a, 1), axis, dtype, out)


def nanmean(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, *, where: Any = None, **options: Any
) -> Array:
    """`mean` of the elements that are not NaN."""
    return reductions.mean(a, axis, dtype, where=_present("nanmean", a, where), **options)


def nanvar(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, *, where: Any = None, **options: Any
) -> Array:
    """`var` of the elements that are not NaN. With no degree of freedom left, it is NaN."""
    return _spread(reductions.var, a, axis, dtype, _present("nanvar", a, where), options)


def nanstd(
    a: ArrayLike, axis: Axes = None, dtype: Any = None, *, where: Any = None, **options: Any
) -> Array:
    """The square root of `nanvar`."""
    return _spread(reductions.std, a, axis, dtype, _present("nanstd", a, where), options)


def _spread(
    reduce: Callable[..., Array], a: ArrayLike, axis: Axes, dtype: Any, present: Array, options: Any
) -> Array:
    count = reductions.sum(present, axis, keepdims=options.get("keepdims", False))
    enough = count > (options.get("correction") or options.get("ddof", 0))
    return ew.where(enough, reduce(a, axis, dtype, where=present, **options), math.nan)


def _extreme(
    name: str, reduce: Callable[..., Array], worst: float, a: Any, axis: Axes, options: Any
) -> Array:
    x = operand(name, a)
    result = reduce(_replaced(name, x, worst), axis, **options)
    if x.type.kind != "f" or options.get("initial") is not None:
        return result
    return ew.where(
        reductions.any(x == x, axis, keepdims=options.get("keepdims", False)), result, math.nan
    )


def nanmax(a: ArrayLike, axis: Axes = None, **options: Any) -> Array:
    """`max` of the elements that are not NaN, or NaN if there are none."""
    return _extreme("nanmax", reductions.max, -math.inf, a, axis, options)


def nanmin(a: ArrayLike, axis: Axes = None, **options: Any) -> Array:
    """`min` of the elements that are not NaN, or NaN if there are none."""
    return _extreme("nanmin", reductions.min, math.inf, a, axis, options)


def _position(name: str, extreme: Array, a: ArrayLike, axis: int | None, options: Any) -> Array:
    ensure(extreme == extreme, ValueError, f"{name}: a slice holds nothing but NaN")
    return reductions.argmax(extreme == a, axis, **options)


def nanargmax(a: ArrayLike, axis: int | None = None, **options: Any) -> Array:
    """`argmax` of the elements that are not NaN. It raises ValueError if there are none."""
    return _position("nanargmax", nanmax(a, axis, keepdims=True), a, axis, options)


def nanargmin(a: ArrayLike, axis: int | None = None, **options: Any) -> Array:
    """`argmin` of the elements that are not NaN. It raises ValueError if there are none."""
    return _position("nanargmin", nanmin(a, axis, keepdims=True), a, axis, options)
