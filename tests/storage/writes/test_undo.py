"""What is noted for `eject`: it gives back what was there, or nothing."""

import pytest
from support import append, leftovers, sha, write
from support.disk import own_files, set_times

from runclerk.storage.writes import undo

MTIME = 1_700_000_000_123_456_789


def test_notes_are_read_past_damaged_and_newer_lines(open_folder, top, workspace):
    undo.note(top, a=1)
    append(workspace / ".runclerk/undo.jsonl", '\n[]\n{"version": 2}\n{"cut sho')
    undo.note(top, a=2)
    assert list(undo.notes(top)) == [{"version": 1, "a": 1}, {"version": 1, "a": 2}]


def test_only_a_change_of_an_mtime_is_noted(open_folder, top, run):
    set_times(run, MTIME)
    for later in (0, 1):
        with undo.noting_mtimes(top, "one", "absent"):
            set_times(run, MTIME + later)
    assert [note["mtimes"] for note in undo.notes(top)] == [
        {"one": [MTIME, MTIME + 1], "absent": [None, None]}
    ]


def test_the_original_is_the_last_version_that_someone_else_wrote(open_folder, run):
    def write_over(data):
        undo.keep_original(open_folder, "a", open_folder.folder.read("a"), data)
        write(run / "a", data)

    write_over(b"made")
    assert (
        undo.original(open_folder, "a") == (None, 0, [sha("made")])
        and undo.original(open_folder, "b") is None
    )
    set_times(write(run / "a", "their\nwords"), MTIME)
    write_over(b"first")
    write_over(b"second")
    assert undo.original(open_folder, "a") == (
        b"their\nwords",
        MTIME,
        [sha("second"), sha("first")],
    )
    (run / "a").unlink()
    write_over(b"made again")
    assert undo.original(open_folder, "a").data is None


@pytest.mark.parametrize(
    "change", [(b"words", b"wor"), (b'"version": 1', b'"version": 2'), (b"{", b""), (b"sha", b"")]
)
def test_a_damaged_original_is_never_given_back_and_a_private_one_stays_private(
    open_folder, run, workspace, change
):
    write(run / "a", "words").chmod(0o600)
    undo.keep_original(open_folder, "a", open_folder.folder.read("a"), b"new")
    (kept,) = own_files(workspace, "originals")
    assert kept.stat().st_mode & 0o777 == 0o600
    write(kept, kept.read_bytes().replace(*change))
    assert undo.original(open_folder, "a") is None


def test_a_failure_stops_no_job(open_folder, top, disk, workspace):
    disk.fail("write undo.jsonl")
    disk.fail("write staging")
    undo.note(top, a=1)
    undo.keep_original(open_folder, "a", None, b"new")
    assert not leftovers(workspace) and undo.original(open_folder, "a") is None
