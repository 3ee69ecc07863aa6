"""The discrete Fourier transform, on `scipy.fft`.

`fourier(x, axes, inverse, norm, real_size)`. With `real_size`, the signal is real and has that
size along the last of `axes`, where its spectrum keeps only the first `real_size // 2 + 1` terms.
"""

import functools
from typing import Any

from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.ir import Var
from funtensor.core.primitive import Builtin, Rule
from funtensor.core.types import ArrayType
from funtensor.primitives.elementwise import converted
from funtensor.primitives.rules import Dims, linear, require, shifted
from funtensor.primitives.shapes import broadcast, iota

# For each norm, the one that scales the opposite direction alike.
OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _fourier_type(
    x: ArrayType, axes: Dims, inverse: bool, norm: str, real_size: int | None
) -> ArrayType:
    valid = 0 < len(axes) == len(set(axes) & set(range(x.ndim))) and all(x.shape[k] for k in axes)
    require(valid and norm in OPPOSITE, "fourier", f"bad axes {axes} or norm {norm!r}", x)
    shape, spectrum = list(x.shape), dtypes.complex_of(x.dtype)
    given = result = spectrum
    if real_size is not None:
        sides = (real_size, dtypes.real_of(spectrum)), (real_size // 2 + 1, spectrum)
        (size, given), (shape[axes[-1]], result) = sides[::-1] if inverse else sides
        fits = real_size > 0 and x.shape[axes[-1]] == size
        require(fits, "fourier", f"axis {axes[-1]} must have size {size}", x)
    require(x.dtype == given, "fourier", f"expected {given}", x)
    return ArrayType(tuple(shape), result)


def _fourier_plan(
    x: ArrayType, axes: Dims, inverse: bool, norm: str, real_size: int | None
) -> Rule:
    import scipy.fft

    name = "i" * inverse + "r" * (real_size is not None) + "fft"
    if len(axes) == 1:
        return functools.partial(getattr(scipy.fft, name), n=real_size, axis=axes[0], norm=norm)
    sizes = [*[x.shape[axis] for axis in axes[:-1]], real_size or x.shape[axes[-1]]]
    return functools.partial(getattr(scipy.fft, name + "n"), s=sizes, axes=axes, norm=norm)


def _fourier_transpose(cotangent: Array, x: Var, **params: Any) -> list[Array]:
    size, axis = params["real_size"], params["axes"][-1]
    if size is None:  # the matrix is symmetric
        return [fourier(cotangent, **params)]

    def weighted(spectrum: Array, weight: float) -> Array:
        """The conjugate, weighted in each term that also stands for its mirror image."""
        k = iota(size=size // 2 + 1)
        weights = 1 + (weight - 1) * converted((k > 0) & (2 * k < size), spectrum.dtype)
        return spectrum.conj() * broadcast(weights, shape=spectrum.shape, axes=(axis,))

    opposite = params | {"inverse": not params["inverse"], "norm": OPPOSITE[params["norm"]]}
    if params["inverse"]:
        return [weighted(fourier(cotangent, **opposite), 2)]
    return [fourier(weighted(cotangent, 0.5), **opposite)]


fourier: Builtin = linear(
    "fourier",
    _fourier_type,
    plan=_fourier_plan,
    transpose=_fourier_transpose,
    batch=lambda xs, _, axes, **params: fourier(xs[0], axes=shifted(axes), **params),
)
