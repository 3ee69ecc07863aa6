"""Packing bits into bytes, and back."""

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import located
from funtensor.numpy.arguments import integer, one_of, operand_and_axis
from funtensor.numpy.creation import arange
from funtensor.numpy.padding import pad
from funtensor.primitives.shapes import moved

__all__ = ["packbits", "unpackbits"]


def _shifts(name: str, bitorder: str) -> Array:
    one_of(name, "bitorder", bitorder, ("big", "little"))
    return arange(8, dtype=dtypes.uint8)[:: -1 if bitorder == "big" else 1]


def _lengthened(x: Array, extra: int) -> Array:
    return pad(x, [(0, 0)] * (x.ndim - 1) + [(0, extra)])


def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Each eight elements along an axis as one uint8, with a bit for each that is not zero."""
    x, axis = operand_and_axis("packbits", a, axis)
    if x.type.kind not in dtypes.BITS:
        raise located(TypeError, f"packbits takes booleans or integers, not {x.type}")
    bits = _lengthened(moved(x != 0, axis, x.ndim - 1), -x.shape[axis] % 8)
    groups = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8).astype(dtypes.uint8)
    packed = (groups << _shifts("packbits", bitorder)).sum(-1, dtype=dtypes.uint8)
    return moved(packed, x.ndim - 1, axis)


def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """The inverse of `packbits`. It keeps `count` bits, or drops that many if it is negative."""
    x, axis = operand_and_axis("unpackbits", a, axis)
    if x.dtype != dtypes.uint8:
        raise located(TypeError, f"unpackbits takes uint8, not {x.type}")
    rows, total = moved(x, axis, x.ndim - 1), 8 * x.shape[axis]
    count = total if count is None else integer("unpackbits", "count", count)
    if count < -total:
        raise located(ValueError, f"unpackbits: cannot drop {-count} of {total} bits")
    bits = (rows[..., None] >> _shifts("unpackbits", bitorder)) & 1
    bits = _lengthened(bits.reshape(*rows.shape[:-1], total), max(count - total, 0))
    return moved(bits[..., :count], x.ndim - 1, axis)
