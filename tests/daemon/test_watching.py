"""Each way in which a file watcher misses changes. Rescans are off, so none of them can hide."""

import os
import random
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
from support import (
    COMMAND,
    QUICK,
    event,
    linux_only,
    make_run,
    manifest_matches,
    rows,
    sha,
    wait_for,
    write,
)
from support.launchers import (
    TREE_WATCHER,
    assert_seen,
    codes_in_status,
    is_indexed,
    patched,
    unwatched_folders,
    watched_inodes,
    with_inotify_limit,
)

FOLDERS = int(os.environ.get("RUNCLERK_TEST_FOLDERS", "300"))
"""How many folders are watched in the overflow test. The long form sets 30000."""
both_watchers = pytest.mark.parametrize("command", [COMMAND, TREE_WATCHER], ids=["native", "tree"])


@pytest.fixture(autouse=True)
def no_rescans(clerk):
    clerk.configure(**QUICK, poll_every="100ms")


@contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_a_run_renamed_into_a_folder_just_made_stays_watched(clerk, tmp_path):
    workspaces = [tmp_path / f"w{number}" for number in range(20)]
    for workspace in workspaces:
        make_run(workspace / "run", "unheard-of", **{"logs/a": "a"})
    clerk.start(*workspaces)
    for workspace in workspaces:
        os.mkdir(workspace / "completed")
        os.rename(workspace / "run", workspace / "completed/run")
    clerk.wait_until_idle()
    for workspace in workspaces:
        assert_seen(workspace / "completed/run", "logs/later")


def test_a_folder_made_just_before_its_run_is_renamed_is_watched(clerk, workspace):
    for number in range(20):
        make_run(workspace / f"old{number}")
    clerk.start(workspace)
    for number in range(20):
        os.mkdir(workspace / f"old{number}/logs")
        os.rename(workspace / f"old{number}", workspace / f"new{number}")
    clerk.wait_until_idle()
    for number in range(20):
        assert_seen(workspace / f"new{number}", "logs/later")
    assert clerk.workspace()["active"] == 20


