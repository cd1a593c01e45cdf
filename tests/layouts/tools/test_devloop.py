"""DevLoop: many projects under one root, its ledgers, and the rolling of stream.log."""

import gzip
import os
import time
from datetime import date, timedelta

import pytest
from support import (
    DAY,
    QUICK,
    age,
    append,
    git,
    linux_only,
    manifest_matches,
    rows,
    snapshot,
    wait_for,
    write,
)
from support.launchers import watched_inodes
from support.layouts import (
    OUTPUT,
    appending,
    assert_still,
    devloop_project,
    found,
    kill_and_restart,
    killed_at_each_step,
    live_codes,
    names,
    put,
)

UNIT_RUN, INTEGRATION_RUN = (
    "units/auth-be/runs/run-20260513-0731",
    "integration/runs/run-int-20260513-1031",
)
OTHERS = (
    "units/auth-be/code",
    "units/auth-be/tests",
    "prd",
    "sdd",
    "history",
    "agent-state",
    "../../memory",
)


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve() / "app"


def finished_runs(project):
    put(
        project / UNIT_RUN,
        {"result.json": {"status": "green"}, "stdout.txt": OUTPUT, "other.log": OUTPUT},
    )
    put(project / INTEGRATION_RUN, {"result.json": {}, "triage.json": {}, "process.log": OUTPUT})
    return project


def packed(project):
    return sorted(path.name for path in project.rglob("*.gz"))


def days_ago(count):
    return (date.today() - timedelta(days=count)).isoformat()


