"""jit, and the two functions that only trace: make_ir and eval_shape."""

import functools
import inspect
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from funtensor import tree
from funtensor.backends import BACKENDS, compiled
from funtensor.core.array import Array
from funtensor.core.cache import Cache
from funtensor.core.concrete import Concrete, as_array
from funtensor.core.dtypes import get_default_float
from funtensor.core.errors import located
from funtensor.core.ir import Program, exact_key
from funtensor.core.staging import stage
from funtensor.core.trace import EVALUATION, current
from funtensor.core.types import ArrayType
from funtensor.transforms.boundary import (
    FlatFunction,
    chosen,
    merged,
    name_of,
    require_callable,
)
from funtensor.transforms.call import apply_program
from funtensor.transforms.shortcut import MISS, Shortcut, Static, make_shortcut
from funtensor.tree import Structure

P = ParamSpec("P")
R = TypeVar("R")
Numbers = int | Iterable[int] | None
Names = str | Iterable[str] | None

_SIGNATURES = 256  # traces kept for each function
_SHORTCUTS = 4  # recent signatures that get the quick way in


class _Selection:
    """Some of a function's arguments, recognised whether they come by position or by name."""

    def __init__(self, fun: Callable[..., Any], numbers: Numbers, names: Names, what: str) -> None:
        self.numbers = set([numbers] if isinstance(numbers, int) else numbers or ())
        self.names = set([names] if isinstance(names, str) else names or ())
        if not (self.numbers or self.names):
            return
        try:
            parameters = list(inspect.signature(fun).parameters.values())
        except ValueError:  # a builtin that has no signature
            return
        kinds = {p.kind for p in parameters}
        positional = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        unknown: set[Any] = set()
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            unknown |= self.names - {p.name for p in parameters}
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown |= self.numbers - set(range(-len(positional), len(positional)))
        if unknown:
            raise located(
                ValueError, f"jit: {name_of(fun)} has no {what} argument {unknown.pop()!r}"
            )
        pairs = [(i, n) for i, n in enumerate(positional) if i in self.numbers or n in self.names]
        self.numbers.update(i for i, _ in pairs)
        self.names.update(name for _, name in pairs)

    def __bool__(self) -> bool:
        return bool(self.numbers or self.names)

    def marked(self, args: Sequence[Any], kwargs: dict[str, Any], mark: Any) -> tuple[Any, Any]:
        """(args, kwargs) with `mark` applied to the selected ones."""
        selected = {i + len(args) if i < 0 else i for i in self.numbers}
        return (
            tuple([mark(x) if i in selected else x for i, x in enumerate(args)]),
            {name: mark(x) if name in self.names else x for name, x in kwargs.items()},
        )


class _Call:
    """The arguments of one call, taken apart."""

    def __init__(self, fun: Any, static: _Selection, args: Any, kwargs: Any) -> None:
        self.fun = fun
        self.leaves, self.structure = tree.flatten(static.marked(args, kwargs, Static))
        self.is_static = [isinstance(leaf, Static) for leaf in self.leaves]
        self.statics = [leaf.value for leaf in chosen(self.leaves, self.is_static)]

    def name(self, leaf: int) -> str:
        path = self.structure.paths()[leaf]
        return f"{name_of(self.fun)}'s {'args' if path.startswith('[0]') else 'kwargs'}{path[3:]}"

    def arrays(self, borrow: bool, allow_types: bool = False) -> list[Any]:
        found = []
        for i, leaf in enumerate(self.leaves):
            if isinstance(leaf, Array) or (allow_types and isinstance(leaf, ArrayType)):
                found.append(leaf)
            elif isinstance(leaf, np.ndarray | np.generic | int | float | complex):
                found.append(as_array(leaf, "an argument", borrow))
            elif not self.is_static[i]:
                raise located(
                    TypeError,
                    f"{self.name(i)} is a {type(leaf).__name__}, not an array or a number. "
                    "If it is a setting, name it in static_argnums or static_argnames.",
                )
        return found

    def key(self, arrays: Sequence[Array]) -> Hashable:
        for i, leaf in enumerate(self.leaves):
            if self.is_static[i] and not _is_hashable(leaf.value):
                raise located(
                    TypeError,
                    f"{self.name(i)} is static, so it must be hashable, but it is a "
                    f"{type(leaf.value).__name__}. Use a tuple, or do not make it static.",
                )
        if not _is_hashable(self.structure):
            raise located(
                TypeError, f"the static fields of a tree must be hashable: {self.structure}"
            )
        settings = exact_key((self.structure.root, *self.statics)), get_default_float()
        return settings, tuple(self.is_static), *[x.type for x in arrays]

    def trace(self, input_types: Sequence[ArrayType], name: str) -> "_Traced":
        def positional(*arrays: Array) -> Any:
            args, kwargs = self.structure.unflatten(merged(self.is_static, self.statics, arrays))
            return self.fun(*args, **kwargs)

        positional.__name__ = name_of(self.fun)
        flat = FlatFunction(positional, tree.structure(tuple(input_types)))
        program, captured = stage(flat, input_types, f"{name} of {name_of(self.fun)}")
        # Arrays of our own, so that donating the user's does not take them away.
        held = [Concrete(x._value, x.type) if isinstance(x, Concrete) else x for x in captured]
        return _Traced(program, held, flat.result)

    def trace_abstractly(self, name: str) -> "_Traced":
        values = self.arrays(borrow=True, allow_types=True)
        return self.trace([x if isinstance(x, ArrayType) else x.type for x in values], name)


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


