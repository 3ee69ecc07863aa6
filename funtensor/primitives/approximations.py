"""Scalar rules of the elementary functions."""

from funtensor.core.scalar import Builder, Scalar


def _libm(name):
    return lambda b, *xs: b.libm(name, *xs)


for (
    _n
) in "cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot erf erfc".split():
    globals()[_n] = _libm(_n)
for _n in "sin cos tan tan2 sinh cosh tanh".split():
    globals()["arc" + _n] = _libm("a" + _n)
power = _libm("pow")


def sech_squared(b: Builder, x: Scalar) -> Scalar:
    s = 1 / b.libm("cosh", x)
    return s * s


def logistic(b: Builder, x: Scalar) -> Scalar:
    return 1 / (1 + b.libm("exp", -x))


def logaddexp(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    return b.select(x > y, x, y) + b.libm("log1p", b.libm("exp", -abs(x - y)))
