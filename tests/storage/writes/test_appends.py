"""Appending whole lines, once, to a file that others append to."""

import errno
import os

import pytest
from support import append, write

from runclerk.schemas.errors import Problem
from runclerk.storage.writes import appends

LINES = b"one\ntwo\ntwo\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [(None, LINES), (b"a\n", b"a\n" + LINES), (b"a\nb", b"a\nb\n" + LINES), (b"a", b"a\n" + LINES)],
)
def test_lines_start_on_a_line_of_their_own_and_are_synced(top, workspace, disk, before, after):
    if before:
        write(workspace / "logs/a", before)
    assert appends.end_of(top, "logs/a") == len(before or b"")
    appends.append_lines(top, "logs/a", LINES)
    assert (workspace / "logs/a").read_bytes() == after
    disk.assert_order("write logs/a", "fsync logs/a")
    assert before or "fsync logs" in disk.steps


def test_a_write_that_fails_half_way_is_taken_back(top, workspace, disk):
    write(workspace / "log", "earlier\n")
    disk.short_reads_and_writes = True
    disk.fail("write log", errno.ENOSPC, nth=3)
    with pytest.raises(OSError, match="No space"):
        appends.append_lines(top, "log", LINES)
    assert (workspace / "log").read_bytes() == b"earlier\n"


@pytest.mark.parametrize(("step", "ours"), [("write log", b""), ("fsync log", LINES)])
def test_but_not_with_another_writers_line(top, workspace, disk, step, ours):
    disk.before(step, lambda: append(workspace / "log", "theirs\n"))
    disk.fail(step, errno.ENOSPC)
    with pytest.raises(OSError, match="No space"):
        appends.append_lines(top, "log", LINES)
    assert (workspace / "log").read_bytes() == ours + b"theirs\n"


def test_nothing_is_truncated_when_nothing_was_written(top, disk):
    disk.fail("write log", errno.ENOSPC)
    with pytest.raises(OSError, match="No space"):
        appends.append_lines(top, "log", LINES)
    assert "ftruncate log" not in disk.steps  # Another writer's line could arrive just before it.


@pytest.mark.parametrize("earlier", [b"", b"x", b"one\ntwo\ntwo\n", b"no line end"])
def test_an_append_cut_short_at_any_byte_is_completed_once(top, workspace, earlier):
    whole = (b"\n" if earlier[-1:] not in b"\n" else b"") + LINES
    for length in range(len(whole) + 1):
        write(workspace / "log", earlier + whole[:length])
        appends.complete_append(top, "log", LINES, len(earlier))
        assert (workspace / "log").read_bytes() == earlier + whole


@pytest.mark.parametrize(
    ("since", "added"),
    [
        (b"theirs\n", LINES),
        (b"theirs", b"\n" + LINES),
        (b"one\ntheirs\n", b"two\ntwo\n"),
        (b"one\ntwo\ntheirs\n", b"two\n"),
        (b"one\ntwtheirs\n", b"two\ntwo\n"),
        (b"one\ntheirs\ntwo\ntwo\nhalf a li", b""),
        (b"theirs" + LINES, b""),
        (b"\none", b"\n" + LINES),
    ],
)
def test_among_other_writers_lines_only_the_missing_ones_are_added(top, workspace, since, added):
    write(workspace / "log", b"earlier\n" + since)
    appends.complete_append(top, "log", LINES, len(b"earlier\n"))
    assert (workspace / "log").read_bytes() == b"earlier\n" + since + added


def test_a_log_that_was_emptied_meanwhile_gets_all_the_lines(top, workspace):
    appends.complete_append(top, "log", LINES, 100)
    assert (workspace / "log").read_bytes() == LINES


@pytest.mark.parametrize(
    ("path", "code", "culprit"),
    [
        ("file/log", "not-a-folder", "file"),
        ("a/b/link", "not-a-file", "a/b/link"),
        ("a", "not-a-file", "a"),
    ],
)
def test_what_stands_in_the_way_is_named_before_anything_is_written(
    top, workspace, path, code, culprit
):
    write(workspace / "file")
    os.symlink("log", write(workspace / "a/b/log").with_name("link"))
    appends.require_place(top, "a/b/log")
    appends.require_place(top, "new/log")
    with pytest.raises(Problem) as raised:
        appends.require_place(top, path)
    assert raised.value.finding[:2] == (code, str(workspace / culprit))


def test_a_single_byte_is_taken_back_too(top, workspace, disk):
    disk.fail("fsync log", errno.ENOSPC)
    with pytest.raises(OSError, match="No space"):
        appends.append_lines(top, "log", b"\n")
    assert (workspace / "log").read_bytes() == b""


def test_the_first_error_is_the_one_that_is_raised(top, disk):
    disk.fail("fsync log", errno.ENOSPC)
    disk.fail("ftruncate log")
    with pytest.raises(OSError, match="No space"):
        appends.append_lines(top, "log", LINES)


def test_lines_that_a_killed_process_wrote_are_synced_with_their_files_name(top, workspace, disk):
    write(workspace / "logs/a", LINES)
    appends.complete_append(top, "logs/a", LINES, 0)
    assert disk.steps == ["fsync logs", "fsync logs/a"]


@pytest.mark.parametrize(
    ("earlier", "since", "after"),
    [
        (b"a", b"\none\n\0\0\0\0two\n", b"a\n" + LINES),
        (b"a\n", b"on\0\0" + bytes(20), b"a\non\0\0" + bytes(20) + b"\n" + LINES),
    ],
)
def test_holes_are_fixed_only_within_its_own_lines(top, workspace, earlier, since, after):
    write(workspace / "log", earlier + since)
    appends.complete_append(top, "log", LINES, len(earlier))
    assert (workspace / "log").read_bytes() == after


def test_lines_with_nuls_of_their_own_are_not_taken_for_torn(top, workspace, disk):
    write(workspace / "log", b"a\0b\n")
    appends.complete_append(top, "log", b"a\0b\n", 0)
    assert "ftruncate log" not in disk.steps