@dataclass
class _Traced:
    program: Program
    captured: list[Array]
    result: Structure
    shortcuts: dict[tuple[type, ...], Shortcut] = field(default_factory=dict)


class Jitted(Generic[P, R]):
    """A function that is traced and compiled for each signature that it is called with."""

    def __init__(
        self, fun: Callable[P, R], static: _Selection, donated: _Selection, backend: str
    ) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._static, self._donated, self._backend = fun, static, donated, backend
        self.clear_cache()

    def clear_cache(self) -> None:
        """Forget every trace, so that the next call reads captured values afresh."""
        self._traces: Cache[_Traced] = Cache(_SIGNATURES)
        self._shortcuts: tuple[Shortcut, ...] = ()

    def __repr__(self) -> str:
        return f"jit({self._fun!r})"

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        if current.get() is EVALUATION:
            for shortcut in self._shortcuts:
                result = shortcut(args, kwargs)
                if result is not MISS:
                    return result
        result = self._call(args, kwargs)
        return result

    def _call(self, args: Any, kwargs: Any) -> Any:
        trace, call = current.get(), _Call(self._fun, self._static, args, kwargs)
        arrays = call.arrays(borrow=trace is EVALUATION)
        key = call.key(arrays)
        traced = self._traces.get(key)
        if traced is None:
            traced = call.trace([x.type for x in arrays], "jit")
            if all(isinstance(x, Concrete) for x in traced.captured):
                self._traces.put(key, traced)
        operands = [*traced.captured, *arrays]
        if trace.staged:
            results: Sequence[Array] = traced.program(*operands)
        elif trace is not EVALUATION:
            results = apply_program(traced.program, operands, self._backend)
        elif self._donated:
            given: list[Any] = []
            self._donated.marked(args, kwargs, lambda x: given.extend(tree.leaves(x)))
            results = compiled(traced.program, self._backend).donating(operands, given)
        else:
            results = compiled(traced.program, self._backend)(*operands)
            self._add_shortcut(call, traced)
        return traced.result.unflatten(results)

    def _add_shortcut(self, call: _Call, traced: _Traced) -> None:
        kinds = tuple(map(type, call.leaves))
        shortcut = traced.shortcuts.get(kinds)
        if shortcut is None:
            attempt = compiled(traced.program, self._backend).attempt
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
        static = _Selection(fun, static_argnums, static_argnames, "static")
        donated = _Selection(fun, donate_argnums, donate_argnames, "donated")
        if static.numbers & donated.numbers or static.names & donated.names:
            raise located(ValueError, "jit: an argument cannot be both static and donated")
        return Jitted(fun, static, donated, backend if backend in BACKENDS else "native")

    return decorate if fun is MISS else decorate(fun)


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
    static = _Selection(fun, static_argnums, static_argnames, "static")
    return lambda *args, **kw: _Call(fun, static, args, kw).trace_abstractly("make_ir").program


def eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The shapes and dtypes of the results, as a tree of `ShapeDtypeStruct`, at no cost in work.

    An argument may itself be a `ShapeDtypeStruct`.
    """
    call = _Call(fun, _Selection(fun, None, None, "static"), args, kwargs)
    traced = call.trace_abstractly("eval_shape")
    return traced.result.unflatten(traced.program.output_types)
