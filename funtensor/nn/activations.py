"""Elementwise activations. Each keeps NaN, and computes halves in float32."""

import math

from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.numpy import elementwise as ew
from funtensor.numpy.arguments import inexact, narrowed, one_axis, operand, widened
from funtensor.numpy.elementwise import tanh, where
from funtensor.numpy.joining import split
from funtensor.primitives.elementary import logistic
from funtensor.primitives.special import ndtr

__all__ = ["celu", "elu", "gelu", "glu", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh"]
__all__ += ["hardshrink", "identity", "leaky_relu", "log_sigmoid", "mish", "prelu", "relu", "relu6"]
__all__ += ["selu", "sigmoid", "silu", "soft_sign", "softplus", "softshrink", "softsign"]
__all__ += ["squareplus", "swish", "tanh", "tanhshrink"]


def identity(x: ArrayLike) -> Array:
    """x."""
    return operand("identity", x)


def relu(x: ArrayLike) -> Array:
    """max(x, 0), with slope 0 at 0."""
    x = operand("relu", x)
    return where(x <= 0, 0, x)


def relu6(x: ArrayLike) -> Array:
    """min(max(x, 0), 6), with slope 0 at both corners."""
    x = operand("relu6", x)
    return where(x >= 6, 6, relu(x))


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """x where x >= 0, and negative_slope * x elsewhere."""
    x = operand("leaky_relu", x)
    return where(x >= 0, x, negative_slope * x)


def prelu(x: ArrayLike, slope: ArrayLike) -> Array:
    """x where x > 0, and slope * x elsewhere, for a learned slope that broadcasts against x."""
    x = operand("prelu", x)
    return where(x > 0, x, slope * x)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """x where x > 0, and alpha * (exp(x) - 1) elsewhere."""
    x = inexact("elu", x)
    return where(x > 0, x, alpha * ew.expm1(x))


def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """x where x > 0, and alpha * (exp(x / alpha) - 1) elsewhere."""
    x = inexact("celu", x)
    return where(x > 0, x, alpha * ew.expm1(x / alpha))


def selu(x: ArrayLike) -> Array:
    """`elu`, scaled so that it keeps a standard normal's mean and variance."""
    x = inexact("selu", x)
    return narrowed(1.0507009873554805 * elu(widened(x), 1.6732632423543772), x)


def sigmoid(x: ArrayLike) -> Array:
    """1 / (1 + exp(-x))."""
    return logistic(inexact("sigmoid", x))


def softplus(x: ArrayLike) -> Array:
    """log(1 + exp(x))."""
    return ew.logaddexp(inexact("softplus", x), 0)


def log_sigmoid(x: ArrayLike) -> Array:
    """log(sigmoid(x)), accurate in both tails."""
    return -softplus(-inexact("log_sigmoid", x))


def silu(x: ArrayLike) -> Array:
    """x * sigmoid(x)."""
    x = inexact("silu", x)
    wide = widened(x)
    return narrowed(wide * logistic(wide), x)


swish = silu


def mish(x: ArrayLike) -> Array:
    """x * tanh(softplus(x))."""
    x = inexact("mish", x)
    wide = widened(x)
    return narrowed(wide * tanh(softplus(wide)), x)


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """x times the normal distribution function, by default in its tanh approximation."""
    x = inexact("gelu", x)
    wide = widened(x)
    if not approximate:
        return narrowed(wide * ndtr(wide), x)
    # (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel for negative u.
    slope = 2 * math.sqrt(2 / math.pi)
    return narrowed(wide * logistic(wide * (slope + slope * 0.044715 * wide**2)), x)


def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of an axis times the sigmoid of its second half."""
    x = inexact("glu", x)
    if x.shape[one_axis("glu", axis, x.ndim)] % 2:
        raise located(ShapeError, f"glu: axis {axis} of shape {x.shape} must have an even size")
    value, gate = split(widened(x), 2, axis)
    return narrowed(value * logistic(gate), x)


def soft_sign(x: ArrayLike) -> Array:
    """x / (1 + |x|)."""
    x = inexact("soft_sign", x)
    wide = widened(x)
    # Far out, the quotient rule would subtract two nearly equal terms.
    far = ew.sign(wide) * (1 - 1 / (1 + abs(wide)))
    return narrowed(where(abs(wide) > 1, far, wide / (1 + abs(wide))), x)


softsign = soft_sign


def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """(x + sqrt(x**2 + b)) / 2."""
    x = inexact("squareplus", x)
    wide = widened(x)
    larger = ew.hypot(wide, ew.power(b, 0.5)) / 2 + abs(wide) / 2
    return narrowed(
        where(wide < 0, ew.divide(b, larger) / 4, larger), x
    )  # the two roots multiply to b / 4


def hard_tanh(x: ArrayLike) -> Array:
    """x limited to [-1, 1]."""
    x = inexact("hard_tanh", x)
    return where(x > 1, 1, where(x < -1, -1, x))


def hard_sigmoid(x: ArrayLike) -> Array:
    """relu6(x + 3) / 6."""
    x = inexact("hard_sigmoid", x)
    return narrowed(relu6(widened(x) + 3) / 6, x)


def hard_silu(x: ArrayLike) -> Array:
    """x * hard_sigmoid(x)."""
    x = inexact("hard_silu", x)
    wide = widened(x)
    return narrowed(wide * hard_sigmoid(wide), x)


hard_swish = hard_silu


def hardshrink(x: ArrayLike, threshold: ArrayLike = 0.5) -> Array:
    """0 where |x| <= threshold, and x elsewhere."""
    x = inexact("hardshrink", x)
    return where(abs(x) <= threshold, 0, x)


def softshrink(x: ArrayLike, threshold: ArrayLike = 0.5) -> Array:
    """x moved towards 0 by the threshold, and no further than 0."""
    x = inexact("softshrink", x)
    return where(abs(x) <= threshold, 0, x - ew.sign(x) * threshold)


def tanhshrink(x: ArrayLike) -> Array:
    """x - tanh(x)."""
    x = inexact("tanhshrink", x)
    wide = widened(x)
    # Near zero the difference cancels. Lambert's fraction is tanh(x) = x / (1 + tail).
    square, tail = wide**2, 0.0 * wide
    for odd in range(19, 1, -2):
        tail = square / (odd + tail)
    return narrowed(where(abs(wide) < 1, wide * tail / (1 + tail), wide - tanh(wide)), x)