def last_written(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


def streamed(project):
    rolled = sorted(project.glob("stream.log.*.gz"), key=lambda path: path.name.removesuffix(".gz"))
    parts = [gzip.decompress(path.read_bytes()) for path in rolled]
    return b"".join([*parts, *(path.read_bytes() for path in project.glob("stream.log"))]).decode()


def test_runs_roles_and_the_overview_by_unit(clerk, root):
    project = finished_runs(devloop_project(root))
    write(
        project / UNIT_RUN.replace("auth-be", "auth-fe") / "stdout.txt",
        "the same id in another unit",
    )
    write(project / "units.json", {"units": [{"id": "auth-be", "status": "tested"}]})
    for folder in OTHERS:
        write(project / folder / "runs/run-20260513-0731/stdout.txt", OUTPUT)
    before = [snapshot(project / folder) for folder in OTHERS]
    assert clerk.sync(root)["findings"] == []

    runs = sorted(
        (run["group"], run["status"], run["finished"]) for run in clerk.json("runs", root)
    )
    assert runs == [
        ("auth-be", "green", True),
        ("auth-fe", "running", False),
        ("integration", "finished", True),
    ]
    assert {row["produced_by"] for row in rows(project / UNIT_RUN).values()} == {"Tester"}
    roles = {path: row["produced_by"] for path, row in rows(project / INTEGRATION_RUN).items()}
    assert roles == {
        "process.log": "Integrator",
        "result.json": "Integrator",
        "triage.json": "BugTriager",
    }
    overview = (project / "index.md").read_text()
    assert "| [auth-be](units/auth-be/) | tested | 1 |" in overview and "### auth-fe" in overview
    assert [snapshot(project / folder) for folder in OTHERS] == before
    assert not list(project.rglob("completed"))
    assert_still(clerk, root)


def test_compression_needs_the_projects_flag_or_the_users_setting(clerk, root):
    asked = finished_runs(devloop_project(root, compressOldRuns=True))
    silent = finished_runs(devloop_project(root, "c-2"))
    broken = put(
        asked / "units/auth-be/runs/run-20260101-0000", {"result.json": "{", "stdout.txt": OUTPUT}
    )
    age(root, 15 * DAY)
    assert found(clerk.sync(root)["findings"], broken) == [("bad-state", "result.json")]
    assert (packed(asked), packed(silent)) == (["process.log.gz", "stdout.txt.gz"], [])
    clerk.configure(compress=True)
    clerk.sync(root)
    assert packed(silent) == packed(asked)


def test_ledgers_are_checked_and_never_written(clerk, root):
    ledgers = {
        "timeline.ndjson": '{"a": 1}\nnot JSON\n{}\n',
        "bugs.ndjson": "{}\n{}\n",
        "changelog.ndjson": "{}\n",
    }
    project = put(devloop_project(root), ledgers)
    clerk.configure(**QUICK)
    clerk.start(root)
    assert wait_for(lambda: clerk.workspace()["finding_details"])[0]["message"].startswith(
        "line 2 "
    )
    write(project / "bugs.ndjson", "{}\n")
    append(project / "changelog.ndjson", '{"half": ')
    before = [snapshot(project / name) for name in ledgers]
    wait_for(lambda: live_codes(clerk) == ["bad-ledger-line", "bad-ledger-line", "ledger-shrank"])
    fixed = clerk.json("doctor", root, "--fix", code=1)
    assert found(fixed, project) == [
        ("bad-ledger-line", "changelog.ndjson"),
        ("bad-ledger-line", "timeline.ndjson"),
    ]
    assert [snapshot(project / name) for name in ledgers] == before
    write(project / "timeline.ndjson", '{"a": 1}\n{"b": 22}\n{}\n')
    append(project / "changelog.ndjson", "1}\n")
    wait_for(lambda: live_codes(clerk) == [])


def test_stream_log_rolls_on_request_and_keeps_a_week(clerk, root):
    old = {
        f"stream.log.{days_ago(days)}.gz": gzip.compress(f"{days} days\n".encode())
        for days in (8, 7)
    }
    project = put(
        devloop_project(root), {"stream.log": "yesterday\n", ".gitignore": "stream.log\n", **old}
    )
    git(project, "init")
    last_written(project / "stream.log", 1)
    clerk.sync(root)
    assert streamed(project) == "8 days\n7 days\nyesterday\n" and packed(project) == sorted(old)

    clerk.configure(roll_stream_log=True)
    assert '"/stream.log.*"' in clerk.sync(root)["findings"][0]["message"].replace("/**", "")
    write(project / ".gitignore", "stream.log\nstream.log.*\n")
    with open(project / "stream.log", "a"):
        assert "holds stream.log open" in clerk.sync(root)["waiting"][0]["reason"]
    clerk.sync(root)
    append(project / "stream.log", "today\n")
    clerk.sync(root)
    assert packed(project) == [f"stream.log.{days_ago(days)}.gz" for days in (7, 1)]
    assert streamed(project) == "7 days\nyesterday\ntoday\n" and "stream" not in git(
        project, "status", "--short"
    )
    assert_still(clerk, root)


def test_a_dry_run_lists_the_deletion_that_follows_a_roll(clerk, root):
    clerk.configure(roll_stream_log=True)
    project = put(devloop_project(root), {"stream.log": "long ago\n"})
    last_written(project / "stream.log", 8)
    planned = [action["detail"] for action in clerk.sync(root, "--dry-run")["actions"]]
    assert f"deleted stream.log.{days_ago(8)}.gz" in planned and streamed(project) == "long ago\n"
    assert sorted(planned) == sorted(action["detail"] for action in clerk.sync(root)["actions"])


@linux_only
def test_life_cycle_with_a_writer_and_a_kill(clerk, root):
    project = put(devloop_project(root), {"stream.log": "yesterday\n"})
    for folder in OTHERS:
        write(project / folder / "file")
    last_written(project / "stream.log", 1)
    clerk.configure(**QUICK | {"relocate_after": "500ms"}, relocate=True, roll_stream_log=True)
    with open(project / "stream.log", "a"):  # So that the roll falls among the writer's appends.
        daemon = clerk.start(root, wait=False)
        wait_for((project / "index.md").exists)
        assert not watched_inodes(daemon) & {(project / folder).stat().st_ino for folder in OTHERS}
    with appending(project / "stream.log", "line {}\n".format) as writer:
        run = put(project / UNIT_RUN, {"stdout.txt": OUTPUT})
        wait_for(lambda: manifest_matches(run))
        wait_for(lambda: list(project.glob("stream.log.*")))
        kill_and_restart(clerk, root)
        write(run / "result.json", {"status": "green"})
        wait_for(lambda: run.is_symlink() and manifest_matches(run))
    wait_for(lambda: all(path.suffix == ".gz" for path in project.glob("stream.log.*")))
    assert streamed(project) == "".join(["yesterday\n", *writer.lines])
    assert os.readlink(run) == f"../completed/{run.name}" and live_codes(clerk) == []


def test_rolling_and_moving_survive_a_kill_at_each_step(clerk, root):
    clerk.configure(relocate=True, roll_stream_log=True)
    project = put(devloop_project(root), {"stream.log": OUTPUT, f"{UNIT_RUN}/result.json": {}})
    last_written(project / "stream.log", 1)
    for copy in killed_at_each_step(clerk, project, match="(?!utime )"):
        assert streamed(copy) == OUTPUT
        assert [name for name in names(copy) if name.startswith("stream.log.")] == [
            f"stream.log.{days_ago(1)}.gz"
        ]
        assert (copy / UNIT_RUN).is_symlink() and manifest_matches(copy / UNIT_RUN)
