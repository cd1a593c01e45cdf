"""Rewriting a file without leases: late writers, editors, crashes, and recovery."""

import errno
import os

import pytest
from support import append, leftovers, write
from support.disk import own_files, rescued, save_by_rename, set_times

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.writes import recovery, rewrite, rewrite_by_swap
from runclerk.storage.writes.change import Change

EVENT = b"- 2026-01-01 step\n"
OLD, NEW = b"# Notes\n" + EVENT + b"words\n", b"# Notes\nwords\n"
CHANGE = Change("progress.md", OLD, NEW, "events.log", EVENT)
MTIME = 1_700_000_000_123_456_789
SWAP = r"exchange journal/\*.kept one/progress.md"


@pytest.fixture
def open_folder(start):
    return start(lease=False)


@pytest.fixture
def file(run):
    set_times(write(run / "progress.md", OLD), MTIME)
    return run / "progress.md"


@pytest.fixture
def carry_over_all(clock):
    def carry_over_all(open_folder):
        """One pass, after the wait for late writers."""
        clock.advance()
        for path, source in rewrite_by_swap.late_arrivals(open_folder).items():
            rewrite_by_swap.carry_over(open_folder, path, source)

    return carry_over_all


@pytest.fixture
def open_at_swap(disk, file):
    """A writer whose open() comes after the last check, so that it holds the file that is swapped
    out.
    """
    writers = []

    def open_at_swap(work, *arguments):
        disk.before(SWAP, lambda: writers.append(open(file, "ab", buffering=0)))  # noqa: SIM115
        work(*arguments)
        return writers[-1]

    yield open_at_swap
    for writer in writers:
        writer.close()


def test_the_new_file_has_the_old_mode_and_mtime_and_what_was_appended(
    open_folder, file, run, workspace, carry_over_all
):
    append(file, "late\n")
    file.chmod(0o640)
    set_times(file, MTIME)
    write(run / "events.log")
    set_times(run, MTIME)
    rewrite.rewrite(open_folder, CHANGE)
    assert (file.read_bytes(), (run / "events.log").read_bytes()) == (NEW + b"late\n", EVENT)
    assert (file.stat().st_mode & 0o777, file.stat().st_mtime_ns, run.stat().st_mtime_ns) == (
        0o640,
        MTIME,
        MTIME,
    )
    assert [path.read_bytes() for path in own_files(workspace, "journal", "*.kept")] == [
        OLD + b"late\n"
    ]
    carry_over_all(open_folder)
    assert not leftovers(workspace) and not rescued(workspace)


def test_each_stage_is_on_disk_before_the_next_begins(open_folder, file, disk):
    rewrite.rewrite(open_folder, CHANGE)
    disk.assert_order(
        r"fsync staging/\*", r"rename staging/\* journal/\*.kept",
        r"rename staging/\* journal/\*.swap",
        "fsync journal", "fsync one/events.log", SWAP, "fsync one",
        r"rename staging/\* journal/\*.swap",
    )  # fmt: skip


@pytest.mark.parametrize("edited", [b"edited\n" + OLD, OLD.upper()])
def test_a_file_edited_since_the_plan_is_left_alone(open_folder, file, disk, edited):
    write(file, edited)
    with pytest.raises(Busy):
        rewrite.rewrite(open_folder, CHANGE)
    assert not disk.steps


def test_a_file_that_has_gone_is_not_brought_back(open_folder, disk):
    with pytest.raises(Busy):
        rewrite.rewrite(open_folder, CHANGE)
    assert not disk.steps


def test_a_file_open_for_writing_waits(open_folder, file, disk):
    with open(file, "ab"), pytest.raises(Busy):
        rewrite.rewrite(open_folder, CHANGE)
    assert not disk.steps


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")
def test_another_users_file_is_refused_if_it_would_change_hands(
    open_folder, file, workspace, monkeypatch
):
    def refuse(*_):
        raise PermissionError

    os.chown(file, 4242, 4242)
    monkeypatch.setattr(os, "fchown", refuse)
    with pytest.raises(Problem) as raised:
        rewrite.rewrite(open_folder, CHANGE)
    assert raised.value.finding[:2] == ("not-owner", str(file))
    assert file.read_bytes() == OLD and not leftovers(workspace)


