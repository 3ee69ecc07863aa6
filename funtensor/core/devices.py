"""Devices, and the rule that says on which of them an operation runs."""

import importlib
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

from funtensor.core.errors import located


class Device:
    """Where arrays are kept and operations run. `funtensor.devices()` lists them."""

    def __init__(self, platform: str, id: int, device_kind: str) -> None:
        self.platform, self.id, self.device_kind = platform, id, device_kind

    def __repr__(self) -> str:
        return self.platform if self is CPU else f"{self.platform}:{self.id}"

    def __reduce__(self) -> tuple[Any, ...]:
        """Devices are told apart by identity, so a copy is the device itself."""
        return _listed, (self.platform, self.id)


def _listed(platform: str, id: int) -> Any:
    return importlib.import_module("funtensor").devices(platform)[id]


class Place(NamedTuple):
    """Where an array is. One that is not `committed` there follows the other operands."""

    device: Device
    committed: bool


CPU = Device("cpu", 0, "cpu")
UNPLACED = Place(CPU, committed=False)

default_place: ContextVar[Place | None] = ContextVar("default_place", default=None)


def common_place(name: str, places: Iterable[Place | None]) -> Place:
    """Where to run an operation whose operands are at these places, and to leave its results."""
    found = set(places)
    committed = [place for place in found if place and place.committed]
    if len(committed) > 1:
        listed = " and ".join(sorted(str(place.device) for place in committed))
        raise located(
            ValueError,
            f"{name} runs on one device, but has arrays that were placed on {listed}. "
            "Move them to one with funtensor.device_put, outside any compiled function or loop.",
        )
    if committed:
        return committed[0]
    elsewhere = [place for place in found if place and place.device is not CPU]
    return default_place.get() or min(elsewhere, key=str, default=UNPLACED)
