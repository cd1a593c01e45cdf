"""When the disk fails: the originals stay whole, `status` says why, retries back off, and it
recovers by itself.
"""

import contextlib
import gzip
import os
import shutil
import signal
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from support import (
    COMMAND,
    DAY,
    EVERY_SECOND,
    QUICK,
    Clerk,
    age,
    append,
    contents,
    event,
    leftovers,
    make_run,
    manifest_matches,
    rows,
    snapshot,
    wait_for,
    write,
)
from torture import launcher

NARRATIVE = "".join(f"{event(number)}note {number}\n" for number in range(300))
PROSE = "".join(f"note {number}\n" for number in range(300))
EVENTS = "".join(map(event, range(300)))
OUTPUT = "".join(f"{number * 2654435761 % 2**32:x}\n" for number in range(3000))
SETTINGS = {**QUICK, "compress_schedule": EVERY_SECOND}


def give_every_job_work(workspace):
    make_run(workspace / "live", **{"progress.md": NARRATIVE})
    make_run(workspace / "done", "done", result="1")
    age(make_run(workspace / "completed/old", "done", **{"a.log": OUTPUT}), 20 * DAY)
    return contents(workspace)


def codes(clerk):
    return {finding["code"] for finding in clerk.workspace()["finding_details"]}


def assert_it_recovers(clerk, workspace):
    live, done, old = (workspace / name for name in ("live", "completed/done", "completed/old"))
    wait_for(
        lambda: (
            (live / "progress.md").read_text() == PROSE and "a.log.gz" in rows(old) and rows(done)
        )
    )
    wait_for(lambda: not leftovers(workspace) and not codes(clerk), message=clerk.workspace)
    wait_for(lambda: all(map(manifest_matches, (live, done, old))))
    wait_for(lambda: "completed/done/" in (workspace / "index.md").read_text())
    assert (live / ".state/events.log").read_text() == EVENTS
    assert gzip.decompress((old / "a.log.gz").read_bytes()).decode() == OUTPUT
    assert not (old / "a.log").exists()


class Disk:
    """A small tmpfs that only the commands run with `inside` see at `path`.

    Tests reach it through `view`.
    """

    def __init__(self, path, pid):
        self.path, self.view = path, Path(f"/proc/{pid}/root{path}")
        self.inside = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]

    def remount(self, option):
        subprocess.run(
            [*self.inside, "mount", "-o", f"remount,bind,{option}", self.path], check=True
        )

    def fill(self, spare=0):
        with open(self.view / ".filler", "wb", buffering=0) as file:
            with contextlib.suppress(OSError):
                while True:
                    file.write(bytes(4096))
            file.truncate(file.tell() - spare)


@pytest.fixture
def disk(workspace):
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs unshare and nsenter")
    script = 'mount -t tmpfs -o size=512k none "$0" && echo mounted && read line'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script, workspace], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs in a private namespace")
        yield Disk(workspace, holder.pid)


@pytest.mark.parametrize(("lease", "spare_pages"), [(True, 0), (True, 12), (False, 8)])
def test_a_full_disk(clerk, disk, lease, spare_pages):
    """With a few pages spare, the disk runs out in the middle of a write."""
    before = give_every_job_work(disk.view)
    disk.fill(spare_pages * 4096)
    clerk.configure(**SETTINGS, lease=lease)
    clerk.start(disk.path, command=[*disk.inside, *COMMAND], wait=False)
    wait_for(lambda: "disk-full" in codes(clerk))
    assert "No space left" in " ".join(clerk.run("status", code=None).stdout.split())
    clerk.run("pause")
    assert (disk.view / "live/progress.md").read_bytes() == before["live/progress.md"]
    clerk.run("resume")
    (disk.view / ".filler").unlink()
    assert_it_recovers(clerk, disk.view)


def test_sync_fails_when_its_writes_do(clerk, disk):
    make_run(disk.view / "a")
    command = [*disk.inside, *COMMAND]
    clerk.run("sync", disk.path, command=command)
    give_every_job_work(disk.view)
    disk.fill()
    assert "No space left" in clerk.run("sync", disk.path, "--now", command=command, code=1).stderr
    (disk.view / ".filler").unlink()
    no_growth = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *command]
    assert "too large" in clerk.run("sync", disk.path, command=no_growth, code=1).stderr


def test_a_read_only_tree(clerk, disk):
    give_every_job_work(disk.view)
    disk.remount("ro")
    clerk.configure(**SETTINGS)
    clerk.start(disk.path, command=[*disk.inside, *COMMAND], wait=False)
    wait_for(lambda: codes(clerk) == {"read-only"})
    disk.remount("rw")
    assert_it_recovers(clerk, disk.view)


@pytest.mark.parametrize(
    ("step", "error", "code", "lease"),
    [
        ("^write .*events.log", "ENOSPC", "disk-full", True),
        ("^torn-write .*events.log", "EIO", "io-error", False),
        ("^fsync .*progress.md", "EIO", "io-error", True),
        ("^exchange .*progress.md", "EIO", "io-error", False),
        ("^move .*completed/done$", "EIO", "io-error", True),
        ("^move .*a.log.gz", "EROFS", "read-only", True),
        ("^read .*/result", "EIO", "io-error", True),
    ],
)
def test_a_call_that_keeps_failing(clerk, workspace, step, error, code, lease):
    before = give_every_job_work(workspace)
    switch, trace = write(clerk.home / "failing"), clerk.home / "trace"
    # A schedule that fires every second would be a retry of its own.
    clerk.configure(**QUICK, lease=lease, compress_schedule="0 0 1 1 *")
    clerk.places.write_state("compressed", {"paths": {str(workspace): 0}})
    failing = launcher.command(under=workspace, match=step, error=error, switch=switch, trace=trace)
    clerk.start(workspace, command=failing, wait=False)
    wait_for(lambda: codes(clerk) == {code}, message=clerk.workspace)

    def attempts():
        return [float(line.split()[0]) for line in trace.read_text().splitlines()]

    wait_for(
        lambda: (
            any(later - earlier > 0.9 for earlier, later in pairwise(attempts()))
            or len(attempts()) > 12
        )
    )
    assert len(attempts()) <= 12
    clerk.run("pause")
    after = contents(workspace)
    assert after["live/progress.md"] in (before["live/progress.md"], PROSE.encode())
    assert (
        after.get("completed/old/a.log")
        or gzip.decompress(after["completed/old/a.log.gz"]) == OUTPUT.encode()
    )
    clerk.run("resume")
    switch.unlink()
    assert_it_recovers(clerk, workspace)


