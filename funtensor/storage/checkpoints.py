"""Saving a tree as a safetensors file, and loading one, from here or from elsewhere."""

import functools
import json
import os
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from funtensor.core import dtypes
from funtensor.core.concrete import NDArray, as_array, wrap
from funtensor.core.errors import located
from funtensor.core.types import ArrayType
from funtensor.nn.module import unfreeze
from funtensor.storage import manifest
from funtensor.storage.atomic import PathLike, replacing
from funtensor.storage.extras import extra
from funtensor.tree import keystr, leaves_with_path, structure
from funtensor.tree.keys import KeyPath

FORMAT = 1
_FORMAT_FIELD, _TREE_FIELD, _CRC_FIELD = "funtensor.format", "funtensor.tree", "funtensor.crc32"
_STORED_DTYPES = {"BOOL", "BF16", "F16", "F32", "F64", "C64"} | {
    f"{kind}{bits}" for kind in "IU" for bits in (8, 16, 32, 64)
}
_HEADER_LIMIT = 100_000_000  # bytes; safetensors reads no longer header


def save(path: PathLike, tree: Any) -> None:
    """Write a tree of arrays, random keys, Python numbers and strings to one safetensors file.

    The file is on disk when this returns. If it raises, or the machine stops, an old file at `path`
    is whole. Static fields are not saved, nor which parts are frozen.
    """
    safetensors = extra("safetensors.numpy", "checkpoints")
    tensors: dict[str, NDArray] = {}
    described = json.dumps(manifest.describe(unfreeze(tree), tensors), separators=(",", ":"))
    with replacing(path) as draft:
        try:
            metadata = {_FORMAT_FIELD: str(FORMAT), _TREE_FIELD: described}
            metadata[_CRC_FIELD] = _checksum(described)
            safetensors.save_file(tensors, draft, metadata)
        except extra("safetensors", "checkpoints").SafetensorError as error:
            raise located(OSError, f"save: {os.fspath(path)} was not written: {error}") from None


def load(path: PathLike, like: Any = None) -> Any:
    """Read what `save` wrote, or any safetensors file. Nothing in the file is run or imported.

    With `like`, the result has its containers and static fields, and the file must have exactly its
    leaves, with their shapes and dtypes. `eval_shape` makes a `like` that takes no memory. In a
    file from elsewhere, the leaf at `["layers"][0].bias` is the tensor "layers.0.bias".

    Without `like`, instances of classes come back as dicts of their fields, and a file from
    elsewhere as a dict of its tensors by name.
    """
    safetensors = extra("safetensors", "checkpoints")
    name = os.fspath(path)
    with open(name, "rb"):  # for Python's own errors, which name the file and the cause
        pass
    try:
        # Not mapped: a file that shrinks under a memory map kills the process.
        with safetensors.safe_open(name, "numpy", backend="pread") as file:
            return _load(file, like)
    except safetensors.SafetensorError as error:
        raise located(ValueError, f"load: {name}: {_unreadable(name)} ({error})") from None
    except ValueError as error:
        raise located(ValueError, f"load: {name}: {error}") from None


def _load(file: Any, like: Any) -> Any:
    metadata, read = file.metadata() or {}, functools.partial(_read, file)
    if _FORMAT_FIELD not in metadata:
        names = file.keys()
        if like is None:
            return {name: wrap(read(name)) for name in names}
        stored = {name: repr(name) for name in names}
        return _fill(like, manifest.dotted, stored, lambda name: wrap(read(name)))
    root, leaves = _manifest(metadata, file.keys())
    if like is None:
        return manifest.rebuild(root, read)
    nodes = {json.dumps(address): node for address, node in leaves}
    return _fill(
        like,
        lambda path: json.dumps(manifest.address(path)),
        {json.dumps(address): manifest.shown(address) for address, _ in leaves},
        lambda address: manifest.rebuild(nodes[address], read),
    )


