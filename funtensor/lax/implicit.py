"""Solutions of equations, differentiated through the equation and not through the solver."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.errors import located
from funtensor.core.masks import chosen, merged, rejected
from funtensor.core.staging import stage
from funtensor.transforms.boundary import FlatFunction, conformed, flatten_arrays, leaves_like
from funtensor.transforms.custom import custom_jvp
from funtensor.transforms.derivatives import jvp, linearize, stop_gradient, vjp

__all__ = ["custom_linear_solve", "custom_root"]

Function = Callable[..., Any]


def _like(value: Any, model: Any, what: str) -> Any:
    arrays, structure = flatten_arrays(model, what)
    pairs = zip(leaves_like(value, structure, what), arrays)
    return structure.unflatten(conformed(x, like.type, what) for x, like in pairs)


def _opened(function: Function, example: Any, name: str) -> tuple[Function, list[Array]]:
    """`function(x)` as `opened(held, x)`, and the inexact arrays `held` that it closed over."""
    arrays, structure = flatten_arrays((example,), f"the unknown of {name}")
    flat = FlatFunction(function, structure)
    program, captured = stage(flat, [x.type for x in arrays], name)
    moving = [x.type.kind in dtypes.INEXACT for x in captured]
    fixed = rejected(captured, moving)

    def opened(held: list[Array], x: Any) -> Any:
        unknowns = tree.leaves(_like(x, example, f"the argument of {name}'s function"))
        return flat.result.unflatten(program(*merged(moving, held, fixed), *unknowns))

    return opened, chosen(captured, moving)


def _solved(
    solve: Function, opened: Function, held: Any, start: Any, has_aux: bool
) -> tuple[Any, Any]:
    """The solution and the auxiliary result, as constants."""
    found = solve(functools.partial(opened, stop_gradient(held)), stop_gradient(start))
    x, aux = stop_gradient(found if has_aux else (found, None))
    return _like(x, start, "the solution"), aux


def custom_root(
    f: Function, initial_guess: Any, solve: Function, tangent_solve: Function, has_aux: bool = False
) -> Any:
    """`solve(f, initial_guess)`, a root of `f`, with derivatives in whatever `f` closes over.

    `tangent_solve(g, y)` gives the x for which the linear function `g(x)` is y. With `has_aux`,
    `solve` returns a pair, and so does this.

    >>> import funtensor as ft
    >>> def cube_root(a):
    ...     solve = lambda f, x: a ** (1 / 3)
    ...     return custom_root(lambda x: x**3 - a, 1.0, solve, lambda g, y: y / g(1.0))
    >>> float(12 * ft.grad(cube_root)(8.0))
    1.0
    """
    opened, held = _opened(f, initial_guess, "custom_root")
    root, aux = _solved(solve, opened, held, initial_guess, has_aux)
    tied = custom_jvp(lambda held, x: x)

    @tied.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        held, x = primals[0], tied(*primals)
        drift = jvp(lambda held: opened(held, x), [held], [tangents[0]])[1]
        slope = linearize(functools.partial(opened, held), x)[1]
        return x, tree.map(operator.neg, tangent_solve(slope, drift))

    return (tied(held, root), aux) if has_aux else tied(held, root)


def _linear_solve(
    opened: Function, held: Any, b: Any, solvers: tuple[Any, Any], has_aux: bool
) -> tuple[Any, Any]:
    solution, aux = _solved(solvers[0], opened, held, b, has_aux)
    tied = custom_jvp(lambda held, b, x: x)

    @tied.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        held, x = primals[0], tied(*primals)
        drift = jvp(lambda held: opened(held, x), [held], [tangents[0]])[1]
        rest = tree.map(operator.sub, tangents[1], drift)
        return x, _linear_solve(opened, held, rest, solvers, has_aux)[0]

    def transposed(held: Any, y: Any) -> Any:
        return vjp(functools.partial(opened, held), y)[1](y)[0]

    def backward(kept: Any, cotangent: Any) -> Any:
        held, x = kept
        y = _linear_solve(transposed, held, cotangent, solvers[::-1], has_aux)[0]
        (for_held,) = vjp(lambda held: opened(held, x), held)[1](tree.map(operator.neg, y))
        return for_held, y, None

    tied.defvjp(lambda held, b, x: (found := tied(held, b, x), (held, found)), backward)
    return tied(held, b, solution), aux


def custom_linear_solve(
    matvec: Function,
    b: Any,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """`solve(matvec, b)`, the x for which the linear `matvec(x)` is b. Derivatives solve again.

    Reverse mode needs `transpose_solve(vecmat, b)`, unless `matvec` is `symmetric`. With `has_aux`,
    the solvers return pairs, and so does this.
    """

    def missing(*_: Any) -> Any:
        raise located(TypeError, "custom_linear_solve needs transpose_solve for reverse mode")

    solvers = solve, transpose_solve or (solve if symmetric else missing)
    opened, held = _opened(matvec, b, "custom_linear_solve")
    x, aux = _linear_solve(opened, held, b, solvers, has_aux)
    return (x, aux) if has_aux else x