@linux_only
def test_random_folder_operations_leave_no_folder_unwatched(clerk, workspace, tmp_path):
    chance, outside = random.Random(0), tmp_path / "outside"
    outside.mkdir()
    daemon = clerk.start(workspace)
    for number in range(400):
        folders = sorted(folder for folder, _, _ in os.walk(workspace) if ".runclerk" not in folder)
        source, parent = (
            chance.choice(folders),
            chance.choice([*folders, *[str(workspace)] * (len(folders) // 8)]),
        )
        target, roll = f"{parent}/d{number}", chance.random()
        if roll < 0.5 or source == str(workspace):
            os.makedirs(f"{target}/inner")
        elif roll < 0.55:
            os.rename(source, outside / str(number))
        elif roll < 0.65 and (away := sorted(outside.iterdir())):
            os.rename(away[0], target)
        elif not f"{parent}/".startswith(f"{source}/"):
            os.rename(source, target)
    clerk.wait_until_idle()
    # A run that has had many passes rests before its last one, which does not count as backlog.
    inodes = {
        os.stat(folder).st_ino for folder, _, _ in os.walk(workspace) if ".runclerk" not in folder
    }
    wait_for(lambda: watched_inodes(daemon) == inodes)
    runs = sorted(workspace.glob("d*"))
    assert clerk.workspace()["active"] == len(runs) > 1
    for run in runs:
        assert_seen(run, f"{max((folder for folder, _, _ in os.walk(run)), key=len)}/later")


def test_swapped_runs_are_each_watched_under_their_new_name(clerk, workspace):
    one, two = (make_run(workspace / name, **{f"out/{name}": name}) for name in ("one", "two"))
    daemon = clerk.start(workspace)
    with stopped(daemon):
        one.rename(workspace / "spare")
        two.rename(one)
        (workspace / "spare").rename(two)
    clerk.wait_until_idle()
    for run in (one, two):
        assert_seen(run, "out/later")
        assert manifest_matches(run)


@linux_only
@pytest.mark.timeout(180 + FOLDERS // 30)
def test_an_overflow_is_fixed_by_one_rescan(clerk, workspace):
    runs = [make_run(workspace / f"run{number}") for number in range(max(2, FOLDERS // 30))]
    for run in runs:
        for number in range(29):
            (run / f"d{number}").mkdir()
    quiet, doomed, renamed = (
        make_run(workspace / name, **{"out/a": "a"}) for name in ("quiet", "doomed", "before")
    )
    daemon = clerk.start(workspace, wait=False)
    clerk.wait_until_idle(600)
    assert len(watched_inodes(daemon)) > FOLDERS

    with stopped(daemon):
        for number in range(40_000):
            with open(f"{runs[number % len(runs)]}/d{number % 29}/{number}", "w") as file:
                file.write(str(number))
        # The queue is full by now, so nothing tells of these.
        write(quiet / "new/deep/b", "b")
        make_run(workspace / "tasks/born")
        shutil.rmtree(doomed)
        renamed.rename(workspace / "after")
    wait_for(lambda: "events were lost" in clerk.output())
    clerk.wait_until_idle(600)

    assert all(
        manifest_matches(run)
        for run in [*runs, quiet, workspace / "tasks/born", workspace / "after"]
    )
    assert clerk.workspace()["active"] == len(runs) + 3
    assert unwatched_folders(daemon, workspace) == []
    assert_seen(quiet, "new/deep/later")
    assert_seen(workspace / "after", "out/later")
    assert clerk.output().count("events were lost") == 1


@linux_only
def test_letting_go_of_a_big_workspace_does_not_deafen_the_others(clerk, workspace, tmp_path):
    big = tmp_path / "big"
    for number in range(FOLDERS):
        (big / f"run{number // 100}/d{number}").mkdir(parents=True)
    run = make_run(workspace / "run")
    clerk.configure([big, workspace], **QUICK)
    daemon = clerk.start()
    clerk.run("remove", big)
    clerk.wait_until_idle()
    assert len(watched_inodes(daemon)) == 2
    assert_seen(run, "later")
    assert clerk.output().count("events were lost") <= 1


@linux_only
def test_a_lost_events_notice_reaches_the_tree_watcher(clerk, workspace):
    run, quiet = make_run(workspace / "busy"), make_run(workspace / "quiet")
    daemon = clerk.start(workspace, command=TREE_WATCHER)
    with open("/proc/sys/fs/inotify/max_queued_events") as limit, stopped(daemon):
        for number in range(int(limit.read()) + 10):
            os.utime(run / ("run.json" if number % 2 else "index.json"))
        write(quiet / "unannounced", "text")
    wait_for(lambda: manifest_matches(quiet))
    assert "events were lost" in clerk.output()


@linux_only
def test_reading_causes_no_events(clerk, workspace):
    run = make_run(workspace / "run", a="a", b="b")
    daemon = clerk.start(workspace)
    with open("/proc/sys/fs/inotify/max_queued_events") as limit, stopped(daemon):
        for _ in range(int(limit.read()) // 2 + 10):
            (run / "a").read_bytes(), (run / "b").read_bytes()
    assert_seen(run, "later")
    assert "events were lost" not in clerk.output()


@both_watchers
def test_files_written_straight_after_their_folders_are_indexed(clerk, workspace, command):
    clerk.start(workspace, command=command)
    for number in range(300):
        write(workspace / f"run{number % 30}/a{number}/b/c/file", str(number))
    for number in range(30):
        wait_for(lambda run=workspace / f"run{number}": manifest_matches(run))


@both_watchers
def test_a_file_that_is_never_closed_is_indexed(clerk, workspace, command):
    run = make_run(workspace / "run")
    clerk.start(workspace, command=command)
    with open(run / "held.log", "wb", buffering=0) as file:
        for _ in range(2):
            file.write(b"more\n")
            wait_for(lambda: manifest_matches(run))
            clerk.wait_until_idle()


@both_watchers
def test_moves_out_of_and_into_the_tree_are_followed(clerk, workspace, tmp_path, command):
    run = make_run(workspace / "run", **{"out/a": "a", "b": "b"})
    clerk.start(workspace, command=command)
    (run / "out").rename(tmp_path / "out")
    (run / "b").rename(tmp_path / "b")
    wait_for(lambda: list(rows(run)) == ["run.json"])
    (tmp_path / "out").rename(run / "back")
    wait_for(lambda: "back/a" in rows(run))
    clerk.wait_until_idle()
    assert_seen(run, "back/later")

    run.rename(tmp_path / "run")
    make_run(tmp_path / "guest", **{"out/a": "a"}).rename(workspace / "guest")
    wait_for(
        lambda: (
            "guest" in (overview := (workspace / "index.md").read_text())
            and "[run]" not in overview
        )
    )
    clerk.wait_until_idle()
    assert_seen(workspace / "guest", "out/later")


@both_watchers
def test_a_run_is_watched_after_runclerk_has_moved_it(clerk, workspace, command):
    if (
        command is TREE_WATCHER
    ):  # On Linux, watchdog's observer can lose a folder that moves into one just made.
        (workspace / "completed").mkdir()
    clerk.start(workspace, command=command)
    run = make_run(workspace / "run", **{"progress.md": f"prose\n{event()}", "out/a": "a"})
    wait_for(lambda: (run / ".state/events.log").read_text() == event())
    write(run / "run.json", {"status": "done"})
    moved = workspace / "completed/run"
    wait_for(moved.exists)
    clerk.wait_until_idle()
    assert_seen(moved, "out/later")
    write(moved / "run.json", {"status": "running"})
    wait_for(run.exists)
    clerk.wait_until_idle()
    assert_seen(run, "out/last")


@both_watchers
def test_a_root_that_is_a_link_is_watched(clerk, workspace, tmp_path, command):
    run = make_run(workspace / "run")
    (tmp_path / "link").symlink_to(workspace)
    clerk.start(tmp_path / "link", command=command)
    assert clerk.workspace()["path"] == str(workspace)
    assert_seen(run, "later")


@both_watchers
def test_overlapping_roots_do_not_take_each_others_watches(clerk, workspace, command):
    outer, inner = make_run(workspace / "run"), workspace / ".planning/plan"
    write(inner / "task_plan.md", "# Plan\n")
    clerk.configure([workspace / ".planning", {"path": str(workspace), "layout": "plain"}], **QUICK)
    clerk.start(command=command)
    assert len(clerk.status()["workspaces"]) == 2
    for run in (outer, inner):
        assert_seen(run, "later")
    clerk.run("remove", workspace / ".planning")
    clerk.wait_until_idle()
    assert_seen(outer, "last")


@pytest.mark.parametrize(
    ("command", "where"),
    [
        ("native", "event_router.EventRouter.on_run_event"),
        pytest.param(
            "native", "watch.inotify.InotifyWatcher._parse_event_buffer", marks=linux_only
        ),
        ("tree", "event_router.EventRouter.on_run_event"),
    ],
)
def test_a_dead_watcher_is_replaced(clerk, workspace, tmp_path, command, where):
    module, owner, method = where.rsplit(".", 2)
    fuse = tmp_path / "fuse"
    code = f"""
import inspect, os
from runclerk.daemon.{module} import {owner} as Owner
original = inspect.getattr_static(Owner, {method!r})
def failing(self, *arguments, **options):
    if os.path.exists({str(fuse)!r}):
        os.unlink({str(fuse)!r})
        raise RuntimeError("the fuse has blown")
    return original.__get__(self, Owner)(*arguments, **options)
setattr(Owner, {method!r}, failing)
"""
    launcher = patched(code) if command == "native" else [*TREE_WATCHER[:2], code + TREE_WATCHER[2]]
    run = make_run(workspace / "run", **{"out/a": "a"})
    clerk.start(workspace, command=launcher)
    write(fuse)
    assert_seen(run, "out/unannounced")
    wait_for(lambda: "the watcher has died" in clerk.output())
    clerk.wait_until_idle()
    assert_seen(run, "out/later")
    assert clerk.workspace()["state"] == "watching"
    assert clerk.output().count("the watcher has died") == 1
    assert clerk.stop() == 0


@linux_only
def test_one_root_is_polled_while_another_is_watched(clerk, tmp_path):
    polled, watched = (make_run(tmp_path.resolve() / name / "a") for name in ("polled", "watched"))
    clerk.configure(
        [{"path": str(polled.parent), "poll": True}, watched.parent], **QUICK, poll_every="100ms"
    )
    daemon = clerk.start(wait=False)
    wait_for(
        lambda: (
            [entry["state"] for entry in clerk.status()["workspaces"]] == ["polling", "watching"]
        )
    )
    assert_seen(polled, "new")
    assert str(polled) in unwatched_folders(daemon, polled) and not unwatched_folders(
        daemon, watched
    )
    clerk.configure([polled.parent], **QUICK)
    clerk.run("reload")
    wait_for(lambda: clerk.workspace()["state"] == "watching")


def test_polling_does_all_the_jobs_without_a_watch(clerk, workspace):
    clerk.start(workspace, "--poll", wait=False)
    wait_for(lambda: clerk.workspace()["state"] == "polling")
    make_run(workspace / "run", "done", **{"progress.md": event(), "a/b/c": "c"})
    moved = workspace / "completed/run"
    wait_for(
        lambda: (moved / ".state/events.log").read_text() == event() and manifest_matches(moved)
    )
    wait_for(lambda: "completed/run/" in (workspace / "index.md").read_text())
    shutil.rmtree(moved)
    wait_for(lambda: "completed/run/" not in (workspace / "index.md").read_text())
    assert "polling" in clerk.run("status").stdout


@linux_only
@pytest.mark.parametrize(
    ("reached", "command"),
    [("at start", COMMAND), ("later", COMMAND), ("at start", TREE_WATCHER)],
    ids=["at-start", "later", "tree"],
)
def test_at_the_watch_limit_it_polls_and_names_the_sysctl(clerk, workspace, reached, command):
    run = make_run(workspace / "run")
    deep = "/".join("d" * 30)
    if reached == "at start":
        (run / deep).mkdir(parents=True)
    daemon = clerk.start(
        workspace, command=with_inotify_limit("max_inotify_watches", 20, command), wait=False
    )
    if reached == "later":
        wait_for(lambda: clerk.workspace()["state"] == "watching")
        (run / deep).mkdir(parents=True)
    wait_for(lambda: clerk.workspace()["state"] == "polling")
    assert codes_in_status(clerk) == ["watch-limit"]
    assert "fs.inotify.max_user_watches" in clerk.run("status", code=None).stdout
    assert_seen(run, f"{deep}/later")
    assert_seen(make_run(workspace / "second"), "later")
    if command is COMMAND:
        assert watched_inodes(daemon) == set()

    shutil.rmtree(run / "d")
    clerk.run("reload")
    wait_for(lambda: clerk.workspace()["state"] == "watching")
    clerk.wait_until_idle()
    assert codes_in_status(clerk) == []
    assert_seen(run, "last")


@linux_only
def test_with_no_inotify_instance_to_be_had_it_polls(clerk, workspace):
    run = make_run(workspace / "run")
    clerk.start(workspace, command=with_inotify_limit("max_inotify_instances", 0), wait=False)
    wait_for(lambda: clerk.workspace()["state"] == "polling")
    assert "fs.inotify.max_user_instances" in clerk.run("status", code=None).stdout
    assert_seen(run, "later")


@both_watchers
def test_removing_runs_under_the_daemon_succeeds_and_nothing_comes_back(clerk, workspace, command):
    files = {f"d{number % 10}/{number}": str(number) for number in range(200)}
    runs = [
        make_run(workspace / f"run{number}", **files, **{"progress.md": event()})
        for number in range(6)
    ]
    keeper = make_run(workspace / "keeper")
    clerk.start(workspace, command=command)
    for run in runs:
        subprocess.run(["rm", "-rf", run], check=True)
    wait_for(lambda: clerk.workspace()["active"] == 1)
    clerk.wait_until_idle()
    assert sorted(os.listdir(workspace)) == [".runclerk", "index.md", "keeper"]
    assert is_indexed(keeper) and codes_in_status(clerk) == []


def test_a_change_that_puts_size_and_mtime_back_is_seen(clerk, workspace):
    run = make_run(workspace / "run", data="before")
    clerk.start(workspace)
    status = (run / "data").stat()
    write(run / "data", "after!")
    os.utime(run / "data", ns=(status.st_atime_ns, status.st_mtime_ns))
    wait_for(lambda: rows(run)["data"]["sha"] == sha("after!"))
