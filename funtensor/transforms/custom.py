"""custom_jvp and custom_vjp: a function together with derivative rules of the user's own."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.errors import located
from funtensor.core.masks import chosen, cut, merged, present, rejected
from funtensor.core.staging import stage
from funtensor.core.trace import EVALUATION, Tracer, current, under
from funtensor.core.types import ArrayType
from funtensor.primitives.control import custom
from funtensor.primitives.rules import Tangent
from funtensor.primitives.shapes import or_zeros
from funtensor.transforms import custom_rules  # noqa: F401  (gives `custom` its rules)
from funtensor.transforms.adjoint import tangents_by_pullback
from funtensor.transforms.boundary import (
    FlatFunction,
    conformed,
    flatten_arrays,
    leaves_like,
    name_of,
    require_callable,
)
from funtensor.transforms.closures import Substitution, closed_over
from funtensor.transforms.forward import Forward
from funtensor.transforms.programs import unused
from funtensor.tree import Structure

R = TypeVar("R")
Function = Callable[..., Any]


class CustomFunction(Generic[R]):
    """A function with a custom JVP, a custom VJP, or both.

    With both, forward mode uses the first and reverse mode the second. With one, the other mode
    is derived from it by transposition.
    """

    def __init__(self, fun: Callable[..., R], nondiff_argnums: Sequence[int] = ()) -> None:
        require_callable(fun, "a custom derivative")
        if isinstance(nondiff_argnums, int) or min(nondiff_argnums, default=0) < 0:
            raise located(
                ValueError, f"nondiff_argnums is a tuple of positions from 0, not {nondiff_argnums}"
            )
        functools.update_wrapper(self, fun, updated=())
        self.fun, self.nondiff_argnums = fun, tuple(sorted(nondiff_argnums))
        self.jvp: Function | None = None
        self.vjp: tuple[Function, Function] | None = None
        self._inner = fun if isinstance(fun, CustomFunction) else None
        if self._inner is not None and self._inner.nondiff_argnums != self.nondiff_argnums:
            self._inner = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def defjvp(self, jvp: Function) -> Function:
        """`jvp(*nondiff, primals, tangents)` returns the result and its tangent."""
        self.jvp = jvp
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """For each argument, `(tangent, result, *primals) ->` its part of the result's tangent."""
        if self.nondiff_argnums:
            raise located(TypeError, "defjvps cannot be used with nondiff_argnums; use defjvp")

        def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            result = self(*primals)
            pairs = zip(jvps, tangents, strict=True)
            parts = [rule(tangent, result, *primals) for rule, tangent in pairs if rule is not None]
            return result, tree.map(lambda x, *xs: sum(xs, x), *parts) if parts else None

        self.jvp = jvp

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` returns the result and residuals. `bwd(*nondiff, residuals, cotangent)`
        returns a tuple with a cotangent, or None, for each differentiable argument."""
        self.vjp = fwd, bwd

    def rules(self) -> tuple[Function | None, tuple[Function, Function] | None]:
        jvp, vjp = self._inner.rules() if self._inner else (None, None)
        return self.jvp or jvp, self.vjp or vjp

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        trace = current.get()
        if trace is EVALUATION:
            return self.fun(*args, **kwargs)
        bound = inspect.signature(self.fun).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise located(
                TypeError, f"{name_of(self)} has custom rules, so no keyword-only arguments"
            )
        call = _Call(self, bound.args)
        if not any(isinstance(x, Tracer) for x in call.values):
            return self.fun(*bound.args)
        results: Sequence[Array]
        held = closed_over(self.fun, self.rules(), call.nondiff)
        # Where only its arguments are differentiated it is not traced, so it may branch in Python.
        if isinstance(trace, Forward) and _moves(trace, call.values) and not _moves(trace, held):
            with under(trace.parent):
                results = trace.join(*call.derivative(*trace.separate(call.values)))
        else:
            results = call.staged(held)
        assert call.result is not None
        value: R = call.result.unflatten(results)
        return value


def _moves(trace: Forward, values: Sequence[Array]) -> bool:
    return any(present(trace.separate(values)[1]))


class _Call:
    """One call of a custom function, with its rules as functions of flat arrays."""

    def __init__(self, function: CustomFunction[Any], args: Sequence[Any]) -> None:
        self.function, self.name = function, name_of(function)
        self.is_nondiff = [i in function.nondiff_argnums for i in range(len(args))]
        self.nondiff = chosen(args, self.is_nondiff)
        differentiable = tuple(rejected(args, self.is_nondiff))
        self.values, self.arguments = flatten_arrays(differentiable, f"{self.name}'s arguments")
        self.result: Structure | None = None
        self.result_types: Sequence[ArrayType] = ()
        self.captured: Sequence[Array] = ()
        self.needed = 0  # how many of those the function itself uses; the rest are for its rules

    def full_arguments(self, differentiable: Sequence[Any]) -> list[Any]:
        return merged(self.is_nondiff, self.nondiff, differentiable)

    def staged(self, held: Sequence[Array]) -> list[Array]:
        def plain(*args: Any) -> Any:
            return self.function.fun(*self.full_arguments(args))

        plain.__name__ = self.name
        flat = FlatFunction(plain, self.arguments)
        body, used = stage(flat, [x.type for x in self.values], self.name)
        extra = [x for x in held if not any(x is y for y in used)]
        self.captured, self.needed = used + extra, len(used)
        first, rest = cut(body.inputs, len(used))
        body = body.rewired([*first, *unused([x.type for x in extra]), *rest])
        self.result, self.result_types = flat.result, body.output_types
        return custom.bind([*self.captured, *self.values], {"body": body, "rule": self.derivative})

    def substituted(self, rule: Function, captured: Sequence[Array], *args: Any) -> Any:
        """Rules run long after the call, when what they closed over may be other tracers."""
        if not captured:
            return rule(*args)
        with Substitution(self.captured, captured) as trace:
            return tree.map(trace.replaced, rule(*args))

    def checked_pair(self, pair: Any, rule: str, second: str) -> tuple[list[Array], Any]:
        what = f"the result from {self.name}'s {rule} rule"
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise located(
                TypeError,
                f"{self.name}'s {rule} rule must return (result, {second}), "
                f"not {tree.structure(pair)}",
            )
        if self.result is None:
            results, self.result = flatten_arrays(pair[0], what)
            self.result_types = [x.type for x in results]
        found = zip(leaves_like(pair[0], self.result, what), self.result_types, self.result.paths())
        return [conformed(x, type, what + path) for x, type, path in found], pair[1]

    def derivative(
        self, primals: Sequence[Array], tangents: Sequence[Tangent]
    ) -> tuple[list[Array], list[Tangent]]:
        jvp, vjp = self.function.rules()
        count = len(self.captured)
        if any(present(tangents[: self.needed])):
            raise located(
                TypeError,
                f"{self.name} has custom rules, which say nothing of a differentiated value that "
                "it closes over or takes in nondiff_argnums. Make that an ordinary argument.",
            )
        tangents = [*[None] * count, *tangents[count:]]
        if vjp is None:
            if jvp is None:
                raise located(
                    TypeError, f"{self.name} has no rule yet: call defjvp or defvjp on it"
                )
            return self.forward(jvp, primals, tangents)

        captured, values = cut(primals, count)
        args = self.full_arguments(self.arguments.unflatten(values))
        results, residuals = self.checked_pair(
            self.substituted(vjp[0], captured, *args), "fwd", "residuals"
        )
        leaves, structure = tree.flatten(residuals)
        is_array = [isinstance(leaf, Array) for leaf in leaves]
        others, primal_count = rejected(leaves, is_array), len(primals) if jvp else count

        def pullback(kept: Sequence[Array], cotangents: Sequence[Array]) -> list[Tangent]:
            assert self.result is not None
            saved = structure.unflatten(merged(is_array, kept[primal_count:], others))
            found = self.substituted(
                vjp[1], kept[:count], *self.nondiff, saved, self.result.unflatten(cotangents)
            )
            return [
                *[None] * count,
                *self.checked(found, self.arguments, self.argument_types, "cotangent", "bwd"),
            ]

        def pushforward(kept: Sequence[Array], tangents: Sequence[Tangent]) -> list[Tangent]:
            assert jvp is not None
            return self.forward(jvp, kept[:primal_count], tangents)[1]

        kept = [*primals[:primal_count], *chosen(leaves, is_array)]
        if not any(present(tangents)):
            return results, [None] * len(results)
        return results, tangents_by_pullback(pullback, kept, tangents, results, jvp and pushforward)

    @property
    def argument_types(self) -> list[ArrayType]:
        return [x.type for x in self.values]

    def forward(
        self, jvp: Function, primals: Sequence[Array], tangents: Sequence[Tangent]
    ) -> tuple[list[Array], list[Tangent]]:
        captured, values = cut(primals, len(self.captured))
        full = map(or_zeros, tangents[len(captured) :], self.argument_types)
        args = *self.nondiff, self.arguments.unflatten(values), self.arguments.unflatten(full)
        results, found = self.checked_pair(self.substituted(jvp, captured, *args), "jvp", "tangent")
        assert self.result is not None
        return results, self.checked(found, self.result, self.result_types, "tangent", "jvp")

    def checked(
        self, found: Any, structure: Structure, types: Sequence[ArrayType], kind: str, rule: str
    ) -> list[Tangent]:
        """The derivatives that a rule returned, flat. None stands for zeros in any subtree."""
        what = f"the {kind} from {self.name}'s {rule} rule"
        template = structure.unflatten(types)
        found = tuple(found) if rule == "bwd" and isinstance(found, list) else found
        leaves, prefix = tree.flatten(found, is_leaf=lambda x: x is None)
        with contextlib.suppress(ValueError):  # a mismatch is reported just below
            parts = prefix.flatten_up_to(template)
            found = prefix.unflatten(
                tree.map(lambda _: None, part) if x is None else x for x, part in zip(leaves, parts)
            )
        return [
            None
            if x is None or type.kind not in dtypes.INEXACT
            else conformed(x, type, what + path)
            for x, type, path in zip(leaves_like(found, structure, what), types, structure.paths())
        ]


def custom_jvp(fun: Callable[..., R], nondiff_argnums: Sequence[int] = ()) -> CustomFunction[R]:
    """Give a function a JVP rule of your own, with `defjvp`. Reverse mode transposes it.

    >>> import funtensor as ft, funtensor.numpy as fnp
    >>> rounded = ft.custom_jvp(lambda x: fnp.round(x))
    >>> _ = rounded.defjvp(lambda primals, tangents: (rounded(*primals), tangents[0]))
    >>> float(ft.grad(lambda x: 3 * rounded(x))(0.4))
    3.0
    """
    return CustomFunction(fun, nondiff_argnums)


def custom_vjp(fun: Callable[..., R], nondiff_argnums: Sequence[int] = ()) -> CustomFunction[R]:
    """Give a function a VJP rule of your own, with `defvjp`.

    >>> import funtensor as ft, funtensor.numpy as fnp
    >>> clipped = ft.custom_vjp(lambda x: x)
    >>> clipped.defvjp(lambda x: (x, None), lambda _, g: (fnp.clip(g, -1, 1),))
    >>> float(ft.grad(lambda x: 5 * clipped(x))(2.0))
    1.0
    """
    return CustomFunction(fun, nondiff_argnums)


def custom_gradient(fun: Callable[..., tuple[R, Function]]) -> CustomFunction[R]:
    """`custom_vjp` of a function that returns its result and the function of its cotangent.

    The backward pass calls `fun` again for that function, which may close over anything in it.

    >>> import funtensor as ft
    >>> doubled = ft.custom_gradient(lambda x: (x * x, lambda g: 4 * x * g))
    >>> float(ft.jit(ft.grad(doubled))(3.0))
    12.0
    """
    require_callable(fun, "custom_gradient")
    function = CustomFunction(functools.wraps(fun)(lambda *args, **kwargs: fun(*args, **kwargs)[0]))

    def backward(args: Sequence[Any], cotangent: Any) -> Any:
        found = fun(*args)[1](cotangent)
        bare = len(args) == 1 and tree.structure(found) == tree.structure(args[0])
        return (found,) if bare else found

    function.defvjp(lambda *args: (function(*args), args), backward)
    return function
