"""Deleting by setting aside, step by step: what is checked when, and what a crash leaves."""

import errno
import os
import time

import pytest
from support import append, contents, leftovers, write
from support.disk import own_files, rescued, set_times

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.system import processes
from runclerk.storage.writes import deletion

FILES = {"a": b"one", "out/b": b"two", "out/deep/c": b"three"}
MTIME = 1_700_000_000_123_456_789
SET_ASIDE = "rename one/"


@pytest.fixture
def files(run):
    for name, content in FILES.items():
        set_times(write(run / name, content), MTIME)


def delete(open_folder, **options):
    deletion.delete(open_folder, deletion.look(open_folder.folder, "a", "out"), **options)


def overwrite_keeping_mtime(file):
    """As `cp -p` does. Only the ctime tells."""
    changed = file.stat().st_ctime_ns
    while file.stat().st_ctime_ns == changed:
        set_times(write(file, file.read_bytes().upper()), MTIME)


def test_the_list_and_each_rename_are_on_disk_before_the_commit(open_folder, files, disk):
    delete(open_folder)
    trash = r"staging/\*"
    disk.assert_order(
        f"fsync {trash}/paths.json", f"fsync {trash}",
        f"rename one/a {trash}/0", f"fsync {trash}", "fsync one",
        f"unlink {trash}/paths.json", f"fsync {trash}", f"unlink {trash}/0",
    )  # fmt: skip


def test_what_is_put_back_is_on_disk_before_the_list_goes(open_folder, files, run, disk):
    set_times(run, MTIME)
    disk.before(SET_ASIDE, lambda: append(run / "a", "more"))
    with pytest.raises(Busy):
        delete(open_folder)
    disk.assert_order(r"move staging/\*/1 one/out", "fsync one", r"unlink staging/\*/paths.json")
    assert run.stat().st_mtime_ns == MTIME


@pytest.mark.parametrize(("options", "seconds"), [({}, 0.1), ({"grace": 3}, 3)])
def test_it_waits_for_an_open_that_was_under_way(open_folder, files, clock, options, seconds):
    delete(open_folder, **options)
    assert clock.slept == seconds


def test_nothing_seen_is_nothing_done(open_folder, disk):
    delete(open_folder)
    assert not disk.steps


@pytest.mark.parametrize("name", FILES)
def test_a_change_that_shows_early_moves_nothing(open_folder, files, run, disk, name):
    seen = deletion.look(open_folder.folder, "a", "out")
    overwrite_keeping_mtime(run / name)
    with pytest.raises(Busy, match=str(run)):
        deletion.delete(open_folder, seen)
    assert not disk.steps


def test_a_change_that_only_a_ctime_shows_keeps_the_folder(open_folder, files, run, disk):
    disk.before(SET_ASIDE, lambda: overwrite_keeping_mtime(run / "out/b"))
    with pytest.raises(Busy):
        delete(open_folder)
    assert contents(run) == {**FILES, "out/b": b"TWO"}


def test_a_folder_is_judged_by_its_entries_not_its_times(open_folder, files, run, disk):
    disk.before(SET_ASIDE, lambda: set_times(run / "out/deep", MTIME))
    delete(open_folder)
    assert not contents(run)


@pytest.mark.parametrize("name", ["a", "out/deep/c"])
def test_a_file_opened_at_the_last_moment_keeps_everything(open_folder, files, run, disk, name):
    writers = []
    disk.before(SET_ASIDE, lambda: writers.append(os.open(run / name, os.O_WRONLY)))
    with pytest.raises(Busy, match=f"{run / name} open"):
        delete(open_folder)
    os.close(writers[0])
    assert contents(run) == FILES


def test_an_older_listing_of_processes_is_not_trusted(
    open_folder, files, run, held_elsewhere, monkeypatch
):
    monkeypatch.setattr("runclerk.storage.system.leases.has_writer", lambda _: None)
    monkeypatch.setattr(
        processes, "_latest", processes._Listing({}, time.time() + 60, time.monotonic() + 60)
    )
    with held_elsewhere(run / "out/b"), pytest.raises(Busy):
        delete(open_folder)


def test_an_entry_that_someone_else_deletes_first_keeps_the_rest(open_folder, files, run, disk):
    disk.before(SET_ASIDE, (run / "a").unlink)
    with pytest.raises(Busy):
        delete(open_folder)
    assert list(contents(run)) == ["out/b", "out/deep/c"]


def test_a_folder_that_cannot_be_listed_is_never_deleted(open_folder, files, disk):
    disk.fail("open one/out/deep", errno.EACCES)
    with pytest.raises(Problem):
        deletion.look(open_folder.folder, "out")


