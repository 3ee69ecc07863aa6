"""The checks that users call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from funtensor import tree
from funtensor.core.array import Array
from funtensor.core.errors import located
from funtensor.core.trace import current
from funtensor.testing.accuracy import Accuracy, measure
from funtensor.testing.functions import Function
from funtensor.testing.laws import LAWS, Values, laws_for
from funtensor.testing.search import is_drawn, search
from funtensor.transforms.boundary import name_of, require_callable
from funtensor.transforms.jit import Jitted

P = ParamSpec("P")
R = TypeVar("R")

EXAMPLES = 10


def _require_count(name: str, what: str, value: Any, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise located(ValueError, f"{name}: {what} must be an integer from {least}, not {value!r}")


def check_grads(f: Function, args: Sequence[Any], order: int = 2) -> None:
    """Assert that the derivatives of `f(*args)` are right up to `order`, in both modes.

    Arguments and results are trees of arrays, and every float among them takes part. There is no
    tolerance to choose. At a kink, any derivative between the one-sided ones passes.

    >>> import funtensor.numpy as fnp
    >>> check_grads(lambda x: fnp.maximum(x, 0) + 100, [fnp.asarray([0, 1], "float32")])
    """
    if not isinstance(args, tuple | list):
        raise located(TypeError, f"check_grads: args is a tuple or list, not {type(args).__name__}")
    _require_count("check_grads", "order", order, 1)
    laws = laws_for(order, at_kinks=not is_drawn(args))
    chosen = {name: laws[name] for name in ("derivatives", "adjoint")}
    search(
        "check_grads",
        f,
        args,
        chosen,
        EXAMPLES,
        0,
        lambda f, _: f"check_grads({f}, args, {order=})",
    )


def check_laws(
    f: Function,
    *inputs: Any,
    laws: Sequence[str] | str = LAWS,
    order: int = 2,
    examples: int = EXAMPLES,
    seed: int = 0,
) -> None:
    """Assert that `f` works under every transform.

    Args:
        inputs: For each argument, a strategy, an example array, or a tree of those. A strategy
            from a signature with commas stands for several arguments.
        laws: Some of "derivatives" (they equal finite differences), "adjoint" (the JVP is linear,
            and reverse mode agrees with it), "finite" (a finite value has a finite gradient),
            "vmap" (it equals a loop, on each axis) and "jit" (each backend equals eager).
        order: The highest derivative to check; with 0, nothing is differentiated.
        examples, seed: How many arguments are drawn, and which.

    >>> import funtensor.numpy as fnp
    >>> from funtensor.testing import arrays
    >>> check_laws(lambda x, w: fnp.tanh(x @ w), arrays("b n, n m"), examples=2)
    """
    names = [laws] if isinstance(laws, str) else list(laws)
    if not names or not set(names) <= set(LAWS):
        raise located(ValueError, f"check_laws: the laws are some of {LAWS}, not {laws!r}")
    _require_count("check_laws", "order", order, 0 if {"vmap", "jit"} & set(names) else 1)
    _require_count("check_laws", "examples", examples, 1)
    every = laws_for(order, at_kinks=not is_drawn(inputs))

    def repeat(label: str, law: str) -> str:
        return f"check_laws({label}, *args, laws={law!r}, {order=})"

    chosen = {name: every[name] for name in names}
    search("check_laws", f, inputs, chosen, examples, seed, repeat)


def check_accuracy(
    f: Function, *inputs: Any, ulps: float = 16, examples: int = EXAMPLES, seed: int = 0
) -> Accuracy:
    """Assert that no element of `f` is off by more than `ulps * (1 + condition number)` ulps.

    The true value is that of the same program in high precision. Inputs are as for `check_laws`.
    Returns the error and the condition number of the element that came nearest to failing.

    >>> import funtensor.numpy as fnp
    >>> check_accuracy(fnp.log1p, 1e-10).ulps < 1
    True
    """
    _require_count("check_accuracy", "examples", examples, 1)
    if not ulps > 0:
        raise located(ValueError, f"check_accuracy: ulps must be positive, not {ulps!r}")
    found = []

    def accuracy(function: Function, values: Values) -> None:
        found.append(measure(function, values, ulps))

    def repeat(label: str, _: str) -> str:
        return f"check_accuracy({label}, *args, {ulps=})"

    search("check_accuracy", f, inputs, {"accuracy": accuracy}, examples, seed, repeat)
    return max(found, key=lambda x: x.excess)


def assert_max_traces(f: Callable[P, R], n: int = 1) -> Callable[P, R]:
    """`f`, raising AssertionError when it is traced more than `n` times. Put it inside `jit`.

    >>> import funtensor as ft
    >>> step = ft.jit(assert_max_traces(lambda x: x + 1))
    >>> _ = step(1.0), step(2.0)
    >>> step(3)
    Traceback (most recent call last):
    AssertionError: <lambda> was traced 2 times, and the limit is 1. Its arguments were:
      (~float64[],)
      (~int64[],)
    """
    require_callable(f, "assert_max_traces")
    _require_count("assert_max_traces", "n", n, 0)
    if isinstance(f, Jitted):
        raise located(
            TypeError, "assert_max_traces: it goes inside jit, as in jit(assert_max_traces(f))"
        )
    signatures: list[str] = []

    @functools.wraps(f)
    def counted(*args: P.args, **kwargs: P.kwargs) -> R:
        if current.get().staged:
            given = (args, kwargs) if kwargs else args
            signatures.append(
                repr(tree.map(lambda x: x.type if isinstance(x, Array) else x, given))
            )
            if len(signatures) > n:
                raise AssertionError(
                    f"{name_of(f)} was traced {len(signatures)} times, and the limit is {n}. "
                    "Its arguments were:\n  " + "\n  ".join(signatures)
                )
        return f(*args, **kwargs)

    return counted
