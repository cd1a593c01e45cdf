"""Moving a run, and what is left at its old path."""

import os

import pytest
from support import contents, leftovers, write
from support.disk import own_files

from runclerk.schemas.errors import Busy
from runclerk.storage.listing import scan
from runclerk.storage.writes import moves, recovery


@pytest.mark.parametrize("check_inode", [True, False])
def test_a_move_is_one_rename_and_is_synced(top, run, workspace, disk, check_inode):
    write(run / "a", "text")
    moves.move(top, "one", "completed/2026/one", run.stat().st_ino if check_inode else None)
    assert contents(workspace) == {"completed/2026/one/a": b"text"}
    disk.assert_order("move one completed/2026/one", "fsync completed/2026", r"fsync \.")


@pytest.mark.parametrize("flags", [True, False])
def test_a_move_replaces_nothing_not_even_an_empty_folder(top, run, workspace, disk, flags):
    disk.has_rename_flags = flags
    (workspace / "completed/one").mkdir(parents=True)
    with pytest.raises(FileExistsError):
        moves.move(top, "one", "completed/one")
    assert run.exists()


def test_a_new_run_that_has_taken_the_name_is_not_moved_in_the_old_ones_place(top, run, workspace):
    judged = run.stat().st_ino
    run.rename(workspace / "renamed")
    with pytest.raises(Busy):
        moves.move(top, "one", "completed/one", judged)
    write(run / "progress.md", "a new, active run\n")
    with pytest.raises(Busy):
        moves.move(top, "one", "completed/one", judged)
    assert (run / "progress.md").exists()


def test_a_link_is_left_only_where_nothing_is_and_is_told_from_others(top, workspace):
    write(workspace / "done/one/a", "text")
    write(workspace / "live/taken", "theirs")
    for link in ("live/one", "live/taken"):
        moves.leave_link(top, link, "done/one")
    assert (
        os.readlink(workspace / "live/one") == "../done/one"
        and (workspace / "live/taken").read_text() == "theirs"
    )
    assert moves.is_link_to(top, "live/one", "done/one")
    assert not moves.is_link_to(top, "live/one", "done/two")
    assert not moves.is_link_to(top, "live/taken", "done/one") and not moves.is_link_to(
        top, "absent", "done/one"
    )


def test_only_an_empty_folder_is_removed(top, workspace):
    write(workspace / "full/a", "text")
    (workspace / "full/empty").mkdir()
    for path in ("full/empty", "full", "full/a", "absent"):
        moves.remove_if_empty(top, path)
    assert [path.name for path in workspace.rglob("*")] == ["full", "a"]


def test_an_empty_file_is_left_only_where_no_writer_was_first(top, workspace):
    taken = write(workspace / "taken.log", "a writer's line\n")
    taken.chmod(0o600)
    for name in ("taken.log", "free.log"):
        moves.leave_empty_file(top, name, taken.stat())
    assert contents(workspace) == {"taken.log": b"a writer's line\n", "free.log": b""}
    assert (workspace / "free.log").stat().st_mode & 0o777 == 0o600


def test_a_narrative_that_an_earlier_release_was_about_to_append_is_rescued(
    open_folder, run, workspace
):
    sequence = open_folder.record("place", {}).sequence
    open_folder.record("append", {"offset": 0}, sequence=sequence)
    write(
        workspace / ".runclerk/journal" / open_folder.journal_name(sequence, "stray"),
        "a late line\n",
    )
    recovery.recover(open_folder)
    assert [path.read_text() for path in own_files(workspace, "rescued")] == ["a late line\n"]
    assert not leftovers(workspace)


def test_a_tree_is_removed_as_far_as_it_is_empty(top, workspace):
    (workspace / "old/a/b").mkdir(parents=True)
    write(workspace / "old/c/file", "text")
    with top.child("old") as folder:
        moves.remove_empty_tree(top, "old", scan(folder, None))
    assert sorted(path.name for path in workspace.rglob("*")) == ["c", "file", "old"]
