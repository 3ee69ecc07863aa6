"""Version 1 of the JSON that describes a saved tree. It names no class and no module.

A node is one of:

    null
    {"list": [node, ...]}                   or "tuple"
    {"dict": [[constant, node], ...]}       or "ordered"; any other container is a dict of its parts
    {"constant": constant}                  a Python number, string or bytes
    {"tensor": name, "dtype": name, "weak": bool, "key": bool, "crc32": int}

A constant is a JSON scalar, a list for a tuple, {"complex": [real, imag]} or {"bytes": hex}.
safetensors has no complex128, so that is a float64 tensor with a last axis of two.
"""

import enum
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from funtensor import tree
from funtensor.core import dtypes
from funtensor.core.array import Array
from funtensor.core.concrete import NDArray, as_array, wrap
from funtensor.core.errors import located
from funtensor.random.keys import Key
from funtensor.tree.keys import KeyPath, bare, keystr

CONSTANTS = bool, int, float, complex, str, bytes

_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered": OrderedDict}
_TAGS = {cls: tag for tag, cls in (_SEQUENCES | _MAPPINGS).items()}


def is_key(x: Any) -> bool:
    return isinstance(x, Key)


def dotted(path: KeyPath) -> str:
    """The name of a leaf's tensor, in the style of PyTorch: `layers.0.bias`."""
    return keystr(path, simple=True, separator=".")


def describe(node: Any, tensors: dict[str, NDArray], path: KeyPath = ()) -> Any:
    """The manifest of a tree. Its arrays are added to `tensors`."""
    if node is None:
        return None
    children, structure = tree.flatten_with_path(node, lambda x: x is not node or is_key(x))
    if structure.root is None:
        return _describe_leaf(node, tensors, path)
    tag = _TAGS.get(type(node), "dict")
    parts = [describe(child, tensors, path + step) for step, child in children]
    if tag in _SEQUENCES:
        return {tag: parts}
    return {tag: [[address(path + step)[-1], part] for (step, _), part in zip(children, parts)]}


def _describe_leaf(leaf: Any, tensors: dict[str, NDArray], path: KeyPath) -> Any:
    if type(leaf) in CONSTANTS:
        return {"constant": _encode(leaf, path)}
    what = f"save: the leaf at {keystr(path) or 'the root'}"
    found = leaf._state if is_key(leaf) else leaf
    if isinstance(found, np.ndarray | np.generic) and found.dtype.kind not in "biufcV":
        raise located(TypeError, f"{what} holds {found.dtype}, not booleans or numbers")
    array: Array = as_array(found, what, borrow=True)
    value = np.asarray(array, order="C")  # safetensors reads the memory without regard to strides
    if array.dtype == dtypes.complex128:
        value = value[..., None].view(dtypes.float64)
    name = base = dotted(path).encode(errors="backslashreplace").decode()
    while name in tensors or name == "__metadata__":
        name = f"{base}#{len(tensors)}" if name == base else f"{name}#"
    tensors[name] = value
    return {
        "tensor": name,
        "dtype": array.dtype.name,
        "weak": array.type.weak,
        "key": is_key(leaf),
        "crc32": checksum(value),
    }


def checksum(value: NDArray) -> int:
    return zlib.crc32(value.reshape(-1).view(np.uint8).data)


def address(path: KeyPath) -> list[Any]:
    """A path as JSON. It does not say what kind of container each step goes into."""
    return [_encode(bare(step), path) for step in path]


def _encode(value: Any, path: KeyPath) -> Any:
    if isinstance(value, enum.Enum):
        return _encode(value.value, path)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple):
        return [_encode(item, path) for item in value]
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if value is None or isinstance(value, CONSTANTS):
        return value
    raise located(
        TypeError,
        f"a checkpoint's keys are strings, bytes, numbers, enums and tuples of them, "
        f"but {keystr(path)} has a {type(value).__name__}",
    )


def _decode(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(_decode, value))
        case {"complex": [float(real), float(imag)]}:
            return complex(real, imag)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case dict():
            raise ValueError(f"{value} is not a constant")
    return value


def _open(node: Any) -> tuple[str, list[Any]] | None:
    """The tag of a container and its pairs of key and child, or None for a leaf."""
    match node:
        case {"constant": _} | {"tensor": str(), "dtype": str(), "weak": bool(), "key": bool()}:
            return None
        case {"list": list(parts)} | {"tuple": list(parts)} if len(node) == 1:
            return next(iter(node)), list(enumerate(parts))
        case {"dict": list(pairs)} | {"ordered": list(pairs)} if len(node) == 1:
            return next(iter(node)), pairs
    raise ValueError(f"{node!r:.80} is not a node of a tree")


def leaves(node: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[list[Any], Any]]:
    """The address and the node of each leaf. A manifest that passes through here is well formed."""
    if node is None:
        return
    opened = _open(node)
    if opened is None:
        _decode(node.get("constant"))
        yield list(path), node
        return
    for key, child in opened[1]:
        _decode(key)
        yield from leaves(child, (*path, key))


def shown(address: list[Any]) -> str:
    return "".join(f"[{_decode(key)!r}]" for key in address) or "the root"


def rebuild(node: Any, read: Callable[[str], NDArray]) -> Any:
    """The tree that a manifest describes, in plain containers. `read` gives a tensor by name."""
    if node is None:
        return None
    opened = _open(node)
    if opened is None:
        return _decode(node["constant"]) if "constant" in node else _rebuild_array(node, read)
    tag, pairs = opened
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](rebuild(child, read) for _, child in pairs)
    return _MAPPINGS[tag]((_decode(key), rebuild(child, read)) for key, child in pairs)


def _rebuild_array(node: Any, read: Callable[[str], NDArray]) -> Array | Key:
    value = read(node["tensor"])
    intact = checksum(value) == node.get("crc32")
    if node["dtype"] == "complex128" and (value.dtype, value.shape[-1:]) == (dtypes.float64, (2,)):
        value = value.view(dtypes.complex128)[..., 0]
    if not intact or value.dtype.name != node["dtype"]:
        raise ValueError(f"the leaf {node['tensor']!r} is not as it was saved: the file is damaged")
    array = wrap(value, node["weak"])
    return Key(array) if node["key"] else array
