"""The history's store: its size, its bounds, and what happens when it fails."""

import hashlib
import os
import shutil
import sqlite3
import time
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import event, make_run, manifest_matches, prose, wait_for, write
from support.layouts import plan

from runclerk.commands.session import Session
from runclerk.history import capture
from runclerk.history.store import texts, versions
from runclerk.history.store.database import Database
from runclerk.schemas.errors import UsageError


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0}, raising=False)


def sync(*arguments):
    return [finding.code for finding in prose.sync(*arguments)]


def kept(clerk):
    """Every version of `notes.md` that can be read, by run and number."""
    store = Database(clerk.places)
    with store.reading() as database:
        found = {
            (run.name, version.number): texts.read(database, version.sha)
            for run in versions.all_runs(database)
            for version in versions.all_versions(database, run.id)
            if version.file == "notes.md"
        }
    store.close()
    return found


def store_size(clerk):
    return sum(path.stat().st_size for path in (clerk.home / "state/history").iterdir())


def noise(seed, size):
    return Random(seed).randbytes(size)


def add(database, data, base=None):
    sha = hashlib.sha256(data).digest()
    if base is None:
        with texts.adding_first(database, {sha: data}):
            pass
    else:
        texts.add(database, sha, data, hashlib.sha256(base).digest(), len(base))
    return sha


def test_any_series_of_edits_reads_back(clerk):
    store = Database(clerk.places)

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(
        st.lists(
            st.tuples(
                st.integers(0, 900), st.integers(0, 40), st.sampled_from([b"", b"a", b"ab" * 400])
            )
        )
    )
    def check(edits):
        with store.writing() as database:
            series = [b"ab" * 300 + noise(1, 200)]
            for start, dropped, added in edits:
                series.append(series[-1][:start] + added + series[-1][start + dropped :])
            shas = [
                add(database, data, base)
                for data, base in zip(series, [None, *series], strict=False)
            ]
            assert [texts.read(database, sha) for sha in shas] == series
            database.execute("DELETE FROM texts")

    check()
    store.close()


@pytest.mark.parametrize(("size", "appends"), [(300_000, 200), (9 << 20, 2)])
def test_an_append_costs_little(clerk, size, appends):
    store, data = Database(clerk.places), noise(1, size)
    with store.writing() as database:
        add(database, data)
        for number in range(appends):
            data, base = data + b"line %d\n" % number, data
            sha = add(database, data, base)
        assert texts.read(database, sha) == data
    store.close()
    assert store_size(clerk) < size * 1.01 + 420_000


def test_a_text_in_many_runs_is_stored_once(clerk, workspace):
    for number in range(10):
        make_run(workspace / f"run-{number}", **{"notes.md": noise(1, 200_000)})
    sync(clerk, workspace)
    assert len(kept(clerk)) == 10
    assert store_size(clerk) < 620_000


def test_history_keep_counts_from_when_a_version_ended(clerk, workspace, tmp_path):
    clerk.configure(stale_after="off")
    lines, other = noise(1, 5000), tmp_path.resolve() / "other"
    for run in (workspace / "stays", workspace / "goes", other / "with-its-workspace"):
        make_run(run, **{"notes.md": lines})
    sync(clerk, workspace)
    sync(clerk, other)
    write(workspace / "stays/notes.md", lines + b"more")
    shutil.rmtree(workspace / "goes")
    shutil.rmtree(other)
    sync(clerk, workspace, 100)
    sync(clerk, workspace, 129)
    assert len(kept(clerk)) == 4
    sync(clerk, workspace, 131)
    assert kept(clerk) == {("stays", 2): lines + b"more"}


def test_what_is_left_of_a_former_run_expires_only_once_it_is_deleted(clerk, tmp_path):
    planning = tmp_path.resolve() / "shop/.planning"
    for name in ("dark", "light"):
        write(planning / name / "task_plan.md", plan("pending"))
    write(planning / "dark/notes.md", "still here\n")
    sync(clerk, planning)
    (planning / "dark/task_plan.md").unlink()
    for days_ahead in (0, 40):
        sync(clerk, planning, days_ahead)
    shutil.rmtree(planning / "dark")
    for days_ahead in (50, 79):
        sync(clerk, planning, days_ahead)
    assert kept(clerk) == {("dark", 1): b"still here\n"}
    sync(clerk, planning, 81)
    assert kept(clerk) == {}