@pytest.fixture
def unprivileged():
    """The command, without root's right to read and write anything."""
    if os.geteuid():
        return COMMAND
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
    if not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("root needs setpriv to give up its rights")
    return [*prefix, *COMMAND]


def test_unreadable_files_and_folders(clerk, workspace, unprivileged):
    give_every_job_work(workspace)
    other = make_run(workspace / "other", **{"out/secret": "1", "plain": "2"})
    clerk.configure(events=False, relocate=False, compress=False)
    clerk.sync(workspace)
    listed = rows(other)
    closed = {
        path: path.stat().st_mode
        for path in (workspace / "live/progress.md", other / "out", other / "plain")
    }
    for path in closed:
        path.chmod(0)
    clerk.configure(**SETTINGS)
    clerk.start(workspace, command=unprivileged, wait=False)
    wanted = {("permission-denied", str(path)) for path in closed}
    wait_for(
        lambda: {(f["code"], f["path"]) for f in clerk.workspace()["finding_details"]} == wanted
    )
    assert rows(other) == listed
    for path, mode in closed.items():
        path.chmod(mode)
    assert_it_recovers(clerk, workspace)


def _flip_bytes(path):
    data = bytearray(path.read_bytes())
    data[200::97] = bytes(byte ^ 1 for byte in data[200::97])
    path.write_bytes(data)


DAMAGE = {
    "deleted": lambda path: shutil.rmtree(path.parent),
    "garbage": lambda path: path.write_bytes(b"not a database" * 1000),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2 + 1),
    "bit rot": _flip_bytes,
}


def test_a_damaged_cache_costs_only_time(clerk, workspace):
    give_every_job_work(workspace)
    clerk.sync(workspace)
    before, cache = snapshot(workspace), clerk.home / "cache/cache.sqlite3"
    for name, damage in DAMAGE.items():
        damage(cache)
        report = clerk.sync(workspace)
        assert (report["actions"], report["findings"], snapshot(workspace)) == ([], [], before), (
            name
        )
    trace = write(clerk.home / "trace")
    clerk.run(
        "sync", workspace, command=launcher.command(under=workspace, match="^read", trace=trace)
    )
    assert not trace.read_text(), "the cache was not rebuilt, so files were hashed again"


def test_a_cache_deleted_under_the_daemon_is_rebuilt(clerk, workspace):
    run = make_run(workspace / "a", file="1")
    clerk.start(workspace)
    cache = clerk.home / "cache/cache.sqlite3"
    wait_for(cache.exists)
    DAMAGE["deleted"](cache)
    write(run / "file", "2")
    wait_for(lambda: manifest_matches(run))
    assert clerk.stop() == 0
    assert cache.exists()


def test_a_deleted_sidecar_is_made_and_locked_again(clerk, workspace, tmp_path):
    run = make_run(workspace / "a", **{"progress.md": event(1)})
    clerk.configure(**QUICK)
    daemon = clerk.start(workspace)
    shutil.rmtree(workspace / ".runclerk")
    append(run / "progress.md", event(2))
    wait_for(lambda: (run / ".state/events.log").read_text() == event(1) + event(2))
    assert (workspace / ".runclerk/.gitignore").read_text() == "*\n"
    assert str(daemon.pid) in Clerk(tmp_path / "other-home").run("watch", workspace, code=1).stderr


def test_a_failed_rewrite_of_a_finished_run_is_not_a_change_after_its_finish(clerk, workspace):
    run = make_run(workspace / "completed/a", "done", **{"progress.md": NARRATIVE})
    clerk.configure(events=False)
    clerk.sync(workspace)
    clerk.configure()
    switch = write(clerk.home / "failing")
    failing = launcher.command(
        under=workspace, match="ftruncate .*progress.md", error="EIO", switch=switch
    )
    assert "io-error" in clerk.run("sync", workspace, "--now", command=failing).stdout
    assert clerk.sync(workspace)["findings"] == []
    assert (run / "progress.md").read_text() == PROSE and manifest_matches(run)


def test_a_half_rewritten_file_without_its_journal_is_left_alone(clerk, workspace):
    run = make_run(workspace / "a", **{"progress.md": NARRATIVE})
    killer = launcher.command(under=workspace, match="torn-pwrite .*progress.md", nth=1)
    clerk.run("sync", workspace, "--now", command=killer, code=-signal.SIGKILL)
    assert not clerk.codes(workspace)
    shutil.rmtree(workspace / ".runclerk")
    text = (run / "progress.md").read_text()
    assert [finding["code"] for finding in clerk.sync(workspace)["findings"]] == [
        "interrupted-rewrite"
    ]
    assert (run / "progress.md").read_text() == text
    assert (run / ".state/events.log").read_text() == EVENTS
    assert all(f"note {number}\n" in text for number in range(300))
