"""Neural networks: activations, layers, `initializers` and `losses`.

Layers take one example or any leading batch axes, and channels are last, which is the fast layout.
"""

# ruff: noqa: F403
import importlib as _importlib
from typing import TYPE_CHECKING

from funtensor.nn.activations import *
from funtensor.nn.probabilities import *

if TYPE_CHECKING:
    from funtensor.nn import initializers as initializers
    from funtensor.nn import losses as losses
    from funtensor.nn.layers import *
else:

    def __dir__():
        for part in ("initializers", "losses", "layers"):
            module = _importlib.import_module(f"{__name__}.{part}")
        globals().update({k: v for k, v in vars(module).items() if not k.startswith("_")})
        return list(globals())

    def __getattr__(name):
        if name not in __dir__():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]