def test_the_finding_goes_by_itself_after_some_days(clerk, workspace):
    make_run(workspace / "a", **{"progress.md": " ".join(f"word{number}" for number in range(50))})
    sync(clerk, workspace)
    write(workspace / "a/progress.md", "")
    assert sync(clerk, workspace) == sync(clerk, workspace, 2) == ["overwritten"]
    assert sync(clerk, workspace, 4) == []


@pytest.mark.parametrize("for_the_root", [False, True])
def test_history_max_drops_the_oldest_first_and_last_versions_last(clerk, workspace, for_the_root):
    limit = {"history_max": "500 kB"}
    clerk.configure([{"path": str(workspace), **limit}]) if for_the_root else clerk.configure(
        **limit
    )
    make_run(workspace / "old", **{"notes.md": noise(0, 100_000)})
    for number in range(1, 7):
        make_run(workspace / "busy", **{"notes.md": noise(number, 100_000)})
        assert sync(clerk, workspace) == []
    assert {("old", 1), ("busy", 5), ("busy", 6)} <= kept(clerk).keys()
    assert ("busy", 2) not in kept(clerk)
    for number in range(5):
        make_run(workspace / f"new-{number}", **{"notes.md": noise(10 + number, 100_000)})
    assert sync(clerk, workspace) == ["history-full"]
    assert ("old", 1) not in kept(clerk)
    assert all(kept(clerk).values())
    assert store_size(clerk) < 900_000
    clerk.configure()
    assert sync(clerk, workspace) == []
    assert {path.read_bytes() for path in workspace.glob("*/notes.md")} <= {*kept(clerk).values()}


@pytest.mark.parametrize("size", ["lots", "1,5GB", "-1MB", "0", "5 parsecs"])
def test_a_bad_size_is_refused(clerk, size):
    clerk.configure(history_max=size)
    with pytest.raises(UsageError, match=r"history_max: .* is not a size"):
        Session(clerk.places)


def spoil_the_head(path):
    write(path, b"not a database" * 1000)


def claim_a_later_format(path):
    with sqlite3.connect(path) as database:
        database.execute("PRAGMA user_version = 99")
    database.close()


def put_a_file_in_its_way(path):
    shutil.rmtree(path.parent)
    write(path.parent)


@pytest.mark.parametrize(
    ("harm", "codes", "goes_on"),
    [
        (spoil_the_head, ["history-damaged"], True),
        (lambda path: shutil.rmtree(path.parent), [], True),
        (claim_a_later_format, ["history-failed"], False),
        (put_a_file_in_its_way, ["history-failed"], False),
    ],
)
def test_the_jobs_go_on_whatever_happens_to_the_store(clerk, workspace, harm, codes, goes_on):
    make_run(workspace / "quiet", **{"notes.md": "quiet"})
    sync(clerk, workspace)
    harm(clerk.home / "state/history/history.sqlite3")
    make_run(workspace / "a", "done", **{"progress.md": f"note\n{event()}"})
    assert sync(clerk, workspace) == codes
    assert (workspace / "completed/a/progress.md").read_text() == "note\n"
    assert manifest_matches(workspace / "completed/a")
    assert not goes_on or kept(clerk) == {("quiet", 1): b"quiet"}


def test_damage_is_reported_once_for_all_workspaces(clerk, tmp_path):
    clerk.configure([make_run(tmp_path / name / "runs/a").parent for name in ("shop", "blog")])
    clerk.run("sync")
    spoil_the_head(clerk.home / "state/history/history.sqlite3")
    assert [finding["code"] for finding in clerk.json("sync")["findings"]] == ["history-damaged"]
    assert [finding["code"] for finding in clerk.json("doctor", code=1)] == ["history-damaged"]
    clerk.start()
    wait_for(lambda: sum(entry["findings"] for entry in clerk.json("status")["workspaces"]) == 2)
    shown = clerk.run("status").stdout
    assert shown.count("history-damaged") == 1 and "more;" not in shown


def test_damage_deep_inside_is_found_and_never_restored(clerk, workspace):
    run = make_run(workspace / "a", **{"notes.md": "precious " * 9000})
    sync(clerk, workspace)
    path = clerk.home / "state/history/history.sqlite3"
    write(run / "notes.md", "new")
    write(path, path.read_bytes().replace(b"precious", b"specious", 1))
    assert "is damaged" in clerk.run("restore", run, "notes.md", code=1).stderr
    assert (run / "notes.md").read_text() == "new"
    write(path, path.read_bytes()[:-40_000] + bytes(40_000))
    assert "history-damaged" in clerk.codes(workspace)
    clerk.run("doctor", "--fix", workspace, code=1)
    assert kept(clerk) == {("a", 1): b"new"}
    shutil.rmtree(clerk.home / "state/history.damaged")
    assert sync(clerk, workspace) == []


