"""Disks without an exchange, without hard links and modes, or with an exchange that is only a
rename.
"""

import errno
import os

import pytest
from support import append, contents, leftovers, write

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage import pieces
from runclerk.storage.folder import Folder
from runclerk.storage.system import mounts
from runclerk.storage.writes import manifests, renames, replace, rewrite
from runclerk.storage.writes.change import Change
from runclerk.storage.writes.journal import JournaledFolder, rebind_journal
from runclerk.storage.writes.sidecar import Sidecar


def refuse(*_, **__):
    raise PermissionError(errno.EPERM, "Operation not permitted")


def plain_rename(source, name, target, new_name, flag):
    os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=target)
    return 0


@pytest.fixture
def owner(request, workspace, monkeypatch):
    kind = getattr(request, "param", "ext4")
    calls = {
        "nfs": lambda *_: errno.EINVAL,
        "refusing": lambda *_: errno.EPERM,
        "lying": plain_rename,
    }
    if call := {**calls, "exfat": calls["nfs"]}.get(kind):
        monkeypatch.setattr(renames, "_system_call", lambda: call)
    if kind == "exfat":
        monkeypatch.setattr(os, "link", refuse)
        monkeypatch.setattr(os, "fchmod", refuse)
    write(workspace / "a/file", "old\n")
    with Folder.open(str(workspace)) as top, top.child("a") as folder:
        sidecar = Sidecar(top)
        sidecar.acquire()
        yield JournaledFolder(sidecar, folder, "a", "a", lease=True)
        sidecar.release()


def on(*kinds):
    return pytest.mark.parametrize("owner", kinds, indirect=True)


def write_manifest(owner, seen, data):
    displaced = manifests.Displaced(owner.sidecar)
    manifests.write(owner, displaced, "file", seen, data, durable=True)
    displaced.sweep(closing=True)


@on("ext4", "nfs", "refusing", "lying", "exfat")
def test_files_are_replaced_and_created_and_none_is_overwritten(owner, workspace):
    write_manifest(owner, owner.folder.read("file"), b"manifest")
    assert contents(workspace) == {"a/file": b"manifest"}
    replace.replace(owner, "file", owner.folder.read("file"), b"overview")
    replace.create(owner, "new", b"new")
    with pytest.raises(Busy):
        replace.create(owner, "file", b"other")
    assert contents(workspace) == {"a/file": b"overview", "a/new": b"new"} and not leftovers(
        workspace
    )


@on("lying")
def test_the_old_file_is_kept_where_an_exchange_is_only_a_rename(owner, workspace):
    owner.lease = False
    with open(workspace / "a/file", "ab") as writer:
        rewrite.rewrite(owner, Change("file", b"old\n", b"new\n"))
        writer.write(b"late\n")
    assert [path.read_bytes() for path in workspace.glob(".runclerk/journal/*.kept")] == [
        b"old\nlate\n"
    ]


@on("exfat")
def test_fat_keeps_a_write_that_lands_on_the_replaced_file(owner, workspace, monkeypatch):
    def rename_with_a_writer(*arguments):
        with open(workspace / "a/file", "ab") as writer:
            renames.rename(*arguments)
            writer.write(b"late\n")

    monkeypatch.setattr(replace, "rename", rename_with_a_writer)
    write_manifest(owner, owner.folder.read("file"), b"manifest\n")
    assert list(manifests.late_versions(owner, 100).values()) == [b"old\nlate\n"]
    replace.replace(owner, "file", owner.folder.read("file"), b"overview\n")
    assert [path.read_bytes() for path in workspace.glob(".runclerk/rescued/*")] == [
        b"manifest\nlate\n"
    ]


@on("exfat")
def test_fat_replaces_no_file_that_is_open_or_has_changed(owner, workspace):
    seen = owner.folder.read("file")
    with open(workspace / "a/file", "ab"), pytest.raises(Busy):
        write_manifest(owner, seen, b"new")
    append(workspace / "a/file", "more\n")
    with pytest.raises(Busy):
        write_manifest(owner, seen, b"new")
    assert contents(workspace) == {"a/file": b"old\nmore\n"} and not leftovers(workspace)


@on("exfat")
def test_fat_without_leases_gets_no_rewrite(owner, workspace):
    owner.lease = False
    with pytest.raises(Problem) as raised:
        rewrite.rewrite(owner, Change("file", b"old\n", b"", "log", b"old\n"))
    assert raised.value.finding.code == "no-safe-rewrite" and contents(workspace) == {
        "a/file": b"old\n"
    }


@pytest.mark.parametrize(("kind", "follows_path"), [("exfat", True), ("ext4", False)])
def test_an_entry_follows_its_path_where_a_new_mount_renumbers_folders(
    owner, workspace, monkeypatch, kind, follows_path
):
    monkeypatch.setattr(mounts, "kind_of", lambda _: kind)
    owner.record("gzip", {})
    (workspace / "a").rename(workspace / "b")
    (workspace / "a").mkdir()
    inodes = {name: (workspace / name).stat().st_ino for name in "ab"}
    rebind_journal(owner.sidecar, inodes.values())
    assert [name.split(".")[0] for name in leftovers(workspace)] == [
        str(inodes["a" if follows_path else "b"])
    ]


@pytest.mark.parametrize(
    "kind", ["fuse", "fuse.sshfs", "nfs4", "cifs", "9p", "virtiofs", "macfuse", "smbfs"]
)
def test_nothing_is_rewritten_where_writers_can_hide(owner, workspace, monkeypatch, kind):
    monkeypatch.setattr(mounts, "kind_of", lambda _: kind)
    with pytest.raises(Problem, match="cannot show its writers"):
        rewrite.rewrite(owner, Change("file", b"old\n", b"new\n"))
    owner.sidecar.assume_local_writers = True
    rewrite.rewrite(owner, Change("file", b"old\n", b"new\n"))
    assert contents(workspace) == {"a/file": b"new\n"}


def test_local_disks_show_their_writers():
    assert not any(
        map(
            mounts.hides_writers,
            ["", "ext4", "btrfs", "overlay", "tmpfs", "exfat", "fuseblk", "apfs"],
        )
    )
    with Folder.open("/proc") as folder:
        assert mounts.kind_of(folder.descriptor) == "proc"


def test_a_long_log_waits_on_disk_and_is_appended_in_whole_lines(owner, workspace):
    lines = [b"%07d %s\n" % (number, b"x" * 990) for number in range(3000)]
    write(workspace / "a/log", "open")
    with owner.sidecar.spooled(lines) as log:
        assert isinstance(log, pieces.Pieces) and all(piece.endswith(b"\n") for piece in log.each())
        rewrite.rewrite(owner, Change("file", b"old\n", b"", "log", log))
    assert contents(workspace) == {
        "a/file": b"",
        "a/log": b"".join([b"open\n", *lines]),
    } and not leftovers(workspace)
