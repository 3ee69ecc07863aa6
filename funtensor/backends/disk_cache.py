"""Machine code kept on disk between processes, by a digest of all that it was made from.

An entry is code that this process will run, so the folder must be the user's alone. Anything
wrong with the folder or an entry only costs a compilation.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

LIMIT_BYTES = 256 * 2**20
_SHELVES = 16  # each is kept within its share of the limit, so that a write lists only one
_DIGEST_BYTES = 32


def digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(parts), digest_size=_DIGEST_BYTES).digest()


def folder() -> str:
    """Empty if there is to be no cache."""
    chosen = os.environ.get("FUNTENSOR_CACHE_DIR")
    if chosen is None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        chosen = os.path.join(home, "funtensor") if os.path.isabs(home) else ""
    return chosen


def _shelf(key: bytes) -> Path | None:
    """The folder for an entry, if there is a private one."""
    if not (chosen := folder()):
        return None
    shelf = Path(chosen, f"code-{key[0] % _SHELVES:x}")
    shelf.parent.mkdir(0o700, parents=True, exist_ok=True)
    shelf.mkdir(0o700, exist_ok=True)
    return shelf if _is_private(shelf.lstat()) else None


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _read(path: Path, key: bytes) -> bytes | None:
    with path.open("rb") as file:
        stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    code = stored[_DIGEST_BYTES:]
    if stored[:_DIGEST_BYTES] != digest(key, code):
        return None
    with suppress(OSError):
        path.touch()
    return code


def _write(path: Path, key: bytes, code: bytes) -> None:
    handle, draft = tempfile.mkstemp(dir=path.parent)  # readable by its owner only
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(digest(key, code) + code)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
    room = LIMIT_BYTES // _SHELVES
    entries = [(entry.stat(), entry.path) for entry in os.scandir(path.parent)]
    for status, name in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= max(status.st_size, 16 * 1024)  # which bounds the number of files too
        if room < 0:
            os.unlink(name)


def read(key: bytes) -> bytes | None:
    """What was written under this digest, if it is still there and whole."""
    with suppress(OSError):
        if shelf := _shelf(key):
            return _read(shelf / key.hex(), key)
    return None


def write(key: bytes, contents: bytes) -> None:
    with suppress(OSError):
        if shelf := _shelf(key):
            _write(shelf / key.hex(), key, contents)
