"""A save replaces the old file whole or not at all, and otherwise acts as plain writing does."""

import os
import stat
import sys

import pytest

import funtensor as ft
import funtensor.numpy as fnp
from funtensor.storage.atomic import replacing
from funtensor.storage.extras import extra

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions and limits")


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "model.safetensors"
    ft.save(path, "old")
    return path


def is_untouched(path):
    return ft.load(path) == "old" and os.listdir(path.parent) == [path.name]


def test_a_write_that_runs_out_of_room_leaves_the_old_file(old):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    large = fnp.ones(2**19)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))
    try:
        with pytest.raises(OSError, match=r"model\.safetensors was not written"):
            ft.save(old, large)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert is_untouched(old)


def test_an_interrupt_leaves_the_old_file(old):
    with pytest.raises(KeyboardInterrupt), replacing(old) as draft:
        draft.write_bytes(b"half")
        raise KeyboardInterrupt
    assert is_untouched(old)


def test_the_data_reach_the_disk_before_the_name_does_and_then_the_name(old, monkeypatch):
    events = []

    def fsync(descriptor):
        events.append((os.fstat(descriptor).st_ino, ft.load(old)))

    monkeypatch.setattr(os, "fsync", fsync)
    ft.save(old, "new")
    assert events == [(old.stat().st_ino, "old"), (old.parent.stat().st_ino, "new")]


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_permissions(old):
    new = old.with_name("new")
    old.chmod(0o600)
    before = os.umask(0o027)
    try:
        ft.save(new, 1)
        ft.save(old, 1)
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (new, old)] == [0o640, 0o600]


def test_a_link_is_followed(old):
    link = old.with_name("latest")
    link.symlink_to(old.name)
    ft.save(link, "new")
    assert link.is_symlink() and ft.load(old) == "new"


def test_a_path_that_cannot_be_a_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no directory.*absent/model"):
        ft.save(tmp_path / "absent" / "model", 1)
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path, tmp_path / "pipe":
        with pytest.raises(FileExistsError, match=path.name):
            ft.save(path, 1)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ModuleNotFoundError, match=r"funtensor\[checkpoints\]"):
        extra("safetensors", "checkpoints")


def test_a_path_that_ends_in_a_separator_names_no_file(old):
    with pytest.raises(IsADirectoryError, match="no file name"):
        ft.save(f"{old}/", "new")
    assert ft.load(old) == "old"
