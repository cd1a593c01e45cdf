"""Syncing on disks that refuse it, and the mounts on which writers cannot be seen."""

import ctypes
import errno
import fcntl
import os
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from support import write

from runclerk.storage.flush import begin_flush, flush
from runclerk.storage.system import mounts

SHARED = (
    "nfs nfs4 cifs smb3 smbfs afpfs webdav ceph afs coda lustre gpfs beegfs gfs2 ocfs2 9p "
    "drvfs virtiofs applevirtiofs "
    "vboxsf vmhgfs prl_fs fakeowner fuse fuse.sshfs macfuse osxfuse"
)


@pytest.mark.parametrize(
    ("name", "code", "raises"),
    [(".", errno.EINVAL, False), (".", errno.EIO, True), ("file", errno.EINVAL, True)],
)
def test_only_a_folder_on_a_disk_that_cannot_sync_one_may_go_unsynced(
    workspace, disk, name, code, raises
):
    write(workspace / "file")
    descriptor = os.open(workspace / name, os.O_RDONLY)
    disk.fail("fsync", code)
    with pytest.raises(OSError, match=os.strerror(code)) if raises else nullcontext():
        flush(descriptor)
    os.close(descriptor)


def test_the_full_sync_of_macos_is_for_that_file(monkeypatch):
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda *call: calls.append(call))
    flush(1234)
    assert calls == [(1234, 51)]


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_beginning_a_flush_is_only_advice_and_may_be_refused(monkeypatch, platform):
    calls = []

    def refuse(*call):
        calls.append(call)
        raise OSError(errno.ENOSYS, "Not implemented")

    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(os, "posix_fadvise", refuse, raising=False)
    monkeypatch.setattr(os, "POSIX_FADV_DONTNEED", 4, raising=False)
    begin_flush(1234)
    assert calls == [(1234, 0, 0, 4)] * (platform == "linux")


def test_what_follows_from_the_kind_of_a_mount():
    kinds = [*SHARED.split(), "ext4", "vfat", "msdos", "exfat", "fuseblk", "fuse.fuse-overlayfs"]
    assert [kind for kind in kinds if mounts.hides_writers(kind)] == SHARED.split()
    assert [kind for kind in kinds if not mounts.has_true_leases(kind)] == [
        "nfs",
        "nfs4",
        "cifs",
        "smb3",
    ]
    renumbering = [kind for kind in kinds if not mounts.keeps_inodes(kind)]
    assert renumbering == [
        kind for kind in kinds if "fuse" in kind or kind in ("vfat", "msdos", "exfat")
    ]


@pytest.mark.parametrize("name", ["fstatfs", "fstatfs$INODE64"])
def test_the_kind_on_macos(monkeypatch, name):
    def fstatfs(descriptor, answer):
        assert descriptor == 7 and len(answer) >= 2168
        answer.raw = b"?" * 72 + b"SMBFS\0old\0"

    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(sysname="Darwin"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(**{name: fstatfs}))
    assert mounts.kind_of(7) == "smbfs"


def test_the_kind_is_that_of_the_descriptors_own_mount():
    reading, writing = os.pipe()
    with open(reading) as unlisted, open(writing, "w"), open("/proc/self/status") as listed:
        assert (mounts.kind_of(unlisted.fileno()), mounts.kind_of(listed.fileno())) == ("", "proc")
    assert mounts.unseen_writers("/w", "nfs")[:2] == ("unseen-writers", "/w")
