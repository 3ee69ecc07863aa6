"""A primitive: one operation together with all of its rules."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import as_array
from funtensor.core.errors import located
from funtensor.core.trace import current
from funtensor.core.types import ArrayType

Params: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Any]

_PREPARED_LIMIT = 2048  # signatures remembered by each primitive


class Primitive:
    """An operation that every transform understands. Call it as `op(*arrays, **params)`.

    Parameters are static and hashable, and every rule receives them as keywords. With
    `multiple_results`, each result, tangent and cotangent below is a list. A derivative that
    is known to be zero is None, in what a rule is given and in what it returns.

    Args:
        name: What the IR and error messages call it.
        result_type: `(*types) -> ArrayType`. It raises if the operands do not fit.
        implementation: `(*numpy_arrays) -> numpy_array`. It must not write to its operands.
        jvp: `(primals, tangents) -> (result, tangent)`, linear in the tangents.
        vjp: `(cotangent, result, *operands) -> a cotangent for each operand`. Only needed in
            place of `jvp`, from which it is otherwise derived.
        transpose: For a linear operation, `(cotangent, *operands) -> a cotangent for each`. The
            operands that it is linear in come as `Var`s, which have a type and no value.
        batch: `(operands, mapped) -> result`. The operands marked in `mapped`, and the result,
            have examples along a new first axis. The default loops over the examples.
        scalar: For an elementwise operation, `(builder, *scalars) -> scalar`, which lets jit
            fuse it. Without this or `expand`, compiled code calls `implementation`.
        expand: `(*arrays) -> result` in terms of other primitives, for jit to compile.
        effectful: It is kept, in order, even if nothing uses its results.
    """

    cost = 8  # of its scalar rule, in rough cycles for one vector
    by_product_of: "Primitive | None" = None  # beside which, on one operand, it costs little
    spreads_nan = True  # its derivative may turn a zero cotangent into NaN
    on_host = False  # its purpose is to run on the CPU, so on a GPU its operands are fetched
    # For loops, branches and collectives; `primitives.control.HigherOrder` describes them.
    split: Rule | None = None
    guard: Rule | None = None

    def __init__(
        self,
        name: str,
        result_type: Rule,
        implementation: Rule,
        *,
        jvp: Rule | None = None,
        vjp: Rule | None = None,
        transpose: Rule | None = None,
        batch: Rule | None = None,
        scalar: Rule | None = None,
        expand: Rule | None = None,
        multiple_results: bool = False,
        effectful: bool = False,
    ) -> None:
        self.name = name
        self.result_type = result_type
        self.implementation = implementation
        self.jvp = jvp
        self.vjp = vjp
        self.transpose = transpose
        self.batch = batch
        self.scalar = scalar
        self.expand = expand
        self.multiple_results = multiple_results
        self.effectful = effectful
        self.prepared: dict[tuple[Any, ...], tuple[Any, Rule]] = {}

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: ArrayLike, **params: Any) -> Any:
        return current.get().apply(self, [as_array(x, self.name) for x in operands], params)

    def bind(self, operands: Sequence[Array], params: Params) -> list[Array]:
        """Apply the primitive, and give its results as a list however many there are."""
        result = current.get().apply(self, operands, params)
        return list(result) if self.multiple_results else [result]

    def prepare(self, types: Sequence[ArrayType], params: Params) -> tuple[Any, Rule]:
        """The result type and the array function for one signature, worked out once."""
        key = (*types, *params.items())
        try:
            found = self.prepared.get(key)
        except TypeError:
            raise located(
                TypeError, f"{self.name}: parameters must be hashable, but they are {params}"
            ) from None
        if found is None:
            result_type = self.result_type(*types, **params)
            found = result_type, self.specialise(types, result_type, params)
            if len(self.prepared) >= _PREPARED_LIMIT:
                self.prepared.clear()
            if self.can_remember(params):
                self.prepared[key] = found
        return found

    def can_remember(self, params: Params) -> bool:
        """Whether equal parameters always mean the same: 1, 1.0 and True do not, nor ±0.0."""
        return all(value is None or isinstance(value, str) for value in params.values())

    def specialise(self, types: Sequence[ArrayType], result_type: Any, params: Params) -> Rule:
        """The implementation for one signature, as a function of NumPy arrays alone."""

        def run(*values: Any) -> Any:
            views = [np.broadcast_to(value, np.shape(value)) for value in values]  # read-only
            result = self.implementation(*views, **params)
            # Copied, since an array must own its memory.
            if not self.multiple_results:
                return self.checked(np.array(result, order="C"), result_type)
            pairs = zip(result or (), result_type, strict=True)
            return [self.checked(np.array(value, order="C"), type) for value, type in pairs]

        return run

    def checked(self, array: Any, expected: ArrayType) -> Any:
        """A result of the implementation, whose type generated code will trust."""
        if array.shape != expected.shape or array.dtype != expected.dtype:
            raise located(
                TypeError,
                f"{self.name}: the implementation returned {array.dtype}{list(array.shape)}, "
                f"but the result type is {expected}",
            )
        return array


class Builtin(Primitive):
    """One of the library's own primitives: it takes Arrays only, and is trusted, for speed.

    With `plan`, a function `(*types, **params) -> (function of NumPy arrays)` stands in for
    `implementation`, so that work which depends only on the signature is done once.
    """

    spreads_nan = False

    def __init__(
        self,
        name: str,
        result_type: Rule,
        implementation: Rule | None = None,
        *,
        plan: Rule | None = None,
        **rules: Any,
    ) -> None:
        super().__init__(name, result_type, implementation, **rules)  # type: ignore[arg-type]
        self.plan = plan

    def __call__(self, *operands: Array, **params: Any) -> Array:  # type: ignore[override]
        return current.get().apply(self, operands, params)  # type: ignore[no-any-return]

    def can_remember(self, params: Params) -> bool:
        return True

    def specialise(self, types: Sequence[ArrayType], result_type: Any, params: Params) -> Rule:
        if self.plan is not None:
            run: Rule = self.plan(*types, **params)
            return run
        return functools.partial(self.implementation, **params) if params else self.implementation
