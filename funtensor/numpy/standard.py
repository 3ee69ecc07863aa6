"""What the Array API standard asks a namespace to say about itself."""

import sys
from types import ModuleType
from typing import Any

from funtensor.core.devices import UNPLACED, Device, default_place
from funtensor.core.dtypes import HALVES, KIND, DType, canonical
from funtensor.numpy.arguments import one_of
from funtensor.numpy.datatypes import isdtype
from funtensor.transforms.devices import devices

__all__ = ["__array_api_version__", "__array_namespace_info__"]

__array_api_version__ = "2025.12"
_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)


def namespace(api_version: str | None) -> ModuleType:
    one_of("__array_namespace__", "api_version", api_version, _VERSIONS)
    return sys.modules["funtensor.numpy"]


class Info:
    def capabilities(self) -> dict[str, Any]:
        # As for any library that traces: they work eagerly, but portable code must not need them.
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> Device:
        return (default_place.get() or UNPLACED).device

    def devices(self) -> tuple[Device, ...]:
        return tuple(devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        kinds = {"real floating": float, "complex floating": complex, "integral": int}
        return {kind: canonical(python) for kind, python in (kinds | {"indexing": int}).items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        standard = [dtype for dtype in KIND if dtype not in HALVES]
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:
    """The devices, dtypes and optional features that this namespace has."""
    return Info()
