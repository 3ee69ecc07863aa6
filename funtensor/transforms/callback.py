"""pure_callback: Python code on NumPy arrays, called from inside transformed and compiled code."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from funtensor import tree
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray
from funtensor.core.errors import located
from funtensor.core.masks import Mask
from funtensor.core.primitive import Primitive
from funtensor.core.types import ArrayType
from funtensor.primitives.rules import batch_size
from funtensor.primitives.shapes import all_mapped, reshaped
from funtensor.transforms.boundary import flatten_arrays, leaves_like, name_of, require_callable
from funtensor.transforms.guards import skipped_unless
from funtensor.transforms.scan_rules import one_at_a_time

_VMAP_METHODS = ("sequential", "expand_dims", "broadcast_all")


def _no_derivative(*duals: Any, **params: Any) -> NoReturn:
    raise located(TypeError, "pure_callback has no derivative: wrap it in custom_jvp or custom_vjp")


def _batch(operands: Sequence[Array], mapped: Mask, **params: Any) -> list[Array]:
    size = batch_size(operands, mapped)
    types = tuple(t.with_shape((size, *t.shape)) for t in params["types"])
    if params["vmap_method"] == "broadcast_all":
        return callback.bind(all_mapped(operands, mapped), params | {"types": types})
    if params["vmap_method"] == "expand_dims":
        padded = [x if mine else reshaped(x, (1, *x.shape)) for x, mine in zip(operands, mapped)]
        return callback.bind(padded, params | {"types": types})
    return one_at_a_time(lambda *xs: callback.bind(xs, params), operands, mapped)


def _guard(active: Array, *operands: Array, **params: Any) -> Any:
    if params["vmap_method"] in (None, "sequential"):
        return skipped_unless(active, callback, operands, params)
    return callback.bind(operands, params)


callback: Primitive = Primitive(
    "pure_callback",
    lambda *_, function, types, vmap_method: list(types),
    lambda *values, function, types, vmap_method: function(*values),
    jvp=_no_derivative,
    batch=_batch,
    multiple_results=True,
)
callback.guard, callback.on_host = _guard, True


def pure_callback(
    callback_fun: Callable[..., Any],
    result_shape_dtypes: Any,
    /,
    *args: Any,
    vmap_method: str | None = None,
    **kwargs: Any,
) -> Any:
    """`callback_fun(*args, **kwargs)` on read-only NumPy arrays, under jit and vmap too.

    It must be pure: it may be skipped if nothing uses its result, or called more than once.

    Args:
        result_shape_dtypes: A tree like the result, of anything with a `shape` and a `dtype`.
        vmap_method: "sequential" (the default) calls it for each example. "expand_dims" and
            "broadcast_all" call it once with a batch axis, of size 1 or full size on the
            arguments that are not mapped.

    >>> import numpy as np, funtensor as ft
    >>> ft.jit(lambda x: ft.pure_callback(np.sort, x, x))(np.array([2, 1])).tolist()
    [1, 2]
    """
    require_callable(callback_fun, "pure_callback")
    if vmap_method not in (None, *_VMAP_METHODS):
        raise located(ValueError, f"vmap_method is one of {_VMAP_METHODS}, not {vmap_method!r}")
    values, arguments = flatten_arrays((args, kwargs), "pure_callback's (args, kwargs)")
    examples, result = tree.flatten(result_shape_dtypes)

    def function(*arrays: NDArray) -> list[Any]:
        positional, keywords = arguments.unflatten(arrays)
        value = callback_fun(*positional, **keywords)
        return leaves_like(value, result, f"the result of {name_of(callback_fun)}")

    types = tuple(ArrayType(tuple(x.shape), x.dtype) for x in examples)
    params = {"function": function, "types": types, "vmap_method": vmap_method}
    return result.unflatten(callback.bind(values, params))
