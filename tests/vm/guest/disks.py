"""Formats and mounts the file systems under test.

This is the only work that the guest does as root.
"""

from pathlib import Path

from clerk import UID, USER, run

MOUNTS = Path("/mnt")
BEHIND_FUSE = MOUNTS / "ext4/behind-fuse"


def prepare():
    for name in ("ext4", "btrfs", "xfs", "exfat", "overlayfs", "fuse"):
        (MOUNTS / name).mkdir()
    run("mkfs.btrfs -q /dev/vdc && mkfs.xfs -q /dev/vdd && mkfs.exfat /dev/vde")
    # Only these two come back after a power cut. exFAT has no journal, so a cut may break it
    # whoever writes.
    with open("/etc/fstab", "a") as table:
        table.write("/dev/vdc /mnt/btrfs btrfs defaults 0 0\n/dev/vdd /mnt/xfs xfs defaults 0 0\n")
    run(f"mount -a && mount -t exfat -o uid={UID},gid={UID} /dev/vde /mnt/exfat")
    run(
        f"cd /mnt/ext4 && mkdir lower upper work {BEHIND_FUSE} && chown -R {USER}: . "
        "../btrfs ../xfs"
    )
    run(
        "cd /mnt/ext4 && mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work "
        "overlay /mnt/overlayfs"
    )
    run(f"bindfs {BEHIND_FUSE} /mnt/fuse")
    run(f"loginctl enable-linger {USER} && systemctl start user@{UID}")
