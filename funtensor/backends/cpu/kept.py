"""Finding a program's machine code from its trace alone, so that the compiler need not run.

The key is the program's description and all else that the compiler reads. The entry says which
machine code to take from the disk cache, and how to call it.
"""

import functools
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from funtensor.backends import disk_cache
from funtensor.backends.cpu import machine, threads
from funtensor.backends.cpu.loaded import Loaded
from funtensor.backends.descriptions import Indescribable, Reader, Writer, place_of
from funtensor.backends.executable import IMPORTED_NS, Executable
from funtensor.compiler import tuning
from funtensor.core.cache import Cache
from funtensor.core.dtypes import get_default_float
from funtensor.core.errors import Source
from funtensor.core.ir import Program

_PACKAGE = os.path.dirname(os.path.dirname(disk_cache.__file__))
_DEPENDENCIES = "numpy", "scipy", "ml_dtypes", "llvmlite"  # the first three fold constants
_SETTLING_NS = 2 * 10**9  # for the import itself, and for coarse clocks in file systems

# A loop outside jit is traced anew at every call. The lines are held since their ids are keys.
_recent: Cache[tuple[Executable, Sequence[Source]]] = Cache(128)


def _files(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _files(entry.path)


@functools.cache
def _library_stamp() -> str | None:
    """None if a file has changed since the import, when the code in memory may be other code."""
    specs = [importlib.util.find_spec(name) for name in _DEPENDENCIES]
    try:
        paths = [*sorted(_files(_PACKAGE)), *[s.origin for s in specs if s and s.origin]]
        stamps = [(s.st_ctime_ns, s.st_mtime_ns, s.st_size) for s in map(os.stat, paths)]
    except OSError:
        return None
    if max(stamps)[0] > IMPORTED_NS - _SETTLING_NS:
        return None
    return disk_cache.digest(repr((sys.version, paths, stamps)).encode()).hex()


def _key(description: Any, backend: str) -> bytes:
    settings = [value for name, value in vars(tuning).items() if name.isupper()]
    target = machine.VECTOR_BYTES, machine.VECTOR_REGISTERS, threads.THREADS
    context = _library_stamp(), backend, get_default_float().char, settings, target
    text = json.dumps(description, check_circular=False)
    return disk_cache.digest(machine.SETTINGS, repr(context).encode(), text.encode())


def _load(key: bytes, program: Program, sources: Sequence[Source]) -> Executable | None:
    if (entry := disk_cache.read(key)) is None:
        return None
    with suppress(Indescribable):
        recipe, interface = Reader(sources).read(json.loads(entry))
        if linked := machine.relink(recipe, "main"):
            return Loaded(program, program.output_types, interface, *linked)
    return None


def _store(key: bytes, executable: Executable, sources: Sequence[Source]) -> None:
    assert isinstance(executable, Loaded)
    writer, recipe = Writer(sources), executable.library.recipe
    with suppress(Indescribable):
        entry = writer.write((recipe, executable.interface))
        if recipe is not None and len(writer.sources) == len(sources):  # lines that a reader has
            disk_cache.write(key, json.dumps(entry).encode())


def kept(program: Program, backend: str, compile: Callable[[], Executable]) -> Executable:
    """What `compile()` gives for a traced program, without calling it if it was called before."""
    if not disk_cache.folder() or _library_stamp() is None:
        return compile()
    writer, key = Writer(), None
    with suppress(Indescribable):
        key = _key(writer.write(program), backend)
    if key is None:
        return compile()
    here = key, *map(place_of, writer.sources)
    if found := _recent.get(here):
        return found[0]
    if (executable := _load(key, program, writer.sources)) is None:
        executable = compile()
        _store(key, executable, writer.sources)
    _recent.put(here, (executable, writer.sources))
    return executable
