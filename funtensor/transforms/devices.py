"""Finding devices, and moving trees of arrays between them."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from funtensor import tree
from funtensor.core.array import Array
from funtensor.core.concrete import Committed, Concrete
from funtensor.core.devices import CPU, Device, Place, default_place
from funtensor.core.errors import located
from funtensor.core.trace import EVALUATION, current
from funtensor.primitives.transfer import sent
from funtensor.transforms.boundary import flatten_arrays

T = TypeVar("T")


def devices(backend: str | None = None) -> list[Device]:
    """The devices of one kind, "cpu" or "gpu"; or all that can be used, with the GPUs first.

    Asking for "gpu" raises RuntimeError, with the reason, if there is none. "emulated" gives two
    stand-ins that run the GPU's kernels on the CPU, slowly, for testing.

    >>> devices("cpu")
    [cpu]
    """
    found: list[Device] = []
    if backend is None:
        with contextlib.suppress(RuntimeError):
            found = devices("gpu")
        return [*found, CPU]
    if backend == "cpu":
        return [CPU]
    if backend in ("gpu", "cuda"):
        from funtensor.backends.cuda.nvidia import gpus

        found += gpus()
    elif backend == "emulated":
        from funtensor.backends.cuda.emulator import EMULATORS

        found += EMULATORS
    else:
        raise located(
            ValueError, f"a kind of device is 'cpu', 'gpu' or 'emulated', not {backend!r}"
        )
    from funtensor.backends import placement

    EVALUATION.route(placement.apply)
    return found


def as_device(name: str, device: Any) -> Device:
    """A device, or the first of a kind."""
    if isinstance(device, str):
        return devices(device)[0]
    if not isinstance(device, Device):
        raise located(TypeError, f"{name} takes one of funtensor.devices(), not {device!r}")
    return device


def on_device(name: str, x: Array, device: Any) -> Array:
    """A new array, committed to `device`; or if that is None, on the default device."""
    if device is None:
        place = default_place.get()
        return x if place is None or x.committed or current.get().staged else sent(x, place)
    place = Place(as_device(name, device), committed=True)
    if place.device is CPU and isinstance(x, Concrete) and not current.get().staged:
        return Committed(x._value, x.type)
    return sent(x, place)


def device_put(x: T, device: Device | str | None = None) -> T:
    """A tree of arrays on a device. What is computed from them is computed there, and stays there.

    It is differentiable. With no device, arrays that were never placed go to the default one.

    >>> import numpy as np
    >>> device_put({"w": np.ones(2)}, "cpu")["w"].device
    cpu
    """
    values, structure = flatten_arrays(x, "the argument of device_put")
    result: T = structure.unflatten([on_device("device_put", v, device) for v in values])
    return result


def device_get(x: Any) -> Any:
    """The same tree with read-only NumPy arrays in place of funtensor's."""
    return tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, Array) else leaf, x)


@contextlib.contextmanager
def default_device(device: Device | str | None) -> Iterator[None]:
    """Inside a `with` block, for this thread, compute on a device unless operands were placed."""
    place = None if device is None else Place(as_device("default_device", device), committed=False)
    token = default_place.set(place)
    try:
        yield
    finally:
        default_place.reset(token)


def block_until_ready(x: T) -> T:
    """Wait until a tree of arrays is computed, and return it. On a CPU it already is."""
    if EVALUATION.routes:
        for leaf in {x.device: x for x in tree.leaves(x) if isinstance(x, Array)}.values():
            leaf.block_until_ready()
    return x
