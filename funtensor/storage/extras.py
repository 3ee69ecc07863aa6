"""Importing a library that only one of funtensor's extras installs."""

import importlib
from typing import Any


def extra(module: str, name: str) -> Any:
    """The module, or an error that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}: pip install 'funtensor[{name}]'") from None