def test_the_old_file_is_kept_for_an_open_that_was_under_way(open_folder, file, clock, workspace):
    clock.stop()
    assert rewrite_by_swap.grace_left(open_folder) == 0
    rewrite.rewrite(open_folder, CHANGE)
    for left in (0.5, 0.25):
        assert rewrite_by_swap.grace_left(open_folder) == left
        with pytest.raises(Busy):
            rewrite_by_swap.late_arrivals(open_folder)
        clock.advance(0.25)
    assert rewrite_by_swap.late_arrivals(open_folder) == {} and not leftovers(workspace)


def test_a_clock_that_was_set_back_does_not_stall_it(open_folder, file, clock):
    rewrite.rewrite(open_folder, CHANGE)
    clock.advance(-3600)
    assert rewrite_by_swap.grace_left(open_folder) == 0


def test_late_lines_go_where_the_old_file_ended(
    open_folder, file, open_at_swap, carry_over_all, clock, workspace
):
    with open_at_swap(rewrite.rewrite, open_folder, CHANGE) as writer:
        writer.write(b"first\n")
        os.utime(writer.fileno(), ns=(0, MTIME + 9))
    append(file, "second\n")
    set_times(file, MTIME + 1)
    clock.advance()
    assert rewrite.read_whole(open_folder, "progress.md") == NEW + b"first\nsecond\n"
    carry_over_all(open_folder)
    assert (file.read_bytes(), file.stat().st_mtime_ns) == (NEW + b"first\nsecond\n", MTIME + 9)
    carry_over_all(open_folder)
    assert not leftovers(workspace) and not rescued(workspace)


def test_an_old_file_is_kept_for_as_long_as_it_is_open(
    open_folder, file, open_at_swap, carry_over_all, start, workspace
):
    with open_at_swap(rewrite.rewrite, open_folder, CHANGE) as writer:
        carry_over_all(open_folder)
        for line in (b"a1\n", b"a2\n"):
            writer.write(line)
            append(file, line.replace(b"a", b"b"))
            carry_over_all(open_folder)
            open_folder = start(lease=False)
            assert not recovery.recover(open_folder)
        carry_over_all(open_folder)
        with pytest.raises(Busy):
            rewrite.rewrite(open_folder, Change("progress.md", NEW, b""))
        writer.write(b"a3\n")
    carry_over_all(open_folder)
    carry_over_all(open_folder)
    assert file.read_bytes() == NEW + b"a1\na2\na3\nb1\nb2\n"
    assert not leftovers(workspace) and not rescued(workspace)


def test_the_writers_of_three_old_files_each_keep_their_order(
    open_folder, file, open_at_swap, carry_over_all, workspace
):
    first = open_at_swap(rewrite.rewrite, open_folder, CHANGE)
    first.write(b"a1\n")
    append(file, "b0\n")
    second = open_at_swap(carry_over_all, open_folder)
    first.write(b"a2\n")
    append(file, "c0\n")
    third = open_at_swap(carry_over_all, open_folder)
    for number in (3, 4):
        for writer, name in ((first, b"a"), (second, b"bb"), (third, b"ccc")):
            writer.write(b"%s%d\n" % (name, number))
        append(file, f"d{number}\n")
        carry_over_all(open_folder)
    assert file.read_bytes() == NEW + b"a1\na2\na3\na4\nb0\nbb3\nbb4\nc0\nccc3\nccc4\nd3\nd4\n"
    assert not rescued(workspace)


def test_a_line_written_just_before_its_writer_closes_is_seen(
    open_folder, file, open_at_swap, carry_over_all, disk
):
    writer = open_at_swap(rewrite.rewrite, open_folder, CHANGE)
    disk.before(r"open journal/\*.kept", lambda: (writer.write(b"last\n"), writer.close()), nth=2)
    carry_over_all(open_folder)
    carry_over_all(open_folder)
    assert file.read_bytes() == NEW + b"last\n"


@pytest.mark.parametrize("lease", [True, False])
def test_the_next_rewrite_takes_the_late_lines_along(
    open_folder, file, open_at_swap, clock, start, lease
):
    with open_at_swap(rewrite.rewrite, open_folder, CHANGE) as writer:
        writer.write(b"late\n")
    clock.advance()
    rewrite.rewrite(start(lease=lease), Change("progress.md", NEW, b"shorter\n"))
    assert file.read_bytes() == b"shorter\nlate\n"


