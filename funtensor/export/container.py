"""The file of a saved program: a header, a manifest in JSON, and the bytes of its arrays.

The header holds the format's version, the manifest's length, and the SHA-256 of all that follows.
"""

import hashlib
import json
import os
import struct
from collections.abc import Sequence
from io import BufferedReader
from typing import Any

import numpy as np

from funtensor.core.concrete import NDArray
from funtensor.core.types import ArrayType
from funtensor.storage.atomic import PathLike, replacing

VERSION = 1
MANIFEST_BYTES = 32 * 2**20

_MAGIC = b"funtensor program\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sIQ32s")


def _bytes(array: NDArray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def write(path: PathLike, manifest: Any, arrays: Sequence[NDArray]) -> None:
    text = json.dumps(manifest, separators=(",", ":")).encode()
    _require_short(len(text))
    digest = hashlib.sha256(text)
    with replacing(path) as draft, draft.open("wb") as file:
        file.seek(_HEADER.size)
        file.write(text)
        for array in arrays:
            contents = _bytes(np.ascontiguousarray(array))
            digest.update(contents)
            file.write(contents)
        file.seek(0)
        file.write(_HEADER.pack(_MAGIC, VERSION, len(text), digest.digest()))


def _require_short(length: int) -> None:
    if length > MANIFEST_BYTES:
        raise ValueError(f"the program takes {length} bytes, and the limit is {MANIFEST_BYTES}")


def read_manifest(file: BufferedReader) -> Any:
    """Check the whole file, and leave it at its first array."""
    header = file.read(_HEADER.size)
    if not header.startswith(_MAGIC):
        raise ValueError("it is not a program that export.save wrote")
    if len(header) < _HEADER.size:
        raise ValueError("it is cut short")
    _, version, length, digest = _HEADER.unpack(header)
    if version != VERSION:
        raise ValueError(f"it has format {version}, and this funtensor reads up to {VERSION}")
    _require_short(length)
    if hashlib.file_digest(file, "sha256").digest() != digest:
        raise ValueError("it is cut short or damaged: its checksum is wrong")
    file.seek(_HEADER.size)
    return json.loads(file.read(length).decode())


def read_arrays(file: BufferedReader, types: Sequence[ArrayType]) -> list[NDArray]:
    if sum(t.nbytes for t in types) != os.fstat(file.fileno()).st_size - file.tell():
        raise ValueError("the arrays that it lists are not as long as those that it holds")
    return [array_of(bytearray(file.read(t.nbytes)), t) for t in types]


def array_of(contents: bytearray, type: ArrayType) -> NDArray:
    if len(contents) != type.nbytes:
        raise ValueError(f"{len(contents)} bytes are not a {type}")
    if type.kind == "b" and contents.translate(None, b"\0\1"):
        raise ValueError("a boolean is neither 0 nor 1")
    return np.frombuffer(contents, type.dtype).reshape(type.shape)
