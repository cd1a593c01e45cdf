"""The whole command on mounts that hide their writers, on a disk like exFAT, and as on macOS."""

import errno
import os
import shutil
import subprocess
import sys

import pytest
from support import DAY, age, event, make_run, manifest_matches, rows, sha, write
from support.launchers import patched
from support.repositories import listed, sync

from runclerk.commands.session import Session
from runclerk.engine.forked import in_processes
from runclerk.storage.system import mounts

LIKE_EXFAT = patched("""
import errno, os
from runclerk.storage.writes import renames
def refuse(*_, **__):
    raise PermissionError(errno.EPERM, "Operation not permitted")
os.link = os.fchmod = refuse
renames._system_call = lambda: lambda *_: errno.EINVAL
""")


def old_run(workspace):
    run = make_run(
        workspace / "a", "done", **{"progress.md": f"# A\n{event()}", "test.log": "output\n" * 999}
    )
    age(run, 30 * DAY)
    return run


@pytest.fixture
def fuse_mount(workspace, tmp_path):
    (mount := tmp_path.resolve() / "mount").mkdir()
    if (
        not shutil.which("bindfs")
        or subprocess.run(["bindfs", "--no-allow-other", workspace, mount]).returncode
    ):
        pytest.skip("needs bindfs, and the right to mount it")
    yield mount
    subprocess.run(["fusermount", "-uz", mount], check=True)


def test_a_fuse_mount_is_only_indexed_until_the_user_opts_in(clerk, workspace, fuse_mount):
    run = old_run(workspace)
    [finding] = clerk.sync(fuse_mount)["findings"]
    assert (finding["code"], finding["path"]) == ("unseen-writers", str(fuse_mount))
    assert sorted(os.listdir(run)) == ["index.json", "progress.md", "run.json", "test.log"]
    assert event() in (run / "progress.md").read_text() and manifest_matches(run)

    clerk.configure(assume_local_writers=True)
    assert clerk.sync(fuse_mount)["findings"] == []
    run = workspace / "completed/a"
    assert (
        (run / "progress.md").read_text() == "# A\n"
        and (run / "test.log.gz").exists()
        and manifest_matches(run)
    )


def test_all_five_jobs_work_without_exchange_links_or_modes(clerk, workspace):
    (old_run(workspace) / "test.log").chmod(0o755)
    write(workspace / ".runclerk/lock").chmod(0o755)
    for status in ("running", "paused"):
        make_run(workspace / "b", status)
        assert (
            'findings": []'
            in clerk.run("sync", workspace, "--now", "--json", command=LIKE_EXFAT).stdout
        )
        assert status in (workspace / "index.md").read_text() and manifest_matches(workspace / "b")
    run = workspace / "completed/a"
    assert (
        (run / "progress.md").read_text() == "# A\n"
        and (run / "test.log.gz").exists()
        and manifest_matches(run)
    )


def test_nothing_forks_on_macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert list(in_processes(lambda _: os.getpid(), range(3), 2, lambda: None)) == [os.getpid()] * 3


def test_a_network_mount_gets_no_write_ahead_log_and_is_polled(clerk, workspace, monkeypatch):
    run = make_run(workspace / "a", **{"progress.md": "# A\n"})
    sync(clerk, workspace)  # The files were made on a local disk.
    monkeypatch.setattr(mounts, "kind_of", lambda descriptor: "nfs4")
    write(run / "progress.md", "# B\n")
    assert [each["code"] for each in sync(clerk, workspace)["findings"]] == ["unseen-writers"]
    stores = list(clerk.home.rglob("*.sqlite3"))
    assert [path.read_bytes()[18] for path in stores] == [1] * 3  # It is 2 with such a log.
    with Session(clerk.places) as session, session.environment.history.reading() as database:
        assert session.workspaces([str(workspace)])[0].settings.poll
        assert database.execute("PRAGMA fullfsync").fetchone() == (1,)


def test_a_file_that_is_only_in_icloud_keeps_its_row_and_is_not_retried(
    clerk, workspace, monkeypatch
):
    run = make_run(workspace / "a", **{"a.md": "a", "b.md": "b"})
    sync(clerk, workspace)
    before = rows(run)["a.md"]
    (run / "a.md").touch()  # Eviction changes the ctime.
    write(run / "b.md", "new")

    def evicting(name, *arguments, real=os.open, **options):
        if name == "a.md":
            raise OSError(errno.EDEADLK, "Resource deadlock avoided")
        return real(name, *arguments, **options)

    monkeypatch.setattr(os, "open", evicting)
    report = sync(clerk, workspace)
    assert not report["findings"] and not report["waiting"]
    assert "only in iCloud" in report["stays"][0]["reason"]
    assert rows(run)["a.md"] == before and rows(run)["b.md"]["sha"] == sha("new")


def test_the_completed_folder_may_have_another_letter_case(clerk, workspace):
    make_run(workspace / "Completed/old", "done")
    make_run(workspace / "new", "done")
    sync(clerk, workspace)
    assert sorted(listed(clerk, workspace)) == ["Completed/new", "Completed/old"]