def test_two_files_do_not_share_their_late_lines(
    open_folder, file, run, open_at_swap, carry_over_all
):
    writer = open_at_swap(rewrite.rewrite, open_folder, CHANGE)
    other = write(run / "plan.md", OLD)
    rewrite.rewrite(open_folder, Change("plan.md", OLD, b"plan\n"))
    carry_over_all(open_folder)
    writer.write(b"late\n")
    carry_over_all(open_folder)
    assert (file.read_bytes(), other.read_bytes()) == (NEW + b"late\n", b"plan\n")


def test_late_lines_go_to_the_end_of_a_file_that_was_edited_meanwhile(
    open_folder, file, open_at_swap, carry_over_all
):
    open_at_swap(rewrite.rewrite, open_folder, CHANGE).write(b"late\n")
    write(file, "an altogether different and longer text\n")
    carry_over_all(open_folder)
    assert file.read_bytes() == b"an altogether different and longer text\nlate\n"


@pytest.mark.parametrize("save", [write, save_by_rename])
def test_a_save_that_meets_the_swap_is_rescued(
    open_folder, file, disk, carry_over_all, workspace, save
):
    disk.before(
        SWAP, lambda: save(file, b"an editor's version, which is longer than the old one\n")
    )
    rewrite.rewrite(open_folder, CHANGE)
    carry_over_all(open_folder)
    assert file.read_bytes() == NEW
    assert rescued(workspace) == [b"an editor's version, which is longer than the old one\n"]


@pytest.mark.parametrize("fate", ["overwritten", "deleted"])
def test_the_fate_of_one_old_file_does_not_hide_the_next_ones_lines(
    open_folder, file, open_at_swap, carry_over_all, workspace, fate
):
    first = open_at_swap(rewrite.rewrite, open_folder, CHANGE)
    first.write(b"a\n")
    open_at_swap(carry_over_all, open_folder).write(b"b\n")
    if fate == "overwritten":
        first.truncate(0)
    else:
        own_files(workspace, "journal", "*.kept")[0].unlink()
    carry_over_all(open_folder)
    assert file.read_bytes() == NEW + b"a\nb\n"


@pytest.mark.parametrize("content", [b"saved\n", None])
def test_a_save_or_deletion_before_the_swap_calls_it_off(
    open_folder, file, disk, workspace, content
):
    disk.before("write one/events.log", lambda: write(file, content) if content else file.unlink())
    rewrite.rewrite(open_folder, CHANGE)
    assert (file.read_bytes() if file.exists() else None) == content
    assert not leftovers(workspace)


@pytest.mark.parametrize("late", [b"", b"late\n"])
def test_late_lines_outlive_the_files_deletion(
    open_folder, file, open_at_swap, carry_over_all, workspace, late
):
    with open_at_swap(rewrite.rewrite, open_folder, CHANGE) as writer:
        writer.write(late)
    file.unlink()
    carry_over_all(open_folder)
    assert rescued(workspace) == ([OLD + late] if late else [])
    assert not file.exists() and not leftovers(workspace)


def test_a_log_that_cannot_be_written_leaves_everything_as_it_was(
    open_folder, file, disk, workspace
):
    disk.fail("write one/events.log", errno.ENOSPC)
    with pytest.raises(OSError, match="No space"):
        rewrite.rewrite(open_folder, CHANGE)
    assert file.read_bytes() == OLD and not leftovers(workspace)


def test_a_failure_after_some_lines_were_logged_is_finished_not_undone(
    open_folder, file, run, disk
):
    disk.before("fsync one/events.log", lambda: append(run / "events.log", "another's\n"))
    disk.fail("fsync one/events.log")
    with pytest.raises(OSError):
        rewrite.rewrite(open_folder, CHANGE)
    assert recovery.recover(open_folder)
    assert (file.read_bytes(), (run / "events.log").read_bytes()) == (NEW, EVENT + b"another's\n")


def test_nothing_is_planned_or_let_go_while_a_swap_is_unfinished(open_folder, file, crashed, clock):
    open_folder = crashed(SWAP, rewrite.rewrite, open_folder, CHANGE)
    clock.advance()
    assert rewrite_by_swap.grace_left(open_folder) == 0
    for attempt in (
        lambda: rewrite.read_whole(open_folder, "progress.md"),
        lambda: rewrite_by_swap.late_arrivals(open_folder),
    ):
        with pytest.raises(Busy):
            attempt()


