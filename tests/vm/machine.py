"""Boots the guest for one job, and ends it by pulling the plug."""

import json
import subprocess
import threading

import image

DATA_DISKS = ("btrfs", "xfs", "exfat")
_LONGEST_BOOT = 3600
_KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 quiet no_timer_check "
    # These only shorten the boot.
    "mitigations=off cryptomgr.notests audit=0 apparmor=0 init_on_alloc=0 nokaslr"
)


class GuestError(Exception):
    pass


class Machine:
    def __init__(self, folder):
        self.folder, self._system = folder, image.system()
        subprocess.run(["cp", "--sparse=always", self._system / "root.img", folder], check=True)
        image.checkout(folder / "opt.img")
        for name in DATA_DISKS:
            with open(folder / f"{name}.img", "wb") as disk:
                disk.truncate(512 << 20)

    def _command(self):
        disks = [
            f"file={self.folder}/{name}.img,format=raw,if=virtio"
            for name in ("root", "opt", *DATA_DISKS)
        ]
        return [
            *["qemu-system-x86_64", "-accel", "tcg", "-m", "768", "-smp", "1"],
            # The guest's clock counts its instructions, so a busy host slows the test but trips no
            # timeout in it.
            *["-icount", "shift=1"],
            *[
                "-nodefaults",
                "-nic",
                "none",
                "-display",
                "none",
                "-no-reboot",
                "-device",
                "virtio-rng-pci",
            ],
            *[
                "-kernel",
                self._system / "kernel",
                "-initrd",
                self._system / "initrd",
                "-append",
                _KERNEL_OPTIONS,
            ],
            *["-serial", f"file:{self.folder}/console.log", "-serial", "stdio"],
            *(word for disk in disks for word in ("-drive", f"{disk},cache=unsafe")),
        ]

    def boot(self, job, receipts, **arguments):
        """Run a job until it asks for the power to be cut.

        What its writers have synced is added to `receipts`.
        """
        with subprocess.Popen(
            self._command(), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as qemu:
            timer = threading.Timer(_LONGEST_BOOT, qemu.kill)
            timer.start()
            try:
                for line in qemu.stdout:
                    kind, _, text = line.decode(errors="replace").strip().partition(" ")
                    if kind == "READY":
                        qemu.stdin.write(
                            json.dumps({"job": job, "receipts": receipts, **arguments}).encode()
                            + b"\n"
                        )
                        qemu.stdin.flush()
                    elif kind == "SYNCED":
                        receipts.update(json.loads(text))
                    elif kind == "CUT":
                        return text
                    elif kind == "FAILED":
                        raise GuestError(json.loads(text))
                    else:
                        print(" ", kind, text, flush=True)
            finally:
                qemu.kill()
                timer.cancel()
        raise GuestError(f"the guest ended or hung; see {self.folder}/console.log")
