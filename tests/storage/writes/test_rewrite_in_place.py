"""Rewriting a file in place under a lease: races, crashes, and recovery."""

import errno
import fcntl
import os

import pytest
from support import append, leftovers, write
from support.disk import own_files, rescued, set_times

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.writes import recovery, rewrite, rewrite_in_place
from runclerk.storage.writes.change import Change
from runclerk.storage.writes.sidecar import unique

EVENT = b"- 2026-01-01 step\n"
OLD, NEW = b"# Notes\n" + EVENT + b"words\n", b"# Notes\nwords\n"
CHANGE = Change("progress.md", OLD, NEW, "events.log", EVENT, metadata={"merged_sha": "abc"})
MTIME = 1_700_000_000_123_456_789
LAST_FIT = 4096 - len(rewrite_in_place._marker(unique()))
OVERWRITE = {"pattern": "pwrite one/progress.md", "nth": 2}
"""The marker is the first write to a file that shrinks."""


def lines(count, word):
    return b"".join(b"%s %04d\n" % (word, number) for number in range(count))


SHAPES = {
    "shorter": (OLD, NEW),
    "longer": (NEW, OLD + b"and more\n"),
    "several pages": (
        lines(500, b"same") + lines(900, b"old!"),
        lines(500, b"same") + lines(600, b"newer"),
    ),
}


@pytest.fixture
def file(run):
    set_times(write(run / "progress.md", OLD), MTIME)
    return run / "progress.md"


def crash_before_overwrite(crashed, open_folder, change=CHANGE):
    return crashed(OVERWRITE["pattern"], rewrite.rewrite, open_folder, change, nth=OVERWRITE["nth"])


def test_the_file_keeps_its_inode_its_mtime_and_what_was_appended_since_the_plan(
    open_folder, file, run, workspace
):
    append(file, "late\n")
    set_times(file, MTIME)
    inode = file.stat().st_ino
    rewrite.rewrite(open_folder, CHANGE)
    assert (file.read_bytes(), file.stat().st_ino, file.stat().st_mtime_ns) == (
        NEW + b"late\n",
        inode,
        MTIME,
    )
    assert (run / "events.log").read_bytes() == EVENT
    assert open_folder.sidecar.metadata("one")["merged_sha"] == "abc"
    assert open_folder.metadata["written"]["progress.md"]["identity"][0] == inode
    assert not leftovers(workspace)


def test_a_later_mtime_in_the_change_wins(open_folder, file):
    rewrite.rewrite(open_folder, Change("progress.md", OLD, NEW, mtime_ns=MTIME + 5))
    assert file.stat().st_mtime_ns == MTIME + 5


def test_each_stage_is_on_disk_before_the_next_begins(open_folder, file, disk):
    rewrite.rewrite(open_folder, CHANGE)
    disk.assert_order(
        r"fsync staging/\*", r"rename staging/\* journal/\*.rewrite", "fsync journal",
        "pwrite one/progress.md", "fsync one/progress.md",
        "write one/events.log", "fsync one/events.log",
        "pwrite one/progress.md", "fsync one/progress.md",
        "ftruncate one/progress.md", "fsync one/progress.md",
        r"unlink journal/\*.rewrite",
    )  # fmt: skip


@pytest.mark.parametrize("step", ["pread one/progress.md", "pwrite one/progress.md", "ftruncate"])
def test_no_one_else_can_open_the_file_from_the_read_to_the_truncation(
    open_folder, file, disk, step
):
    def try_to_open():
        with pytest.raises(BlockingIOError):
            os.open(file, os.O_WRONLY | os.O_NONBLOCK)

    disk.before(step, try_to_open)
    assert rewrite_in_place.rewrite(open_folder, CHANGE) is True


@pytest.mark.parametrize("edited", [b"# An agent's new text\n" + OLD, OLD[:-3], b""])
def test_a_file_edited_since_the_plan_is_left_alone(open_folder, file, disk, edited):
    write(file, edited)
    with pytest.raises(Busy):
        rewrite.rewrite(open_folder, CHANGE)
    assert file.read_bytes() == edited and not disk.steps


def test_a_change_to_the_whole_file_does_not_fit_one_that_has_grown(open_folder, file):
    append(file, "late\n")
    with pytest.raises(Busy):
        rewrite.rewrite(open_folder, Change("progress.md", OLD, NEW, whole=True))
    assert file.read_bytes() == OLD + b"late\n"


@pytest.mark.parametrize("lease", [True, False])
def test_a_file_with_a_second_name_is_refused(start, file, run, lease):
    os.link(file, run / "copy.md")
    with pytest.raises(Problem) as raised:
        rewrite.rewrite(start(lease=lease), CHANGE)
    assert raised.value.finding[:2] == ("hard-linked", str(file))
    assert file.read_bytes() == OLD and file.samefile(run / "copy.md")


