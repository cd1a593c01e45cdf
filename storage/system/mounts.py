"""What kind of file system a folder is on, and what follows from that."""

import os
from contextlib import suppress

from runclerk.schemas.errors import Finding

_SHARED = frozenset({
    "nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "ceph", "afs", "coda", "lustre",
    "gpfs", "beegfs", "gfs2", "ocfs2", "9p", "drvfs", "virtiofs", "applevirtiofs", "vboxsf",
    "vmhgfs", "prl_fs", "fakeowner",
})  # fmt: skip
_FUSE = ("fuse", "macfuse", "osxfuse")
_LOCAL_FUSE = ("fuseblk", "fuse.fuse-overlayfs")
"""A disk's driver and a container's root, whose writers all come through the mount."""
_FAT = ("vfat", "msdos", "exfat")
_STATFS_SIZE = 2168
_TYPE_NAME = slice(72, 88)


def kind_of(descriptor: int) -> str:
    """Return the file system's type, such as `ext4` or `fuse.sshfs`.

    It is empty where the device is not listed, as for a btrfs subvolume.
    """
    if os.uname().sysname == "Darwin":
        return _kind_on_macos(descriptor)
    device = os.fstat(descriptor).st_dev
    wanted = b"%d:%d" % (os.major(device), os.minor(device))
    with suppress(FileNotFoundError), open("/proc/self/mountinfo", "rb") as table:
        for fields in map(bytes.split, table):
            if fields[2] == wanted:
                return os.fsdecode(fields[fields.index(b"-") + 1])
    return ""


def kind_at(path: str) -> str:
    """Return the type of the file system that a folder is on."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return kind_of(descriptor)
    finally:
        os.close(descriptor)


def _kind_on_macos(descriptor: int) -> str:
    import ctypes

    library = ctypes.CDLL(None)
    answer = ctypes.create_string_buffer(_STATFS_SIZE)
    # The first name is the one on Intel Macs.
    fstatfs = getattr(library, "fstatfs$INODE64", None) or library.fstatfs
    fstatfs(descriptor, answer)
    return os.fsdecode(answer.raw[_TYPE_NAME].partition(b"\0")[0]).lower()


def hides_writers(kind: str) -> bool:
    """Return whether a file can be written from behind the mount.

    No lease, no list of processes and no file event shows such a writer.
    """
    return kind in _SHARED or (kind.startswith(_FUSE) and kind not in _LOCAL_FUSE)


def has_true_leases(kind: str) -> bool:
    """Return whether a refused lease really means that the file is in use.

    NFS and SMB also refuse a lease that their server has not delegated.
    """
    return kind not in ("nfs", "nfs4", "cifs", "smb3")


def keeps_inodes(kind: str) -> bool:
    """Return whether a folder has the same inode number after the next mount."""
    return kind not in _FAT and not kind.startswith(_FUSE)


def unseen_writers(path: str, kind: str) -> Finding:
    """Return the finding for a folder on a mount that hides its writers."""
    message = (
        f"it is on a {kind} mount, which cannot show its writers, so nothing is rewritten, "
        "moved or compressed"
    )
    fix = (
        "Run runclerk where the files really are, or set `assume_local_writers = true` if every"
        " writer uses this mount."
        " Turning off `events`, `relocate` and `compress` ends this notice."
    )
    return Finding("unseen-writers", path, message, fix)
