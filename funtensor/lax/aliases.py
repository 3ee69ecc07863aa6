"""The functions that mean in `lax` what they do in `funtensor.numpy`."""

import funtensor.numpy as fnp
from funtensor.numpy import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    broadcast_shapes,
    cbrt,
    ceil,
    conj,
    cos,
    cosh,
    exp,
    exp2,
    expm1,
    floor,
    full,
    full_like,
    imag,
    log,
    log1p,
    nextafter,
    pow,
    real,
    reciprocal,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    stack,
    tan,
    tanh,
    tile,
    transpose,
    unstack,
)

__all__ = ["abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and"]
__all__ += ["bitwise_not", "bitwise_or", "bitwise_xor", "broadcast_shapes", "cbrt", "ceil", "conj"]
__all__ += ["cos", "cosh", "eq", "exp", "exp2", "expm1", "floor", "full", "full_like", "ge", "gt"]
__all__ += ["imag", "is_finite", "le", "log", "log1p", "lt", "max", "min", "mul", "ne", "neg"]
__all__ += ["nextafter", "pow", "real", "reciprocal", "rem", "shift_left", "sign", "sin", "sinh"]
__all__ += ["sqrt", "square", "stack", "sub", "tan", "tanh", "tile", "transpose", "unstack"]

eq = fnp.equal
ne = fnp.not_equal
lt = fnp.less
le = fnp.less_equal
gt = fnp.greater
ge = fnp.greater_equal
max = fnp.maximum
min = fnp.minimum
mul = fnp.multiply
sub = fnp.subtract
neg = fnp.negative
rem = fnp.fmod
is_finite = fnp.isfinite
shift_left = fnp.left_shift
