"""The renames that cannot destroy a file, with the kernel's flags and without."""

import ctypes
import errno
import os
from contextlib import suppress
from types import SimpleNamespace

import pytest
from support import contents, write
from support.disk import Crash

from runclerk.storage.folder import Folder
from runclerk.storage.writes import renames

either_way = pytest.mark.parametrize("flags", [True, False], ids=["flags", "plain renames"])


@pytest.fixture
def pair(open_folder, run, workspace):
    """The journal with a file `1.a`, and the run with a file `b`."""
    write(workspace / ".runclerk/journal/1.a", "ours")
    write(run / "b", "theirs")
    return open_folder.sidecar.journal, open_folder.folder


def held_in(folder):
    return {name: folder.read_bytes(name) for name in folder.names()}


@either_way
@pytest.mark.parametrize("name", ["file", "folder", "link"])
def test_renaming_to_a_new_name(top, workspace, disk, flags, name):
    disk.has_rename_flags = flags
    write(workspace / "from/file")
    write(workspace / "from/folder/inner")
    (workspace / "from/link").symlink_to("file")
    write(workspace / "to/taken", "theirs")
    inode = (workspace / "from" / name).lstat().st_ino
    with top.child("from") as source, top.child("to") as target:
        with pytest.raises(FileExistsError):
            renames.rename_new(source, name, target, "taken")
        renames.rename_new(source, name, target, "free")
        assert not source.stat(name) and target.stat("free").st_ino == inode
    assert (workspace / "to/taken").read_text() == "theirs"


def test_without_flags_a_file_that_appears_at_the_last_moment_is_not_replaced(top, workspace, disk):
    disk.has_rename_flags = False
    write(workspace / "a", "ours")
    disk.before("(link|rename) a b", lambda: write(workspace / "b", "theirs"))
    with pytest.raises(FileExistsError):
        renames.rename_new(top, "a", top, "b")
    assert contents(workspace) == {"a": b"ours", "b": b"theirs"}


@either_way
def test_exchanging(pair, disk, flags):
    disk.has_rename_flags = flags
    ours, theirs = pair
    renames.exchange(ours, "1.a", theirs, "b")
    assert (held_in(ours), held_in(theirs)) == ({"1.a": b"theirs"}, {"b": b"ours"})
    assert any(step.startswith("link one/b") for step in disk.steps) != flags
    ctypes.set_errno(0)
    with pytest.raises(FileNotFoundError):
        renames.exchange(ours, "1.a", theirs, "absent")


def test_a_failed_exchange_leaves_both_as_they_were(pair, disk):
    disk.has_rename_flags = False
    ours, theirs = pair
    disk.fail(r"rename journal/\*.a one/b")
    with pytest.raises(OSError, match="Input/output"):
        renames.exchange(ours, "1.a", theirs, "b")
    assert (held_in(ours), held_in(theirs)) == ({"1.a": b"ours"}, {"b": b"theirs"})


@pytest.mark.parametrize("step", [r"rename journal/\*.a one/b", r"rename journal/\*.a~"])
def test_an_exchange_in_three_steps_is_undone_or_finished_after_a_crash(pair, disk, step):
    disk.has_rename_flags = False
    ours, theirs = pair
    disk.crash(step)
    with suppress(Crash):
        renames.exchange(ours, "1.a", theirs, "b")
    disk.reset()
    renames.fix_exchanges(ours, "2.")
    assert "1.a~" in ours.names()
    renames.fix_exchanges(ours)
    assert ours.names() == ["1.a"] and {ours.read_bytes("1.a"), theirs.read_bytes("b")} == {
        b"ours",
        b"theirs",
    }


def test_a_c_library_without_the_call_falls_back(workspace, monkeypatch):
    write(workspace / "a", "ours")
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: object())
    monkeypatch.setattr(renames, "_system_call", renames._system_call.__wrapped__)
    with Folder.open(str(workspace)) as top:
        renames.rename_new(top, "a", top, "b")
    assert os.listdir(workspace) == ["b"]


@pytest.mark.parametrize("step", ["move", "link"])
def test_an_error_is_no_reason_to_fall_back_on_a_less_safe_rename(top, workspace, disk, step):
    disk.has_rename_flags = step == "move"
    write(workspace / "a", "ours")
    disk.fail(step)
    with pytest.raises(OSError, match="Input/output"):
        renames.rename_new(top, "a", top, "b")
    assert os.listdir(workspace) == ["a"]


def test_without_hard_links_the_name_is_checked_once_more(top, workspace, disk):
    disk.has_rename_flags = False
    write(workspace / "a", "ours")
    disk.before("link", lambda: write(workspace / "b", "theirs"))
    disk.fail("link", errno.EPERM)
    with pytest.raises(FileExistsError):
        renames.rename_new(top, "a", top, "b")
    assert contents(workspace) == {"a": b"ours", "b": b"theirs"}


def test_a_file_that_may_not_leave_its_folder_gets_no_second_name(top, workspace, disk):
    disk.has_rename_flags = False
    write(workspace / "a", "ours")
    disk.fail("unlink a", errno.EACCES)
    with pytest.raises(PermissionError):
        renames.rename_new(top, "a", top, "b")
    assert os.listdir(workspace) == ["a"]


def test_an_exchange_that_only_the_kernels_cache_believes_in_is_not_trusted(
    top, workspace, monkeypatch
):
    write(workspace / "a")
    write(workspace / "b")
    assert renames.probe_swap(top, "a", "b") == "exchange"
    listings = iter([["a", "b"], ["b"]])
    monkeypatch.setattr(Folder, "names", lambda _: next(listings))
    assert renames.probe_swap(top, "a", "b") == "link"


def test_macos_has_its_own_name_for_the_call(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: SimpleNamespace(renameatx_np=lambda *_: 0))
    assert renames._system_call.__wrapped__()(1, b"a", 2, b"b", 2) == 0
