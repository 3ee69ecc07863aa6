"""Running each operation where its operands are. Nothing here is used until a GPU is looked up."""

from collections.abc import Iterator, Sequence
from typing import Any

from funtensor.backends import compiled
from funtensor.backends.cuda.device import Gpu
from funtensor.core.array import Array
from funtensor.core.concrete import Committed, Concrete
from funtensor.core.devices import Place, common_place
from funtensor.core.ir import Equation, Program, cached_by_program
from funtensor.core.primitive import Params, Primitive
from funtensor.core.trace import EVALUATION, Tracer
from funtensor.primitives.control import HigherOrder, call
from funtensor.primitives.transfer import transfer


def moved(x: Array, place: Place) -> Array:
    """The values of an array, which is no tracer, at a place."""
    if isinstance(place.device, Gpu):
        return place.device.holding(x, place)
    return (Committed if place.committed else Concrete)(x._contents("device_put"), x.type)


def _transfers(equations: Sequence[Equation]) -> Iterator[Place | None]:
    for equation in equations:
        if equation.primitive is transfer:
            yield equation.params["to"]
        for program in equation.programs():
            yield from _destinations(program)


@cached_by_program
def _destinations(program: Program) -> set[Place | None]:
    """A program runs on one device, so a move inside it only says which."""
    return {place for place in _transfers(program.equations) if place and place.committed}


def _places(operands: Sequence[Array]) -> list[Place | None]:
    for x in operands:
        if isinstance(x, Tracer):
            raise x.leaked()
    return [x.place for x in operands]


def _on_host(operands: Sequence[Array], place: Place) -> list[Array]:
    return [x if isinstance(x, Concrete) else moved(x, place) for x in operands]


def _committed(results: Sequence[Array], place: Place) -> Sequence[Array]:
    return [moved(x, place) for x in results] if place.committed else results


def run(
    program: Program, backend: str, operands: Sequence[Array], donated: Sequence[int] = ()
) -> Sequence[Array]:
    """Compile a program for the device of its operands, and run it there."""
    place = common_place("a compiled function", [*_places(operands), *_destinations(program)])
    if isinstance(place.device, Gpu):
        return place.device.run(program, backend, operands, place)
    results = compiled(program, backend)(*_on_host(operands, place), donated=donated)
    return _committed(results, place)


def apply(primitive: Primitive, operands: Sequence[Array], params: Params) -> Any:
    """What evaluating a primitive means once there is more than one device."""
    places = _places(operands)
    if primitive is transfer:
        return operands[0] if params["to"] is None else moved(operands[0], params["to"])
    if primitive is call:
        return run(params["body"], params["backend"], operands)
    if isinstance(primitive, HigherOrder):
        places += _transfers([Equation(primitive, (), (), params, None)])
    place = common_place(primitive.name, places)
    if isinstance(place.device, Gpu):
        results = place.device.apply(primitive, operands, params, place)
    else:
        found = EVALUATION.on_host(primitive, _on_host(operands, place), params)
        results = _committed(found if primitive.multiple_results else [found], place)
    return results if primitive.multiple_results else results[0]
