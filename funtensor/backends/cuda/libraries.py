"""What CuPy's own functions may do for us, in place of a generated kernel or for want of one.

Only calls that mean the same in NumPy and SciPy are made, so the same code runs without a GPU.
Device arrays carry bfloat16 as uint16.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from funtensor.backends.cuda import functions, linalg
from funtensor.backends.cuda.widths import carrier
from funtensor.core import dtypes
from funtensor.core.primitive import Builtin, Params, Primitive, Rule
from funtensor.core.types import ArrayType


class Libraries(NamedTuple):
    xp: Any  # cupy, or numpy
    fft: Any  # cupyx.scipy.fft, or scipy.fft
    linalg: Any  # cupyx.scipy.linalg, or scipy.linalg
    special: Any  # cupyx.scipy.special, or scipy.special
    # A context in which a failed factorisation raises LinAlgError, as CuPy's otherwise does not:
    raising: Any  # partial(cupyx.errstate, linalg="raise"), or contextlib.nullcontext


_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_BITS = _INTEGERS | {"bool"}
# CuPy compiles with -ftz=true, so its arithmetic, comparisons and casts lose float32 subnormals.
_EXACT = _BITS | {"float64"}
_MOVED = _EXACT | {"float16", "float32", "complex64", "complex128"}

# The dtypes of operands and results in which an implementation serves. What is left out, and why:
#   max, min, cumulative extremes: CuPy's ufuncs reduce and accumulate only sums and products
#   cumulative sums and products: nothing promises that CUB's scan repeats its rounding
#   argmax, argmin: among several NaN, CuPy need not find the first
#   maximum and minimum of floats: CuPy chooses otherwise between the two zeros
#   integer division, remainders, shifts, power: CuPy has C's edge cases, or a formula that rounds
#   gather, scatter, dynamic slices: CuPy wraps an index that is out of range, and orders no writes
#   scale, floats to integers, sorting: the implementation looks at values on the host
#   iota, embed, complex, windows, threefry: the implementation makes a NumPy array
#   elementary functions: their accuracy would be CUDA's, and not that of our approximations
#   complex products and quotients: CuPy's formulas treat infinities otherwise
#   bfloat16, in all but the first line: as uint16 it would be taken for an integer, or cast
_SHARED = {
    name: kinds
    for names, kinds in [
        ("reshape transpose slice concatenate update_slice attach", _MOVED | {"bfloat16"}),
        ("broadcast select bitcast stop_gradient imag convert", _MOVED),
        ("add subtract negative conj", _EXACT | {"complex128"}),
        ("multiply integer_power equal not_equal less less_equal sum prod", _EXACT),
        ("and or xor not maximum minimum", _BITS),
        ("divide sqrt abs floor ceil trunc rint copysign", {"float64"}),
        ("isfinite signbit", {"float64", "bool"}),
        ("contract", {"float32", "float64"}),
    ]
    for name in names.split()
}
_MOST_ELEMENTS = 2**31 - 1  # cuBLAS and CUB count in 32 bits
_MOST_AXES = 32  # a kernel's arguments hold every shape and stride, in 4 KB


def is_shared(primitive: Primitive, types: Sequence[ArrayType], params: Params) -> bool:
    """Whether the primitive's array implementation keeps the contract when given CuPy's arrays.

    If so, it does not wait for the device, and its result may be a view of an operand.
    """
    kinds = _SHARED.get(primitive.name)
    if kinds is None or not isinstance(primitive, Builtin):
        return False
    result: ArrayType = primitive.prepare(types, params)[0]
    for t in (*types, result):
        if t.dtype.name not in kinds or not 0 < t.size <= _MOST_ELEMENTS or t.ndim > _MOST_AXES:
            return False
    source = types[0].dtype
    if primitive.name == "convert" and source != result.dtype:
        return source.name in _BITS and result.dtype.name in _EXACT | {"float32"}
    if primitive.name == "contract" and source == dtypes.float32:
        # Inner and outer products go to CuPy's own kernels, and the rest to cuBLAS.
        left, kept = params["spec"].split(",")[0], params["spec"].split(">")[1]
        terms = math.prod(n for label, n in zip(left, types[0].shape) if label not in kept)
        return result.size > 1 and terms > 1
    return primitive.name not in ("sum", "prod") or bool(params["axes"])


def routine(
    libraries: Libraries, primitive: Primitive, types: Sequence[ArrayType], params: Params
) -> Rule | None:
    """A function of device arrays for a builtin that has no kernel, or None if there is none.

    It takes C-contiguous operands, which it leaves as they are, and returns a C-contiguous array
    of the result's type, or a list of them. It may wait for the device.
    """
    if not isinstance(primitive, Builtin):
        return None
    result_type, implementation = primitive.prepare(types, params)
    if primitive.name == "refuse":
        return implementation
    xp, results = libraries.xp, result_type if primitive.multiple_results else [result_type]
    compute: Rule | None
    if primitive.name in linalg.NAMES:
        compute = linalg.on_stacks(libraries, primitive.name, results, params)
    elif primitive.name == "fourier":
        compute = functools.partial(_fourier, libraries, **params)
    else:
        compute = functions.planned(libraries, primitive, types, params)
    if compute is None:
        return None
    is_empty = not any(t.size for t in results)

    def run(*operands: Any) -> Any:
        if is_empty:
            found = [xp.zeros(t.shape, carrier(t.dtype)) for t in results]
        else:
            with np.errstate(all="ignore"):
                found = compute(*operands)
        arrays = [
            xp.asarray(x, carrier(t.dtype), order="C").reshape(t.shape)
            for x, t in zip(found if isinstance(found, list) else [found], results, strict=True)
        ]
        return arrays if primitive.multiple_results else arrays[0]

    return run


def _fourier(
    libraries: Libraries,
    x: Any,
    axes: Sequence[int],
    inverse: bool,
    norm: str,
    real_size: int | None,
) -> Any:
    fft, last = libraries.fft, axes[-1]
    others = tuple(sorted(axes if real_size is None else axes[:-1]))
    if real_size is not None and not inverse:
        x = fft.rfft(x, axis=last, norm=norm)
    if others:
        x = (fft.ifftn if inverse else fft.fftn)(x, axes=others, norm=norm)
    if real_size is None or not inverse:
        return x
    # The terms that are their own mirror image must be real for cuFFT, where SciPy takes them so.
    x = x if others else x.copy()
    for term in {0, 0 if real_size % 2 else real_size // 2}:
        x.imag[(*[slice(None)] * last, term)] = 0
    return fft.irfft(x, n=real_size, axis=last, norm=norm)
