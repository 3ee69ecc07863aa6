"""What the distributions of one variable share: arguments, location and scale, and the support.

A distribution is then a few formulas for its standard form, which hold inside its support.
"""

import math
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, ClassVar, TypeAlias

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy.elementwise import exp, floor, isnan, log, log1p, where
from funtensor.scipy.formulas import evaluate

Formula: TypeAlias = Callable[..., Any]  # (point, *shape parameters)

_SIDES = {"logcdf": ("cdf", "sf"), "logsf": ("sf", "cdf")}  # a tail, and the other one


class _Family:
    _DEFAULTS: ClassVar[dict[str, int]]

    def __init__(
        self,
        name: str,
        parameters: str,
        support: tuple[float, float] | Formula,
        log_density: Formula,
        valid: Formula | None = None,
        **formulas: Formula,
    ) -> None:
        """By default the valid shape parameters are the positive ones."""
        self.name, self._log_density, self._formulas = name, log_density, formulas
        self._support = support if callable(support) else lambda *_: support
        self._valid = valid
        kind = Parameter.POSITIONAL_OR_KEYWORD
        required = [Parameter(word, kind) for word in ["point", *parameters.split()]]
        optional = [Parameter(word, kind, default=value) for word, value in self._DEFAULTS.items()]
        self._signature = Signature(required + optional)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(str, list(self._signature.parameters.values())[1:]))})"

    def _formula(self, method: str) -> Formula:
        if method not in self._formulas:
            raise located(NotImplementedError, f"{self.name}.{method} is not supported")
        return self._formulas[method]

    def _checked(self, result: Array, point: Array, shapes: list[Array], *more: Array) -> Array:
        conditions = [self._valid(*shapes)] if self._valid else [value > 0 for value in shapes]
        is_valid = ~isnan(point)
        for condition in [*conditions, *more]:
            is_valid &= condition
        return where(is_valid, result, math.nan)

    def _inside(self, z: Array, shapes: list[Array]) -> Array:
        low, high = self._support(*shapes)
        is_outside = (z < low) | (z > high) | (abs(z) == math.inf)
        return where(is_outside, -math.inf, self._log_density(z, *shapes))


class Continuous(_Family):
    """A distribution with a density. After the point come its shape parameters, loc and scale."""

    _DEFAULTS: ClassVar = {"loc": 0, "scale": 1}

    def _standardised(self, method: str, formula: Formula, args: Any, kwargs: Any) -> Array:
        def run(x: Array, *parameters: Array) -> Array:
            *shapes, loc, scale = parameters
            z = (x - loc) / scale
            return self._checked(formula(z, shapes, scale), z, shapes, scale > 0)

        return evaluate(f"{self.name}.{method}", run, self._signature, args, kwargs)

    def _logpdf(self, z: Array, shapes: list[Array], scale: Array) -> Array:
        return self._inside(z, shapes) - log(scale)

    def logpdf(self, x: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The logarithm of the density."""
        return self._standardised("logpdf", self._logpdf, (x, *args), kwargs)

    def pdf(self, x: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The density."""
        return self._standardised("pdf", lambda *v: exp(self._logpdf(*v)), (x, *args), kwargs)

    def _tail(self, method: str, below: float, above: float, args: Any, kwargs: Any) -> Array:
        def formula(z: Array, shapes: list[Array], _: Array) -> Array:
            low, high = self._support(*shapes)
            return where(z <= low, below, where(z >= high, above, inside(z, *shapes)))

        def logarithm(*operands: Array) -> Array:
            this, other = (self._formula(word)(*operands) for word in _SIDES[method])
            return where(this < 0.5, log(this), log1p(-other))

        is_derived = method in _SIDES and method not in self._formulas
        inside: Formula = logarithm if is_derived else self._formula(method)
        return self._standardised(method, formula, args, kwargs)

    def cdf(self, x: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The probability of at most x."""
        return self._tail("cdf", 0, 1, (x, *args), kwargs)

    def sf(self, x: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The probability of more than x."""
        return self._tail("sf", 1, 0, (x, *args), kwargs)

    def logcdf(self, x: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The logarithm of `cdf`."""
        return self._tail("logcdf", -math.inf, 0, (x, *args), kwargs)

    def logsf(self, x: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The logarithm of `sf`."""
        return self._tail("logsf", 0, -math.inf, (x, *args), kwargs)

    def _quantile(self, method: str, args: Any, kwargs: Any) -> Array:
        def run(q: Array, *parameters: Array) -> Array:
            *shapes, loc, scale = parameters
            x = self._formula(method)(q, *shapes) * scale + loc
            return self._checked(x, q, shapes, scale > 0, q >= 0, q <= 1)

        return evaluate(f"{self.name}.{method}", run, self._signature, args, kwargs)

    def ppf(self, q: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The inverse of `cdf`."""
        return self._quantile("ppf", (q, *args), kwargs)

    def isf(self, q: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The inverse of `sf`."""
        return self._quantile("isf", (q, *args), kwargs)


class Discrete(_Family):
    """A distribution of whole numbers. After the point come its shape parameters and loc."""

    _DEFAULTS: ClassVar = {"loc": 0}

    def _shifted(self, method: str, formula: Formula, args: Any, kwargs: Any) -> Array:
        def run(k: Array, *parameters: Array) -> Array:
            *shapes, loc = parameters
            return self._checked(formula(k - loc, shapes), k - loc, shapes)

        return evaluate(f"{self.name}.{method}", run, self._signature, args, kwargs)

    def _logpmf(self, k: Array, shapes: list[Array]) -> Array:
        return where(k == floor(k), self._inside(k, shapes), -math.inf)

    def logpmf(self, k: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The logarithm of the probability of k."""
        return self._shifted("logpmf", self._logpmf, (k, *args), kwargs)

    def pmf(self, k: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The probability of k."""
        return self._shifted("pmf", lambda *v: exp(self._logpmf(*v)), (k, *args), kwargs)

    def cdf(self, k: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Array:
        """The probability of at most k."""

        def formula(point: Array, shapes: list[Array]) -> Array:
            low, high = self._support(*shapes)
            inside = self._formula("cdf")(floor(point), *shapes)
            return where(point < low, 0, where(point >= high, 1, inside))

        return self._shifted("cdf", formula, (k, *args), kwargs)
