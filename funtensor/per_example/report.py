"""Asking the compiler which large values it keeps as factors."""

from collections.abc import Callable
from typing import Any

from funtensor.transforms.jit import make_ir


def explain(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Any]:
    """What `jit(fun)` does with each large batch of products, such as a per-example gradient.

    Each entry has its `type`, the user's line as `source`, whether it is `factored` (never
    computed), and the `reason`; printed, it says all that in a line. Small values are not listed.
    """
    from funtensor.compiler.passes import choices

    return choices(make_ir(fun)(*args, **kwargs))
