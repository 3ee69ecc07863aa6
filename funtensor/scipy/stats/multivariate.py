"""Distributions of a vector."""

import math

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import narrowed, operand, widened, with_rank
from funtensor.numpy.datatypes import finfo
from funtensor.numpy.elementwise import exp, floor, log, where
from funtensor.numpy.joining import concatenate
from funtensor.numpy.linalg import cholesky
from funtensor.numpy.promotion import common_shape
from funtensor.scipy.formulas import reals
from funtensor.scipy.linalg import solve_triangular
from funtensor.scipy.special.functions import gammaln, xlogy
from funtensor.scipy.stats.continuous import norm

__all__ = ["dirichlet", "multinomial", "multivariate_normal"]


def _adds_to_one(p: Array, axis: int) -> Array:
    """Within what rounding in its dtype explains."""
    slack = max(1e-9, 2 * float(finfo(p.dtype).eps) * math.sqrt(p.shape[axis] + 4))
    return abs(widened(p).sum(axis) - 1) <= slack


class _MultivariateNormal:
    def logpdf(
        self, x: ArrayLike, mean: ArrayLike, cov: ArrayLike, allow_singular: bool | None = None
    ) -> Array:
        """x [..., n], mean [..., n] and cov [..., n, n] give [...].

        A scalar cov is that multiple of the identity. One that is not positive definite gives NaN.
        """
        name = "multivariate_normal"
        if allow_singular:
            raise located(NotImplementedError, f"{name}: allow_singular is not supported")
        model, *parameters = reals(name, x, mean, cov)
        point, centre, spread = map(widened, (model, *parameters))
        shape = common_shape(name, [point.shape, centre.shape])
        if spread.ndim == 0:
            each = norm.logpdf(point, centre, spread**0.5)
            return narrowed(each.sum(-1) if centre.ndim else each, model)
        if not (point.ndim and spread.shape[-2:] == 2 * shape[-1:] == 2 * point.shape[-1:]):
            shapes = f"x {point.shape}, mean {centre.shape} and cov {spread.shape}"
            raise located(ShapeError, f"{name}: {shapes} do not fit [..., n] and [..., n, n]")
        factor, offset = cholesky(spread), point - centre
        if spread.ndim == 2:  # one solve for every point
            columns = offset.reshape(math.prod(shape[:-1]), shape[-1]).T
            white = solve_triangular(factor, columns, lower=True).T.reshape(shape)
        else:
            white = solve_triangular(factor, offset[..., None], lower=True)[..., 0]
        half_log_det = log(factor.diagonal(0, -2, -1)).sum(-1)
        constant = shape[-1] / 2 * math.log(2 * math.pi)
        return narrowed(-0.5 * (white * white).sum(-1) - (half_log_det + constant), model)

    def pdf(self, x: ArrayLike, mean: ArrayLike, cov: ArrayLike) -> Array:
        """The exponential of `logpdf`."""
        return exp(self.logpdf(x, mean, cov))


class _Dirichlet:
    def logpdf(self, x: ArrayLike, alpha: ArrayLike) -> Array:
        """x [n, ...] and alpha [n] give [...]. The last component of x may be left out."""
        model, weights = reals("dirichlet", x, alpha)
        point, weights = widened(with_rank("dirichlet", model, 1)), widened(weights)
        if weights.ndim != 1 or len(weights) - len(point) not in (0, 1):
            shapes = f"x {point.shape} and alpha {weights.shape}"
            raise located(ShapeError, f"dirichlet: {shapes} do not fit [n, ...] and [n]")
        if len(point) < len(weights):
            point = concatenate([point, 1 - point.sum(0, keepdims=True)])
            is_outside = (point < 0).any(0)
        else:
            is_outside = (point < 0).any(0) | (~_adds_to_one(model, 0) & (point == point).all(0))
        powers = (weights - 1).reshape(len(weights), *[1] * (point.ndim - 1))
        inside = xlogy(powers, point).sum(0) + (gammaln(weights.sum()) - gammaln(weights).sum())
        result = where((weights > 0).all(), where(is_outside, -math.inf, inside), math.nan)
        return narrowed(result, model)

    def pdf(self, x: ArrayLike, alpha: ArrayLike) -> Array:
        """The exponential of `logpdf`."""
        return exp(self.logpdf(x, alpha))


class _Multinomial:
    def logpmf(self, x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
        """Counts x [..., k], their total n [...] and probabilities p [..., k] give [...]."""
        # Counts stay in their own dtype, which may hold them more exactly than that of p.
        counts, total = with_rank("multinomial", x, 1), operand("multinomial", n)
        model = with_rank("multinomial", reals("multinomial", p, counts, total)[0], 1)
        if counts.shape[-1] != model.shape[-1]:
            shapes = f"x {counts.shape} and p {model.shape}"
            raise located(ShapeError, f"multinomial: {shapes} must end in one size")
        chances, each, whole = reals("multinomial", widened(model), counts, total)
        inside = gammaln(whole + 1) + (xlogy(each, chances) - gammaln(each + 1)).sum(-1)
        is_inside = ((each >= 0) & (each == floor(each))).all(-1) & (counts.sum(-1) == total)
        is_valid = (chances >= 0).all(-1) & _adds_to_one(model, -1) & (whole >= 0)
        is_valid &= (each == each).all(-1)
        return narrowed(where(is_valid, where(is_inside, inside, -math.inf), math.nan), model)

    def pmf(self, x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
        """The exponential of `logpmf`."""
        return exp(self.logpmf(x, n, p))


multivariate_normal = _MultivariateNormal()
dirichlet = _Dirichlet()
multinomial = _Multinomial()
