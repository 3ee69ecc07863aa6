"""Writing a file so that a reader, or a crash, finds the old one or the new one, whole."""

import errno
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a place to write, which becomes `path` if the block ends without an exception.

    As with `open(path, "w")`, a link is followed, a read-only file is refused, an old file keeps
    its permissions, and a new one gets those of the umask.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "There is no directory for", os.fspath(path))
    if not os.path.basename(path):
        raise IsADirectoryError(errno.EISDIR, "There is no file name in", os.fspath(path))
    if target.exists() and not target.is_file():
        raise FileExistsError(errno.EEXIST, "Only a regular file can be replaced", os.fspath(path))
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    # A directory, since the writer may make temporary files of its own beside the draft.
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.touch()  # shows the umask, which cannot be read without setting it for all threads
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        _flush(draft, os.O_RDWR)
        draft.chmod(mode)
        draft.replace(target)
    if os.name == "posix":
        _flush(target.parent, os.O_RDONLY)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
