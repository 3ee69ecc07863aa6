"""What layers share: checking inputs and settings, and drawing the first parameters."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from funtensor import random
from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.errors import ShapeError, located
from funtensor.core.types import Shape
from funtensor.numpy.arguments import integer, integers, is_several, operand
from funtensor.numpy.conversion import asarray
from funtensor.primitives.checks import ensure
from funtensor.primitives.elementwise import converted
from funtensor.random.keys import KeyLike

PerAxis: TypeAlias = int | Sequence[int]
Widths: TypeAlias = int | Sequence[int | tuple[int, int]]


def shaped(name: str, x: ArrayLike, *wanted: int | str, what: str = "input") -> Array:
    """An operand whose last axes are `wanted`. A word there stands for any size."""
    x = operand(name, x)
    pairs = zip(wanted, x.shape[x.ndim - len(wanted) :])
    if x.ndim < len(wanted) or any(n != m and not isinstance(n, str) for n, m in pairs):
        shape = ", ".join(map(str, ["...", *wanted]))
        raise located(ShapeError, f"{name}: the {what} must have shape ({shape}), not {x.shape}")
    return x


def spatial(name: str, x: ArrayLike, rank: int, channels: int | str = "channels") -> Array:
    """An input [..., S1..Sk, C] with `rank` spatial axes."""
    return shaped(name, x, *["length"] * rank, channels)


def at_least(name: str, least: int, **sizes: int) -> None:
    for what, size in sizes.items():
        if integer(name, what, size) < least:
            raise located(ValueError, f"{name}: {what} must be at least {least}, not {size}")


def fraction(name: str, what: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise located(ValueError, f"{name}: {what} must be from 0 to 1, not {value}")
    return float(value)


def spatial_sizes(name: str, what: str, sizes: Sequence[int]) -> Shape:
    """A size for each spatial axis. One number would not say how many axes there are."""
    if not is_several(sizes):
        raise located(
            TypeError,
            f"{name}: {what} needs a size for each spatial axis, such as ({sizes},) for a signal "
            f"or ({sizes}, {sizes}) for an image",
        )
    return per_axis(name, what, sizes, len(sizes))


def per_axis(name: str, what: str, value: PerAxis, rank: int) -> Shape:
    found = integers(name, what, value if is_several(value) else [value] * rank)
    if len(found) != rank or any(n < 1 for n in found):
        raise located(ValueError, f"{name}: {what} must be 1 or {rank} positive numbers: {value}")
    return found


def widths(
    name: str, padding: Widths, rank: int, what: str = "padding"
) -> tuple[tuple[int, int], ...]:
    """A (low, high) for each axis, from one number, or a number or pair for each."""
    entries: Any = padding if is_several(padding) else [padding] * rank
    pairs = [integers(name, what, n if is_several(n) else (n, n)) for n in entries]
    if len(pairs) != rank or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        problem = f"a width or a (low, high) for each of {rank} axes, and none negative"
        raise located(ValueError, f"{name}: {what} must be {problem}, not {padding}")
    return tuple([(low, high) for low, high in pairs])


def whole_numbers(name: str, what: str, values: Any) -> Array:
    array = values if isinstance(values, Array) else asarray(values)
    if array.type.kind not in dtypes.INTEGERS:
        raise located(TypeError, f"{name}: {what} must be an integer, not {array.type}")
    return array


def below(name: str, what: str, values: Any, count: int, error: Any = IndexError) -> Array:
    """Integers from 0 up to `count`, as int64. Any other raises, under jit too."""
    given = whole_numbers(name, what, values)
    numbers = converted(given, dtypes.int64)
    problem = f"{name}: {what} is {{}}, which is not from 0 to {count - 1}"
    ensure((numbers >= 0) & (numbers < count), error, problem, given)
    return numbers


def is_training(name: str, training: bool | None) -> bool:
    if training is None:
        raise located(TypeError, f"{name} needs training=True or training=False")
    return bool(training)


def weight_and_bias(
    key: KeyLike, shape: Shape, fan_in: int, bias: bool, dtype: Any, outputs: int | None = None
) -> tuple[Array, Array | None]:
    """Both uniform within 1 / sqrt(fan_in), as in PyTorch."""
    (first, second), bound = random.split(key), fan_in**-0.5
    weight = random.uniform(first, shape, dtype, -bound, bound)
    size = shape[-1] if outputs is None else outputs
    return weight, random.uniform(second, (size,), dtype, -bound, bound) if bias else None


def plus(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias
