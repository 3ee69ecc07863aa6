"""Why a jitted function was traced again."""

from collections.abc import Sequence
from typing import Any

from funtensor.core.errors import located
from funtensor.core.ir import exact_key
from funtensor.debug.text import shortened
from funtensor.transforms.arguments import leaf_names
from funtensor.transforms.jit import Jitted, Signature

_SHOWN = 4  # differences for each trace


def retraces(fun: Jitted[..., Any]) -> list[str]:
    """For each recent trace but the first, how it differs from the nearest before it, and where.

    >>> import funtensor as ft, funtensor.numpy as fnp
    >>> double = ft.jit(lambda x: 2 * x, backend="numpy")
    >>> _ = double(fnp.ones(2)), double(fnp.ones(2)), double(fnp.ones(3))
    >>> ft.debug.retraces(double)  # doctest: +ELLIPSIS
    ['x was float64[2] and is float64[3], at ...']
    """
    jitted = getattr(fun, "__func__", fun)
    if not isinstance(jitted, Jitted):
        raise located(TypeError, f"debug.retraces takes a jitted function, not {fun!r}")
    history, reasons = list(jitted.history), []
    for i, new in enumerate(history[1:], 1):
        found = min((_differences(jitted, old, new) for old in history[i - 1 :: -1]), key=len)
        more = [f"{len(found) - _SHOWN} more changed"] * (len(found) > _SHOWN)
        reason = "; ".join([*found[:_SHOWN], *more]) or (
            "the same trace was not kept: the function closes over a traced value, or its cache "
            "was cleared or full"
        )
        reasons.append(f"{reason}, at {new.source}")
    return reasons


def _differences(fun: Any, old: Signature, new: Signature) -> Sequence[str]:
    if old.key == new.key:
        return []
    before, after = (dict(zip(leaf_names(fun, x.structure), x.leaves)) for x in (old, new))
    found = [f"{name} is gone" for name in before if name not in after]
    for name, value in after.items():
        if name not in before:
            found.append(f"{name} is new")
        elif exact_key(before[name]) != exact_key(value):
            was, now = (shortened(repr(x), 80) for x in (before[name], value))
            found.append(f"{name} was {was} and is {now}")
    if not found and exact_key(old.structure.root) != exact_key(new.structure.root):
        found.append(f"the tree of arguments was {old.structure} and is {new.structure}")
    return found or ["the default float or the named axes changed"]