def test_a_second_name_that_appears_at_the_last_moment_stops_it_too(open_folder, file, run, disk):
    disk.before("open one/progress.md", lambda: os.link(file, run / "copy.md"))
    with pytest.raises(Busy):
        rewrite.rewrite(open_folder, CHANGE)
    assert (run / "copy.md").read_bytes() == OLD


def test_a_file_that_has_gone_is_not_brought_back(open_folder, run):
    with pytest.raises(Busy):
        rewrite.rewrite(open_folder, CHANGE)
    assert not list(run.iterdir())


@pytest.mark.parametrize("mode", ["ab", "rb"])
def test_a_file_that_is_open_elsewhere_waits(open_folder, file, mode):
    with open(file, mode), pytest.raises(Busy):
        rewrite.rewrite(open_folder, CHANGE)
    assert file.read_bytes() == OLD


def refuse_leases(monkeypatch):
    real = fcntl.fcntl

    def without_leases(descriptor, command, *arguments):
        if command == fcntl.F_SETLEASE:
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(descriptor, command, *arguments)

    monkeypatch.setattr(fcntl, "fcntl", without_leases)


def test_where_the_disk_gives_no_lease_nothing_is_done_in_place(
    open_folder, file, disk, monkeypatch
):
    refuse_leases(monkeypatch)
    assert rewrite_in_place.rewrite(open_folder, CHANGE) is False
    assert not disk.steps


def test_nor_is_a_rewrite_recovered_without_a_lease(open_folder, file, crashed, disk, monkeypatch):
    open_folder = crash_before_overwrite(crashed, open_folder)
    refuse_leases(monkeypatch)
    with pytest.raises(Busy):
        recovery.recover(open_folder)
    assert not disk.steps


def test_a_line_that_gets_in_after_the_lease_ran_out_is_not_truncated_away(
    open_folder, file, disk, workspace
):
    disk.before(
        "fsync one/progress.md",
        lambda: os.pwrite(disk.descriptor, b"late\n", file.stat().st_size),
        nth=2,
    )
    with pytest.raises(Busy):
        rewrite.rewrite(open_folder, CHANGE)
    with pytest.raises(Busy):
        rewrite.read_whole(open_folder, "progress.md")
    assert recovery.recover(open_folder)
    assert rewrite.read_whole(open_folder, "progress.md") == NEW + b"late\n"
    assert not leftovers(workspace) and not rescued(workspace)


@pytest.mark.parametrize("shape", SHAPES)
def test_wherever_it_is_stopped_each_line_ends_up_in_one_place(
    at_every_step, start, run, workspace, shape
):
    old, new = SHAPES[shape]
    file, log = run / "progress.md", run / "events.log"

    def build():
        write(file, old)
        write(log, b"earlier\n")
        return start()

    change = Change("progress.md", old, new, "events.log", EVENT)
    for open_folder in at_every_step(
        build, lambda open_folder: rewrite.rewrite(open_folder, change)
    ):
        append(file, "late\n")
        recovery.recover(open_folder)
        outcomes = (old + b"late\n", b"earlier\n"), (new + b"late\n", b"earlier\n" + EVENT)
        assert (file.read_bytes(), log.read_bytes()) in outcomes
        assert not leftovers(workspace) and not rescued(workspace)


def test_recovery_can_itself_be_stopped_anywhere(at_every_step, start, crashed, run, workspace):
    file = run / "progress.md"

    def build():
        write(file, OLD)
        open_folder = crashed("write one/events.log", rewrite.rewrite, start(), CHANGE)
        append(file, "late\n")
        return open_folder

    for open_folder in at_every_step(build, recovery.recover):
        append(file, "later\n")
        recovery.recover(open_folder)
        assert (file.read_bytes(), (run / "events.log").read_bytes()) == (
            NEW + b"late\nlater\n",
            EVENT,
        )
        assert not leftovers(workspace) and not rescued(workspace)


@pytest.mark.parametrize("size", [4000, LAST_FIT, LAST_FIT + 1, 4095, 4096, 8190])
def test_the_marker_never_spans_two_pages_so_a_kill_cannot_tear_it(
    open_folder, run, crashed, disk, size
):
    old = b"x" * (size - 1) + b"\n"
    file = write(run / "progress.md", old)
    open_folder = crashed(
        "fsync one/progress.md", rewrite.rewrite, open_folder, Change("progress.md", old, NEW)
    )
    found = file.read_bytes()
    assert found.index(b"<!--") // 4096 == (len(found) - 1) // 4096
    assert found[: found.index(b"<!--")].rstrip(b" ") == old
    recovery.recover(open_folder)
    assert file.read_bytes() == NEW


