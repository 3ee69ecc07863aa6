"""jit, and the two functions that only trace: make_ir and eval_shape."""

import functools
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

from funtensor.backends import BACKENDS, compiled
from funtensor.core.array import Array
from funtensor.core.cache import Cache
from funtensor.core.errors import Source, located, user_source, within
from funtensor.core.ir import Program
from funtensor.core.masks import merged
from funtensor.core.trace import EVALUATION, Tracer, current
from funtensor.transforms.arguments import Call, Names, Numbers, Selection, Traced
from funtensor.transforms.boundary import require_callable
from funtensor.transforms.call import apply_program
from funtensor.transforms.shortcut import MISS, Shortcut, make_shortcut
from funtensor.tree import Structure

P = ParamSpec("P")
R = TypeVar("R")

_SIGNATURES = 256  # traces kept for each function
_SHORTCUTS = 4  # recent signatures that get the quick way in
_HISTORY = 16  # recent traces that `debug.retraces` can explain

_disabled = ContextVar("jit_disabled", default=False)
jit_is_disabled = _disabled.get


@contextmanager
def disable_jit(disable: bool = True) -> Iterator[None]:
    """Inside the block, jitted functions and control flow run as plain Python, for debugging."""
    token = _disabled.set(disable)
    try:
        yield
    finally:
        _disabled.reset(token)


class Signature(NamedTuple):
    """What a function was traced for, and where."""

    structure: Structure  # of (args, kwargs)
    leaves: Sequence[Any]  # the type of each array, and the value of each static argument
    key: Hashable
    source: Source


def _anywhere(program: Program, backend: str, donated: Sequence[int]) -> Callable[..., Any]:
    """Like an executable's `attempt`, but on whichever device the operands are."""
    from funtensor.backends.placement import run

    types = program.input_types

    def attempt(*operands: Any) -> Sequence[Array] | None:
        fits = all(isinstance(x, Array) and x.type is t for x, t in zip(operands, types))
        return run(program, backend, operands, donated) if fits else None

    return attempt


class Jitted(Generic[P, R]):
    """A function that is traced and compiled for each signature that it is called with."""

    def __init__(
        self, fun: Callable[P, R], static: Selection, donated: Selection, backend: str
    ) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._static, self._donated, self._backend = fun, static, donated, backend
        self.history: deque[Signature] = deque(maxlen=_HISTORY)
        self.clear_cache()

    def clear_cache(self) -> None:
        """Forget every trace, so that the next call reads captured values afresh."""
        self._traces: Cache[Traced] = Cache(_SIGNATURES)
        self._shortcuts: tuple[Shortcut, ...] = ()

    def __repr__(self) -> str:
        return f"jit({self._fun!r})"

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        if jit_is_disabled():
            return self._fun(*args, **kwargs)
        if current.get() is EVALUATION:
            for shortcut in self._shortcuts:
                result = shortcut(args, kwargs)
                if result is not MISS:
                    return result
        result = self._call(args, kwargs)
        return result

    def _call(self, args: Any, kwargs: Any) -> Any:
        trace, call = current.get(), Call(self._fun, self._static, args, kwargs)
        arrays = call.arrays(borrow=trace is EVALUATION)
        key = call.key(arrays)
        traced = self._traces.get(key)
        if traced is None:
            traced = self._trace(call, arrays, key)
            if not any(isinstance(x, Tracer) for x in traced.captured):
                self._traces.put(key, traced)
        operands = [*traced.captured, *arrays]
        if trace.staged:
            results: Sequence[Array] = traced.program(*operands)
        elif trace is not EVALUATION:
            results = apply_program(traced.program, operands, self._backend)
        else:
            first = len(traced.captured)
            donated = [first + i for i in call.positions(self._donated)]
            if EVALUATION.routes:
                results = _anywhere(traced.program, self._backend, donated)(*operands)
            else:
                results = compiled(traced.program, self._backend)(*operands, donated=donated)
            self._add_shortcut(call, traced, donated)
        return traced.result.unflatten(results)

    def _trace(self, call: Call, arrays: Sequence[Array], key: Hashable) -> Traced:
        input_types = [x.type for x in arrays]
        leaves = merged(call.is_static, call.statics, input_types)
        self.history.append(Signature(call.structure, leaves, key, user_source()))
        with within(()):  # a trace outlives the named scope of the call that made it
            return call.trace(input_types, "jit")

    def _add_shortcut(self, call: Call, traced: Traced, donated: Sequence[int]) -> None:
        kinds = EVALUATION.routes, *map(type, call.leaves)
        shortcut = traced.shortcuts.get(kinds)
        if shortcut is None:
            if EVALUATION.routes:
                attempt = _anywhere(traced.program, self._backend, donated)
            else:
                attempt = compiled(traced.program, self._backend).donating(donated)
            shortcut = make_shortcut(
                call.structure, call.leaves, traced.captured, attempt, traced.result
            )
            traced.shortcuts = {kinds: shortcut}
        others = [other for other in self._shortcuts if other is not shortcut]
        self._shortcuts = (shortcut, *others[: _SHORTCUTS - 1])


