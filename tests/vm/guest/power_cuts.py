"""The guest's side of the power cuts.

The service starts at boot, and nothing but it fixes what a cut leaves.
"""

import json
import os
import time

import audit
import history_audit
import host
import tripwire
import writers
from clerk import UNITS, configure, run, status, wait_for
from disks import MOUNTS

_WORKSPACES = {
    "ext4": MOUNTS / "ext4/cuts",
    "btrfs": MOUNTS / "btrfs/cuts",
    "xfs": MOUNTS / "xfs/cuts",
    "ext4-no-lease": MOUNTS / "ext4/cuts-no-lease",
}


def prepare(unsafe):
    for workspace in _WORKSPACES.values():
        writers.make_workspace(workspace)
    configure(
        {path: "lease = false" * name.endswith("no-lease") for name, path in _WORKSPACES.items()}
    )
    run("runclerk service install")
    (UNITS / "runclerk.service.d").mkdir()
    override = (
        "[Service]\nExecStart=\n"
        f"ExecStart=/opt/venv/bin/python {tripwire.__file__} {'--unsafe' * unsafe}\n"
    )
    (UNITS / "runclerk.service.d/tripwire.conf").write_text(override)


def _audit(receipts):
    wait_for(status, "the service to start at boot")
    return [audit.check(workspace, receipts) for workspace in _WORKSPACES.values()]


def cut(receipts, number, workspace, **aim):
    _audit(receipts)
    history_audit.check(receipts)
    writers.deliver_long_notes(_WORKSPACES[workspace], number)
    draft = tripwire.AIM.with_suffix(".draft")
    draft.write_text(json.dumps({"workspace": str(_WORKSPACES[workspace]), **aim}))
    draft.rename(tripwire.AIM)
    with writers.working(_WORKSPACES.values(), number, receipts):
        time.sleep(120)
    raise AssertionError(f"no {aim['operation']} came: {status()}")


def finish(receipts):
    totals = _audit(receipts)
    lines, runs = (sum(total[kind] for total in totals) for kind in ("lines", "runs"))
    run("runclerk verify && runclerk doctor")
    host.say(
        f"ok: all {lines:,} synced lines and {runs:,} runs are there; verify and doctor "
        "find nothing"
    )
    kept, bulk_files = history_audit.check(receipts)
    assert bulk_files, "the history has no bulk file, so none was put to the test"
    host.say(
        f"ok: the history's {kept:,} versions read back, from its database and {bulk_files} "
        "bulk files"
    )
    pid = status()["pid"]
    run("runclerk service uninstall")
    assert not os.path.exists(f"/proc/{pid}")