@pytest.mark.parametrize(
    ("step", "nth"), [("pwrite one/progress.md", 2), ("write one/events.log", 1)]
)
def test_a_full_disk_leaves_the_file_as_it_was_with_nothing_to_recover(
    open_folder, file, disk, workspace, step, nth
):
    disk.fail(step, errno.ENOSPC, nth)
    with pytest.raises(OSError, match="No space"):
        rewrite.rewrite(
            open_folder, Change("progress.md", OLD, OLD + b"longer\n", "events.log", EVENT)
        )
    assert (file.read_bytes(), file.stat().st_mtime_ns) == (OLD, MTIME)
    assert not leftovers(workspace)


def test_a_log_that_is_a_folder_leaves_the_file_as_it_was(open_folder, file, run, workspace):
    (run / "events.log").mkdir()
    with pytest.raises(Problem):
        rewrite.rewrite(open_folder, CHANGE)
    assert file.read_bytes() == OLD and not leftovers(workspace)


def test_a_failure_after_some_lines_were_logged_is_finished_not_undone(
    open_folder, file, run, disk
):
    disk.before("fsync one/events.log", lambda: append(run / "events.log", "another's\n"))
    disk.fail("fsync one/events.log")
    with pytest.raises(OSError):
        rewrite.rewrite(open_folder, CHANGE)
    recovery.recover(open_folder)
    assert (file.read_bytes(), (run / "events.log").read_bytes()) == (NEW, EVENT + b"another's\n")


def test_a_metadata_that_cannot_be_written_does_not_stop_it(open_folder, file, disk):
    disk.fail(r"rename staging/\* runs/")
    rewrite.rewrite(open_folder, CHANGE)
    assert file.read_bytes() == NEW


@pytest.mark.parametrize(
    ("step", "nth"), [("pwrite one/progress.md", 2), ("utime one/progress.md", 1)]
)
def test_recovery_puts_the_mtime_back(open_folder, file, crashed, step, nth):
    recovery.recover(crashed(step, rewrite.rewrite, open_folder, CHANGE, nth=nth))
    assert (file.read_bytes(), file.stat().st_mtime_ns) == (NEW, MTIME)


@pytest.mark.parametrize(
    ("step", "nth"), [("pwrite one/progress.md", 2), ("utime one/progress.md", 1)]
)
def test_but_not_over_that_of_a_later_write(open_folder, file, crashed, step, nth):
    open_folder = crashed(step, rewrite.rewrite, open_folder, CHANGE, nth=nth)
    append(file, "late\n")
    set_times(file, MTIME + 9)
    recovery.recover(open_folder)
    assert (file.read_bytes(), file.stat().st_mtime_ns) == (NEW + b"late\n", MTIME + 9)


@pytest.mark.parametrize("word", [b"WORDS", b"more words", b"w"])
def test_an_edit_of_the_half_rewritten_file_wins_and_the_old_text_is_rescued(
    open_folder, file, crashed, workspace, word
):
    open_folder = crash_before_overwrite(crashed, open_folder)
    write(file, file.read_bytes().replace(b"words", word) + b"late\n")
    set_times(file, MTIME + 9)
    recovery.recover(open_folder)
    assert (file.read_bytes(), file.stat().st_mtime_ns) == (
        OLD.replace(b"words", word) + b"late\n",
        MTIME + 9,
    )
    assert rescued(workspace) == [OLD] and not leftovers(workspace)


@pytest.mark.parametrize("offset", [0, 4095, 4096, 8192, 11_999])
def test_one_edited_byte_on_any_page_is_kept(open_folder, run, crashed, workspace, offset):
    old = lines(1200, b"old!")
    file = write(run / "progress.md", old)
    open_folder = crash_before_overwrite(
        crashed, open_folder, Change("progress.md", old, lines(900, b"newer"))
    )
    with open(file, "r+b") as edited:
        edited.seek(offset)
        edited.write(b"X")
    recovery.recover(open_folder)
    assert file.read_bytes() == old[:offset] + b"X" + old[offset + 1 :]
    assert rescued(workspace) == [old]


def test_text_put_in_just_above_the_marker_is_kept(open_folder, file, crashed):
    open_folder = crash_before_overwrite(crashed, open_folder)
    write(file, file.read_bytes().replace(b"<!--", b"inserted\n<!--"))
    recovery.recover(open_folder)
    assert file.read_bytes() == OLD + b"inserted\n"


def test_a_page_that_is_part_old_and_part_new_is_no_edit(open_folder, file, crashed, workspace):
    open_folder = crash_before_overwrite(crashed, open_folder)
    write(file, NEW[:11] + file.read_bytes()[11:])
    recovery.recover(open_folder)
    assert file.read_bytes() == NEW and not rescued(workspace)


