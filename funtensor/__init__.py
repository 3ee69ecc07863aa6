"""Immutable arrays with composable `grad`, `vmap` and `jit`."""

import importlib
from typing import TYPE_CHECKING, Any

from funtensor import lax, nn, numpy, ops, random, scipy, tree, tree_util
from funtensor.core.array import Array, ArrayLike
from funtensor.core.devices import Device
from funtensor.core.dtypes import default_float, get_default_float, set_default_float
from funtensor.core.errors import ConcretizationError, LeakedTracerError, ShapeError, named_scope
from funtensor.core.ir import Program, Var
from funtensor.core.primitive import Primitive
from funtensor.core.types import ArrayType
from funtensor.core.version import __version__ as __version__
from funtensor.transforms.callback import pure_callback
from funtensor.transforms.checkpoint import checkpoint
from funtensor.transforms.custom import custom_gradient, custom_jvp, custom_vjp
from funtensor.transforms.derivatives import (
    grad,
    jvp,
    linear_transpose,
    linearize,
    stop_gradient,
    value_and_grad,
    vjp,
)
from funtensor.transforms.devices import (
    block_until_ready,
    default_device,
    device_get,
    device_put,
    devices,
)
from funtensor.transforms.jacobians import hessian, jacfwd, jacrev
from funtensor.transforms.jit import disable_jit, eval_shape, jit, make_ir
from funtensor.transforms.vmap import vmap

if TYPE_CHECKING:
    from funtensor import (
        data,
        debug,
        distributed,
        export,
        flatten_util,
        image,
        optim,
        per_example,
        privacy,
        testing,
        typing,
    )
    from funtensor.debug import profile
    from funtensor.storage.checkpoints import load, save

__all__ = [
    "Array",
    "ArrayLike",
    "ArrayType",
    "ConcretizationError",
    "Device",
    "LeakedTracerError",
    "Primitive",
    "Program",
    "ShapeDtypeStruct",
    "ShapeError",
    "Var",
    "block_until_ready",
    "checkpoint",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "data",
    "debug",
    "default_device",
    "default_float",
    "device_get",
    "device_put",
    "devices",
    "disable_jit",
    "distributed",
    "eval_shape",
    "export",
    "flatten_util",
    "get_default_float",
    "grad",
    "hessian",
    "image",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "lax",
    "linear_transpose",
    "linearize",
    "load",
    "make_ir",
    "named_scope",
    "nn",
    "numpy",
    "ops",
    "optim",
    "per_example",
    "privacy",
    "profile",
    "pure_callback",
    "random",
    "remat",
    "save",
    "scipy",
    "set_default_float",
    "stop_gradient",
    "testing",
    "tree",
    "tree_util",
    "typing",
    "value_and_grad",
    "vjp",
    "vmap",
]

# Packages that are imported when first asked for.
_LAZY = {"data", "debug", "distributed", "export", "flatten_util", "image", "optim"}
_LAZY |= {"per_example", "privacy", "testing", "typing"}

ShapeDtypeStruct = ArrayType
jacobian = jacrev
remat = checkpoint


def _lazily(name: str) -> Any:
    if name in ("load", "save"):
        return getattr(importlib.import_module("funtensor.storage.checkpoints"), name)
    if name == "profile":
        return importlib.import_module("funtensor.debug").profile
    if name not in _LAZY:
        raise AttributeError(f"module 'funtensor' has no attribute {name!r}")
    return importlib.import_module(f"funtensor.{name}")


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name
    __getattr__ = _lazily