def test_a_swap_that_was_made_is_not_made_again_after_an_editors_save(
    open_folder, file, crashed, carry_over_all, workspace
):
    open_folder = crashed(
        "fsync one$", rewrite.rewrite, open_folder, CHANGE, nth=2
    )  # The first is for the new log.
    append(own_files(workspace, "journal", "*.kept")[0], "late\n")
    save_by_rename(file, b"saved\n")
    recovery.recover(open_folder)
    carry_over_all(open_folder)
    assert file.read_bytes() == b"saved\nlate\n"


def test_nor_when_the_old_file_has_come_to_equal_the_new_one(
    open_folder, file, crashed, disk, workspace
):
    open_folder = crashed(
        "fsync one$", rewrite.rewrite, open_folder, Change("progress.md", OLD, OLD)
    )
    append(file, "late\n")
    recovery.recover(open_folder)
    assert file.read_bytes() == OLD + b"late\n"


@pytest.mark.parametrize("flags", [True, False], ids=["exchange", "plain renames"])
def test_wherever_it_is_stopped_each_line_ends_up_in_one_place(
    at_every_step, start, run, disk, carry_over_all, workspace, flags
):
    file, log = run / "progress.md", run / "events.log"
    disk.has_rename_flags = flags

    def build():
        write(file, OLD)
        write(log, b"earlier\n")
        return start(lease=False)

    for open_folder in at_every_step(
        build, lambda open_folder: rewrite.rewrite(open_folder, CHANGE)
    ):
        append(file, "late\n")
        recovery.recover(open_folder)
        carry_over_all(open_folder)
        outcomes = (OLD + b"late\n", b"earlier\n"), (NEW + b"late\n", b"earlier\n" + EVENT)
        assert (file.read_bytes(), log.read_bytes()) in outcomes
        carry_over_all(open_folder)
        assert not leftovers(workspace) and not rescued(workspace)


def test_wherever_carrying_over_is_stopped_each_late_line_arrives_once(
    at_every_step, start, run, carry_over_all, workspace
):
    file = run / "progress.md"

    def build():
        write(file, OLD)
        open_folder = start(lease=False)
        rewrite.rewrite(open_folder, CHANGE)
        append(own_files(workspace, "journal", "*.kept")[0], "diverted\n")
        return open_folder

    for open_folder in at_every_step(build, carry_over_all):
        append(file, "late\n")
        recovery.recover(open_folder)
        carry_over_all(open_folder)
        carry_over_all(open_folder)
        assert file.read_bytes() == NEW + b"diverted\nlate\n"
        assert not leftovers(workspace) and not rescued(workspace)


def test_only_the_newest_entry_and_the_files_that_it_lists_are_kept(
    open_folder, file, open_at_swap, carry_over_all, workspace
):
    with open_at_swap(rewrite.rewrite, open_folder, CHANGE) as writer:
        writer.write(b"late\n")
    assert open_folder.metadata["written"]["progress.md"]["identity"][0] == file.stat().st_ino
    carry_over_all(open_folder)
    assert len(leftovers(workspace)) == 2
    open_folder.record("gzip", {})
    assert rewrite.is_unfinished(open_folder, "progress.md") and not rewrite.is_unfinished(
        open_folder, "other.md"
    )


def test_an_error_is_not_taken_for_an_edit(open_folder, file, disk):
    disk.before("write one/events.log", lambda: disk.fail("open one/progress.md"))
    with pytest.raises(OSError, match="Input/output"):
        rewrite.rewrite(open_folder, CHANGE)
    assert recovery.recover(open_folder) and file.read_bytes() == NEW


def test_files_that_someone_deleted_stop_nothing(
    open_folder, file, crashed, clock, carry_over_all, workspace
):
    open_folder = crashed(SWAP, rewrite.rewrite, open_folder, CHANGE)
    own_files(workspace, "journal", "*.kept")[0].unlink()
    recovery.recover(open_folder)
    assert file.read_bytes() == OLD
    file.unlink()
    clock.advance()
    with pytest.raises(Busy):
        rewrite.rewrite(open_folder, CHANGE)
    carry_over_all(open_folder)
    assert not leftovers(workspace)