def test_a_file_saved_anew_after_the_crash_is_left_as_it_is(open_folder, file, crashed, workspace):
    open_folder = crash_before_overwrite(crashed, open_folder)
    write(file, "all new\n")
    recovery.recover(open_folder)
    assert file.read_bytes() == b"all new\n" and not leftovers(workspace)


def test_a_file_deleted_after_the_crash_stays_deleted(open_folder, file, crashed, workspace):
    open_folder = crash_before_overwrite(crashed, open_folder)
    file.unlink()
    recovery.recover(open_folder)
    assert not file.exists() and not leftovers(workspace)


def test_nothing_is_planned_on_a_file_whose_rewrite_is_unfinished(open_folder, file, crashed):
    open_folder = crashed("pwrite one/progress.md", rewrite.rewrite, open_folder, CHANGE)
    with pytest.raises(Busy):
        rewrite.read_whole(open_folder, "progress.md")
    assert rewrite.is_unfinished(open_folder, "progress.md")
    assert recovery.recover(open_folder) and not recovery.recover(open_folder)
    open_folder.record("gzip", {})
    assert not rewrite.is_unfinished(open_folder, "progress.md")
    assert rewrite.read_whole(open_folder, "progress.md") == OLD
    assert rewrite.read_whole(open_folder, "absent.md") == b""


def test_a_marker_is_busy_while_its_journal_exists_and_a_finding_once_that_has_gone(
    open_folder, file, crashed, workspace
):
    open_folder = crash_before_overwrite(crashed, open_folder)
    with pytest.raises(Busy):
        rewrite_in_place.require_whole(open_folder, "progress.md", file.read_bytes())
    own_files(workspace, "journal")[0].unlink()
    with pytest.raises(Problem) as raised:
        rewrite.read_whole(open_folder, "progress.md")
    assert raised.value.finding[:2] == ("interrupted-rewrite", str(file))


def test_a_change_that_changes_nothing(open_folder, file):
    rewrite.rewrite(open_folder, Change("progress.md", OLD, OLD))
    assert file.read_bytes() == OLD


def test_pages_that_stay_are_not_journalled_and_no_old_text_is_left_behind_the_new(
    open_folder, run, crashed
):
    same = lines(900, b"same")
    file = write(run / "progress.md", same + OLD)
    open_folder = crashed(
        "ftruncate", rewrite.rewrite, open_folder, Change("progress.md", same + OLD, same + NEW)
    )
    assert open_folder.entries("rewrite")[0].facts["start"] == 8192
    assert file.read_bytes().startswith(same + NEW.ljust(len(OLD)) + b"<!--")


@pytest.mark.parametrize("lease", [True, False])
def test_an_equal_line_that_someone_else_logs_meanwhile_is_not_taken_for_its_own(
    start, file, run, disk, lease
):
    open_folder = start(lease=lease)
    disk.before("create one/events.log", lambda: write(run / "events.log", EVENT))
    rewrite.rewrite(open_folder, CHANGE)
    assert (run / "events.log").read_bytes() == EVENT * 2


def test_an_edited_file_loses_its_padding_and_keeps_its_indentation(open_folder, file, crashed):
    open_folder = crashed(
        "fsync one/progress.md",
        rewrite.rewrite,
        open_folder,
        Change("progress.md", OLD, OLD + b"longer\n"),
    )
    write(file, b"  " + file.read_bytes())
    recovery.recover(open_folder)
    assert file.read_bytes() == b"  " + OLD


@pytest.mark.parametrize("late", [b"", b"late\n"])
def test_a_marker_that_a_power_cut_tore_is_taken_out_even_if_that_is_cut_short_too(
    open_folder, run, crashed, late
):
    old = lines(500, b"same") + OLD
    file = write(run / "progress.md", old)
    set_times(file, MTIME)
    open_folder = crashed(
        "fsync one/progress.md",
        rewrite.rewrite,
        open_folder,
        Change("progress.md", old, old + b"longer\n"),
    )
    set_times(write(file, file.read_bytes()[:-9] + bytes(9) + late), MTIME + 9)
    recovery.recover(crashed("ftruncate", recovery.recover, open_folder))
    assert (file.read_bytes(), file.stat().st_mtime_ns) == (old + late, MTIME + 9 * bool(late))


@pytest.mark.parametrize("theirs", [b"  ", b"a writer's line with a \0 in it\n"])
def test_a_writers_bytes_are_never_taken_for_a_torn_marker(open_folder, file, crashed, theirs):
    open_folder = crashed("utime one/progress.md", rewrite.rewrite, open_folder, CHANGE)
    append(file, theirs)
    recovery.recover(open_folder)
    assert file.read_bytes() == NEW + theirs