def test_nor_one_that_would_go_only_in_part(open_folder, files, run, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, *_, **__: path != "out/deep")
    with pytest.raises(PermissionError) as raised:
        delete(open_folder)
    assert (raised.value.errno, raised.value.filename) == (
        errno.EACCES,
        f"{run}/out/deep",
    ) and contents(run) == FILES


def test_wherever_it_is_stopped_all_is_deleted_or_nothing(at_every_step, start, run, workspace):
    def build():
        write(run / "a", "one")
        write(run / "out/b", "two")
        return start()

    outcomes = {
        len(contents(run)) + len(rescued(workspace)) * 10 for _ in at_every_step(build, delete)
    }
    assert outcomes == {0, 2}


@pytest.mark.parametrize(
    "listed",
    [
        {"version": 1, "paths": ["../outside"]},
        {"version": 1, "paths": ["gone/a"]},
        {"version": 1},
        [],
        "{",
    ],
)
def test_what_cannot_go_back_is_rescued(open_folder, start, workspace, listed):
    write(workspace / ".runclerk/staging/deleting.1/paths.json", listed)
    write(workspace / ".runclerk/staging/deleting.1/0", "words")
    start()
    assert rescued(workspace) == [b"words"] and not leftovers(workspace)


def test_an_error_while_putting_back_leaves_it_for_the_next_owner(
    open_folder, files, run, disk, workspace
):
    disk.fail(r"unlink staging/\*/paths.json")
    disk.fail(r"move staging/\*/0")
    with pytest.raises(OSError, match="Input/output"):
        delete(open_folder)
    disk.fail(r"move staging/\*/0")
    open_folder.sidecar.acquire()
    assert own_files(workspace, "staging") and not rescued(workspace)
    open_folder.sidecar.acquire()
    assert contents(run) == FILES and not leftovers(workspace)


@pytest.mark.parametrize(
    ("began", "now", "busy"), [(1, 2, False), (0, 0, True), (-5, 5, True), (-2, -1, False)]
)
def test_a_change_in_the_very_tick_of_a_judgement_counts(
    open_folder, files, run, monkeypatch, began, now, busy
):
    changed = (run / "a").stat().st_ctime_ns
    monkeypatch.setattr(deletion, "disk_time", lambda _: changed + now)
    try:
        deletion.require_older(open_folder, deletion.look(open_folder.folder, "a"), changed + began)
    except Busy:
        assert busy
    else:
        assert not busy


def test_a_list_of_the_first_format_is_undone(open_folder, start, run, workspace):
    write(workspace / ".runclerk/staging/deleting.1/paths.json", {"version": 1, "paths": ["one/a"]})
    write(workspace / ".runclerk/staging/deleting.1/0", "words")
    start()
    assert contents(run) == {"a": b"words"}


@pytest.mark.parametrize("name", ["X", "a.tmp", ".git/HEAD"])
def test_a_file_of_any_name_counts(open_folder, files, run, disk, name):
    write(run / "out" / name)
    disk.before(SET_ASIDE, lambda: append(run / "out" / name, "words"))
    with pytest.raises(Busy):
        delete(open_folder)


def test_an_empty_folder_goes_too(open_folder, run):
    (run / "out").mkdir()
    delete(open_folder)
    assert not os.listdir(run)


@pytest.mark.parametrize("name", ["journal/1.2.kept", "staging/deleting.1/0"])
def test_its_own_folder_stays_while_it_holds_a_users_file(open_folder, workspace, name):
    file = write(workspace / ".runclerk" / name)
    with pytest.raises(Busy):
        deletion.delete_sidecar(open_folder.sidecar)
    assert file.exists()


@pytest.mark.parametrize("has_rescued", [True, False])
def test_otherwise_all_of_it_goes_but_rescued_files_and_the_lock_goes_late(
    open_folder, workspace, disk, has_rescued
):
    write(workspace / ".runclerk/staging/half-made")
    if has_rescued:
        write(workspace / ".runclerk/rescued/file", "words")
    set_times(workspace, MTIME)
    deletion.delete_sidecar(open_folder.sidecar)
    disk.assert_order(
        "rmdir staging",
        "unlink lock",
        *([] if has_rescued else [r"unlink \.gitignore", "rmdir .*"]),
    )
    assert [path.name for path in own_files(workspace, "")] == [
        ".gitignore",
        "rescued",
    ] * has_rescued
    assert rescued(workspace) == [b"words"] * has_rescued and workspace.stat().st_mtime_ns == MTIME