def _manifest(metadata: dict[str, str], names: list[str]) -> tuple[Any, list[Any]]:
    version = metadata[_FORMAT_FIELD]
    if version != str(FORMAT):
        raise ValueError(
            f"the file has format version {version}, and this funtensor reads version {FORMAT}. "
            "Upgrade funtensor to open it."
        )
    try:
        root = json.loads(metadata[_TREE_FIELD])
        leaves = list(manifest.leaves(root))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the description of its tree is damaged: {error!r}") from None
    listed = sorted(node["tensor"] for _, node in leaves if "constant" not in node)
    if listed != sorted(names):
        odd = sorted(set(listed) ^ set(names))
        raise ValueError(f"its tensors are not those of its tree, so it is damaged: {odd[:3]}")
    found = _checksum(metadata[_TREE_FIELD])  # the tree holds Python numbers, such as the step
    if metadata.get(_CRC_FIELD, found) != found:
        raise ValueError("the description of its tree is not as it was saved: the file is damaged")
    return root, leaves


def _checksum(text: str) -> str:
    return str(zlib.crc32(text.encode()))


def _read(file: Any, name: str) -> NDArray:
    dtype = file.get_slice(name).get_dtype()
    if dtype not in _STORED_DTYPES:
        raise ValueError(f"the tensor {name!r} has the dtype {dtype}, which funtensor lacks")
    if dtype == "BF16":
        dtypes.load_bfloat16()  # teaches NumPy the name
    value: NDArray = file.get_tensor(name)
    # Compiled code relies on a boolean's byte being 0 or 1.
    return np.asarray(value.view(np.uint8) != 0) if dtype == "BOOL" else value


def _fill(
    like: Any,
    address_of: Callable[[KeyPath], str],
    stored: dict[str, str],
    fetch: Callable[[str], Any],
) -> Any:
    """`like` with the file's leaves. `stored` has their addresses, each with how to show it."""
    wanted = leaves_with_path(unfreeze(like), manifest.is_key)
    addresses = [address_of(path) for path, _ in wanted]
    places = [keystr(path) or "the root" for path, _ in wanted]
    missing = [place for place, address in zip(places, addresses) if address not in stored]
    unused = [stored[address] for address in sorted(stored.keys() - set(addresses))]
    problems = {"the file lacks": missing, "`like` lacks": unused}
    if missing or unused:
        raise ValueError("; ".join(f"{who} {_some(v)}" for who, v in problems.items() if v))
    leaves = []
    for (_, model), place, address in zip(wanted, places, addresses):
        leaves.append(fetch(address))
        found, expected = _sort_of(leaves[-1]), _sort_of(model)
        if not _fits(found, expected):
            raise ValueError(f"{place} is {found} in the file, but {expected} in `like`")
    return structure(like, manifest.is_key).unflatten(leaves)


def _some(places: list[str]) -> str:
    return ", ".join(places[:3]) + (f" and {len(places) - 3} more" if len(places) > 3 else "")


def _sort_of(leaf: Any) -> ArrayType | str:
    if manifest.is_key(leaf):
        return f"a key of shape {leaf.shape}"
    if isinstance(leaf, ArrayType):
        return leaf
    if type(leaf) in (bool, int, float, complex):
        return ArrayType((), type(leaf), weak=True)
    if hasattr(leaf, "dtype"):
        return as_array(leaf, "a leaf of `like`", borrow=True).type
    return f"a {type(leaf).__name__}"


def _fits(found: ArrayType | str, expected: ArrayType | str) -> bool:
    """A weak type fits any width of its kind: a 0 in `like` may have become an int32 since."""
    if isinstance(found, str) or isinstance(expected, str):
        return found == expected
    if found.weak or expected.weak:
        kinds = {t.kind.replace("u", "i") for t in (found, expected)}
        return found.shape == expected.shape and len(kinds) == 1
    return found.matches(expected)


def _unreadable(name: str) -> str:
    """Why safetensors refused a file, and the first leaf that is cut off, which it omits."""
    size = os.path.getsize(name)
    with open(name, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if size > 8 and (length > _HEADER_LIMIT or file.peek(1)[:1] != b"{"):
            return "this is not a safetensors file"
        if size < 8 + max(length, 1):
            return f"the file is truncated: it ends in its header, after {size} bytes"
        header = file.read(length)
    try:
        entries = json.loads(header).items()
        ends = [(8 + length + v["data_offsets"][1], k) for k, v in entries if k != "__metadata__"]
        _, leaf = min(entry for entry in ends if entry[0] > size)
    except (LookupError, TypeError, ValueError, RecursionError):
        return "the file is damaged"
    return f"the file is truncated: it ends in the leaf {leaf!r}, at {size} of {max(ends)[0]} bytes"
