"""Moving an array to another device. Its cotangent goes back to where the array came from."""

from funtensor.core.array import Array
from funtensor.core.devices import Place
from funtensor.core.primitive import Builtin
from funtensor.primitives.rules import linear

# transfer(x, to, back). A place is None inside a program, where it is wherever that will run.
transfer: Builtin = linear(
    "transfer",
    lambda x, to, back: x,
    lambda x, to, back: x,  # with no GPU in use; `backends.placement` does the rest
    transpose=lambda ct, x, to, back: [transfer(ct, to=back, back=to)],
    batch=lambda xs, _, **params: transfer(*xs, **params),
)


def sent(x: Array, place: Place) -> Array:
    return x if x.place == place else transfer(x, to=place, back=x.place)


def beside(x: Array, place: Place | None) -> Array:
    """`x` with an array that is at `place`, if that one is committed and this is not."""
    return sent(x, place) if place and place.committed and not x.committed else x