def test_versions_that_a_full_disk_refused_are_kept_later(clerk, workspace, monkeypatch):
    make_run(workspace / "a")
    sync(clerk, workspace)
    run, connect = make_run(workspace / "b", **{"notes.md": noise(1, 100_000)}), Database._connect

    def connect_without_room(store):
        (connection := connect(store)).execute("PRAGMA max_page_count = 1")
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(Database, "_connect", connect_without_room)
        assert sync(clerk, workspace) == ["history-full"]
        assert sync(clerk, workspace) == ["history-full"]
    assert manifest_matches(run)
    assert sync(clerk, workspace) == []
    assert kept(clerk) == {("b", 1): noise(1, 100_000)}


def test_restore_replaces_nothing_that_the_history_has_no_room_for(clerk, workspace):
    clerk.configure(history_max="300kB")
    run = make_run(workspace / "a", **{"notes.md": "first"})
    sync(clerk, workspace)
    write(run / "notes.md", noise(1, 900_000))
    assert "cannot hold" in clerk.run("restore", run, "notes.md", code=1).stderr
    assert (run / "notes.md").read_bytes() == noise(1, 900_000)


def test_files_that_have_no_room_are_not_copied_again_until_they_change(
    clerk, workspace, monkeypatch
):
    clerk.configure(history_max="300kB")
    run = make_run(workspace / "a", **{f"{n}.md": noise(n, 100_000) for n in range(6)})
    time_of_writing = time.time()
    monkeypatch.setattr(capture, "trusted_at", lambda stamp: time_of_writing)
    assert sync(clerk, workspace) == ["history-full"]
    stored = []
    monkeypatch.setattr(texts, "add", lambda *arguments: stored.append(arguments))
    monkeypatch.setattr(texts, "_absent", lambda database, shas: stored.extend(shas) or [])
    write(run / "out.log", "a line")
    assert sync(clerk, workspace) == ["history-full"]
    assert stored == []


@pytest.mark.parametrize("seed", range(4))
def test_the_text_that_an_open_finding_names_can_always_be_restored(clerk, workspace, seed):
    chance = Random(seed)
    clerk.configure(history_max="150kB", history_keep="1s", stale_after="off")
    plans = [workspace / name / "task_plan.md" for name in ("a", "b", "c")]
    named = {}
    for step in range(25):
        path = chance.choice(plans)
        action = chance.choice(
            ["write", "write", "overwrite", "overwrite", "edit", "delete", "noise"]
        )
        if action == "write" or not path.exists():
            make_run(path.parent, **{path.name: prose.prose((seed * 100 + step), 100)})
            named.pop(path, None)
            if path in set(open_findings(clerk, workspace, step)):
                clerk.run("doctor", "--fix", path)
        elif action == "overwrite":
            before = path.read_bytes()
            had_copy = clerk.json("history", path.parent)
            had_copy = any(row["sha"] == hashlib.sha256(before).hexdigest() for row in had_copy)
            write(path, f"stub {step}\n")
            if had_copy and len(before) > 1000:
                named[path] = before
        elif action == "edit":
            write(path, path.read_bytes() + b"one more line\n")
        elif action == "delete":
            clerk.run("doctor", "--fix", path)
            shutil.rmtree(path.parent)
            named.pop(path, None)
        if chance.random() < 0.5 or action == "noise":
            page = f"noisy/{chance.randrange(3)}.md"
            make_run(workspace / "noisy")
            write(workspace / page, noise(step, chance.choice([40_000, 300_000])))
        assert set(open_findings(clerk, workspace, step)) == set(named)
    for path, text in named.items():
        clerk.run("restore", path)
        assert path.read_bytes() == text


def open_findings(clerk, workspace, step):
    findings = prose.sync(clerk, workspace, step / 1000)
    return [Path(finding.path) for finding in findings if finding.code == "overwritten"]


def test_restore_in_a_full_store_keeps_what_it_replaces(clerk, workspace):
    clerk.configure(history_max="600kB")
    run = make_run(workspace / "a", **{"notes.md": "first"})
    make_run(workspace / "b", **{f"{n}.md": noise(n, 100_000) for n in range(4)})
    sync(clerk, workspace)
    write(run / "notes.md", noise(9, 400_000))
    clerk.run("restore", run, "notes.md")
    assert kept(clerk)["a", 2] == noise(9, 400_000)
