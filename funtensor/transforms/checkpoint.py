"""checkpoint: the function that users call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from funtensor.primitives import control
from funtensor.transforms.arguments import Call, Selection
from funtensor.transforms.boundary import require_callable

P = ParamSpec("P")
R = TypeVar("R")


def checkpoint(fun: Callable[P, R], *, static_argnums: int | Sequence[int] = ()) -> Callable[P, R]:
    """Make reverse mode keep only the arguments of `fun`, and run it again for the rest.

    That trades one more forward pass for the memory of its intermediate values. `fun` is traced,
    as under jit. Its effects, such as checks, are not repeated.
    """
    require_callable(fun, "checkpoint")
    static = Selection(fun, static_argnums, None, "static")

    @functools.wraps(fun, updated=())
    def recomputed(*args: P.args, **kwargs: P.kwargs) -> Any:
        call = Call(fun, static, args, kwargs)
        arrays = call.arrays(borrow=False)
        traced = call.trace([x.type for x in arrays], "checkpoint")
        params = {"body": traced.program, "delayed": False}
        return traced.result.unflatten(control.checkpoint.bind([*traced.captured, *arrays], params))

    return recomputed
