"""`make vm-test`: the service under a real systemd, through power cuts and on six kinds of file
system.
"""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
from pathlib import Path

from machine import GuestError, Machine

PARTS = ("service", "file-systems", "power-cuts")
# Three against four, so that twelve cuts in a row try every pair.
OPERATIONS = ("rewrite", "move", "compression")
WORKSPACES = ("ext4", "btrfs", "xfs", "ext4-no-lease")


def power_cuts(machine, receipts, count, seed):
    """Each boot first audits what the last cut left.

    An operation's cuts are spread from its start to its end.
    """
    chance, each = random.Random(seed), -(-count // len(OPERATIONS))
    aims = zip(range(count), itertools.cycle(OPERATIONS), itertools.cycle(WORKSPACES))
    for number, operation, workspace in aims:
        share = (number // len(OPERATIONS) + chance.random()) / each
        aim = {
            "operation": operation,
            "workspace": workspace,
            "share": share,
            "late": chance.random() < 0.5,
        }
        step = machine.boot("cut", receipts, number=number, **aim)
        print(f"  cut {number + 1} of {count}: a {operation} on {workspace}, {step}", flush=True)
    machine.boot("finish", receipts)


def main():
    parser = argparse.ArgumentParser(prog="make vm-test ARGS=", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all"
    )
    parser.add_argument("--cuts", type=int, default=21)
    parser.add_argument(
        "--seconds", type=int, default=20, help="for how long writers work on each file system"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--unsafe", action="store_true", help="skip runclerk's fsyncs, to see the power cuts fail"
    )
    options = parser.parse_args()
    parts = options.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if missing := [
        name for name in ("mmdebstrap", "qemu-system-x86_64", "mkfs.ext4") if not shutil.which(name)
    ]:
        parser.error(
            f"{', '.join(missing)} not found; on Debian, install mmdebstrap, "
            "qemu-system-x86 and e2fsprogs"
        )
    folder, receipts = Path(tempfile.mkdtemp(prefix="runclerk-vm-")), {}
    try:
        machine = Machine(folder)
        machine.boot("first", {}, parts=parts, seconds=options.seconds, unsafe=options.unsafe)
        if "power-cuts" in parts:
            power_cuts(machine, receipts, options.cuts, options.seed)
    except GuestError as error:
        print(f"{error}\nFAILED. The guest's disks are kept in {folder}.")
        return 1
    shutil.rmtree(folder)
    print("Passed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
