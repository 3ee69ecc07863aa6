"""Keys: opaque values from which random numbers and further keys are derived."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NoReturn, TypeAlias

import numpy as np

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike, Opaque
from funtensor.core.concrete import Concrete, as_array, wrap
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.numpy.arguments import ShapeLike, as_shape
from funtensor.primitives.elementwise import converted
from funtensor.primitives.logic import bitcast
from funtensor.primitives.shapes import iota, reshaped
from funtensor.primitives.slicing import concatenate
from funtensor.primitives.threefry import threefry

_UINT32 = np.dtype(np.uint32)


class Key(Opaque):
    """One key, or an array of them. It can be indexed, reshaped, joined, selected and compared.

    A Key is a tree with one leaf of its own shape, so transforms map over keys as over arrays.
    """

    __slots__ = ("_state",)
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, state: Array) -> None:
        self._state = state

    def __repr__(self) -> str:
        known = isinstance(self._state, Concrete) and self._state.dtype == dtypes.uint64
        if not known:
            return f"Key({self._state!r})"
        words = np.asarray(self._state)
        return f"Key({np.array2string(words, prefix='Key(', formatter={'int': '{:016x}'.format})})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise located(TypeError, "a key is not an array of numbers; random.key_data gives its bits")

    @property
    def shape(self) -> Shape:
        return self._state.shape

    @property
    def ndim(self) -> int:
        return self._state.ndim

    @property
    def size(self) -> int:
        return self._state.size

    def __len__(self) -> int:
        if not self.ndim:
            raise located(TypeError, "this is a single key; random.split makes several of it")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Key]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Key:
        return Key(self._state[index])

    def reshape(self, *shape: Any) -> Key:
        return Key(self._state.reshape(*shape))

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        return self._state == other._state if isinstance(other, Key) else NotImplemented

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        return self._state != other._state if isinstance(other, Key) else NotImplemented


tree.register_pytree_node(Key, lambda k: ((k._state,), None), lambda _, leaves: Key(leaves[0]))

KeyLike: TypeAlias = Key | Array | np.ndarray[Any, Any]


def _word(name: str, value: ArrayLike) -> Array:
    """One integer as 64 bits. A narrower one fills the low 32 only, even if it is negative."""
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise located(OverflowError, f"{name}: {value} does not fit in 64 bits")
        return wrap(np.array(value % 2**64, np.uint64))  # a literal would be compiled in
    x = as_array(value, f"the integer given to {name}")
    if x.type.kind not in dtypes.INTEGERS or x.ndim:
        raise located(TypeError, f"{name} takes one integer, not {x.type}. For several, use vmap.")
    return converted(x if x.itemsize == 8 else converted(x, _UINT32), dtypes.uint64)


def key(seed: ArrayLike) -> Key:
    """The key of an integer seed of up to 64 bits.

    >>> key_data(key(42)).tolist()
    [0, 42]
    """
    return Key(_word("key", seed))


def _states(name: str, keys: KeyLike) -> Array:
    if isinstance(keys, Key):
        return as_array(keys._state, f"the state of the key given to {name}")
    if not isinstance(keys, Array | np.ndarray) or (keys.dtype, keys.shape[-1:]) != (_UINT32, (2,)):
        found = getattr(keys, "type", type(keys).__name__)
        raise located(
            TypeError, f"{name} takes a key or uint32[2], not {found}. Make one with random.key."
        )
    words = converted(as_array(keys), dtypes.uint64)
    return words[..., 0] << 32 | words[..., 1]


def state_of(name: str, key: KeyLike) -> Array:
    """The 64 bits of the single key that the function `name` was given."""
    state = _states(name, key)
    if state.ndim:
        raise located(
            ShapeError, f"{name} takes one key, not keys of shape {state.shape}. Map it with vmap."
        )
    return state


def key_data(keys: KeyLike) -> Array:
    """The bits of keys, as uint32 of shape `(*keys.shape, 2)`."""
    state = _states("key_data", keys)
    column = reshaped(state, (*state.shape, 1))
    return converted(concatenate(column >> 32, column, axis=state.ndim), _UINT32)


def wrap_key_data(key_bits_array: KeyLike) -> Key:
    """The keys whose `key_data` this is."""
    return Key(_states("wrap_key_data", key_bits_array))


def words(state: Array, shape: Shape) -> Array:
    """Random uint64: the hash, under one key, of each element's row-major position."""
    if not shape:
        return word(state, 0)
    counters = bitcast(iota(size=math.prod(shape)), dtype=dtypes.uint64)
    return threefry(state, reshaped(counters, shape))


def word(state: Array, position: int) -> Array:
    """One of the `words` of each key."""
    return threefry(state, as_array(np.uint64(position)))


def split(key: KeyLike, num: ShapeLike = 2) -> Key:
    """New, independent keys: `num` of them, or an array of that shape.

    >>> first, second = split(key(0))
    >>> key_data(first).tolist()
    [1797259609, 2579123966]
    """
    return Key(words(state_of("split", key), as_shape("split", num)))


def fold_in(key: KeyLike, data: ArrayLike) -> Key:
    """A new key for each value of the integer `data`. It equals `split(key, n)[data]`."""
    return Key(threefry(state_of("fold_in", key), _word("fold_in", data)))
