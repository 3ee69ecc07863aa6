"""A trace that evaluates with mpmath. Its floats are NumPy arrays of mpmath's numbers."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import mpmath
import numpy as np

from funtensor.core import dtypes
from funtensor.core.concrete import Concrete, NDArray
from funtensor.core.errors import located
from funtensor.core.primitive import Builtin, Params, Primitive
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import Elementwise
from funtensor.testing.rounding import MOVES, is_inexact, widened
from funtensor.testing.stepping import Stepping

_ORDERS = {"max", "min", "argmax", "argmin", "argsort"}
_SUMS = {"embed", "fold", "scatter", "cumulative"}


def _scalar_rules(m: Any) -> dict[str, Callable[..., Any]]:
    def trunc(x: Any) -> Any:
        return m.floor(x) if x >= 0 else m.ceil(x)

    def ndtr(x: Any) -> Any:
        return m.erfc(-x / m.sqrt(2)) / 2

    def extreme(pick: Any) -> Any:
        return lambda x, y: m.nan if m.isnan(x) or m.isnan(y) else pick(x, y)

    same = "sqrt exp expm1 log log10 log1p sin cos tan sinh cosh tanh hypot power floor ceil sign"
    same += " erf erfc gamma digamma conj isfinite"
    rules = {name: getattr(m, name) for name in same.split()}
    rules |= {
        f"arc{k}": getattr(m, f"a{k}")
        for k in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]
    }
    return rules | {
        **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
        **{"equal": operator.eq, "not_equal": operator.ne, "negative": operator.neg},
        **{"less": operator.lt, "less_equal": operator.le, "abs": abs},
        **{"maximum": extreme(max), "minimum": extreme(min), "trunc": trunc, "rint": m.nint},
        **{"imag": m.im, "complex": m.mpc, "erf_inv": m.erfinv, "ndtr": ndtr},
        "divide": lambda x, y: x / y if y else x * m.inf,
        "scale": lambda x, y: x * y if x and y else m.zero,
        "integer_power": lambda x, exponent: x**exponent,
        "floor_divide": lambda x, y: m.floor(x / y),
        "remainder": operator.mod,
        "fmod": lambda x, y: x - y * trunc(x / y),
        "signbit": lambda x: x < 0,
        "copysign": lambda x, y: -abs(x) if y < 0 else abs(x),
        "cbrt": lambda x: m.sign(x) * m.cbrt(abs(x)),
        "exp2": lambda x: 2**x,
        "log2": lambda x: m.log(x) / m.ln2,
        "inverse_quadratic": lambda x, sign: 1 / (1 + sign * x * x),
        "sech_squared": lambda x: m.sech(x) ** 2,
        "logistic": m.sigmoid,
        "logistic_slope": lambda x: m.sech(x / 2) ** 2 / 4,
        "gap": lambda x, y: m.zero if x == y else x - y,
        "logaddexp": lambda x, y: max(x, y) + m.log1p(m.exp(0 if x == y else -abs(x - y))),
        "direction": lambda x, y, h: x / h,
        "erfcx": lambda x: m.exp(x * x) * m.erfc(x),
        "ndtri": lambda p: m.sqrt(2) * m.erfinv(2 * p - 1),
        "log_ndtr": lambda x: m.log(ndtr(x)) if x < 0 else m.log1p(-ndtr(-x)),
        "log_ndtr_slope": lambda x: m.npdf(x) / ndtr(x),
        "gammaln": lambda x: m.re(m.loggamma(x)),
        "polygamma": lambda order, x: m.psi(int(order), x),
        "gammainc": lambda a, x: m.gammainc(a, 0, x, regularized=True),
        "gammaincc": lambda a, x: m.gammainc(a, x, regularized=True),
        "betainc": lambda a, b, x: m.betainc(a, b, 0, x, regularized=True),
    }


def each(function: Callable[..., Any], *arrays: Any) -> NDArray:
    with np.errstate(all="ignore"):  # comparing a NaN sets a flag, which NumPy would report
        return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


class Precise(Stepping):
    """Evaluation in which floats of every dtype have `bits` bits, and casts do not round."""

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.m = mpmath.MPContext()  # its own, so that the user's precision is left alone
        self.m.prec = bits
        self.rules = _scalar_rules(self.m)

    def exact(self, x: NDArray) -> NDArray:
        return x if x.dtype == object else each(self.m.convert, widened(x) if is_inexact(x) else x)

    def step(self, primitive: Primitive, operands: Sequence[Any], params: Params) -> list[Any]:
        type = primitive.prepare([x.type for x in operands], params)[0]
        name = primitive.name if isinstance(primitive, Builtin) else None
        values = [self.exact(x._value) if is_inexact(x) else x._value for x in operands]
        if name == "convert" and (is_inexact(type) or is_inexact(operands[0])):
            return [self._converted(self.exact(values[0]), type)]
        if name == "check" or not any(map(is_inexact, operands)):
            plain = [np.asarray(v, x.dtype) for x, v in zip(operands, values)]
            return super().step(
                primitive, [Concrete(v, x.type) for x, v in zip(operands, plain)], params
            )
        combine = params.get("combine")
        if name in self.rules and isinstance(primitive, Elementwise):
            rule = functools.partial(self._scalar, self.rules[name], type, params)
            return [each(rule, *values).astype(object if is_inexact(type) else type.dtype)]
        if name in ("sum", "prod"):
            return [each(self.m.convert, getattr(np, name)(values[0], params["axes"]))]
        if name == "contract":
            return [each(self.m.convert, np.einsum(params["spec"], *values))]
        if name in MOVES or name in _ORDERS or combine in ("set", "max", "min"):
            return [
                self._rearranged(
                    primitive, operands, values, params, name in MOVES or combine == "set"
                )
            ]
        if name in _SUMS:
            return [self._combined(primitive, operands, values, params, type)]
        results = (
            NotImplemented if primitive.expand is None else primitive.expand(*operands, **params)
        )
        if results is None or results is NotImplemented:
            raise located(
                NotImplementedError, f"check_accuracy: {primitive.name} has no high-precision rule"
            )
        return [x._value for x in (results if primitive.multiple_results else [results])]

    def _scalar(self, rule: Callable[..., Any], type: ArrayType, params: Params, *xs: Any) -> Any:
        try:
            y = rule(*xs, **params)
        except (ZeroDivisionError, ValueError):  # a pole
            return self.m.nan
        return self.m.nan if type.kind == "f" and isinstance(y, self.m.mpc) else y

    def _converted(self, x: NDArray, type: ArrayType) -> NDArray:
        if type.kind == "b":
            return x.astype(bool)
        if is_inexact(type):
            return each(self.m.mpc if type.kind == "c" else self.m.re, x)
        low, high = dtypes.extremes(type.dtype)
        whole = each(lambda v: 0 if self.m.isnan(v) else int(min(max(v.real, low), high)), x)
        return whole.astype(type.dtype)

    def _on_doubles(
        self, primitive: Primitive, operands: Sequence[Any], params: Params, pool: NDArray
    ) -> NDArray:
        """The primitive, with the elements of its float operands taken in turn from `pool`."""
        replaced, start = [], 0
        for x in operands:
            if is_inexact(x):
                part, start = pool[start : start + x.size], start + x.size
                x = Concrete(part.reshape(x.shape), ArrayType(x.shape, dtypes.float64))
            replaced.append(x)
        return np.asarray(super().step(primitive, replaced, params)[0])

    def _rearranged(
        self, primitive: Primitive, operands: Any, values: Any, params: Params, blindly: bool
    ) -> NDArray:
        """It only picks among its elements, so it can work on their places, or on their ranks."""
        pool = _pool(values)
        labels = np.arange(len(pool))
        if not blindly:
            numbers = np.array([not self.m.isnan(x) for x in pool], bool)
            ranked, labels[numbers] = np.unique(pool[numbers], return_inverse=True)
            labels[~numbers], pool = len(ranked), np.append(ranked, [self.m.nan])
        found = self._on_doubles(primitive, operands, params, labels + 1.0)
        if not is_inexact(found):
            return found
        return np.asarray(np.append([self.m.zero], pool)[found.astype(int)], object)

    def _combined(
        self, primitive: Primitive, operands: Any, values: Any, params: Params, type: ArrayType
    ) -> NDArray:
        """It adds or multiplies some elements into each result. A run for each shows where."""
        multiplies = params.get("combine") == "multiply"
        params = params | {"combine": "add"} if multiplies else params
        pool, total = _pool(values), np.full(type.shape, self.m.mpf(multiplies), object)
        for i, x in enumerate(pool):
            reached = self._on_doubles(primitive, operands, params, np.eye(1, len(pool), i)[0]) != 0
            total[reached] = total[reached] * x if multiplies else total[reached] + x
        return total


def _pool(values: Sequence[NDArray]) -> NDArray:
    return np.concatenate([x.ravel() for x in values if x.dtype == object])
