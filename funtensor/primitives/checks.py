"""The check: an effect that raises an exception when a condition on the data fails."""

from typing import Any

import numpy as np

from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.errors import located
from funtensor.core.primitive import Builtin
from funtensor.core.types import ArrayType
from funtensor.primitives.rules import common_dtype, require
from funtensor.primitives.shapes import all_mapped


def _check_type(ok: ArrayType, *payload: ArrayType, **params: Any) -> list[ArrayType]:
    common_dtype("check", "b", [ok])
    fits = all(p.shape[: ok.ndim] == ok.shape for p in payload)
    require(fits, "check", "each payload must start with the axes of the condition", ok, *payload)
    return []


def _check(ok: NDArray, *payload: NDArray, error: type[Exception], message: str) -> list[Any]:
    if not ok.all():
        first = np.unravel_index(np.argmin(ok), ok.shape)
        raise located(error, message.format(*[values[first] for values in payload]))
    return []


# check(ok, *payload, error, message): at the first False in `ok`, raise `error` with the message
# formatted by the payloads' entries at that position.
check: Builtin = Builtin(
    "check",
    _check_type,
    _check,
    jvp=lambda primals, tangents, **params: (check.bind(primals, params), []),
    batch=lambda operands, mapped, **params: check.bind(all_mapped(operands, mapped), params),
    multiple_results=True,
    effectful=True,
)


def ensure(ok: Array, error: type[Exception], message: str, *payload: Array) -> None:
    """Raise `error(message.format(*payload))` unless all of `ok` is true, under any transform."""
    check.bind([ok, *payload], {"error": error, "message": message})
