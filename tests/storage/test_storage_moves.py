"""Moving a run, and merging what a late writer left at its old path."""

import os

import pytest
from disk import own_files, set_times
from support import append, contents, leftovers, sha, write

from runclerk.schemas.errors import Busy
from runclerk.storage import moves, recovery
from runclerk.storage.listing import Listing, scan

MTIME = 1_700_000_000_123_456_789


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
    assert os.readlink(workspace / "live/one") == "../done/one" and (workspace / "live/taken").read_text() == "theirs"
    assert moves.is_link_to(top, "live/one", "done/one")
    assert not moves.is_link_to(top, "live/one", "done/two")
    assert not moves.is_link_to(top, "live/taken", "done/one") and not moves.is_link_to(top, "absent", "done/one")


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


def merge(site):
    with site.sidecar.top.child("old") as strays:
        moves.merge_strays(strays, scan(strays, None), site, "progress.md")


def append_strays(site):
    return moves.append_strays(site, "progress.md")


@pytest.fixture
def stray(workspace, run):
    write(run / "progress.md", "ours\n")
    return write(workspace / "old/progress.md", "stray\n")


def test_strays_of_every_kind_join_the_run(site, run, workspace):
    write(run / "a", "ours")
    write(workspace / "old/progress.md", "stray\n")
    write(workspace / "old/out/deep/b", "theirs")
    (workspace / "old/empty").mkdir()
    (workspace / "old/link").symlink_to("a")
    set_times(run, MTIME)
    merge(site)
    assert contents(run) == {"a": b"ours", "progress.md": b"stray\n", "out/deep/b": b"theirs"}
    assert sorted(os.listdir(run)) == ["a", "empty", "link", "out", "progress.md"]
    assert (run / "link").is_symlink() and (run / "empty").is_dir() and run.stat().st_mtime_ns == MTIME
    assert not list((workspace / "old").iterdir()) and append_strays(site) is False


def test_a_stray_never_replaces_a_file_of_the_run(site, run, workspace):
    write(run / "a", "ours")
    write(workspace / "old/a", "theirs")
    with pytest.raises(FileExistsError):
        merge(site)
    assert contents(workspace) == {"one/a": b"ours", "old/a": b"theirs"}


@pytest.mark.parametrize(("ours", "joined"), [("ours\n", "ours\nstray\n"), ("X", "X\nstray\n"), ("", "stray\n")])
def test_a_stray_narrative_is_appended_on_a_line_of_its_own(site, run, stray, clock, workspace, ours, joined):
    set_times(write(run / "progress.md", ours), MTIME)
    set_times(stray, MTIME + 9)
    merge(site)
    clock.advance()
    assert append_strays(site) is True
    assert ((run / "progress.md").read_text(), (run / "progress.md").stat().st_mtime_ns) == (joined, MTIME + 9)
    assert not leftovers(workspace) and not moves.is_appending(site) and site.memo["merged_sha"] == sha(joined)


@pytest.mark.parametrize("lease", [True, False])
def test_it_waits_for_its_writer(start, run, stray, clock, lease):
    site = start(lease=lease)
    with open(stray, "ab") as writer:
        merge(site)
        clock.advance()
        with pytest.raises(Busy):
            append_strays(site)
        writer.write(b"more\n")
    append_strays(site)
    assert (run / "progress.md").read_text() == "ours\nstray\nmore\n"


def test_it_waits_for_an_open_that_was_under_way(site, stray, clock, workspace):
    merge(site)
    clock.stop(after=own_files(workspace, "journal", "*.stray")[0])
    for _ in range(2):
        with pytest.raises(Busy):
            append_strays(site)
        clock.advance(0.15)
    assert append_strays(site)


def test_it_takes_the_place_of_a_narrative_that_has_gone(site, run, stray, clock, workspace):
    merge(site)
    (run / "progress.md").unlink()
    clock.advance()
    append_strays(site)
    assert (run / "progress.md").read_text() == "stray\n" and not leftovers(workspace)


def test_words_that_the_run_has_already_are_appended_all_the_same(site, run, stray, clock, crashed):
    write(run / "progress.md", "stray\n")
    merge(site)
    clock.advance()
    site = crashed(r"rename staging/\* journal/\*.rewrite", append_strays, site)
    assert moves.is_appending(site)
    append_strays(site)
    assert (run / "progress.md").read_text() == "stray\nstray\n"


def test_a_line_appended_meanwhile_puts_it_off(site, run, stray, clock, disk):
    merge(site)
    clock.advance()
    disk.before(r"rename staging/\* journal/\*.append", lambda: append(run / "progress.md", "half a li"))
    with pytest.raises(Busy):
        append_strays(site)
    append(run / "progress.md", "ne\n")
    append_strays(site)
    assert (run / "progress.md").read_text() == "ours\nhalf a line\nstray\n"


def test_it_is_kept_when_a_save_calls_the_rewrite_off(start, run, stray, clock, disk):
    site = start(lease=False)
    merge(site)
    clock.advance()
    disk.before(r"rename staging/\* journal/\*.swap", lambda: write(run / "progress.md", "saved\n"))
    with pytest.raises(Busy):
        append_strays(site)
    append_strays(site)
    assert (run / "progress.md").read_text() == "saved\nstray\n"


def test_wherever_it_is_stopped_a_stray_narrative_arrives_once(at_every_step, start, run, clock, workspace):
    def build():
        write(run / "progress.md", "ours\n")
        write(workspace / "old/progress.md", "stray\n")
        return start()

    def work(site):
        merge(site)
        clock.advance()
        append_strays(site)

    for site in at_every_step(build, work):
        recovery.recover(site)
        work(site)
        assert contents(workspace) == {"one/progress.md": b"ours\nstray\n"} and not leftovers(workspace)


def test_each_step_of_a_merge_is_on_disk_before_the_next(site, run, stray, workspace, clock, disk):
    write(workspace / "old/a")
    merge(site)
    (run / "progress.md").unlink()
    set_times(run, MTIME)
    clock.advance()
    append_strays(site)
    disk.assert_order("move old/a one/a", "fsync one", r"move journal/\*.stray one/progress.md")
    disk.assert_order(
        r"rename old/progress.md journal/\*.stray", "fsync journal",
        r"move journal/\*.stray one/progress.md", "fsync one", "fsync journal", r"unlink journal/\*.place",
    )  # fmt: skip
    assert run.stat().st_mtime_ns == MTIME


def test_a_tree_of_empty_folders_goes_and_one_with_a_file_stays(top, workspace):
    (workspace / "old/a/b").mkdir(parents=True)
    file = write(workspace / "old/c/late")
    with top.child("old") as folder:
        listing = scan(folder, None)
    moves.remove_empty_tree(top, "old", listing)
    assert os.listdir(workspace / "old") == ["c"]
    file.unlink()
    moves.remove_empty_tree(top, "old", listing)
    assert not os.listdir(workspace)


def test_the_narrative_is_the_last_stray_to_move(site, stray, workspace, disk):
    write(workspace / "old/z")
    with site.sidecar.top.child("old") as strays:
        moves.merge_strays(strays, Listing(files=dict.fromkeys(["progress.md", "z"])), site, "progress.md")
    disk.assert_order("move old/z one/z", "rename old/progress.md .*")
