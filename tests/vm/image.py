"""Builds the guest's two disks: a Debian system, which is cached, and this checkout, which is
copied at each run.
"""

import compileall
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "runclerk-vm-test")
PYTHON = "3.11"  # Debian 12's.
PACKAGES = (
    "systemd-sysv dbus-user-session libpam-systemd udev kmod mount python3 git "
    "linux-image-amd64 tiny-initramfs "
    "e2fsprogs btrfs-progs xfsprogs exfatprogs bindfs fuse3"
)
# Runs in the new system. The job is on the second disk, so a change to it needs no new image.
SETUP = """
useradd --create-home --uid 1000 agent
echo guest > /etc/hostname
printf '/dev/vda / ext4 defaults 0 1\\n/dev/vdb /opt ext4 ro 0 0\\n' > /etc/fstab
cat > /etc/systemd/system/vm-test.service <<UNIT
[Unit]
After=systemd-user-sessions.service systemd-logind.service
[Service]
ExecStart=/opt/venv/bin/python -u /opt/vm/guest
StandardOutput=file:/dev/ttyS1
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable vm-test.service
systemctl mask getty.target serial-getty@.service timers.target e2scrub_reap.service
mktirfs -o /boot/initrd -m no -M no \
--include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 $(ls /lib/modules)
cp /boot/vmlinuz-* /boot/kernel
"""


def _cached(kind: str, *recipe: str) -> Path:
    return CACHE / f"{kind}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"


def _fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def _make_disk(tree: Path, disk: Path, size: str) -> None:
    subprocess.run(
        ["mkfs.ext4", "-q", "-F", "-d", tree, disk, size], check=True, stdout=subprocess.DEVNULL
    )


def system() -> Path:
    """A folder with `root.img`, `kernel` and `initrd`.

    Building it needs root and takes some minutes.
    """
    folder = _cached("system", PACKAGES, SETUP)
    if not folder.exists():
        work = _fresh(folder.with_suffix(".partial"))
        tree, apt = work / "tree", Path("/etc/apt")
        sources = [*apt.glob("sources.list"), *apt.glob("sources.list.d/debian.sources")]
        options = [
            f"--aptopt={path}"
            for path in sorted(apt.glob("apt.conf.d/*"))
            if "Acquire::" in path.read_text()
        ]
        options += [
            "--variant=apt",
            f"--include={PACKAGES}",
            '--customize-hook=chroot "$1" sh -ec "$SETUP"',
        ]
        subprocess.run(
            ["mmdebstrap", *options, "bookworm", tree, *sources],
            check=True,
            env={**os.environ, "SETUP": SETUP},
        )
        for name in ("kernel", "initrd"):
            shutil.copy(tree / "boot" / name, work)
        _make_disk(tree, work / "root.img", "3G")
        shutil.rmtree(tree)
        work.rename(folder)
    return folder


def _dependencies(requirements: list[str]) -> Path:
    folder = _cached("python", *requirements)
    if not folder.exists():
        work = _fresh(folder.with_suffix(".partial"))
        wheels = [
            "--only-binary=:all:",
            f"--python-version={PYTHON}",
            "--platform=manylinux_2_28_x86_64",
        ]
        wheels.append("--platform=manylinux2014_x86_64")
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "-t", work, *wheels, *requirements],
            check=True,
        )
        work.rename(folder)
    return folder


def checkout(disk: Path) -> None:
    """Write the guest's /opt: a virtual environment with this checkout installed, and the job."""
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    tree = _fresh(disk.with_suffix(".tree"))
    packages = tree / f"venv/lib/python{PYTHON}/site-packages"
    shutil.copytree(_dependencies(project["project"]["dependencies"]), packages)
    for name in {package.split(".")[1] for package in project["tool"]["setuptools"]["packages"]}:
        shutil.copytree(PROJECT / name, packages / "runclerk" / name)
    shutil.copytree(PROJECT / "tests/vm/guest", tree / "vm/guest")
    shutil.copy(PROJECT / "tests/torture/launcher.py", tree / "vm/guest")
    (tree / "venv/pyvenv.cfg").write_text("home = /usr/bin\n")
    (tree / "venv/bin").mkdir()
    (tree / "venv/bin/python").symlink_to("/usr/bin/python3")
    script = tree / "venv/bin/runclerk"
    script.write_text(
        "#!/opt/venv/bin/python\nfrom runclerk.cli.main import main\nraise SystemExit(main())\n"
    )
    script.chmod(0o755)
    for source in (packages / "runclerk", tree / "vm"):
        compileall.compile_dir(
            source, quiet=1
        )  # An emulated processor is slow at it, and the disk is read-only.
    _make_disk(tree, disk, "256M")
    shutil.rmtree(tree)
