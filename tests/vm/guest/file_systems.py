"""The five jobs under live writers, on each kind of file system."""

import time
from collections import Counter

import audit
import host
import writers
from clerk import configure, run, status
from disks import BEHIND_FUSE, MOUNTS

from runclerk.storage.state import activity
from runclerk.storage.state.app_paths import AppPaths

_JOBS = ("manifest", "events", "overview", "relocate", "compress")
_SETTINGS = {
    "ext4": "",
    "btrfs": "",
    "xfs": "",
    "overlayfs": "",
    "exfat": "",
    "fuse": "assume_local_writers = true",
}


def _jobs_in(workspace):
    return Counter(
        entry["job"]
        for entry in activity.read(AppPaths.find())
        if entry["workspace"] == str(workspace)
    )


def _five_jobs(name, seconds):
    workspace, receipts = MOUNTS / name / "runs", {}
    with writers.working([workspace], "", receipts):
        time.sleep(seconds)
        jobs = _jobs_in(workspace)
    totals = audit.check(workspace, receipts)
    assert all(jobs[job] for job in _JOBS), (
        f"on {name}, not every job ran beside the writers: {jobs}"
    )
    work = f"{jobs['events']} rewrites, {jobs['relocate']} moves, {jobs['compress']} compressions"
    host.say(f"ok: {name}: {totals['lines']:,} lines and {totals['runs']} runs kept through {work}")


def _unseen_writers(seconds):
    """Writers behind a FUSE mount give no events and hold no lease back.

    Polling has to find their work.
    """
    seen, receipts = MOUNTS / "fuse/shared", {}
    with writers.working([BEHIND_FUSE / "shared"], "", receipts):
        time.sleep(seconds)
    receipts = {
        key.replace(str(BEHIND_FUSE / "shared"), str(seen)): count
        for key, count in receipts.items()
    }
    totals = audit.check(seen, receipts, tidied=False)
    entry = next(entry for entry in status()["workspaces"] if entry["path"] == str(seen))
    assert (entry["state"], {found["code"] for found in entry["finding_details"]}) == (
        "polling",
        {"unseen-writers"},
    )
    assert set(_jobs_in(seen)) == {"manifest", "overview"}
    host.say(
        f"ok: fuse, written from behind: {totals['lines']:,} lines and {totals['runs']} "
        "runs indexed, and left"
    )


def check(seconds):
    roots = {MOUNTS / name / "runs": lines for name, lines in _SETTINGS.items()}
    roots[MOUNTS / "fuse/shared"] = "poll = true"
    for workspace in roots:
        writers.make_workspace(workspace)
    roots[MOUNTS / "exfat/RUNS"] = roots.pop(
        MOUNTS / "exfat/runs"
    )  # It ignores letter case, as macOS does.
    configure(roots)
    run("runclerk service install")
    for name in _SETTINGS:
        _five_jobs(name, seconds)
    _unseen_writers(seconds)
