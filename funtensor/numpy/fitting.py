"""Fitting a polynomial to points."""

from typing import Any

from funtensor.core.array import ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.numpy import linalg
from funtensor.numpy.arguments import as_shape, one_of, with_rank
from funtensor.numpy.curves import vander
from funtensor.numpy.datatypes import finfo
from funtensor.numpy.elementwise import where
from funtensor.numpy.promotion import promote

__all__ = ["polyfit"]


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The coefficients, highest power first, that fit x [m] to y [m] or [m, k] by least squares.

    `w` [m] multiplies the residuals. `full` adds the rest of `linalg.lstsq`'s results and `rcond`;
    otherwise `cov`, True or "unscaled", adds the covariance of the coefficients.
    """
    name = "polyfit"
    one_of(name, "cov", cov, (False, True, "unscaled"))
    given = with_rank(name, x, 1, 1), with_rank(name, y, 1, 2), 1 if w is None else w
    x, y, weights = promote(name, *given, inexact=True)
    (degree,) = as_shape(name, deg)
    if not 0 < len(x) == len(y) or (w is not None and weights.shape != x.shape):
        raise located(ShapeError, f"polyfit: x {x.shape}, y {y.shape} and w must have one length")
    rcond = len(x) * float(finfo(x.dtype).eps) if rcond is None else rcond
    powers = vander(x, degree + 1) * weights[..., None]
    sizes = linalg.norm(powers, axis=0)  # columns of one length condition the problem better
    sizes = where(sizes == 0, 1, sizes)
    scaled, residuals, *rest = linalg.lstsq(powers / sizes, (y.T * weights).T, rcond)
    coefficients = (scaled.T / sizes).T
    if full:
        return coefficients, residuals, *rest, rcond
    if not cov:
        return coefficients
    inverse = linalg.pinv(powers / sizes, rcond) / sizes[:, None]
    covariance, freedom = inverse @ inverse.T, len(x) - degree - 1
    if cov == "unscaled":
        residuals, freedom = residuals**0, 1
    if freedom < 1:
        raise located(ValueError, f"polyfit: {len(x)} points are too few to scale the covariance")
    return coefficients, (
        covariance if y.ndim == 1 else covariance[..., None]
    ) * residuals / freedom