@overload
def jit(
    fun: Callable[P, R],
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    backend: str | None = None,
) -> Jitted[P, R]: ...


@overload
def jit(
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    backend: str | None = None,
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...


def jit(
    fun: Any = MISS,
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    backend: str | None = None,
) -> Any:
    """Compile a function. It is traced once for each signature, at its first call.

    A signature is the tree structure, shapes and dtypes of the arguments, and the values of the
    static ones. Whatever else the function reads is fixed when it is traced.

    Args:
        static_argnums, static_argnames: Arguments that are hashable settings, not arrays.
        donate_argnums, donate_argnames: Arguments that the caller is finished with. Their
            memory is reused if nothing else holds it, and using them afterwards then raises.
        backend: "native" (the default) for machine code, or "numpy" for plain NumPy calls.

    >>> import funtensor as ft
    >>> float(ft.jit(lambda x, n: x**n, static_argnums=1)(2.0, 3))
    8.0
    """
    if backend not in (None, "cpu", *BACKENDS):
        raise located(ValueError, f"jit: the backend is one of {list(BACKENDS)}, not {backend!r}")

    def decorate(fun: Callable[P, R]) -> Jitted[P, R]:
        require_callable(fun, "jit")
        static = Selection(fun, static_argnums, static_argnames, "static")
        donated = Selection(fun, donate_argnums, donate_argnames, "donated")
        if static.numbers & donated.numbers or static.names & donated.names:
            raise located(ValueError, "jit: an argument cannot be both static and donated")
        return Jitted(fun, static, donated, backend if backend in BACKENDS else "native")

    return decorate if fun is MISS else decorate(fun)


def call_of(fun: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
    """A call that is to be traced, which knows the static arguments of a jitted function."""
    if isinstance(fun, types.MethodType) and type(fun.__func__) is Jitted:
        return call_of(fun.__func__, (fun.__self__, *args), kwargs)
    if isinstance(fun, Jitted):
        return Call(fun._fun, fun._static, args, kwargs)
    return Call(fun, Selection(fun, None, None, "static"), args, kwargs)


def make_ir(
    fun: Callable[..., Any], static_argnums: Numbers = None, static_argnames: Names = None
) -> Callable[..., Program]:
    """A function that returns the program of `fun`. Captured arrays are its first inputs.

    >>> import funtensor as ft
    >>> ft.make_ir(lambda x: x * x + 1)(ft.ShapeDtypeStruct((3,), "float32"))
    program(a: float32[3]):
      b: float32[3] = multiply(a, a)
      c: float32[3] = add(b, 1.0)
      return c
    """
    static = Selection(fun, static_argnums, static_argnames, "static")
    return lambda *args, **kw: Call(fun, static, args, kw).trace_abstractly("make_ir").program


def eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The shapes and dtypes of the results, as a tree of `ShapeDtypeStruct`, at no cost in work.

    An argument may itself be a `ShapeDtypeStruct`.
    """
    call = Call(fun, Selection(fun, None, None, "static"), args, kwargs)
    traced = call.trace_abstractly("eval_shape")
    return traced.result.unflatten(traced.program.output_types)
