"""Discrete Fourier transforms. float32 and halves give complex64.

`n`, or `s` for several axes, is the size of the signal: the input is cut or padded with zeros to
fit. `norm` says which direction divides by that size: "backward" (the default), "forward", or
"ortho" for its square root in both.
"""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike, Axes
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import (
    dtype_or,
    inexact,
    integer,
    integers,
    many_axes,
    one_of,
    operand,
)
from funtensor.numpy.creation import arange
from funtensor.numpy.elementwise import conjugate
from funtensor.numpy.joining import roll
from funtensor.primitives.elementwise import converted
from funtensor.primitives.fourier import OPPOSITE, fourier
from funtensor.primitives.slicing import embed, sliced, whole

__all__ = ["fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn"]
__all__ += ["ifftshift", "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn"]

Sizes: TypeAlias = Sequence[int] | None
Norm: TypeAlias = str | None


def _resized(x: Array, axis: int, size: int) -> Array:
    if size <= x.shape[axis]:
        return sliced(x, axis, range(size))
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return embed(x, shape=shape, windows=(whole(x.shape),))


def _norm(name: str, norm: Norm) -> str:
    one_of(name, "norm", norm, (None, *OPPOSITE))
    return norm or "backward"


def _transform(
    name: str, a: ArrayLike, s: Any, axes: Any, norm: Norm, inverse: bool, real: bool
) -> Array:
    x, norm = inexact(name, a), _norm(name, norm)
    if real and not inverse and x.type.kind == "c":
        raise located(TypeError, f"{name} takes real numbers, not {x.type}")
    asked = None if s is None else integers(name, "a size", s)
    axes = many_axes(name, range(-len(asked), 0) if axes is None and asked else axes, x.ndim)
    sizes = [x.shape[axis] for axis in axes]
    if asked is None and real and inverse and axes:
        sizes[-1] = 2 * (sizes[-1] - 1)
    elif asked is not None:
        if len(asked) != len(axes):
            raise located(ShapeError, f"{name}: sizes {asked} do not match axes {axes}")
        sizes = [own if n == -1 and name[-1] != "t" else n for n, own in zip(asked, sizes)]
    if min(sizes, default=1 - real) < 1:
        raise located(ShapeError, f"{name}: cannot transform {sizes} points, of shape {x.shape}")
    spectrum = dtypes.complex_of(x.dtype)
    x = converted(x, dtypes.real_of(spectrum) if real and not inverse else spectrum)
    for axis, size in zip(axes, sizes):
        x = _resized(x, axis, size // 2 + 1 if real and inverse and axis == axes[-1] else size)
    if not axes:
        return x
    return fourier(x, axes=axes, inverse=inverse, norm=norm, real_size=sizes[-1] if real else None)


class _Along(Protocol):
    def __call__(
        self, a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None
    ) -> Array: ...


class _Over(Protocol):
    def __call__(
        self, a: ArrayLike, s: Sizes = None, axes: Sizes = ..., norm: Norm = None
    ) -> Array: ...


def _one(name: str, what: str, value: Any) -> tuple[int] | None:
    return None if value is None else (integer(name, what, value),)


def _family(name: str, inverse: bool, real: bool, doc: str) -> tuple[_Along, _Over, _Over]:
    """One transform along an axis, over two, and over any."""

    def along(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
        return _transform(name, a, _one(name, "n", n), [axis], norm, inverse, real)

    def two(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None) -> Array:
        return _transform(name + "2", a, s, axes, norm, inverse, real)

    def many(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: Norm = None) -> Array:
        return _transform(name + "n", a, s, axes, norm, inverse, real)

    for function, suffix, text in [
        (along, "", doc),
        (two, "2", f"`{name}n`, by default over the last two axes."),
        (
            many,
            "n",
            f"`{name}` along the last of `axes`, and `{name.replace('r', '')}` along the rest.",
        ),
    ]:
        function.__name__ = function.__qualname__ = name + suffix
        function.__doc__ = text
    return along, two, many


fft, fft2, fftn = _family("fft", False, False, "The spectrum [..., n] of a signal [..., n].")
ifft, ifft2, ifftn = _family("ifft", True, False, "The signal [..., n] with a spectrum [..., n].")
rfft, rfft2, rfftn = _family(
    "rfft", False, True, "The first n // 2 + 1 terms of the spectrum of a real signal [..., n]."
)
irfft, irfft2, irfftn = _family(
    "irfft", True, True, "The real signal [..., n] whose `rfft` is [..., m]. n defaults to 2m - 2."
)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The real spectrum [..., n] of a Hermitian signal, given its first n // 2 + 1 terms."""
    norm = OPPOSITE[_norm("hfft", norm)]
    return _transform("hfft", conjugate(a), _one("hfft", "n", n), [axis], norm, True, True)


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    """The inverse of `hfft`."""
    norm = OPPOSITE[_norm("ihfft", norm)]
    return _transform("ihfft", a, _one("ihfft", "n", n), [axis], norm, False, True).conj()


def _frequencies(name: str, n: int, d: ArrayLike, dtype: Any, device: Any, real: bool) -> Array:
    n, dtype, spacing = integer(name, "n", n), dtype_or(dtype, float), operand(name, d)
    if n < 1 or spacing.ndim or dtypes.KIND[dtype] not in dtypes.INEXACT:
        wanted = "a positive n, one spacing and a floating dtype"
        raise located(ValueError, f"{name} takes {wanted}, not {n}, {spacing.type} and {dtype}")
    k = arange(n // 2 + 1) if real else (arange(n) + n // 2) % n - n // 2
    length = n * inexact(name, spacing).astype(dtypes.float64)
    return (k.astype(dtypes.float64) / length).astype(dtype, device=device)


def fftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each term of `fft`, for n samples at a spacing of d.

    >>> print(fftfreq(4, 0.5))
    [ 0.   0.5 -1.  -0.5]
    """
    return _frequencies("fftfreq", n, d, dtype, device, real=False)


def rfftfreq(n: int, d: ArrayLike = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """The frequency of each term of `rfft`, for n samples at a spacing of d."""
    return _frequencies("rfftfreq", n, d, dtype, device, real=True)


def _shifted(name: str, a: ArrayLike, axes: Axes, direction: int) -> Array:
    x = operand(name, a)
    every = many_axes(name, axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in every], every) if every else x


def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """Move the term of zero frequency to the middle of some axes, or of all."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1)
