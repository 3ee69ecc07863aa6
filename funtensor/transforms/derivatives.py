"""jvp, vjp, linearize, grad and their kin: the functions that users call."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import as_array, literal
from funtensor.core.devices import Place
from funtensor.core.errors import located
from funtensor.core.ir import Program
from funtensor.core.masks import chosen, merged
from funtensor.core.trace import Tracer
from funtensor.core.types import ArrayType
from funtensor.primitives import elementwise
from funtensor.primitives.elementwise import converted
from funtensor.primitives.rules import Tangent
from funtensor.primitives.shapes import or_zeros
from funtensor.primitives.transfer import beside
from funtensor.transforms.boundary import (
    FlatFunction,
    conformed,
    flatten_arrays,
    leaves_like,
    name_of,
    require_callable,
)
from funtensor.transforms.forward import push_forward
from funtensor.transforms.tape import Tape, pull_back, transposed_function
from funtensor.tree import Structure

T = TypeVar("T")
Function = Callable[..., Any]
Argnums = int | Sequence[int]


class Linearization:
    """A flat function's results at a point, and its derivative there as a tape."""

    def __init__(self, function: FlatFunction, primals: Sequence[Array], name: str) -> None:
        self.types, self.places = [x.type for x in primals], [x.place for x in primals]
        self.inexact = [t.kind in dtypes.INEXACT for t in self.types]
        with Tape(name) as tape:
            tracers = [tape.fresh(t) for t in chosen(self.types, self.inexact)]
            seeds = merged(self.inexact, tracers)
            self.results, tangents = push_forward(function, primals, seeds, name)
        self.inputs = [x.variable for x in tracers]
        self.equations = tape.equations
        self.outputs = [tape.atom(x) for x in tangents]

    def keep(self) -> Self:
        """Hold the residuals by arrays of our own, so that donating the user's leaves them."""

        def own(atoms: Sequence[Any]) -> list[Any]:
            return [copy.copy(x) if isinstance(x, Array) else x for x in atoms]

        self.equations = [e._replace(inputs=own(e.inputs)) for e in self.equations]
        self.outputs = own(self.outputs)
        return self

    def forward(self, tangents: Sequence[Tangent]) -> list[Array]:
        given = map(or_zeros, chosen(tangents, self.inexact), chosen(self.types, self.inexact))
        outputs = [or_zeros(atom, x.type) for atom, x in zip(self.outputs, self.results)]
        return Program(self.inputs, self.equations, outputs)(*given)

    def backward(self, cotangents: Sequence[Tangent]) -> list[Tangent]:
        """A cotangent for each primal; None for those of integers and booleans."""
        found = pull_back(self.equations, self.inputs, self.outputs, cotangents)
        types, places = chosen(self.types, self.inexact), chosen(self.places, self.inexact)
        return merged(self.inexact, map(_settled, found, types, places))


def _settled(derivative: Tangent, type: ArrayType, place: Place | None = None) -> Array:
    if isinstance(derivative, Tracer) and not derivative.owner.alive:
        raise derivative.leaked()
    return beside(converted(or_zeros(derivative, type), type.dtype, type.weak), place)


def _derivatives_like(
    given: Any, structure: Structure, types: Sequence[ArrayType], what: str
) -> list[Tangent]:
    """The user's tangents or cotangents, flat. Integers and booleans have none."""
    leaves = leaves_like(given, structure, f"the {what}")
    return [
        None
        if leaf is None or t.kind not in dtypes.INEXACT
        else conformed(leaf, t, f"the {what}{path}")
        for leaf, t, path in zip(leaves, types, structure.paths())
    ]


def _tangents_like(given: Any, structure: Structure, primals: Sequence[Array]) -> list[Tangent]:
    for leaf, x in zip(leaves_like(given, structure, "the tangent"), primals):
        if leaf is not None and x.type.kind not in dtypes.INEXACT:
            raise located(
                TypeError,
                f"cannot differentiate with respect to {x.type}. Make it a float, "
                "or give None as its tangent.",
            )
    return _derivatives_like(given, structure, [x.type for x in primals], "tangent")


def _with_aux(function: FlatFunction, *results: Any) -> tuple[Any, ...]:
    return (*results, function.aux) if function.has_aux else results


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)` and its derivative in the direction `tangents`, in one forward pass.

    >>> import funtensor as ft
    >>> [float(x) for x in ft.jvp(lambda x: x**3, (2.0,), (1.0,))]
    [8.0, 12.0]
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise located(TypeError, "jvp takes primals and tangents as tuples, one entry an argument")
    values, structure = flatten_arrays(tuple(primals), "primals")
    flat = FlatFunction(fun, structure, has_aux)
    results, found = push_forward(flat, values, _tangents_like(tuple(tangents), structure, values))
    settled = [_settled(tangent, x.type, x.place) for tangent, x in zip(found, results)]
    return _with_aux(flat, flat.result.unflatten(results), flat.result.unflatten(settled))


def linearize(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a linear function from tangents of the primals to its tangent."""
    values, structure = flatten_arrays(primals, "primals")
    flat = FlatFunction(fun, structure, has_aux)
    linear = Linearization(flat, values, "linearize").keep()

    def push(*tangents: Any) -> Any:
        return flat.result.unflatten(linear.forward(_tangents_like(tangents, structure, values)))

    return _with_aux(flat, flat.result.unflatten(linear.results), push)


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from its cotangent to a tuple of the primals' cotangents.

    The cotangent of an integer or boolean primal is None.
    """
    values, structure = flatten_arrays(primals, "primals")
    flat = FlatFunction(fun, structure, has_aux)
    linear = Linearization(flat, values, "vjp").keep()

    def pull(cotangent: Any) -> Any:
        types = [x.type for x in linear.results]
        seeds = _derivatives_like(cotangent, flat.result, types, "cotangent")
        return structure.unflatten(linear.backward(seeds))

    return _with_aux(flat, flat.result.unflatten(linear.results), pull)


def linear_transpose(fun: Function, *primals: Any) -> Function:
    """The transpose of a linear function. Only the shapes and dtypes of `primals` are used."""
    leaves, structure = tree.flatten(primals)
    types = [x if isinstance(x, ArrayType) else as_array(x, borrow=True).type for x in leaves]
    flat = FlatFunction(fun, structure)
    result_types, transpose = transposed_function(flat, types)

    def transposed(cotangent: Any) -> Any:
        given = leaves_like(cotangent, flat.result, "the cotangent")
        seeds = [conformed(x, t, "the cotangent") for x, t in zip(given, result_types)]
        return structure.unflatten(map(_settled, transpose(seeds), types))

    return transposed


def restricted(
    fun: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any], has_aux: bool
) -> tuple[FlatFunction, list[Array]]:
    """`fun` as a flat function of the arguments `argnums` alone, and their values.

    The structure of its arguments is a 1-tuple, holding what the derivative is to look like.
    """
    numbers = list(argnums) if isinstance(argnums, Iterable) else [argnums]
    if not all(isinstance(i, int) for i in numbers):
        raise located(TypeError, f"argnums must be an int or a tuple of them, not {argnums!r}")
    if not all(-len(args) <= i < len(args) for i in numbers):
        raise located(
            TypeError,
            f"argnums is {argnums}, but {name_of(fun)} got {len(args)} positional arguments",
        )
    numbers = [i % len(args) for i in numbers]
    if len(set(numbers)) < len(numbers):
        raise located(ValueError, f"argnums names an argument twice: {argnums}")

    def partial(selected: Any) -> Any:
        full = list(args)
        for i, value in zip(numbers, [selected] if isinstance(argnums, int) else selected):
            full[i] = value
        return fun(*full, **kwargs)

    partial.__name__ = name_of(fun)
    selected = args[argnums] if isinstance(argnums, int) else tuple([args[i] for i in numbers])
    values, structure = flatten_arrays((selected,), "differentiated arguments")
    return FlatFunction(partial, structure, has_aux), values


def require_kind(
    values: Sequence[Array], structure: Structure, kinds: str, problem: str, advice: str
) -> None:
    for i, x in enumerate(values):
        if x.type.kind not in kinds:
            path = structure.paths()[i]
            place = f" (at {path})" if path else ""
            raise located(TypeError, f"{problem} {x.type}{place}. {advice}")


def require_differentiable(
    name: str, flat: FlatFunction, values: Sequence[Array], holomorphic: bool, allow_int: bool
) -> None:
    problem = f"{name} of {name_of(flat.function)} cannot differentiate with respect to"
    if holomorphic:
        require_kind(values, flat.arguments, "c", problem, "holomorphic=True needs complex input.")
    elif not allow_int:
        advice = "Make it a float (2.0, not 2), or leave it out of argnums."
        require_kind(values, flat.arguments, dtypes.INEXACT, problem, advice)


def require_seedable(
    name: str, flat: FlatFunction, results: Sequence[Array], holomorphic: bool
) -> None:
    wanted = "complex" if holomorphic else "real float"
    problem = f"{name} of {name_of(flat.function)} needs a {wanted} result, not"
    advice = "" if holomorphic else "For a complex one, pass holomorphic=True or use vjp."
    require_kind(results, flat.result, "c" if holomorphic else "f", problem, advice)


def value_and_grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the function returns `(value, gradient)`, or `((value, aux), gradient)`."""
    require_callable(fun, "grad")

    @functools.wraps(fun, updated=())
    def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        flat, values = restricted(fun, argnums, args, kwargs, has_aux)
        require_differentiable("grad", flat, values, holomorphic, allow_int)
        linear = Linearization(flat, values, "grad")
        if flat.result.root is not None or linear.results[0].ndim:
            found = flat.result.unflatten(x.type for x in linear.results)
            raise located(
                TypeError,
                f"grad needs a scalar, but {name_of(fun)} returned {found}. Sum or average it, "
                "use jacrev for a Jacobian, or pass has_aux=True to return other values too.",
            )
        require_seedable("grad", flat, linear.results, holomorphic)
        (value,) = linear.results
        seed = beside(literal(1, value.dtype, value.type.weak), value.place)
        cotangents = linear.backward([seed])
        return (value, flat.aux) if has_aux else value, flat.arguments.unflatten(cotangents)[0]

    return evaluate


def grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The gradient of a function that returns a scalar, by reverse mode.

    Args:
        argnums: The positional argument to differentiate, or a tuple of them. The gradient is
            a tree like that argument.
        has_aux: `fun` returns `(scalar, aux)`, and the new function `(gradient, aux)`.
        holomorphic: `fun` is complex and holomorphic.
        allow_int: Integer and boolean leaves are allowed, and get None.

    >>> import funtensor as ft
    >>> float(ft.grad(lambda x: x**3)(2.0))
    12.0
    """
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def stop_gradient(x: T) -> T:
    """The same tree of values, which every derivative treats as constant."""
    values, structure = flatten_arrays(x, "the argument of stop_gradient")
    result: T = structure.unflatten(map(elementwise.stop_gradient, values))
    return result
